//! A ring of buffers lent to the card, which uses them in order.
//!
//! A buffer's running number is its opaque value. Nothing else is read back from the card, so the
//! worst that a completion can do is name a buffer that the card does not hold, and be ignored.

use crate::dma::{Arena, DmaBuf, OutOfMemory};
use crate::shared::Shared;
use alloc::boxed::Box;

/// The card counts every ring in slots of this many bytes.
pub(super) const SLOT: usize = 16;

/// Holds up to `N - 1` buffers, each with a descriptor of `WORDS` and an outcome `T`. A full ring
/// would look empty to the card.
#[derive(Debug)]
pub(super) struct BufferRing<T, const N: usize, const WORDS: usize> {
    descriptors: Shared<[u64; WORDS]>,
    buffers: Box<[(Option<DmaBuf>, T); N]>,
    /// Running counts. Each is at most the one before it.
    lent: u32,
    published: u32,
    finished: u32,
    returned: u32,
}

impl<T: Default, const N: usize, const WORDS: usize> BufferRing<T, N, WORDS> {
    const SLOTS_EACH: usize = size_of::<[u64; WORDS]>() / SLOT;
    pub const SLOTS: u32 = (N * Self::SLOTS_EACH) as u32;

    pub fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        const { assert!(N.is_power_of_two()) };
        // By way of a slice, which keeps the array off the stack.
        let buffers: Box<[_]> = (0..N).map(|_| Default::default()).collect();
        let buffers = buffers.try_into().map_err(|_| OutOfMemory)?;
        let descriptors = Shared::new(arena, N)?;
        Ok(Self { descriptors, buffers, lent: 0, published: 0, finished: 0, returned: 0 })
    }

    pub fn bus_address(&self) -> u64 {
        self.descriptors.bus_address(0)
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.lent.wrapping_sub(self.returned) < N as u32 - 1
    }

    /// Queues a buffer. The opaque value is added to the first of the `words`.
    #[inline]
    pub fn lend(&mut self, buffer: DmaBuf, mut words: [u64; WORDS]) {
        assert!(self.has_room(), "the ring is full");
        words[0] |= u64::from(self.lent) << 32;
        self.descriptors.write_words(self.lent as usize, WORDS, |at| words[at]);
        self.buffers[self.lent as usize % N] = (Some(buffer), T::default());
        self.lent = self.lent.wrapping_add(1);
    }

    /// The next free slot, if the card has yet to hear of it.
    #[inline]
    pub fn publish(&mut self) -> Option<u32> {
        let is_news = core::mem::replace(&mut self.published, self.lent) != self.lent;
        is_news.then_some(self.lent % N as u32 * Self::SLOTS_EACH as u32)
    }

    /// Ends the loan of a buffer, and of any before it, whose outcome stays the default. Returns
    /// false if the card does not hold it.
    #[inline]
    pub fn finish(&mut self, opaque: u32, outcome: T) -> bool {
        let is_held =
            opaque.wrapping_sub(self.finished) < self.published.wrapping_sub(self.finished);
        if is_held {
            self.buffers[opaque as usize % N].1 = outcome;
            self.finished = opaque.wrapping_add(1);
        }
        is_held
    }

    #[inline]
    pub fn has_finished(&self) -> bool {
        self.returned != self.finished
    }

    /// The oldest buffer that the card has finished with.
    #[inline]
    pub fn recover(&mut self) -> Option<(DmaBuf, T)> {
        if !self.has_finished() {
            return None;
        }
        let (buffer, outcome) = core::mem::take(&mut self.buffers[self.returned as usize % N]);
        self.returned = self.returned.wrapping_add(1);
        Some((buffer?, outcome))
    }
}
