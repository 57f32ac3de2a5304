//! The end: one last line on the console, then power off. Nothing here allocates.

#![allow(unsafe_code)]

use crate::arch::psci;
use crate::{console, cpu, watchdog};
use aarch64_cpu::asm::wfi;
use core::fmt::Display;
use core::panic::PanicInfo;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The first core to stop, which has the last word.
static STOPPING: AtomicUsize = AtomicUsize::new(NOBODY);
const NOBODY: usize = usize::MAX;

/// Prints `message` and powers the machine off. If firmware cannot, the core halts.
///
/// So it does under a running watchdog, which then restarts a target that failed in service.
pub fn stop(message: impl Display) -> ! {
    stop_with(&message)
}

fn stop_with(message: &dyn Display) -> ! {
    let first = STOPPING.compare_exchange(NOBODY, cpu::current(), Relaxed, Relaxed);
    // SAFETY: this function does not return.
    unsafe { console::abandon() };
    match first {
        Ok(_) => {
            console::line(message);
            console::flush();
        }
        // Printing the message failed in its turn.
        Err(core) if core == cpu::current() => {}
        Err(_) => halt(),
    }
    if !watchdog::is_running() {
        psci::power_off();
    }
    halt()
}

/// Halts the calling core if another is stopping the machine.
pub fn halt_if_stopping() {
    if ![NOBODY, cpu::current()].contains(&STOPPING.load(Relaxed)) {
        halt()
    }
}

/// Halts the calling core for good.
pub fn halt() -> ! {
    crate::gic::silence_core();
    loop {
        wfi();
    }
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    let (core, message) = (cpu::current(), info.message());
    match info.location() {
        Some(place) => stop(format_args!("panic on core {core}: {message} ({place})")),
        None => stop(format_args!("panic on core {core}: {message}")),
    }
}
