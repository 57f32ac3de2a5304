//! Admin and fabrics commands: which exist, what data they move, and who runs them.

use crate::buffers::Source;
use crate::controller::ControllerId;
use crate::queue::Role;
use crate::request::{Flow, Job, RequestId, Stage};
use crate::target::{Plan, from_host, no_data, to_host};
use crate::tenants::VISITORS;
use crate::{Buffer, Target, logs};
use gimbal_auth::command as auth;
use gimbal_switch::{Kind, Priority};
use gimbal_wire::fabrics::{self, ConnectData, Property};
use gimbal_wire::{Command, Status, admin, identify, io, log, vendor};

/// What became of an admin command that did not fail.
pub(crate) enum Outcome {
    /// It succeeded, with this result.
    Done(u64),
    /// It waits at this stage.
    Held(Stage),
    /// It ends when the drive's cache is flushed.
    FlushForShutdown,
    /// It needs the drive's SMART log, from this offset.
    Smart(u16),
}

impl<B: Buffer> Target<B> {
    #[inline(never)]
    pub(crate) fn plan_admin(
        &mut self,
        id: RequestId,
        command: &Command,
        in_capsule: u32,
    ) -> Result<Plan, Status> {
        let request = &mut self.requests[id];
        request.command = *command;
        let role = self.queues[request.queue].role;
        // Anyone can claim a tenant's name, and must not use up its buffers by that alone.
        if let Role::Locked(_) = role {
            request.io.tenant = VISITORS;
        }
        let with_data =
            |flow, len| Plan { job: Job::Admin, flow, len, source: Source::for_admin(flow, len) };
        let from = |len| Ok(with_data(from_host(command, in_capsule, len)?, len));
        let to = |len| Ok(with_data(to_host(command, in_capsule, len)?, len));
        let message = || {
            Some(command.sgl().len)
                .filter(|len| (1..=vendor::MAX_BYTES).contains(len))
                .ok_or(Status::SGL_LENGTH)
        };
        match (command.opcode, command.nsid as u8, role) {
            (fabrics::OPCODE, fabrics::CONNECT, Role::Unconnected) => {
                from(size_of::<ConnectData>() as u32)
            }
            (fabrics::OPCODE, fabrics::CONNECT, _) | (.., Role::Unconnected) => {
                Err(Status::SEQUENCE_ERROR)
            }
            (fabrics::OPCODE, auth::SEND, _) => from(auth::length(command)?),
            (fabrics::OPCODE, auth::RECEIVE, _) => to(auth::length(command)?),
            (.., Role::Locked(_)) => Err(Status::AUTHENTICATION_REQUIRED),
            (fabrics::OPCODE, fabrics::PROPERTY_GET | fabrics::PROPERTY_SET, Role::Admin(_)) => {
                no_data(command, in_capsule, Job::Admin)
            }
            (admin::IDENTIFY, ..) => to(identify::LEN as u32),
            (admin::GET_LOG_PAGE, ..) => {
                let plan = to(logs::length(command)?)?;
                // A queue's own buffer never goes to the drive, which might not give it back.
                let for_drive = command.cdw10 as u8 == log::SMART && request.tenant() != VISITORS;
                Ok(if for_drive {
                    Plan { source: Source::for_io(plan.flow, plan.len), ..plan }
                } else {
                    plan
                })
            }
            (vendor::ASK, ..) if self.export.is_none() => from(message()?),
            (vendor::FETCH, ..) if self.export.is_none() => to(message()?),
            // The features that have data are all among those we lack.
            (admin::GET_FEATURES | admin::SET_FEATURES, ..) => {
                no_data(command, in_capsule, Job::Admin).or(Err(Status::INVALID_FIELD))
            }
            (admin::ABORT | admin::ASYNC_EVENT | admin::KEEP_ALIVE, ..) => {
                no_data(command, in_capsule, Job::Admin)
            }
            _ => Err(Status::INVALID_OPCODE),
        }
    }

    #[inline(never)]
    pub(crate) fn run_admin(&mut self, id: RequestId) {
        let request = &mut self.requests[id];
        let mut buffer = request.buffer.take();
        let data = buffer
            .as_deref_mut()
            .map(|buffer| &mut buffer[..request.len as usize])
            .unwrap_or_default();
        if request.flow == Flow::ToHost {
            // The buffer may have been another tenant's.
            data.fill(0);
        }
        let outcome = self.execute(id, data);
        let request = &mut self.requests[id];
        request.buffer = buffer;
        match outcome {
            Err(status) => self.finish(id, status),
            Ok(Outcome::Done(result)) => {
                request.result = result;
                self.finish(id, Status::SUCCESS);
            }
            Ok(Outcome::Held(stage)) => request.stage = stage,
            Ok(Outcome::FlushForShutdown) => {
                (request.job, request.command) =
                    (Job::Flush { last: u32::MAX, shutdown: true }, Command::new(io::FLUSH, 0));
                (request.io.kind, request.io.priority) = (Kind::Flush, Priority::High);
                self.start(id);
            }
            Ok(Outcome::Smart(offset)) => {
                request.job = request.ask_for_smart(offset);
                self.start(id);
            }
        }
    }

    fn execute(&mut self, id: RequestId, data: &mut [u8]) -> Result<Outcome, Status> {
        let request = &self.requests[id];
        let command = request.command;
        let controller = match (command.opcode, command.nsid as u8, self.queues[request.queue].role)
        {
            (fabrics::OPCODE, fabrics::CONNECT, _) => return self.connect(id, data),
            (fabrics::OPCODE, auth::SEND | auth::RECEIVE, _) => return self.authenticate(id, data),
            (fabrics::OPCODE, fabrics::PROPERTY_GET, Role::Admin(controller)) => {
                return self.get_property(controller, Property::parse(&command));
            }
            (fabrics::OPCODE, _, Role::Admin(controller)) => {
                return self.set_property(controller, Property::parse(&command));
            }
            // Hosts start their keep-alives early and stop them late.
            (admin::KEEP_ALIVE, _, Role::Admin(_)) => return Ok(Outcome::Done(0)),
            (.., Role::Admin(controller)) if self.controllers[controller].is_running() => {
                controller
            }
            _ => return Err(Status::SEQUENCE_ERROR),
        };
        match command.opcode {
            admin::IDENTIFY => self.identify(controller, &command, data).map(|()| Outcome::Done(0)),
            admin::GET_LOG_PAGE => self.log_page(controller, &command, data),
            admin::GET_FEATURES => self.get_feature(controller, &command).map(Outcome::Done),
            admin::SET_FEATURES => self.set_feature(controller, &command).map(Outcome::Done),
            admin::ABORT => Ok(Outcome::Done((!self.abort(controller, id, &command)).into())),
            admin::ASYNC_EVENT => self.await_event(controller, id),
            _ => self.manage(controller, &command, data),
        }
    }

    /// Aborts a command unless the drive has it or its data is on the way.
    fn abort(&mut self, id: ControllerId, own: RequestId, command: &Command) -> bool {
        let (qid, cid) = (command.cdw10 as u16, (command.cdw10 >> 16) as u16);
        let controller = &self.controllers[id];
        let queues = controller.io_queues.iter().copied().chain([controller.admin]);
        let Some(queue) = queues.map(|queue| &self.queues[queue]).find(|queue| queue.qid == qid)
        else {
            return false;
        };
        let mut next = queue.live.front();
        while let Some(index) = next.filter(|&index| self.requests[RequestId(index)].cid != cid) {
            next = queue.live.after(&mut self.requests.all, index);
        }
        let Some(victim) = next.map(RequestId).filter(|&victim| victim != own) else {
            return false;
        };
        match (self.requests[victim].stage, self.requests[victim].flow) {
            (Stage::NeedsBuffer, Flow::InCapsule)
            | (Stage::Receiving | Stage::InDrive | Stage::Computing | Stage::Done, _) => {
                return false;
            }
            (Stage::NeedsBuffer | Stage::NeedsData | Stage::AwaitsEvent, _)
            | (Stage::Parked | Stage::Scheduled, _) => {}
        }
        self.withdraw(victim);
        self.finish(victim, Status::ABORTED);
        true
    }
}
