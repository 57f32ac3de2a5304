//! Lets IO that somebody waits for pass bulk writes.
//!
//! A few large writes fill the window for as long as the drive's buffer is full, though the drive
//! would serve a read beside them at once. So writes of lower priority do not count against the
//! window of high-priority IO, whose tenant may owe as much as it could have banked. That IO is
//! charged as usual, and gains its tenant no more of the drive.

use gimbal_base::Instant;

use super::{Adaptive, share::MOST_DEBT};
use crate::{ingress::Ingress, queue::Stage, tenant::Tenant};

impl Adaptive {
    /// Takes note of a tenant that has just queued an IO of high priority.
    #[inline]
    pub fn urge(&mut self, ingress: &mut Ingress, index: u32) {
        if !core::mem::replace(&mut ingress.tenants[index as usize].urgent, true) {
            self.urgent.push_back(&mut ingress.tenants, index);
        }
    }

    /// Sends such an IO past a window that writes have filled, taking tenants in turn.
    #[inline]
    pub(super) fn pass(&mut self, ingress: &mut Ingress, now: Instant) -> Option<u32> {
        if self.urgent.is_empty() { None } else { self.find_urgent(ingress, now) }
    }

    #[inline(never)]
    fn find_urgent(&mut self, ingress: &mut Ingress, now: Instant) -> Option<u32> {
        while self.load - self.bulk < self.terms.limit {
            let index = self.urgent.pop_front(&mut ingress.tenants)?;
            let Some(id) = self.may_pass(ingress, index, now) else {
                ingress.tenants[index as usize].urgent = false;
                continue;
            };
            self.urgent.push_back(&mut ingress.tenants, index);
            // A charge expects no debt, so that is set aside meanwhile.
            let served = &mut ingress.tenants[index as usize].served;
            let debt = ingress.rounds.until(*served).max(0).cast_unsigned();
            *served = served.wrapping_sub(debt);
            let (price, _) = self.charge(ingress, index, id, now);
            let served = &mut ingress.tenants[index as usize].served;
            *served = served.wrapping_add(debt);
            ingress.extract(id);
            ingress.entries[id as usize].note = price;
            ingress.launch(id, Stage::Scheduled, now);
            return Some(id);
        }
        None
    }

    fn may_pass(&self, ingress: &Ingress, index: u32, now: Instant) -> Option<u32> {
        let Tenant { share, caps, queues, served, .. } = &ingress.tenants[index as usize];
        let id = queues.most_urgent()?;
        let size = ingress.entries[id as usize].size;
        let solvent =
            ingress.rounds.until(*served) <= self.terms.bank.cast_signed().min(MOST_DEBT / 2);
        let free = !caps.any() && !self.terms.holds(share, now);
        (size.moves_data() && solvent && free).then_some(id)
    }
}
