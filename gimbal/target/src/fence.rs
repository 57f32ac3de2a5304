//! Keeps a dead controller's writes from landing after its host has connected again.
//!
//! The target may not know yet that the old controller is dead: its writes may be in the switch, in
//! a socket or still in the network. It cannot simply be ended, because a host may have several. So
//! when a host enables a controller, the IO queues of its others fall into doubt:
//!
//! - The new controller is not ready until the changes that they have under way are over.
//! - Their later changes are parked until the host has received something sent since. Only a live
//!   queue's host can, and no delayed frame can fake it. A dead queue is reset, or times out.

use crate::controller::ControllerId;
use crate::queue::Queue;
use crate::request::{RequestId, Stage};
use crate::{Buffer, QueueId, Target};
use core::ops::ControlFlow;
use gimbal_switch::Kind;

/// What is known of whether a queue's host still has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Doubt {
    None,
    Raised,
    Challenged,
    /// Raised again since the challenge, whose answer is now good only for the awaited requests.
    Renewed,
}

impl<B: Buffer> Target<B> {
    /// Visits the IO queues of the other controllers of this one's host.
    fn each_sibling(
        &mut self,
        id: ControllerId,
        mut visit: impl FnMut(&mut Self, QueueId) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        if self.controllers[id].tenant.is_none() {
            return ControlFlow::Continue(());
        }
        self.queues.in_use().try_for_each(|queue| match self.queues[queue].role.controller() {
            Some(other)
                if other != id
                    && self.queues[queue].qid != 0
                    && self.controllers[other].tenant == self.controllers[id].tenant
                    && self.controllers[other].host == self.controllers[id].host =>
            {
                visit(self, queue)
            }
            _ => ControlFlow::Continue(()),
        })
    }

    /// A controller has been enabled.
    pub(crate) fn doubt_siblings(&mut self, id: ControllerId) {
        let _ = self.each_sibling(id, |target, queue| {
            let queue = &mut target.queues[queue];
            let has_news;
            (queue.doubt, has_news) = match queue.doubt {
                Doubt::None => (Doubt::Raised, true),
                Doubt::Raised => (Doubt::Raised, false),
                Doubt::Challenged | Doubt::Renewed => {
                    (Doubt::Renewed, core::mem::take(&mut queue.has_newly_parked))
                }
            };
            queue.may_be_awaited |= has_news;
            let mut next = queue.live.front().filter(|_| has_news);
            while let Some(index) = next {
                next = queue.live.after(&mut target.requests.all, index);
                let request = &mut target.requests[RequestId(index)];
                request.is_awaited = match request.stage {
                    Stage::Scheduled | Stage::InDrive => request.io.kind != Kind::Read,
                    Stage::Parked => queue.doubt == Doubt::Renewed,
                    _ => false,
                };
            }
            ControlFlow::Continue(())
        });
    }

    /// Whether a change that was under way when this controller was enabled still is.
    pub(crate) fn awaits_siblings(&mut self, id: ControllerId) -> bool {
        let found = self.each_sibling(id, |target, queue| {
            let Queue { live, may_be_awaited, .. } = &mut target.queues[queue];
            let mut next = live.front().filter(|_| *may_be_awaited);
            while let Some(index) = next {
                let request = &target.requests[RequestId(index)];
                if request.is_awaited && request.stage != Stage::Done {
                    return ControlFlow::Break(());
                }
                next = live.after(&mut target.requests.all, index);
            }
            *may_be_awaited = false;
            ControlFlow::Continue(())
        });
        found.is_break()
    }

    #[cold]
    pub(crate) fn park(&mut self, id: RequestId) {
        let request = &mut self.requests[id];
        (request.stage, request.since) = (Stage::Parked, self.now);
        let queue = request.queue;
        self.queues[queue].parked.push_back(&mut self.requests.all, id.0);
        self.queues[queue].has_newly_parked = true;
        self.queues.signal(queue);
    }

    /// Whether a queue has commands that wait for proof that its host is there.
    #[inline]
    pub fn needs_proof(&self, queue: QueueId) -> bool {
        !self.queues[queue].parked.is_empty()
    }

    /// The transport is sending something to a queue that [needs proof](Self::needs_proof).
    pub fn challenge(&mut self, queue: QueueId) {
        self.queues[queue].doubt = Doubt::Challenged;
    }

    /// The host has received the challenge. At least one reply without data will follow.
    pub fn prove(&mut self, id: QueueId) {
        let queue = &mut self.queues[id];
        let is_fresh = queue.doubt != Doubt::Renewed;
        queue.doubt = if is_fresh { Doubt::None } else { Doubt::Raised };
        // The awaited ones were parked first.
        while let Some(index) = self.queues[id].parked.front()
            && (is_fresh || self.requests[RequestId(index)].is_awaited)
        {
            self.queues[id].parked.pop_front(&mut self.requests.all);
            self.enqueue(RequestId(index));
        }
    }

    /// Makes a reply without data the queue's oldest, if it has one.
    pub fn hasten_bare_reply(&mut self, queue: QueueId) -> bool {
        let replies = &mut self.queues[queue].replies;
        let mut next = replies.front();
        while let Some(index) = next {
            if self.requests[RequestId(index)].reply_data().is_empty() {
                replies.remove(&mut self.requests.all, index);
                replies.push_front(&mut self.requests.all, index);
                return true;
            }
            next = replies.after(&mut self.requests.all, index);
        }
        false
    }
}
