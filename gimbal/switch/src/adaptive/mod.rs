//! The default scheduler: weighted deficit round robin at learned [`prices`], behind one [`window`]
//! of work in flight that completions clock.
//!
//! A tenant keeps the deficit that it could not use, up to a bound, so one with a shallow queue gets
//! its share as soon as it asks. One that runs into the bound is modest, and goes first.

mod meter;
mod prices;
mod share;
mod survey;
mod window;

use gimbal_base::{Instant, Span};
pub use share::Share;

use self::meter::{Completed, Meter, Period, Tally};
use self::prices::{DEAREST, Prices, SIZES, Shape};
use self::share::FRACTION;
use self::survey::{Phase, Survey};
use self::window::{Company, Setting, Window};
use crate::queue::{Entry, PAGE_BYTES};
use crate::tenant::{Place, Tenant};
use crate::{Congestion, Latency, Snapshot, ingress::Ingress};

/// The line of latency-sensitive tenants that are within their share.
const EXPRESS: bool = false;
/// A tenant keeps the share that it missed over this long, and over at least this many rounds.
const BANK: (Span, u64) = (Span::from_millis(32), 16);
/// No tenant owes more than this on the round robin's clock.
const MOST_DEBT: i64 = (4 * DEAREST as i64) << FRACTION;
/// How long the window stays narrow after ordinary and latency-sensitive tenants had company.
const LINGER: [Span; 2] = [Span::from_secs(2), Span::from_secs(10)];
/// How long the window favours a tenant that was left short of its share.
const PINCH: Span = Span::from_secs(1);
/// The reads and writes that may be in flight however narrow the window.
const FEWEST_IOS: u32 = 2;
/// A tenant's commands in flight that move no data, in company and alone.
const COMMANDS: (u32, u32) = (2, 32);
/// Tenants that a survey holds back still share one part in this many of the drive.
const TRICKLE: u64 = 64;
/// A survey lapses if no period ends for this long, as when its tenants have left.
const SURVEY_LAPSE: Span = Span::from_millis(100);

#[derive(Debug)]
pub struct Adaptive {
    prices: Prices,
    meter: Meter,
    survey: Survey,
    window: Window,
    /// The window, in nanoseconds of work, and the reads and writes that occupy it.
    limit: u64,
    load: u64,
    flying: u32,
    idle_since: Instant,
    /// Whether the window is what stopped the last dispatch.
    full: bool,
    setting: Setting,
    /// Until when some tenant counts as left short of its share.
    pinched_until: Instant,
    /// The most demanding company seen in this period, and when each of the two lapses.
    seen: Company,
    company_until: [Instant; 2],
    /// The kind of tenant that a survey serves, and until when.
    subject: Shape,
    survey_until: Instant,
    /// The deficit that a tenant may keep.
    bank: u64,
    /// The round robin's clock when this period began, and the steps taken in it.
    clock_before: u64,
    steps: u64,
    /// A bit for each kind of heavy tenant that was served in this period.
    kinds: u16,
    /// The window's share for a unit of weight.
    credit_per_weight: u64,
    last: Period,
}

impl Adaptive {
    pub fn new(now: Instant) -> Self {
        let window = Window::new();
        let setting = Setting { company: Company::Alone, phase: Phase::Resting, pinched: false };
        let limit = window.limit(setting);
        Self {
            prices: Prices::new(),
            meter: Meter::new(now),
            survey: Survey::default(),
            window,
            limit,
            load: 0,
            flying: 0,
            idle_since: now,
            full: false,
            setting,
            pinched_until: now,
            seen: Company::Alone,
            company_until: [Instant::ZERO; 2],
            subject: Shape::default(),
            survey_until: Instant::ZERO,
            bank: limit << FRACTION,
            clock_before: 0,
            steps: 0,
            kinds: 0,
            credit_per_weight: limit,
            last: Period::default(),
        }
    }

    /// Takes in a tenant whose queue was empty.
    #[inline]
    pub fn arrive(&mut self, ingress: &mut Ingress, index: u32, now: Instant) {
        let tenant = &mut ingress.tenants[index as usize];
        let lead = ingress.rounds.until(tenant.served);
        if !(-self.bank.cast_signed()..=MOST_DEBT).contains(&lead) {
            // One that was away returns with little, or it would have the drive to itself.
            let away = lead.unsigned_abs() > 2 * self.bank;
            let deficit = if away { self.bank / 4 } else { self.bank };
            tenant.served = ingress.rounds.clock.wrapping_sub(deficit);
            self.pinched_until = now + PINCH;
            tenant.share.modest |= now >= self.survey_until || tenant.in_flight == 0;
        }
        let company = if tenant.share.sensitive { Company::Sensitive } else { Company::Ordinary };
        if company > self.seen && ingress.busy > 1 {
            self.meet(company);
        }
        if tenant.share.modest && !tenant.share.sensitive {
            let round = ingress.rounds.file_first(&mut ingress.tenants, index);
            ingress.tenants[index as usize].place = Place::Active(round);
        } else {
            file(ingress, index);
        }
    }

    /// Narrows the window at once, without waiting for the period to end.
    #[cold]
    fn meet(&mut self, company: Company) {
        self.seen = company;
        if company > self.setting.company {
            self.setting.company = company;
            self.limit = self.window.limit(self.setting);
        }
    }

    /// Takes back a tenant that was held up by something other than its turn. It keeps no deficit.
    pub fn resume(&mut self, ingress: &mut Ingress, index: u32) {
        let tenant = &mut ingress.tenants[index as usize];
        if !(0..=MOST_DEBT).contains(&ingress.rounds.until(tenant.served)) {
            tenant.served = ingress.rounds.clock;
        }
        file(ingress, index);
    }

    #[inline]
    pub fn dispatch(&mut self, ingress: &mut Ingress, now: Instant) -> Option<u32> {
        loop {
            let has_room = |times: u32| {
                self.load < self.limit * u64::from(times) || self.flying < FEWEST_IOS * times
            };
            let express = &mut ingress.lines[usize::from(EXPRESS)];
            let index = if !express.is_empty() && has_room(2) {
                express.pop_front(&mut ingress.tenants)?
            } else if has_room(1) {
                self.full = false;
                ingress.rounds.advance()?;
                ingress.rounds.pop(&mut ingress.tenants)?
            } else {
                self.full = true;
                return None;
            };
            if let Some(id) = self.serve(ingress, index, now) {
                return Some(id);
            }
        }
    }

    /// Sends the next IO of a tenant that is in no list, if it may, and files the tenant again.
    #[inline]
    fn serve(&mut self, ingress: &mut Ingress, index: u32, now: Instant) -> Option<u32> {
        let tenant = &mut ingress.tenants[index as usize];
        let lead = ingress.rounds.until(tenant.served);
        if lead > 0 {
            ingress.rounds.widen_for(tenant.served);
            file(ingress, index);
            return None;
        }
        let share = &mut tenant.share;
        let held = now < self.survey_until
            && !(share.kind == self.subject || share.modest || share.sensitive);
        let ready_at = tenant.caps.ready_at().max(if held { share.trickle_at } else { now });
        if ready_at > now {
            ingress.cap(index, ready_at, now);
            return None;
        }

        let id = tenant.queues.peek();
        let io = &ingress.entries[id as usize].io;
        let quote = self.prices.quote(io);
        if io.moves_data() {
            if self.flying == 0 {
                self.meter.count_idle(self.idle_since, now);
            }
            self.load += u64::from(quote.price);
            self.flying += 1;
            share.vote(quote);
            self.kinds |= if share.modest { 0 } else { share.kind.bit() };
        } else if share.commands
            < if self.setting.company > Company::Alone { COMMANDS.0 } else { COMMANDS.1 }
        {
            // These can take seconds, so they stay out of the window that everyone waits for.
            share.commands += 1;
        } else {
            tenant.place = Place::Deferred;
            return None;
        }
        if held {
            // Its own price may be no more than a guess, so it is taken as no less than the mean.
            let mean = self.last.length.nanos() / self.last.total.ios.max(1);
            let pause =
                mean.max(quote.price.into()).saturating_mul(u64::from(ingress.busy) * TRICKLE);
            share.trickle_at = now + Span::from_nanos(pause).min(Span::from_secs(1));
        }
        let step = share.step(quote.price);
        self.steps = self.steps.saturating_add(step);
        share.modest &= lead.unsigned_abs() > step;
        let deficit = lead.unsigned_abs().min(self.bank);
        tenant.served = ingress.rounds.clock.wrapping_sub(deficit).wrapping_add(step);
        tenant.place = Place::Empty;
        let more = tenant.queues.len() > 1;
        ingress.issue(index, id, quote.price, now);
        if more {
            file(ingress, index);
        }
        Some(id)
    }

    /// An IO that passed the scheduler still counts against its tenant's share.
    pub fn charge_rescued(&mut self, ingress: &mut Ingress, id: u32) {
        let io = ingress.entries[id as usize].io;
        surcharge(ingress, io.tenant.0.into(), self.prices.quote(&io).price);
    }

    #[inline]
    pub fn complete(&mut self, ingress: &mut Ingress, entry: &Entry, ok: bool, now: Instant) {
        let latency = now - entry.since;
        if !entry.io.moves_data() {
            return self.complete_command(ingress, entry.io.tenant.0.into(), latency);
        }
        self.load -= u64::from(entry.note);
        self.flying -= 1;
        self.idle_since = now;
        let quote = self.prices.quote(&entry.io);
        let io = Completed {
            shape: quote.shape,
            pages: quote.pages.into(),
            price: quote.price,
            latency,
        };
        if ok && self.meter.count(io, self.full, now) {
            self.learn(ingress, now);
        }
    }

    /// Only its latency tells what a flush or a deallocation cost. It pays for an equal part of the
    /// drive's time while it was there, beyond the time that any IO would have queued.
    #[cold]
    fn complete_command(&mut self, ingress: &mut Ingress, index: u32, latency: Span) {
        let extra = latency.nanos().saturating_sub(self.last.total.mean_latency().nanos());
        let part = extra / (u64::from(ingress.in_flight) + 1);
        surcharge(ingress, index, part.min(DEAREST.into()) as u32);
        let tenant = &mut ingress.tenants[index as usize];
        tenant.share.commands -= 1;
        if tenant.place == Place::Deferred {
            self.resume(ingress, index);
        }
    }

    #[cold]
    fn learn(&mut self, ingress: &mut Ingress, now: Instant) {
        let period = self.meter.take(now);
        if self.window.observe(&period, self.setting) {
            self.survey.doubt();
        }
        let (kinds, alone) =
            (core::mem::take(&mut self.kinds), self.setting.company == Company::Alone);
        if self.survey.observe(&period, kinds, alone, &mut self.prices, now) {
            self.window.reprice();
        }
        (self.subject, self.setting.phase, self.survey_until) = match self.survey.subject() {
            Some((subject, phase)) => (subject, phase, now + SURVEY_LAPSE),
            None => (self.subject, Phase::Resting, Instant::ZERO),
        };
        self.setting.pinched = now < self.pinched_until;

        let seen = core::mem::replace(&mut self.seen, Company::Alone);
        if seen > Company::Alone || ingress.busy > 1 {
            let sensitive = usize::from(seen == Company::Sensitive);
            self.company_until[sensitive] = now + LINGER[sensitive];
        }
        self.setting.company = match self.company_until.map(|until| now < until) {
            [_, true] => Company::Sensitive,
            [true, _] => Company::Ordinary,
            _ => Company::Alone,
        };
        self.limit = self.window.limit(self.setting);

        let rounds = &mut ingress.rounds;
        let moved = rounds.clock.wrapping_sub(self.clock_before) as f32;
        self.clock_before = rounds.clock;
        let step = core::mem::take(&mut self.steps) / period.total.ios;
        rounds.quantum = step.clamp(1, MOST_DEBT.cast_unsigned());
        let speed = moved / period.length.nanos() as f32;
        let bank = ((speed * BANK.0.nanos() as f32) as u64).max(BANK.1 * rounds.quantum);
        self.bank = (3 * self.bank + bank.min(MOST_DEBT.cast_unsigned())) / 4;
        let part = (moved / (period.total.work << FRACTION) as f32).min(1.0);
        self.credit_per_weight = (self.limit as f32 * part) as u64;
        self.last = period;
    }

    /// Twice the tenant's part of the window: enough that it always has an IO ready.
    #[inline]
    pub fn credit(&self, tenant: &Tenant) -> u64 {
        let part = self.credit_per_weight.saturating_mul(2 * tenant.share.weight());
        part.min(2 * self.limit) / u64::from(tenant.share.price) + u64::from(FEWEST_IOS)
    }

    pub fn snapshot(&self) -> Snapshot {
        let last = &self.last;
        let threshold = Span::from_nanos(self.limit);
        let latency = |shapes| Latency { average: Tally::sum(shapes).mean_latency(), threshold };
        let (read, write) = (self.prices.of(false, 1.0), self.prices.of(true, 1.0));
        let bytes = (last.total.pages * u64::from(PAGE_BYTES)) as f32;
        Snapshot {
            congestion: Congestion::Avoidance,
            bytes_per_sec: (bytes * 1e9 / last.length.nanos() as f32) as u64,
            write_cost_milli: (1000.0 * write / read) as u32,
            read: latency(&last.shapes[..SIZES]),
            write: latency(&last.shapes[SIZES..]),
            budget_bytes: (self.limit as f32 / read * PAGE_BYTES as f32) as u64,
            ..Snapshot::default()
        }
    }
}

/// Puts a tenant that has something queued, and is in no list, where it waits for its turn.
#[inline]
fn file(ingress: &mut Ingress, index: u32) {
    let tenant = &ingress.tenants[index as usize];
    if tenant.share.sensitive && ingress.rounds.until(tenant.served) <= 0 {
        ingress.line_up(index, EXPRESS);
    } else {
        ingress.activate(index, tenant.served);
    }
}

/// Charges a tenant wherever it waits. It learns of that when its turn comes.
fn surcharge(ingress: &mut Ingress, index: u32, price: u32) {
    let tenant = &mut ingress.tenants[index as usize];
    let step = tenant.share.step(price);
    if ingress.rounds.until(tenant.served) <= MOST_DEBT - step.cast_signed() {
        tenant.served = tenant.served.wrapping_add(step);
    }
}
