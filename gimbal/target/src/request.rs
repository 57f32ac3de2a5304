//! A command, from its arrival until its reply has been sent.

use crate::{Buffer, buffers::Source, queue::QueueId};
use alloc::vec::Vec;
use core::ops::{Index, IndexMut};
use gimbal_base::{Instant, Link, Linked, List};
use gimbal_switch::{Io, Kind, Priority, TenantId};
use gimbal_wire::{Command, Status};

/// Names a request until it is retired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestId(pub u32);

/// The lane of the list that holds all of a queue's requests. Lane 0 is for where a request waits.
pub(crate) const SIBLINGS: usize = 1;

/// Where a request is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// In a list of those that wait for a buffer.
    NeedsBuffer,
    /// In its queue's list of those whose data the transport is to ask for.
    NeedsData,
    /// The transport is filling its buffer.
    Receiving,
    /// In its queue's list of those that wait for proof of their host.
    Parked,
    /// Queued in the switch.
    Scheduled,
    /// Past the switch. It cannot be taken back.
    InDrive,
    /// An Asynchronous Event Request with nothing to report.
    AwaitsEvent,
    /// An Authentication Receive whose answer is being worked out.
    Computing,
    /// In its queue's list of replies.
    Done,
}

/// Which way a request's data goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    None,
    ToHost,
    InCapsule,
    /// From the host, once it is asked.
    OnRequest,
}

/// What is left to do once a request has its buffer and data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Job {
    /// Run `command` as an admin or fabrics command.
    Admin,
    /// Send `command` to the drive as it is.
    Forward,
    /// Likewise, but its data, from this byte of the drive, passes the label guard.
    Guarded { offset: u64 },
    /// Read, write or zero these blocks of the namespace, a run at a time.
    Pieces { lba: u64, blocks: u32 },
    /// Check the ranges that have arrived, and then deallocate them.
    CheckRanges,
    /// Deallocate what this many ranges have from this block on, a run at a time.
    Deallocate { ranges: u16, from: u64 },
    /// Flush the drive's namespaces after that of `command`, up to `last`. For a shutdown, tell the
    /// controller afterwards.
    Flush { last: u32, shutdown: bool },
    /// Fail: the namespace has been taken away.
    Revoked,
    /// Read the drive's SMART log, and return it from this offset.
    Smart { offset: u16 },
}

#[derive(Debug)]
pub(crate) struct Request<B> {
    /// The host's command while the job is [`Job::Admin`], and otherwise the drive's.
    pub command: Command,
    /// Absent before it is granted, and while the drive has it.
    pub buffer: Option<B>,
    pub result: u64,
    /// When it came, or when the drive ended its last step.
    pub arrived: Instant,
    /// Since when it has been waiting for the drive, or for the host.
    pub since: Instant,
    /// The namespace that the host named.
    pub nsid: u32,
    /// What the switch charges, and to whom.
    pub io: Io,
    /// Bytes that move between the host and the buffer.
    pub len: u32,
    pub queue: QueueId,
    pub cid: u16,
    pub status: Status,
    pub stage: Stage,
    pub flow: Flow,
    pub job: Job,
    pub source: Source,
    /// A newer controller of its host is not ready until it has ended.
    pub is_awaited: bool,
    pub links: [Link; 2],
}

impl<B> Request<B> {
    #[inline]
    pub fn tenant(&self) -> TenantId {
        self.io.tenant
    }
}

impl<B: Buffer> Request<B> {
    /// What goes to the host before the completion.
    #[inline]
    pub fn reply_data(&self) -> &[u8] {
        match &self.buffer {
            Some(buffer) if self.flow == Flow::ToHost && self.status.is_ok() => {
                &buffer[..self.len as usize]
            }
            _ => &[],
        }
    }
}

impl<B, const LANE: usize> Linked<LANE> for Request<B> {
    #[inline]
    fn link(&mut self) -> &mut Link {
        &mut self.links[LANE]
    }
}

/// Every request. Room for the most there can be is reserved at the start but touched only as it
/// is needed, and the slot freed last is used first, so a light load stays in the cache.
#[derive(Debug)]
pub(crate) struct Requests<B> {
    pub all: Vec<Request<B>>,
    free: List,
}

impl<B> Requests<B> {
    pub fn with_capacity(capacity: usize) -> Self {
        Self { all: Vec::with_capacity(capacity), free: List::new() }
    }

    /// Makes a request that has only just arrived, and so has no plan yet. The caller keeps within
    /// the capacity, by bounding each queue.
    #[inline(always)]
    pub fn insert(
        &mut self,
        queue: QueueId,
        tenant: TenantId,
        host: &Command,
        now: Instant,
    ) -> RequestId {
        let index = self.free.pop_front(&mut self.all).unwrap_or_else(|| self.grow());
        let request = &mut self.all[index as usize];
        (request.queue, request.cid, request.nsid, request.arrived) =
            (queue, host.cid, host.nsid, now);
        request.io = Io { tenant, kind: Kind::Admin, bytes: 0, priority: Priority::Normal };
        (request.result, request.stage, request.flow) = (0, Stage::NeedsBuffer, Flow::None);
        request.is_awaited = false;
        RequestId(index)
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.all.push(Request {
            command: Command::default(),
            buffer: None,
            result: 0,
            arrived: Instant::ZERO,
            since: Instant::ZERO,
            nsid: 0,
            io: Io { tenant: TenantId(0), kind: Kind::Admin, bytes: 0, priority: Priority::Normal },
            len: 0,
            queue: QueueId(0),
            cid: 0,
            status: Status::SUCCESS,
            stage: Stage::Done,
            flow: Flow::None,
            job: Job::Admin,
            source: Source::Private,
            is_awaited: false,
            links: [Link::default(); 2],
        });
        self.all.len() as u32 - 1
    }

    #[inline]
    pub fn remove(&mut self, id: RequestId) {
        self.free.push_front(&mut self.all, id.0);
    }
}

impl<B> Index<RequestId> for Requests<B> {
    type Output = Request<B>;

    #[inline]
    fn index(&self, id: RequestId) -> &Request<B> {
        &self.all[id.0 as usize]
    }
}

impl<B> IndexMut<RequestId> for Requests<B> {
    #[inline]
    fn index_mut(&mut self, id: RequestId) -> &mut Request<B> {
        &mut self.all[id.0 as usize]
    }
}
