//! Admin and fabrics commands: which exist, what data they move, and who runs them.

use crate::buffers::Source;
use crate::controller::ControllerId;
use crate::queue::Role;
use crate::request::{Flow, Job, RequestId, Stage};
use crate::target::{Plan, from_host, no_data, to_host};
use crate::{Buffer, LARGE_BUFFER, Target};
use gimbal_switch::Priority;
use gimbal_wire::fabrics::{self, ConnectData, Property};
use gimbal_wire::{ALL_NAMESPACES, Command, Status, admin, identify, log};

/// Asynchronous Event Requests that a controller holds at once.
pub(crate) const EVENT_REQUESTS: u8 = 4;

/// What became of an admin command that did not fail.
pub(crate) enum Outcome {
    /// It succeeded, with this result.
    Done(u64),
    /// It waits for an event.
    Held,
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
        let with_data =
            |flow, len| Plan { job: Job::Admin, flow, len, source: Source::for_admin(len) };
        match (command.opcode, command.nsid as u8, role) {
            (fabrics::OPCODE, fabrics::CONNECT, Role::Unconnected) => {
                let len = size_of::<ConnectData>() as u32;
                Ok(with_data(from_host(command, in_capsule, len)?, len))
            }
            (fabrics::OPCODE, fabrics::CONNECT, _) | (.., Role::Unconnected) => {
                Err(Status::SEQUENCE_ERROR)
            }
            (fabrics::OPCODE, fabrics::PROPERTY_GET | fabrics::PROPERTY_SET, Role::Admin(_)) => {
                no_data(command, in_capsule, Job::Admin)
            }
            (admin::IDENTIFY, ..) => {
                let len = identify::LEN as u32;
                Ok(with_data(to_host(command, in_capsule, len)?, len))
            }
            (admin::GET_LOG_PAGE, ..) => {
                let len =
                    u32::try_from(command.log_range().1).ok().filter(|&len| len <= LARGE_BUFFER);
                let len = len.ok_or(Status::INVALID_FIELD)?;
                Ok(with_data(to_host(command, in_capsule, len)?, len))
            }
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
        let outcome = self.execute(id);
        let request = &mut self.requests[id];
        match outcome {
            Err(status) => self.finish(id, status),
            Ok(Outcome::Done(result)) => {
                request.result = result;
                self.finish(id, Status::SUCCESS);
            }
            Ok(Outcome::Held) => request.stage = Stage::Held,
            Ok(Outcome::FlushForShutdown) => {
                (request.job, request.command) =
                    (Job::FlushAll { shutdown: true }, Command::default());
                request.io.priority = Priority::High;
                self.start(id);
            }
            Ok(Outcome::Smart(offset)) => {
                request.job = Job::Smart { offset };
                request.command = Command::get_log(log::SMART, ALL_NAMESPACES, 0, log::SMART_LEN);
                (request.io.bytes, request.io.priority) = (log::SMART_LEN, Priority::High);
                self.start(id);
            }
        }
    }

    fn execute(&mut self, id: RequestId) -> Result<Outcome, Status> {
        let request = &mut self.requests[id];
        let command = request.command;
        let controller = match (command.opcode, command.nsid as u8, self.queues[request.queue].role)
        {
            (fabrics::OPCODE, fabrics::CONNECT, _) => return self.connect(id),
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
        let Some(mut buffer) = request.buffer.take() else {
            return match command.opcode {
                admin::GET_FEATURES => self.get_feature(controller, &command).map(Outcome::Done),
                admin::SET_FEATURES => self.set_feature(controller, &command).map(Outcome::Done),
                admin::ABORT => Ok(Outcome::Done((!self.abort(controller, id, &command)).into())),
                _ => self.hold_for_event(controller),
            };
        };
        // The buffer may have been another tenant's.
        let out = &mut buffer[..request.len as usize];
        out.fill(0);
        let outcome = match command.opcode {
            admin::IDENTIFY => self.identify(controller, &command, out).map(|()| Outcome::Done(0)),
            _ => self.log_page(controller, &command, out),
        };
        self.requests[id].buffer = Some(buffer);
        outcome
    }

    fn hold_for_event(&mut self, id: ControllerId) -> Result<Outcome, Status> {
        let held = &mut self.controllers[id].event_requests;
        if *held == EVENT_REQUESTS {
            return Err(Status::ASYNC_LIMIT);
        }
        *held += 1;
        Ok(Outcome::Held)
    }

    /// Aborts a command unless the drive has it or its data is on the way.
    fn abort(&mut self, id: ControllerId, own: RequestId, command: &Command) -> bool {
        let (qid, cid) = (command.cdw10 as u16, (command.cdw10 >> 16) as u16);
        let controller = &mut self.controllers[id];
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
            | (Stage::Receiving | Stage::InDrive | Stage::Done, _) => return false,
            (Stage::Held, _) => controller.event_requests -= 1,
            (Stage::NeedsBuffer | Stage::NeedsData | Stage::Scheduled, _) => {}
        }
        self.withdraw(victim);
        self.finish(victim, Status::ABORTED);
        true
    }
}
