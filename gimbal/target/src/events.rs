//! Asynchronous events. A controller has one kind: its namespaces changed, or its discovery log.

use crate::controller::ControllerId;
use crate::request::{RequestId, Stage};
use crate::{Buffer, Target, admin::Outcome};
use gimbal_wire::{ALL_NAMESPACES, Status, log};

/// Asynchronous Event Requests that a controller holds at once.
pub(crate) const EVENT_REQUESTS: usize = 4;

#[derive(Debug, Default)]
pub(crate) struct Events {
    /// Which kinds the host has asked for.
    pub mask: u32,
    pub held: heapless::Vec<RequestId, EVENT_REQUESTS>,
    /// The namespaces that have changed. Past a few, one entry says "too many to list".
    pub changed: heapless::Vec<u32, 16>,
    /// There is a change that the host has not read the log for.
    due: bool,
    /// The host has been told, and is told no more until it reads the log.
    reported: bool,
}

impl Events {
    /// The host has read the log, and has not asked to keep the event.
    pub fn clear(&mut self) {
        (self.due, self.reported) = (false, false);
        self.changed.clear();
    }
}

impl<B: Buffer> Target<B> {
    pub(crate) fn namespace_changed(&mut self, id: ControllerId, nsid: u32) {
        let events = &mut self.controllers[id].events;
        events.due = true;
        if events.changed != [ALL_NAMESPACES]
            && let Err(at) = events.changed.binary_search(&nsid)
            && events.changed.insert(at, nsid).is_err()
        {
            events.changed = [ALL_NAMESPACES].into();
        }
    }

    pub(crate) fn discovery_changed(&mut self, id: ControllerId) {
        self.controllers[id].events.due = true;
        self.report_event(id);
    }

    /// The event to report now, if there is one. It then counts as reported.
    fn take_event(&mut self, id: ControllerId) -> Option<u64> {
        let controller = &mut self.controllers[id];
        let (kind, event) = match controller.tenant {
            Some(_) => (log::NAMESPACE_EVENTS, log::NAMESPACES_CHANGED),
            None => (log::DISCOVERY_EVENTS, log::DISCOVERY_CHANGED),
        };
        let events = &mut controller.events;
        let fresh = events.due && !events.reported && events.mask & kind != 0;
        events.reported |= fresh;
        fresh.then_some(event.into())
    }

    /// Completes a held request, if there is one and an event for it.
    pub(crate) fn report_event(&mut self, id: ControllerId) {
        if let Some(&request) = self.controllers[id].events.held.first()
            && let Some(event) = self.take_event(id)
        {
            self.controllers[id].events.held.remove(0);
            self.requests[request].result = event;
            self.finish(request, Status::SUCCESS);
        }
    }

    pub(crate) fn await_event(
        &mut self,
        id: ControllerId,
        request: RequestId,
    ) -> Result<Outcome, Status> {
        if let Some(event) = self.take_event(id) {
            return Ok(Outcome::Done(event));
        }
        self.controllers[id].events.held.push(request).or(Err(Status::ASYNC_LIMIT))?;
        Ok(Outcome::Held(Stage::AwaitsEvent))
    }
}
