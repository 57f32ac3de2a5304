//! Data buffers, and each tenant's budget of them.
//!
//! A quarter of each pool is kept for tenants that hold none of it. Of the rest, a tenant gets a
//! buffer only while it holds fewer than are free, so `n` greedy ones settle at `1 / (n + 1)` each.
//! A request over budget waits: a write's data is asked for late, and in-capsule data stays in
//! the transport, which closes the host's window.
//!
//! Data that must be asked for never goes to a small buffer. Otherwise it could be stuck in the
//! stream behind a capsule that waits for that very buffer.

use crate::request::{Flow, RequestId, Stage};
use crate::{Target, queue::QueueId};
use alloc::{vec, vec::Vec};
use core::ops::DerefMut;
use gimbal_base::{Link, Linked, List};
use gimbal_switch::TenantId;
use gimbal_wire::{Status, fabrics::ADMIN_CAPSULE_DATA};

/// The size of a small buffer, and so the most data that a capsule may carry.
pub const SMALL_BUFFER: u32 = ADMIN_CAPSULE_DATA;
/// The size of a large buffer, and so the most data that a command may move.
pub const LARGE_BUFFER: u32 = 128 * 1024;

/// Memory that the drive can reach.
pub trait Buffer: DerefMut<Target = [u8]> {}

impl<B: DerefMut<Target = [u8]>> Buffer for B {}

/// The memory of one [`Target`].
#[derive(Debug)]
pub struct Buffers<B> {
    /// A small buffer for each queue there can be, so that admin commands never wait behind IO,
    /// and one more for the target's own.
    pub private: Vec<B>,
    /// Small buffers for IO.
    pub small: Vec<B>,
    /// Large buffers.
    pub large: Vec<B>,
}

/// Where a request's buffer comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Small = 0,
    Large = 1,
    Private,
}

impl Source {
    #[inline]
    pub fn for_io(flow: Flow, len: u32) -> Self {
        if len <= SMALL_BUFFER && flow != Flow::OnRequest { Self::Small } else { Self::Large }
    }

    pub fn for_admin(flow: Flow, len: u32) -> Self {
        if Self::for_io(flow, len) == Self::Small { Self::Private } else { Self::Large }
    }
}

#[derive(Clone, Debug, Default)]
struct Share {
    held: u32,
    waiting: List,
    starved: bool,
    link: Link,
}

impl Linked for Share {
    fn link(&mut self) -> &mut Link {
        &mut self.link
    }
}

#[derive(Debug)]
pub(crate) struct Pool<B> {
    free: Vec<B>,
    reserve: u32,
    /// How many of its buffers a failed drive has not kept.
    left: usize,
    shares: Vec<Share>,
    /// Tenants that wait while holding nothing, which happens only when nothing is free. Any
    /// other waiting tenant is looked at again when it gives a buffer back.
    starved: List,
}

impl<B> Pool<B> {
    pub fn new(free: Vec<B>, tenants: usize) -> Self {
        Self {
            reserve: free.len() as u32 / 4,
            left: free.len(),
            free,
            shares: vec![Share::default(); tenants],
            starved: List::new(),
        }
    }

    pub fn free(&self) -> usize {
        self.free.len()
    }

    #[inline]
    fn take(&mut self, tenant: TenantId) -> Option<B> {
        let share = &mut self.shares[usize::from(tenant.0)];
        let kept = if share.held == 0 { 0 } else { share.held + self.reserve };
        if kept as usize >= self.free.len() {
            return None;
        }
        share.held += 1;
        self.free.pop()
    }

    fn note_if_starved(&mut self, tenant: TenantId) {
        let share = &mut self.shares[usize::from(tenant.0)];
        if share.held == 0 && !share.waiting.is_empty() && !share.starved {
            share.starved = true;
            self.starved.push_back(&mut self.shares, tenant.0.into());
        }
    }
}

impl<B: Buffer> Target<B> {
    /// Gives a new request its buffer and starts it, or leaves it waiting.
    #[inline]
    pub(crate) fn acquire(&mut self, id: RequestId) {
        let request = &self.requests[id];
        let (tenant, queue) = (request.tenant(), request.queue);
        let Some(pool) = self.pools.get_mut(request.source as usize) else {
            self.queues[queue].needs_private.push_back(&mut self.requests.all, id.0);
            return self.serve_private(queue);
        };
        if pool.shares[usize::from(tenant.0)].waiting.is_empty()
            && let Some(buffer) = pool.take(tenant)
        {
            return self.granted(id, buffer);
        }
        if pool.left == 0 {
            return self.go_without(id);
        }
        pool.shares[usize::from(tenant.0)].waiting.push_back(&mut self.requests.all, id.0);
        self.serve(self.requests[id].source, tenant);
    }

    /// Takes back a request's buffer, if it has one, and passes it on.
    #[inline]
    pub(crate) fn release(&mut self, id: RequestId) {
        let request = &mut self.requests[id];
        let Some(buffer) = request.buffer.take() else { return };
        let (source, tenant, queue) = (request.source, request.tenant(), request.queue);
        let Some(pool) = self.pools.get_mut(source as usize) else {
            self.queues[queue].private = Some(buffer);
            return self.serve_private(queue);
        };
        pool.free.push(buffer);
        let share = &mut pool.shares[usize::from(tenant.0)];
        share.held -= 1;
        if !share.waiting.is_empty() || !pool.starved.is_empty() {
            self.serve(source, tenant);
        }
    }

    /// Stops counting a buffer that a failed drive has kept against its tenant.
    #[cold]
    pub(crate) fn write_off(&mut self, id: RequestId) {
        let (source, tenant) = (self.requests[id].source, self.requests[id].tenant());
        let Some(pool) = self.pools.get_mut(source as usize) else { return };
        pool.shares[usize::from(tenant.0)].held -= 1;
        pool.left -= 1;
        if pool.left != 0 {
            return self.serve(source, tenant);
        }
        for share in 0..pool.shares.len() {
            while let Some(index) =
                self.pools[source as usize].shares[share].waiting.pop_front(&mut self.requests.all)
            {
                self.go_without(RequestId(index));
            }
        }
    }

    /// Fails a request whose whole pool a failed drive has kept. A capsule's data still has to be
    /// taken in, and the drive now gives every buffer straight back.
    #[cold]
    fn go_without(&mut self, id: RequestId) {
        if self.requests[id].flow != Flow::InCapsule {
            return self.finish(id, Status::DRIVE_FAILED);
        }
        self.requests[id].source = Source::Private;
        self.acquire(id);
    }

    /// Takes a request out of the list in which it waits for a buffer.
    pub(crate) fn stop_waiting(&mut self, id: RequestId) {
        let request = &self.requests[id];
        let waiting = match self.pools.get_mut(request.source as usize) {
            Some(pool) => &mut pool.shares[usize::from(request.tenant().0)].waiting,
            None => &mut self.queues[request.queue].needs_private,
        };
        waiting.remove(&mut self.requests.all, id.0);
    }

    /// Serves one request of each starved tenant, and then `tenant` as far as its budget goes.
    fn serve(&mut self, source: Source, tenant: TenantId) {
        self.pools[source as usize].note_if_starved(tenant);
        loop {
            let pool = &mut self.pools[source as usize];
            if pool.free.is_empty() {
                return;
            }
            let starved = pool.starved.pop_front(&mut pool.shares);
            let next = starved.map_or(tenant, |index| TenantId(index as u16));
            let share = &mut pool.shares[usize::from(next.0)];
            share.starved = false;
            if let Some(index) = share.waiting.front()
                && let Some(buffer) = pool.take(next)
            {
                pool.shares[usize::from(next.0)].waiting.pop_front(&mut self.requests.all);
                self.granted(RequestId(index), buffer);
            } else if starved.is_none() {
                return;
            }
        }
    }

    fn serve_private(&mut self, id: QueueId) {
        let queue = &mut self.queues[id];
        if let Some(index) = queue.needs_private.front()
            && let Some(buffer) = queue.private.take()
        {
            queue.needs_private.pop_front(&mut self.requests.all);
            self.granted(RequestId(index), buffer);
        }
    }

    #[inline(always)]
    fn granted(&mut self, id: RequestId, buffer: B) {
        let request = &mut self.requests[id];
        request.buffer = Some(buffer);
        let queue = request.queue;
        match request.flow {
            Flow::None | Flow::ToHost => return self.start(id),
            Flow::InCapsule => request.stage = Stage::Receiving,
            Flow::OnRequest => {
                request.stage = Stage::NeedsData;
                self.queues[queue].needs_data.push_back(&mut self.requests.all, id.0);
            }
        }
        self.requests[id].since = self.now;
        self.queues[queue].inbound += 1;
        self.queues.signal(queue);
    }
}
