//! IO commands. The drive gets a command rebuilt from checked fields, never the host's own.

use crate::buffers::Source;
use crate::request::{Job, RequestId};
use crate::spaces::{Route, Run, Space};
use crate::target::{Plan, from_host, no_data, to_host};
use crate::{Buffer, Target};
use gimbal_switch::{Kind, Priority};
use gimbal_wire::identify::IdentifyController;
use gimbal_wire::{ALL_NAMESPACES, Command, DsmRange, LatencyHint, Status, io};

/// The flags of dword 12 that the drive is given.
const DATA_FLAGS: u32 = io::FUA | io::LIMITED_RETRY;

#[inline]
fn priority(command: &Command) -> Priority {
    match command.latency_hint() {
        _ if command.opcode == io::READ && command.is_read_ahead() => Priority::ReadAhead,
        LatencyHint::Idle => Priority::Low,
        LatencyHint::None | LatencyHint::Normal => Priority::Normal,
        LatencyHint::Low => Priority::High,
    }
}

/// The bytes of ranges that a Dataset Management command has.
pub(crate) fn ranges_len(command: &Command) -> u32 {
    ((command.cdw10 & 0xff) + 1) * size_of::<DsmRange>() as u32
}

impl<B: Buffer> Target<B> {
    #[inline(always)]
    pub(crate) fn plan_io(
        &mut self,
        id: RequestId,
        command: &Command,
        in_capsule: u32,
    ) -> Result<Plan, Status> {
        let reading = match command.opcode {
            io::READ => true,
            io::WRITE => false,
            _ => return self.plan_other_io(id, command, in_capsule),
        };
        let (queue, lba, blocks) = (self.requests[id].queue, command.lba(), command.block_count());
        let job = match self.queues[queue].route.takes(command.nsid, lba, blocks) {
            true => Job::Forward,
            false => self.reroute(id, command)?,
        };
        let route = &self.queues[queue].route;
        let len = blocks << route.block_shift;
        let flow = if reading {
            to_host(command, in_capsule, len)?
        } else {
            from_host(command, in_capsule, len)?
        };
        let request = &mut self.requests[id];
        request.command = Command::blocks(
            command.opcode,
            route.drive_nsid,
            lba.wrapping_add(route.run.shift),
            blocks,
        );
        request.command.cdw12 |= command.cdw12 & DATA_FLAGS;
        request.io.kind = if reading { Kind::Read } else { Kind::Write };
        (request.io.bytes, request.io.priority) = (len, priority(command));
        Ok(Plan { job, flow, len, source: Source::for_io(flow, len) })
    }

    /// The namespace that a request names, if its queue may see it.
    fn space_of(&self, id: RequestId) -> Result<&Space, Status> {
        let request = &self.requests[id];
        self.spaces
            .find(self.viewer(request.tenant()), request.nsid)
            .ok_or(Status::INVALID_NAMESPACE)
    }

    /// Checks a read or write that its queue's route does not take, and gives the queue the route
    /// of its first block.
    #[inline(never)]
    fn reroute(&mut self, id: RequestId, command: &Command) -> Result<Job, Status> {
        let (space, lba, blocks) = (self.space_of(id)?, command.lba(), command.block_count());
        let block_shift = space.base.block_shift;
        let max_blocks =
            self.export.as_ref().map_or(0, |export| export.max_transfer >> block_shift);
        if blocks > max_blocks {
            return Err(Status::INVALID_FIELD);
        }
        if !space.holds(lba, blocks) {
            return Err(Status::LBA_OUT_OF_RANGE);
        }
        let run = space.run(lba);
        let run = Run { from: run.from.max(space.guarded), ..run };
        let route =
            Route { run, nsid: space.nsid, drive_nsid: space.base.nsid, max_blocks, block_shift };
        self.queues[self.requests[id].queue].route = route;
        Ok(match route.takes(command.nsid, lba, blocks) {
            true => Job::Forward,
            false if lba < run.from => Job::Guarded { offset: lba << block_shift },
            false => Job::Pieces { lba, blocks },
        })
    }

    #[inline(never)]
    fn plan_other_io(
        &mut self,
        id: RequestId,
        command: &Command,
        in_capsule: u32,
    ) -> Result<Plan, Status> {
        let export = self.export.as_ref().ok_or(Status::INTERNAL)?;
        let offers = |bit| export.oncs & bit != 0;
        let (drive_command, kind, plan) = match command.opcode {
            io::FLUSH => {
                let only =
                    (command.nsid != ALL_NAMESPACES).then(|| self.space_of(id)).transpose()?;
                // Namespaces are flushed in turn, from the one after this.
                let (before, last) =
                    only.map_or((0, u32::MAX), |space| (space.base.nsid - 1, space.base.nsid));
                let plan = no_data(command, in_capsule, Job::Flush { last, shutdown: false });
                (Command::new(io::FLUSH, before), Kind::Flush, plan)
            }
            io::WRITE_ZEROES if offers(IdentifyController::ONCS_WRITE_ZEROES) => {
                let (space, lba, blocks) =
                    (self.space_of(id)?, command.lba(), command.block_count());
                if !space.holds(lba, blocks) {
                    return Err(Status::LBA_OUT_OF_RANGE);
                }
                let cdw12 = command.cdw12 & (DATA_FLAGS | io::DEALLOCATE_ZEROES);
                let zeroes = Command { cdw12, ..Command::new(io::WRITE_ZEROES, space.base.nsid) };
                (
                    zeroes,
                    Kind::WriteZeroes,
                    no_data(command, in_capsule, Job::Pieces { lba, blocks }),
                )
            }
            io::DSM if offers(IdentifyController::ONCS_DSM) => {
                let (cdw10, cdw11) = (command.cdw10 & 0xff, command.cdw11 & io::DSM_DEALLOCATE);
                let deallocate =
                    Command { cdw10, cdw11, ..Command::new(io::DSM, self.space_of(id)?.base.nsid) };
                // Linux sends a whole page, however few ranges there are.
                let len = command.sgl().len;
                if len < ranges_len(command) || len > export.max_transfer {
                    return Err(Status::SGL_LENGTH);
                }
                let flow = from_host(command, in_capsule, len)?;
                let plan =
                    Plan { job: Job::CheckRanges, flow, len, source: Source::for_io(flow, len) };
                (deallocate, Kind::Deallocate, Ok(plan))
            }
            _ => return Err(Status::INVALID_OPCODE),
        };
        let request = &mut self.requests[id];
        (request.command, request.io.kind) = (drive_command, kind);
        plan
    }
}
