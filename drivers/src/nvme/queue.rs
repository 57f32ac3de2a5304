//! A submission queue, its completion queue, and the commands in flight on them.
//!
//! Fewer commands are in flight than the queues have entries, so the submission queue cannot fill
//! and the head that the drive reports is never needed.

use super::PAGE;
use crate::dma::{Arena, DmaBuf, OutOfMemory};
use crate::drive::{Finished, MAX_TRANSFER, Tag};
use crate::mmio::{Registers, barrier};
use crate::shared::Shared;
use alloc::boxed::Box;
use gimbal_wire::{Command, Status};

/// The most entries in a queue. A command id is a slot plus a multiple of this, which rises with
/// each use of the slot, so that a repeated completion does not finish the slot's next command.
/// The last slot does not exist, and so neither does the reserved id 0xffff.
pub(super) const MAX_ENTRIES: u16 = 1024;

/// The pages of a transfer after its first.
type PageList = [u64; (MAX_TRANSFER / PAGE) as usize];
const _: () =
    assert!((PAGE as usize).is_multiple_of(size_of::<PageList>()), "a list is in one page");

/// A completion is four words. Its last holds the command id, the phase and the status.
const COMPLETION_WORDS: usize = 4;
const PHASE: u32 = 1 << 16;

/// Marks the driver's own commands, whose results are for nobody else.
const OWN: Tag = Tag(u32::MAX);

#[derive(Debug)]
struct Slot {
    buffer: Option<DmaBuf>,
    tag: Tag,
    /// The id of the command here, or else [`Slot::FREE`] plus the next id in the free list.
    state: u32,
    /// The queue's `clock` when the command was sent.
    sent: u8,
}

impl Slot {
    const FREE: u32 = 1 << 16;

    fn free(next: u16) -> Self {
        Self { buffer: None, tag: Tag(0), state: Self::FREE | u32::from(next), sent: 0 }
    }

    fn is_used(&self) -> bool {
        self.state & Self::FREE == 0
    }
}

#[derive(Debug)]
pub(super) struct QueuePair<R> {
    submissions: Shared<[u64; 8]>,
    completions: Shared<u32>,
    /// One for each slot.
    page_lists: Shared<PageList>,
    slots: Box<[Slot]>,
    tail_doorbell: R,
    head_doorbell: R,
    entries: u32,
    /// The id of the next command.
    free: u16,
    in_flight: u32,
    tail: u32,
    /// The tail that the drive knows of.
    told_tail: u32,
    head: u32,
    /// The phase bit of a new completion at the head.
    phase: u32,
    /// Completions taken since the head doorbell last rang.
    unacknowledged: u32,
    strays: u64,
    /// Counts calls to `age`, wrapping.
    clock: u8,
}

impl<R: Registers> QueuePair<R> {
    /// Queues of 2 to [`MAX_ENTRIES`] entries.
    pub fn new(arena: &mut Arena, entries: u16, doorbells: [R; 2]) -> Result<Self, OutOfMemory> {
        let [tail_doorbell, head_doorbell] = doorbells;
        Ok(Self {
            submissions: Shared::new(arena, entries.into())?,
            completions: Shared::new(arena, usize::from(entries) * COMPLETION_WORDS)?,
            page_lists: Shared::new(arena, entries.into())?,
            slots: (1..entries).map(Slot::free).collect(),
            tail_doorbell,
            head_doorbell,
            entries: entries.into(),
            free: 0,
            in_flight: 0,
            tail: 0,
            told_tail: 0,
            head: 0,
            phase: PHASE,
            unacknowledged: 0,
            strays: 0,
            clock: 0,
        })
    }

    /// Empties queues that a reset has deleted, once their commands are [abandoned](Self::abandon).
    pub fn clear(&mut self) {
        (0..self.entries as usize * COMPLETION_WORDS)
            .for_each(|word| self.completions.write(word, 0));
        (self.tail, self.told_tail, self.head, self.phase, self.unacknowledged) =
            (0, 0, 0, PHASE, 0);
    }

    /// Forgets the commands in flight, and returns those of the caller.
    pub fn abandon(&mut self) -> impl Iterator<Item = (Tag, Option<DmaBuf>)> {
        (self.free, self.in_flight) = (0, 0);
        let slots = (1..)
            .zip(&mut self.slots)
            .map(|(next, slot)| core::mem::replace(slot, Slot::free(next)));
        slots.filter(|slot| slot.is_used() && slot.tag != OWN).map(|slot| (slot.tag, slot.buffer))
    }

    /// How many calls of this the oldest command in flight has seen.
    pub fn age(&mut self) -> u8 {
        self.clock = self.clock.wrapping_add(1);
        let used = self.slots.iter().filter(|slot| slot.is_used()).take(self.in_flight as usize);
        used.map(|slot| self.clock.wrapping_sub(slot.sent)).max().unwrap_or(0)
    }

    /// The bus addresses of the submission and completion queues.
    pub fn addresses(&self) -> [u64; 2] {
        [self.submissions.bus_address(0), self.completions.bus_address(0)]
    }

    #[inline]
    pub fn depth(&self) -> u16 {
        self.slots.len() as u16
    }

    pub fn strays(&self) -> u64 {
        self.strays
    }

    #[inline]
    pub fn submit(&mut self, tag: Tag, command: &Command, buffer: Option<DmaBuf>, len: u32) {
        let dptr = buffer.as_ref().map_or([0; 2], |buffer| self.describe(buffer, len));
        self.push(tag, command, dptr, buffer);
    }

    /// Queues a command whose data pointer is the address of another queue.
    pub fn submit_at(&mut self, command: &Command, address: u64) {
        self.push(OWN, command, [address, 0], None);
    }

    /// The slot of the next command.
    #[inline]
    fn next_slot(&self) -> usize {
        let index = usize::from(self.free % MAX_ENTRIES);
        assert!(index < self.slots.len(), "more commands than the queue's depth");
        index
    }

    #[inline]
    fn push(&mut self, tag: Tag, command: &Command, dptr: [u64; 2], buffer: Option<DmaBuf>) {
        let cid = self.free;
        let index = self.next_slot();
        let slot = &mut self.slots[index];
        self.free = slot.state as u16;
        *slot = Slot { buffer, tag, state: cid.into(), sent: self.clock };
        self.in_flight += 1;
        // Of the first word, the opcode and the namespace stay. A host's flags and metadata pointer
        // would turn the drive on memory of the host's choice.
        let mut words: [u64; 8] = zerocopy::transmute!(*command);
        words[0] = words[0] & 0xffff_ffff_0000_00ff | u64::from(cid) << 16;
        [words[2], words[3], words[4]] = [0, dptr[0], dptr[1]];
        self.submissions.write_words(self.tail as usize, words.len(), |at| words[at]);
        self.tail = if self.tail + 1 == self.entries { 0 } else { self.tail + 1 };
    }

    /// The two PRP entries for the first `len` bytes of `buffer`.
    #[inline]
    fn describe(&mut self, buffer: &DmaBuf, len: u32) -> [u64; 2] {
        let start = buffer.bus_address();
        assert!(len as usize <= buffer.capacity(), "a transfer is longer than its buffer");
        debug_assert!(start.is_multiple_of(PAGE.into()) && len <= MAX_TRANSFER);
        let second = start + u64::from(PAGE);
        if len <= PAGE {
            [start, 0]
        } else if len <= 2 * PAGE {
            [start, second]
        } else {
            let slot = self.next_slot();
            let page = |index| second + index as u64 * u64::from(PAGE);
            self.page_lists.write_words(slot, ((len - 1) / PAGE) as usize, page);
            [start, self.page_lists.bus_address(slot)]
        }
    }

    /// The last word of the completion at the head, if it is new.
    #[inline]
    fn peek(&self) -> Option<u32> {
        let word = self.completions.read(self.head as usize * COMPLETION_WORDS + 3);
        (word & PHASE == self.phase).then_some(word)
    }

    #[inline]
    pub fn has_completion(&self) -> bool {
        self.peek().is_some()
    }

    /// Like [`Self::has_completion`], but cheaper on a queue that is mostly idle.
    #[inline]
    pub fn is_due(&self) -> bool {
        self.in_flight != 0 && self.has_completion()
    }

    /// Takes one completion. A stray one yields nothing, so that a drive cannot keep us here.
    #[inline]
    pub fn complete(&mut self) -> Option<Finished> {
        let word = self.peek()?;
        barrier::loads();
        self.head += 1;
        if self.head == self.entries {
            self.head = 0;
            self.phase ^= PHASE;
        }
        self.unacknowledged += 1;

        let cid = word as u16;
        let slot = self.slots.get_mut(usize::from(cid % MAX_ENTRIES));
        let Some(slot) = slot.filter(|slot| slot.state == u32::from(cid)) else {
            self.strays += 1;
            // `flush` keeps room only for the completions that we asked for.
            self.acknowledge();
            return None;
        };
        slot.state = Slot::FREE | u32::from(self.free);
        self.free = cid.wrapping_add(MAX_ENTRIES);
        self.in_flight -= 1;
        let status = Status::from_bits((word >> 17) as u16);
        Some(Finished { tag: slot.tag, status, buffer: slot.buffer.take() })
    }

    /// Rings the submission doorbell. The completion doorbell rings only when the commands in flight
    /// could otherwise find their queue full, so a batch costs one register write, not two.
    #[inline]
    pub fn flush(&mut self) {
        if self.tail == self.told_tail {
            return;
        }
        if self.in_flight + self.unacknowledged >= self.entries {
            self.acknowledge();
        }
        self.told_tail = self.tail;
        barrier::stores();
        self.tail_doorbell.write32(0, self.tail);
    }

    /// Gives back the completion entries taken. The barrier in `complete` put their reads first.
    #[inline]
    pub fn acknowledge(&mut self) {
        if core::mem::take(&mut self.unacknowledged) != 0 {
            self.head_doorbell.write32(0, self.head);
        }
    }
}
