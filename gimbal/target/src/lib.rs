//! NVMe over Fabrics controllers, discovery and tenants, for any transport.
//!
//! A [`Target`] is everything behind one listening port: at most one drive with its switch, and a
//! discovery service. It does no IO. The transport gives it commands and data and takes replies;
//! the drive takes [`Submission`]s and returns results. One core owns it.
//!
//! A request's life:
//!
//! ```text
//! receive -> wait for a buffer -> take the host's data -> switch -> drive -> reply -> retire
//! ```

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod admin;
mod authenticate;
mod buffers;
mod cache;
mod changes;
mod connect;
mod controller;
mod directory;
mod events;
mod export;
mod features;
mod fence;
mod identify;
mod io;
mod logs;
mod management;
mod orders;
mod pipeline;
mod queue;
mod request;
mod spaces;
mod steps;
mod target;
mod tenants;

pub use buffers::{Buffer, Buffers, LARGE_BUFFER, SMALL_BUFFER};
pub use directory::{Directory, Listing};
pub use export::{Export, Namespace, Unusable};
pub use management::Ticket;
pub use orders::{MAX_ORDERS, Order};
pub use pipeline::Submission;
pub use queue::{Ending, QUEUE_DEPTH, QueueId};
pub use request::RequestId;
pub use target::{Drive, Notice, Overrun, Reply, Target, Wanted};
pub use tenants::Survey;
