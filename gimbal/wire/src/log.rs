//! Log pages.

/// Error information, 64 bytes an entry.
pub const ERRORS: u8 = 0x01;
/// SMART and health.
pub const SMART: u8 = 0x02;
/// Firmware slots.
pub const FIRMWARE_SLOTS: u8 = 0x03;
/// Namespaces that have changed.
pub const CHANGED_NAMESPACES: u8 = 0x04;
/// Supported commands and their effects: a dword for each admin opcode, then for each IO opcode.
pub const EFFECTS: u8 = 0x05;
/// Discovery; see [`crate::fabrics::DiscoveryHeader`].
pub const DISCOVERY: u8 = 0x70;

/// The length of the SMART log.
pub const SMART_LEN: u32 = 512;
/// Dword 10 of Get Log Page: reading does not clear the page's pending event.
pub const RETAIN_EVENT: u32 = 1 << 15;

/// In the effects log: the command is supported.
pub const EFFECT_SUPPORTED: u32 = 1;
/// In the effects log: the command may change what blocks hold.
pub const EFFECT_WRITES: u32 = 2;

/// The bit of `oaes`, and of the event mask, for a change to the discovery log.
pub const DISCOVERY_EVENTS: u32 = 1 << 31;
/// The result of an Asynchronous Event Request that reports such a change: notice 0xf0.
pub const DISCOVERY_CHANGED: u32 = 2 | 0xf0 << 8 | (DISCOVERY as u32) << 16;
/// The bit of `oaes`, and of the event mask, for a change to a namespace.
pub const NAMESPACE_EVENTS: u32 = 1 << 8;
/// The result of an Asynchronous Event Request that reports such a change: notice 0.
pub const NAMESPACES_CHANGED: u32 = 2 | (CHANGED_NAMESPACES as u32) << 16;
