//! The default scheduler. So far it is round robin by bytes, with nothing learned.

use gimbal_base::Instant;

use crate::tenant::{Place, Tenant};
use crate::{Limits, Policy, Snapshot, ingress::Ingress, queue::Entry};

#[derive(Clone, Debug, Default)]
pub struct Share;

impl Share {
    pub fn set(&mut self, _: &Policy) {}
}

#[derive(Debug)]
pub struct Adaptive(u16);

impl Adaptive {
    pub fn new(_: &mut Ingress, limits: Limits, _: Instant) -> Self {
        Self(limits.drive_depth)
    }
    pub fn resume(&mut self, ingress: &mut Ingress, index: u32, _: Instant) {
        ingress.tenants[index as usize].served = ingress.rounds.clock;
        ingress.activate(index, ingress.rounds.clock);
    }
    pub fn dispatch(&mut self, ingress: &mut Ingress, now: Instant) -> Option<u32> {
        ingress.rounds.advance()?;
        let index = ingress.rounds.pop(&mut ingress.tenants)?;
        let id = ingress.tenants[index as usize].queues.peek();
        ingress.issue(index, id, 0, now);
        let tenant = &mut ingress.tenants[index as usize];
        tenant.served += u64::from(ingress.entries[id as usize].io.charged_bytes());
        tenant.place = Place::Empty;
        if !tenant.queues.is_empty() {
            let due = tenant.served;
            ingress.activate(index, due);
        }
        Some(id)
    }
    pub fn charge_rescued(&mut self, _: &mut Ingress, _: u32) {}
    pub fn complete(&mut self, _: &mut Ingress, _: &Entry, _: bool, _: Instant) {}
    pub fn credit(&self, _: &Tenant) -> u64 {
        self.0.into()
    }
    pub fn wake_at(&self, _: &Ingress) -> Instant {
        Instant::NEVER
    }
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::default()
    }
}
