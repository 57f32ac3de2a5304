//! The tenants that use the drive now: their ids in the switch, and their counters.

use crate::directory::Admission;
use crate::spaces::Viewer;
use crate::{Buffer, Target};
use alloc::vec::Vec;
use gimbal_base::Instant;
use gimbal_config::MAX_TENANTS;
use gimbal_roster::{Counters, DriveStats, TenantStats, Who};
use gimbal_switch::TenantId;
use gimbal_wire::Nqn;

/// The target's own IO is scheduled like a tenant's. The ids below it are for hosts.
pub(crate) const SYSTEM: TenantId = TenantId(MAX_TENANTS as u16);
/// Stands for all queues that have no tenant. They never reach the switch.
pub(crate) const VISITORS: TenantId = TenantId(SYSTEM.0 + 1);

/// One of the switch's tenant ids. It may be given to another once both counts are zero.
#[derive(Clone, Debug)]
pub(crate) struct Tenant {
    pub counters: Counters,
    /// Nobody, for [`SYSTEM`] and for an id that has never been used.
    pub who: Option<Who>,
    pub controllers: u16,
    /// Commands of closed queues that the drive still has.
    pub orphans: u32,
    /// When the drive last ended one of its writes, or the like.
    pub changed: Option<Instant>,
}

impl Tenant {
    pub fn table() -> Vec<Self> {
        let unused = Self {
            counters: Counters::default(),
            who: None,
            controllers: 0,
            orphans: 0,
            changed: None,
        };
        alloc::vec![unused; usize::from(VISITORS.0) + 1]
    }
}

pub(crate) fn who(host: &Nqn, Admission(tenant): Admission<'_>) -> Who {
    tenant.map_or_else(|| Who::Stranger(host.clone()), |tenant| Who::Tenant(tenant.id))
}

/// Statistics that are being gathered, a tenant at a time so that IO never waits long.
#[derive(Debug, Default)]
pub struct Survey {
    /// What has been gathered.
    pub stats: DriveStats,
    next: u16,
    /// How many ids had changed hands when it began.
    turnover: u64,
}

impl<B: Buffer> Target<B> {
    pub(crate) fn viewer(&self, tenant: TenantId) -> Viewer {
        match self.tenants[usize::from(tenant.0)].who {
            Some(Who::Tenant(id)) => Viewer::Tenant(id),
            _ if tenant == SYSTEM => Viewer::System,
            _ => Viewer::Stranger,
        }
    }

    /// The id that the host's tenant has or had last, or else a free one. Keeping the id keeps its
    /// debts in the switch, so reconnecting buys nothing.
    pub(crate) fn enrol(&mut self, host: &Nqn, admission: Admission<'_>) -> Option<TenantId> {
        let who = Some(who(host, admission));
        let tenants = &mut self.tenants[..usize::from(SYSTEM.0)];
        let known = tenants.iter().position(|tenant| tenant.who == who);
        let unused = || tenants.iter().position(|tenant| tenant.who.is_none());
        let idle =
            || tenants.iter().position(|tenant| tenant.controllers == 0 && tenant.orphans == 0);
        let at = known.or_else(unused).or_else(idle)?;
        let id = Some(TenantId(at as u16)).filter(|&id| self.has_queue_for(id))?;
        let tenant = &mut self.tenants[at];
        if known.is_none() {
            self.turnover += u64::from(tenant.who.is_some());
            self.departed += &core::mem::take(&mut tenant.counters);
            (tenant.who, tenant.changed) = (who, None);
            self.switch.reset_tenant(id);
            self.switch.set_policy(id, admission.policy());
        }
        tenant.controllers += 1;
        Some(id)
    }

    /// Adds one more tenant to a survey. Returns true when it is complete, but for the count of
    /// connections, which the transport knows.
    pub fn survey(&self, survey: &mut Survey) -> bool {
        let Survey { stats, next, turnover } = survey;
        if *next == 0 {
            (stats.switch, stats.total, *turnover) =
                (self.switch.snapshot(), self.departed.clone(), self.turnover);
        }
        let tenant = &self.tenants[usize::from(*next)];
        // Ids are used from the lowest, so the first unused one is the end.
        let Some(who) = tenant.who.clone() else {
            // Counters that moved meanwhile would be missed, and a total must never go back.
            if *turnover != self.turnover {
                stats.total = self.departed.clone();
                self.tenants[..usize::from(*next)]
                    .iter()
                    .for_each(|tenant| stats.total += &tenant.counters);
            }
            return true;
        };
        stats.total += &tenant.counters;
        stats.tenants.push(TenantStats {
            who,
            controllers: tenant.controllers.into(),
            counters: tenant.counters.clone(),
            switch: self.switch.tenant_snapshot(TenantId(*next)),
        });
        *next += 1;
        false
    }
}
