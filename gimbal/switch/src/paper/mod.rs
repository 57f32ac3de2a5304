//! The scheduler of Min et al., "Gimbal: Enabling Multi-tenant Storage Disaggregation on SmartNIC
//! JBOFs" (SIGCOMM 2021): deficit round robin over virtual slots, then pacing at a rate that latency
//! steers.
//!
//! A tenant whose IO is short of tokens waits, uncharged, in the line for that bucket. Others of the
//! same round pass it if they use the other bucket, but no new round starts, so shares stay exact.

mod buckets;
mod monitor;
mod rate;
mod slots;
mod write_cost;

use gimbal_base::Instant;
pub use slots::Holding;

use self::{buckets::Buckets, monitor::Monitor, rate::Rate, slots::Slots, write_cost::WriteCost};
use crate::tenant::{Place, Tenant};
use crate::{Congestion, Credit, Limits, PaperConstants, Snapshot, ingress::Ingress, queue::Entry};

#[derive(Debug)]
pub struct Paper {
    constants: PaperConstants,
    /// For reads, then writes, as are the arrays below.
    monitors: [Monitor; 2],
    congestion: Congestion,
    rate: Rate,
    buckets: Buckets,
    /// The size of the IO at the head of each bucket's line.
    wanted: [Option<u32>; 2],
    write_cost: WriteCost,
    slots: Slots,
}

impl Paper {
    pub fn new(constants: &PaperConstants, limits: Limits, now: Instant) -> Self {
        Self {
            constants: constants.clone(),
            monitors: [Monitor::new(constants), Monitor::new(constants)],
            congestion: Congestion::UnderUsed,
            rate: Rate::new(constants, now),
            buckets: Buckets::new(constants.bucket_bytes, now),
            wanted: [None; 2],
            write_cost: WriteCost::new(constants, now),
            slots: Slots::new(constants, limits),
        }
    }

    /// A tenant joins the tail with no deficit, or with one quantum if it was wholly idle.
    #[inline]
    pub fn resume(&mut self, ingress: &mut Ingress, index: u32, was_idle: bool) {
        let clock = ingress.rounds.clock;
        let deficit = if was_idle { ingress.rounds.quantum } else { 0 };
        ingress.tenants[index as usize].served = clock.wrapping_sub(deficit);
        ingress.activate(index, clock);
    }

    pub fn dispatch(&mut self, ingress: &mut Ingress, now: Instant) -> Option<u32> {
        self.buckets.fill(self.rate.target, &self.write_cost, now);
        self.wanted = [None; 2];
        for writes in [false, true] {
            while let Some(index) = ingress.lines[usize::from(writes)].front() {
                if let Some(id) = self.serve(ingress, index, now) {
                    return Some(id);
                }
                if self.wanted[usize::from(writes)].is_some() {
                    break;
                }
            }
        }
        loop {
            if self.wanted == [None; 2] {
                ingress.rounds.advance()?;
            }
            if let Some(id) = self.serve(ingress, ingress.rounds.front()?, now) {
                return Some(id);
            }
        }
    }

    /// Sends the tenant's next IO, or else moves the tenant to where it must wait.
    #[inline]
    fn serve(&mut self, ingress: &mut Ingress, index: u32, now: Instant) -> Option<u32> {
        let tenant = &mut ingress.tenants[index as usize];
        let id = tenant.queues.peek();
        let entry = &ingress.entries[id as usize];
        let (writes, bytes) = (entry.size.writes(), entry.size.bytes());
        let weighted = if writes { self.write_cost.weigh(bytes) } else { bytes };
        let due = tenant.served.wrapping_add(weighted.into());
        let ready_at = tenant.caps.ready_at();
        let in_line = tenant.place == Place::Line(writes);

        if !self.slots.has_room(&tenant.slots, ingress.busy) {
            ingress.defer(index);
        } else if ready_at > now {
            ingress.withdraw(index);
            ingress.cap(index, ready_at, now);
        } else if ingress.rounds.until(due) > 0 {
            ingress.withdraw(index);
            ingress.activate(index, due);
        } else if (in_line || ingress.lines[usize::from(writes)].is_empty())
            && self.buckets.take(writes, bytes)
        {
            tenant.served = due;
            tenant.caps.spend(entry, now);
            let slot = self.slots.add(&mut tenant.slots, weighted);
            ingress.issue(index, id, slot, now);
            if ingress.tenants[index as usize].queues.is_empty() {
                ingress.withdraw(index);
            }
            return Some(id);
        } else {
            if !in_line {
                ingress.withdraw(index);
                ingress.line_up(index, writes);
            }
            if ingress.lines[usize::from(writes)].front() == Some(index) {
                self.wanted[usize::from(writes)] = Some(bytes);
            }
        }
        None
    }

    pub fn complete(&mut self, ingress: &mut Ingress, entry: &Entry, ok: bool, now: Instant) {
        let size = entry.size;
        let tenant = &mut ingress.tenants[usize::from(entry.tenant.0)];
        self.slots.complete(&mut tenant.slots, entry.note);
        if tenant.place == Place::Deferred && self.slots.has_room(&tenant.slots, ingress.busy) {
            self.resume(ingress, entry.tenant.0.into(), false);
        }
        if !(ok && size.moves_data()) {
            return;
        }
        let monitor = &mut self.monitors[usize::from(size.writes())];
        self.congestion = monitor.observe(now - entry.since, &self.constants);
        if size.writes() {
            self.write_cost.revise(monitor.latency().average, &self.constants, now);
        }
        self.rate.count(size.bytes(), entry.since, now);
        self.rate.steer(self.congestion, size.bytes(), &self.constants);
        // A drive that is always slower than the threshold would otherwise have its tokens thrown
        // away at every completion, and run far below the lowest rate.
        let above_floor = self.rate.target > self.constants.min_bytes_per_sec;
        if self.congestion == Congestion::Overloaded && above_floor {
            self.buckets.empty();
        }
    }

    #[inline]
    pub fn credit(&self, tenant: &Tenant, busy_tenants: u32) -> Credit {
        Credit::saturating(self.slots.credit(&tenant.slots, busy_tenants).into())
    }

    pub fn forget(&mut self, tenant: &mut Tenant) {
        self.slots.forget(&mut tenant.slots);
    }

    pub fn wake_at(&self) -> Instant {
        let ready_at = |writes| {
            self.wanted[usize::from(writes)].map_or(Instant::NEVER, |bytes| {
                self.buckets.ready_at(writes, bytes, self.rate.target, &self.write_cost)
            })
        };
        ready_at(false).min(ready_at(true))
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot {
            congestion: self.congestion,
            bytes_per_sec: self.rate.target,
            write_cost_milli: self.write_cost.weigh(1000),
            read: self.monitors[0].latency(),
            write: self.monitors[1].latency(),
            budget_bytes: u64::from(self.constants.slots) * u64::from(self.constants.slot_bytes),
            ..Snapshot::default()
        }
    }
}
