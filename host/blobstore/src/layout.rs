//! Where things are on a drive, and the structures at its front. The order of fields is the format.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::frame::Framed;
use crate::{Error, Result};

/// The unit of IO, allocation and checksums.
pub const BLOCK: usize = 4096;
pub const BLOCK_BYTES: u64 = BLOCK as u64;
/// Blocks in a mebibyte.
pub const MIB: u64 = 256;

pub const MAX_DRIVES: usize = 32;
pub const MIN_DRIVE_BLOCKS: u64 = 16 * MIB;
pub const MAX_DRIVE_BLOCKS: u64 = 1 << 36;
const MAX_SLOT_BLOCKS: u64 = 256 * MIB;
const MAX_JOURNAL_BLOCKS: u64 = 64 * MIB;

pub const HEADERS: [u64; 2] = [0, 5];
pub const CLAIM: u64 = 1;
pub const BEAT: u64 = 2;
pub const ROOTS: [u64; 2] = [3, 4];
pub const FRONT_BLOCKS: u64 = 6;
pub const JOURNAL: u64 = MIB;

/// A random name for a store, a mount or a witness.
pub type Id = u128;

pub fn new_id() -> Result<Id> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|e| Error::Local(format!("no random numbers: {e}")))?;
    Ok(Id::from_le_bytes(bytes))
}

/// Some of a store's drives, by index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DriveSet(u32);

impl DriveSet {
    pub fn only(drive: usize) -> Self {
        Self(1 << drive)
    }

    pub fn has(self, drive: usize) -> bool {
        self.0 >> drive & 1 != 0
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..MAX_DRIVES).filter(move |&drive| self.has(drive))
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl FromIterator<usize> for DriveSet {
    fn from_iter<I: IntoIterator<Item = usize>>(drives: I) -> Self {
        Self(drives.into_iter().fold(0, |set, drive| set | 1 << drive))
    }
}

/// One drive's part in a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub blocks: u64,
    /// Drives of one domain fail together, so no blob has both copies in it.
    pub domain: u8,
}

/// The shape of a store, fixed when it is formatted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Geometry {
    pub journal_blocks: u64,
    /// The room for each of the two checkpoints.
    pub slot_blocks: u64,
    pub seats: Vec<Seat>,
    /// Whether the domains are targets, rather than SSDs.
    pub by_target: bool,
}

impl Geometry {
    pub fn new(seats: Vec<Seat>, by_target: bool) -> Self {
        let blocks = || seats.iter().map(|seat| seat.blocks);
        let (capacity, smallest) = (blocks().sum::<u64>() / 2, blocks().min().unwrap_or(0));
        // Room for many small files, and beyond that for the extents of large ones.
        let wanted = (capacity / 16).min(48 * MIB + capacity / 2048);
        let slot_blocks = wanted.min(smallest / 4).min(MAX_SLOT_BLOCKS) / MIB * MIB;
        Self {
            journal_blocks: (slot_blocks / 2).min(MAX_JOURNAL_BLOCKS),
            slot_blocks,
            seats,
            by_target,
        }
    }

    /// Whether this is a shape that formatting could have made.
    pub fn is_sound(&self) -> bool {
        let fits = |seat: &Seat| {
            (self.slot(2) + 1..=MAX_DRIVE_BLOCKS).contains(&seat.blocks)
                && usize::from(seat.domain) < self.seats.len()
        };
        (1..=MAX_JOURNAL_BLOCKS).contains(&self.journal_blocks)
            && (MIB..=MAX_SLOT_BLOCKS).contains(&self.slot_blocks)
            && (2..=MAX_DRIVES).contains(&self.seats.len())
            && self.seats.iter().all(fits)
    }

    /// The first block of a checkpoint slot.
    pub fn slot(&self, slot: u8) -> u64 {
        JOURNAL + self.journal_blocks + u64::from(slot) * self.slot_blocks
    }

    /// The blocks of a drive that hold blobs.
    pub fn data(&self, drive: usize) -> Range<u64> {
        self.slot(2)..self.seats[drive].blocks
    }

    pub fn all(&self) -> DriveSet {
        (0..self.seats.len()).collect()
    }

    /// How the votes of `set` compare with those of the other drives. Each domain has one vote,
    /// shared by its drives, so that a target with many is no more needed than one with few.
    pub fn vote(&self, set: DriveSet) -> std::cmp::Ordering {
        /// Divisible by every number up to [`MAX_DRIVES`].
        const VOTE: u64 = 144_403_552_893_600;
        let peers = |drive: usize| {
            self.seats.iter().filter(|seat| seat.domain == self.seats[drive].domain).count() as u64
        };
        let votes = |set: DriveSet| set.iter().map(|drive| VOTE / peers(drive)).sum::<u64>();
        votes(set).cmp(&votes(self.all().without(set)))
    }
}

/// Makes a drive a member of a store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub index: u8,
    pub geometry: Geometry,
}

/// Orders checkpoints. Each mount has a higher term than any before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch {
    pub term: u64,
    pub number: u64,
}

/// Names a drive's latest checkpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Root {
    pub epoch: Epoch,
    pub second_slot: bool,
    pub bytes: u32,
    pub sum: u64,
    /// The store was closed, so no journal follows.
    pub closed: bool,
    /// The witness that may break a tie.
    pub witness: Option<Id>,
    /// The latest epoch of each drive. One that shows an earlier epoch has lost writes.
    pub reached: Vec<Epoch>,
}

/// Says which mount has the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub holder: Id,
    pub term: u64,
}

/// Shows that a mount is alive, or has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Beat {
    pub holder: Id,
    pub count: u64,
    pub released: bool,
}

/// Heads the records of one commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub epoch: Epoch,
    /// Its first block, counted from the start of the journal.
    pub block: u64,
}

impl Framed for Header {
    const MAGIC: [u8; 8] = *b"GimbalFS";
}

impl Framed for Root {
    const MAGIC: [u8; 8] = *b"GFS root";
}

impl Framed for Claim {
    const MAGIC: [u8; 8] = *b"GFSclaim";
}

impl Framed for Beat {
    const MAGIC: [u8; 8] = *b"GFS beat";
}

impl Framed for Batch {
    const MAGIC: [u8; 8] = *b"GFSbatch";
}
