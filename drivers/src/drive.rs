//! What the per-core loop needs of a drive.

use crate::dma::DmaBuf;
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
    /// The buffer that went with the command.
    pub buffer: Option<DmaBuf>,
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
}
