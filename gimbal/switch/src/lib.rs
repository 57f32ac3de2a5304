//! The per-drive multi-tenant storage switch.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod io;
mod settings;
mod snapshot;

use alloc::{collections::VecDeque, vec, vec::Vec};

use gimbal_base::Instant;
pub use io::{Credit, Io, IoId, Kind, Priority, TenantId};
pub use settings::{BadConstant, Class, Limits, PaperConstants, Policy, Scheduler, Settings};
pub use snapshot::{Congestion, Latency, Snapshot, TenantSnapshot};

/// Orders one drive's IOs. So far every scheduler is first come, first served.
pub struct Switch {
    queue: VecDeque<(IoId, TenantId)>,
    flying: Vec<(IoId, TenantId)>,
    policies: Vec<Policy>,
    depth: u16,
}

impl Switch {
    /// An empty switch.
    pub fn new(_settings: &Settings, limits: Limits, _now: Instant) -> Self {
        Self {
            queue: VecDeque::with_capacity(limits.ios as usize),
            flying: Vec::with_capacity(limits.drive_depth.into()),
            policies: vec![Policy::default(); limits.tenants.into()],
            depth: limits.drive_depth,
        }
    }

    /// Changes what a tenant is entitled to.
    pub fn set_policy(&mut self, tenant: TenantId, policy: Policy) {
        self.policies[usize::from(tenant.0)] = policy;
    }

    /// Forgets an idle tenant's policy and history.
    pub fn reset_tenant(&mut self, tenant: TenantId) {
        self.set_policy(tenant, Policy::default());
    }

    /// Queues an IO.
    pub fn enqueue(&mut self, id: IoId, io: Io, _now: Instant) {
        self.queue.push_back((id, io.tenant));
    }

    /// The next IO to send to the drive.
    pub fn dispatch(&mut self, _now: Instant) -> Option<IoId> {
        if self.flying.len() >= self.depth.into() {
            return None;
        }
        let next = self.queue.pop_front()?;
        self.flying.push(next);
        Some(next.0)
    }

    /// Records the end of a dispatched IO.
    pub fn complete(&mut self, id: IoId, _ok: bool, _now: Instant) -> Credit {
        self.flying.retain(|io| io.0 != id);
        Credit(self.depth)
    }

    /// Withdraws an IO that is still queued.
    pub fn cancel(&mut self, id: IoId) {
        self.queue.retain(|io| io.0 != id);
    }

    /// When to call `dispatch` again if nothing arrives or completes.
    pub fn wake_at(&self) -> Instant {
        Instant::NEVER
    }

    /// The drive's state.
    pub fn snapshot(&self) -> Snapshot {
        let (queued, in_flight) = (self.queue.len() as u32, self.flying.len() as u32);
        Snapshot { queued, in_flight, ..Snapshot::default() }
    }

    /// A tenant's state.
    pub fn tenant_snapshot(&self, tenant: TenantId) -> TenantSnapshot {
        TenantSnapshot {
            queued: self.queue.iter().filter(|io| io.1 == tenant).count() as u32,
            in_flight: self.flying.iter().filter(|io| io.1 == tenant).count() as u32,
            credit: Credit(self.depth),
        }
    }
}
