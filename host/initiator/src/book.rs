//! The requests under way, and the order in which those that wait are sent.

use std::collections::VecDeque;
use std::time::Instant;

use gimbal_wire::{Command, Completion, LatencyHint, Status};
use slab::Slab;

use crate::{Reply, Request};

/// The commands that each lane may send in one round: the switch's own ratio. Strict priority would
/// starve a bulk writer for as long as readers fill the window.
const TURNS: [u8; 3] = [16, 4, 2];

/// Who waits for a reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Poll,
    Call,
    KeepAlive,
}

/// The part of a request's buffer that one command moves.
#[derive(Clone, Copy)]
pub struct Piece {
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
    withheld: bool,
}

/// The requests that have been submitted and not yet handed back.
#[derive(Default)]
pub struct Book {
    entries: Slab<Entry>,
    /// Those waiting for credit or room, most urgent lane first.
    lanes: [VecDeque<usize>; 3],
    /// What each lane has left of this round.
    turns: [u8; 3],
    pub replies: Vec<Reply>,
    pub call_reply: Option<Reply>,
    pub keep_alive_reply: Option<Reply>,
}

impl Book {
    pub fn open(&mut self, request: Request, owner: Owner) -> usize {
        let (submitted, completion) = (Instant::now(), Completion::default());
        let withheld = false;
        self.entries.insert(Entry {
            request,
            owner,
            submitted,
            cut: 0,
            holds: 1,
            completion,
            withheld,
        })
    }

    pub fn enqueue(&mut self, request: Request, owner: Owner) {
        let lane = match request.hint {
            LatencyHint::Low => 0,
            LatencyHint::None | LatencyHint::Normal => 1,
            LatencyHint::Idle => 2,
        };
        let key = self.open(request, owner);
        self.lanes[lane].push_back(key);
    }

    /// The next command to send of the lanes that are `open`, and its lane.
    pub fn next(
        &mut self,
        open: [bool; 3],
        max_bytes: u32,
        now: Instant,
    ) -> Option<((Command, Piece), usize)> {
        loop {
            let lane = self.take_turn(open)?;
            let key = self.lanes[lane][0];
            if !self.entries[key].request.is_allowed() {
                self.lanes[lane].pop_front();
                self.entries[key].withheld = true;
                let status_phase = Status::ABORTED.to_field();
                self.release(key, Completion { status_phase, ..Completion::default() }, now);
                continue;
            }
            let next = self.cut(key, max_bytes);
            let entry = &self.entries[key];
            if entry.cut as usize == entry.request.data.len() {
                self.lanes[lane].pop_front();
            }
            return Some((next, lane));
        }
    }

    /// The most urgent lane that has a request and a turn. A round ends when there is none.
    fn take_turn(&mut self, open: [bool; 3]) -> Option<usize> {
        let open = (0..TURNS.len()).filter(|&lane| open[lane]);
        let mut waiting = open.clone().filter(|&lane| !self.lanes[lane].is_empty());
        let lane = waiting.clone().find(|&lane| self.turns[lane] > 0).or_else(|| {
            // Not for those that cannot send, or the first of them would never run out of turns.
            open.for_each(|lane| self.turns[lane] = TURNS[lane]);
            waiting.next()
        })?;
        self.turns[lane] -= 1;
        Some(lane)
    }

    pub fn allows(&self, piece: Piece) -> bool {
        self.entries[piece.request].request.is_allowed()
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
        self.release(piece.request, completion, now);
    }

    fn release(&mut self, key: usize, completion: Completion, now: Instant) {
        let entry = &mut self.entries[key];
        if entry.completion.status().is_ok() {
            entry.completion = completion;
        }
        entry.holds -= 1;
        if entry.holds > 0 {
            return;
        }
        let Entry { request, owner, submitted, completion, withheld, .. } =
            self.entries.remove(key);
        let latency = now.saturating_duration_since(submitted);
        let reply = Reply { tag: request.tag, data: request.data, completion, latency, withheld };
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
