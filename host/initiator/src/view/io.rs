//! What a caller asks of a volume.

use gimbal_wire::{LatencyHint, Status};

use crate::{Error, Namespace, Request};

/// How urgent an IO is among this host's. It orders those that wait here for credit, and a Gimbal
/// target orders the tenant's reads and writes by it too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Priority {
    /// Somebody is waiting for it. It has a window and a TCP connection that the others cannot fill.
    High,
    /// The default.
    #[default]
    Normal,
    /// Background work. It is slowed, and never starved.
    Low,
}

/// Why an [`Io`] failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum IoError {
    /// There is no connection, or it was lost. Any part of a write may have happened, but none
    /// will after a later connection's.
    #[error("the drive is down")]
    Down,
    /// The drive answered with this error.
    #[error("{0}")]
    Failed(Status),
    /// [`Io::only_while`] kept some or all of it from being sent.
    #[error("the IO was withheld")]
    Withheld,
    /// It is not whole blocks inside the volume. Nothing was sent.
    #[error(transparent)]
    Invalid(Error),
}

/// One read, write, flush or deallocation. Offsets and sizes are in bytes, and are whole blocks.
/// Those under way together may be carried out in any order.
#[must_use]
pub struct Io {
    op: Op,
    priority: Priority,
    condition: Option<Box<dyn Fn() -> bool + Send + Sync>>,
}

enum Op {
    Read { offset: u64, buffer: Vec<u8> },
    Write { offset: u64, data: Vec<u8>, durable: bool },
    Flush,
    Deallocate { offset: u64, len: u64 },
}

impl Io {
    /// Fills `buffer`.
    pub fn read(offset: u64, buffer: Vec<u8>) -> Self {
        Self::new(Op::Read { offset, buffer })
    }

    /// Writes `data`, perhaps only into the drive's cache.
    pub fn write(offset: u64, data: Vec<u8>) -> Self {
        Self::new(Op::Write { offset, data, durable: false })
    }

    /// Writes `data` past the drive's cache (force unit access).
    pub fn write_durably(offset: u64, data: Vec<u8>) -> Self {
        Self::new(Op::Write { offset, data, durable: true })
    }

    /// Makes durable the writes that have been answered on this connection: see
    /// [`Load::connection`](super::Load::connection).
    pub fn flush() -> Self {
        Self::new(Op::Flush)
    }

    /// Says that a range is unused. It succeeds without effect on a drive that cannot deallocate.
    pub fn deallocate(offset: u64, len: u64) -> Self {
        Self::new(Op::Deallocate { offset, len })
    }

    fn new(op: Op) -> Self {
        Self { op, priority: Priority::Normal, condition: None }
    }

    /// Sets its priority.
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Asks `condition` before sending each part, however long that has waited, as a lease requires.
    pub fn only_while(self, condition: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { condition: Some(Box::new(condition)), ..self }
    }

    pub(super) fn into_request(self, namespace: &Namespace) -> Result<Request, Error> {
        let request = match self.op {
            Op::Read { offset, buffer } => Request::read(namespace, offset, buffer)?,
            Op::Write { offset, data, durable: false } => Request::write(namespace, offset, data)?,
            Op::Write { offset, data, .. } => Request::write(namespace, offset, data)?.durable(),
            Op::Flush => Request::flush(namespace),
            Op::Deallocate { offset, len } => Request::deallocate(namespace, offset, len)?,
        };
        let request = request.priority(match self.priority {
            Priority::High => LatencyHint::Low,
            Priority::Normal => LatencyHint::Normal,
            Priority::Low => LatencyHint::Idle,
        });
        Ok(match self.condition {
            Some(condition) => request.only_while(condition),
            None => request,
        })
    }
}
