//! The heap, for start-up and management. It begins inside the image and grows by whole runs.

#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};
use linked_list_allocator::Heap;
use spin::mutex::SpinMutex;

const FIRST_SIZE: usize = 8 << 20;
const MAX_RUNS: usize = 8;

/// A `Heap` spans one run of memory, so there is one for each.
struct Heaps(SpinMutex<heapless::Vec<Heap, MAX_RUNS>>);

#[global_allocator]
static HEAPS: Heaps = Heaps(SpinMutex::new(heapless::Vec::new()));

/// Gives the heap its first run.
///
/// # Safety
///
/// It is called once.
pub unsafe fn init() {
    #[unsafe(link_section = ".uninit.heap")]
    static mut FIRST: MaybeUninit<[u8; FIRST_SIZE]> = MaybeUninit::uninit();
    // SAFETY: this is the only use of `FIRST`.
    add(unsafe { Heap::new((&raw mut FIRST).cast(), FIRST_SIZE) });
}

/// Adds `memory` to the heap.
///
/// # Panics
///
/// On the eighth call, or if `memory` is only a few bytes long.
pub fn grow(memory: &'static mut [u8]) {
    // SAFETY: the caller has given the memory up for good.
    add(unsafe { Heap::new(memory.as_mut_ptr(), memory.len()) });
}

/// The bytes in use.
pub fn used() -> usize {
    HEAPS.0.lock().iter().map(Heap::used).sum()
}

fn add(heap: Heap) {
    let added = HEAPS.0.lock().push(heap).is_ok();
    assert!(added, "the heap has too many runs");
}

// SAFETY: each `Heap` hands out disjoint blocks of its own run, and gets back only those.
unsafe impl GlobalAlloc for Heaps {
    /// On null, the infallible collections panic with "memory allocation of N bytes failed".
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let block = self.0.lock().iter_mut().find_map(|heap| heap.allocate_first_fit(layout).ok());
        block.map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let mut heaps = self.0.lock();
        if let Some(heap) = heaps.iter_mut().find(|it| (it.bottom()..it.top()).contains(&block)) {
            // SAFETY: the caller got the block from `alloc` with this layout, and it is in this run.
            unsafe { heap.deallocate(NonNull::new_unchecked(block), layout) }
        }
    }
}
