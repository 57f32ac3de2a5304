//! The changes that make up the metadata. A journal batch is a row of them, and so is a checkpoint.
//! The order of variants and fields is the format.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::extent::Extent;
use crate::layout::{BLOCK, BLOCK_BYTES};
use crate::{Inode, Kind, Owner};

pub const MAX_FILE_BYTES: u64 = 1 << 48;
pub const MAX_FILE_BLOCKS: u64 = MAX_FILE_BYTES / BLOCK_BYTES;
pub const MAX_INODE: Inode = 1 << 48;
pub const MAX_NAME: usize = 255;
pub const MAX_TARGET: usize = 4095;

// The most that each record takes, less its name or target. Their sum bounds a checkpoint.
pub const CREATE_BYTES: u64 = 62;
pub const LINK_BYTES: u64 = 17;
pub const MAP_BYTES: u64 = 53;
pub const PAGE_BYTES: u64 = 18 + BLOCK as u64;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Record<'a> {
    /// No inode below this is free.
    Count {
        next: Inode,
    },
    Create {
        inode: Inode,
        kind: Kind,
        meta: Meta,
        size: u64,
        target: &'a [u8],
    },
    Touch {
        inode: Inode,
        meta: Meta,
    },
    /// Drops an inode that has no name, with its data.
    Remove {
        inode: Inode,
    },
    Link {
        dir: Inode,
        inode: Inode,
        name: &'a [u8],
    },
    Unlink {
        dir: Inode,
        name: &'a [u8],
    },
    Resize {
        inode: Inode,
        size: u64,
    },
    /// Replaces part of a file, extents and pages alike.
    Map {
        inode: Inode,
        block: u64,
        extent: Extent,
    },
    /// Data that is in no blob yet. The page starts as zeros, and hides the extent beneath.
    Page {
        inode: Inode,
        block: u64,
        offset: u16,
        data: &'a [u8],
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Meta {
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub atime: Time,
    pub mtime: Time,
    pub ctime: Time,
}

impl Meta {
    pub const MODE_BITS: u16 = 0o7777;

    pub fn new(Owner { mode, uid, gid }: Owner, now: Time) -> Self {
        Self { mode: mode & Self::MODE_BITS, uid, gid, atime: now, mtime: now, ctime: now }
    }

    pub fn modified(self, now: Time) -> Self {
        Self { mtime: now, ctime: now, ..self }
    }
}

/// Nanoseconds from 1970, which reach from 1678 to 2262.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Time(i64);

impl Time {
    pub fn now() -> Self {
        SystemTime::now().into()
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        let nanos = |span: Duration| i64::try_from(span.as_nanos()).unwrap_or(i64::MAX);
        Self(time.duration_since(UNIX_EPOCH).map_or_else(|early| -nanos(early.duration()), nanos))
    }
}

impl From<Time> for SystemTime {
    fn from(Time(nanos): Time) -> Self {
        let span = Duration::from_nanos(nanos.unsigned_abs());
        if nanos < 0 { UNIX_EPOCH - span } else { UNIX_EPOCH + span }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::extent::{Blob, Place, Sums};
    use crate::layout::MAX_DRIVE_BLOCKS;

    #[test]
    fn the_longest_records_are_no_longer_than_reckoned() {
        let bytes = |record| postcard::to_allocvec::<Record>(&record).unwrap().len() as u64;
        let (inode, block) = (MAX_INODE, MAX_FILE_BLOCKS - 1);
        let meta = Meta::new(Owner { mode: !0, uid: !0, gid: !0 }, Time(i64::MIN));
        let create = |kind, size, target| Record::Create { inode, kind, meta, size, target };
        assert!(bytes(create(Kind::File, MAX_FILE_BYTES, &[])) <= CREATE_BYTES);
        assert!(bytes(create(Kind::Symlink, 4095, &[0; 4095])) <= CREATE_BYTES + 4095);
        assert_eq!(bytes(Record::Link { dir: inode, inode, name: &[0; 255] }), LINK_BYTES + 255);
        let at = [Place::new(31, MAX_DRIVE_BLOCKS - 1); 2];
        let blob = Blob { at, sums: Sums::Inline([!0; 2]) };
        let extent = Extent { blob, skip: 0, bytes: 2 << 12, suspect: [true; 2] };
        let table = Blob { at, sums: Sums::Table(!0) };
        for extent in [extent, Extent { blob: table, skip: 255, bytes: 1 << 20, ..extent }] {
            assert!(bytes(Record::Map { inode, block, extent }) <= MAP_BYTES);
        }
        assert!(bytes(Record::Page { inode, block, offset: 0, data: &[0; BLOCK] }) <= PAGE_BYTES);
    }
}
