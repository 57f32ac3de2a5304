//! Arrays that a driver and its device both use: rings, descriptor tables and page lists.

#![allow(unsafe_code)]

use crate::dma::{Arena, OutOfMemory};
use core::ptr::NonNull;
use zerocopy::FromBytes;

/// A zeroed, page-aligned array in DMA memory. Its length is a power of two and indexes wrap, which
/// costs less than a bounds check. Ordering is the caller's job: see [`crate::mmio::barrier`].
#[derive(Debug)]
pub(crate) struct Shared<T> {
    start: NonNull<T>,
    mask: usize,
}

// SAFETY: this is the CPU's only handle to the memory, like a `Box<[T]>`.
unsafe impl<T: Send> Send for Shared<T> {}

impl<T: FromBytes + Copy> Shared<T> {
    const ALIGN: usize = 4096;

    /// An array of at least `len` entries.
    pub fn new(arena: &mut Arena, len: usize) -> Result<Self, OutOfMemory> {
        const { assert!(align_of::<T>() <= Self::ALIGN) };
        let len = len.checked_next_power_of_two().ok_or(OutOfMemory)?;
        let memory =
            arena.take(len.checked_mul(size_of::<T>()).ok_or(OutOfMemory)?, Self::ALIGN)?;
        memory.fill(0);
        Ok(Self { start: NonNull::from(memory).cast(), mask: len - 1 })
    }

    #[inline]
    fn pointer(&self, index: usize) -> NonNull<T> {
        // SAFETY: the masked index is inside the array.
        unsafe { self.start.add(index & self.mask) }
    }

    /// Where the device finds an entry.
    #[inline]
    pub fn bus_address(&self, index: usize) -> u64 {
        self.pointer(index).as_ptr().expose_provenance() as u64
    }

    /// Reads an entry that the device may be writing. An integer is read in one access.
    #[inline]
    pub fn read(&self, index: usize) -> T {
        // SAFETY: the pointer is aligned and inside the array, and any bytes are a valid `T`.
        unsafe { self.pointer(index).read_volatile() }
    }

    /// Writes an entry that the device may be reading. An integer is written in one access.
    #[inline]
    pub fn write(&mut self, index: usize, value: T) {
        // SAFETY: the pointer is aligned and inside the array.
        unsafe { self.pointer(index).write_volatile(value) }
    }
}

impl<const N: usize> Shared<[u64; N]> {
    /// Writes the first words of an entry, one store each. Under strict alignment the compiler
    /// would otherwise build vectors, and take them apart again through the stack.
    #[inline]
    pub fn write_words(&mut self, index: usize, count: usize, mut word: impl FnMut(usize) -> u64) {
        assert!(count <= N, "more words than an entry holds");
        let entry = self.pointer(index).cast::<u64>();
        for at in 0..count {
            // SAFETY: the word is inside the entry, which is aligned and inside the array.
            unsafe { entry.add(at).write_volatile(word(at)) }
        }
    }
}
