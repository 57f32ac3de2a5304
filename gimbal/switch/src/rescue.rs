//! Keeps IOs from reaching a host's timeout, at which Linux resets the whole controller.
//!
//! A tiny cap, an extreme weight or a low priority can each hold an IO for minutes. One that has
//! waited too long therefore goes to the drive past the scheduler. Such IOs are only a small part
//! of what is in flight, so a tenant cannot take the drive by queueing more than it can be served.

use gimbal_base::{Instant, List, Span};

use crate::ingress::Ingress;
use crate::queue::Stage;
use crate::tenant::OVERDUE;

/// The wait after which an IO is overdue. Hosts give up after 30 s.
pub const PATIENCE: Span = Span::from_secs(8);
const SWEEP: Span = Span::from_secs(1);
/// Beyond the first, one IO in this many at the drive may be a rescued one.
const ONE_IN: u32 = 8;

#[derive(Debug, Default)]
pub struct Rescue {
    tenants: List<OVERDUE>,
    in_flight: u32,
    sweep_at: Instant,
}

impl Rescue {
    /// When [`Self::next`] is worth calling.
    pub fn due_at(&self) -> Instant {
        if self.tenants.is_empty() { self.sweep_at } else { Instant::ZERO }
    }

    /// When the tenants are next searched for overdue IOs.
    #[inline]
    pub fn sweep_at(&self) -> Instant {
        self.sweep_at
    }

    /// Sends an overdue IO to the drive, taking the tenants that have one in turn.
    pub fn next(&mut self, ingress: &mut Ingress, now: Instant) -> Option<u32> {
        if now >= self.sweep_at {
            self.sweep_at = now + SWEEP;
            (0..ingress.tenants.len() as u32).for_each(|index| self.enlist(ingress, index, now));
        }
        while self.in_flight <= ingress.in_flight / ONE_IN {
            let index = self.tenants.pop_front(&mut ingress.tenants)?;
            let tenant = &mut ingress.tenants[index as usize];
            (tenant.overdue, tenant.hurried) = (false, tenant.hurried.min(tenant.queues.len()));
            if let Some(id) = overdue(ingress, index, now) {
                ingress.extract(id);
                let tenant = &mut ingress.tenants[index as usize];
                tenant.hurried = tenant.hurried.saturating_sub(1).min(tenant.queues.len());
                ingress.launch(id, Stage::Rescued, now);
                self.in_flight += 1;
                self.enlist(ingress, index, now);
                return Some(id);
            }
        }
        None
    }

    /// Takes note of an IO that was already overdue when it joined this tenant's queue.
    #[cold]
    pub fn hurry(&mut self, ingress: &mut Ingress, index: u32, now: Instant) {
        let tenant = &mut ingress.tenants[index as usize];
        tenant.hurried = tenant.queues.len();
        self.enlist(ingress, index, now);
        ingress.chores_at = Instant::ZERO;
    }

    pub fn complete(&mut self) {
        self.in_flight -= 1;
    }

    fn enlist(&mut self, ingress: &mut Ingress, index: u32, now: Instant) {
        if !ingress.tenants[index as usize].overdue && overdue(ingress, index, now).is_some() {
            ingress.tenants[index as usize].overdue = true;
            self.tenants.push_back(&mut ingress.tenants, index);
        }
    }
}

fn overdue(ingress: &Ingress, index: u32, now: Instant) -> Option<u32> {
    let tenant = &ingress.tenants[index as usize];
    let id = tenant.queues.oldest(&ingress.entries)?;
    (tenant.hurried > 0 || now - ingress.entries[id as usize].since >= PATIENCE).then_some(id)
}
