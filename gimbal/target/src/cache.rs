//! Keeps a flush from vouching for writes that the drive may have lost.
//!
//! A flush covers every command that completed before it, and a reset is no exception to that. But
//! a drive that has crashed or lost power promises nothing of its cache, and once it is back its
//! flushes succeed. So those who had unflushed changes get an error from every flush instead.
//!
//! An error sent into a dead connection tells nobody, and hosts send the flush again on a new one.
//! So a host counts as told only once a controller has been heard from after such an error.

use crate::controller::ControllerId;
use crate::request::RequestId;
use crate::tenants::SYSTEM;
use crate::{Buffer, Notice, QueueId, Target};
use alloc::vec::Vec;
use gimbal_base::Instant;
use gimbal_roster::Use;
use gimbal_wire::Nqn;
use uuid::Uuid;

/// A host that may have changes in the drive's cache, or may have lost some there.
#[derive(Debug)]
struct Stake {
    /// A digest of its NQN.
    host: Uuid,
    /// Its tenant's last change, when it was last here.
    changed: Instant,
    is_unaware: bool,
}

/// Stakes outlive controllers. When there is no room, the oldest goes, the unaware last.
#[derive(Debug)]
pub(crate) struct Stakes(Vec<Stake>);

impl Stakes {
    pub fn with_capacity(hosts: usize) -> Self {
        Self(Vec::with_capacity(hosts))
    }

    fn digest(host: &Nqn) -> Uuid {
        Uuid::new_v5(&Uuid::nil(), host.as_str().as_bytes())
    }

    fn find(&mut self, host: &Nqn) -> Option<&mut Stake> {
        let host = Self::digest(host);
        self.0.iter_mut().find(|stake| stake.host == host)
    }

    fn record(&mut self, host: &Nqn, changed: Instant) {
        if let Some(stake) = self.find(host) {
            return stake.changed = changed;
        }
        let is_full = self.0.len() == self.0.capacity();
        let stake = Stake { host: Self::digest(host), changed, is_unaware: false };
        match self.0.iter_mut().filter(|_| is_full).min_by_key(|it| (it.is_unaware, it.changed)) {
            Some(oldest) => *oldest = stake,
            None => self.0.push(stake),
        }
    }
}

/// Whether a controller's flushes must fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Loss {
    None,
    Untold,
    /// A flush failed at this time, but the host may not have had the answer.
    Sent(Instant),
    Told,
}

impl<B: Buffer> Target<B> {
    /// The drive may have lost its volatile cache. Each controller of a tenant that had changes in
    /// it fails all flushes until it is reset, and so do its hosts' new ones until they are told.
    #[cold]
    pub fn lose_cache(&mut self) {
        if !self.export.as_ref().is_some_and(|export| export.volatile_cache) {
            return;
        }
        let flushed = core::mem::replace(&mut self.flushed, self.now);
        if self.tenants[usize::from(SYSTEM.0)].changed >= Some(flushed) {
            self.lost_own = Some(self.now);
        }
        self.hear_controllers();
        for controller in self.controllers.iter_mut() {
            let changed = controller.tenant.and_then(|id| self.tenants[usize::from(id.0)].changed);
            if let Some(changed) = changed.filter(|&changed| changed >= flushed) {
                controller.loss = Loss::Untold;
                self.stakes.record(&controller.host, changed);
            }
        }
        self.stakes.0.iter_mut().for_each(|stake| stake.is_unaware |= stake.changed >= flushed);
        if self.tenants.iter().any(|tenant| tenant.changed >= Some(flushed)) {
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

    /// Whether a flush on this queue must fail, by which its host learns of the loss.
    pub(crate) fn confess_loss(&mut self, queue: QueueId, is_shutdown: bool) -> bool {
        let Some(id) = self.queues[queue].role.controller() else { return false };
        let loss = &mut self.controllers[id].loss;
        match *loss {
            // A host that shuts down says no more, and does not ask again.
            Loss::Untold | Loss::Sent(_) if is_shutdown => *loss = Loss::Sent(Instant::ZERO),
            Loss::Untold => *loss = Loss::Sent(self.now),
            _ => {}
        }
        *loss != Loss::None
    }

    /// A controller has been enabled.
    pub(crate) fn inherit_loss(&mut self, id: ControllerId) {
        self.hear_controllers();
        let controller = &mut self.controllers[id];
        let is_unaware = self.stakes.find(&controller.host).is_some_and(|it| it.is_unaware);
        controller.loss = if is_unaware { Loss::Untold } else { Loss::None };
    }

    /// A controller is about to end.
    pub(crate) fn keep_stake(&mut self, id: ControllerId) {
        if matches!(self.controllers[id].loss, Loss::Sent(_)) {
            self.hear_controllers();
        }
        let controller = &self.controllers[id];
        let changed = controller.tenant.and_then(|id| self.tenants[usize::from(id.0)].changed);
        if let Some(changed) = changed.filter(|&changed| changed >= self.flushed) {
            self.stakes.record(&controller.host, changed);
        }
    }

    /// Finds the hosts that have been told.
    fn hear_controllers(&mut self) {
        for controller in self.controllers.iter_mut() {
            if matches!(controller.loss, Loss::Sent(at) if at < controller.last_heard) {
                controller.loss = Loss::Told;
                if let Some(stake) = self.stakes.find(&controller.host) {
                    stake.is_unaware = false;
                }
            }
        }
    }
}
