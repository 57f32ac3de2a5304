//! Timing models of drives, in virtual time.
//!
//! A [`Drive`] holds no data. It is told when each command arrives and says when each ends.
//! [`nbd`] joins one to a file, to stand behind an emulated NVMe controller.

mod capped;
mod flash;
mod ftl;
mod model;
pub mod nbd;

use gimbal_base::Instant;
pub use model::{Condition, Model, UnknownName};

/// The unit of mapping, in bytes.
pub const SECTOR: u32 = 4096;

/// What a command does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// Reads data.
    Read,
    /// Writes data.
    Write,
    /// Unmaps a range.
    Trim,
    /// Makes writes durable. The write buffer survives power loss, so this waits for nothing.
    Flush,
}

/// A command to a drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command {
    /// The caller's name for it, returned when it ends.
    pub tag: u32,
    /// What it does.
    pub op: Op,
    /// Its first byte. Addresses wrap around at [`Drive::capacity`].
    pub offset: u64,
    /// Its length.
    pub bytes: u32,
}

/// A drive of any [`Model`].
pub trait Drive: Send {
    /// The bytes that it maps.
    fn capacity(&self) -> u64;

    /// Accepts a command. The drive must have been advanced to `now`.
    fn submit(&mut self, command: Command, now: Instant);

    /// Runs until a command ends, giving the time and its tag, or else until `limit`.
    fn advance(&mut self, limit: Instant) -> Option<(Instant, u32)>;

    /// No command that has been submitted ends before this.
    fn next_event(&self) -> Instant;
}
