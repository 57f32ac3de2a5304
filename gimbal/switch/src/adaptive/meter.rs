//! Adds up completions, so that learning runs once a period and not once an IO.

use gimbal_base::{Instant, Span};

use super::period::{Period, Tally};
use super::prices::Prices;
use crate::size::Size;

/// A period ends once it has this many IOs and has lasted this long...
const ENOUGH: (u64, Span) = (64, Span::from_millis(4));
/// ...or, on a slow drive, this many and this long.
const SPARSE: (u64, Span) = (8, Span::from_millis(50));

/// The completions of one size.
#[derive(Clone, Copy, Debug)]
#[repr(align(32))]
struct Counter {
    ios: u64,
    latency: u64,
    /// The lowest latency ever, less one: zero only means that the clock was not read in between.
    fastest: u64,
}

#[derive(Debug)]
pub struct Meter {
    counters: [Counter; Size::COUNT],
    ios: u64,
    idle: Span,
    left_out: Span,
    began: Instant,
    /// The period cannot end before this.
    look_at: Instant,
}

impl Meter {
    pub fn new(now: Instant) -> Self {
        Self {
            counters: [Counter { ios: 0, latency: 0, fastest: u64::MAX }; _],
            ios: 0,
            idle: Span::ZERO,
            left_out: Span::ZERO,
            began: now,
            look_at: now + ENOUGH.1,
        }
    }

    /// Counts a read or write that succeeded, and tells whether the period is over.
    #[inline]
    pub fn count(&mut self, size: Size, latency: Span, now: Instant) -> bool {
        let counter = &mut self.counters[size.index()];
        counter.ios += 1;
        counter.latency = counter.latency.wrapping_add(latency.nanos());
        counter.fastest = counter.fastest.min(latency.nanos().wrapping_sub(1));
        self.ios += 1;
        now >= self.look_at
            && (self.ios >= ENOUGH.0 || self.ios >= SPARSE.0 && now - self.began >= SPARSE.1)
    }

    #[inline]
    pub fn count_idle(&mut self, span: Span) {
        self.idle = self.idle + span;
    }

    /// Leaves out time that another command took, which must not make reads and writes look slow.
    pub fn leave_out(&mut self, span: Span) {
        self.left_out = self.left_out + span;
    }

    /// Ends the period and begins the next.
    pub fn take(&mut self, prices: &Prices, now: Instant) -> Period {
        let whole = (now - self.began).nanos();
        let length = whole.saturating_sub(self.left_out.nanos()).max(whole / 64);
        let mut period = Period {
            length: Span::from_nanos(length),
            idle: core::mem::take(&mut self.idle),
            fastest: Span::from_nanos(u64::MAX),
            ..Period::default()
        };
        for (index, counter) in self.counters.iter_mut().enumerate().filter(|(_, c)| c.ios > 0) {
            let Counter { ios, latency, fastest } = *counter;
            (counter.ios, counter.latency) = (0, 0);
            let size = Size::at(index);
            let quote = prices.quote(size);
            let (pages, work) = (ios * u64::from(size.pages()), ios * u64::from(quote.price));
            let unloaded = ios.saturating_mul(fastest).min(latency);
            let tally = Tally { ios, pages, work, latency, unloaded };
            period.shapes[quote.shape.index()].add(&tally, 1);
            period.total.add(&tally, 1);
            period.fastest = period.fastest.min(Span::from_nanos(fastest));
            period.dearest = period.dearest.max(quote.price);
        }
        (self.ios, self.left_out) = (0, Span::ZERO);
        (self.began, self.look_at) = (now, now + ENOUGH.1);
        period
    }
}
