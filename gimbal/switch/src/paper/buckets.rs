//! The dual token bucket, which paces reads and writes apart (the paper's section 3.3).

use gimbal_base::{Instant, Span};

use super::write_cost::WriteCost;

/// Tokens are kept in millionths of a byte, so that frequent refills lose nothing.
const PER_BYTE: u64 = 1_000_000;

/// Indexed by whether the IO writes.
#[derive(Debug)]
pub struct Buckets {
    tokens: [u64; 2],
    size: u64,
    filled_at: Instant,
}

impl Buckets {
    pub fn new(bytes: u32, now: Instant) -> Self {
        let size = u64::from(bytes) * PER_BYTE;
        Self { tokens: [size; 2], size, filled_at: now }
    }

    /// Adds the tokens made since last time. What overflows one bucket goes to the other.
    #[inline]
    pub fn fill(&mut self, bytes_per_sec: u64, cost: &WriteCost, now: Instant) {
        let nanos = (now - self.filled_at).nanos();
        let made = nanos.saturating_mul(per_nano(bytes_per_sec)).min(2 * self.size);
        self.filled_at = self.filled_at.max(now);
        let [read, write] = self.tokens;
        let total = read + write + made;
        let write = (write + cost.write_part(made)).min(self.size);
        let read = (total - write).min(self.size);
        self.tokens = [read, (total - read).min(self.size)];
    }

    pub fn empty(&mut self) {
        self.tokens = [0; 2];
    }

    /// Spends an IO's tokens, if its bucket has them.
    #[inline]
    pub fn take(&mut self, writes: bool, bytes: u32) -> bool {
        let tokens = &mut self.tokens[usize::from(writes)];
        tokens.checked_sub(u64::from(bytes) * PER_BYTE).map(|left| *tokens = left).is_some()
    }

    /// When a bucket that is short of `bytes` will have them.
    pub fn ready_at(&self, writes: bool, bytes: u32, per_sec: u64, cost: &WriteCost) -> Instant {
        let (own, other) = (self.tokens[usize::from(writes)], self.tokens[usize::from(!writes)]);
        let short = (u64::from(bytes) * PER_BYTE).saturating_sub(own);
        let all = per_nano(per_sec);
        let part = if writes { cost.write_part(all) } else { all - cost.write_part(all) };
        let by_share = short / part.max(1);
        let by_overflow = (short + self.size - other) / all;
        self.filled_at + Span::from_nanos(by_share.min(by_overflow) + 1)
    }
}

#[inline]
fn per_nano(bytes_per_sec: u64) -> u64 {
    bytes_per_sec / (1_000_000_000 / PER_BYTE)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PaperConstants;

    #[test]
    fn splits_by_write_cost_and_passes_on_what_overflows() {
        let cost = WriteCost::new(&PaperConstants::default(), Instant::ZERO);
        let at = |micros| Instant::ZERO + Span::from_micros(micros);
        let mut buckets = Buckets::new(200_000, at(0));
        buckets.empty();
        buckets.fill(1_000_000_000, &cost, at(100));
        assert_eq!(buckets.tokens, [90_000 * PER_BYTE, 10_000 * PER_BYTE]);
        assert!(!buckets.take(true, 100_000));
        let ready_at = buckets.ready_at(true, 100_000, 1_000_000_000, &cost);
        assert_eq!((ready_at - at(0)).micros(), 300);
        buckets.fill(1_000_000_000, &cost, ready_at);
        assert!(buckets.take(true, 100_000) && buckets.take(false, 200_000));
        assert!(!buckets.take(true, 4096) && !buckets.take(false, 1));
    }
}
