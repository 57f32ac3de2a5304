//! Turns buffered pages into blobs. A file's pages are stored in order, one round at a time, and
//! stay in the buffer until a copy is durable.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::MutexGuard;

use crate::engine::{Engine, State};
use crate::extent::{BLOB_BLOCKS, Blob, Extent, INLINE_BLOCKS, Run, Sums};
use crate::frame::checksum;
use crate::layout::{BLOCK, BLOCK_BYTES, MIB};
use crate::link::Pending;
use crate::record::Record;
use crate::tree::Node;
use crate::{DriveError, Error, Inode, Priority, Result};

const ROUND_BLOCKS: u64 = 4 * MIB;
const ROUND_BLOBS: usize = 128;

/// The blocks of files that are to be stored.
pub type Jobs = VecDeque<(Inode, Range<u64>)>;

/// Why a round was not stored.
enum Setback {
    /// A blob reached neither of its drives.
    Away,
    Failed(Error),
}

/// Pages on their way to the place that was found for them.
struct Draft {
    inode: Inode,
    block: u64,
    pages: Vec<Arc<Vec<u8>>>,
    run: Run,
}

impl State {
    /// The job of storing what a file has buffered. If it is `growing`, its last blob is left to fill.
    pub fn job(&self, inode: Inode, growing: bool) -> Option<(Inode, Range<u64>)> {
        let (last, _) = self.tree.buffers.within(inode, 0..u64::MAX).next_back()?;
        let size = self.tree.node(inode).ok()?.size;
        let limit = if growing { size / BLOCK_BYTES / BLOB_BLOCKS * BLOB_BLOCKS } else { u64::MAX };
        Some((inode, 0..limit.min(last + 1)))
    }

    pub fn all_jobs(&self) -> Jobs {
        self.tree.buffers.files().filter_map(|inode| self.job(inode, false)).collect()
    }

    /// Finds a place for the first stretch of pages in `blocks`, if there is one.
    fn draft(
        &mut self,
        inode: Inode,
        blocks: Range<u64>,
        merit: &[Option<i64>],
    ) -> Result<Option<Draft>> {
        let buffers = &self.tree.buffers;
        let Some((block, _)) = buffers.within(inode, blocks.clone()).next() else {
            return Ok(None);
        };
        let end = blocks.end.min((block + 1).next_multiple_of(BLOB_BLOCKS));
        let stretch =
            buffers.within(inode, block..end).zip(block..).take_while(|((a, _), b)| a == b);
        let mut pages: Vec<_> = stretch.map(|((_, page), _)| page.data.clone()).collect();

        let (wanted, promised) = (Blob::footprint(pages.len() as u64), self.promised(0));
        let found = self.space.allocate(wanted, promised, merit).ok_or(Error::NoSpace)?;
        let data_blocks = found.blocks - u64::from(found.blocks > INLINE_BLOCKS);
        let run = Run { blocks: Blob::footprint(data_blocks), ..found };
        let unused = found.blocks - run.blocks;
        self.space.give(Run { at: run.at.map(|at| at.plus(run.blocks)), blocks: unused });
        pages.truncate(data_blocks as usize);
        Ok(Some(Draft { inode, block, pages, run }))
    }

    /// Points the file at a blob that has been written.
    fn adopt(&mut self, draft: &Draft, extent: Extent) -> Result<()> {
        let Draft { inode, block, .. } = *draft;
        if self.tree.node(inode).is_err() {
            self.space.give(draft.run);
            return Ok(());
        }
        // Pages that changed meanwhile outlive the record, and what was synced of them must too.
        let newer = (block..).zip(&draft.pages).filter_map(|(block, stored)| {
            let page = self.tree.buffers.get(inode, block)?;
            (!Arc::ptr_eq(&page.data, stored)).then(|| (block, page.data.clone(), page.logged))
        });
        let newer: Vec<_> = newer.collect();
        self.record(Record::Map { inode, block, extent })?;
        for (block, data, logged) in newer {
            self.tree.buffers.write(inode, block, 0, &data);
            if logged {
                self.log_page(inode, block)?;
            }
        }
        self.record_times(inode)
    }
}

impl Draft {
    /// The blob's bytes, and its extent.
    fn build(&self) -> (Vec<u8>, Extent) {
        let table = (self.run.blocks as usize - self.pages.len()) * BLOCK;
        let mut bytes = vec![0; self.run.blocks as usize * BLOCK];
        let (head, data) = bytes.split_at_mut(table);
        let sums = data.chunks_mut(BLOCK).zip(&self.pages).map(|(block, page)| {
            block[..page.len()].copy_from_slice(page);
            checksum(block)
        });
        let sums = if head.is_empty() {
            let mut inline = [0; INLINE_BLOCKS as usize];
            inline.iter_mut().zip(sums).for_each(|(into, sum)| *into = sum);
            Sums::Inline(inline)
        } else {
            head.chunks_mut(size_of::<u64>())
                .zip(sums)
                .for_each(|(to, sum)| to.copy_from_slice(&sum.to_le_bytes()));
            Sums::Table(checksum(head))
        };
        let padding = BLOCK - self.pages.last().map_or(BLOCK, |page| page.len());
        let used = (self.pages.len() * BLOCK - padding) as u32;
        let blob = Blob { at: self.run.at, sums };
        (bytes, Extent { blob, skip: 0, bytes: used, suspect: [true; 2] })
    }
}

impl Engine {
    pub fn write_back_all(&self) -> Result<()> {
        let jobs = self.state.lock().all_jobs();
        self.write_back(jobs, Priority::Low)
    }

    pub fn write_back(&self, mut jobs: Jobs, priority: Priority) -> Result<()> {
        while !jobs.is_empty() {
            self.round(&mut self.state.lock(), &mut jobs, priority)?;
        }
        Ok(())
    }

    /// Stores what a file has buffered, if `wanted` and the journal lacks any of it.
    pub fn settle(&self, inode: Inode, wanted: impl FnOnce(&Node) -> bool) -> Result<()> {
        let state = self.lock()?;
        let unlogged = state.tree.buffers.unlogged(inode).next().is_some();
        let wanted = unlogged && wanted(state.tree.node(inode)?);
        let jobs = state.job(inode, false).filter(|_| wanted).into_iter().collect();
        drop(state);
        self.write_back(jobs, Priority::Normal)
    }

    /// Does some of `jobs`, or waits for the rounds that are in their way.
    pub fn round(
        &self,
        state: &mut MutexGuard<State>,
        jobs: &mut Jobs,
        priority: Priority,
    ) -> Result<()> {
        let since = Instant::now();
        loop {
            let mut left = jobs.clone();
            match self.attempt(state, &mut left, priority) {
                // The next try may find other drives for the same pages.
                Err(Setback::Away) => MutexGuard::unlocked(state, || {
                    self.members.wait_for(self.members.geometry.all(), since, Error::Unwritable)
                })?,
                Err(Setback::Failed(error)) => return Err(error),
                Ok(()) => {
                    *jobs = left;
                    return Ok(());
                }
            }
        }
    }

    fn attempt(
        &self,
        state: &mut MutexGuard<State>,
        jobs: &mut Jobs,
        priority: Priority,
    ) -> Result<(), Setback> {
        let mut drafts = Vec::new();
        let stored =
            self.gather(state, jobs, &mut drafts).map_err(Setback::Failed).and_then(|()| {
                state.storing.extend(drafts.iter().map(|draft| draft.inode));
                let pages: u64 = drafts.iter().map(|draft| draft.pages.len() as u64).sum();
                state.storing_pages += pages;
                let stored = MutexGuard::unlocked(state, || self.store(&drafts, priority));
                state.storing_pages -= pages;
                stored
            });
        if drafts.is_empty() {
            let blocked = |state: &mut State| jobs.iter().all(|job| state.storing.contains(&job.0));
            if stored.is_ok() && !jobs.is_empty() {
                self.progress.wait_while(state, blocked);
            }
            return stored.map(drop);
        }
        for draft in &drafts {
            state.storing.remove(&draft.inode);
        }
        self.progress.notify_all();
        let extents =
            stored.inspect_err(|_| drafts.iter().for_each(|d| state.space.give(d.run)))?;
        for (draft, extent) in drafts.iter().zip(extents) {
            let mendable =
                |c: usize| extent.suspect[c] && self.members.is_writable(draft.run.at[c].drive());
            if (0..2).any(mendable) {
                state.mend_due = true;
                self.work.notify_all();
            }
            state.adopt(draft, extent).map_err(Setback::Failed)?;
        }
        Ok(())
    }

    fn gather(&self, state: &mut State, jobs: &mut Jobs, drafts: &mut Vec<Draft>) -> Result<()> {
        let merit = |drive| {
            let headroom = self.members.headroom(drive).filter(|_| self.members.is_writable(drive));
            headroom.map(|headroom| if self.balance { headroom } else { 0 })
        };
        let mut merit: Vec<_> = self.members.geometry.all().iter().map(merit).collect();
        let (mut blocks, mut passed) = (0, 0);
        while passed < jobs.len() && blocks < ROUND_BLOCKS && drafts.len() < ROUND_BLOBS {
            let (inode, range) = &mut jobs[0];
            if state.storing.contains(inode) {
                jobs.rotate_left(1);
                passed += 1;
            } else if let Some(draft) = state.draft(*inode, range.clone(), &merit)? {
                range.start = draft.block + draft.pages.len() as u64;
                blocks += draft.pages.len() as u64;
                // The drives do not know yet what this round will ask of them.
                for at in draft.run.at.iter().filter(|_| self.balance) {
                    merit[at.drive()] = merit[at.drive()].map(|headroom| headroom - 1);
                }
                drafts.push(draft);
            } else {
                jobs.pop_front();
            }
        }
        Ok(())
    }

    /// Writes blobs. Each needs one copy, and the other is left to repair if it cannot be had now.
    fn store(&self, drafts: &[Draft], priority: Priority) -> Result<Vec<Extent>, Setback> {
        let before = self.members.connections();
        let start = |draft: &Draft| {
            let (bytes, extent) = draft.build();
            self.tables.lock().learn(extent.blob, &bytes[..BLOCK]);
            (extent, draft.run.at.map(|at| self.members.write(at, &bytes, priority)))
        };
        let started: Vec<_> = drafts.iter().map(start).collect();
        let finish = |(extent, writes): (Extent, [Pending; 2])| (extent, writes.map(Pending::wait));
        let written: Vec<_> = started.into_iter().map(finish).collect();
        let used = written.iter().flat_map(|(extent, _)| extent.blob.drives().iter()).collect();
        let flushed = self.members.flush(used, &before, priority);
        let judged = written.into_iter().map(|(extent, outcomes)| {
            let lost = |c: usize| outcomes[c].is_err() || !flushed.has(extent.blob.at[c].drive());
            match (&outcomes, [0, 1].map(lost)) {
                ([Err(DriveError::Failed(_)), Err(DriveError::Failed(_))], _) => {
                    Err(Setback::Failed(Error::Unwritable))
                }
                (_, [true, true]) => Err(Setback::Away),
                (_, suspect) => Ok(Extent { suspect, ..extent }),
            }
        });
        judged.collect()
    }
}
