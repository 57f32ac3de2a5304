//! The switch's state, for metrics and plots.

use gimbal_base::Span;

use crate::Credit;

/// What latency says of the drive's load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Congestion {
    /// It has capacity to spare.
    #[default]
    UnderUsed,
    /// It is near its capacity.
    Avoidance,
    /// Latency is above the threshold.
    Congested,
    /// Latency is far above the threshold.
    Overloaded,
}

/// The latency of one direction, reads or writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Latency {
    /// The recent average, from dispatch to completion.
    pub average: Span,
    /// The average above which the drive counts as congested.
    pub threshold: Span,
}

/// One drive's state. What the scheduler in use does not track is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// The drive's load.
    pub congestion: Congestion,
    /// The paper's target rate, or the rate that the adaptive scheduler last measured.
    pub bytes_per_sec: u64,
    /// How many reads a write of the same size displaces, in thousandths.
    pub write_cost_milli: u32,
    /// The latency of reads.
    pub read: Latency,
    /// The latency of writes.
    pub write: Latency,
    /// The cost-weighted bytes that may be at the drive together.
    pub budget_bytes: u64,
    /// IOs waiting in the switch.
    pub queued: u32,
    /// IOs at the drive.
    pub in_flight: u32,
    /// Tenants that share the drive at present.
    pub busy_tenants: u16,
}

/// One tenant's state on one drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TenantSnapshot {
    /// Its IOs waiting in the switch.
    pub queued: u32,
    /// Its IOs at the drive.
    pub in_flight: u32,
    /// What its next completion would carry.
    pub credit: Credit,
}
