//! The end: the cause on the console, then a restart or power off. Nothing here allocates.

#![allow(unsafe_code)]

use crate::arch::{self, psci};
use crate::{console, cpu, say, time, watchdog};
use aarch64_cpu::asm::wfi;
use core::fmt::Display;
use core::panic::PanicInfo;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use gimbal_base::{Instant, Span};
use gimbal_drivers::clock::Clock;

/// The first core to stop, which has the last word.
static STOPPING: AtomicUsize = AtomicUsize::new(NOBODY);
const NOBODY: usize = usize::MAX;

static SERVING: AtomicBool = AtomicBool::new(false);

/// The least time from one start to the next, so that a failure that recurs makes no tight loop.
const SHORTEST_LIFE: Span = Span::from_secs(10);

/// Says that the boot has succeeded, so that a restart can cure whatever goes wrong next.
pub fn restart_from_now_on() {
    SERVING.store(true, Relaxed);
}

/// Prints `message`. Then it restarts a machine that was serving, and powers off one that was not,
/// which would only fail again. If firmware can do neither, the core halts.
pub fn stop(message: impl Display) -> ! {
    stop_with(&message)
}

fn stop_with(message: &dyn Display) -> ! {
    let first = STOPPING.compare_exchange(NOBODY, cpu::current(), Relaxed, Relaxed);
    // SAFETY: this function does not return.
    unsafe { console::abandon() };
    let restarts = SERVING.load(Relaxed);
    let pause = || Instant::ZERO + SHORTEST_LIFE - time::now();
    match first {
        Ok(_) if restarts => {
            watchdog::limit_last_words();
            say!("{message}");
            say!("restarting in {} s", pause().millis().div_ceil(1000));
        }
        Ok(_) => say!("{message}"),
        // Printing failed in its turn, or got stuck.
        Err(core) if core == cpu::current() => {}
        Err(_) => halt(),
    }
    arch::mask_interrupts();
    if first.is_ok() {
        console::flush();
    }
    if restarts {
        time::now.pause(pause());
        psci::restart();
    } else {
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
