//! What the switch is told about an IO, and what it answers.

/// A tenant: a dense index, chosen by the caller, below [`Limits::tenants`](crate::Limits).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TenantId(pub u16);

/// An IO: a dense index, chosen by the caller, below [`Limits::ios`](crate::Limits). It may be
/// used again once the IO has completed or been cancelled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IoId(pub u32);

/// What an IO asks of the drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Reads data.
    Read,
    /// Writes data.
    Write,
    /// Makes earlier writes durable.
    Flush,
    /// Zeroes a range without moving data.
    WriteZeroes,
    /// Discards ranges.
    Deallocate,
    /// Reads a log page from the drive.
    Admin,
}

/// An IO's urgency beside the other IOs of its own tenant. It never changes a tenant's share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    /// Speculative: nobody waits for it yet.
    ReadAhead,
    /// Background work.
    Low,
    /// Untagged.
    #[default]
    Normal,
    /// Somebody waits for it.
    High,
}

/// A command that is to reach the drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Io {
    /// Who is charged for it.
    pub tenant: TenantId,
    /// What it does.
    pub kind: Kind,
    /// The bytes that it moves, or else that it covers (saturating).
    pub bytes: u32,
    /// Its place among its tenant's IOs.
    pub priority: Priority,
}

/// How many IOs a tenant should keep outstanding: an absolute window, never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Credit(pub u16);

impl Credit {
    #[inline]
    pub(crate) fn saturating(ios: u64) -> Self {
        Self(ios.min(u16::MAX.into()) as u16)
    }
}
