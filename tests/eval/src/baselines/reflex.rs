//! ReFlex (Klimovic, Litz and Kozyrakis, ASPLOS 2017): tokens at a fixed rate, spent by a cost
//! model that is calibrated offline. Latency-critical tenants reserve a rate and may borrow;
//! best-effort tenants split the rest and pass on what they cannot use. It has no weights.

use std::collections::VecDeque;

use gimbal_base::{Instant, Span};
use gimbal_switch::{Class, Credit, Io, IoId, Kind};

use crate::contender::Knobs;
use crate::scenario::Scenario;
use crate::sim::{Arbiter, seconds};

/// A latency-critical tenant issues until its balance is this low.
const DEBT_LIMIT: f64 = -50.0;
/// ReFlex polls without pause. Here a round runs each time that this many tokens have accrued.
const ROUND_TOKENS: f64 = 4.0;

#[derive(Default)]
struct Tenant {
    /// The tokens a second that it has reserved, if it is latency-critical.
    reserved: Option<f64>,
    balance: f64,
    queue: VecDeque<(IoId, f64)>,
    demand: f64,
}

impl Tenant {
    fn issue(&mut self, ready: &mut VecDeque<IoId>) {
        while let Some((id, cost)) = self.queue.pop_front_if(|next| match self.reserved {
            Some(_) => self.balance > DEBT_LIMIT,
            None => self.balance >= next.1,
        }) {
            self.balance -= cost;
            self.demand -= cost;
            ready.push_back(id);
        }
    }
}

/// The ReFlex scheduler, on one thread.
pub struct Reflex {
    tenants: Vec<Tenant>,
    write_cost: f64,
    best_effort_rate: f64,
    round: Span,
    last_round: Instant,
    first: usize,
    /// What the last round left over, which this one may still spend.
    spare: f64,
    /// IOs that have been paid for.
    ready: VecDeque<IoId>,
    queued: usize,
}

impl Reflex {
    /// Latency-sensitive tenants reserve a fifth more than their mean rate.
    pub fn new(scenario: &Scenario, knobs: &Knobs) -> Self {
        let tenants: Vec<_> = scenario
            .tenants()
            .map(|group| {
                let critical = group.policy.class == Class::LatencySensitive;
                let reserved = group.arrivals_per_sec.filter(|_| critical).map(|iops| 1.2 * iops);
                Tenant { reserved, ..Tenant::default() }
            })
            .collect();
        let rate = knobs.get("tokens_per_sec") as f64;
        let reserved: f64 = tenants.iter().filter_map(|tenant| tenant.reserved).sum();
        let best_effort = tenants.iter().filter(|tenant| tenant.reserved.is_none()).count();
        Self {
            tenants,
            write_cost: knobs.get("write_cost_percent") as f64 / 100.0,
            best_effort_rate: (rate - reserved) / best_effort as f64,
            round: Span::from_nanos((ROUND_TOKENS / rate * 1e9) as u64),
            last_round: Instant::ZERO,
            first: 0,
            spare: 0.0,
            ready: VecDeque::new(),
            queued: 0,
        }
    }

    fn run_round(&mut self, now: Instant) {
        let elapsed = seconds(now - std::mem::replace(&mut self.last_round, now));
        let mut pool = self.spare;
        for tenant in &mut self.tenants {
            let Some(rate) = tenant.reserved else { continue };
            tenant.balance += rate * elapsed;
            tenant.issue(&mut self.ready);
            if tenant.balance > 3.0 * rate * elapsed {
                pool += 0.9 * tenant.balance;
                tenant.balance *= 0.1;
            }
        }
        // Rounds skipped while nothing was queued would have thrown their tokens away.
        let gain = self.best_effort_rate * elapsed.min(2.0 * seconds(self.round));
        self.first = (self.first + 1) % self.tenants.len();
        let (late, early) = self.tenants.split_at_mut(self.first);
        for tenant in early.iter_mut().chain(late).filter(|tenant| tenant.reserved.is_none()) {
            tenant.balance += gain + pool;
            tenant.issue(&mut self.ready);
            pool = (tenant.balance - tenant.demand).max(0.0);
            tenant.balance -= pool;
        }
        self.spare = pool.min(ROUND_TOKENS);
    }
}

impl Arbiter for Reflex {
    fn enqueue(&mut self, id: IoId, io: Io, _: Instant) {
        let each = if io.kind == Kind::Write { self.write_cost } else { 1.0 };
        let cost = f64::from(io.bytes.div_ceil(4096)) * each;
        let tenant = &mut self.tenants[usize::from(io.tenant.0)];
        tenant.queue.push_back((id, cost));
        tenant.demand += cost;
        tenant.issue(&mut self.ready);
        self.queued += 1;
    }

    fn dispatch(&mut self, now: Instant) -> Option<IoId> {
        if now >= self.wake_at() {
            self.run_round(now);
        }
        self.ready.pop_front().inspect(|_| self.queued -= 1)
    }

    fn complete(&mut self, _: IoId, _: Instant) -> Credit {
        Credit(u16::MAX)
    }

    fn wake_at(&self) -> Instant {
        if self.queued == 0 { Instant::NEVER } else { self.last_round + self.round }
    }
}
