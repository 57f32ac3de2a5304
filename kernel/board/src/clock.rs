//! Converts between the generic timer's ticks and nanoseconds by multiplying, never dividing.

use core::num::NonZeroU32;
use gimbal_base::Instant;

/// The rate of a counter.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    /// With 32 fractional bits.
    nanos_per_tick: u64,
    /// With 60 fractional bits. It inverts `nanos_per_tick` as rounded, not the true rate, so that
    /// the two directions still agree after years.
    ticks_per_nano: u64,
}

impl Clock {
    /// 36 years in nanoseconds. Later deadlines count as this, which keeps ticks within 64 bits.
    const HORIZON: u64 = 1 << 60;

    /// A counter that ticks `hertz` times a second.
    pub const fn new(hertz: NonZeroU32) -> Self {
        let nanos_per_tick = (1_000_000_000 << 32) / hertz.get() as u64;
        let ticks_per_nano = (1u128 << 92).div_ceil(nanos_per_tick as u128) as u64;
        Self { nanos_per_tick, ticks_per_nano }
    }

    /// The time at which the counter reads `ticks`.
    #[inline]
    pub fn instant(&self, ticks: u64) -> Instant {
        Instant::from_nanos(((u128::from(ticks) * u128::from(self.nanos_per_tick)) >> 32) as u64)
    }

    /// A reading of the counter at which `deadline` has just passed.
    #[inline]
    pub fn ticks(&self, deadline: Instant) -> u64 {
        let nanos = deadline.nanos().min(Self::HORIZON);
        ((u128::from(nanos) * u128::from(self.ticks_per_nano)) >> 60) as u64 + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{Rng, SeedableRng, rngs::SmallRng};

    #[test]
    fn a_timer_fires_just_after_its_deadline() {
        let mut rng = SmallRng::seed_from_u64(1);
        for hertz in [19_200_000, 24_000_000, 62_500_000, 125_000_000, 1_000_000_000, u32::MAX] {
            let clock = Clock::new(NonZeroU32::new(hertz).unwrap());
            assert!(clock.instant(hertz.into()).nanos().abs_diff(1_000_000_000) <= 1);
            assert!(clock.instant(clock.ticks(Instant::NEVER)).nanos() >= Clock::HORIZON);
            for _ in 0..10_000 {
                let deadline = Instant::from_nanos(rng.random::<u64>() >> rng.random_range(4..64));
                let fired = clock.instant(clock.ticks(deadline));
                assert!(fired >= deadline && (fired - deadline).nanos() < 110, "{deadline:?}");
            }
        }
    }
}
