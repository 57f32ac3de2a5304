//! A latency monitor with a moving threshold (the paper's section 3.2).

use gimbal_base::Span;

use crate::{Congestion, Latency, PaperConstants};

/// Fraction bits, so that small steps are not rounded away.
const FRACTION: u32 = 16;
/// Longer latencies count as this, which keeps the arithmetic in range.
const LONGEST: Span = Span::from_secs(100);

/// Watches one direction.
#[derive(Clone, Debug)]
pub struct Monitor {
    average: i64,
    threshold: i64,
}

#[inline]
fn fixed(span: Span) -> i64 {
    (span.min(LONGEST).nanos() << FRACTION).cast_signed()
}

impl Monitor {
    pub fn new(constants: &PaperConstants) -> Self {
        Self { average: 0, threshold: fixed(constants.max_threshold) }
    }

    /// The threshold sinks towards the average, so that any rise in latency soon crosses it, and
    /// backs off after each crossing.
    #[inline]
    pub fn observe(&mut self, latency: Span, constants: &PaperConstants) -> Congestion {
        let (least, most) = (fixed(constants.min_threshold), fixed(constants.max_threshold));
        self.average += (fixed(latency) - self.average) >> constants.latency_shift;
        if self.average > most {
            self.threshold = most;
            Congestion::Overloaded
        } else if self.average > self.threshold {
            self.threshold = (self.threshold + most) / 2;
            Congestion::Congested
        } else {
            let step = (self.threshold - self.average) >> constants.threshold_shift;
            self.threshold = least.max(self.threshold - step);
            if self.average > least { Congestion::Avoidance } else { Congestion::UnderUsed }
        }
    }

    pub fn latency(&self) -> Latency {
        let span = |fixed: i64| Span::from_nanos(fixed.cast_unsigned() >> FRACTION);
        Latency { average: span(self.average), threshold: span(self.threshold) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_the_papers_table() {
        let constants = PaperConstants::default();
        let mut monitor = Monitor::new(&constants);
        let mut feed = |micros, times| {
            let states = (0..times).map(|_| monitor.observe(Span::from_micros(micros), &constants));
            (states.last().unwrap(), monitor.latency().threshold.micros())
        };
        assert_eq!(feed(400, 300), (Congestion::Avoidance, 400));
        assert_eq!(feed(600, 1), (Congestion::Congested, 950));
        assert_eq!(feed(4000, 1), (Congestion::Overloaded, 1500));
        assert_eq!(feed(80, 300), (Congestion::UnderUsed, 250));
        // The threshold stops at its minimum, so a rise below that is no congestion.
        assert_eq!(feed(240, 5), (Congestion::UnderUsed, 250));
    }
}
