//! How many read bytes a written byte displaces (the paper's section 3.4).

use gimbal_base::{Instant, Span};

use crate::PaperConstants;

const ONE: u64 = 1 << 10;
/// The paper's delta.
const DECREMENT: u64 = ONE / 2;

#[derive(Debug)]
pub struct WriteCost {
    cost: u64,
    revise_at: Instant,
}

impl WriteCost {
    pub fn new(constants: &PaperConstants, now: Instant) -> Self {
        let cost = u64::from(constants.worst_write_cost) * ONE;
        Self { cost, revise_at: now + constants.write_cost_period }
    }

    /// Called as writes complete. While they are fast the drive's buffer is absorbing them, and
    /// the cost creeps down; otherwise it leaps towards the worst case.
    #[inline]
    pub fn revise(&mut self, write_latency: Span, constants: &PaperConstants, now: Instant) {
        if now >= self.revise_at {
            self.revise_at = now + constants.write_cost_period;
            self.cost = if write_latency < constants.min_threshold {
                (self.cost - DECREMENT).max(ONE)
            } else {
                (self.cost + u64::from(constants.worst_write_cost) * ONE).div_ceil(2)
            };
        }
    }

    /// The read bytes that `bytes` written are worth.
    #[inline]
    pub fn weigh(&self, bytes: u32) -> u32 {
        (u64::from(bytes) * self.cost / ONE) as u32
    }

    /// The part of `tokens` that goes to writes.
    #[inline]
    pub fn write_part(&self, tokens: u64) -> u64 {
        tokens * ONE / (self.cost + ONE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn creeps_down_to_one_and_leaps_back() {
        let constants = PaperConstants::default();
        let mut cost = WriteCost::new(&constants, Instant::ZERO);
        let mut now = Instant::ZERO;
        let mut run = |latency, millis| {
            for _ in 0..millis {
                now += Span::from_millis(1);
                cost.revise(Span::from_micros(latency), &constants, now);
            }
            cost.weigh(1000)
        };
        assert_eq!(run(50, 200), 8000);
        assert_eq!(run(50, 3000), 1000);
        assert_eq!(run(900, 100), 5000);
        assert_eq!(run(900, 100), 7000);
    }
}
