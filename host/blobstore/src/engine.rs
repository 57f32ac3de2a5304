//! What the callers and the threads of an open store share.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::extent::{INLINE_BLOCKS, Run};
use crate::fetch::Tables;
use crate::frame::encode;
use crate::journal::Journal;
use crate::layout::{BLOCK_BYTES, DriveSet, Geometry};
use crate::members::Members;
use crate::read::Ahead;
use crate::record::{MAP_BYTES, Record};
use crate::space::Space;
use crate::tree::Tree;
use crate::{Error, Inode, Result};

/// With more than this to commit, a checkpoint does it.
const MAX_BATCH_BYTES: usize = 8 << 20;

pub struct Engine {
    pub members: Members,
    pub balance: bool,
    pub state: Mutex<State>,
    /// A commit, a write-back or a repair has ended.
    pub progress: Condvar,
    /// There is something for the store's threads to do.
    pub work: Condvar,
    /// Taken by whoever leads a commit, before the state.
    pub journal: Mutex<Journal>,
    /// Taken for each extent that is examined, before the state.
    pub mending: Mutex<()>,
    pub tables: Mutex<Tables>,
    pub ahead: Mutex<Ahead>,
}

/// The changes that wait for a commit.
#[derive(Default)]
pub struct Backlog {
    pub records: Vec<u8>,
    /// Counts all changes.
    pub sequence: u64,
    /// The records are incomplete.
    pub needs_checkpoint: bool,
}

impl Backlog {
    pub fn push(&mut self, record: Record) {
        self.sequence += 1;
        if self.needs_checkpoint || self.records.len() > MAX_BATCH_BYTES {
            self.demand_checkpoint();
        } else {
            encode(&record, &mut self.records);
        }
    }

    pub fn demand_checkpoint(&mut self) {
        *self = Self { records: Vec::new(), sequence: self.sequence + 1, needs_checkpoint: true };
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Open,
    /// Calls are refused, and what they left is being stored.
    Draining,
    /// The next checkpoint is the last.
    Sealing,
}

pub struct State {
    pub phase: Phase,
    pub tree: Tree,
    pub space: Space,
    slot_bytes: u64,
    pub backlog: Backlog,
    /// The latest change that has been committed.
    pub durable: u64,
    pub committing: bool,
    /// The drives that the latest commit reached.
    pub holders: DriveSet,
    /// Space that a crash would bring back into use, with the change that gave it up.
    freed: VecDeque<(u64, Run)>,
    pub freed_blocks: u64,
    /// A repair may write where an extent was a moment ago, so no space is reused meanwhile.
    pub pinned: bool,
    /// How many handles each open file has.
    pub open: HashMap<Inode, u32>,
    /// The files that have a write-back in flight.
    pub storing: HashSet<Inode>,
    /// The pages in flight. Each may be changed meanwhile, and so be stored twice.
    pub storing_pages: u64,
    /// The files to write behind, each with whether more is expected at its end.
    pub ripe: BTreeMap<Inode, bool>,
    /// The drives that have been caught with a bad copy.
    pub distrusted: DriveSet,
    pub mend_due: bool,
    pub rejoin_due: bool,
    pub repaired_blocks: u64,
    /// The namespaces that are not members.
    pub strangers: Vec<String>,
}

impl State {
    pub fn new(geometry: &Geometry, strangers: Vec<String>) -> Self {
        Self {
            phase: Phase::Open,
            tree: Tree::default(),
            space: Space::new(geometry),
            slot_bytes: geometry.slot_blocks * BLOCK_BYTES,
            backlog: Backlog::default(),
            durable: 0,
            committing: false,
            holders: DriveSet::default(),
            freed: VecDeque::new(),
            freed_blocks: 0,
            pinned: false,
            open: HashMap::new(),
            storing: HashSet::new(),
            storing_pages: 0,
            ripe: BTreeMap::new(),
            distrusted: DriveSet::default(),
            mend_due: true,
            rejoin_due: false,
            repaired_blocks: 0,
            strangers,
        }
    }

    /// Makes a change. Those made in one hold of the lock are committed together or not at all.
    pub fn record(&mut self, record: Record) -> Result<()> {
        self.tree.apply(record)?;
        self.backlog.push(record);
        for run in std::mem::take(&mut self.tree.freed) {
            self.freed_blocks += run.blocks;
            self.freed.push_back((self.backlog.sequence, run));
        }
        Ok(())
    }

    /// Records the times that writing has changed.
    pub fn record_times(&mut self, inode: Inode) -> Result<()> {
        self.record(Record::Touch { inode, meta: self.tree.node(inode)?.meta })
    }

    /// Copies into the journal what it lacks of a page.
    pub fn log_page(&mut self, inode: Inode, block: u64) -> Result<()> {
        if let Some(record @ Record::Page { offset, data, .. }) =
            self.tree.buffers.log(inode, block)
        {
            let end = block * BLOCK_BYTES + u64::from(offset) + data.len() as u64;
            self.backlog.push(record);
            self.tree.file(inode)?.record_up_to(end);
        }
        Ok(())
    }

    /// Removes an inode if nothing can reach it any more.
    pub fn collect(&mut self, inode: Inode) -> Result<()> {
        if self.tree.node(inode)?.names == 0 && !self.open.contains_key(&inode) {
            self.record(Record::Remove { inode })?;
        }
        Ok(())
    }

    /// Hands the allocator the space that no committed extent has.
    pub fn recycle(&mut self) {
        let ready = |&mut (change, _): &mut (u64, Run)| !self.pinned && change <= self.durable;
        while let Some((_, run)) = self.freed.pop_front_if(ready) {
            self.freed_blocks -= run.blocks;
            self.space.give(run);
        }
    }

    /// The most blocks that the buffered pages, and `more`, can come to take.
    pub fn promised(&self, more: u64) -> u64 {
        let pages = self.tree.buffers.len() + more;
        pages + pages.div_ceil(INLINE_BLOCKS)
    }

    /// The part of a checkpoint that is kept for pages.
    pub fn page_room(&self) -> u64 {
        self.slot_bytes / 8
    }

    /// The rest of it.
    pub fn metadata_limit(&self) -> u64 {
        self.slot_bytes - self.page_room()
    }

    /// What a checkpoint has left, if the buffered pages and `more` each split an extent.
    pub fn metadata_room(&self, more: u64) -> Option<u64> {
        let extents = 2 * (self.tree.buffers.len() + self.storing_pages + more);
        self.metadata_limit().checked_sub(self.tree.weight() + extents * MAP_BYTES)
    }

    fn has_room(&self, pages: u64, bytes: u64) -> bool {
        (pages == 0 || self.promised(pages) <= self.space.free())
            && self.metadata_room(pages).is_some_and(|room| bytes <= room)
    }
}

impl Engine {
    /// The state, for a caller.
    pub fn lock(&self) -> Result<MutexGuard<'_, State>> {
        self.members.check()?;
        Some(self.state.lock()).filter(|state| state.phase == Phase::Open).ok_or(Error::Closed)
    }

    /// The state, with room for `pages` of data and `bytes` of metadata. What is accepted can
    /// always be stored, so "no space" is never found out later.
    pub fn lock_with_room(&self, pages: u64, bytes: u64) -> Result<MutexGuard<'_, State>> {
        for _ in 0..3 {
            let state = self.lock()?;
            if state.has_room(pages, bytes) {
                return Ok(state);
            }
            drop(state);
            // Promises are for the worst case, and deleted space comes back with a commit.
            self.sync()?;
            drop(self.mending.lock());
        }
        Some(self.lock()?).filter(|state| state.has_room(pages, bytes)).ok_or(Error::NoSpace)
    }

    /// Makes everything durable, or as much as can be.
    pub fn sync(&self) -> Result<()> {
        let stored = self.write_back_all();
        stored.and(self.commit())
    }
}
