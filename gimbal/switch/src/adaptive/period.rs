//! What the drive did over some time, and what that says of it.

use gimbal_base::Span;

use super::prices::{SHAPES, SIZES};

fn add(sum: &mut u64, amount: u64, weight: u64) {
    *sum = sum.saturating_add(amount.saturating_mul(weight));
}

/// The completed IOs of one shape.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub ios: u64,
    pub pages: u64,
    /// The sum of their prices, in nanoseconds.
    pub work: u64,
    /// The sum of their latencies, in nanoseconds.
    pub latency: u64,
    /// What that sum would have been on an unloaded drive.
    pub unloaded: u64,
}

impl Tally {
    pub fn add(&mut self, other: &Self, weight: u64) {
        add(&mut self.ios, other.ios, weight);
        add(&mut self.pages, other.pages, weight);
        add(&mut self.work, other.work, weight);
        add(&mut self.latency, other.latency, weight);
        add(&mut self.unloaded, other.unloaded, weight);
    }

    pub fn sum(tallies: &[Self]) -> Self {
        let mut sum = Self::default();
        tallies.iter().for_each(|tally| sum.add(tally, 1));
        sum
    }

    pub fn mean_latency(&self) -> Span {
        Span::from_nanos(self.latency / self.ios.max(1))
    }
}

/// What the drive did over some time.
#[derive(Clone, Debug, Default)]
pub struct Period {
    pub shapes: [Tally; SHAPES],
    pub total: Tally,
    pub length: Span,
    /// The part of it in which the drive had nothing to do.
    pub idle: Span,
    /// The lowest latency ever of any of these sizes.
    pub fastest: Span,
    /// The highest price of any of the IOs.
    pub dearest: u32,
}

impl Period {
    /// Adds another period, as though it had happened `weight` times.
    pub fn add(&mut self, other: &Self, weight: u64) {
        let times = |span: Span| Span::from_nanos(span.nanos().saturating_mul(weight));
        self.shapes.iter_mut().zip(&other.shapes).for_each(|(sum, tally)| sum.add(tally, weight));
        self.total.add(&other.total, weight);
        self.length = self.length + times(other.length);
        self.idle = self.idle + times(other.idle);
    }

    /// The part of the work that was writing.
    pub fn write_share(&self) -> f32 {
        let work: u64 = self.shapes[SIZES..].iter().map(|tally| tally.work).sum();
        work as f32 / self.total.work.max(1) as f32
    }

    /// Work done per unit of time: 1 for a full drive, if the prices are right.
    pub fn pace(&self) -> f32 {
        self.total.work as f32 / self.length.nanos().max(1) as f32
    }

    /// The mean latency that these IOs would have had on an unloaded drive.
    pub fn unloaded_latency(&self) -> f32 {
        self.total.unloaded as f32 / self.total.ios.max(1) as f32
    }

    /// The share of the drive's capacity that was surely in use. Only a busy drive makes IOs queue,
    /// and by the time that queueing has doubled their latency it is taken to be full.
    pub fn fullness(&self) -> f32 {
        let length = self.length.nanos().max(1) as f32;
        let latency = self.total.latency.max(1) as f32;
        let queueing = 2.0 * (1.0 - self.total.unloaded as f32 / latency);
        // One IO at a time cannot queue behind another: its latency varies for other reasons.
        let overlap = latency / length - 1.0;
        queueing.min(overlap).min(1.0 - self.idle.nanos() as f32 / length).max(0.0)
    }

    pub fn is_full(&self) -> bool {
        self.fullness() > 0.9
    }
}
