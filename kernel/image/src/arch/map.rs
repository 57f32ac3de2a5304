//! The identity map. It is built once and never changes, so it needs no lock and no TLB shootdown.
//!
//! Only what the kernel uses is mapped: a core may read any normal memory on speculation, and a read
//! of firmware's secure RAM would be fatal.

use super::entry;
use aarch64_paging::descriptor::El1Attributes as Flags;
use aarch64_paging::idmap::IdMap;
use aarch64_paging::paging::{El1And0, MemoryRegion};
use core::mem::ManuallyDrop;
use core::ops::Range;

// `entry.s` makes attribute 0 Device-nGnRE, and attribute 1 write-back memory.
const PRESENT: Flags = Flags::VALID.union(Flags::ACCESSED).union(Flags::UXN);
const NORMAL: Flags = PRESENT.union(Flags::ATTRIBUTE_INDEX_1).union(Flags::INNER_SHAREABLE);
const DEVICE: Flags = PRESENT.union(Flags::ATTRIBUTE_INDEX_0).union(Flags::PXN);
const CODE: Flags = NORMAL.union(Flags::READ_ONLY);
const CONSTANT: Flags = CODE.union(Flags::PXN);
const DATA: Flags = NORMAL.union(Flags::PXN);

unsafe extern "C" {
    fn use_tables(root: usize);
}

/// Replaces the early map with one of the image and the given ranges, in the largest blocks that fit.
///
/// # Safety
///
/// Only the boot core runs, and nothing outside the image is borrowed. `ram` and `constant` are RAM.
pub unsafe fn install(ram: &[Range<u64>], constant: Option<Range<u64>>, devices: &[Range<u64>]) {
    let mut tables = ManuallyDrop::new(IdMap::with_asid(0, 0, El1And0));
    let mut map = |range: &Range<u64>, flags| {
        if !range.is_empty() {
            let region = MemoryRegion::new(range.start as usize, range.end as usize);
            tables.map_range(&region, flags).expect("the board's addresses have 48 bits");
        }
    };
    devices.iter().for_each(|range| map(range, DEVICE));
    ram.iter().for_each(|range| map(range, DATA));
    constant.iter().for_each(|range| map(range, CONSTANT));
    map(&entry::text(), CODE);
    map(&entry::read_only(), CONSTANT);
    let mut next = entry::read_only().end;
    for guard in entry::guards() {
        map(&(next..guard.start), DATA);
        next = guard.end;
    }
    map(&(next..entry::image().end), DATA);
    // SAFETY: the tables are never freed, and keep all of the image that is in use where it was.
    unsafe { use_tables(tables.root_address().0) }
}
