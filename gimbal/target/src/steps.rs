//! Requests that are more than one command passed on: those that span a volume's runs or several
//! namespaces, and those near where a label would be. Each step goes through the switch.

use crate::request::{Job, Request, RequestId};
use crate::spaces::Space;
use crate::{Buffer, Export, SMALL_BUFFER, Target, io::ranges_len};
use gimbal_roster::label_guard;
use gimbal_switch::Priority;
use gimbal_wire::{ALL_NAMESPACES, Command, DsmRange, Status, io, log, log::SMART_LEN};
use zerocopy::{FromBytes, IntoBytes};

const RANGE_LEN: usize = size_of::<DsmRange>();
/// The host's ranges are kept here in the buffer, after room for as many of the drive's.
const HOST_RANGES_AT: usize = 256 * RANGE_LEN;

const _: () = assert!(2 * HOST_RANGES_AT <= SMALL_BUFFER as usize);

/// What a request does next.
enum Next {
    /// Its command goes to the drive.
    Drive,
    End(Status),
}

fn ranges(bytes: &[u8]) -> impl Iterator<Item = DsmRange> {
    bytes.chunks_exact(RANGE_LEN).flat_map(DsmRange::read_from_bytes)
}

impl<B: Buffer> Target<B> {
    /// Takes a request's next step, or its first. `last` is how the drive ended the one before.
    #[inline(never)]
    pub(crate) fn step(&mut self, id: RequestId, last: Option<Status>) {
        let request = &mut self.requests[id];
        let space = self.spaces.get(request.nsid).zip(self.export.as_ref());
        let next = match (request.job, last, space) {
            (Job::Revoked, ..) => Next::End(Status::INVALID_NAMESPACE),
            (_, Some(status), _) if !status.is_ok() => Next::End(status),
            (Job::Flush { last: highest, .. }, ..) => {
                let cached = self.export.as_ref().filter(|export| export.volatile_cache);
                let mut all = cached
                    .iter()
                    .flat_map(|export| export.namespaces())
                    .map(|namespace| namespace.nsid);
                let next = all.find(|&nsid| request.command.nsid < nsid && nsid <= highest);
                request.command.nsid = next.unwrap_or(0);
                next.map_or(Next::End(Status::SUCCESS), |_| Next::Drive)
            }
            (Job::Smart { offset }, Some(_), _) => request.trim_smart(offset.into()),
            (Job::Guarded { offset }, ..) => request.guard(offset, last.is_some()),
            (Job::Pieces { lba, blocks }, _, Some((space, export))) => {
                request.piece(space, export, lba, blocks, last.is_some())
            }
            (Job::CheckRanges, _, Some((space, export))) => request.check_ranges(space, export),
            (Job::Deallocate { ranges, from }, _, Some((space, export))) => {
                request.deallocate(space, export, ranges, from)
            }
            _ => Next::End(Status::INTERNAL),
        };
        let Next::End(mut status) = next else {
            // One that has begun is never parked: a newer controller waits for all of it.
            return if last.is_some() { self.enqueue(id) } else { self.schedule(id) };
        };
        if let (Job::Flush { shutdown, .. }, queue) = (request.job, request.queue) {
            if status.is_ok() && self.confess_loss(queue, shutdown) {
                status = Status::WRITE_FAULT;
            }
            if shutdown {
                self.shutdown_flushed(queue, status);
            }
        }
        self.finish(id, status);
    }
}

impl<B: Buffer> Request<B> {
    fn data(&mut self) -> &mut [u8] {
        self.buffer.as_deref_mut().unwrap_or_default()
    }

    /// Makes the request one for the drive's SMART log, to be returned from `offset`.
    pub fn ask_for_smart(&mut self, offset: u16) -> Job {
        self.command = Command::get_log(log::SMART, ALL_NAMESPACES, 0, SMART_LEN);
        (self.io.bytes, self.io.priority) = (SMART_LEN, Priority::High);
        Job::Smart { offset }
    }

    fn trim_smart(&mut self, offset: usize) -> Next {
        let (page, len) = (offset..SMART_LEN as usize, self.len as usize);
        self.data().copy_within(page.clone(), 0);
        self.data()[page.len()..page.len().max(len)].fill(0);
        Next::End(Status::SUCCESS)
    }

    fn guard(&mut self, offset: u64, finished: bool) -> Next {
        let (reading, len) = (self.command.opcode == io::READ, self.len as usize);
        let data = &mut self.data()[..len];
        if reading && finished {
            label_guard::reveal(offset, data);
        } else if !reading && !finished && label_guard::disguise(offset, data).is_err() {
            return Next::End(Status::ACCESS_DENIED);
        }
        if finished { Next::End(Status::SUCCESS) } else { Next::Drive }
    }

    /// Does one run's part of the blocks that are left. The drive always uses the start of the
    /// buffer, so a write goes from the front and a read from the back, and the data is moved along.
    fn piece(
        &mut self,
        space: &Space,
        export: &Export,
        lba: u64,
        blocks: u32,
        after_another: bool,
    ) -> Next {
        let (opcode, shift) = (self.command.opcode, space.base.block_shift);
        let (done, left) = (self.io.bytes as usize, (blocks as usize) << shift);
        match opcode {
            io::READ if after_another => self.data().copy_within(..done, left),
            io::WRITE if after_another => self.data().copy_within(done..done + left, 0),
            _ => {}
        }
        if blocks == 0 {
            return Next::End(Status::SUCCESS);
        }
        let end = lba + u64::from(blocks);
        let run = space.run(if opcode == io::READ { end - 1 } else { lba });
        let most = if opcode == io::WRITE_ZEROES {
            4096 << export.zeroes_limit >> shift
        } else {
            blocks.into()
        };
        let (from, to) = (lba.max(run.from), end.min(run.to).min(lba + most));
        let count = (to - from) as u32;
        self.job =
            Job::Pieces { lba: if opcode == io::READ { lba } else { to }, blocks: blocks - count };
        self.command.set_blocks(from.wrapping_add(run.shift), count);
        self.io.bytes = count << shift;
        Next::Drive
    }

    fn check_ranges(&mut self, space: &Space, export: &Export) -> Next {
        let len = ranges_len(&self.command) as usize;
        if !ranges(&self.data()[..len]).all(|range| space.holds(range.lba, range.blocks)) {
            return Next::End(Status::LBA_OUT_OF_RANGE);
        }
        // The other attributes are hints, which we may ignore.
        if self.command.cdw11 & io::DSM_DEALLOCATE == 0 {
            return Next::End(Status::SUCCESS);
        }
        self.data().copy_within(..len, HOST_RANGES_AT);
        self.deallocate(space, export, (len / RANGE_LEN) as u16, 0)
    }

    /// Deallocates what the host's `count` ranges have in the first stretch that they touch, looking no
    /// earlier than block `from`.
    fn deallocate(&mut self, space: &Space, export: &Export, count: u16, from: u64) -> Next {
        let (own, host) = self.data().split_at_mut(HOST_RANGES_AT);
        let host = &host[..usize::from(count) * RANGE_LEN];
        let within = |from: u64, to: u64| {
            let clip = move |range: DsmRange| {
                range.lba.max(from)..(range.lba + u64::from(range.blocks)).min(to)
            };
            ranges(host).map(clip).filter(|blocks| !blocks.is_empty())
        };
        let Some(first) = within(from, u64::MAX).map(|blocks| blocks.start).min() else {
            return Next::End(Status::SUCCESS);
        };
        let run = space.run(first);
        let end = run.to.min(first + u64::from(export.deallocate_blocks));
        let (mut written, mut covered) = (0, 0);
        for (blocks, entry) in within(first, end).zip(own.chunks_exact_mut(RANGE_LEN)) {
            let (lba, blocks) =
                (blocks.start.wrapping_add(run.shift), (blocks.end - blocks.start) as u32);
            entry.copy_from_slice(DsmRange { attributes: 0, blocks, lba }.as_bytes());
            (written, covered) = (written + 1, covered + u64::from(blocks));
        }
        self.job = Job::Deallocate { ranges: count, from: end };
        self.command.cdw10 = written - 1;
        self.io.bytes = (covered << space.base.block_shift).try_into().unwrap_or(u32::MAX);
        Next::Drive
    }
}
