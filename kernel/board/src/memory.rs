//! Which RAM is free to use.

use crate::Board;
use alloc::vec::Vec;
use core::ops::Range;

/// The size of a page, in bytes.
pub const PAGE: u64 = 4096;

/// Whether two ranges share an address.
pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

pub(crate) fn contains(outer: &Range<u64>, inner: &Range<u64>) -> bool {
    outer.start <= inner.start && inner.start <= inner.end && inner.end <= outer.end
}

impl Board {
    /// Whether all of `range` is RAM.
    pub fn is_ram(&self, range: &Range<u64>) -> bool {
        self.banks().iter().any(|bank| contains(bank, range))
    }

    /// The whole pages of RAM that hold nothing reserved, and no part of the initrd or of `image`.
    /// The runs are disjoint and in rising order.
    pub fn free_memory(&self, image: Range<u64>) -> Vec<Range<u64>> {
        let mut free = self.banks();
        // Address zero is the null pointer, whatever lies there.
        let taken = [image, 0..PAGE].into_iter().chain(self.initrd.clone());
        for hole in taken.chain(self.reserved.iter().cloned()).filter(|hole| !hole.is_empty()) {
            let around = |run: &Range<u64>| {
                [run.start..run.end.min(hole.start), run.start.max(hole.end)..run.end]
            };
            free = free.iter().flat_map(around).filter(|run| !run.is_empty()).collect();
        }
        let pages = |run: &Range<u64>| run.start.next_multiple_of(PAGE)..run.end / PAGE * PAGE;
        free.iter().map(pages).filter(|run| !run.is_empty()).collect()
    }

    /// The banks in rising order, joined where they touch, so that no byte is counted twice.
    fn banks(&self) -> Vec<Range<u64>> {
        let mut banks = self.memory.clone();
        banks.sort_unstable_by_key(|bank| bank.start);
        banks.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        banks
    }
}
