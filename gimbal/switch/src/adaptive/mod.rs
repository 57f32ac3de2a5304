//! The default scheduler: weighted deficit round robin at learned [`prices`], behind one [`window`]
//! of work in flight that completions clock. This file is its data path, which works on [`Terms`]
//! that the [`learner`] sets once a period.
//!
//! A tenant keeps the deficit that it could not use, up to a bound, so one with a shallow queue gets
//! its share as soon as it asks. One that runs into the bound is modest, and goes first.

mod learner;
mod markup;
mod meter;
mod period;
mod prices;
mod share;
mod survey;
mod urgent;
mod window;

use gimbal_base::{Instant, List, Span};
pub use share::Share;

use self::learner::{Activity, Learner, Terms};
use self::{meter::Meter, prices::DEAREST, share::MOST_DEBT, window::Company};
use crate::tenant::{Place, Tenant, URGENT};
use crate::{Credit, Snapshot, ingress::Ingress, queue::Entry};

/// The line of latency-sensitive tenants that are within their share.
const EXPRESS: bool = false;
/// The least credit: one IO at the drive and one on its way.
const LEAST_CREDIT: u64 = 2;

#[derive(Debug)]
pub struct Adaptive {
    terms: Terms,
    /// The prices of the reads and writes in flight.
    load: u64,
    /// The part of that which [`urgent`] IO may pass.
    bulk: u64,
    /// When the drive last completed anything, or ceased to be idle.
    heard_at: Instant,
    activity: Activity,
    meter: Meter,
    learner: Learner,
    urgent: List<URGENT>,
}

impl Adaptive {
    pub fn new(now: Instant) -> Self {
        let (learner, meter, activity) = (Learner::new(), Meter::new(now), Activity::default());
        Self {
            terms: learner.terms(now),
            load: 0,
            bulk: 0,
            heard_at: now,
            activity,
            meter,
            learner,
            urgent: List::new(),
        }
    }

    /// Takes in a tenant whose queue was empty.
    #[inline]
    pub fn arrive(&mut self, ingress: &mut Ingress, index: u32, now: Instant) {
        let tenant = &mut ingress.tenants[index as usize];
        let (lead, bank) = (ingress.rounds.until(tenant.served), self.terms.bank);
        if lead < -bank.cast_signed() || lead > MOST_DEBT {
            // One that was away returns with little, or it would have the drive to itself.
            let away = lead.unsigned_abs() > 2 * bank;
            let deficit = if away { bank / 4 } else { bank };
            tenant.served = ingress.rounds.clock.wrapping_sub(deficit);
            // Behind a survey's wide window even heavy tenants fall behind.
            tenant.share.modest |= now >= self.terms.survey_until || tenant.outstanding == 1;
            self.activity.pinched = true;
            let depth = if away { 0 } else { tenant.outstanding };
            let work = u64::from(depth) * u64::from(tenant.share.price);
            self.activity.squeezed |= depth > 1 && 4 * work >= self.terms.limit;
        }
        let company = if tenant.share.sensitive { Company::Sensitive } else { Company::Ordinary };
        if company > self.activity.company && ingress.busy > 1 {
            self.meet(company, now);
        }
        if tenant.share.modest && !tenant.share.sensitive {
            ingress.activate_first(index);
        } else {
            file(ingress, index);
        }
    }

    /// Narrows the window at once, without waiting for the period to end.
    #[cold]
    fn meet(&mut self, company: Company, now: Instant) {
        self.activity.company = company;
        if self.learner.meet(company, now) {
            self.terms = self.learner.terms(now);
        }
    }

    /// Takes back a tenant that was held up by something other than its turn. It keeps no deficit.
    pub fn resume(ingress: &mut Ingress, index: u32) {
        let tenant = &mut ingress.tenants[index as usize];
        if !(0..=MOST_DEBT).contains(&ingress.rounds.until(tenant.served)) {
            tenant.served = ingress.rounds.clock;
        }
        file(ingress, index);
    }

    /// The common case, in a straight line. [`Self::search`] covers every case.
    #[inline]
    pub fn dispatch(&mut self, ingress: &mut Ingress, now: Instant) -> Option<u32> {
        if ingress.lines[usize::from(EXPRESS)].is_empty() {
            let Some(index) = self.next_in_round(ingress) else { return self.pass(ingress, now) };
            let tenant = &mut ingress.tenants[index as usize];
            let due = ingress.rounds.until(tenant.served) <= 0;
            if due && !tenant.caps.any() && now >= self.terms.survey_until {
                let id = tenant.queues.peek();
                if ingress.entries[id as usize].size.moves_data() {
                    self.send(ingress, index, id, now);
                    return Some(id);
                }
            }
        }
        self.search(ingress, now)
    }

    #[inline]
    fn next_in_round(&mut self, ingress: &mut Ingress) -> Option<u32> {
        self.activity.held_back = self.load >= self.terms.limit;
        if self.activity.held_back { None } else { ingress.rounds.next() }
    }

    #[inline(never)]
    fn search(&mut self, ingress: &mut Ingress, now: Instant) -> Option<u32> {
        loop {
            let express = &mut ingress.lines[usize::from(EXPRESS)];
            if self.load < self.terms.express_limit
                && let Some(index) = express.pop_front(&mut ingress.tenants)
            {
                ingress.activate_first(index);
            } else if self.next_in_round(ingress).is_none() {
                return self.pass(ingress, now);
            }
            let index = ingress.rounds.front()?;
            if let Some(id) = self.clear(ingress, index, now) {
                self.send(ingress, index, id, now);
                return Some(id);
            }
        }
    }

    /// Names the IO that the round's first tenant may send, or else moves it to where it must wait.
    #[inline]
    fn clear(&mut self, ingress: &mut Ingress, index: u32, now: Instant) -> Option<u32> {
        let Terms { trickle_price, commands, .. } = self.terms;
        let Tenant { share, caps, queues, served, .. } = &mut ingress.tenants[index as usize];
        let held = self.terms.holds(share, now);
        let ready_at = caps.ready_at().max(if held { share.trickle_at } else { now });
        let id = queues.peek();
        let entry = &ingress.entries[id as usize];

        if ingress.rounds.until(*served) > 0 {
            ingress.rounds.widen_for(*served);
            ingress.withdraw(index);
            file(ingress, index);
        } else if ready_at > now {
            ingress.withdraw(index);
            ingress.cap(index, ready_at, now);
        } else if !entry.size.moves_data() && share.commands >= commands {
            ingress.defer(index);
        } else {
            caps.spend(entry, now);
            if held {
                let price = self.learner.prices.quote(entry.size).price.max(trickle_price);
                share.trickle_at = now + survey::pause(price, entry.size.writes(), ingress.busy);
            }
            return Some(id);
        }
        None
    }

    /// Charges a tenant for an IO. Gives its price, and whether the tenant's deficit covered that.
    #[inline(always)]
    fn charge(&mut self, ingress: &mut Ingress, index: u32, id: u32, now: Instant) -> (u32, bool) {
        let Tenant { share, served, .. } = &mut ingress.tenants[index as usize];
        let size = ingress.entries[id as usize].size;
        let quote = self.learner.prices.quote(size);
        let step = share.step(quote.price);
        let deficit = ingress.rounds.clock.wrapping_sub(*served).min(self.terms.bank);
        *served = ingress.rounds.clock.wrapping_sub(deficit).wrapping_add(step);
        self.activity.steps = self.activity.steps.wrapping_add(step);
        if size.moves_data() {
            if self.load == 0 {
                self.meter.count_idle(now - self.heard_at);
                self.heard_at = now;
            }
            self.load += u64::from(quote.price);
            if ingress.entries[id as usize].is_bulk() {
                self.bulk += u64::from(quote.price);
            }
            share.vote(quote, now);
            if share.modest {
                share.modest = deficit > step;
            } else if now >= share.fickle_until || self.terms.alone {
                self.activity.kinds |= share.kind.bit();
            }
        } else {
            // These can take seconds, so they stay out of the window that everyone waits for.
            share.commands += 1;
        }
        (quote.price, deficit >= step)
    }

    /// Sends the next IO of the round's first tenant, and ends its turn if that was its last.
    #[inline(always)]
    fn send(&mut self, ingress: &mut Ingress, index: u32, id: u32, now: Instant) {
        let (price, covered) = self.charge(ingress, index, id, now);
        let Tenant { share, queues, .. } = &ingress.tenants[index as usize];
        let more = queues.len() > 1;
        let goes_on = more && covered && !share.sensitive;
        ingress.issue(index, id, price, now);
        if !goes_on {
            ingress.tenants[index as usize].place = Place::Empty;
            ingress.rounds.pop(&mut ingress.tenants);
            if more {
                file(ingress, index);
            }
        }
    }

    /// An IO that passed the scheduler still counts against its tenant's share.
    pub fn charge_rescued(&self, ingress: &mut Ingress, id: u32) {
        let Entry { tenant, size, .. } = ingress.entries[id as usize];
        surcharge(ingress, tenant.0.into(), self.learner.prices.quote(size).price);
    }

    #[inline]
    pub fn complete(&mut self, ingress: &mut Ingress, entry: &Entry, ok: bool, now: Instant) {
        let latency = now - entry.since;
        if !entry.size.moves_data() {
            return self.complete_command(ingress, entry.tenant.0.into(), latency, now);
        }
        self.load -= u64::from(entry.note);
        if entry.is_bulk() {
            self.bulk -= u64::from(entry.note);
        }
        self.heard_at = now;
        if ok && self.meter.count(entry.size, latency, now) {
            self.learn(ingress, now);
        }
    }

    /// Only time tells what a flush or a deallocation cost. It pays for the silence before it ended,
    /// in case it blocked the drive, or else for an equal part of the time that it ran beside others.
    #[cold]
    fn complete_command(&mut self, ingress: &mut Ingress, index: u32, latency: Span, now: Instant) {
        let extra = latency.nanos().saturating_sub(self.learner.mean_latency().nanos());
        let silence = latency.min(now - self.heard_at);
        self.meter.leave_out(silence);
        self.heard_at += silence;
        let price = silence.nanos().max(extra / (u64::from(ingress.in_flight) + 1));
        surcharge(ingress, index, price.min(DEAREST.into()) as u32);
        let tenant = &mut ingress.tenants[index as usize];
        tenant.share.commands -= 1;
        if tenant.place == Place::Deferred {
            Self::resume(ingress, index);
        }
    }

    #[cold]
    fn learn(&mut self, ingress: &mut Ingress, now: Instant) {
        let period = self.meter.take(&self.learner.prices, now);
        let held_back = self.activity.held_back;
        let next = Activity { held_back, ..Activity::default() };
        let mut activity = core::mem::replace(&mut self.activity, next);
        activity.held_back |= ingress.in_flight + 1 == ingress.drive_depth;
        if ingress.busy > 1 {
            activity.company = activity.company.max(Company::Ordinary);
        }
        self.learner.observe(period, activity, &mut ingress.rounds, now);
        self.terms = self.learner.terms(now);
    }

    /// Twice the tenant's part of the window: enough that it always has an IO ready.
    #[inline]
    pub fn credit(&self, Tenant { share, .. }: &Tenant) -> Credit {
        let work = u64::from(self.terms.credit_per_weight) * share.weight();
        Credit::saturating(
            work.min(self.terms.express_limit) / u64::from(share.price) + LEAST_CREDIT,
        )
    }

    pub fn snapshot(&self) -> Snapshot {
        self.learner.snapshot()
    }
}

/// Puts a tenant that has something queued, and is in no list, where it waits for its turn.
#[inline(always)]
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
