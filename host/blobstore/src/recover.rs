//! Rebuilds the metadata from a checkpoint and the journal that follows it.

use std::collections::BTreeMap;

use crate::extent::{Place, Run};
use crate::frame::{Frame, Framed, checksum};
use crate::front::Front;
use crate::layout::{BLOCK, Batch, Geometry, JOURNAL, MIB, Root};
use crate::link::Salvage;
use crate::members::Members;
use crate::space::Space;
use crate::tree::Tree;
use crate::{Error, Priority, ROOT, Result};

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
        let Journal { mut batches, legible } = read_journal(members, &holders)?;
        let mut next = 0;
        while let Some((blocks, records)) = batches.remove(&next) {
            tree.replay(&records)?;
            next += blocks;
        }
        // Only the last batch can have been cut short by a crash. One that was committed is on every
        // holder, so any of them can show that there is no other.
        let ends_here = batches.is_empty() && legible.get(next as usize) != Some(&false);
        if !ends_here && !salvage {
            return Err(damaged(
                "no drive here has all of the journal; --accept-stale goes on from its first gap",
            ));
        }
    }
    tree.directory(ROOT).map_err(|_| damaged("there is no top directory"))?;
    let space = occupy(&members.geometry, &tree)?;
    Ok((tree, space))
}

/// The space that the extents leave.
fn occupy(geometry: &Geometry, tree: &Tree) -> Result<Space> {
    let mut space = Space::new(geometry);
    for (inode, piece) in tree.extents.iter() {
        // A table belongs to the first extent of its blob.
        let first = |_: &Run| tree.extents.siblings(inode, &piece).next() == Some(piece);
        let mut runs = piece.extent.table().filter(first).into_iter().chain([piece.extent.data()]);
        let taken = runs.try_for_each(|run| space.take(run));
        taken.ok_or_else(|| damaged("extents overlap or lie outside the drives"))?;
    }
    Ok(space)
}

/// Reads a stretch of metadata, and takes what the drive refuses from `other`, an earlier copy.
fn read(members: &Members, at: Place, blocks: u64, other: &Salvage) -> Result<Salvage> {
    let mut all = Salvage::whole(Vec::with_capacity(blocks as usize * BLOCK));
    for done in (0..blocks).step_by(4 * MIB as usize) {
        let (at, step) = (at.plus(done), (blocks - done).min(4 * MIB));
        let outcome = members.read(at, step, Priority::High).wait();
        let part = members.salvage(outcome, at, step, Priority::High);
        let part = part.map_err(|error| Error::Drive { name: members.name(at.drive()), error })?;
        all.bytes.extend_from_slice(&part.bytes);
        all.readable.extend(part.readable);
    }
    all.patch(other);
    Ok(all)
}

fn checkpoint(members: &Members, holders: &[(usize, &Root)]) -> Result<Vec<u8>> {
    let mut copy = Salvage::default();
    for &(drive, root) in holders {
        let at = Place::new(drive, members.geometry.slot(root.second_slot.into()));
        let blocks = u64::from(root.bytes.div_ceil(BLOCK as u32)).min(members.geometry.slot_blocks);
        copy = read(members, at, blocks, &copy)?;
        if copy.bytes.get(..root.bytes as usize).is_some_and(|bytes| checksum(bytes) == root.sum) {
            copy.bytes.truncate(root.bytes as usize);
            return Ok(copy.bytes);
        }
        members.say(format!("the checkpoint on {} is damaged", members.name(drive)));
    }
    Err(damaged("no drive here has an intact copy of the latest checkpoint"))
}

/// What the holders of an epoch have of its journal, between them.
struct Journal {
    /// The length in blocks and the records of each, by its first block.
    batches: BTreeMap<u64, (u64, Vec<u8>)>,
    /// For each block, whether some drive could give all of whatever starts there.
    legible: Vec<bool>,
}

fn read_journal(members: &Members, holders: &[(usize, &Root)]) -> Result<Journal> {
    let blocks = members.geometry.journal_blocks;
    let (mut batches, mut legible) = (BTreeMap::new(), vec![false; blocks as usize]);
    let mut flawed = Salvage::default();
    for &(drive, root) in holders {
        let copy = read(members, Place::new(drive, JOURNAL), blocks, &flawed)?;
        for (block, legible) in (0..).zip(&mut legible) {
            let bytes = &copy.bytes[block as usize * BLOCK..];
            let length = Frame::claimed_blocks(Batch::MAGIC, bytes).unwrap_or(1);
            *legible |= copy.readable[block as usize..].iter().take(length).all(|&read| read);
            if let Some((batch, records)) = Batch::unseal(members.store, bytes)
                && batch == (Batch { epoch: root.epoch, block })
            {
                batches.entry(block).or_insert_with(|| (length as u64, records.to_vec()));
            }
        }
        // A journal is large, so it is kept for the next drive only if it has holes.
        if copy.readable.contains(&false) {
            flawed = copy;
        }
    }
    Ok(Journal { batches, legible })
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::extent::{Blob, Extent, Sums};
    use crate::frame::encode;
    use crate::layout::Seat;
    use crate::record::{Meta, Record, Time};
    use crate::{Kind, Owner};

    /// Checksums keep accidents out, but not a drive that somebody has written on purpose.
    #[test]
    fn nonsense_with_a_good_checksum_is_an_error_and_no_panic() {
        let geometry =
            Geometry::new([0, 1].map(|domain| Seat { blocks: 4096, domain }).into(), false);
        let meta = Meta::new(Owner { mode: 0, uid: 0, gid: 0 }, Time::from(std::time::UNIX_EPOCH));
        let create = |inode, kind| Record::Create { inode, kind, meta, size: 0, target: b"" };
        let map = |block, at, bytes| {
            let blob = Blob { at: [0, 1].map(|d| Place::new(d, at)), sums: Sums::Table(0) };
            Record::Map {
                inode: 3,
                block,
                extent: Extent { blob, skip: 0, bytes, suspect: [true; 2] },
            }
        };
        let mut sound = Vec::new();
        for record in [
            create(1, Kind::Directory),
            create(2, Kind::Directory),
            create(3, Kind::File),
            Record::Link { dir: 1, inode: 2, name: b"a" },
            Record::Link { dir: 2, inode: 3, name: b"b" },
            map(0, 2000, 99_999),
            map(7, 3000, 30_000),
            Record::Page { inode: 3, block: 2, offset: 4090, data: b"page" },
            Record::Resize { inode: 3, size: 70_000 },
            Record::Unlink { dir: 1, name: b"a" },
        ] {
            encode(&record, &mut sound);
        }
        let (mut rng, mut accepted) = (SmallRng::seed_from_u64(1), 0);
        for _ in 0..20_000 {
            let (mut bytes, mut tree) = (sound.clone(), Tree::default());
            for _ in 0..rng.random_range(1..3) {
                let at = rng.random_range(0..bytes.len());
                let long_number =
                    std::iter::repeat_n(0xff, [0, 0, 2, 4, 9][rng.random_range(0..5)]);
                bytes.splice(
                    at..=at,
                    long_number.chain([rng.random::<u8>() >> rng.random_range(0..8)]),
                );
            }
            if tree.replay(&bytes).and_then(|()| occupy(&geometry, &tree)).is_ok() {
                Tree::default().replay(&tree.checkpoint()).unwrap();
                accepted += 1;
            }
        }
        assert!((1000..19_000).contains(&accepted));
    }
}
