//! Queues: one for each of the transport's connections, from opening to draining.

use crate::controller::ControllerId;
use crate::fence::Doubt;
use crate::request::{RequestId, SIBLINGS, Stage};
use crate::spaces::Route;
use crate::tenants::{SYSTEM, VISITORS};
use crate::{Buffer, Notice, Target};
use alloc::{boxed::Box, vec::Vec};
use core::ops::{Index, IndexMut};
use gimbal_auth::Responder;
use gimbal_base::{Instant, Link, Linked, List, Span};
use gimbal_switch::{IoId, TenantId};

/// The most commands that a queue may have outstanding.
pub const QUEUE_DEPTH: u16 = 256;

/// The same for any other than an IO queue. Hosts use 32, and its commands are not scheduled.
pub(crate) const ADMIN_DEPTH: u16 = 64;

/// A queue that no tenant has is safe for this long from being shed for a newcomer.
const TENURE: Span = Span::from_secs(2);
/// How long a queue may stay without a Connect. Linux opens all of its connections first.
const CONNECT_TIMEOUT: Span = Span::from_secs(20);
/// How long a queue outlives its time, so that a last reply gets out.
const GRACE: Span = Span::from_millis(500);
/// How long a host may owe one command's data, or leave its reply unread. By then its own timeout
/// has struck.
const STALL_TIMEOUT: Span = Span::from_secs(30);

/// Names a queue. The transport picks it, below the number of connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueId(pub u16);

/// Why the target ended a queue or a controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message says it")]
pub enum Ending {
    #[error("the connection closed")]
    Disconnected,
    #[error("no Connect command came in time")]
    NeverConnected,
    #[error("the keep-alive timer ran out")]
    KeepAlive,
    #[error("the host stopped sending data or reading replies")]
    Stalled,
    #[error("the host did not prove its secret")]
    Unauthenticated,
    #[error("the host's access was changed or withdrawn")]
    Revoked,
    #[error("its place was needed, and it had not been admitted to a drive")]
    Shed,
}

/// What a queue is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Closed,
    Unconnected,
    /// Connected, but it takes nothing until its host has authenticated.
    Locked(ControllerId),
    Admin(ControllerId),
    Io(ControllerId),
    /// The target's own. It has no transport, and is never closed.
    System,
}

impl Role {
    pub fn controller(self) -> Option<ControllerId> {
        match self {
            Self::Locked(id) | Self::Admin(id) | Self::Io(id) => Some(id),
            Self::Closed | Self::Unconnected | Self::System => None,
        }
    }
}

pub(crate) struct Queue<B> {
    pub role: Role,
    pub tenant: TenantId,
    pub route: Route,
    pub qid: u16,
    /// The highest value of `head`.
    pub last_entry: u16,
    pub head: u16,
    pub outstanding: u16,
    /// Requests that have a buffer and wait for the host's data.
    pub inbound: u16,
    /// Since the last sweep, a command arrived.
    pub heard: bool,
    pub doubt: Doubt,
    /// Whether any of its requests may be awaited, and whether a parked one may not be yet. They
    /// keep a host from having its queues searched over and over.
    pub may_be_awaited: bool,
    pub has_newly_parked: bool,

    signalled: bool,
    pub live: List<SIBLINGS>,
    pub replies: List,
    pub needs_data: List,
    pub needs_private: List,
    pub parked: List,
    pub private: Option<B>,
    pub responder: Option<Box<Responder>>,
    /// When and why it is closed, unless its handshake has ended by then.
    pub expires: Option<(Instant, Ending)>,
    opened: Instant,
    link: Link,
}

impl<B> Linked for Queue<B> {
    #[inline]
    fn link(&mut self) -> &mut Link {
        &mut self.link
    }
}

pub(crate) struct Queues<B> {
    all: Vec<Queue<B>>,
    signalled: List,
    /// One more than the highest id ever opened, which bounds the sweep.
    used: u16,
}

impl<B> Queues<B> {
    /// The last buffer is for the target's own queue.
    pub fn new(private: Vec<B>) -> Self {
        let closed = |buffer| Queue {
            role: Role::Closed,
            tenant: VISITORS,
            route: Route::default(),
            qid: 0,
            last_entry: 0,
            head: 0,
            outstanding: 0,
            inbound: 0,
            heard: false,
            doubt: Doubt::None,
            may_be_awaited: false,
            has_newly_parked: false,

            signalled: false,
            live: List::new(),
            replies: List::new(),
            needs_data: List::new(),
            needs_private: List::new(),
            parked: List::new(),
            private: Some(buffer),
            responder: None,
            expires: None,
            opened: Instant::ZERO,
            link: Link::default(),
        };
        let mut all: Vec<_> = private.into_iter().map(closed).collect();
        let system = all.last_mut().expect("there is a private buffer for the target's own queue");
        // Marked as signalled, it never gets into the list that the transport reads.
        (system.role, system.tenant, system.signalled) = (Role::System, SYSTEM, true);
        Self { all, signalled: List::new(), used: 0 }
    }

    #[inline]
    pub fn system(&self) -> QueueId {
        QueueId(self.all.len() as u16 - 1)
    }

    /// The transport's queues, as far as any has ever been opened.
    pub fn in_use(&self) -> impl Iterator<Item = QueueId> + use<B> {
        (0..self.used).map(QueueId)
    }

    /// Asks the transport to look at a queue.
    #[inline]
    pub fn signal(&mut self, id: QueueId) {
        if !core::mem::replace(&mut self[id].signalled, true) {
            self.signalled.push_back(&mut self.all, id.0.into());
        }
    }
}

impl<B> Index<QueueId> for Queues<B> {
    type Output = Queue<B>;

    #[inline]
    fn index(&self, id: QueueId) -> &Queue<B> {
        &self.all[usize::from(id.0)]
    }
}

impl<B> IndexMut<QueueId> for Queues<B> {
    #[inline]
    fn index_mut(&mut self, id: QueueId) -> &mut Queue<B> {
        &mut self.all[usize::from(id.0)]
    }
}

impl<B: Buffer> Target<B> {
    /// Starts a queue for a new connection. It must be [drained](Self::is_drained).
    pub fn open(&mut self, id: QueueId) {
        assert!(self.is_drained(id), "queue {} is still in use", id.0);
        self.queues.used = self.queues.used.max(id.0 + 1);
        let queue = &mut self.queues[id];
        (queue.role, queue.tenant) = (Role::Unconnected, VISITORS);
        (queue.qid, queue.last_entry, queue.head) = (0, 0, 0);
        (queue.route, queue.opened, queue.doubt) = (Route::default(), self.now, Doubt::None);
        queue.expires = Some((self.now + CONNECT_TIMEOUT, Ending::NeverConnected));
    }

    /// False once either side has closed the queue. Its requests are then gone, and the transport
    /// must forget their ids.
    #[inline]
    pub fn is_open(&self, id: QueueId) -> bool {
        self.queues[id].role != Role::Closed
    }

    /// Whether a queue is closed and the drive has finished all of its commands.
    pub fn is_drained(&self, id: QueueId) -> bool {
        !self.is_open(id) && self.queues[id].outstanding == 0
    }

    /// The next queue that has a reply, wants data, got a buffer, was closed or has drained.
    #[inline]
    pub fn next_signalled(&mut self) -> Option<QueueId> {
        let id = QueueId(self.queues.signalled.pop_front(&mut self.queues.all)? as u16);
        self.queues[id].signalled = false;
        Some(id)
    }

    /// Whether [`Self::next_signalled`] has a queue to give.
    #[inline]
    pub fn has_signalled(&self) -> bool {
        !self.queues.signalled.is_empty()
    }

    /// Closes a queue, and with an admin queue its controller. Commands that have not reached the
    /// drive never will.
    pub fn close(&mut self, id: QueueId, why: Ending) {
        match core::mem::replace(&mut self.queues[id].role, Role::Closed) {
            Role::Closed => return,
            Role::Unconnected if why == Ending::Disconnected => {}
            Role::Unconnected => self.notify(Notice::Dropped(why)),
            Role::System => unreachable!("the transport does not know the target's own queue"),
            Role::Admin(controller) | Role::Locked(controller) if self.queues[id].qid == 0 => {
                self.end_controller(controller, why)
            }
            Role::Admin(controller) | Role::Locked(controller) | Role::Io(controller) => {
                self.controllers[controller].io_queues.retain(|&other| other != id);
                if why != Ending::Disconnected {
                    self.notify(Notice::Dropped(why));
                }
            }
        }
        // Waiters go first, or the buffers that the others give back would start them.
        self.discard_where(id, |stage| stage == Stage::NeedsBuffer);
        self.discard_where(id, |stage| stage != Stage::InDrive);
        let queue = &mut self.queues[id];
        (queue.responder, queue.expires) = (None, None);
        self.tenants[usize::from(queue.tenant.0)].orphans += u32::from(queue.outstanding);
        self.queues.signal(id);
    }

    /// Drops those of a queue's requests that are at a chosen stage, without a reply.
    pub(crate) fn discard_where(&mut self, id: QueueId, chosen: impl Fn(Stage) -> bool) {
        let mut next = self.queues[id].live.front();
        while let Some(index) = next {
            next = self.queues[id].live.after(&mut self.requests.all, index);
            if chosen(self.requests[RequestId(index)].stage) {
                self.withdraw(RequestId(index));
                self.remove(RequestId(index));
            }
        }
    }

    /// Takes a request out of wherever it waits.
    pub(crate) fn withdraw(&mut self, id: RequestId) {
        let request = &self.requests[id];
        let queue = &mut self.queues[request.queue];
        match request.stage {
            Stage::NeedsBuffer => self.stop_waiting(id),
            Stage::NeedsData => {
                queue.inbound -= 1;
                queue.needs_data.remove(&mut self.requests.all, id.0);
            }
            Stage::Receiving => queue.inbound -= 1,
            Stage::Parked => queue.parked.remove(&mut self.requests.all, id.0),
            Stage::Scheduled => self.switch.cancel(IoId(id.0)),
            Stage::Done => queue.replies.remove(&mut self.requests.all, id.0),
            Stage::Computing => self.computing.retain(|&other| other != id),
            Stage::AwaitsEvent => {
                if let Role::Admin(controller) | Role::Locked(controller) = queue.role {
                    self.controllers[controller].events.held.retain(|&other| other != id);
                }
            }
            Stage::InDrive => {}
        }
    }

    /// Frees a request that waits nowhere.
    #[inline(always)]
    pub(crate) fn remove(&mut self, id: RequestId) {
        self.release(id);
        let queue = &mut self.queues[self.requests[id].queue];
        queue.outstanding -= 1;
        queue.live.remove(&mut self.requests.all, id.0);
        self.requests.remove(id);
    }

    fn is_stalled(&mut self, id: QueueId) -> bool {
        let queue = &self.queues[id];
        let mut next = queue.live.front().filter(|_| queue.inbound != 0 || self.has_output(id));
        while let Some(index) = next {
            let request = &self.requests[RequestId(index)];
            if matches!(
                request.stage,
                Stage::NeedsData | Stage::Receiving | Stage::Parked | Stage::Done
            ) && self.now >= request.since + STALL_TIMEOUT
            {
                return true;
            }
            next = queue.live.after(&mut self.requests.all, index);
        }
        false
    }

    /// Makes room for a new connection, by closing the oldest queue of those that anyone may open.
    pub fn shed(&mut self) -> Option<QueueId> {
        let is_visitor = |queue: &Queue<B>| match queue.role {
            Role::Unconnected | Role::Locked(_) => true,
            Role::Admin(controller) => {
                queue.tenant == VISITORS && !self.controllers[controller].is_admin
            }
            _ => false,
        };
        let visitors = self.queues.in_use().filter(|&id| is_visitor(&self.queues[id]));
        let oldest = visitors
            .min_by_key(|&id| self.queues[id].opened)
            .filter(|&id| self.now >= self.queues[id].opened + TENURE)?;
        self.close(oldest, Ending::Shed);
        Some(oldest)
    }

    /// Whether a tenant may have one more queue. It may hold seven times what is left for others.
    pub(crate) fn has_queue_for(&self, tenant: TenantId) -> bool {
        let admitted = |queue: &&Queue<B>| {
            matches!(queue.role, Role::Admin(_) | Role::Io(_)) && queue.tenant != VISITORS
        };
        let admitted = self.queues.all.iter().filter(admitted);
        let own = admitted.clone().filter(|queue| queue.tenant == tenant).count();
        own < 7 * usize::from(self.queues.system().0).saturating_sub(admitted.count() + 1)
    }

    /// Enforces the timeouts. Call it about once a second, which is their resolution.
    pub fn sweep(&mut self) {
        for id in self.queues.in_use() {
            let queue = &mut self.queues[id];
            if let Some((at, why)) = queue.expires {
                if self.now >= at + GRACE {
                    self.close(id, why);
                }
            } else if let Role::Admin(controller) | Role::Io(controller) = queue.role {
                if core::mem::take(&mut queue.heard) {
                    self.controllers[controller].last_heard = self.now;
                }
                if self.is_stalled(id) {
                    self.close(id, Ending::Stalled);
                }
            }
        }
        self.expire_controllers();
    }
}
