//! How full and how healthy a store is.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use crate::Store;
use crate::extent::BLOB_BLOCKS;
use crate::layout::{BLOCK, BLOCK_BYTES};
use crate::record::{CREATE_BYTES, LINK_BYTES, MAP_BYTES, MAX_NAME};

/// The metadata of a small file with a name of 16 bytes.
const FILE_BYTES: u64 = CREATE_BYTES + LINK_BYTES + 16 + MAP_BYTES;

/// What `statfs` gives. Sizes count one copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Usage {
    pub block_bytes: u32,
    pub total_bytes: u64,
    pub free_bytes: u64,
    /// The files that there are, and [`Usage::free_files`].
    pub files: u64,
    /// About how many more small files the metadata has room for.
    pub free_files: u64,
    pub name_max: u32,
}

/// The health of a store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    /// Every member, present or not.
    pub drives: Vec<DriveStatus>,
    /// The namespaces that were offered and are not members.
    pub strangers: Vec<String>,
    /// Data that has a copy missing or in doubt, and waits for repair.
    pub single_copy_bytes: u64,
    /// Since the store was opened.
    pub repaired_blocks: u64,
}

/// The health of one member. Its counts are of commands since the store was opened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct DriveStatus {
    pub name: String,
    pub up: bool,
    /// Whether it has all of the metadata, and takes part in commits.
    pub current: bool,
    /// Its room for blobs.
    pub bytes: u64,
    pub used_bytes: u64,
    pub reads: u64,
    pub writes: u64,
    pub errors: u64,
}

/// What a scrub found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scrub {
    /// The data that was looked at, counting one copy.
    pub checked_bytes: u64,
    /// Blocks that were bad on one drive and have been rewritten.
    pub repaired_blocks: u64,
    /// Data with a copy that could not be reached or repaired.
    pub unprotected_bytes: u64,
    /// Blocks that are bad on both drives.
    pub lost_blocks: u64,
    /// The paths of the first thousand files that have such blocks, escaped for printing.
    pub damaged_files: Vec<String>,
}

impl Store {
    /// How much room there is.
    pub fn statfs(&self) -> Usage {
        let state = self.engine.state.lock();
        let free = (state.space.free() + state.freed_blocks).saturating_sub(state.promised(0));
        let room = state.metadata_room(0).unwrap_or(0);
        let free_files = room / FILE_BYTES;
        // On very large drives it is the room for extents that runs out first.
        let mappable = |metadata: u64| metadata / MAP_BYTES * BLOB_BLOCKS;
        let total = state.space.total.min(mappable(state.metadata_limit()));
        Usage {
            block_bytes: BLOCK as u32,
            total_bytes: total * BLOCK_BYTES,
            free_bytes: free.min(total).min(mappable(room)) * BLOCK_BYTES,
            files: state.tree.nodes.len() as u64 + free_files,
            free_files,
            name_max: MAX_NAME as u32,
        }
    }

    /// How the drives are doing.
    pub fn status(&self) -> Status {
        let (members, state) = (&self.engine.members, self.engine.state.lock());
        let drive = |drive| {
            let (link, data) = (members.link(drive), members.geometry.data(drive));
            let counts = link.map(|link| link.counts.clone()).unwrap_or_default();
            DriveStatus {
                name: members.name(drive),
                up: members.is_up(drive),
                current: state.holders.has(drive) && members.is_writable(drive),
                bytes: (data.end - data.start) * BLOCK_BYTES,
                used_bytes: state.space.used(drive) * BLOCK_BYTES,
                reads: counts.reads.load(Relaxed),
                writes: counts.writes.load(Relaxed),
                errors: counts.errors.load(Relaxed),
            }
        };
        Status {
            drives: members.geometry.all().iter().map(drive).collect(),
            strangers: state.strangers.clone(),
            single_copy_bytes: state.tree.extents.suspect_blocks * BLOCK_BYTES,
            repaired_blocks: state.repaired_blocks,
        }
    }
}

struct Mebibytes(u64);

impl fmt::Display for Mebibytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Rounded up, so that a little is never shown as none.
        write!(f, "{:.1} MiB", (self.0 as f64 / f64::from(1 << 20) * 10.0).ceil() / 10.0)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for DriveStatus { name, up, current, bytes, used_bytes, errors, .. } in &self.drives {
            let health = match (up, current) {
                (false, _) => "away",
                (true, false) => "behind",
                (true, true) => "current",
            };
            let (used, all) = (Mebibytes(*used_bytes), Mebibytes(*bytes));
            writeln!(f, "{name}: {health}, {used} of {all} used, {errors} errors")?;
        }
        for name in &self.strangers {
            writeln!(f, "{name}: not a member")?;
        }
        let waiting = Mebibytes(self.single_copy_bytes);
        write!(f, "{waiting} awaits repair, {} blocks repaired", self.repaired_blocks)
    }
}

impl fmt::Display for Scrub {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { repaired_blocks, lost_blocks, .. } = self;
        let checked = Mebibytes(self.checked_bytes);
        write!(f, "{checked} checked, {repaired_blocks} blocks repaired, {lost_blocks} lost")?;
        if self.unprotected_bytes > 0 {
            write!(f, "\n{} has a copy that is out of reach", Mebibytes(self.unprotected_bytes))?;
        }
        self.damaged_files.iter().try_for_each(|path| write!(f, "\ndamaged: {path}"))
    }
}
