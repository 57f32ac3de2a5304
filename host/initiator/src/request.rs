//! Requests, their replies, and the book of those under way.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use gimbal_wire::{Command, Completion, LatencyHint, Status, fabrics, io};
use slab::Slab;

use crate::Error;

/// A range of blocks that a controller offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Namespace {
    /// Its id on this controller.
    pub id: u32,
    /// The size of a block.
    pub block_bytes: u32,
    /// The size of the whole.
    pub bytes: u64,
}

/// One IO and its buffer.
#[derive(Debug)]
pub struct Request {
    tag: u64,
    command: Command,
    data: Vec<u8>,
    /// Known for a read or write, which may be split at any block.
    block_bytes: Option<u32>,
}

/// How a [`Request`] ended.
#[derive(Debug)]
pub struct Reply {
    /// The request's tag.
    pub tag: u64,
    /// The request's buffer. After a successful read it holds the data.
    pub data: Vec<u8>,
    /// The completion. For a split request it is the first that failed, or else the last.
    pub completion: Completion,
    /// The time since it was submitted, including any wait for credit.
    pub latency: Duration,
}

impl Reply {
    /// The completion's status.
    pub fn status(&self) -> Status {
        self.completion.status()
    }

    /// The reply, or [`Error::Refused`] in the name of `command`.
    pub fn check(self, command: &'static str) -> Result<Self, Error> {
        match self.status() {
            status if status.is_ok() => Ok(self),
            status => Err(Error::Refused { command, status }),
        }
    }
}

impl Request {
    /// Fills `buffer` from byte `offset`. Both must be whole blocks, inside the namespace.
    pub fn read(namespace: &Namespace, offset: u64, buffer: Vec<u8>) -> Result<Self, Error> {
        Self::blocks(io::READ, namespace, offset, buffer)
    }

    /// Writes `data` at byte `offset`. Both must be whole blocks, inside the namespace.
    pub fn write(namespace: &Namespace, offset: u64, data: Vec<u8>) -> Result<Self, Error> {
        Self::blocks(io::WRITE, namespace, offset, data)
    }

    /// Makes durable the writes that have already been answered.
    pub fn flush(namespace: &Namespace) -> Self {
        Self {
            tag: 0,
            command: Command::new(io::FLUSH, namespace.id),
            data: Vec::new(),
            block_bytes: None,
        }
    }

    /// Any command, sent unchecked and unsplit but for its id and data pointer. Bit 0 of the
    /// opcode says whether `data` is sent; otherwise the target must fill it.
    pub fn raw(command: Command, data: Vec<u8>) -> Result<Self, Error> {
        if data.len() > i32::MAX as usize {
            return Err(Error::Request("an IO must be smaller than 2 GiB"));
        }
        Ok(Self { tag: 0, command, data, block_bytes: None })
    }

    fn blocks(opcode: u8, ns: &Namespace, offset: u64, data: Vec<u8>) -> Result<Self, Error> {
        let (block, len) = (u64::from(ns.block_bytes), data.len() as u64);
        if len == 0 || !len.is_multiple_of(block) || !offset.is_multiple_of(block) {
            return Err(Error::Request("an IO must cover one or more whole blocks"));
        }
        if offset.checked_add(len).is_none_or(|end| end > ns.bytes) {
            return Err(Error::Request("an IO must lie inside its namespace"));
        }
        let request = Self::raw(Command::blocks(opcode, ns.id, offset / block, 1), data)?;
        Ok(Self { block_bytes: Some(ns.block_bytes), ..request })
    }

    /// Sets the number that the reply echoes.
    #[must_use]
    pub fn tag(self, tag: u64) -> Self {
        Self { tag, ..self }
    }

    /// Sets the priority of a read or write among this tenant's. It orders requests at the target,
    /// and strictly while they wait here for credit.
    #[must_use]
    pub fn priority(mut self, hint: LatencyHint) -> Self {
        self.command.set_latency_hint(hint);
        self
    }

    /// Makes a write durable before its reply (force unit access).
    #[must_use]
    pub fn durable(mut self) -> Self {
        self.command.cdw12 |= io::FUA;
        self
    }
}

/// Who waits for a reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    Poll,
    Call,
    KeepAlive,
}

/// The part of a request's buffer that one command moves.
#[derive(Clone, Copy)]
pub(crate) struct Piece {
    request: usize,
    start: u32,
    pub len: u32,
}

struct Entry {
    request: Request,
    owner: Owner,
    submitted: Instant,
    /// Bytes given to pieces so far.
    cut: u32,
    /// Pieces in flight, and one more while there is some left to cut.
    holds: u32,
    completion: Completion,
}

/// The requests that have been submitted and not yet handed back.
#[derive(Default)]
pub(crate) struct Book {
    entries: Slab<Entry>,
    /// Those waiting for credit or room, most urgent lane first.
    lanes: [VecDeque<usize>; 3],
    pub replies: Vec<Reply>,
    pub call_reply: Option<Reply>,
    pub keep_alive_reply: Option<Reply>,
}

impl Book {
    pub fn open(&mut self, request: Request, owner: Owner) -> usize {
        let (submitted, completion) = (Instant::now(), Completion::default());
        self.entries.insert(Entry { request, owner, submitted, cut: 0, holds: 1, completion })
    }

    pub fn enqueue(&mut self, request: Request, owner: Owner) {
        let lane = match request.command.latency_hint() {
            LatencyHint::Low => 0,
            LatencyHint::None | LatencyHint::Normal => 1,
            LatencyHint::Idle => 2,
        };
        let key = self.open(request, owner);
        self.lanes[lane].push_back(key);
    }

    /// The next command of the most urgent waiting request.
    pub fn next(&mut self, max_bytes: u32) -> Option<(Command, Piece)> {
        let (lane, key) = (0..).zip(&self.lanes).find_map(|(n, lane)| Some((n, *lane.front()?)))?;
        let next = self.cut(key, max_bytes);
        let entry = &self.entries[key];
        if entry.cut as usize == entry.request.data.len() {
            self.lanes[lane].pop_front();
        }
        Some(next)
    }

    pub fn cut(&mut self, key: usize, max_bytes: u32) -> (Command, Piece) {
        let entry = &mut self.entries[key];
        let left = entry.request.data.len() as u32 - entry.cut;
        let (mut command, mut len) = (entry.request.command, left);
        if let Some(block) = entry.request.block_bytes {
            let blocks = (left.min(max_bytes) / block).max(1);
            let lba = command.lba() + u64::from(entry.cut / block);
            let range = Command::blocks(command.opcode, command.nsid, lba, blocks);
            command = Command { cdw12: command.cdw12 | range.cdw12, cdw13: command.cdw13, ..range };
            len = blocks * block;
        }
        let piece = Piece { request: key, start: entry.cut, len };
        entry.cut += len;
        entry.holds += u32::from(len < left);
        (command, piece)
    }

    pub fn data(&mut self, piece: Piece) -> &mut [u8] {
        &mut self.entries[piece.request].request.data[piece.start as usize..][..piece.len as usize]
    }

    pub fn complete(&mut self, piece: Piece, completion: Completion, now: Instant) {
        let entry = &mut self.entries[piece.request];
        if entry.completion.status().is_ok() {
            entry.completion = completion;
        }
        entry.holds -= 1;
        if entry.holds > 0 {
            return;
        }
        let Entry { request, owner, submitted, completion, .. } =
            self.entries.remove(piece.request);
        let latency = now.saturating_duration_since(submitted);
        let reply = Reply { tag: request.tag, data: request.data, completion, latency };
        match owner {
            Owner::Poll => self.replies.push(reply),
            Owner::Call => self.call_reply = Some(reply),
            Owner::KeepAlive => self.keep_alive_reply = Some(reply),
        }
    }

    pub fn into_unanswered(self) -> Vec<Request> {
        let submitted = self.entries.into_iter().filter(|(_, entry)| entry.owner == Owner::Poll);
        submitted.map(|(_, entry)| entry.request).collect()
    }
}

/// Whether the command's data goes to the controller.
pub(crate) fn sends_data(command: &Command) -> bool {
    let code = if command.opcode == fabrics::OPCODE { command.nsid as u8 } else { command.opcode };
    code & 1 != 0
}
