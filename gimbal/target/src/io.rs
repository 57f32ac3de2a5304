//! IO commands. The drive gets a command rebuilt from checked fields, never the host's own.

use crate::buffers::Source;
use crate::request::{Job, RequestId};
use crate::target::{Plan, from_host, no_data, to_host};
use crate::{Buffer, Target};
use gimbal_switch::{Kind, Priority};
use gimbal_wire::identify::IdentifyController;
use gimbal_wire::{ALL_NAMESPACES, Command, DsmRange, LatencyHint, Status, io};
use zerocopy::FromBytes;

const RANGE_LEN: u32 = size_of::<DsmRange>() as u32;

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
    ((command.cdw10 & 0xff) + 1) * RANGE_LEN
}

impl<B: Buffer> Target<B> {
    #[inline]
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
        let export = self.export.as_ref().ok_or(Status::INTERNAL)?;
        let namespace = export.namespace(command.nsid).ok_or(Status::INVALID_NAMESPACE)?;
        let len = command.block_count() << namespace.block_shift;
        if len > export.max_transfer {
            return Err(Status::INVALID_FIELD);
        }
        if !namespace.holds(command.lba(), command.block_count()) {
            return Err(Status::LBA_OUT_OF_RANGE);
        }
        let flow = if reading {
            to_host(command, in_capsule, len)?
        } else {
            from_host(command, in_capsule, len)?
        };
        let request = &mut self.requests[id];
        request.command =
            Command::blocks(command.opcode, command.nsid, command.lba(), command.block_count());
        request.command.cdw12 |= command.cdw12 & (io::FUA | io::LIMITED_RETRY);
        request.io.kind = if reading { Kind::Read } else { Kind::Write };
        (request.io.bytes, request.io.priority) = (len, priority(command));
        Ok(Plan { job: Job::Forward, flow, len, source: Source::for_io(flow, len) })
    }

    #[inline(never)]
    fn plan_other_io(
        &mut self,
        id: RequestId,
        command: &Command,
        in_capsule: u32,
    ) -> Result<Plan, Status> {
        let export = self.export.as_ref().ok_or(Status::INTERNAL)?;
        let namespace = export.namespace(command.nsid).ok_or(Status::INVALID_NAMESPACE);
        let request = &mut self.requests[id];
        match command.opcode {
            io::FLUSH if command.nsid == ALL_NAMESPACES => {
                no_data(command, in_capsule, Job::FlushAll { shutdown: false })
            }
            // With no cache there is no namespace to flush, which is how this job ends.
            io::FLUSH if !export.volatile_cache => {
                namespace.and(no_data(command, in_capsule, Job::FlushAll { shutdown: false }))
            }
            io::FLUSH => {
                request.command = Command::new(io::FLUSH, namespace?.nsid);
                request.io.kind = Kind::Flush;
                no_data(command, in_capsule, Job::Forward)
            }
            io::WRITE_ZEROES if export.oncs & IdentifyController::ONCS_WRITE_ZEROES != 0 => {
                let (namespace, lba, blocks) = (namespace?, command.lba(), command.block_count());
                if !namespace.holds(lba, blocks) {
                    return Err(Status::LBA_OUT_OF_RANGE);
                }
                request.command = Command::blocks(io::WRITE_ZEROES, namespace.nsid, lba, blocks);
                request.command.cdw12 |=
                    command.cdw12 & (io::FUA | io::LIMITED_RETRY | io::DEALLOCATE_ZEROES);
                (request.io.kind, request.io.bytes) =
                    (Kind::WriteZeroes, blocks << namespace.block_shift);
                no_data(command, in_capsule, Job::Forward)
            }
            io::DSM if export.oncs & IdentifyController::ONCS_DSM != 0 => {
                request.command = Command {
                    cdw10: command.cdw10 & 0xff,
                    cdw11: command.cdw11 & io::DSM_DEALLOCATE,
                    ..Command::new(io::DSM, namespace?.nsid)
                };
                // Linux sends a whole page, however few ranges there are.
                let len = command.sgl().len;
                if len < ranges_len(command) || len > export.max_transfer {
                    return Err(Status::SGL_LENGTH);
                }
                let flow = from_host(command, in_capsule, len)?;
                Ok(Plan { job: Job::Deallocate, flow, len, source: Source::for_io(flow, len) })
            }
            _ => Err(Status::INVALID_OPCODE),
        }
    }

    /// Checks the ranges that have arrived, and charges for all that they cover.
    pub(crate) fn deallocate(&mut self, id: RequestId) {
        let request = &mut self.requests[id];
        let namespace =
            self.export.as_ref().and_then(|export| export.namespace(request.command.nsid));
        let (Some(namespace), Some(buffer)) = (namespace, &request.buffer) else {
            return self.finish(id, Status::INTERNAL);
        };
        let ranges =
            buffer[..ranges_len(&request.command) as usize].chunks_exact(RANGE_LEN as usize);
        let covered = ranges.flat_map(DsmRange::read_from_bytes).try_fold(0u64, |blocks, range| {
            namespace.holds(range.lba, range.blocks).then(|| blocks + u64::from(range.blocks))
        });
        match covered {
            None => self.finish(id, Status::LBA_OUT_OF_RANGE),
            // The other attributes are hints, which we may ignore.
            Some(_) if request.command.cdw11 == 0 => self.finish(id, Status::SUCCESS),
            Some(blocks) => {
                request.io.kind = Kind::Deallocate;
                request.io.bytes = (blocks << namespace.block_shift).try_into().unwrap_or(u32::MAX);
                self.schedule(id);
            }
        }
    }

    /// Flushes the namespace after the one flushed last, since not every drive takes them all in
    /// one command. `last` is how that flush ended.
    pub(crate) fn flush_next(&mut self, id: RequestId, last: Status) {
        let request = &mut self.requests[id];
        let cached = self.export.as_ref().filter(|export| export.volatile_cache && last.is_ok());
        if let Some(namespace) = cached.and_then(|export| export.after(request.command.nsid).next())
        {
            request.command = Command::new(io::FLUSH, namespace.nsid);
            request.io.kind = Kind::Flush;
            return self.schedule(id);
        }
        if request.job == (Job::FlushAll { shutdown: true }) {
            let queue = request.queue;
            self.shutdown_flushed(queue, last);
        }
        self.finish(id, last);
    }
}
