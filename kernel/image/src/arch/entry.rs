//! The way from the loader or from PSCI into Rust, and the layout of the image in memory.

use crate::cpu::MAX_CORES;
use core::arch::global_asm;
use core::ops::Range;

/// Each core has a guard page, its stack, another guard page, and the stack for reporting faults.
const GUARD: u64 = gimbal_board::PAGE;
const STACK: u64 = 512 << 10;
const FAULT_STACK: u64 = 32 << 10;
const STACK_SLOT: u64 = GUARD + STACK + GUARD + FAULT_STACK;

/// The built-in configuration, with the four bytes of its length.
const CONFIG_SIZE: usize = 256 << 10;

global_asm!(
    include_str!("entry.s"),
    cores = const MAX_CORES,
    stack_top = const GUARD + STACK,
    stack_slot = const STACK_SLOT,
    config_size = const CONFIG_SIZE,
    boot = sym crate::boot::from_loader,
    secondary = sym crate::cpu::secondary,
    fault = sym super::fault::report,
);

// SAFETY: the linker script or `entry.s` defines each of these, and nothing writes to them.
unsafe extern "C" {
    safe static __image_start: [u8; 0];
    safe static __text_end: [u8; 0];
    safe static __read_only_end: [u8; 0];
    safe static __image_end: [u8; 0];
    safe static stacks: [u8; 0];
    safe static secondary_entry: [u8; 0];
    safe static GIMBAL_CONFIG: [u8; CONFIG_SIZE];
}

fn address(symbol: &'static [u8; 0]) -> u64 {
    symbol.as_ptr().addr() as u64
}

/// All the memory of the image, its stacks and first heap included.
pub fn image() -> Range<u64> {
    address(&__image_start)..address(&__image_end)
}

/// The code.
pub fn text() -> Range<u64> {
    address(&__image_start)..address(&__text_end)
}

/// The constants.
pub fn read_only() -> Range<u64> {
    address(&__text_end)..address(&__read_only_end)
}

/// The unmapped pages under the stacks.
pub fn guards() -> impl Iterator<Item = Range<u64>> {
    (0..MAX_CORES as u64)
        .map(|core| address(&stacks) + core * STACK_SLOT)
        .flat_map(|slot| [slot, slot + GUARD + STACK])
        .map(|start| start..start + GUARD)
}

/// Where a core that PSCI starts must begin. It expects the root table's address plus its index.
pub(super) fn secondary() -> u64 {
    address(&secondary_entry)
}

/// The built-in configuration, or `None` if its length is more than its section holds.
pub fn built_in_config() -> Option<&'static [u8]> {
    let (length, bytes) = GIMBAL_CONFIG.split_first_chunk()?;
    bytes.get(..u32::from_le_bytes(*length) as usize)
}
