//! In-band authentication. Every queue of a tenant that has a secret starts locked.
//!
//! Discovery never asks, since it tells a host only what that host may use. An admin host starts
//! the exchange there by itself, and so unlocks management.

use crate::queue::Role;
use crate::request::{RequestId, Stage};
use crate::{Buffer, Ending, Notice, Target, admin::Outcome};
use alloc::boxed::Box;
use gimbal_auth::{Keys, Responder, State, command::SEND};
use gimbal_roster::Admin;
use gimbal_wire::{Nqn, Status};

impl<B: Buffer> Target<B> {
    /// Runs an Authentication Send or Receive, whose data is `data`.
    pub(crate) fn authenticate(
        &mut self,
        id: RequestId,
        data: &mut [u8],
    ) -> Result<Outcome, Status> {
        let (queue_id, sending) =
            (self.requests[id].queue, self.requests[id].command.nsid as u8 == SEND);
        let queue = &mut self.queues[queue_id];
        let (Role::Locked(controller_id) | Role::Admin(controller_id) | Role::Io(controller_id)) =
            queue.role
        else {
            return Err(Status::SEQUENCE_ERROR);
        };
        let controller = &mut self.controllers[controller_id];
        let responder = match &mut queue.responder {
            Some(responder) => responder,
            none => {
                let (keys, subsystem) = match controller.tenant.and(self.export.as_ref()) {
                    Some(export) => (
                        self.roster
                            .tenant_of(&controller.host)
                            .and_then(|tenant| tenant.keys.clone()),
                        export.nqn.clone(),
                    ),
                    None => {
                        let admin = self
                            .roster
                            .admin
                            .as_ref()
                            .filter(|admin| admin.hosts.contains(&controller.host));
                        let admin = admin.filter(|_| self.export.is_none());
                        let keys = |admin: &Admin| Keys {
                            host: admin.secret.clone(),
                            controller: admin.controller_secret.clone(),
                        };
                        (admin.map(keys), Nqn::discovery())
                    }
                };
                let keys = keys.ok_or(Status::ACCESS_DENIED)?;
                none.insert(Box::new(Responder::new(
                    keys,
                    controller.host.clone(),
                    subsystem,
                    self.directory.auth,
                )))
            }
        };
        let before = responder.state();
        match (sending, &mut self.random) {
            (true, Some(random)) => responder.send(data, random),
            (true, None) => {
                self.notify(Notice::NoEntropy);
                return Err(Status::ACCESS_DENIED);
            }
            (false, _) if responder.is_ready() => responder.receive(data)?,
            (false, _) => {
                self.computing.push_back(id);
                return Ok(Outcome::Held(Stage::Computing));
            }
        }

        let state = responder.state();
        controller.is_admin = controller.tenant.is_none() && state == State::Authenticated;
        let host = controller.host.clone();
        match (state, queue.role) {
            (State::Authenticated, Role::Locked(_)) if queue.qid == 0 => {
                queue.role = Role::Admin(controller_id);
                controller.last_heard = self.now;
                self.notify(Notice::Connected(host));
            }
            (State::Authenticated, Role::Locked(_)) => queue.role = Role::Io(controller_id),
            (State::Failed(why), _) if state != before => {
                // The host still has to read why, so the queue is left for the sweep to close.
                queue.role = Role::Locked(controller_id);
                queue.expires = Some((self.now, Ending::Unauthenticated));
                self.notify(Notice::Unproven(host, why));
            }
            _ => {}
        }
        if state == State::Authenticated {
            self.queues[queue_id].expires = None;
        }
        Ok(Outcome::Done(0))
    }

    /// Whether [`Self::compute`] has work.
    #[inline]
    pub fn is_computing(&self) -> bool {
        !self.computing.is_empty()
    }

    /// Does one short step of the oldest handshake's arithmetic.
    pub fn compute(&mut self) {
        let Some(&id) = self.computing.front() else { return };
        if let Some(responder) = &mut self.queues[self.requests[id].queue].responder {
            responder.step();
            if !responder.is_ready() {
                return;
            }
        }
        self.computing.pop_front();
        self.run_admin(id);
    }
}
