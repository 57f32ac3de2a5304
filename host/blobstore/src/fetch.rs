//! Reads part of an extent from the better copy, checks it, and falls back on the other.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::engine::Engine;
use crate::extent::{BLOB_BLOCKS, Blob, Extent, Piece, Sums};
use crate::frame::checksum;
use crate::layout::{BLOCK, DriveSet};
use crate::link::{Pending, Salvage};
use crate::{DriveError, Inode, Priority};

/// Two generations of this many tables take 16 MiB, and cover up to 8 GiB.
const GENERATION: usize = 4096;

/// The checksums of a blob's data blocks.
pub type Table = Arc<[u64]>;

/// The tables that were used lately.
#[derive(Default)]
pub struct Tables {
    young: HashMap<Blob, Table>,
    old: HashMap<Blob, Table>,
}

impl Tables {
    pub fn get(&mut self, blob: Blob) -> Option<Table> {
        if let Sums::Inline(sums) = blob.sums {
            return Some(sums.into());
        }
        self.young.get(&blob).cloned().or_else(|| {
            let table = self.old.remove(&blob)?;
            Some(self.keep(blob, table))
        })
    }

    /// Takes a blob's first block, and gives its table if it is one and is intact.
    pub fn learn(&mut self, blob: Blob, block: &[u8]) -> Option<Table> {
        (blob.has_table() && blob.sums == Sums::Table(checksum(block))).then(|| {
            let sums = block.as_chunks().0.iter().map(|&sum| u64::from_le_bytes(sum));
            self.keep(blob, sums.take(BLOB_BLOCKS as usize).collect())
        })
    }

    fn keep(&mut self, blob: Blob, table: Table) -> Table {
        if self.young.len() == GENERATION {
            self.old = std::mem::take(&mut self.young);
        }
        self.young.insert(blob, table.clone());
        table
    }
}

/// Whether each block of an extent's `data` is as it was written.
pub fn verify(extent: &Extent, table: &[u64], data: &[u8]) -> Vec<bool> {
    let sums = &table[extent.skip.into()..];
    data.chunks(BLOCK).zip(sums).map(|(block, &sum)| checksum(block) == sum).collect()
}

/// A read from one copy that is under way.
pub struct Fetch {
    inode: Inode,
    piece: Piece,
    copy: usize,
    table: Option<Pending>,
    data: Pending,
}

impl Engine {
    /// The copy to ask first: one that is there and not suspect, then the one with more credit.
    fn choose(&self, extent: &Extent) -> usize {
        static TURN: AtomicUsize = AtomicUsize::new(0);
        let [first, second] = [0, 1].map(|copy| {
            let credit = self.members.credit_each(extent.blob.at[copy].drive());
            (credit.is_some(), !extent.suspect[copy], credit.filter(|_| self.balance))
        });
        if first == second && self.balance {
            TURN.fetch_add(1, Relaxed) % 2
        } else {
            (first < second).into()
        }
    }

    /// Starts to read a piece and, `with_table`, its checksums if they are not at hand.
    pub fn start_fetch(
        &self,
        inode: Inode,
        piece: Piece,
        priority: Priority,
        with_table: bool,
    ) -> Fetch {
        let (extent, copy) = (piece.extent, self.choose(&piece.extent));
        let lacking = with_table && self.tables.lock().get(extent.blob).is_none();
        let table = lacking.then(|| self.members.read(extent.blob.at[copy], 1, priority));
        let data = self.members.read(extent.data().at[copy], extent.blocks(), priority);
        Fetch { inode, piece, copy, table, data }
    }

    /// The piece's blocks, verified; or else the drives that could not be asked.
    pub fn finish_fetch(&self, fetch: Fetch) -> Result<Vec<u8>, DriveSet> {
        let Fetch { inode, piece, copy, table: mut table_read, data } = fetch;
        let (extent, blob) = (piece.extent, piece.extent.blob);
        let (mut bad, mut away) = ([false; 2], [false; 2]);
        let mut blame = |copy: usize, error: Option<&DriveError>| match error {
            Some(DriveError::Down) => away[copy] = true,
            _ => bad[copy] = true,
        };
        let read = |at, blocks| self.members.read(at, blocks, Priority::High);

        let known = self.tables.lock().get(blob);
        let table = known.or_else(|| {
            [copy, 1 - copy].into_iter().find_map(|copy| {
                let block = table_read.take().unwrap_or_else(|| read(blob.at[copy], 1)).wait();
                let table = block.as_ref().ok().and_then(|b| self.tables.lock().learn(blob, b));
                table.is_none().then(|| blame(copy, block.as_ref().err()));
                table
            })
        });

        let mut data_read = Some(data);
        let mut refusals = [None, None];
        let mut so_far = Salvage::default();
        let whole = table.and_then(|table| {
            // A copy that was refused is read block by block only if the other is not whole either.
            let tries = [(copy, false), (1 - copy, false), (copy, true), (1 - copy, true)];
            tries.into_iter().find_map(|(copy, again)| {
                let (at, blocks) = (extent.data().at[copy], extent.blocks());
                let data = if again {
                    self.members.salvage(Err(refusals[copy].take()?), at, blocks, Priority::High)
                } else {
                    let data = data_read.take().unwrap_or_else(|| read(at, blocks)).wait();
                    refusals[copy] = data.as_ref().err().cloned();
                    data.map(Salvage::whole)
                };
                let mut data = data.inspect_err(|error| blame(copy, Some(error))).ok()?;
                data.readable = verify(&extent, &table, &data.bytes);
                data.readable.contains(&false).then(|| blame(copy, None));
                // Each copy may be damaged in a different place.
                data.patch(&so_far);
                if data.readable.contains(&false) {
                    so_far = data;
                    return None;
                }
                Some(data.bytes)
            })
        });

        if (0..2).any(|copy| bad[copy] && !extent.suspect[copy]) {
            self.report(inode, &piece, bad);
        }
        whole.ok_or_else(|| (0..2).filter(|&c| away[c]).map(|c| blob.at[c].drive()).collect())
    }
}
