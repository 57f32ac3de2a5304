//! What callers see of files and directories.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// The number of a file, directory or symbolic link. None is used twice.
pub type Inode = u64;

/// The top directory.
pub const ROOT: Inode = 1;

/// What an inode is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Kind {
    File,
    Directory,
    Symlink,
}

/// Whose a new inode is. The store keeps permissions, and leaves checking them to its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Owner {
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
}

/// What `stat` gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Attr {
    pub inode: Inode,
    pub kind: Kind,
    pub size: u64,
    /// The space of one copy, in units of 512 bytes.
    pub blocks: u64,
    /// The permission bits.
    pub mode: u16,
    pub links: u32,
    pub uid: u32,
    pub gid: u32,
    /// Reading does not change it.
    pub atime: SystemTime,
    pub mtime: SystemTime,
    pub ctime: SystemTime,
}

/// The attributes to change.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct SetAttr {
    pub mode: Option<u16>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    /// Truncates or extends a file.
    pub size: Option<u64>,
    pub atime: Option<SystemTime>,
    pub mtime: Option<SystemTime>,
}

/// One name in a directory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct DirEntry {
    /// Where to go on from. It stays good while the store is open, whatever else changes.
    pub cookie: u64,
    pub inode: Inode,
    pub kind: Kind,
    pub name: Vec<u8>,
}
