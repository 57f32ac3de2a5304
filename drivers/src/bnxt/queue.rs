//! A receive ring, a transmit ring and the completion ring that they share, behind one doorbell.
//!
//! Completions are moved to private memory in batches, so frames that nobody has asked for yet never
//! hide the buffers of those that have left.

use super::commands::Ring;
use super::ring::{BufferRing, SLOT};
use crate::dma::{Arena, DmaBuf, OutOfMemory};
use crate::mmio::{Registers, barrier};
use crate::nic::{HEADROOM, Incoming, NicQueue, Offload, Outgoing};
use crate::shared::Shared;

const RECEIVES: usize = 1024;
const TRANSMITS: usize = 512;
const COMPLETION_SLOTS: u32 = 4096;
pub(super) const RECEIVE_BUFFERS: u16 = RECEIVES as u16 - 1;
/// What a descriptor's length field holds.
pub(super) const LONGEST_FRAME: u32 = u16::MAX as u32;
/// The card drops shorter frames, and pads the rest of the way to 60 bytes itself.
const SHORTEST_FRAME: u32 = 52;
/// Behind the Ethernet header and an option-less IPv4 header.
const TCP_START: usize = 14 + 20;
const TCP_DATA_OFFSET: usize = HEADROOM + TCP_START + 12;

// An overrun stops reception. A buffer is lent again only after its completion is acknowledged, so
// there is room for all that the card can owe, and for events.
const _: () = assert!(2 * RECEIVES + TRANSMITS + 64 < COMPLETION_SLOTS as usize);

/// A doorbell's value is one of the keys and a slot.
mod doorbell {
    pub const TRANSMIT: u32 = 0;
    pub const RECEIVE: u32 = 1 << 28;
    /// Acknowledges completions, and asks for an interrupt for any after them.
    pub const ARMED: u32 = 2 << 28 | 1 << 26;
    /// Acknowledges completions, and masks the interrupt.
    pub const MASKED: u32 = ARMED | 1 << 27;
}

mod descriptor {
    pub const RECEIVE: u64 = 0x04;
    /// The long form, which takes two slots, and is the frame's last.
    pub const TRANSMIT: u64 = 0x10 | 1 << 6 | 2 << 8;
    pub const LENGTH_HINT_SHIFT: u32 = 13;
    /// In the second slot. The card needs no pseudo-header sum to start from.
    pub const CHECKSUM: u64 = 0x01;
    pub const SEGMENT: u64 = 0x20;
}

/// A slot is two words. The kind is in the first, and the valid bit in the second.
mod completion {
    pub const KIND: u64 = 0x3f;
    /// Odd kinds take two slots.
    pub const LONG: u64 = 1;
    pub const TRANSMITTED: u64 = 0x00;
    pub const RECEIVED: u64 = 0x11;
    pub const EVENT: u64 = 0x2e;
    pub const LINK_EVENT: u16 = 0;
    pub const FAILED: u64 = 1 << 6;

    /// In a frame's second word: how many further buffers it took.
    pub const SPILLED: u64 = 0x1f << 1;
    /// In its third: the TCP or UDP checksum was checked, and so was a tunnel's header.
    pub const CHECKED: u64 = 1 << 1;
    pub const TUNNELLED: u64 = 3 << 2;
    /// In its fourth: it did not fit its buffer, or has a bad CRC.
    pub const DAMAGED: u64 = 7 << 1 | 1 << 8;
    pub const ANY_ERROR: u64 = 0xfffe;
}

/// What a receive buffer came back with. The default is nothing.
#[derive(Clone, Copy, Debug, Default)]
struct Arrival {
    len: u16,
    verified: bool,
}

type ReceiveRing = BufferRing<Arrival, RECEIVES, 2>;
type TransmitRing = BufferRing<(), TRANSMITS, 4>;

/// One queue of a card.
#[derive(Debug)]
pub struct NetQueue<R> {
    receive: ReceiveRing,
    transmit: TransmitRing,
    completions: Shared<u64>,
    /// Running counts of completion slots.
    consumed: u32,
    acknowledged: u32,
    doorbell: R,
    interrupts: bool,
    link_change: Option<bool>,
    strays: u64,
    failed_sends: u64,
}

impl<R: Registers> NetQueue<R> {
    pub(super) fn new(
        doorbell: R,
        interrupts: bool,
        arena: &mut Arena,
    ) -> Result<Self, OutOfMemory> {
        Ok(Self {
            receive: BufferRing::new(arena)?,
            transmit: BufferRing::new(arena)?,
            completions: Shared::new(arena, COMPLETION_SLOTS as usize * SLOT / size_of::<u64>())?,
            consumed: 0,
            acknowledged: 0,
            doorbell,
            interrupts,
            link_change: None,
            strays: 0,
            failed_sends: 0,
        })
    }

    /// The completion, transmit and receive ring of queue `number`.
    pub(super) fn rings(&self, number: u16) -> [Ring; 3] {
        [
            (self.completions.bus_address(0), COMPLETION_SLOTS),
            (self.transmit.bus_address(), TransmitRing::SLOTS),
            (self.receive.bus_address(), ReceiveRing::SLOTS),
        ]
        .map(|(address, slots)| Ring { address, slots, number })
    }

    /// Masks the interrupt of a completion ring that has just been made.
    pub(super) fn mask(&self) {
        self.doorbell.write32(0, doorbell::MASKED);
    }

    /// How many completions were of no use, or named no buffer that the card held.
    pub fn stray_completions(&self) -> u64 {
        self.strays
    }

    /// How many frames the card could not send.
    pub fn failed_sends(&self) -> u64 {
        self.failed_sends
    }

    /// The second word of a slot, if the card has written the slot in this lap. The valid bit is one
    /// in even laps.
    #[inline]
    fn written(&self, slot: u32) -> Option<u64> {
        let word = self.completions.read(2 * slot as usize + 1);
        ((word as u32 ^ (slot / COMPLETION_SLOTS)) & 1 != 0).then_some(word)
    }

    /// Takes in what the card has completed. It cannot write a whole lap unacknowledged.
    #[inline]
    fn poll(&mut self) {
        use completion::*;
        while let Some(second) = self.written(self.consumed)
            && self.consumed.wrapping_sub(self.acknowledged) < COMPLETION_SLOTS
        {
            // Looking ahead lets one barrier serve both slots of a long completion.
            let ahead = self.written(self.consumed.wrapping_add(1));
            barrier::loads();
            let first = self.completions.read(2 * self.consumed as usize);
            let opaque = (first >> 32) as u32;
            let understood = match (first & KIND, ahead) {
                (RECEIVED, Some(fourth)) => {
                    let third = self.completions.read(2 * self.consumed as usize + 2);
                    let is_whole = second & SPILLED | fourth & DAMAGED == 0;
                    let verified =
                        third & (CHECKED | TUNNELLED) == CHECKED && fourth & ANY_ERROR == 0;
                    let len = if is_whole { (first >> 16) as u16 } else { 0 };
                    self.receive.finish(opaque, Arrival { len, verified })
                }
                (TRANSMITTED, _) => {
                    self.failed_sends += u64::from(first & FAILED != 0);
                    self.transmit.finish(opaque, ())
                }
                (kind, None) if kind & LONG != 0 => return,
                (EVENT, _) if (first >> 16) as u16 == LINK_EVENT => {
                    self.link_change = Some(second >> 32 & 1 != 0);
                    true
                }
                _ => false,
            };
            self.strays += u64::from(!understood);
            self.consumed = self.consumed.wrapping_add(1 + (first & LONG) as u32);
        }
    }

    #[inline]
    fn acknowledge(&mut self, key: u32) {
        // The card may overwrite the slots as soon as it hears.
        barrier::loads();
        self.doorbell.write32(0, key | (self.consumed % COMPLETION_SLOTS));
        self.acknowledged = self.consumed;
    }
}

impl<R: Registers> NicQueue for NetQueue<R> {
    #[inline]
    fn post(&mut self, buffer: DmaBuf) {
        assert!(buffer.capacity() > HEADROOM, "a NIC buffer is tiny");
        let len = (buffer.capacity() - HEADROOM).min(LONGEST_FRAME as usize) as u64;
        let words = [descriptor::RECEIVE | len << 16, buffer.bus_address() + HEADROOM as u64];
        self.receive.lend(buffer, words);
    }

    #[inline]
    fn receive(&mut self) -> Option<Incoming> {
        if !self.receive.has_finished() {
            self.poll();
        }
        let (buffer, Arrival { len, verified }) = self.receive.recover()?;
        let len = if HEADROOM + usize::from(len) <= buffer.capacity() { len.into() } else { 0 };
        Some(Incoming { buffer, len, verified: verified && len != 0 })
    }

    #[inline]
    fn can_send(&self) -> bool {
        self.transmit.has_room()
    }

    #[inline]
    fn send(&mut self, Outgoing { mut buffer, mut len, offload }: Outgoing) {
        if len < SHORTEST_FRAME {
            buffer[HEADROOM..][len as usize..SHORTEST_FRAME as usize].fill(0);
            len = SHORTEST_FRAME;
        }
        let fits = len <= LONGEST_FRAME && HEADROOM + len as usize <= buffer.capacity();
        assert!(fits, "a frame is too long");
        let work = match offload {
            Offload::None => 0,
            Offload::Checksum => descriptor::CHECKSUM,
            Offload::Segment { mss } => {
                let headers = TCP_START as u64 + u64::from(buffer[TCP_DATA_OFFSET] >> 4) * 4;
                let mss = u64::from(mss);
                // The card wants the headers' length in 16-bit words.
                let segment = descriptor::SEGMENT | (headers / 2) << 16 | mss << 32;
                if u64::from(len) > headers + mss { segment } else { descriptor::CHECKSUM }
            }
        };
        // 0 below 512 bytes, 1 below 1,024, 2 below 2,048 and else 3. Too low a hint loses the frame.
        let hint = u64::from((len | 256).ilog2() - 8).min(3) << descriptor::LENGTH_HINT_SHIFT;
        let first = descriptor::TRANSMIT | hint | u64::from(len) << 16;
        let address = buffer.bus_address() + HEADROOM as u64;
        self.transmit.lend(buffer, [first, address, work, 0]);
    }

    #[inline]
    fn reclaim(&mut self) -> Option<DmaBuf> {
        if !self.transmit.has_finished() {
            self.poll();
        }
        self.transmit.recover().map(|(buffer, ())| buffer)
    }

    #[inline]
    fn flush(&mut self) {
        // First, so that the card has room for the completions of what follows.
        if self.consumed != self.acknowledged {
            self.acknowledge(doorbell::MASKED);
        }
        let (transmit, receive) = (self.transmit.publish(), self.receive.publish());
        if transmit.is_none() && receive.is_none() {
            return;
        }
        // Frames and descriptors must be written, and a frame that arrived must have been read,
        // before the card has the buffer.
        barrier::full();
        if let Some(slot) = transmit {
            self.doorbell.write32(0, doorbell::TRANSMIT | slot);
        }
        if let Some(slot) = receive {
            self.doorbell.write32(0, doorbell::RECEIVE | slot);
        }
    }

    /// Any completion interrupts, whether or not `on_reclaim`.
    #[inline]
    fn arm(&mut self, on_reclaim: bool) -> bool {
        let has_work = self.receive.has_finished() || on_reclaim && self.transmit.has_finished();
        if has_work || self.written(self.consumed).is_some() {
            return false;
        }
        // The card compares our slot with its own, so a completion that races with this interrupts.
        if self.interrupts {
            self.acknowledge(doorbell::ARMED);
        }
        true
    }

    #[inline]
    fn link_change(&mut self) -> Option<bool> {
        self.link_change.take()
    }
}
