//! What writes cost beyond their surveyed price: the paper's write-cost estimator, with nothing to set.
//!
//! A survey is too short to fill a write buffer that is seconds deep. The mix shows the truth later:
//! writes stall, and the drive does far less than it would if readers and writers took turns. That
//! loss is charged to writes. The markup leaps up and creeps down, as in the paper.

use gimbal_base::Span;

use super::period::{Period, Tally};
use super::prices::SIZES;

/// Long enough to hold a wave of garbage collection on the slowest of drives.
const HORIZON: Span = Span::from_secs(2);
/// The pace below which something has been lost.
const POOR: f32 = 0.75;
/// Writes have stalled if they took this many times their unloaded latency.
const STALLED: f32 = 6.0;
/// The most that one horizon raises and lowers the markup by.
const STEPS: (f32, f32) = (2.0, 0.97);

#[derive(Debug, Default)]
pub struct Markup {
    seen: Period,
}

impl Markup {
    /// Takes in a period of the ordinary mix. At the end of a horizon, gives a factor for the markup.
    pub fn observe(&mut self, period: &Period) -> Option<f32> {
        self.seen.add(period, 1);
        if self.seen.length < HORIZON {
            return None;
        }
        let seen = core::mem::take(&mut self.seen);
        let (reads, writes) =
            (Tally::sum(&seen.shapes[..SIZES]), Tally::sum(&seen.shapes[SIZES..]));
        let unloaded = |tally: &Tally| tally.unloaded as f32 / tally.ios as f32;
        // Only a buffer makes a write quicker than a read.
        let buffered =
            writes.ios > 0 && reads.ios > 0 && 2.0 * unloaded(&writes) < unloaded(&reads);
        let stalled = writes.latency as f32 > STALLED * writes.unloaded as f32;
        let busy = seen.length.nanos().saturating_sub(seen.idle.nanos()) as f32;
        let lost = busy - seen.total.work as f32;
        if buffered && stalled && seen.is_full() && seen.pace() < POOR && seen.write_share() > 0.125
        {
            Some((1.0 + lost / writes.work as f32 / 2.0).clamp(1.0, STEPS.0))
        } else {
            (writes.ios > 0 && !(buffered && stalled)).then_some(STEPS.1)
        }
    }
}
