//! Finds out what each kind of tenant could get from the whole drive, by letting it have the drive.
//!
//! A mix does not reveal this: small reads are limited by the controller, large ones by the link and
//! writes by garbage collection, and these overlap. So when tenants contend, each kind in turn is
//! served nearly alone for a moment, through a wide window. No IO is made up.

use gimbal_base::{Instant, Span};

use super::period::{Period, Tally};
use super::prices::{Prices, SHAPES, SIZES, Shape};

/// Taken as the most that a write buffer hides, in pages: 12 MiB.
const BUFFER_PAGES: u64 = 3072;
/// The longest wait for that buffer to fill or drain.
const LONGEST_SETTLING: Span = Span::from_millis(400);
/// Reads are measured over this many IOs and latencies, within the two times. Writes take the
/// longer, because garbage collection comes in waves.
const READS: (u64, u64) = (1000, 8);
const MEASURING: (Span, Span) = (Span::from_millis(24), Span::from_millis(250));
/// Such a wave can also spoil a short measurement of reads, which is therefore the best of several.
const RETAKES: u32 = 3;
/// A kind of tenant is present for this long after it was last served.
const PRESENCE: Span = Span::from_millis(200);
/// A measurement is repeated after this many times as long as it took: at the soonest, and anyway.
const REST: (u64, u64) = (32, 400);
/// All trials together take one part in `REST.0` of the time, after a burst this long.
const BURST: Span = Span::from_millis(1500);
/// Passes over the measurements, each of which has a little of the other kinds in it.
const SWEEPS: usize = 3;

/// The pause after an IO of this price from one of `tenants` that are held back. Together they keep
/// a small part of the drive. Writers keep less, since one die collecting garbage slows every read.
pub fn pause(price: u32, writes: bool, tenants: u32) -> Span {
    let one_in = if writes { 1024 } else { 64 };
    Span::from_nanos(u64::from(price) * u64::from(tenants) * one_in).min(Span::from_secs(1))
}

/// What a survey asks of the window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// Nothing.
    #[default]
    Resting,
    /// To be narrow: deep queues of reads would keep the drive from emptying its write buffer.
    Draining,
    /// To be wide, so that the drive shows all that it can do.
    Measuring,
}

/// What tenants asked of the drive in a period.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    /// A bit for each kind of heavy tenant that was served.
    pub kinds: u16,
    /// Whether there was only one tenant.
    pub alone: bool,
    /// Whether they wanted more than there is, so that prices mattered.
    pub strained: bool,
}

/// One measurement in progress.
#[derive(Debug)]
struct Trial {
    subject: Shape,
    /// Whether the window is widened and others are held back for it. A lone tenant needs neither.
    staged: bool,
    began: Instant,
    /// Pages written while it settled.
    written: u64,
    /// Whether it waits for the write buffer to empty.
    draining: bool,
    /// Whether the buffer's time ran out before it was surely full or empty.
    hurried: bool,
    /// When measuring begins and ends, once it has settled.
    span: Option<(Instant, Instant)>,
    measured: Period,
    /// The best of the earlier takes, and how many more there are to be.
    best: Period,
    retakes: u32,
}

/// What is known of one kind of tenant.
#[derive(Debug, Default)]
struct Finding {
    present_until: Instant,
    measured: Option<Period>,
    rested_at: Instant,
    stale_at: Instant,
    /// Whether its last trial ended early.
    abandoned: bool,
}

#[derive(Debug, Default)]
pub struct Survey {
    trial: Option<Trial>,
    findings: [Finding; SHAPES],
    /// When the time taken by staged trials will have been rested for.
    paid_at: Instant,
    /// When the drive last did more than a trickle of writes.
    wrote_at: Option<Instant>,
}

impl Survey {
    /// The kind of tenant for which others are held back.
    pub fn subject(&self) -> Option<(Shape, Phase)> {
        let trial = self.trial.as_ref().filter(|trial| trial.staged)?;
        Some((trial.subject, if trial.draining { Phase::Draining } else { Phase::Measuring }))
    }

    /// Whether recent writes may still be in the drive's buffer. Reads slow its draining.
    fn is_draining(&self, prices: &Prices, now: Instant) -> bool {
        let drain = (2.0 * prices.per_written_page() * BUFFER_PAGES as f32) as u64;
        self.wrote_at.is_some_and(|wrote_at| (now - wrote_at).nanos() < drain)
    }

    /// Has every price measured again as soon as it has rested.
    pub fn doubt(&mut self) {
        self.findings.iter_mut().for_each(|finding| finding.stale_at = finding.rested_at);
    }

    /// Takes in a period, and tells whether it ended a trial in which the drive was full.
    pub fn observe(
        &mut self,
        period: &Period,
        demand: Demand,
        prices: &mut Prices,
        now: Instant,
    ) -> bool {
        for shape in Shape::all().filter(|shape| demand.kinds & shape.bit() != 0) {
            self.findings[shape.index()].present_until = now + PRESENCE;
        }
        if period.write_share() > 0.125 {
            self.wrote_at = Some(now);
        }
        let draining = self.is_draining(prices, now);
        let mut confirmed = false;
        if let Some(trial) = &mut self.trial {
            let present = now < self.findings[trial.subject.index()].present_until;
            // A subject that leaves the drive mostly idle is not worth holding the others back for.
            let worthwhile = period.idle.nanos() / 3 <= period.length.nanos() / 4;
            let goes_on = present && if trial.staged { worthwhile } else { demand.alone };
            if goes_on && !trial.advance(period, draining, now) {
                return false;
            }
            confirmed = self.conclude(goes_on, prices, now);
        }
        self.trial = self.next_subject(demand, now).map(|subject| Trial {
            subject,
            staged: !demand.alone,
            began: now,
            written: 0,
            hurried: false,
            draining: !subject.writes() && self.is_draining(prices, now),
            span: None,
            measured: Period::default(),
            best: Period::default(),
            retakes: if subject.writes() || self.wrote_at.is_none() { 0 } else { RETAKES },
        });
        confirmed
    }

    fn next_subject(&self, demand: Demand, now: Instant) -> Option<Shape> {
        let affordable = (self.paid_at - now).nanos() <= BURST.nanos() * REST.0;
        let wanted = |shape: &Shape| {
            let finding = &self.findings[shape.index()];
            let due = demand.strained && affordable && finding.stale_at <= now;
            now < finding.present_until && (demand.alone || due)
        };
        // Writes go first: their price says how long the buffer takes to drain before reads.
        Shape::all().filter(wanted).last()
    }

    /// Ends the trial, and tells whether it found the drive full.
    fn conclude(&mut self, finished: bool, prices: &mut Prices, now: Instant) -> bool {
        let Some(Trial { subject, staged, began, hurried, best: measured, .. }) = self.trial.take()
        else {
            return false;
        };
        let took = (now - began).min(LONGEST_SETTLING + MEASURING.1).nanos();
        let rest = |times: u64| Span::from_nanos(took * times);
        let full = finished && measured.is_full();
        let finding = &mut self.findings[subject.index()];
        if staged {
            self.paid_at = self.paid_at.max(now) + rest(REST.0);
        }
        if staged || full {
            // Tenants that mix shapes, or that wait for other drives too, leave every trial
            // unfinished. Trying again soon would only stall them.
            let futile = core::mem::replace(&mut finding.abandoned, !finished) && !finished;
            finding.rested_at = now + rest(if futile { REST.1 } else { REST.0 });
            finding.stale_at = now + rest(if full || futile { REST.1 } else { REST.0 });
        }
        if finished && hurried {
            finding.measured = None;
            prices.learn_warily(subject, &measured);
        } else if finished {
            if full && subject.writes() {
                prices.mark_up(0.0);
            }
            finding.measured = Some(measured);
            self.fit(subject, staged, prices, now);
        }
        full
    }

    /// Fits prices to the subject's measurement, and to those of the kinds that were held for it.
    fn fit(&self, subject: Shape, staged: bool, prices: &mut Prices, now: Instant) {
        let others = Shape::all().filter(|&shape| {
            staged && shape != subject && now < self.findings[shape.index()].rested_at
        });
        let sweeps = (0..SWEEPS).flat_map(|_| others.clone().chain([subject]));
        let all = [subject].into_iter().chain(sweeps.filter(|_| staged));
        prices.learn(all.filter_map(|shape| self.findings[shape.index()].measured.as_ref()));
    }
}

impl Trial {
    /// Takes in a period, and tells whether it was the last.
    fn advance(&mut self, period: &Period, draining: bool, now: Instant) -> bool {
        let Some((from, to)) = self.span else {
            self.settle(period, draining, now);
            return false;
        };
        // Weights that taper to both ends keep a wave of garbage collection at either from counting.
        let middle = Instant::from_nanos(now.nanos() - period.length.nanos() / 2);
        let weight = 1 + (middle - from).min(to - middle).nanos() * 64 / (to - from).nanos().max(1);
        self.measured.add(period, weight);
        if now < to {
            return false;
        }
        let take = core::mem::take(&mut self.measured);
        if take.pace() >= self.best.pace() {
            self.best = take;
        }
        let again = self.retakes > 0 && (to - from).nanos() * 4 <= MEASURING.1.nanos();
        self.retakes = self.retakes.saturating_sub(1);
        self.span = Some((now, now + (to - from)));
        !again
    }

    /// Waits for the write buffer to be full, for writes, or empty, for reads.
    fn settle(&mut self, period: &Period, draining: bool, now: Instant) {
        let in_time = now - self.began < LONGEST_SETTLING;
        if self.draining {
            // The period after this one lets the wide window fill.
            (self.draining, self.hurried) = (draining && in_time, draining);
            return;
        }
        self.written += Tally::sum(&period.shapes[SIZES..]).pages;
        let (steady, length) = if self.subject.writes() {
            (self.written >= BUFFER_PAGES, MEASURING.1)
        } else {
            let by_count = period.length.nanos().saturating_mul(READS.0) / period.total.ios;
            let by_latency = period.total.mean_latency().nanos().saturating_mul(READS.1);
            (true, Span::from_nanos(by_count.max(by_latency)).clamp(MEASURING.0, MEASURING.1))
        };
        if steady || !in_time {
            self.hurried |= !steady;
            self.span = Some((now, now + length));
        }
    }
}
