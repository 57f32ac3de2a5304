//! The public face: takes IOs in, and hands each step to the scheduler in use.

use gimbal_base::{Instant, List};

use crate::queue::Stage;
use crate::tenant::{Place, Tenant};
use crate::{Credit, Io, IoId, Limits, Policy, Priority, Scheduler, Settings, TenantId};
use crate::{PaperConstants, Snapshot, TenantSnapshot};
use crate::{adaptive::Adaptive, ingress::Ingress, paper::Paper, rescue::PATIENCE, rescue::Rescue};

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "there is one a drive, and a box costs a load an IO")]
#[repr(u8)]
enum Discipline {
    Adaptive(Adaptive),
    Paper(Paper),
    Off(List),
}

/// Decides which of one drive's IOs goes next. It reads no clock and allocates only in
/// [`Switch::new`].
///
/// Ids are the caller's own, so one beyond the [`Limits`] is a bug, and panics.
#[derive(Debug)]
pub struct Switch {
    ingress: Ingress,
    discipline: Discipline,
    rescue: Rescue,
}

impl Switch {
    /// An empty switch, with the default policy for every tenant. Constants that fail
    /// [`PaperConstants::check`] are replaced by the defaults.
    pub fn new(settings: &Settings, limits: Limits, now: Instant) -> Self {
        let defaults = PaperConstants::default();
        let constants = if settings.paper.check().is_ok() { &settings.paper } else { &defaults };
        let ingress = Ingress::new(limits, constants.slot_bytes.into());
        let discipline = match settings.scheduler {
            Scheduler::Off => Discipline::Off(List::new()),
            Scheduler::Paper => Discipline::Paper(Paper::new(constants, limits, now)),
            Scheduler::Adaptive => Discipline::Adaptive(Adaptive::new(now)),
        };
        Self { ingress, discipline, rescue: Rescue::default() }
    }

    /// Changes what a tenant is entitled to, at any time. Call [`Self::dispatch`] afterwards.
    pub fn set_policy(&mut self, tenant: TenantId, policy: Policy) {
        let state = &mut self.ingress.tenants[usize::from(tenant.0)];
        state.caps.set(&policy);
        state.share.set(&policy);
        if let Place::Capped(_) = state.place {
            self.ingress.withdraw(tenant.0.into());
            self.resume(tenant.0.into());
        }
    }

    /// Forgets a tenant's policy and history, so that its id can serve another host. A tenant that
    /// still has IOs keeps its history.
    pub fn reset_tenant(&mut self, tenant: TenantId) {
        self.set_policy(tenant, Policy::default());
        let state = &mut self.ingress.tenants[usize::from(tenant.0)];
        if state.outstanding == 0 {
            (state.served, state.share) = (self.ingress.rounds.clock, Default::default());
            if let Discipline::Paper(paper) = &mut self.discipline {
                paper.forget(state);
            }
        }
    }

    /// Queues an IO that its host has been waiting for `since` some time before, as for a buffer.
    /// That wait counts towards the bound on the IO's whole wait.
    #[inline]
    pub fn enqueue_since(&mut self, id: IoId, io: Io, since: Instant, now: Instant) {
        self.queue(id, io, since, now);
        if now - since >= PATIENCE {
            self.rescue.hurry(&mut self.ingress, io.tenant.0.into(), now);
        }
    }

    /// Queues an IO that has just arrived.
    #[inline]
    pub fn enqueue(&mut self, id: IoId, io: Io, now: Instant) {
        self.queue(id, io, now, now);
    }

    #[inline(always)]
    fn queue(&mut self, id: IoId, io: Io, since: Instant, now: Instant) {
        let (tenant, entries) = self.ingress.admit(id.0, io, since);
        if let Discipline::Off(queue) = &mut self.discipline {
            tenant.queues.count(1);
            return queue.push_back(entries, id.0);
        }
        let was_idle = tenant.outstanding == 1;
        tenant.queues.push(entries, id.0);
        if tenant.place == Place::Empty {
            let (ingress, index) = (&mut self.ingress, io.tenant.0.into());
            match &mut self.discipline {
                Discipline::Adaptive(adaptive) => adaptive.arrive(ingress, index, now),
                Discipline::Paper(paper) => paper.resume(ingress, index, was_idle),
                Discipline::Off(_) => {}
            }
        }
        if let (Priority::High, Discipline::Adaptive(it)) = (io.priority, &mut self.discipline) {
            it.urge(&mut self.ingress, io.tenant.0.into());
        }
    }

    /// Hands the scheduler back a tenant that was capped.
    fn resume(&mut self, index: u32) {
        match &mut self.discipline {
            Discipline::Adaptive(_) => Adaptive::resume(&mut self.ingress, index),
            Discipline::Paper(paper) => paper.resume(&mut self.ingress, index, false),
            Discipline::Off(_) => {}
        }
    }

    /// The next IO to send to the drive. Call it until it gives `None`: after arrivals, after
    /// completions, and at [`Self::wake_at`].
    #[inline]
    pub fn dispatch(&mut self, now: Instant) -> Option<IoId> {
        if self.is_stuck() {
            return None;
        }
        if now >= self.ingress.chores_at
            && let Some(id) = self.do_chores(now)
        {
            return Some(IoId(id));
        }
        let ingress = &mut self.ingress;
        match &mut self.discipline {
            Discipline::Adaptive(adaptive) => adaptive.dispatch(ingress, now),
            Discipline::Paper(paper) => paper.dispatch(ingress, now),
            Discipline::Off(queue) => {
                let id = queue.pop_front(&mut ingress.entries)?;
                ingress.queued -= 1;
                ingress.launch(id, Stage::Scheduled, now);
                let tenant = ingress.entries[id as usize].tenant;
                ingress.tenants[usize::from(tenant.0)].queues.count(-1);
                Some(id)
            }
        }
        .map(IoId)
    }

    /// Whether only an arrival or a completion can lead to a dispatch.
    #[inline]
    fn is_stuck(&self) -> bool {
        self.ingress.queued == 0 || self.ingress.in_flight >= self.ingress.drive_depth
    }

    /// Wakes capped tenants and looks for an overdue IO.
    #[cold]
    fn do_chores(&mut self, now: Instant) -> Option<u32> {
        while let Some(index) = self.ingress.uncap(now) {
            self.resume(index);
        }
        let rescued = self.rescue.next(&mut self.ingress, now);
        self.ingress.chores_at = self.ingress.uncap_at().min(self.rescue.due_at());
        if let (Some(id), Discipline::Adaptive(adaptive)) = (rescued, &mut self.discipline) {
            adaptive.charge_rescued(&mut self.ingress, id);
        }
        rescued
    }

    /// Records the end of a dispatched IO, and gives the credit for its completion to carry.
    #[inline]
    pub fn complete(&mut self, id: IoId, ok: bool, now: Instant) -> Credit {
        let ingress = &mut self.ingress;
        ingress.in_flight -= 1;
        let (entry, tenant) = ingress.retire(id.0);
        match (entry.stage, &mut self.discipline) {
            (Stage::Scheduled, Discipline::Adaptive(adaptive)) => {
                let credit = adaptive.credit(tenant);
                adaptive.complete(ingress, &entry, ok, now);
                return credit;
            }
            (Stage::Scheduled, Discipline::Paper(it)) => it.complete(ingress, &entry, ok, now),
            (Stage::Scheduled, Discipline::Off(_)) => {}
            (Stage::Rescued, _) => self.rescue.complete(),
            (Stage::Unused | Stage::Queued, _) => panic!("an IO completed without a dispatch"),
        }
        self.credit(&self.ingress.tenants[usize::from(entry.tenant.0)])
    }

    #[inline]
    fn credit(&self, tenant: &Tenant) -> Credit {
        match &self.discipline {
            Discipline::Adaptive(adaptive) => adaptive.credit(tenant),
            Discipline::Paper(paper) => paper.credit(tenant, self.ingress.busy),
            Discipline::Off(_) => Credit(u16::MAX),
        }
    }

    /// Withdraws an IO that is still queued. Any other is left alone.
    pub fn cancel(&mut self, id: IoId) {
        let ingress = &mut self.ingress;
        let Some(entry) = ingress.entries.get(id.0 as usize) else { return };
        if entry.stage != Stage::Queued {
            return;
        }
        let index = usize::from(entry.tenant.0);
        if let Discipline::Off(queue) = &mut self.discipline {
            queue.remove(&mut ingress.entries, id.0);
            ingress.tenants[index].queues.count(-1);
            ingress.queued -= 1;
        } else {
            ingress.extract(id.0);
        }
        ingress.retire(id.0);
    }

    /// When to call [`Self::dispatch`] again if nothing arrives or completes: never, unless time
    /// alone can release an IO. It is meaningful once `dispatch` has given `None`.
    #[inline]
    pub fn wake_at(&self) -> Instant {
        if self.is_stuck() {
            return Instant::NEVER;
        }
        self.ingress.uncap_at().min(self.rescue.sweep_at()).min(match &self.discipline {
            Discipline::Paper(paper) => paper.wake_at(),
            Discipline::Adaptive(_) | Discipline::Off(_) => Instant::NEVER,
        })
    }

    /// The drive's state.
    pub fn snapshot(&self) -> Snapshot {
        let Ingress { queued, in_flight, busy, .. } = self.ingress;
        let learned = match &self.discipline {
            Discipline::Adaptive(adaptive) => adaptive.snapshot(),
            Discipline::Paper(paper) => paper.snapshot(),
            Discipline::Off(_) => Snapshot::default(),
        };
        Snapshot { queued, in_flight, busy_tenants: busy as u16, ..learned }
    }

    /// A tenant's state.
    pub fn tenant_snapshot(&self, tenant: TenantId) -> TenantSnapshot {
        let tenant = &self.ingress.tenants[usize::from(tenant.0)];
        let (queued, in_flight) = (tenant.queues.len(), tenant.outstanding - tenant.queues.len());
        TenantSnapshot { queued, in_flight, credit: self.credit(tenant) }
    }
}
