//! Checks both copies of extents, and rewrites the bad blocks of each from the other. A block that
//! verifies is never written, so a crash during a repair does no harm.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use crate::engine::{Engine, Phase};
use crate::extent::{Extent, Key, Piece, Run};
use crate::fetch::verify;
use crate::layout::{BLOCK, BLOCK_BYTES, DriveSet};
use crate::link::Salvage;
use crate::tree::Tree;
use crate::{Inode, Priority, ROOT, Result, Scrub};

/// The most damaged files that a scrub names.
const MAX_NAMED: usize = 1000;

#[derive(Default)]
struct Finding {
    repaired: u64,
    /// Blocks that are bad on both drives.
    lost: u64,
    /// Which copies are still not whole, and which could not be asked.
    flawed: [bool; 2],
    away: [bool; 2],
}

impl Finding {
    /// Whether a copy is still wanting, and could yet be made good.
    fn is_unfinished(&self) -> bool {
        self.lost == 0 && (self.flawed != [false; 2] || self.away != [false; 2])
    }
}

impl Engine {
    /// Takes note of the copies that a read found bad. Damage seldom comes alone, and reads see only
    /// half of it, so the first on a drive has all of that drive checked.
    pub fn report(&self, inode: Inode, piece: &Piece, bad: [bool; 2]) {
        let mut state = self.state.lock();
        if !state
            .tree
            .extents
            .overlapping(inode, piece.block..piece.end())
            .any(|now| now.covers(piece))
        {
            return;
        }
        state.tree.extents.judge(inode, piece, bad.map(|bad| bad.then_some(true)));
        let surprises = (0..2).filter(|&copy| bad[copy] && !piece.extent.suspect[copy]);
        let drives: DriveSet = surprises.map(|copy| piece.extent.blob.at[copy].drive()).collect();
        let fresh = drives.without(state.distrusted);
        state.distrusted = state.distrusted.with(fresh);
        state.tree.extents.doubt(fresh);
        state.mend_due = true;
        self.work.notify_all();
        drop(state);
        for name in fresh.iter().map(|drive| self.members.name(drive)) {
            self.members.say(format!("{name} has a bad copy: checking all of its data"));
        }
    }

    /// Repairs what is suspect and within reach, for up to `time`. Says whether some of it is worth
    /// another try.
    pub fn mend(&self, time: Duration) -> bool {
        let reachable = |extent: &Extent| {
            let drives = extent.blob.at.map(|at| at.drive());
            let mendable =
                |copy: usize| extent.suspect[copy] && self.members.is_writable(drives[copy]);
            (0..2).any(mendable) && drives.iter().all(|&drive| self.members.is_up(drive))
        };
        let (mut cursor, mut repaired, mut again) = ((0, 0), 0, false);
        let start = Instant::now();
        while start.elapsed() < time
            && let Some((inode, _, found)) = self.examine_next(&mut cursor, true, reachable)
        {
            repaired += found.repaired;
            again |= found.is_unfinished();
            if found.lost > 0 {
                self.members
                    .say(format!("inode {inode} has {} blocks with no good copy", found.lost));
            }
        }
        if repaired > 0 {
            self.members.say(format!("repaired {repaired} blocks from their other copies"));
        }
        again
    }

    pub fn scrub(&self) -> Result<Scrub> {
        drop(self.lock()?);
        self.write_back_all()?;
        // This writes all metadata afresh.
        self.checkpoint()?;
        let (mut cursor, mut scrub, mut damaged) = ((0, 0), Scrub::default(), BTreeSet::new());
        while let Some((inode, piece, found)) = self.examine_next(&mut cursor, false, |_| true) {
            let blocks = piece.extent.blocks();
            scrub.checked_bytes += blocks * BLOCK_BYTES;
            scrub.repaired_blocks += found.repaired;
            scrub.lost_blocks += found.lost;
            if found.is_unfinished() {
                scrub.unprotected_bytes += blocks * BLOCK_BYTES;
            }
            if found.lost > 0 && damaged.len() < MAX_NAMED {
                damaged.insert(inode);
            }
        }
        scrub.damaged_files = paths(&self.lock()?.tree, &damaged);
        self.checkpoint().map(|()| scrub)
    }

    fn examine_next(
        &self,
        cursor: &mut Key,
        suspect: bool,
        wanted: impl Fn(&Extent) -> bool,
    ) -> Option<(Inode, Piece, Finding)> {
        let turn = self.mending.lock();
        let mut state = self.state.lock();
        let next = state.tree.extents.after(*cursor, suspect);
        let (inode, piece) =
            next.filter(|_| state.phase == Phase::Open && self.members.check().is_ok())?;
        *cursor = (inode, piece.block);
        if !wanted(&piece.extent) {
            return Some((inode, piece, Finding::default()));
        }
        state.pinned = true;
        let found = MutexGuard::unlocked(&mut state, || self.examine(&piece.extent));
        state.pinned = false;
        state.recycle();
        state.repaired_blocks += found.repaired;
        let verdict = [0, 1].map(|copy| (!found.away[copy]).then_some(found.flawed[copy]));
        state.tree.extents.judge(inode, &piece, verdict);
        drop(state);
        MutexGuard::unlock_fair(turn);
        Some((inode, piece, found))
    }

    fn examine(&self, extent: &Extent) -> Finding {
        let mut found = Finding::default();
        let mut table = self.tables.lock().get(extent.blob).filter(|_| !extent.blob.has_table());
        if let Some(run) = extent.table() {
            self.reconcile(run, &mut found, |block| {
                let learnt = self.tables.lock().learn(extent.blob, block);
                let good = learnt.is_some();
                table = learnt.or(table.take());
                vec![good]
            });
        }
        match table {
            Some(table) => self.reconcile(extent.data(), &mut found, |d| verify(extent, &table, d)),
            // Without its checksums none of it can be trusted.
            None => found.lost *= extent.blocks(),
        }
        found
    }

    /// Reads both copies of a run, and writes over the blocks that `check` finds bad in only one.
    fn reconcile(&self, run: Run, found: &mut Finding, mut check: impl FnMut(&[u8]) -> Vec<bool>) {
        let blocks = run.blocks as usize;
        let reads = run.at.map(|at| self.members.read(at, run.blocks, Priority::Low));
        let [first, second] = reads.map(|read| read.wait());
        let copies = [(first, run.at[0]), (second, run.at[1])]
            .map(|(outcome, at)| self.members.salvage(outcome, at, run.blocks, Priority::Low).ok());
        let away = copies.each_ref().map(Option::is_none);
        // The zeros in the place of an unreadable block may well be what it held.
        let mut sound = |Salvage { bytes, readable }: &Salvage| -> Vec<bool> {
            check(bytes).iter().zip(readable).map(|(&good, &read)| good && read).collect()
        };
        let good = copies.each_ref().map(|c| c.as_ref().map_or(vec![false; blocks], &mut sound));
        if away == [false; 2] {
            found.lost += (0..blocks).filter(|&n| !good[0][n] && !good[1][n]).count() as u64;
        }
        for copy in [0, 1] {
            found.away[copy] |= away[copy];
            let health: Vec<_> = (0..blocks).map(|n| (good[copy][n], good[1 - copy][n])).collect();
            let mut start = 0;
            for alike in health.chunk_by(|a, b| a == b).filter(|_| !away[copy]) {
                let (whole, mendable) = alike[0];
                let source = copies[1 - copy].as_ref().filter(|_| !whole && mendable);
                let repaired = source.is_some_and(|source| {
                    let bytes = &source.bytes[start * BLOCK..][..alike.len() * BLOCK];
                    let at = run.at[copy].plus(start as u64);
                    let write = |_| self.members.write(at, bytes, Priority::Low);
                    !self
                        .members
                        .write_each(DriveSet::only(at.drive()), Priority::Low, write)
                        .is_empty()
                });
                found.repaired += if repaired { alike.len() as u64 } else { 0 };
                found.flawed[copy] |= !whole && !repaired;
                start += alike.len();
            }
        }
    }
}

/// The names of these files, as printable text.
fn paths(tree: &Tree, files: &BTreeSet<Inode>) -> Vec<String> {
    let text = |name: &[u8]| format!("/{}", String::from_utf8_lossy(name).escape_debug());
    let own_name = |dir: Inode| {
        let parent = tree.directory(tree.directory(dir).ok()?.parent).ok()?;
        parent.by_name.iter().find(|(_, entry)| entry.0 == dir).map(|(name, _)| text(name))
    };
    let path = |(dir, _, name)| {
        let above = tree.ancestry(dir).take_while(|&dir| dir != ROOT).filter_map(own_name);
        above.fold(text(name), |path, above| above + &path)
    };
    tree.links().filter(|(_, inode, _)| files.contains(inode)).map(path).collect()
}
