//! Which blocks of which drives hold each part of each file.
//!
//! A *blob* is up to 1 MiB of one file, written once, to two drives. An *extent* is what is left of
//! a blob after overwrites and truncation. Its checksums lead back to the metadata, so a copy that
//! is stale, torn or misplaced cannot verify.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Range};

use serde::{Deserialize, Serialize};

use crate::Inode;
use crate::layout::{BLOCK, BLOCK_BYTES, DriveSet, MAX_DRIVE_BLOCKS, MAX_DRIVES, MIB};

/// The most data in a blob.
pub const BLOB_BLOCKS: u64 = MIB;
/// A blob with more data than this starts with a block of checksums.
pub const INLINE_BLOCKS: u64 = 2;

/// A block of a drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place(u64);

impl Place {
    pub fn new(drive: usize, block: u64) -> Self {
        Self(block * MAX_DRIVES as u64 + drive as u64)
    }

    pub fn drive(self) -> usize {
        self.0 as usize % MAX_DRIVES
    }

    pub fn block(self) -> u64 {
        self.0 / MAX_DRIVES as u64
    }

    pub fn plus(self, blocks: u64) -> Self {
        Self::new(self.drive(), self.block() + blocks)
    }
}

/// The same number of blocks on two drives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub at: [Place; 2],
    pub blocks: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Sums {
    /// The checksum of each block.
    Inline([u64; INLINE_BLOCKS as usize]),
    /// The checksum of the blob's first block, which holds those of the others.
    Table(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Blob {
    pub at: [Place; 2],
    pub sums: Sums,
}

impl Blob {
    pub fn has_table(&self) -> bool {
        matches!(self.sums, Sums::Table(_))
    }

    pub fn drives(&self) -> DriveSet {
        self.at.iter().map(|at| at.drive()).collect()
    }

    /// The blocks that a blob with this much data takes.
    pub fn footprint(data_blocks: u64) -> u64 {
        data_blocks + u64::from(data_blocks > INLINE_BLOCKS)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub blob: Blob,
    /// The blob's data blocks that come before.
    pub skip: u16,
    /// The rest of the last block reads as zeros, whatever it holds.
    pub bytes: u32,
    /// The copies that may be missing or bad.
    pub suspect: [bool; 2],
}

impl Extent {
    pub fn blocks(&self) -> u64 {
        u64::from(self.bytes).div_ceil(BLOCK_BYTES)
    }

    pub fn is_sound(&self) -> bool {
        let most = if self.blob.has_table() { BLOB_BLOCKS } else { INLINE_BLOCKS };
        let placed = self.blob.at.iter().all(|at| at.block() < MAX_DRIVE_BLOCKS);
        placed && self.bytes > 0 && u64::from(self.skip) + self.blocks() <= most
    }

    pub fn data(&self) -> Run {
        let before = u64::from(self.skip) + u64::from(self.blob.has_table());
        Run { at: self.blob.at.map(|at| at.plus(before)), blocks: self.blocks() }
    }

    pub fn table(&self) -> Option<Run> {
        self.blob.has_table().then_some(Run { at: self.blob.at, blocks: 1 })
    }
}

/// An extent, and the block of its file at which it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    pub block: u64,
    pub extent: Extent,
}

impl Piece {
    pub fn end(&self) -> u64 {
        self.block + self.extent.blocks()
    }

    /// The part within these blocks of the file.
    pub fn within(&self, blocks: Range<u64>) -> Option<Self> {
        let (block, end) = (blocks.start.max(self.block), blocks.end.min(self.end()));
        (block < end).then(|| {
            let [from, to] = [block, end].map(|at| (at - self.block) as u32 * BLOCK as u32);
            let skip = self.extent.skip + (block - self.block) as u16;
            let bytes = to.min(self.extent.bytes) - from;
            Self { block, extent: Extent { skip, bytes, ..self.extent } }
        })
    }

    /// Whether every block of `other` is in this.
    pub fn covers(&self, other: &Self) -> bool {
        self.within(other.block..other.end()).is_some_and(|part| {
            (part.block, part.extent.blob, part.extent.data())
                == (other.block, other.extent.blob, other.extent.data())
        })
    }
}

pub type Key = (Inode, u64);

/// The extents of all files.
#[derive(Default)]
pub struct Extents {
    map: BTreeMap<Key, Extent>,
    suspects: BTreeSet<Key>,
    pub suspect_blocks: u64,
}

impl Extents {
    pub fn len(&self) -> usize {
        self.map.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Inode, Piece)> {
        self.map.iter().map(|(&(inode, block), &extent)| (inode, Piece { block, extent }))
    }

    /// The first extent after `key`: of all, or of those with a suspect copy.
    pub fn after(&self, key: Key, suspect: bool) -> Option<(Inode, Piece)> {
        let later = (Bound::Excluded(key), Bound::Unbounded);
        let &(inode, block) = match suspect {
            true => self.suspects.range(later).next()?,
            false => self.map.range(later).next()?.0,
        };
        Some((inode, Piece { block, extent: self.map[&(inode, block)] }))
    }

    /// The whole extents that overlap `blocks`, in order.
    pub fn overlapping(&self, inode: Inode, blocks: Range<u64>) -> impl Iterator<Item = Piece> {
        let before = self.map.range((inode, 0)..(inode, blocks.start)).next_back();
        let rest = self.map.range((inode, blocks.start)..(inode, blocks.end.max(blocks.start)));
        let pieces =
            before.into_iter().chain(rest).map(|(k, &extent)| Piece { block: k.1, extent });
        pieces.filter(move |piece| piece.end() > blocks.start)
    }

    /// The parts of extents that lie in `blocks`, in order.
    pub fn within(&self, inode: Inode, blocks: Range<u64>) -> impl Iterator<Item = Piece> {
        self.overlapping(inode, blocks.clone()).filter_map(move |p| p.within(blocks.clone()))
    }

    /// The extents of the same blob as `piece`. Data never moves within a file, so they are near.
    pub fn siblings(&self, inode: Inode, piece: &Piece) -> impl Iterator<Item = Piece> {
        let (origin, blob) = (piece.block - u64::from(piece.extent.skip), piece.extent.blob);
        let near = self.overlapping(inode, origin..origin + BLOB_BLOCKS);
        near.filter(move |other| other.extent.blob == blob)
    }

    /// Adds an extent, or replaces the one that starts at the same block.
    pub fn insert(&mut self, inode: Inode, piece: Piece) {
        self.remove((inode, piece.block));
        if piece.extent.suspect != [false; 2] {
            self.suspects.insert((inode, piece.block));
            self.suspect_blocks += piece.extent.blocks();
        }
        self.map.insert((inode, piece.block), piece.extent);
    }

    fn remove(&mut self, key: Key) {
        if let Some(extent) = self.map.remove(&key).filter(|_| self.suspects.remove(&key)) {
            self.suspect_blocks -= extent.blocks();
        }
    }

    /// Unmaps `blocks`, adds the space that they had to `freed`, and says how many were mapped.
    pub fn punch(&mut self, inode: Inode, blocks: Range<u64>, freed: &mut Vec<Run>) -> u64 {
        let mut unmapped = 0;
        for piece in self.overlapping(inode, blocks.clone()).collect::<Vec<_>>() {
            let Some(gone) = piece.within(blocks.clone()) else { continue };
            self.remove((inode, piece.block));
            for kept in [0..blocks.start, blocks.end..u64::MAX] {
                piece.within(kept).into_iter().for_each(|kept| self.insert(inode, kept));
            }
            unmapped += gone.extent.blocks();
            freed.push(gone.extent.data());
            let last = |_: &Run| self.siblings(inode, &piece).next().is_none();
            freed.extend(piece.extent.table().filter(last));
        }
        unmapped
    }

    /// Changes what is suspected of the extents that overlap `piece` and are of its blob.
    pub fn judge(&mut self, inode: Inode, piece: &Piece, verdict: [Option<bool>; 2]) {
        for mut now in self.overlapping(inode, piece.block..piece.end()).collect::<Vec<_>>() {
            if now.extent.blob == piece.extent.blob {
                let before = now.extent.suspect;
                now.extent.suspect = [0, 1].map(|copy| verdict[copy].unwrap_or(before[copy]));
                self.insert(inode, now);
            }
        }
    }

    /// Suspects every copy on these drives.
    pub fn doubt(&mut self, drives: DriveSet) {
        for (key, extent) in self.map.iter_mut().take_while(|_| !drives.is_empty()) {
            for (suspect, at) in extent.suspect.iter_mut().zip(extent.blob.at) {
                *suspect |= drives.has(at.drive());
            }
            if extent.suspect != [false; 2] && self.suspects.insert(*key) {
                self.suspect_blocks += extent.blocks();
            }
        }
    }
}
