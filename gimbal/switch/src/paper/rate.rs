//! The target rate, moved by each completion (the paper's section 3.3).

use gimbal_base::{Instant, Span};

use crate::{Congestion, PaperConstants};

/// The completion rate is sampled after this many bytes or this much busy time.
const SAMPLE_BYTES: u64 = 16 << 20;
const SAMPLE_SPAN: Span = Span::from_millis(100);

#[derive(Debug)]
pub struct Rate {
    /// Bytes a second.
    pub target: u64,
    /// Bytes a second while the drive had work. Until it is known it limits nothing.
    completion: u64,
    bytes: u64,
    busy: Span,
    counted_to: Instant,
}

impl Rate {
    pub fn new(constants: &PaperConstants, now: Instant) -> Self {
        let PaperConstants { min_bytes_per_sec: least, max_bytes_per_sec: most, .. } = *constants;
        let target = constants.start_bytes_per_sec.clamp(least, most);
        Self { target, completion: u64::MAX, bytes: 0, busy: Span::ZERO, counted_to: now }
    }

    /// Counts an IO that was at the drive from `since` until `now`. Time in which no IO was there
    /// is left out, or an overload after a pause would drop the rate to its floor.
    #[inline]
    pub fn count(&mut self, bytes: u32, since: Instant, now: Instant) {
        self.busy = self.busy + (now - since.max(self.counted_to));
        self.counted_to = now;
        self.bytes += u64::from(bytes);
        if self.bytes > SAMPLE_BYTES || self.busy > SAMPLE_SPAN {
            let per_sec = (self.bytes * 1_000_000_000).checked_div(self.busy.nanos());
            self.completion = per_sec.unwrap_or(u64::MAX);
            (self.bytes, self.busy) = (0, Span::ZERO);
        }
    }

    #[inline]
    pub fn steer(&mut self, state: Congestion, bytes: u32, constants: &PaperConstants) {
        let bytes = u64::from(bytes);
        let target = match state {
            Congestion::Overloaded => self.target.min(self.completion).saturating_sub(bytes),
            Congestion::Congested => self.target.saturating_sub(bytes),
            Congestion::Avoidance => self.target + bytes,
            Congestion::UnderUsed => self.target + bytes * u64::from(constants.beta),
        };
        self.target = target.max(constants.min_bytes_per_sec).min(constants.max_bytes_per_sec);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overload_falls_to_the_completion_rate_without_idle_time() {
        let constants = PaperConstants::default();
        let mut rate = Rate::new(&constants, Instant::ZERO);
        let start = rate.target;
        rate.steer(Congestion::UnderUsed, 1000, &constants);
        rate.steer(Congestion::Avoidance, 100, &constants);
        rate.steer(Congestion::Congested, 10, &constants);
        rate.steer(Congestion::Overloaded, 1, &constants);
        assert_eq!(rate.target, start + 8000 + 100 - 10 - 1);
        for second in 1..=200 {
            let since = Instant::ZERO + Span::from_secs(second);
            rate.count(100_000, since, since + Span::from_micros(200));
        }
        rate.steer(Congestion::Overloaded, 4096, &constants);
        assert_eq!(rate.target, 500_000_000 - 4096);
    }
}
