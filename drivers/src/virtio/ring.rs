//! The split virtqueue, and on it a ring of lent buffers.
//!
//! Nothing is read back from the descriptor table: which buffer an id stands for is kept in private
//! memory, so the worst that a device can do with a used entry is be ignored.

use crate::dma::{Arena, DmaBuf, OutOfMemory};
use crate::mmio::{Registers, barrier};
use crate::shared::Shared;
use alloc::boxed::Box;

/// Descriptor flag: the chain goes on with the next descriptor in the table.
pub(super) const NEXT: u16 = 1;
/// Descriptor flag: the device writes the memory.
pub(super) const WRITE: u16 = 2;
/// In either side's flags, without the event index: do not signal me.
const QUIET: u16 = 1;

#[derive(Debug)]
pub(super) struct Ring<R> {
    /// The address; then the length, flags and next descriptor.
    descriptors: Shared<[u64; 2]>,
    /// Flags, index, the ids offered, and the used index at which to interrupt.
    available: Shared<u16>,
    /// Flags and index, pairs of id and length, and the available index at which to notify.
    used: Shared<u32>,
    doorbell: R,
    queue: u16,
    /// The size less one.
    mask: u16,
    event_index: bool,
    /// Our flags while polling. With the event index they must stay zero.
    polling_flags: u16,
    offered: u16,
    published: u16,
    taken: u16,
    /// The used index when last read. Entries below it need no further barrier.
    seen: u16,
}

impl<R: Registers> Ring<R> {
    /// `size` is a power of two.
    pub fn new(
        arena: &mut Arena,
        queue: u16,
        size: u16,
        doorbell: R,
        event_index: bool,
    ) -> Result<Self, OutOfMemory> {
        let len = usize::from(size);
        let mut ring = Self {
            descriptors: Shared::new(arena, len)?,
            available: Shared::new(arena, 2 + len + 1)?,
            used: Shared::new(arena, 1 + 2 * len + 1)?,
            doorbell,
            queue,
            mask: size - 1,
            event_index,
            polling_flags: if event_index { 0 } else { QUIET },
            offered: 0,
            published: 0,
            taken: 0,
            seen: 0,
        };
        ring.disarm();
        Ok(ring)
    }

    #[inline]
    pub fn size(&self) -> usize {
        usize::from(self.mask) + 1
    }

    /// The bus addresses of the descriptors, the available ring and the used ring.
    pub fn addresses(&self) -> [u64; 3] {
        [self.descriptors.bus_address(0), self.available.bus_address(0), self.used.bus_address(0)]
    }

    /// Fills in a descriptor that the device does not hold.
    #[inline]
    pub fn describe(&mut self, id: u16, address: u64, len: u32, flags: u16) {
        let next = if flags & NEXT == 0 { 0 } else { id + 1 };
        let words = [address, u64::from(len) | u64::from(flags) << 32 | u64::from(next) << 48];
        self.descriptors.write_words(id.into(), words.len(), |at| words[at]);
    }

    /// Queues the chain that starts at `id`.
    #[inline]
    pub fn offer(&mut self, id: u16) {
        self.available.write(2 + usize::from(self.offered & self.mask), id);
        self.offered = self.offered.wrapping_add(1);
    }

    /// Shows the device what was offered, and notifies it if it asks.
    #[inline]
    pub fn flush(&mut self) {
        if self.offered == self.published {
            return;
        }
        let (old, new) = (self.published, self.offered);
        self.published = new;
        barrier::stores();
        self.available.write(1, new);
        // The device asks and then looks, we publish and then look: one of us sees the other.
        barrier::full();
        let asks = if self.event_index {
            let event = self.used.read(1 + 2 * self.size()) as u16;
            event.wrapping_sub(old) < new.wrapping_sub(old)
        } else {
            self.used.read(0) as u16 & QUIET == 0
        };
        if asks {
            self.notify();
        }
    }

    /// Notifies the device, whether or not it asks.
    #[inline]
    pub fn notify(&self) {
        self.doorbell.write16(0, self.queue);
    }

    #[inline]
    fn used_index(&self) -> u16 {
        (self.used.read(0) >> 16) as u16
    }

    /// The next used entry's id and length, both unchecked.
    #[inline]
    pub fn take(&mut self) -> Option<(u32, u32)> {
        if self.taken == self.seen {
            let index = self.used_index();
            if index == self.taken {
                return None;
            }
            self.seen = index;
            barrier::loads();
            // We are awake. An event index needs no such care: it fires once, as the device passes it.
            self.available.write(0, self.polling_flags);
        }
        let at = 1 + 2 * usize::from(self.taken & self.mask);
        self.taken = self.taken.wrapping_add(1);
        Some((self.used.read(at), self.used.read(at + 1)))
    }

    /// Asks for an interrupt on the next used entry. A full barrier and [`Self::is_drained`] follow.
    #[inline]
    pub fn arm(&mut self) {
        self.signal(0, self.taken);
    }

    /// Asks for no interrupts. An event index just behind the device is 65,535 entries away.
    #[inline]
    pub fn disarm(&mut self) {
        self.signal(self.polling_flags, self.taken.wrapping_sub(1));
    }

    #[inline]
    fn signal(&mut self, flags: u16, event: u16) {
        self.available.write(0, flags);
        self.available.write(2 + self.size(), event);
    }

    #[inline]
    pub fn is_drained(&self) -> bool {
        self.used_index() == self.taken
    }
}

#[derive(Debug)]
struct Loan {
    buffer: Option<DmaBuf>,
    next_free: u32,
}

/// A ring with one descriptor for each buffer.
#[derive(Debug)]
pub(super) struct BufferRing<R> {
    pub ring: Ring<R>,
    loans: Box<[Loan]>,
    /// The first free descriptor, or the ring's size.
    free: u32,
    /// Used entries that named no lent buffer.
    pub strays: u64,
}

impl<R: Registers> BufferRing<R> {
    pub fn new(ring: Ring<R>) -> Self {
        let loans =
            (1..=ring.size() as u32).map(|next_free| Loan { buffer: None, next_free }).collect();
        Self { ring, loans, free: 0, strays: 0 }
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        (self.free as usize) < self.loans.len()
    }

    /// Lends the device `len` bytes at `offset` in `buffer`.
    #[inline]
    pub fn lend(&mut self, buffer: DmaBuf, offset: usize, len: usize, flags: u16) {
        assert!(offset + len <= buffer.capacity(), "a frame is longer than its buffer");
        let (id, address) = (self.free, buffer.bus_address() + offset as u64);
        let loan = self.loans.get_mut(id as usize).expect("more buffers than the ring holds");
        self.free = loan.next_free;
        loan.buffer = Some(buffer);
        self.ring.describe(id as u16, address, len as u32, flags);
        self.ring.offer(id as u16);
    }

    /// A buffer that the device has done with, and how much it claims to have written. A stray
    /// entry yields nothing, so that a device cannot keep us here.
    #[inline]
    pub fn recover(&mut self) -> Option<(DmaBuf, u32)> {
        let (id, len) = self.ring.take()?;
        if let Some(loan) = self.loans.get_mut(id as usize)
            && let Some(buffer) = loan.buffer.take()
        {
            loan.next_free = core::mem::replace(&mut self.free, id);
            return Some((buffer, len));
        }
        self.strays += 1;
        None
    }
}
