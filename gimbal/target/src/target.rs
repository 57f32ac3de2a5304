//! The target, and the way that a transport moves requests through it.

use crate::buffers::{Pool, Source};
use crate::cache::Stakes;
use crate::controller::Controllers;
use crate::orders::Unwritten;
use crate::queue::{ADMIN_DEPTH, Queues, Role};
use crate::request::{Flow, Job, Request, RequestId, Requests, Stage};
use crate::spaces::Spaces;
use crate::tenants::{Tenant, VISITORS};
use crate::{
    Buffer, Buffers, Directory, Ending, Export, Listing, QUEUE_DEPTH, QueueId, SMALL_BUFFER,
};
use alloc::{collections::VecDeque, sync::Arc, vec::Vec};
use gimbal_auth::{Failure, Random};
use gimbal_base::{Instant, List};
use gimbal_roster::{Counters, Roster, Use};
use gimbal_switch::{Limits, Switch};
use gimbal_wire::{Command, Completion, Nqn, Sgl, Status, fabrics, text};

/// The drive behind a target.
#[derive(Debug)]
pub struct Drive {
    /// What hosts see.
    pub export: Export,
    /// Commands that its IO queue takes at once.
    pub io_depth: u16,
    /// Commands that its admin queue takes at once.
    pub admin_depth: u16,
}

/// Something rare that an operator would want to know.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// A host got a controller for the drive.
    Connected(Nqn),
    /// A host's controller for the drive is gone.
    Left(Nqn, Ending),
    /// A host's Connect failed.
    Refused(Nqn, Status),
    /// One queue was closed.
    Dropped(Ending),
    /// A host failed to authenticate.
    Unproven(Nqn, Failure),
    /// A host was refused because there is no entropy to challenge it with.
    NoEntropy,
    /// The drive may have lost writes that had not been flushed.
    CacheLost,
}

/// A host sent more commands than a queue holds. The transport must end the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overrun;

/// A request whose data the transport is to ask the host for.
#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    /// The request.
    pub id: RequestId,
    /// The host's id for it.
    pub cid: u16,
    /// Bytes to ask for.
    pub len: u32,
}

/// What to send the host for a finished request.
#[derive(Debug)]
pub struct Reply<'a> {
    /// Goes first. It may be empty.
    pub data: &'a [u8],
    /// Goes last.
    pub completion: Completion,
}

/// What a valid command needs.
pub(crate) struct Plan {
    pub job: Job,
    pub flow: Flow,
    pub len: u32,
    pub source: Source,
}

/// Everything behind one listening port.
pub struct Target<B> {
    pub(crate) now: Instant,
    pub(crate) requests: Requests<B>,
    pub(crate) queues: Queues<B>,
    /// Indexed by [`Source`].
    pub(crate) pools: [Pool<B>; 2],
    pub(crate) switch: Switch,
    pub(crate) export: Option<Export>,
    pub(crate) spaces: Spaces,
    pub(crate) credits: bool,
    /// Free places in the drive's admin queue, and the requests past the switch that wait for one.
    pub(crate) admin_room: u16,
    pub(crate) admin_backlog: List,
    pub(crate) controllers: Controllers,
    pub(crate) tenants: Vec<Tenant>,
    /// The counters of tenants whose ids have gone to others, and how often that has happened.
    pub(crate) departed: Counters,
    pub(crate) turnover: u64,
    pub(crate) directory: Arc<Directory>,
    pub(crate) roster: Arc<Roster>,
    /// Counts rosters.
    pub(crate) generation: u64,
    /// Commands at the drive that the roster no longer allows.
    pub(crate) revoked_in_drive: u32,
    /// The changes that ended before this time are durable.
    pub(crate) flushed: Instant,
    /// When the drive last may have lost some of the target's own.
    pub(crate) lost_own: Option<Instant>,
    pub(crate) stakes: Stakes,
    pub(crate) random: Option<Random>,
    /// The handshakes that wait for arithmetic, oldest first.
    pub(crate) computing: VecDeque<RequestId>,
    pub(crate) unwritten: Unwritten,
    /// Some controller may have a management request; and how many there have been.
    pub(crate) requests_waiting: bool,
    pub(crate) tickets: u64,
    pub(crate) address: [u8; 256],
    notices: heapless::Deque<Notice, 8>,
}

impl<B: Buffer> Target<B> {
    /// Heap that a target reserves for each queue, with room to spare.
    pub const HEAP_PER_QUEUE: usize = QUEUE_DEPTH as usize * (size_of::<Request<B>>() + 64) + 8192;

    /// A target for `drive`, or without one for discovery and management. It admits nobody until it
    /// is [given a roster](Self::set_roster), and without `random` nobody who has a secret.
    pub fn new(
        directory: Arc<Directory>,
        drive: Option<Drive>,
        buffers: Buffers<B>,
        random: Option<Random>,
        now: Instant,
    ) -> Self {
        let queues = buffers.private.len();
        let requests = queues * usize::from(QUEUE_DEPTH);
        let limits = Limits {
            tenants: VISITORS.0,
            ios: requests as u32,
            drive_depth: drive.as_ref().map_or(1, |drive| drive.io_depth),
        };
        let tenants = Tenant::table();
        let shares = tenants.len();
        Self {
            now,
            requests: Requests::with_capacity(requests),
            queues: Queues::new(buffers.private),
            pools: [Pool::new(buffers.small, shares), Pool::new(buffers.large, shares)],
            switch: Switch::new(&directory.switch, limits, now),
            admin_room: drive.as_ref().map_or(0, |drive| drive.admin_depth),
            admin_backlog: List::new(),
            spaces: drive
                .as_ref()
                .map(|drive| Spaces::new(&drive.export, &Use::Withheld))
                .unwrap_or_default(),
            export: drive.map(|drive| drive.export),
            credits: directory.credits,
            controllers: Controllers::new(queues),
            tenants,
            departed: Counters::default(),
            turnover: 0,
            directory,
            roster: Arc::default(),
            generation: 0,
            revoked_in_drive: 0,
            flushed: now,
            lost_own: None,
            stakes: Stakes::with_capacity(queues),
            random,
            computing: VecDeque::with_capacity(queues),
            unwritten: Unwritten::new(),
            requests_waiting: false,
            tickets: 0,
            address: [b' '; 256],
            notices: heapless::Deque::new(),
        }
    }

    /// Sets the time that all calls from now on go by.
    #[inline]
    pub fn set_time(&mut self, now: Instant) {
        self.now = now;
    }

    /// Sets the address that discovery entries give.
    pub fn advertise(&mut self, address: &str) {
        self.address = text::padded(address.as_bytes(), b' ');
    }

    /// The oldest notice not yet taken. Past a few, new ones are dropped.
    #[inline]
    pub fn next_notice(&mut self) -> Option<Notice> {
        self.notices.pop_front()
    }

    /// How many small and large buffers are free.
    pub fn free_buffers(&self) -> [usize; 2] {
        self.pools.each_ref().map(Pool::free)
    }

    /// Takes a command whose capsule has `in_capsule` bytes of data. If it returns a request, those
    /// bytes belong in its [`buffer`](Self::buffer); otherwise the transport discards them.
    #[inline]
    pub fn receive(
        &mut self,
        id: QueueId,
        command: &Command,
        in_capsule: u32,
    ) -> Result<Option<RequestId>, Overrun> {
        let queue = &mut self.queues[id];
        if queue.outstanding >= if queue.qid == 0 { ADMIN_DEPTH } else { QUEUE_DEPTH } {
            return Err(Overrun);
        }
        queue.outstanding += 1;
        queue.heard = true;
        queue.head = if queue.head == queue.last_entry { 0 } else { queue.head + 1 };
        let role = queue.role;
        let request = self.requests.insert(id, queue.tenant, command, self.now);
        queue.live.push_back(&mut self.requests.all, request.0);

        let plan = match role {
            _ if command.flags & Command::FUSED != 0 => Err(Status::INVALID_FIELD),
            Role::Io(_) if command.opcode != fabrics::OPCODE => {
                self.plan_io(request, command, in_capsule)
            }
            Role::System => self.plan_order(request, command),
            _ => self.plan_admin(request, command, in_capsule),
        };
        match plan {
            Ok(Plan { job, flow, len, source }) => {
                let entry = &mut self.requests[request];
                (entry.job, entry.flow, entry.len, entry.source) = (job, flow, len, source);
                if flow == Flow::None {
                    self.start(request)
                } else {
                    self.acquire(request)
                }
                Ok((flow == Flow::InCapsule).then_some(request))
            }
            Err(status) => {
                self.finish(request, status);
                Ok(None)
            }
        }
    }

    /// Where a request's data goes. Until there is room it is `None`, and the queue is signalled
    /// when that changes.
    #[inline]
    pub fn buffer(&mut self, id: RequestId) -> Option<&mut [u8]> {
        self.requests[id].buffer.as_deref_mut()
    }

    /// The next request on this queue whose data is to be fetched.
    #[inline]
    pub fn next_wanted(&mut self, queue: QueueId) -> Option<Wanted> {
        let id = RequestId(self.queues[queue].needs_data.pop_front(&mut self.requests.all)?);
        let request = &mut self.requests[id];
        request.stage = Stage::Receiving;
        Some(Wanted { id, cid: request.cid, len: request.len })
    }

    /// All of a request's data is in its buffer. Unless it is `intact`, the request fails.
    #[inline]
    pub fn data_arrived(&mut self, id: RequestId, intact: bool) {
        self.queues[self.requests[id].queue].inbound -= 1;
        if intact { self.start(id) } else { self.finish(id, Status::TRANSIENT_TRANSPORT) }
    }

    /// Whether a queue has a reply to send, data to ask for or a host to challenge.
    #[inline]
    pub fn has_output(&self, queue: QueueId) -> bool {
        let queue = &self.queues[queue];
        !queue.replies.is_empty() || !queue.needs_data.is_empty() || !queue.parked.is_empty()
    }

    /// A queue's oldest reply. It stays the oldest until it is [retired](Self::retire).
    #[inline]
    pub fn reply(&self, queue: QueueId) -> Option<Reply<'_>> {
        let queue = &self.queues[queue];
        let request = &self.requests[RequestId(queue.replies.front()?)];
        let completion = Completion {
            result: request.result,
            sq_head: queue.head,
            sq_id: queue.qid,
            cid: request.cid,
            status_phase: request.status.to_field(),
        };
        Some(Reply { data: request.reply_data(), completion })
    }

    /// The transport has no more need of a queue's oldest reply.
    #[inline]
    pub fn retire(&mut self, queue: QueueId) {
        let queue = &mut self.queues[queue];

        if let Some(index) = queue.replies.pop_front(&mut self.requests.all) {
            self.remove(RequestId(index));
        }
    }

    /// Runs a request that has all it needs.
    #[inline(always)]
    pub(crate) fn start(&mut self, id: RequestId) {
        match self.requests[id].job {
            Job::Forward | Job::Smart { .. } => self.schedule(id),
            Job::Admin => self.run_admin(id),
            _ => self.step(id, None),
        }
    }

    /// Queues a request's reply. It must be waiting nowhere.
    #[inline]
    pub(crate) fn finish(&mut self, id: RequestId, status: Status) {
        let request = &mut self.requests[id];
        (request.status, request.stage, request.since) = (status, Stage::Done, self.now);
        let queue = request.queue;
        self.queues[queue].replies.push_back(&mut self.requests.all, id.0);
        self.queues.signal(queue);
    }

    /// The drive's place in the directory.
    pub(crate) fn listing(&self) -> Option<&Listing> {
        let export = self.export.as_ref()?;
        self.directory.listings.iter().find(|listing| listing.nqn == export.nqn)
    }

    pub(crate) fn notify(&mut self, notice: Notice) {
        let _ = self.notices.push_back(notice);
    }
}

/// Checks the descriptor of a command that moves `len` bytes to the host.
#[inline]
pub(crate) fn to_host(command: &Command, in_capsule: u32, len: u32) -> Result<Flow, Status> {
    let sgl = command.sgl();
    if sgl.kind != Sgl::TRANSPORT {
        return Err(Status::SGL_TYPE);
    }
    if sgl.len != len || in_capsule != 0 {
        return Err(Status::SGL_LENGTH);
    }
    Ok(Flow::ToHost)
}

/// Checks the descriptor of a command that moves `len` bytes from the host.
#[inline]
pub(crate) fn from_host(command: &Command, in_capsule: u32, len: u32) -> Result<Flow, Status> {
    let sgl = command.sgl();
    match sgl.kind {
        Sgl::IN_CAPSULE if sgl.address != 0 => Err(Status::SGL_OFFSET),
        Sgl::IN_CAPSULE if sgl.len == len && in_capsule == len && len <= SMALL_BUFFER => {
            Ok(Flow::InCapsule)
        }
        Sgl::TRANSPORT if sgl.len == len && in_capsule == 0 => Ok(Flow::OnRequest),
        Sgl::IN_CAPSULE | Sgl::TRANSPORT => Err(Status::SGL_LENGTH),
        _ => Err(Status::SGL_TYPE),
    }
}

/// Checks the descriptor of a command that moves nothing.
pub(crate) fn no_data(command: &Command, in_capsule: u32, job: Job) -> Result<Plan, Status> {
    if command.sgl().len != 0 || in_capsule != 0 {
        return Err(Status::SGL_LENGTH);
    }
    Ok(Plan { job, flow: Flow::None, len: 0, source: Source::Private })
}
