//! A user-space NVMe/TCP host, for any target. It obeys Gimbal's credits and tags priorities.
//!
//! A [`Controller`] owns its connections and needs no runtime or thread: work happens inside
//! [`Controller::poll`] and the blocking helpers. A target that breaks the protocol or stops
//! answering fails the controller for good, with an [`Error`] that says why.
//!
//! A [`view::View`] runs the controllers of many drives for many threads, and reconnects them.
//!
//! ```no_run
//! use std::time::Duration;
//! use gimbal_initiator::{Controller, Options, Request, discover};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let options = Options { queues: 4, ..Options::new("nqn.2027-01.example:db1".parse()?) };
//! let drive = &discover("127.0.0.1:8009".parse()?, &options)?[0];
//! let mut controller = Controller::connect(drive.address, &drive.nqn, &options)?;
//! let namespace = controller.namespaces()?[0];
//!
//! // One at a time.
//! let first = controller.read(&namespace, 0, 4096)?;
//!
//! // Or pipelined: each request takes a buffer, and its reply hands it back.
//! for tag in 0..32 {
//!     controller.submit(Request::read(&namespace, tag * 4096, vec![0; 4096])?.tag(tag));
//! }
//! let mut replies = Vec::new();
//! while replies.len() < 32 {
//!     controller.poll(Duration::from_secs(1), &mut replies)?;
//! }
//! # Ok(()) }
//! ```

#![forbid(unsafe_code)]

mod auth;
mod blocking;
mod book;
mod connection;
mod controller;
mod discovery;
mod error;
mod options;
mod pdu;
mod queue;
mod request;
mod setup;
pub mod view;
mod window;

pub use controller::Controller;
pub use discovery::{Subsystem, discover};
pub use error::Error;
pub use gimbal_auth::{Keys, Secret};
pub use gimbal_wire::{LatencyHint, Nqn};
pub use options::Options;
pub use request::{Namespace, Reply, Request};
pub use setup::Limits;
