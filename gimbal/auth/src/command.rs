//! The two fabrics commands that carry authentication messages, on any queue.

use gimbal_wire::{Command, Status, fabrics};

/// Fabrics command type: Authentication Send, with data from the host.
pub const SEND: u8 = 0x05;
/// Fabrics command type: Authentication Receive, with data for the host.
pub const RECEIVE: u8 = 0x06;
/// The bit (ATR) in the result of Connect that tells the host to authenticate the queue.
pub const CONNECT_ATR: u64 = 1 << 17;
/// The most bytes that either command may move. Linux asks to receive this many, whatever the
/// message; the longest has 1168.
pub const MAX_BYTES: u32 = 4096;

/// Dword 10: security protocol E9h, and the two bytes specific to it. The lowest is reserved.
const PROTOCOL: u32 = 0xe9_01_01_00;

/// Checks the fields of either command, and returns how many bytes it moves. The caller compares
/// that with the data descriptor.
pub fn length(command: &Command) -> Result<u32, Status> {
    let valid = command.cdw10 & !0xff == PROTOCOL && (1..=MAX_BYTES).contains(&command.cdw11);
    valid.then_some(command.cdw11).ok_or(Status::INVALID_FIELD)
}

/// The command of type [`SEND`] or [`RECEIVE`] that moves `bytes`.
pub fn new(kind: u8, bytes: u32) -> Command {
    Command { cdw10: PROTOCOL, cdw11: bytes, ..Command::new(fabrics::OPCODE, kind.into()) }
}
