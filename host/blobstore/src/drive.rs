//! What the store asks of a drive. All of its IO goes through [`Drive`].

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// A remote namespace, or anything that behaves like one.
pub trait Drive: Send + Sync {
    /// What does not change.
    fn info(&self) -> DriveInfo;

    /// How it is doing now. Called for every IO, so it must be quick.
    fn state(&self) -> DriveState;

    /// Starts `io` without blocking, and calls `done` exactly once, on any thread, within a bounded
    /// time. `done` is quick and never calls the drive.
    ///
    /// While the drive is down an IO fails at once. When a connection is lost, all that was
    /// submitted and not answered fails: nothing is sent again on a later connection, and no
    /// write lands after one that was sent on a later connection.
    fn submit(&self, io: Io, done: Done);
}

/// Takes the end of an [`Io`]: the filled buffer of a read, and anything for the others.
pub type Done = Box<dyn FnOnce(Result<Vec<u8>, DriveError>) + Send>;

/// The fixed facts of a drive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DriveInfo {
    /// A name for messages, unique among the drives. The store knows a drive by what is on it.
    pub name: String,
    /// Equal for drives that are in the same target, and so fail together.
    pub target: String,
    /// Equal for namespaces of the same SSD.
    pub device: String,
    /// Its size.
    pub bytes: u64,
    /// 512 or 4096. The store's IO is always in whole 4 KiB blocks.
    pub block_bytes: u32,
}

/// The present state of a drive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DriveState {
    /// Whether it is connected.
    pub up: bool,
    /// A count that rises before any IO is sent on a new connection. The drive may have lost its
    /// unflushed writes whenever it does.
    pub connection: u64,
    /// The commands that this host may have at the drive.
    pub credit: u32,
    /// The commands that it has there, and those that wait for credit.
    pub in_flight: u32,
}

/// How urgent an IO is among this host's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Reads that somebody waits for, log syncs, commits and the lease.
    High,
    /// Read-ahead.
    Normal,
    /// Bulk writes, repair and scrubbing.
    Low,
}

/// One command, of at most 1 MiB of data.
#[derive(Debug)]
pub struct Io {
    /// What to do.
    pub op: Op,
    /// How urgently.
    pub priority: Priority,
    /// If present, ask it just before sending, and fail with [`DriveError::Expired`] unless it
    /// holds. This keeps a process that was paused from writing over its successor.
    pub permit: Option<Permit>,
}

/// What an [`Io`] does. Offsets are in bytes.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Op {
    /// Fills the buffer.
    Read { offset: u64, buffer: Vec<u8> },
    /// Writes the data; if `durable`, past any volatile cache (force unit access).
    Write { offset: u64, data: Vec<u8>, durable: bool },
    /// Makes durable the writes that have been answered.
    Flush,
}

/// Why an [`Io`] failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DriveError {
    /// There is no connection, or it was lost. A write may or may not have happened.
    #[error("it is unreachable")]
    Down,
    /// The drive answered with an error.
    #[error("{0}")]
    Failed(String),
    /// The IO's [`Permit`] had run out, and it was not sent.
    #[error("the lease had run out")]
    Expired,
}

/// The time since boot. Unlike `Instant` it runs on while the machine is suspended, as a lease does.
pub(crate) fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

/// The right to write, which lasts while the store's lease is renewed. A new one does not hold.
#[derive(Clone, Debug, Default)]
pub struct Permit(Arc<AtomicU64>);

impl Permit {
    /// Whether writing is allowed at this moment.
    pub fn holds(&self) -> bool {
        uptime() < Duration::from_micros(self.0.load(SeqCst))
    }

    /// Makes it, and its clones, hold until this uptime and no longer.
    pub(crate) fn set(&self, end: Duration) {
        self.0.store(end.as_micros() as u64, SeqCst);
    }
}
