//! Keeps a flush from vouching for writes that the drive may have lost.
//!
//! A flush covers every command that completed before it, and a reset is no exception to that. But
//! a drive that has crashed or lost power promises nothing of its cache, and once it is back its
//! flushes succeed. So those who had unflushed changes get an error from every flush instead.

use crate::request::RequestId;
use crate::tenants::SYSTEM;
use crate::{Buffer, Notice, QueueId, Target};
use gimbal_base::Instant;
use gimbal_roster::Use;

impl<B: Buffer> Target<B> {
    /// The drive may have lost its volatile cache. Each controller of a tenant that had changes in
    /// it fails all flushes until it is reset, and so do new ones until some flush has failed.
    #[cold]
    pub fn lose_cache(&mut self) {
        if !self.export.as_ref().is_some_and(|export| export.volatile_cache) {
            return;
        }
        let flushed = Some(core::mem::replace(&mut self.flushed, self.now));
        if self.tenants[usize::from(SYSTEM.0)].changed >= flushed {
            self.lost_own = Some(self.now);
        }
        self.tenants.iter_mut().for_each(|tenant| tenant.is_unaware |= tenant.changed >= flushed);
        for controller in self.controllers.iter_mut() {
            let tenant = controller.tenant.map(|id| &self.tenants[usize::from(id.0)]);
            controller.has_lost |= tenant.is_some_and(|tenant| tenant.is_unaware);
        }
        if self.tenants.iter().any(|tenant| tenant.changed >= flushed) {
            self.notify(Notice::CacheLost);
        }
    }

    /// Whether the drive may have lost some of the target's own changes since this time.
    pub fn has_lost_own(&self, since: Instant) -> bool {
        self.lost_own >= Some(since)
    }

    /// The drive has carried out a flush of one namespace.
    pub(crate) fn note_flush(&mut self, id: RequestId) {
        let is_whole = self.listing().is_some_and(|it| *self.roster.use_of(it.drive) == Use::Whole);
        if !is_whole || self.export.as_ref().is_some_and(|export| export.namespaces().len() == 1) {
            self.flushed = self.flushed.max(self.requests[id].since);
        }
    }

    /// Whether a flush on this queue must fail, by which its tenant learns of the loss.
    pub(crate) fn confess_loss(&mut self, queue: QueueId) -> bool {
        let queue = &self.queues[queue];
        let has_lost = queue.role.controller().is_some_and(|id| self.controllers[id].has_lost);
        self.tenants[usize::from(queue.tenant.0)].is_unaware &= !has_lost;
        has_lost
    }
}
