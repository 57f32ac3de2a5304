//! Makes namespaces into members: all of a new store, or one in the place of a lost one.

use std::ops::Range;
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use crate::extent::Piece;
use crate::frame::{Framed, checksum};
use crate::front::Front;
use crate::layout::{
    BEAT, BLOCK, Beat, CLAIM, Claim, DriveSet, Epoch, FRONT_BLOCKS, Geometry, HEADERS, Header, Id,
    MAX_DRIVE_BLOCKS, MAX_DRIVES, MIB, MIN_DRIVE_BLOCKS, ROOTS, Root, Seat, new_id,
};
use crate::lease::await_silence;
use crate::link::Link;
use crate::record::{Meta, Record, Time};
use crate::tree::Tree;
use crate::witness::{Testimony, Witness};
use crate::{
    Drive, DriveInfo, Drives, Error, FormatOptions, Kind, Priority, ROOT, Result, Store, Timing,
};

/// A namespace up to this size is read whole, to see whether it holds data.
const WHOLE_SCAN_BLOCKS: u64 = 1024 * MIB;
/// Of a larger one, this much is read at each end, and samples between.
const END_BLOCKS: u64 = 64 * MIB;
const SAMPLES: u64 = 2048;
const SAMPLE_BLOCKS: u64 = 16;

fn check_blank(link: &Link) -> Result<()> {
    let blocks = link.blocks();
    let cut = |range: Range<u64>| {
        range.clone().step_by(MIB as usize).map(move |at| (at, MIB.min(range.end - at)))
    };
    let reads: Vec<_> = if blocks <= WHOLE_SCAN_BLOCKS {
        cut(0..blocks).collect()
    } else {
        let stride = (blocks / SAMPLES).next_power_of_two() as usize;
        let samples = (0..blocks - END_BLOCKS).step_by(stride).map(|at| (at, SAMPLE_BLOCKS));
        cut(0..END_BLOCKS).chain(cut(blocks - END_BLOCKS..blocks)).chain(samples).collect()
    };
    for group in reads.chunks(8) {
        let started = group.iter().map(|&(at, blocks)| link.read(at, blocks, Priority::Normal));
        for read in started.collect::<Vec<_>>() {
            let bytes = read.wait().map_err(|error| link.blame(error))?;
            // Unwritten flash reads as all zeros or all ones.
            if bytes.chunks(BLOCK).any(|block| block != [0; BLOCK] && block != [!0; BLOCK]) {
                return Err(Error::HoldsData(link.info.name.clone()));
            }
        }
    }
    Ok(())
}

/// Checks that these namespaces can be members, and may be written over.
fn check_free(links: &[Link], force: bool, timing: &Timing) -> Result<()> {
    for Link { info: DriveInfo { name, block_bytes, bytes, .. }, .. } in links {
        if !BLOCK.is_multiple_of(*block_bytes as usize) {
            return Err(Error::Unsuitable(format!(
                "{name} has blocks that do not divide 4096 bytes"
            )));
        } else if bytes / (BLOCK as u64) < MIN_DRIVE_BLOCKS {
            return Err(Error::Unsuitable(format!("{name} is smaller than 16 MiB")));
        }
    }
    if !force {
        return thread::scope(|scope| {
            let scans: Vec<_> =
                links.iter().map(|link| scope.spawn(|| check_blank(link))).collect();
            scans.into_iter().try_for_each(|scan| scan.join().expect("a scan does not panic"))
        });
    }
    let mut found = Vec::new();
    for (link, front) in links.iter().zip(Front::read_all(links)) {
        match front {
            Err(Error::NewerFormat { .. }) => {}
            front => found.extend(front?.map(|front| (link.clone(), front))),
        }
    }
    await_silence(&mut found, timing, |_| ())
}

/// Numbers the failure domains: targets if there are several, or else SSDs.
fn domains(links: &[Link], force: bool) -> Result<Vec<u8>> {
    let by = |key: fn(&DriveInfo) -> &String| {
        let first =
            |link: &Link| links.iter().position(|other| key(&other.info) == key(&link.info));
        let domains: Vec<u8> = links.iter().filter_map(first).map(|first| first as u8).collect();
        domains.iter().any(|&domain| domain != 0).then_some(domains)
    };
    let apart = by(|info| &info.target).or_else(|| by(|info| &info.device));
    apart.or_else(|| force.then(|| (0..links.len() as u8).collect())).ok_or_else(|| {
        Error::Unsuitable(
            "the namespaces are all on one drive, whose failure would take both copies; \
             add one on another drive, or use --force"
                .into(),
        )
    })
}

/// Writes a member's front. The headers go first and come last, so that half of one is none.
fn enrol(link: &Link, store: Id, header: &Header, blocks: &[(u64, Vec<u8>)]) -> Result<()> {
    let (blank, header) = (vec![0; FRONT_BLOCKS as usize * BLOCK], header.seal(store));
    let blocks = blocks.iter().map(|(at, bytes)| (*at, bytes));
    let mut writes = [(0, &blank)].into_iter().chain(blocks).chain(HEADERS.map(|at| (at, &header)));
    let written = writes.try_for_each(|(at, bytes)| link.put(at, bytes));
    written
        .and_then(|()| link.flush(Priority::High).wait())
        .map(drop)
        .map_err(|error| link.blame(error))
}

impl Store {
    /// Makes an empty store of all these namespaces. One that is in use is refused even by force.
    pub fn format(drives: Drives, options: &FormatOptions) -> Result<()> {
        let links: Vec<_> = drives.into_iter().map(Link::new).collect();
        if links.len() < 2 {
            return Err(Error::TooFewDrives(links.len()));
        } else if links.len() > MAX_DRIVES {
            return Err(Error::Unsuitable(format!("a store has at most {MAX_DRIVES} namespaces")));
        }
        let seat = |(link, domain): (&Link, u8)| Seat {
            blocks: link.blocks().min(MAX_DRIVE_BLOCKS),
            domain,
        };
        let seats = links.iter().zip(domains(&links, options.force)?).map(seat).collect();
        check_free(&links, options.force, &options.timing)?;

        let by_target = links.iter().any(|link| link.info.target != links[0].info.target);
        let (geometry, store, holder) = (Geometry::new(seats, by_target), new_id()?, new_id()?);
        let epoch = Epoch { term: 0, number: 1 };
        // Without a witness the store is as good, but needs most of its drives at the first mount.
        let witness = options.witness_dir.as_ref().and_then(|dir| {
            let testimony = Testimony { id: Some(holder), term: epoch.term, floor: epoch };
            Witness::open(dir, store, options.timing.beat)
                .and_then(|mut witness| witness.save(testimony))
                .ok()?;
            testimony.id
        });
        let mut tree = Tree::default();
        let meta = Meta::new(options.owner, Time::now());
        tree.apply(Record::Create {
            inode: ROOT,
            kind: Kind::Directory,
            meta,
            size: 0,
            target: &[],
        })?;
        let checkpoint = tree.checkpoint();
        let root = Root {
            epoch,
            second_slot: false,
            bytes: checkpoint.len() as u32,
            sum: checksum(&checkpoint),
            closed: true,
            witness,
            reached: vec![epoch; links.len()],
        };
        let blocks = [
            (geometry.slot(0), checkpoint),
            (ROOTS[0], root.seal(store)),
            (ROOTS[1], root.seal(store)),
            (CLAIM, Claim { holder, term: epoch.term }.seal(store)),
            (BEAT, Beat { holder, count: 0, released: true }.seal(store)),
        ];
        for (index, link) in (0..).zip(&links) {
            enrol(link, store, &Header { index, geometry: geometry.clone() }, &blocks)?;
        }

        // A namespace that is reached by two addresses now has the header of the second.
        for ((index, link), front) in links.iter().enumerate().zip(Front::read_all(&links)) {
            if front?.is_none_or(|front| (front.store, front.index()) != (store, index)) {
                links
                    .iter()
                    .for_each(|link| drop(link.put(0, &[0; FRONT_BLOCKS as usize * BLOCK])));
                let name = &link.info.name;
                return Err(Error::Unsuitable(format!("{name} is offered twice, or loses writes")));
            }
        }
        Ok(())
    }

    /// Gives a namespace the place of a member that has been absent since the store was opened.
    /// It is filled in the background, or by [`Store::scrub`]. `force` is as for formatting.
    ///
    /// Members are numbered by their places in [`Status::drives`](crate::Status::drives). `member`
    /// is needed if several could be meant, and the result is the one that was replaced.
    pub fn replace(
        &self,
        drive: Arc<dyn Drive>,
        member: Option<usize>,
        force: bool,
    ) -> Result<usize> {
        let (members, link) = (&self.engine.members, Link::new(drive));
        let name = link.info.name.clone();
        let unsuitable = |why: &str| Error::Unsuitable(format!("{name} {why}"));
        drop(self.engine.lock()?);
        if Front::read(&link)?.is_some_and(|front| front.store == members.store) {
            return Err(unsuitable("is a member already"));
        }
        // One that is only unreachable would come back to find its place taken.
        let seats: Vec<_> =
            self.vacancies(&link, member, force).map_err(unsuitable)?.iter().collect();
        let [seat] = seats[..] else {
            let names: Vec<_> = seats.iter().map(|&seat| members.name(seat)).collect();
            return Err(unsuitable(&format!(
                "could replace {}. Bring back those that are not lost, or choose with --member",
                names.join(" or ")
            )));
        };
        check_free(std::slice::from_ref(&link), force, &members.timing)?;
        let header = Header { index: seat as u8, geometry: members.geometry.clone() };
        enrol(&link, members.store, &header, &[])?;
        members.each[seat].link.set(link).map_err(|_| unsuitable("is late: the member is back"))?;
        self.engine.lock()?.strangers.retain(|stranger| *stranger != name);
        let since = Instant::now();
        while !members.is_writable(seat) {
            members.wait_for(DriveSet::only(seat), since, Error::Unwritable)?;
        }
        self.engine.checkpoint().map(|()| seat)
    }

    /// The absent members that `link` could replace, or why there is none.
    fn vacancies(
        &self,
        link: &Link,
        member: Option<usize>,
        force: bool,
    ) -> Result<DriveSet, &'static str> {
        let members = &self.engine.members;
        let Geometry { seats, by_target, .. } = &members.geometry;
        let crowded = |seat: usize| {
            let others = members.those(|other| seats[other].domain != seats[seat].domain);
            others.iter().filter_map(|other| members.link(other)).any(|Link { info, .. }| {
                info.device == link.info.device || *by_target && info.target == link.info.target
            })
        };
        // An absent member may only be unreachable, and must keep its place if data depends on it.
        let (mut needed, mut doubted) = (DriveSet::default(), DriveSet::default());
        let up = members.those(|drive| members.is_up(drive));
        for (_, Piece { extent, .. }) in self.engine.state.lock().tree.extents.iter() {
            for (copy, other) in [(0, 1), (1, 0)] {
                let drive = DriveSet::only(extent.blob.at[copy].drive());
                if !up.has(extent.blob.at[other].drive()) {
                    needed = needed.with(drive);
                } else if extent.suspect[other] && !extent.suspect[copy] {
                    doubted = doubted.with(drive);
                }
            }
        }
        let mut left = members.those(|seat| members.link(seat).is_none());
        let mut keep = |test: &dyn Fn(usize) -> bool, why| {
            left = left.iter().filter(|&seat| test(seat)).collect();
            if left.is_empty() { Err(why) } else { Ok(left) }
        };
        keep(&|_| true, "is not needed: no member is absent")?;
        keep(
            &|seat| member.is_none_or(|member| member == seat),
            "cannot replace that member: no absent one has its number",
        )?;
        keep(
            &|seat| !needed.has(seat),
            "cannot be filled: some files have both copies on absent drives. Bring one of those \
             back, or delete the files that cannot be read",
        )?;
        keep(&|seat| seats[seat].blocks <= link.blocks(), "is smaller than the absent member")?;
        keep(
            &|seat| force || !doubted.has(seat),
            "would replace a member that may have the only good copy of some data; use --force",
        )?;
        keep(
            &|seat| force || !crowded(seat),
            "is on the same drive or target as the other copies; use --force",
        )
    }
}
