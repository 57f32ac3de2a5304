//! What a drive holds, and what of that would survive a loss of power.

use crate::model::{self, SECTOR};
use crate::{Seen, stage::Stage};
use std::rc::Rc;

#[derive(Clone, Debug)]
pub(super) enum Sector {
    /// One word, over and over.
    Filled(u64),
    Other(Rc<[u8; SECTOR]>),
}

impl Sector {
    pub fn of(bytes: &[u8; SECTOR]) -> Self {
        model::word_of(bytes).map_or_else(|| Self::Other(Rc::new(*bytes)), Self::Filled)
    }
}

/// Counts the writes that a drive has taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Mark(u64);

struct Cached {
    mark: Mark,
    start: usize,
    sectors: Vec<Sector>,
}

pub(super) struct Media {
    current: Vec<Sector>,
    durable: Vec<Sector>,
    /// Oldest first.
    cache: Vec<Cached>,
    pub mark: Mark,
}

impl Media {
    pub fn new(sectors: Vec<Sector>) -> Self {
        Self { current: sectors.clone(), durable: sectors, cache: Vec::new(), mark: Mark(0) }
    }

    pub fn read(&self, start: usize, out: &mut [u8]) {
        for (sector, out) in self.current[start..].iter().zip(out.as_chunks_mut().0) {
            match sector {
                Sector::Filled(word) => model::fill(out as &mut [u8; SECTOR], *word),
                Sector::Other(bytes) => *out = **bytes,
            }
        }
    }

    pub fn write(&mut self, start: usize, sectors: Vec<Sector>, is_durable: bool) {
        let end = start + sectors.len();
        self.current[start..end].clone_from_slice(&sectors);
        self.mark.0 += 1;
        if !is_durable {
            return self.cache.push(Cached { mark: self.mark, start, sectors });
        }
        self.durable[start..end].clone_from_slice(&sectors);
        for older in &mut self.cache {
            for at in start.max(older.start)..end.min(older.start + older.sectors.len()) {
                older.sectors[at - older.start] = sectors[at - start].clone();
            }
        }
    }

    /// Makes the writes up to `mark` durable, and no others.
    pub fn flush(&mut self, mark: Mark) {
        let count = self.cache.partition_point(|cached| cached.mark <= mark);
        for Cached { start, sectors, .. } in self.cache.drain(..count) {
            self.durable[start..][..sectors.len()].clone_from_slice(&sectors);
        }
    }

    /// Each cached write is lost, kept, or torn between blocks of `block` sectors.
    pub fn lose_cache(&mut self, stage: &Stage, block: usize) {
        let cache = std::mem::take(&mut self.cache);
        for Cached { start, sectors, .. } in &cache {
            let lost = stage.count_if(stage.dice.one_in(2), Seen::CacheLost);
            let torn =
                stage.count_if(!lost && sectors.len() > block && stage.dice.one_in(2), Seen::Torn);
            for (to, from) in self.durable[*start..].chunks_mut(block).zip(sectors.chunks(block)) {
                if !(lost || torn && stage.dice.one_in(2)) {
                    to.clone_from_slice(from);
                }
            }
        }
        for Cached { start, sectors, .. } in cache {
            let range = start..start + sectors.len();
            self.current[range.clone()].clone_from_slice(&self.durable[range]);
        }
    }
}
