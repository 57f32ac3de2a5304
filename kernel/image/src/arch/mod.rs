//! What Rust cannot say: entry, exceptions, page tables, firmware calls and tuned inner loops.

#![allow(unsafe_code)]

pub mod crc;
pub mod entry;
mod fault;
pub mod map;
pub mod psci;

use aarch64_cpu::asm::barrier;
use core::arch::{asm, global_asm};

global_asm!(include_str!("string.s"), options(raw));

/// Lets bus errors, one that firmware left pending included, stop the calling core with a report.
pub fn report_bus_errors() {
    // SAFETY: `entry.s` has given the core its vectors and its fault stack.
    unsafe { asm!("msr daifclr, #0b100", "isb", options(nostack, preserves_flags)) };
}

/// Lets the calling core take interrupts, which all go to the watchdog's handler.
#[inline]
pub fn unmask_interrupts() {
    // SAFETY: a handler that returns has a stack of its own, and restores the register that it uses.
    unsafe { asm!("msr daifclr, #0b10", options(nostack, preserves_flags)) };
}

/// Keeps the calling core from taking interrupts.
#[inline]
pub fn mask_interrupts() {
    // SAFETY: no code relies on being interrupted.
    unsafe { asm!("msr daifset, #0b10", options(nostack, preserves_flags)) };
}

/// Writes `bytes` back to memory, for a device that does not look in the caches.
pub fn clean(bytes: &[u8]) {
    // An empty slice may point anywhere.
    if bytes.is_empty() {
        return;
    }
    let cache_type: u64;
    // SAFETY: reading CTR_EL0 changes no state.
    unsafe { asm!("mrs {}, ctr_el0", out(reg) cache_type, options(nomem, nostack)) };
    let line = 4 << (cache_type >> 16 & 0xf);
    let start = bytes.as_ptr().expose_provenance();
    for address in (start & !(line - 1)..start + bytes.len()).step_by(line) {
        // SAFETY: the line is mapped, and cleaning it leaves its contents as they are.
        unsafe { asm!("dc civac, {}", in(reg) address, options(nostack, preserves_flags)) };
    }
    barrier::dsb(barrier::SY);
}
