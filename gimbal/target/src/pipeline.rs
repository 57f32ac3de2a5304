//! The way to the drive and back. Every command that reaches the drive passes the switch.

use crate::fence::Doubt;
use crate::queue::Role;
use crate::request::{Flow, Job, RequestId, Stage};
use crate::{Buffer, Target, io::ranges_len, tenants::Tenant};
use gimbal_base::Instant;
use gimbal_switch::{IoId, Kind};
use gimbal_wire::{Command, QueueKind, Status, io, log::SMART_LEN};

/// A command for the drive.
#[derive(Debug)]
pub struct Submission<'a, B> {
    /// Which of the drive's queues takes it.
    pub queue: QueueKind,
    /// To be given back to [`Target::completed`].
    pub id: RequestId,
    /// All but its id and data pointer.
    pub command: &'a Command,
    /// Its data. It comes back with the result.
    pub buffer: Option<B>,
    /// Bytes that the drive moves.
    pub len: u32,
}

impl<B: Buffer> Target<B> {
    /// Sends a request on its way to the drive for the first time.
    #[inline]
    pub(crate) fn schedule(&mut self, id: RequestId) {
        let request = &self.requests[id];
        if request.io.kind != Kind::Read && self.queues[request.queue].doubt != Doubt::None {
            return self.park(id);
        }
        self.enqueue(id);
    }

    #[inline]
    pub(crate) fn enqueue(&mut self, id: RequestId) {
        let request = &mut self.requests[id];
        request.stage = Stage::Scheduled;
        self.switch.enqueue_since(IoId(id.0), request.io, request.arrived, self.now);
    }

    /// The next command that the switch lets through. It keeps within the drive's queue depths.
    #[inline]
    pub fn next_submission(&mut self) -> Option<Submission<'_, B>> {
        let (id, queue, len) = loop {
            if !self.admin_backlog.is_empty() && self.admin_room != 0 {
                self.admin_room -= 1;
                let index = self.admin_backlog.pop_front(&mut self.requests.all)?;
                break (RequestId(index), QueueKind::Admin, SMART_LEN);
            }
            let id = RequestId(self.switch.dispatch(self.now)?.0);
            let request = &mut self.requests[id];
            (request.stage, request.since) = (Stage::InDrive, self.now);
            match request.job {
                Job::Smart { .. } => self.admin_backlog.push_back(&mut self.requests.all, id.0),
                Job::Deallocate { .. } => break (id, QueueKind::Io, ranges_len(&request.command)),
                Job::Pieces { .. } if request.len != 0 => {
                    break (id, QueueKind::Io, request.io.bytes);
                }
                _ => break (id, QueueKind::Io, request.len),
            }
        };
        let request = &mut self.requests[id];
        Some(Submission {
            queue,
            id,
            buffer: request.buffer.take(),
            command: &request.command,
            len,
        })
    }

    /// When [`Self::next_submission`] may have something although nothing else has happened.
    #[inline]
    pub fn wake_at(&self) -> Instant {
        self.switch.wake_at()
    }

    /// The drive has finished a submission. One that failed may have lost its buffer.
    #[inline]
    pub fn completed(&mut self, id: RequestId, status: Status, buffer: Option<B>) {
        let credit = self.switch.complete(IoId(id.0), status.is_ok(), self.now);
        let request = &mut self.requests[id];
        request.buffer = buffer;
        let Tenant { counters, changed, .. } = &mut self.tenants[usize::from(request.tenant().0)];
        let (tally, bytes) = match request.io.kind {
            Kind::Read => (&mut counters.read, request.io.bytes),
            Kind::Write => {
                if request.command.cdw12 & io::FUA == 0 {
                    *changed = Some(self.now);
                }
                (&mut counters.write, request.io.bytes)
            }
            Kind::WriteZeroes | Kind::Deallocate => {
                *changed = Some(self.now);
                (&mut counters.other, 0)
            }
            _ => (&mut counters.other, 0),
        };
        tally.record(bytes, request.since - request.arrived, self.now - request.since);
        let role = self.queues[request.queue].role;
        if !status.is_ok() {
            counters.errors += 1;
            if request.buffer.is_none() && request.flow != Flow::None {
                self.write_off(id);
            }
        } else if self.credits && matches!(role, Role::Io(_)) {
            request.result = u64::from(credit.0) << 32;
        }
        if matches!(self.requests[id].job, Job::Forward) && role != Role::Closed {
            return self.finish(id, status.forwarded());
        }
        self.completed_other(id, status.forwarded());
    }

    #[inline(never)]
    fn completed_other(&mut self, id: RequestId, status: Status) {
        let request = &mut self.requests[id];
        self.admin_room += u16::from(matches!(request.job, Job::Smart { .. }));
        self.revoked_in_drive -= u32::from(request.job == Job::Revoked);
        request.arrived = self.now;
        let (queue, tenant) = (request.queue, request.tenant());
        if request.io.kind == Kind::Flush && status.is_ok() {
            self.note_flush(id);
        }
        if self.queues[queue].role != Role::Closed {
            return self.step(id, Some(status));
        }
        self.tenants[usize::from(tenant.0)].orphans -= 1;
        self.remove(id);
        self.queues.signal(queue);
    }
}
