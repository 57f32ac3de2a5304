//! Translations between the store's types and FUSE's.

use std::time::{Duration, SystemTime};

use fuser::{
    Errno, FileAttr, FileType, Generation, INodeNo, Mode, ReplyAttr, ReplyEmpty, ReplyEntry,
    TimeOrNow,
};
use gimbal_blobstore::{Attr, Error, Kind, Owner, SetAttr};

/// How long the kernel may keep names and attributes. Nothing changes them but through it.
pub const TTL: Duration = Duration::from_secs(3600);
/// Inode numbers are never used again.
pub const GENERATION: Generation = Generation(0);
/// The size of IO that programs are advised to use: one command to a drive.
const IO_BYTES: u32 = 128 << 10;

pub fn errno(error: Error) -> Errno {
    Errno::from_i32(error.errno())
}

/// For a request that names an inode by number. If that has gone, the kernel walks the path again.
pub fn inode_errno(error: Error) -> Errno {
    if error == Error::NotFound { Errno::ESTALE } else { errno(error) }
}

pub fn file_type(kind: Kind) -> FileType {
    match kind {
        Kind::File => FileType::RegularFile,
        Kind::Directory => FileType::Directory,
        Kind::Symlink => FileType::Symlink,
    }
}

pub fn file_attr(attr: &Attr) -> FileAttr {
    FileAttr {
        ino: INodeNo(attr.inode),
        size: attr.size,
        blocks: attr.blocks,
        atime: attr.atime,
        mtime: attr.mtime,
        ctime: attr.ctime,
        crtime: attr.ctime,
        kind: file_type(attr.kind),
        perm: attr.mode,
        nlink: attr.links,
        uid: attr.uid,
        gid: attr.gid,
        rdev: 0,
        blksize: IO_BYTES,
        flags: 0,
    }
}

/// The kernel has already applied the umask.
pub fn owner(mode: Mode, owner: fuser::Owner) -> Owner {
    Owner { mode: mode.bits(), uid: owner.uid, gid: owner.gid }
}

pub fn changes(changes: fuser::SetAttr) -> SetAttr {
    let time = |time| match time {
        TimeOrNow::SpecificTime(time) => time,
        TimeOrNow::Now => SystemTime::now(),
    };
    SetAttr {
        mode: changes.mode.map(|mode| mode.bits()),
        uid: changes.uid,
        gid: changes.gid,
        size: changes.size,
        atime: changes.atime.map(time),
        mtime: changes.mtime.map(time),
    }
}

/// A reply that can be made from what the store returns.
pub trait Answer<T> {
    fn answer(self, outcome: Result<T, Error>);
}

impl Answer<()> for ReplyEmpty {
    fn answer(self, outcome: Result<(), Error>) {
        match outcome {
            Ok(()) => self.ok(),
            Err(error) => self.error(errno(error)),
        }
    }
}

impl Answer<Attr> for ReplyEntry {
    fn answer(self, outcome: Result<Attr, Error>) {
        match outcome {
            Ok(attr) => self.entry(&TTL, &file_attr(&attr), GENERATION),
            Err(error) => self.error(errno(error)),
        }
    }
}

impl Answer<Attr> for ReplyAttr {
    fn answer(self, outcome: Result<Attr, Error>) {
        match outcome {
            Ok(attr) => self.attr(&TTL, &file_attr(&attr)),
            Err(error) => self.error(inode_errno(error)),
        }
    }
}
