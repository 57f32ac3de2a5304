//! The management protocol: JSON over two vendor admin commands of the discovery controller.
//!
//! An authenticated admin host sends one [`Request`] with [`ASK`], then repeats [`FETCH`] until it
//! has the whole [`Response`]. Completion dword 0 of a fetch is the response's total length, or
//! [`PENDING`] while the target is still at work, with its progress in thousandths in dword 1.
//! Each command moves at most [`MAX_BYTES`]; whitespace or zeros may pad a request.
//!
//! A request with an unknown field is refused, since ignoring one could do harm. Readers of
//! responses ignore unknown fields.

mod request;
mod response;
mod stats;

pub use gimbal_wire::vendor::{ASK, FETCH, MAX_BYTES, PENDING};
pub use request::{Class, PolicyChange, Request};
pub use response::{
    Changed, Connect, Drive, DriveState, Error, ErrorKind, LogLine, Logs, Origin, Response, Status,
    Subsystem, Tenant, Volume,
};
pub use stats::{Congestion, Counters, DriveStats, Stats, Tally, TenantStats};

/// The progress of work that is complete.
pub const PROGRESS_DONE: u16 = 1000;
