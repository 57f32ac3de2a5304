//! Joins consecutive segments of one connection before smoltcp sees them. It spends about a
//! thousand instructions on a segment of any size, which is far more than copying a small one costs.

use crate::frame::{HEADERS_LEN, MAX_PACKET, Mac, Place, Segment};
use alloc::{boxed::Box, vec};
use gimbal_drivers::nic::Incoming;
use smoltcp::wire::TcpSeqNumber;

/// Past this length, an A72 takes longer to copy a packet than to process it.
pub(crate) const WORTH_COPYING: usize = 2048;

pub(crate) struct Merger {
    /// A frame that is left in its buffer until it is known whether another follows.
    held: Option<Incoming>,
    /// Where the data that waits ends, and what its last segment acknowledged.
    end: Place,
    acknowledged: TcpSeqNumber,
    packet: Box<[u32]>,
    /// Zero if nothing has been merged.
    len: usize,
    sender: Mac,
}

/// Whether a segment may be joined to others.
#[inline]
pub(crate) fn is_mergeable(segment: &Segment<'_>) -> bool {
    (HEADERS_LEN + 1..=WORTH_COPYING).contains(&segment.packet.len()) && segment.is_plain()
}

impl Merger {
    pub fn new() -> Self {
        Self {
            held: None,
            end: Place::default(),
            acknowledged: TcpSeqNumber(0),
            packet: vec![0; MAX_PACKET.div_ceil(4)].into(),
            len: 0,
            sender: Mac::default(),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.held.is_none()
    }

    /// What waits to be delivered: the merged segment, or else the held one.
    #[inline]
    pub fn waiting(&self) -> Option<Segment<'_>> {
        match self.len {
            0 => Segment::parse(self.held.as_ref()?),
            len => Some(Segment::of(&bytemuck::cast_slice(&self.packet)[..len], self.sender)),
        }
    }

    /// Keeps a frame whose segment has just been offered to [`Self::append`]. Nothing may be waiting.
    #[inline]
    pub fn hold(&mut self, frame: Incoming) {
        self.held = Some(frame);
    }

    /// Adds a mergeable segment to what waits, if it is the next of the same connection.
    #[inline(always)]
    pub fn append(&mut self, next: &Segment<'_>) -> bool {
        let follows = !self.is_empty()
            && next.start() == self.end
            && next.acknowledged() >= self.acknowledged;
        (self.end, self.acknowledged) = (next.end(), next.acknowledged());
        if !follows || self.len + next.data().len() > MAX_PACKET {
            return false;
        }
        let packet: &mut [u8] = bytemuck::cast_slice_mut(&mut self.packet);
        if self.len == 0
            && let Some(first) = self.held.as_ref().and_then(Segment::parse)
        {
            packet[..first.packet.len()].copy_from_slice(first.packet);
            (self.len, self.sender) = (first.packet.len(), first.sender);
        }
        packet[self.len..][..next.data().len()].copy_from_slice(next.data());
        self.len += next.data().len();
        next.extend(&mut packet[..self.len]);
        true
    }

    /// Forgets what waited, and gives back the frame that was held.
    #[inline]
    pub fn clear(&mut self) -> Option<Incoming> {
        self.len = 0;
        self.held.take()
    }
}
