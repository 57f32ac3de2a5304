//! Rebuilds the metadata from a checkpoint and the journal that follows it.

use std::collections::BTreeMap;

use crate::extent::{Piece, Place};
use crate::frame::{Frame, Framed};
use crate::front::Front;
use crate::layout::{BLOCK, Batch, JOURNAL, MIB, Root};
use crate::members::Members;
use crate::space::Space;
use crate::tree::Tree;
use crate::{DriveError, Error, Priority, ROOT, Result};

fn damaged(what: &str) -> Error {
    Error::Damaged(what.into())
}

/// The metadata of the epoch of `root`. With `salvage`, a journal is taken as far as it is whole.
pub fn recover(
    members: &Members,
    fronts: &[Front],
    root: &Root,
    salvage: bool,
) -> Result<(Tree, Space)> {
    let holders = fronts.iter().filter_map(|front| Some((front.index(), front.root()?)));
    let holders: Vec<_> = holders.filter(|(_, own)| own.epoch == root.epoch).collect();
    let mut tree = Tree::default();
    tree.replay(&checkpoint(members, &holders)?)?;
    if !root.closed {
        let mut batches = BTreeMap::new();
        let mut whole = false;
        for &(drive, _) in &holders {
            whole |= read_journal(members, drive, root, &mut batches)?;
        }
        let mut next = 0;
        while let Some((blocks, records)) = batches.remove(&next) {
            tree.replay(&records)?;
            next += blocks;
        }
        // Only the last batch can have been cut short by a crash.
        if (!batches.is_empty() || !whole) && !salvage {
            return Err(damaged(
                "no drive here has all of the journal; --accept-stale goes on from its first gap",
            ));
        }
    }
    tree.directory(ROOT).map_err(|_| damaged("there is no top directory"))?;
    let mut space = Space::new(&members.geometry);
    for (inode, piece) in tree.extents.iter() {
        let first = |first: Piece| first.block == piece.block;
        let table = piece
            .extent
            .table()
            .filter(|_| tree.extents.siblings(inode, &piece).next().is_some_and(first));
        let taken =
            table.into_iter().chain([piece.extent.data()]).try_for_each(|run| space.take(run));
        taken.ok_or_else(|| damaged("extents overlap or lie outside the drives"))?;
    }
    Ok((tree, space))
}

/// Reads a stretch of metadata, with zeros for what the drive refuses, and says if that was none.
fn read(members: &Members, at: Place, blocks: u64) -> Result<(Vec<u8>, bool)> {
    let (mut bytes, mut whole) = (Vec::with_capacity(blocks as usize * BLOCK), true);
    for done in (0..blocks).step_by(4 * MIB as usize) {
        let step = (blocks - done).min(4 * MIB);
        match members.read(at.plus(done), step, Priority::High).wait() {
            Ok(part) => bytes.extend_from_slice(&part),
            Err(DriveError::Failed(_)) => {
                bytes.resize(bytes.len() + step as usize * BLOCK, 0);
                whole = false;
            }
            Err(error) => return Err(Error::Drive { name: members.name(at.drive()), error }),
        }
    }
    Ok((bytes, whole))
}

fn checkpoint(members: &Members, holders: &[(usize, &Root)]) -> Result<Vec<u8>> {
    for &(drive, root) in holders {
        let at = Place::new(drive, members.geometry.slot(root.second_slot.into()));
        let blocks = u64::from(root.bytes.div_ceil(BLOCK as u32)).min(members.geometry.slot_blocks);
        let (mut bytes, _) = read(members, at, blocks)?;
        bytes.truncate(root.bytes as usize);
        if crc32c::crc32c(&bytes) == root.crc {
            return Ok(bytes);
        }
        members.say(format!("the checkpoint on {} is damaged", members.name(drive)));
    }
    Err(damaged("no drive here has an intact copy of the latest checkpoint"))
}

/// Adds the batches that one drive has, by their first blocks, and says whether all could be read.
fn read_journal(
    members: &Members,
    drive: usize,
    root: &Root,
    batches: &mut BTreeMap<u64, (u64, Vec<u8>)>,
) -> Result<bool> {
    let (journal, whole) =
        read(members, Place::new(drive, JOURNAL), members.geometry.journal_blocks)?;
    for block in 0..members.geometry.journal_blocks {
        let bytes = &journal[block as usize * BLOCK..];
        if let Some((batch, records)) = Batch::unseal(members.store, bytes)
            && batch == (Batch { epoch: root.epoch, block })
            && let Some(frame) = Frame::parse(Batch::MAGIC, bytes)
        {
            batches.entry(block).or_insert_with(|| (frame.blocks(), records.to_vec()));
        }
    }
    Ok(whole)
}
