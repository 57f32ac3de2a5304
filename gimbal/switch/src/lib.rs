//! The multi-tenant storage switch that stands in front of each drive.
//!
//! The caller queues IOs with [`Switch::enqueue`], sends the drive whatever [`Switch::dispatch`]
//! gives, and reports back with [`Switch::complete`]. `docs/scheduler.md` explains the schedulers.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod adaptive;
mod caps;
mod ingress;
mod io;
mod paper;
mod queue;
mod rescue;
mod settings;
mod size;
mod snapshot;
mod switch;
mod tenant;
mod wheel;

pub use io::{Credit, Io, IoId, Kind, Priority, TenantId};
pub use settings::{BadConstant, Class, Limits, PaperConstants, Policy, Scheduler, Settings};
pub use snapshot::{Congestion, Latency, Snapshot, TenantSnapshot};
pub use switch::Switch;
