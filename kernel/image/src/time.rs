//! The time, from the virtual counter, which all cores share.

#![allow(unsafe_code)]

use aarch64_cpu::registers::{CNTFRQ_EL0, CNTVCT_EL0, Readable};
use core::num::NonZeroU32;
use gimbal_base::Instant;
use gimbal_board::Clock;

/// Not behind a `Once`, whose check would double the cost of [`now`].
static mut BASE: Base = Base { clock: Clock::new(NonZeroU32::MAX), origin: 0 };

#[derive(Clone, Copy)]
struct Base {
    clock: Clock,
    /// The counter at the start. It runs on through a restart.
    origin: u64,
}

/// Starts the time. Gives `None` if firmware has not set the counter's frequency.
///
/// # Safety
///
/// No other core has started.
pub unsafe fn init() -> Option<()> {
    let clock = Clock::new(NonZeroU32::new(CNTFRQ_EL0.get() as u32)?);
    // SAFETY: nothing else runs.
    unsafe { BASE = Base { clock, origin: counter() } };
    Some(())
}

#[inline]
fn base() -> Base {
    // SAFETY: the only write comes before any other core starts.
    unsafe { BASE }
}

/// The counter itself.
#[inline]
pub fn counter() -> u64 {
    CNTVCT_EL0.get()
}

/// A reading of the counter at which `deadline` has just passed.
#[inline]
pub fn counter_at(deadline: Instant) -> u64 {
    base().clock.ticks(deadline).saturating_add(base().origin)
}

/// The time since the kernel started.
#[inline]
pub fn now() -> Instant {
    base().clock.instant(counter().wrapping_sub(base().origin))
}
