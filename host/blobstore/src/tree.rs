//! The metadata, in memory. [`Tree::apply`] changes it, for a running store and for replay alike.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::buffer::Buffers;
use crate::extent::{Extents, Piece, Run};
use crate::frame::encode;
use crate::layout::{BLOCK, BLOCK_BYTES};
use crate::record::{
    CREATE_BYTES, LINK_BYTES, MAP_BYTES, MAX_FILE_BLOCKS, MAX_FILE_BYTES, MAX_INODE, Meta, Record,
};
use crate::{Attr, Error, Inode, Kind, ROOT, Result};

/// The cookies of `.` and `..`, after which come those of names.
pub const DOT_COOKIES: [u64; 2] = [1, 2];

#[derive(Default)]
pub struct Directory {
    pub parent: Inode,
    pub by_name: BTreeMap<Arc<[u8]>, (Inode, u64)>,
    pub by_cookie: BTreeMap<u64, Arc<[u8]>>,
    cookies: u64,
    subdirectories: u32,
}

impl Directory {
    /// No name has a higher cookie, and every one that is added will.
    pub fn last_cookie(&self) -> u64 {
        DOT_COOKIES[1] + self.cookies
    }
}

pub enum Body {
    File,
    Directory(Box<Directory>),
    Symlink(Box<[u8]>),
}

pub struct Node {
    pub body: Body,
    pub meta: Meta,
    pub size: u64,
    /// The size without unlogged pages, so that a crash leaves an appended file short, not padded.
    pub recorded_size: u64,
    mapped_blocks: u64,
    pub names: u32,
}

impl Node {
    pub fn kind(&self) -> Kind {
        match self.body {
            Body::File => Kind::File,
            Body::Directory(_) => Kind::Directory,
            Body::Symlink(_) => Kind::Symlink,
        }
    }

    fn target(&self) -> &[u8] {
        if let Body::Symlink(target) = &self.body { target } else { &[] }
    }

    pub fn record_up_to(&mut self, end: u64) {
        self.recorded_size = self.recorded_size.max(end);
        self.size = self.size.max(end);
    }
}

#[derive(Default)]
pub struct Tree {
    pub nodes: BTreeMap<Inode, Box<Node>>,
    pub extents: Extents,
    pub buffers: Buffers,
    pub next_inode: Inode,
    /// Space that records have given up, for the caller to take.
    pub freed: Vec<Run>,
    name_bytes: u64,
}

fn ensure(sound: bool) -> Result<()> {
    sound.then_some(()).ok_or(Error::Invalid("a record contradicts the ones before it"))
}

impl Tree {
    pub fn node(&self, inode: Inode) -> Result<&Node> {
        self.nodes.get(&inode).map(|node| &**node).ok_or(Error::NotFound)
    }

    pub fn node_mut(&mut self, inode: Inode) -> Result<&mut Node> {
        self.nodes.get_mut(&inode).map(|node| &mut **node).ok_or(Error::NotFound)
    }

    pub fn file(&mut self, inode: Inode) -> Result<&mut Node> {
        let node = self.node_mut(inode)?;
        match node.body {
            Body::File => Ok(node),
            Body::Directory(_) => Err(Error::IsDirectory),
            Body::Symlink(_) => Err(Error::Invalid("a symbolic link has no data")),
        }
    }

    pub fn directory(&self, inode: Inode) -> Result<&Directory> {
        match &self.node(inode)?.body {
            Body::Directory(directory) => Ok(directory),
            _ => Err(Error::NotDirectory),
        }
    }

    fn directory_mut(&mut self, inode: Inode) -> Result<&mut Directory> {
        match &mut self.node_mut(inode)?.body {
            Body::Directory(directory) => Ok(directory),
            _ => Err(Error::NotDirectory),
        }
    }

    pub fn attr(&self, inode: Inode) -> Result<Attr> {
        let node = self.node(inode)?;
        let blocks = node.mapped_blocks + self.buffers.count(inode);
        Ok(Attr {
            inode,
            kind: node.kind(),
            size: node.size,
            blocks: blocks.min(node.size.div_ceil(BLOCK_BYTES)) * (BLOCK_BYTES / 512),
            mode: node.meta.mode,
            links: self.directory(inode).map_or(node.names, |dir| 2 + dir.subdirectories),
            uid: node.meta.uid,
            gid: node.meta.gid,
            atime: node.meta.atime.into(),
            mtime: node.meta.mtime.into(),
            ctime: node.meta.ctime.into(),
        })
    }

    /// `dir` and the directories above it. Damaged metadata cannot make it endless.
    pub fn ancestry(&self, dir: Inode) -> impl Iterator<Item = Inode> {
        let parent = |&dir: &Inode| Some(self.directory(dir).ok()?.parent).filter(|&up| up != dir);
        std::iter::successors(Some(dir), parent).take(self.nodes.len())
    }

    /// Every name: its directory, its inode and itself.
    pub fn links(&self) -> impl Iterator<Item = (Inode, Inode, &[u8])> {
        self.nodes.keys().flat_map(|&dir| {
            let names = self.directory(dir).into_iter().flat_map(|directory| &directory.by_name);
            names.map(move |(name, &(inode, _))| (dir, inode, &**name))
        })
    }

    /// The most that a checkpoint can take, without its pages.
    pub fn weight(&self) -> u64 {
        let nodes = self.nodes.len() as u64 + 1;
        nodes * CREATE_BYTES + self.name_bytes + self.extents.len() as u64 * MAP_BYTES
    }

    /// The records that rebuild this.
    pub fn checkpoint(&self) -> Vec<u8> {
        let nodes = self.nodes.iter().map(|(&inode, node)| {
            let (meta, size, target) = (node.meta, node.recorded_size, node.target());
            Record::Create { inode, kind: node.kind(), meta, size, target }
        });
        let links = self.links().map(|(dir, inode, name)| Record::Link { dir, inode, name });
        let map = |(inode, Piece { block, extent })| Record::Map { inode, block, extent };
        let mut bytes = Vec::with_capacity(self.weight() as usize);
        encode(&Record::Count { next: self.next_inode }, &mut bytes);
        let records = nodes.chain(links).chain(self.extents.iter().map(map));
        records.chain(self.buffers.records()).for_each(|record| encode(&record, &mut bytes));
        bytes
    }

    /// Applies a row of records that a drive has given.
    pub fn replay(&mut self, mut records: &[u8]) -> Result<()> {
        while !records.is_empty() {
            let (record, rest) = postcard::take_from_bytes(records)
                .map_err(|_| Error::Damaged("a record makes no sense".into()))?;
            self.apply(record).map_err(|error| Error::Damaged(error.to_string()))?;
            self.freed.clear();
            records = rest;
        }
        Ok(())
    }

    pub fn apply(&mut self, record: Record) -> Result<()> {
        match record {
            Record::Count { next } => self.next_inode = self.next_inode.max(next),
            Record::Create { inode, kind, meta, size, target } => {
                let fresh = (ROOT..MAX_INODE).contains(&inode) && !self.nodes.contains_key(&inode);
                ensure(fresh && size <= MAX_FILE_BYTES)?;
                let body = match kind {
                    Kind::File => Body::File,
                    Kind::Symlink => Body::Symlink(target.into()),
                    Kind::Directory => {
                        Body::Directory(Directory { parent: inode, ..Default::default() }.into())
                    }
                };
                let node =
                    Node { body, meta, size, recorded_size: size, mapped_blocks: 0, names: 0 };
                self.name_bytes += node.target().len() as u64;
                self.nodes.insert(inode, node.into());
                self.next_inode = self.next_inode.max(inode + 1);
            }
            Record::Touch { inode, meta } => self.node_mut(inode)?.meta = meta,
            Record::Remove { inode } => {
                let empty = self.directory(inode).map_or(true, |dir| dir.by_name.is_empty());
                let node = self.node(inode)?;
                ensure(node.names == 0 && empty && inode != ROOT)?;
                self.name_bytes -= node.target().len() as u64;
                self.nodes.remove(&inode);
                self.buffers.truncate(inode, 0);
                self.extents.punch(inode, 0..u64::MAX, &mut self.freed);
            }
            Record::Link { dir, inode, name } => self.link(dir, inode, name)?,
            Record::Unlink { dir, name } => self.unlink(dir, name)?,
            Record::Resize { inode, size } => self.resize(inode, size)?,
            Record::Map { inode, block, extent } => {
                let inside = (extent.skip.into()..=MAX_FILE_BLOCKS - 1).contains(&block);
                ensure(extent.is_sound() && inside)?;
                self.file(inode)?.record_up_to(block * BLOCK_BYTES + u64::from(extent.bytes));
                let piece = Piece { block, extent };
                self.buffers.discard(inode, block..piece.end());
                let unmapped = self.extents.punch(inode, block..piece.end(), &mut self.freed);
                self.extents.insert(inode, piece);
                let node = self.file(inode)?;
                node.mapped_blocks = node.mapped_blocks + extent.blocks() - unmapped;
            }
            Record::Page { inode, block, offset, data } => {
                let end = usize::from(offset) + data.len();
                ensure(!data.is_empty() && end <= BLOCK && block < MAX_FILE_BLOCKS)?;
                self.file(inode)?.record_up_to(block * BLOCK_BYTES + end as u64);
                self.buffers.write(inode, block, offset.into(), data);
                self.buffers.log(inode, block);
            }
        }
        Ok(())
    }

    fn link(&mut self, dir: Inode, inode: Inode, name: &[u8]) -> Result<()> {
        let node = self.node(inode)?;
        let is_directory = node.kind() == Kind::Directory;
        ensure(!is_directory || node.names == 0 && inode != ROOT && inode != dir)?;
        let directory = self.directory_mut(dir)?;
        ensure(!directory.by_name.contains_key(name))?;
        directory.cookies += 1;
        directory.subdirectories += u32::from(is_directory);
        let (shared, cookie) = (Arc::<[u8]>::from(name), directory.last_cookie());
        directory.by_name.insert(shared.clone(), (inode, cookie));
        directory.by_cookie.insert(cookie, shared);
        self.node_mut(inode)?.names += 1;
        if let Ok(child) = self.directory_mut(inode) {
            child.parent = dir;
        }
        self.name_bytes += LINK_BYTES + name.len() as u64;
        Ok(())
    }

    /// Moves a name to a place in its directory's listing that has been vacated.
    pub fn set_cookie(&mut self, dir: Inode, name: &[u8], cookie: u64) -> Result<()> {
        let Directory { by_name, by_cookie, .. } = self.directory_mut(dir)?;
        let (_, own) = by_name.get_mut(name).ok_or(Error::NotFound)?;
        let name = by_cookie.remove(&std::mem::replace(own, cookie));
        by_cookie.extend(name.map(|name| (cookie, name)));
        Ok(())
    }

    fn unlink(&mut self, dir: Inode, name: &[u8]) -> Result<()> {
        let directory = self.directory_mut(dir)?;
        let (inode, cookie) = directory.by_name.remove(name).ok_or(Error::NotFound)?;
        directory.by_cookie.remove(&cookie);
        let node = self.node_mut(inode)?;
        node.names -= 1;
        let is_directory = node.kind() == Kind::Directory;
        self.directory_mut(dir)?.subdirectories -= u32::from(is_directory);
        self.name_bytes -= LINK_BYTES + name.len() as u64;
        Ok(())
    }

    fn resize(&mut self, inode: Inode, size: u64) -> Result<()> {
        ensure(size <= MAX_FILE_BYTES)?;
        self.file(inode)?;
        self.buffers.truncate(inode, size);
        let end = size.div_ceil(BLOCK_BYTES);
        let unmapped = self.extents.punch(inode, end..u64::MAX, &mut self.freed);
        let last = self.extents.overlapping(inode, size / BLOCK_BYTES..end).next();
        if let Some(mut last) = last {
            let kept = size - last.block * BLOCK_BYTES;
            last.extent.bytes = last.extent.bytes.min(kept as u32);
            self.extents.insert(inode, last);
        }
        let node = self.file(inode)?;
        (node.size, node.recorded_size) = (size, size);
        node.mapped_blocks -= unmapped;
        Ok(())
    }
}
