//! An open file.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::engine::{Engine, State};
use crate::extent::{BLOB_BLOCKS, Piece};
use crate::layout::{BLOCK, BLOCK_BYTES, MIB};
use crate::read::WINDOW_BYTES;
use crate::record::{MAX_FILE_BYTES, PAGE_BYTES, Time};
use crate::{Data, Error, Inode, Priority, Result};

/// With more pages than this buffered, a writer stores some first.
const BUFFER_PAGES: u64 = 16 * MIB;
/// A file with no more pages than this may be a log. It is not held up by bulk writers, and its
/// syncs after the first are urgent.
const LOG_PAGES: u64 = MIB / 2;
/// A sync of up to this many bytes goes through the journal.
const INLINE_SYNC_BYTES: usize = 32 << 10;
/// Read-ahead begins after this many bytes in a row.
const STREAK_BYTES: u64 = 256 << 10;

/// A handle on a file, which keeps it in being even when it has no name.
pub struct File {
    engine: Arc<Engine>,
    inode: Inode,
    stream: Mutex<Stream>,
    /// A log is synced again and again, and a table once.
    synced: AtomicBool,
}

/// What is known of a sequential reader.
#[derive(Default)]
struct Stream {
    next: u64,
    streak: u64,
    /// How far it has been read ahead for.
    ahead: u64,
}

impl File {
    pub(crate) fn open(engine: &Arc<Engine>, inode: Inode) -> Result<Self> {
        let mut state = engine.lock()?;
        state.tree.file(inode)?;
        *state.open.entry(inode).or_default() += 1;
        Ok(Self { engine: engine.clone(), inode, stream: Mutex::default(), synced: false.into() })
    }

    /// Reads `length` bytes, or up to the end of the file.
    pub fn read(&self, offset: u64, length: usize) -> Result<Data> {
        self.engine.read(self.inode, offset, length, || self.follow(offset, length as u64))
    }

    fn follow(&self, offset: u64, length: u64) {
        let (offset, length) = (offset.min(MAX_FILE_BYTES), length.min(MAX_FILE_BYTES));
        let stream = &mut *self.stream.lock();
        // The reads of a stream come through several threads, and so a little out of order.
        if offset.abs_diff(stream.next) > (8 * length).min(stream.streak) {
            *stream = Stream::default();
        }
        stream.next = stream.next.max(offset + length);
        if stream.streak >= STREAK_BYTES {
            let bytes = stream.ahead.max(stream.next)..stream.next + 2 * stream.streak;
            stream.ahead = self.engine.read_ahead(self.inode, stream.next, bytes);
        }
        stream.streak = (stream.streak + length).min(WINDOW_BYTES);
    }

    /// Writes all of `data` or none. It is durable after [`File::sync`].
    pub fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        let Self { engine, inode, .. } = self;
        let end = offset.saturating_add(data.len() as u64);
        if end > MAX_FILE_BYTES {
            return Err(Error::TooLarge);
        } else if data.is_empty() {
            return Ok(());
        }
        self.make_way()?;
        let blocks = offset / BLOCK_BYTES..end.div_ceil(BLOCK_BYTES);
        let mut bases: Vec<(Piece, Data)> = Vec::new();
        loop {
            let mut state = engine.lock_with_room(blocks.end - blocks.start, 0)?;
            // A page holds all of its block, so stored bytes that stay must be read first.
            let partial = [blocks.start, blocks.end - 1].map(|block| {
                let stored = self.stored(&state, block)?;
                let start = block * BLOCK_BYTES;
                (offset > start || end < start + u64::from(stored.extent.bytes)).then_some(stored)
            });
            let base = |piece: &Piece| bases.iter().find(|(read, _)| read == piece);
            if let Some(&piece) = partial.iter().flatten().find(|piece| base(piece).is_none()) {
                drop(state);
                let old = engine.read(*inode, piece.block * BLOCK_BYTES, BLOCK, || ())?;
                // It is good if the block is still stored in the same way when we come back.
                bases.retain(|(read, _)| read.block != piece.block);
                bases.push((piece, old));
                continue;
            }
            let buffers = &mut state.tree.buffers;
            for (piece, old) in partial.iter().flatten().filter_map(base) {
                buffers.write(*inode, piece.block, 0, old);
            }
            let (mut at, mut rest) = ((offset % BLOCK_BYTES) as usize, data);
            for block in blocks {
                let (part, later) = rest.split_at(rest.len().min(BLOCK - at));
                buffers.write(*inode, block, at, part);
                (at, rest) = (0, later);
            }
            if buffers.count(*inode) > BLOB_BLOCKS && state.ripe.insert(*inode, true).is_none() {
                engine.work.notify_all();
            }
            let node = state.tree.file(*inode)?;
            (node.size, node.meta) = (node.size.max(end), node.meta.modified(Time::now()));
            return Ok(());
        }
    }

    /// The extent that has a block, unless a page hides it.
    fn stored(&self, state: &State, block: u64) -> Option<Piece> {
        let hidden = state.tree.buffers.get(self.inode, block).is_some();
        if hidden { None } else { state.tree.extents.within(self.inode, block..block + 1).next() }
    }

    fn make_way(&self) -> Result<()> {
        let mut state = self.engine.lock()?;
        loop {
            let buffers = &state.tree.buffers;
            let grace = if buffers.count(self.inode) <= LOG_PAGES { BUFFER_PAGES / 4 } else { 0 };
            if buffers.len() < BUFFER_PAGES + grace {
                return Ok(());
            }
            let mut jobs = state.all_jobs();
            self.engine.round(&mut state, &mut jobs, Priority::Low)?;
        }
    }

    /// Makes durable what has been written to the file, and every change to names and attributes.
    pub fn sync(&self) -> Result<()> {
        let Self { engine, inode, .. } = self;
        let mut state = engine.lock()?;
        let buffers = &state.tree.buffers;
        let unlogged: Vec<_> = buffers.unlogged(*inode).take(LOG_PAGES as usize + 1).collect();
        let few = unlogged.len() as u64 <= LOG_PAGES;
        let is_log = self.synced.swap(true, Relaxed) && few;
        let small = unlogged.iter().map(|&(_, bytes)| bytes).sum::<usize>() <= INLINE_SYNC_BYTES;
        let fits = (buffers.logged + unlogged.len() as u64) * PAGE_BYTES <= state.page_room();
        if few && small && fits {
            unlogged.iter().try_for_each(|&(block, _)| state.log_page(*inode, block))?;
            if !unlogged.is_empty() {
                state.record_times(*inode)?;
            }
            drop(state);
        } else {
            let jobs = state.job(*inode, false).into_iter().collect();
            drop(state);
            engine.write_back(jobs, if is_log { Priority::High } else { Priority::Low })?;
        }
        engine.commit()
    }

    /// Starts to store what has been written, and does not wait.
    pub fn flush(&self) -> Result<()> {
        let mut state = self.engine.lock()?;
        if state.tree.buffers.count(self.inode) > 0
            && state.ripe.insert(self.inode, false).is_none()
        {
            self.engine.work.notify_all();
        }
        Ok(())
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // Once the store has stopped, the next mount removes what has no name.
        let Ok(mut state) = self.engine.lock() else { return };
        if let Some(handles @ 2..) = state.open.remove(&self.inode) {
            state.open.insert(self.inode, handles - 1);
        }
        let _ = state.collect(self.inode);
    }
}
