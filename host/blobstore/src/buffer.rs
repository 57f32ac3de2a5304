//! Data that has been written to files and is in no blob yet.
//!
//! A small sync copies it into the journal, which takes one write. The page stays here all the
//! same until it is stored, and every checkpoint until then carries it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::Inode;
use crate::extent::Key;
use crate::layout::{BLOCK, BLOCK_BYTES};
use crate::record::Record;

/// The whole content of one block of a file. What lies past `data` is zeros.
#[derive(Default)]
pub struct Page {
    /// Shared with a write-back in progress, which can so tell whether it has changed.
    pub data: Arc<Vec<u8>>,
    /// Whether the journal has some version of it.
    pub logged: bool,
    /// The bytes that differ from that version.
    changed: Range<u16>,
}

impl Page {
    /// The bytes that the journal lacks.
    fn unlogged(&self) -> Range<usize> {
        let clip = |at: u16| usize::from(at).min(self.data.len());
        if self.logged {
            clip(self.changed.start)..clip(self.changed.end)
        } else {
            0..self.data.len()
        }
    }
}

/// The pages of all files.
#[derive(Default)]
pub struct Buffers {
    pages: BTreeMap<Key, Page>,
    counts: BTreeMap<Inode, u64>,
    pub logged: u64,
}

impl Buffers {
    pub fn len(&self) -> u64 {
        self.pages.len() as u64
    }

    pub fn count(&self, inode: Inode) -> u64 {
        self.counts.get(&inode).copied().unwrap_or(0)
    }

    pub fn files(&self) -> impl Iterator<Item = Inode> {
        self.counts.keys().copied()
    }

    pub fn get(&self, inode: Inode, block: u64) -> Option<&Page> {
        self.pages.get(&(inode, block))
    }

    pub fn within(
        &self,
        inode: Inode,
        blocks: Range<u64>,
    ) -> impl DoubleEndedIterator<Item = (u64, &Page)> {
        let keys = (inode, blocks.start)..(inode, blocks.end.max(blocks.start));
        self.pages.range(keys).map(|(key, page)| (key.1, page))
    }

    /// Changes part of a page, which starts as zeros.
    pub fn write(&mut self, inode: Inode, block: u64, offset: usize, bytes: &[u8]) {
        let page = self.pages.entry((inode, block)).or_insert_with(|| {
            *self.counts.entry(inode).or_default() += 1;
            Page::default()
        });
        let (data, end) = (Arc::make_mut(&mut page.data), offset + bytes.len());
        if data.is_empty() && offset == 0 {
            *data = bytes.to_vec();
        } else {
            data.reserve_exact(BLOCK - data.len());
            data.resize(data.len().max(end), 0);
            data[offset..end].copy_from_slice(bytes);
        }
        let new = offset as u16..end as u16;
        let old = if page.changed.is_empty() { &new } else { &page.changed };
        page.changed = old.start.min(new.start)..old.end.max(new.end);
    }

    /// Notes that the journal has all of a page, and gives the record that makes it so.
    pub fn log(&mut self, inode: Inode, block: u64) -> Option<Record<'_>> {
        let page = self.pages.get_mut(&(inode, block))?;
        let unlogged = page.unlogged();
        self.logged += u64::from(!page.logged);
        (page.logged, page.changed) = (true, 0..0);
        let (offset, data) = (unlogged.start as u16, &page.data[unlogged]);
        (!data.is_empty()).then_some(Record::Page { inode, block, offset, data })
    }

    /// The blocks of a file that the journal lacks, and how many bytes of each.
    pub fn unlogged(&self, inode: Inode) -> impl Iterator<Item = (u64, usize)> {
        let sizes = self.within(inode, 0..u64::MAX).map(|(at, page)| (at, page.unlogged().len()));
        sizes.filter(|&(_, bytes)| bytes > 0)
    }

    /// The records that a checkpoint needs.
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let logged = self.pages.iter().filter(|(_, page)| page.logged);
        logged.map(|(&(inode, block), p)| Record::Page { inode, block, offset: 0, data: &p.data })
    }

    pub fn discard(&mut self, inode: Inode, blocks: Range<u64>) {
        let keys = (inode, blocks.start)..(inode, blocks.end);
        let mut left = self.count(inode);
        for (_, page) in self.pages.extract_if(keys, |_, _| true) {
            self.logged -= u64::from(page.logged);
            left -= 1;
        }
        match left {
            0 => self.counts.remove(&inode),
            _ => self.counts.insert(inode, left),
        };
    }

    pub fn truncate(&mut self, inode: Inode, size: u64) {
        self.discard(inode, size.div_ceil(BLOCK_BYTES)..u64::MAX);
        if let Some(page) = self.pages.get_mut(&(inode, size / BLOCK_BYTES)) {
            Arc::make_mut(&mut page.data).truncate((size % BLOCK_BYTES) as usize);
        }
    }
}
