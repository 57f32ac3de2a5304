//! Adds up completions, so that learning runs once a period and not once an IO.

use gimbal_base::{Instant, Span};

use super::prices::{SHAPES, SIZES, Shape};

/// A period ends once it has this many IOs and has lasted this long...
const ENOUGH: (u32, Span) = (64, Span::from_millis(4));
/// ...or, on a slow drive, this many and this long.
const SPARSE: (u32, Span) = (8, Span::from_millis(50));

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
}

impl Tally {
    fn add(&mut self, other: &Self, weight: u64) {
        add(&mut self.ios, other.ios, weight);
        add(&mut self.pages, other.pages, weight);
        add(&mut self.work, other.work, weight);
        add(&mut self.latency, other.latency, weight);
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
    /// What the latencies would have added up to on an unloaded drive.
    pub unloaded: u64,
    /// How many of the completions came while the window held IOs back.
    pub contended: u64,
}

impl Period {
    /// Adds another period, as though it had happened `weight` times.
    pub fn add(&mut self, other: &Self, weight: u64) {
        let times = |span: Span| Span::from_nanos(span.nanos().saturating_mul(weight));
        self.shapes.iter_mut().zip(&other.shapes).for_each(|(sum, tally)| sum.add(tally, weight));
        self.total.add(&other.total, weight);
        self.length = self.length + times(other.length);
        self.idle = self.idle + times(other.idle);
        add(&mut self.unloaded, other.unloaded, weight);
        add(&mut self.contended, other.contended, weight);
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
        self.unloaded as f32 / self.total.ios.max(1) as f32
    }

    /// The share of the drive's capacity that was surely in use. Only a busy drive makes IOs queue,
    /// and by the time that queueing has doubled their latency it is taken to be full.
    pub fn fullness(&self) -> f32 {
        let length = self.length.nanos().max(1) as f32;
        let latency = self.total.latency.max(1) as f32;
        let queueing = 2.0 * (1.0 - self.unloaded as f32 / latency);
        // One IO at a time cannot queue behind another: its latency varies for other reasons.
        let overlap = latency / length - 1.0;
        queueing.min(overlap).min(1.0 - self.idle.nanos() as f32 / length).max(0.0)
    }

    /// Whether the scheduler, and not the tenants, mostly set the load.
    pub fn is_contended(&self) -> bool {
        self.contended * 2 > self.total.ios
    }
}

#[derive(Debug)]
pub struct Meter {
    period: Period,
    ios: u32,
    /// The lowest latency of each shape so far.
    fastest: [u64; SHAPES],
    began: Instant,
    /// The period cannot end before this.
    look_at: Instant,
}

impl Meter {
    pub fn new(now: Instant) -> Self {
        let (period, fastest) = (Period::default(), [u64::MAX; _]);
        Self { period, ios: 0, fastest, began: now, look_at: now + ENOUGH.1 }
    }

    /// Counts an IO, and tells whether the period is over.
    #[inline]
    pub fn count(&mut self, io: Completed, contended: bool, now: Instant) -> bool {
        let Completed { shape, pages, price, latency } = io;
        let (tally, latency) = (&mut self.period.shapes[shape.index()], latency.nanos());
        tally.ios += 1;
        tally.pages += u64::from(pages);
        tally.work += u64::from(price);
        tally.latency = tally.latency.saturating_add(latency);
        self.fastest[shape.index()] = self.fastest[shape.index()].min(latency);
        self.period.contended += u64::from(contended);
        self.ios = self.ios.saturating_add(1);
        now >= self.look_at
            && (self.ios >= ENOUGH.0 || self.ios >= SPARSE.0 && now - self.began >= SPARSE.1)
    }

    #[inline]
    pub fn count_idle(&mut self, since: Instant, now: Instant) {
        self.period.idle = self.period.idle + (now - since);
    }

    /// Ends the period and begins the next.
    pub fn take(&mut self, now: Instant) -> Period {
        let mut period = core::mem::take(&mut self.period);
        period.total = Tally::sum(&period.shapes);
        period.length = now - self.began;
        let unloaded = period.shapes.iter().zip(self.fastest);
        period.unloaded = unloaded.fold(0, |sum: u64, (tally, nanos)| {
            sum.saturating_add(tally.ios.saturating_mul(nanos))
        });
        (self.ios, self.began, self.look_at) = (0, now, now + ENOUGH.1);
        period
    }
}

/// A read or write that succeeded.
#[derive(Clone, Copy, Debug)]
pub struct Completed {
    pub shape: Shape,
    pub pages: u32,
    pub price: u32,
    pub latency: Span,
}
