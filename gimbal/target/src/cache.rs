//! Keeps a flush from vouching for writes that the drive may have lost.
//!
//! A flush covers every command that completed before it, and a reset is no exception to that. But
//! a drive that has crashed or lost power promises nothing of its cache, and once it is back its
//! flushes succeed. So those who had unflushed changes get an error from every flush instead.

use crate::queue::Role;
use crate::request::RequestId;
use crate::tenants::SYSTEM;
use crate::{Buffer, Notice, QueueId, Target};
use gimbal_roster::Use;
use gimbal_switch::TenantId;

impl<B: Buffer> Target<B> {
    /// The drive may have lost its volatile cache. Each controller of a tenant that had changes in
    /// it fails all flushes until it is reset.
    #[cold]
    pub fn lose_cache(&mut self) {
        if !self.export.as_ref().is_some_and(|export| export.volatile_cache) {
            return;
        }
        let flushed = Some(core::mem::replace(&mut self.flushed, self.now));
        let is_dirty = |tenant: TenantId| self.tenants[usize::from(tenant.0)].changed >= flushed;
        self.has_lost_own |= is_dirty(SYSTEM);
        for controller in self.controllers.iter_mut() {
            controller.has_lost |= controller.tenant.is_some_and(is_dirty);
        }
        if self.tenants.iter().any(|tenant| tenant.changed >= flushed) {
            self.notify(Notice::CacheLost);
        }
    }

    /// The drive has carried out a flush of one namespace.
    pub(crate) fn note_flush(&mut self, id: RequestId) {
        let is_whole = self.listing().is_some_and(|it| *self.roster.use_of(it.drive) == Use::Whole);
        if !is_whole || self.export.as_ref().is_some_and(|export| export.namespaces().len() == 1) {
            self.flushed = self.flushed.max(self.requests[id].since);
        }
    }

    /// Whether changes that this queue's flushes should cover may have been lost.
    pub(crate) fn has_lost(&self, queue: QueueId) -> bool {
        match self.queues[queue].role {
            Role::System => self.has_lost_own,
            role => role.controller().is_some_and(|id| self.controllers[id].has_lost),
        }
    }
}
