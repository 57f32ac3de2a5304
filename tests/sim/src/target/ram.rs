//! The machine's memory. The target takes it for good, but runs must not each keep their own.

#![allow(unsafe_code)]

use gimbal_drivers::dma::Arena;
use std::{cell::Cell, ptr::NonNull};

thread_local! {
    /// The last machine's memory, which saves the next from faulting in its pages.
    static SPARE: Cell<Box<[u8]>> = Cell::default();
}

pub(super) struct Ram(NonNull<[u8]>);

impl Ram {
    /// `len` bytes that hold whatever an earlier machine left.
    ///
    /// # Safety
    ///
    /// The arena, and all that comes from it, must be dropped before the `Ram` is.
    pub unsafe fn lend(len: usize) -> (Self, Arena) {
        let spare = Some(SPARE.take()).filter(|spare| spare.len() >= len);
        let mut bytes = NonNull::from(Box::leak(spare.unwrap_or_else(|| vec![0; len].into())));
        let mut arena = Arena::default();
        // SAFETY: the box is leaked, and the caller ends this borrow before it is taken back.
        arena.add(&mut unsafe { bytes.as_mut() }[..len]);
        (Self(bytes), arena)
    }
}

impl Drop for Ram {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box, and by the terms of `lend` nothing else is left of
        // it.
        SPARE.set(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
