//! The time, from the virtual counter, which all cores share.

#![allow(unsafe_code)]

use aarch64_cpu::registers::{CNTFRQ_EL0, CNTVCT_EL0, Readable};
use core::num::NonZeroU32;
use gimbal_base::Instant;
use gimbal_board::Clock;

/// Not behind a `Once`, whose check would double the cost of [`now`].
static mut CLOCK: Clock = Clock::new(NonZeroU32::MAX);

/// Reads the counter's frequency, if firmware has set it.
///
/// # Safety
///
/// No other core has started.
pub unsafe fn init() -> Option<()> {
    let clock = Clock::new(NonZeroU32::new(CNTFRQ_EL0.get() as u32)?);
    // SAFETY: nothing else runs.
    unsafe { CLOCK = clock };
    Some(())
}

/// The rate of the counter.
#[inline]
pub fn clock() -> Clock {
    // SAFETY: the only write comes before any other core starts.
    unsafe { CLOCK }
}

/// The time since the machine was reset.
#[inline]
pub fn now() -> Instant {
    clock().instant(CNTVCT_EL0.get())
}
