//! Memory that devices read and write.
//!
//! Every supported board has coherent DMA and maps RAM at the same address for the CPU and the bus,
//! so a buffer's bus address is its pointer and no cache maintenance is needed.

#![allow(unsafe_code)]

use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

/// Sole ownership of a run of DMA memory. It is never freed: buffers circulate in pools.
///
/// A raw pointer and not a `&mut`, so that no Rust reference exists while a device has the memory.
#[derive(Debug)]
pub struct DmaBuf {
    start: NonNull<u8>,
    len: u32,
    /// Names the pool that the buffer returns to. Drivers leave it alone.
    pub home: u32,
}

// SAFETY: the buffer is the only handle to its memory, like a `Box<[u8]>`.
unsafe impl Send for DmaBuf {}

impl DmaBuf {
    /// The address of the first byte, as devices see it.
    #[inline]
    pub fn bus_address(&self) -> u64 {
        self.start.as_ptr().expose_provenance() as u64
    }

    /// The length in bytes. Unlike `len`, it makes no reference to the memory.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.len as usize
    }
}

impl Deref for DmaBuf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the range came from a `&'static mut [u8]` and belongs to this handle alone.
        unsafe { core::slice::from_raw_parts(self.start.as_ptr(), self.capacity()) }
    }
}

impl DerefMut for DmaBuf {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and the handle is borrowed exclusively.
        unsafe { core::slice::from_raw_parts_mut(self.start.as_ptr(), self.capacity()) }
    }
}

/// The arena has no room for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("out of memory")]
pub struct OutOfMemory;

/// Hands out memory once, at start-up. It does not clear what it hands out.
#[derive(Debug, Default)]
pub struct Arena {
    banks: heapless::Vec<&'static mut [u8], { Self::MAX_BANKS }>,
}

impl Arena {
    /// How many separate runs of memory an arena holds.
    pub const MAX_BANKS: usize = 32;

    /// Adds a run of memory. Runs past [`Self::MAX_BANKS`] go unused.
    pub fn add(&mut self, bank: &'static mut [u8]) {
        let _ = self.banks.push(bank);
    }

    /// Bytes not yet handed out.
    pub fn remaining(&self) -> usize {
        self.banks.iter().map(|bank| bank.len()).sum()
    }

    /// Takes `len` bytes at a multiple of `align`, which is a power of two.
    pub fn take(&mut self, len: usize, align: usize) -> Result<&'static mut [u8], OutOfMemory> {
        self.banks
            .iter_mut()
            .find_map(|bank| {
                let gap = bank.as_ptr().align_offset(align);
                Some(&mut bank.split_off_mut(..gap.checked_add(len)?)?[gap..])
            })
            .ok_or(OutOfMemory)
    }

    /// Like [`Self::take`], for memory that will be lent to a device.
    pub fn buffer(&mut self, len: usize, align: usize) -> Result<DmaBuf, OutOfMemory> {
        let short = u32::try_from(len).map_err(|_| OutOfMemory)?;
        Ok(DmaBuf { start: NonNull::from(self.take(len, align)?).cast(), len: short, home: 0 })
    }
}
