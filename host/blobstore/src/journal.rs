//! Writes metadata. Every drive holds all of it: a checkpoint, and the batches committed since.
//!
//! An epoch begins when its checkpoint and root are on all of its holders, who are a quorum. A batch
//! counts when it is on all of them too. Whenever one fails, or another drive can join, or the
//! journal is full, a new epoch begins. So a drive with the latest root has everything.

use std::cmp::Ordering;
use std::sync::atomic::Ordering::SeqCst;

use crate::extent::Place;
use crate::frame::{Framed, checksum};
use crate::front::Front;
use crate::layout::{BLOCK, Batch, DriveSet, Epoch, Id, JOURNAL, MIB, ROOTS, Root};
use crate::members::Members;
use crate::witness::{Testimony, Witness};
use crate::{Error, Priority};

/// How much of a checkpoint is in flight to each drive.
const STRIDE_BLOCKS: usize = 2 * MIB as usize;

pub struct Journal {
    epoch: Epoch,
    /// The drives of this epoch. There are none between a failure and the next checkpoint.
    pub holders: DriveSet,
    next_block: u64,
    reached: Vec<Epoch>,
    witness: Option<(Witness, Id)>,
}

/// The drives that a new epoch is to have, as they are now.
pub struct Survey(Vec<Option<Front>>);

impl Survey {
    pub fn take(members: &Members, set: DriveSet) -> Self {
        let links = || set.iter().filter_map(|drive| Some((drive, members.link(drive)?)));
        let mut fronts = vec![None; members.each.len()];
        for ((drive, _), front) in links().zip(Front::read_all(links().map(|(_, link)| link))) {
            fronts[drive] = front.ok().flatten().filter(|front| members.owns(drive, front));
        }
        let mut roots = fronts.iter().flatten().filter_map(Front::root);
        if roots.any(|root| root.epoch.term > members.claim.term) {
            members.end(Error::Fenced);
        }
        Self(fronts)
    }

    pub fn drives(&self) -> DriveSet {
        self.0.iter().flatten().map(Front::index).collect()
    }

    pub fn into_fronts(self) -> Vec<Front> {
        self.0.into_iter().flatten().collect()
    }

    fn root(&self, drive: usize) -> Option<&(Root, usize)> {
        self.0[drive].as_ref()?.root.as_ref()
    }
}

impl Journal {
    pub fn new(term: u64, reached: Vec<Epoch>, witness: Option<(Witness, Id)>) -> Self {
        let epoch = Epoch { term, number: 0 };
        Self { epoch, holders: DriveSet::default(), next_block: 0, reached, witness }
    }

    /// Lets go of the witness, for the next mount.
    pub fn dismiss(&mut self) {
        self.witness = None;
    }

    /// Commits `records`. If that fails, a checkpoint must.
    pub fn append(&mut self, members: &Members, records: &[u8]) -> bool {
        let batch = Batch { epoch: self.epoch, block: self.next_block };
        let frame = batch.seal_with(members.store, records);
        self.next_block += (frame.len() / BLOCK) as u64;
        let write = |d| members.write(Place::new(d, JOURNAL + batch.block), &frame, Priority::High);
        // If the lease ran out meanwhile, a successor may have read the journal without this.
        let committed = !self.holders.is_empty()
            && self.next_block <= members.geometry.journal_blocks
            && members.write_each(self.holders, Priority::High, write) == self.holders
            && members.permit.holds();
        if !committed {
            self.holders = DriveSet::default();
        }
        committed
    }

    /// The drives that have lost writes which they had made durable.
    pub fn forgetful(&self, survey: &Survey) -> DriveSet {
        let behind =
            |&d: &usize| survey.root(d).is_none_or(|(root, _)| root.epoch < self.reached[d]);
        survey.drives().iter().filter(behind).collect()
    }

    /// Begins an epoch with `checkpoint`, or gives the drives that failed.
    pub fn publish(
        &mut self,
        members: &Members,
        survey: &Survey,
        checkpoint: &[u8],
        closed: bool,
    ) -> Result<(), DriveSet> {
        self.holders = DriveSet::default();
        self.epoch.number += 1;
        let set = survey.drives();
        let room = members.geometry.slot_blocks as usize * BLOCK;
        if !members.is_quorum(set) || checkpoint.len() > room {
            return Err(DriveSet::default());
        }
        // A drive whose write failed may have this root all the same, and would then pass for a
        // holder. So any failure ends the epoch before it begins.
        let everywhere = |drives: DriveSet, start: &dyn Fn(usize) -> _| {
            let failed = drives.without(members.write_each(drives, Priority::High, start));
            if failed.is_empty() { Ok(()) } else { Err(failed) }
        };
        let write =
            |d, block, data: &[u8]| members.write(Place::new(d, block), data, Priority::High);

        let second_slot = |drive| survey.root(drive).is_some_and(|(root, _)| !root.second_slot);
        let offsets = (0..).step_by(STRIDE_BLOCKS);
        for (offset, part) in offsets.zip(checkpoint.chunks(STRIDE_BLOCKS * BLOCK)) {
            let slot = |drive| members.geometry.slot(second_slot(drive).into());
            everywhere(set, &|drive| write(drive, slot(drive) + offset, part))?;
        }

        let mut reached = self.reached.clone();
        set.iter().for_each(|drive| reached[drive] = self.epoch);
        let root = Root {
            epoch: self.epoch,
            second_slot: false,
            bytes: checkpoint.len() as u32,
            sum: checksum(checkpoint),
            closed,
            witness: self.witness.as_ref().map(|&(_, id)| id),
            reached,
        };
        // One copy at a time, the spare first, so that a torn write leaves a root. Then both are
        // the same, so that damage to one cannot take the drive back in time.
        for step in [1, 0] {
            everywhere(set, &|drive| {
                let copy = survey.root(drive).map_or(0, |&(_, latest)| latest) ^ step;
                let root = Root { second_slot: second_slot(drive), ..root.clone() };
                write(drive, ROOTS[copy], &root.seal(members.store))
            })?;
        }
        for front in survey.0.iter().flatten() {
            for &block in &front.bad_headers {
                let header = front.header.seal(members.store);
                everywhere(DriveSet::only(front.index()), &|d| write(d, block, &header))?;
            }
        }
        if !members.permit.holds() || !self.testify(members, set) {
            return Err(DriveSet::default());
        }
        (self.next_block, self.reached) = (0, root.reached);
        if !closed {
            self.holders = set;
        }
        Ok(())
    }

    /// Tells the witness of the epoch, and says whether the epoch stands.
    fn testify(&mut self, members: &Members, set: DriveSet) -> bool {
        let Some((witness, id)) = &mut self.witness else { return true };
        let testimony = Testimony { id: Some(*id), term: self.epoch.term, floor: self.epoch };
        match witness.save(testimony) {
            Ok(()) => {
                members.witnessed.store(true, SeqCst);
                true
            }
            Err(error) => {
                members.say(format!("cannot write the witness file: {error}"));
                members.geometry.vote(set) == Ordering::Greater
            }
        }
    }
}
