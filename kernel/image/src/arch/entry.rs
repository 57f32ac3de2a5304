//! The way from the loader or from PSCI into Rust, and the layout of the image in memory.

use crate::cpu::MAX_CORES;
use core::arch::global_asm;
use core::ops::Range;
use core::{ptr, slice};

/// Each core has a guard page, its stack, another guard page, and the stack for reporting faults.
const GUARD: u64 = gimbal_board::PAGE;
const STACK: u64 = 512 << 10;
const FAULT_STACK: u64 = 32 << 10;
const STACK_SLOT: u64 = GUARD + STACK + GUARD + FAULT_STACK;

/// The built-in configuration, with the four bytes of its length.
const CONFIG_SIZE: usize = 256 << 10;
/// Built-in words for the command line, in the same form.
const COMMAND_LINE_SIZE: usize = 256;

global_asm!(
    include_str!("header.s"),
    include_str!("entry.s"),
    cores = const MAX_CORES,
    stack_top = const GUARD + STACK,
    stack_slot = const STACK_SLOT,
    config_size = const CONFIG_SIZE,
    command_line_size = const COMMAND_LINE_SIZE,
    efi = sym crate::efi::main,
    boot = sym crate::boot::from_loader,
    secondary = sym crate::cpu::secondary,
    fault = sym super::fault::report,
    stuck = sym super::fault::report_stuck,
    strike_shift = const crate::watchdog::STRIKES_PER_SECOND.ilog2(),
);

// SAFETY: the linker script or `entry.s` defines each of these, and nothing writes to them.
unsafe extern "C" {
    safe static __image_start: [u8; 0];
    safe static __text_end: [u8; 0];
    safe static __read_only_end: [u8; 0];
    safe static __file_end: [u8; 0];
    safe static __image_end: [u8; 0];
    safe static stacks: [u8; 0];
    safe static secondary_entry: [u8; 0];
    safe static GIMBAL_CONFIG: [u8; CONFIG_SIZE];
    safe static GIMBAL_COMMAND_LINE: [u8; COMMAND_LINE_SIZE];
    safe static leave_firmware_end: [u8; 0];
    fn leave_firmware(tree: *const u8, image: *const u8) -> !;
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
    counted(&GIMBAL_CONFIG)
}

/// The built-in words of the command line.
pub fn built_in_command_line() -> &'static str {
    counted(&GIMBAL_COMMAND_LINE).and_then(|text| str::from_utf8(text).ok()).unwrap_or_default()
}

fn counted(room: &[u8]) -> Option<&[u8]> {
    let (length, bytes) = room.split_first_chunk()?;
    bytes.get(..u32::from_le_bytes(*length) as usize)
}

/// # Safety
///
/// `range` is part of the image, and does not change while it is borrowed.
unsafe fn part<'a>(range: Range<u64>) -> &'a [u8] {
    let start = ptr::with_exposed_provenance(range.start as usize);
    // SAFETY: the caller says so.
    unsafe { slice::from_raw_parts(start, (range.end - range.start) as usize) }
}

/// The part of the image that came from its file.
///
/// # Safety
///
/// No variable with an initial value changes while it is borrowed.
pub unsafe fn file<'a>() -> &'a [u8] {
    // SAFETY: the caller says so.
    unsafe { part(address(&__image_start)..address(&__file_end)) }
}

/// Leaves firmware's map for the copy of the image in `image`.
///
/// # Safety
///
/// Boot services have ended. The copy and `tree` are aligned to 2 MiB, and cleaned to memory.
pub unsafe fn enter(image: &[u8], tree: &[u8]) -> ! {
    let start = (leave_firmware as *const ()).addr() as u64;
    // SAFETY: code does not change, and the caller has seen to the rest.
    unsafe {
        super::clean(part(start..address(&leave_firmware_end)));
        leave_firmware(tree.as_ptr(), image.as_ptr())
    }
}
