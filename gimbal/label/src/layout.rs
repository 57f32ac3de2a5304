//! A drive's volumes, and the space between them.

use alloc::{collections::BTreeSet, vec::Vec};
use core::cmp::Reverse;
use gimbal_roster::{EXTENT_UNIT, Extent, MAX_NSID, Volume, label_guard::GUARDED_BYTES};

/// The most volumes on a drive.
pub const MAX_VOLUMES: usize = 256;

/// The most extents of all of a drive's volumes together.
pub const MAX_EXTENTS: usize = 16_384;

/// The first byte that a volume may hold.
pub const DATA_START: u64 = GUARDED_BYTES;

const _: () = assert!(DATA_START.is_multiple_of(EXTENT_UNIT) && MAX_VOLUMES < MAX_NSID as usize);

/// The volumes of one drive.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// The namespace id that was given out last, or zero.
    pub last_nsid: u32,
    /// In rising order of namespace id.
    pub volumes: Vec<Volume>,
}

impl Layout {
    /// Adds a volume under the next free namespace id, which replaces its own. Ids go round, so
    /// that a host that missed a deletion does not take a new volume for the old one.
    ///
    /// # Panics
    /// If every id is taken, which takes more than [`MAX_VOLUMES`].
    pub fn insert(&mut self, volume: Volume) -> &Volume {
        let place = |nsid| self.volumes.binary_search_by_key(&nsid, |volume| volume.nsid).err();
        let (nsid, at) = (self.last_nsid..self.last_nsid + MAX_NSID)
            .map(|before| before % MAX_NSID + 1)
            .find_map(|nsid| Some((nsid, place(nsid)?)))
            .expect("there are more ids than volumes");
        self.last_nsid = nsid;
        self.volumes.insert(at, Volume { nsid, ..volume });
        &self.volumes[at]
    }

    /// The extents of every volume.
    pub fn extents(&self) -> impl Iterator<Item = Extent> {
        self.volumes.iter().flat_map(|volume| volume.extents.iter().copied())
    }

    /// Whether the data path may rely on this layout, on a drive of this size.
    pub(crate) fn is_sound(&self, drive_bytes: u64) -> bool {
        let mut extents: Vec<_> = self.extents().collect();
        extents.sort_unstable();
        let fits = |extent: &Extent| {
            (extent.start | extent.len).is_multiple_of(EXTENT_UNIT)
                && extent.len > 0
                && extent.start >= DATA_START
                && extent.start.checked_add(extent.len).is_some_and(|end| end <= drive_bytes)
        };
        let (mut ids, mut names) = (BTreeSet::new(), BTreeSet::new());
        self.last_nsid <= MAX_NSID
            && self.volumes.len() <= MAX_VOLUMES
            && self.volumes.is_sorted_by(|a, b| a.nsid < b.nsid)
            && self.volumes.iter().all(|volume| {
                (1..=MAX_NSID).contains(&volume.nsid)
                    && !volume.extents.is_empty()
                    && ids.insert(volume.id)
                    && names.insert(&volume.name)
            })
            && extents.len() <= MAX_EXTENTS
            && extents.iter().all(fits)
            && extents.is_sorted_by(|a, b| a.end() <= b.start)
    }
}

/// The free space of a drive.
#[derive(Clone, Debug)]
pub struct Space {
    holes: Vec<Extent>,
    spare_extents: usize,
}

impl Space {
    /// The bytes that volumes may take of a drive of this size.
    pub const fn capacity(drive_bytes: u64) -> u64 {
        (drive_bytes - drive_bytes % EXTENT_UNIT).saturating_sub(DATA_START)
    }

    /// What these extents of a sound layout leave free.
    pub fn around(used: impl Iterator<Item = Extent>, drive_bytes: u64) -> Self {
        let mut used: Vec<_> = used.collect();
        used.sort_unstable();
        let spare_extents = MAX_EXTENTS.saturating_sub(used.len());
        used.push(Extent { start: DATA_START + Self::capacity(drive_bytes), len: 0 });
        let mut start = DATA_START;
        let holes = used.into_iter().filter_map(|next| {
            let hole = Extent { start, len: next.start.saturating_sub(start) };
            start = next.end();
            (hole.len > 0).then_some(hole)
        });
        Self { holes: holes.collect(), spare_extents }
    }

    /// Chooses `bytes`, a multiple of [`EXTENT_UNIT`], in few pieces: from the hole that starts at
    /// `after`, then from the smallest hole that holds the rest, taking the largest until one does.
    /// `None` if there is too little space, or it is in too many pieces.
    pub fn allocate(mut self, mut bytes: u64, after: Option<u64>) -> Option<Vec<Extent>> {
        let adjacent = self.holes.iter().position(|hole| Some(hole.start) == after);
        let mut next = adjacent.map(|at| self.holes.swap_remove(at));
        self.holes.sort_unstable_by_key(|hole| (hole.len, Reverse(hole.start)));
        let mut taken = Vec::new();
        while bytes > 0 {
            let hole = next.take().or_else(|| {
                let least = self.holes.get(self.holes.partition_point(|hole| hole.len < bytes));
                match least.map(|hole| hole.len) {
                    // Of equal holes the last is the lowest.
                    Some(len) => Some(self.holes[self.holes.partition_point(|h| h.len <= len) - 1]),
                    None => self.holes.pop(),
                }
            })?;
            let len = hole.len.min(bytes);
            taken.push(Extent { start: hole.start, len });
            bytes -= len;
        }
        (taken.len() <= self.spare_extents).then_some(taken)
    }
}
