//! Reads from files: buffered pages over extents over zeros, with read-ahead.
//!
//! Nothing is held while a read is in flight, so its blocks may be freed and reused meanwhile. They
//! then fail their checksums, and the read starts again.

use std::collections::BTreeMap;
use std::ops::{Deref, Range};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;

use crate::engine::Engine;
use crate::extent::{Key, Piece};
use crate::fetch::Fetch;
use crate::layout::{BLOCK, BLOCK_BYTES, DriveSet, MIB};
use crate::spares::Lent;
use crate::{Error, Inode, Priority, Result};

/// Reads are cut at multiples of this in the file, so that a long one uses both copies.
pub const CHUNK_BLOCKS: u64 = MIB / 4;
/// All files together have at most this many chunks read ahead.
const AHEAD_CHUNKS: usize = 128;
/// No more is read ahead while this many of its commands are unanswered. A chunk that nobody came
/// for makes way for another, but its command cannot be taken back.
const AHEAD_COMMANDS: u64 = AHEAD_CHUNKS as u64;
/// One file has at most this many chunks.
const WINDOW_CHUNKS: u64 = 16;
pub const WINDOW_BYTES: u64 = WINDOW_CHUNKS * CHUNK_BLOCKS * BLOCK_BYTES;

/// The bytes that a read gave.
#[derive(Clone, Debug, Default)]
pub struct Data {
    parts: Vec<(Arc<Lent>, Range<usize>)>,
    joined: OnceLock<Vec<u8>>,
}

impl Data {
    /// The bytes in order, as the drives gave them. Using them as one slice may take a copy.
    pub fn parts(&self) -> impl Iterator<Item = &[u8]> {
        self.parts.iter().map(|(buffer, range)| &buffer.0[range.clone()])
    }
}

impl Deref for Data {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.parts[..] {
            [(buffer, range)] => &buffer.0[range.clone()],
            _ => self.joined.get_or_init(|| Vec::from_iter(self.parts()).concat()),
        }
    }
}

/// A fetch that several reads may wait for.
struct Chunk {
    piece: Piece,
    fetch: Mutex<Option<Fetch>>,
    outcome: OnceLock<Result<Arc<Lent>, DriveSet>>,
    unread_bytes: AtomicU64,
}

/// The chunks that have been read ahead, each with its turn. One is used only while the file maps
/// the same blob there, so none is ever out of date.
#[derive(Default)]
pub struct Ahead {
    chunks: BTreeMap<Key, (u64, Arc<Chunk>)>,
    turn: u64,
}

impl Ahead {
    fn find(&self, inode: Inode, piece: &Piece) -> Option<Arc<Chunk>> {
        let (_, (_, chunk)) = self.chunks.range((inode, 0)..=(inode, piece.block)).next_back()?;
        chunk.piece.covers(piece).then(|| chunk.clone())
    }

    fn add(&mut self, inode: Inode, chunk: Arc<Chunk>) {
        if self.chunks.len() >= AHEAD_CHUNKS {
            let oldest = self.chunks.iter().min_by_key(|(_, (turn, _))| turn).map(|(&key, _)| key);
            oldest.map(|key| self.chunks.remove(&key));
        }
        self.turn += 1;
        self.chunks.insert((inode, chunk.piece.block), (self.turn, chunk));
    }

    /// How many chunks a file may ask for, leaving a share for each of the others.
    fn share(&self, inode: Inode) -> usize {
        let recent =
            self.chunks.iter().filter(|(_, (turn, _))| self.turn - turn < AHEAD_CHUNKS as u64);
        let mut others: Vec<_> = recent.map(|(key, _)| key.0).filter(|&o| o != inode).collect();
        others.dedup();
        (AHEAD_CHUNKS / 2 / (others.len() + 1)).clamp(2, WINDOW_CHUNKS as usize)
    }
}

/// Where the bytes of a read are.
#[derive(Default)]
struct Plan {
    bytes: Range<u64>,
    pages: Vec<(u64, Arc<Vec<u8>>)>,
    pieces: Vec<Piece>,
}

fn chunks(piece: Piece) -> impl Iterator<Item = Piece> {
    let starts =
        (piece.block / CHUNK_BLOCKS * CHUNK_BLOCKS..piece.end()).step_by(CHUNK_BLOCKS as usize);
    starts.filter_map(move |start| piece.within(start..start + CHUNK_BLOCKS))
}

impl Engine {
    fn plan(&self, inode: Inode, offset: u64, length: usize) -> Result<Plan> {
        let mut state = self.lock()?;
        let end = offset.saturating_add(length as u64).min(state.tree.file(inode)?.size);
        if end <= offset {
            return Ok(Plan::default());
        }
        let blocks = offset / BLOCK_BYTES..end.div_ceil(BLOCK_BYTES);
        let pages = state.tree.buffers.within(inode, blocks.clone());
        let pages: Vec<_> = pages.map(|(block, page)| (block, page.data.clone())).collect();
        let (mut pieces, mut from) = (Vec::new(), blocks.start);
        for to in pages.iter().map(|&(block, _)| block).chain([blocks.end]) {
            pieces.extend(state.tree.extents.within(inode, from..to).flat_map(chunks));
            from = to + 1;
        }
        Ok(Plan { bytes: offset..end, pages, pieces })
    }

    fn start_chunk(
        &self,
        inode: Inode,
        piece: Piece,
        priority: Priority,
        with_table: bool,
    ) -> Arc<Chunk> {
        let fetch = Mutex::new(Some(self.start_fetch(inode, piece, priority, with_table)));
        let unread_bytes = u64::from(piece.extent.bytes).into();
        Arc::new(Chunk { piece, fetch, outcome: OnceLock::new(), unread_bytes })
    }

    /// Starts to read `bytes` of a file, and says how far it got.
    pub fn read_ahead(&self, inode: Inode, reader: u64, bytes: Range<u64>) -> u64 {
        let share = self.ahead.lock().share(inode);
        let limit = reader / BLOCK_BYTES + share as u64 * CHUNK_BLOCKS;
        let end = (bytes.end / BLOCK_BYTES).min(limit) / CHUNK_BLOCKS * CHUNK_BLOCKS;
        let state = self.state.lock();
        let pieces = state.tree.extents.within(inode, bytes.start / BLOCK_BYTES..end);
        let pieces: Vec<_> = pieces.flat_map(chunks).take(share).collect();
        drop(state);
        let reached = pieces.last().filter(|_| pieces.len() == share).map_or(end, Piece::end);
        for piece in pieces {
            if self.ahead.lock().find(inode, &piece).is_none() {
                if self.members.reading_ahead() >= AHEAD_COMMANDS {
                    return bytes.start.max(piece.block * BLOCK_BYTES);
                }
                let chunk =
                    self.start_chunk(inode, piece, Priority::Normal, piece.extent.skip == 0);
                self.ahead.lock().add(inode, chunk);
            }
        }
        bytes.start.max(reached * BLOCK_BYTES)
    }

    /// Reads from a file. `meanwhile` is called once the first commands are on their way.
    pub fn read(
        &self,
        inode: Inode,
        offset: u64,
        length: usize,
        meanwhile: impl FnOnce(),
    ) -> Result<Data> {
        let (since, mut meanwhile) = (Instant::now(), Some(meanwhile));
        let mut plan = self.plan(inode, offset, length)?;
        loop {
            // A chunk that was read ahead may have failed for a block that is not wanted.
            let first_try = meanwhile.is_some();
            let start = |piece: &Piece| {
                let ready = first_try.then(|| self.ahead.lock().find(inode, piece)).flatten();
                ready.unwrap_or_else(|| self.start_chunk(inode, *piece, Priority::High, true))
            };
            let started: Vec<_> = plan.pieces.iter().map(start).collect();
            meanwhile.take().into_iter().for_each(|call| call());
            let (piece, away) = match self.assemble(inode, &plan, &started) {
                Ok(data) => return Ok(data),
                Err(failure) => failure,
            };
            plan = self.plan(inode, offset, length)?;
            if !first_try && plan.pieces.iter().any(|now| now.covers(&piece)) {
                self.members.wait_for(away, since, Error::Unreadable)?;
            }
        }
    }

    fn assemble(
        &self,
        inode: Inode,
        plan: &Plan,
        started: &[Arc<Chunk>],
    ) -> Result<Data, (Piece, DriveSet)> {
        let length = (plan.bytes.end - plan.bytes.start) as usize;
        // The part of `bytes` at `block` that is wanted: where it is in them, and where it goes.
        let overlap = |block: u64, bytes: usize| {
            let start = block * BLOCK_BYTES;
            let from = start.max(plan.bytes.start);
            let to = (start + bytes as u64).min(plan.bytes.end).max(from);
            ((from - start) as usize..(to - start) as usize, (from - plan.bytes.start) as usize)
        };
        let (mut parts, mut places) = (Vec::new(), Vec::new());
        for (piece, chunk) in plan.pieces.iter().zip(started) {
            let finish = || {
                let fetch = chunk.fetch.lock().take().ok_or_else(DriveSet::default)?;
                self.finish_fetch(fetch).map(|bytes| Arc::new(Lent(bytes)))
            };
            let outcome = chunk.outcome.get_or_init(finish).clone();
            let (wanted, at) = overlap(piece.block, piece.extent.bytes as usize);
            let taken = wanted.len() as u64;
            if chunk.unread_bytes.fetch_sub(taken, Relaxed) <= taken || outcome.is_err() {
                self.ahead.lock().chunks.remove(&(inode, chunk.piece.block));
            }
            let buffer = outcome.map_err(|away| (*piece, away))?;
            let skip = (piece.block - chunk.piece.block) as usize * BLOCK;
            parts.push((buffer, skip + wanted.start..skip + wanted.end));
            places.push(at);
        }
        let stored = Data { parts, ..Data::default() };
        if stored.parts().map(<[u8]>::len).sum::<usize>() == length {
            return Ok(stored);
        }
        let pages = plan.pages.iter().map(|(block, page)| {
            let (wanted, at) = overlap(*block, page.len());
            (at, page.get(wanted).unwrap_or_default())
        });
        let mut whole = vec![0; length];
        for (at, bytes) in places.into_iter().zip(stored.parts()).chain(pages) {
            whole[at..][..bytes.len()].copy_from_slice(bytes);
        }
        Ok(Data { parts: vec![(Arc::new(Lent(whole)), 0..length)], ..Data::default() })
    }
}
