//! Gimbal's own admin commands, on the discovery controller. They carry management messages.

/// Sends one request as its data.
pub const ASK: u8 = 0xc1;
/// Reads the latest request's response, from the byte offset in dword 12. Dword 0 of the completion
/// is the length of the whole response, or [`PENDING`]. Reading its end discards it.
pub const FETCH: u8 = 0xc2;
/// There is no response yet. Dword 1 then says how far the work has come, in thousandths.
pub const PENDING: u32 = u32::MAX;
/// The most data that either command moves.
pub const MAX_BYTES: u32 = 8192;
