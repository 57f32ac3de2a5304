//! What the per-core loop needs of a drive.

use crate::dma::DmaBuf;
use crate::nvme::Error;
use gimbal_base::Instant;
use gimbal_wire::{Command, QueueKind, Status};

/// The most data that one command moves.
pub const MAX_TRANSFER: u32 = 128 * 1024;

/// The caller's name for a command, returned with its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(pub u32);

/// A command that the drive has finished.
#[derive(Debug)]
pub struct Finished {
    /// As submitted.
    pub tag: Tag,
    /// The drive's own verdict.
    pub status: Status,
    /// The buffer that went with the command, unless a failed drive might still write to it.
    pub buffer: Option<DmaBuf>,
}

/// A change in whether a drive works.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// It is being reset. The commands that it had fail in a way that hosts retry.
    Resetting(Error),
    /// It works again.
    Recovered,
    /// It has been given up, and every command fails.
    Failed(Error),
}

/// A drive's admin queue and IO queue, owned by one core.
pub trait DriveQueue {
    /// How many commands the queue takes at once. The caller keeps within it.
    fn depth(&self, queue: QueueKind) -> u16;

    /// Queues `command`, filling in its id and data pointer. It moves the first `len` bytes of
    /// `buffer`, which starts on a 4 KiB boundary; `len` is at most [`MAX_TRANSFER`], and is what
    /// the command names, since the drive goes by the command.
    fn submit(
        &mut self,
        queue: QueueKind,
        tag: Tag,
        command: &Command,
        buffer: Option<DmaBuf>,
        len: u32,
    );

    /// The next finished command of either queue.
    fn complete(&mut self) -> Option<Finished>;

    /// Tells the drive of everything submitted since the last call. Cheap if there is nothing.
    fn flush(&mut self);

    /// Asks for an interrupt on the next completion. Returns false if one is waiting already, so
    /// that the core must not sleep.
    fn arm(&mut self) -> bool;

    /// Looks after the drive. Call it at least once a second, and every few milliseconds while
    /// [`Self::is_recovering`].
    fn supervise(&mut self, _now: Instant) -> Option<Health> {
        None
    }

    /// Whether new commands had better wait. Those submitted all the same fail.
    fn is_recovering(&self) -> bool {
        false
    }
}
