//! Joins consecutive segments of one connection before smoltcp sees them. It spends about a
//! thousand instructions on a segment of any size, which is far more than copying a small one costs.

use crate::frame::{HEADERS_LEN, MAX_PACKET, Mac, Segment};
use alloc::{boxed::Box, vec};
use gimbal_drivers::nic::Incoming;

/// Past this length, an A72 takes longer to copy a packet than to process it.
pub(crate) const WORTH_COPYING: usize = 2048;

pub(crate) struct Merger {
    /// A frame that is left in its buffer until it is known whether another follows.
    pub held: Option<Incoming>,
    packet: Box<[u32]>,
    /// Zero if nothing has been merged.
    len: usize,
    sender: Mac,
}

/// Whether a segment may be joined to others.
#[inline]
pub(crate) fn is_mergeable(segment: &Segment<'_>) -> bool {
    segment.packet.len() <= WORTH_COPYING && segment.is_plain()
}

impl Merger {
    pub fn new() -> Self {
        Self {
            held: None,
            packet: vec![0; MAX_PACKET.div_ceil(4)].into(),
            len: 0,
            sender: Mac::default(),
        }
    }

    /// What waits to be delivered: the merged segment, or else the held one.
    #[inline]
    pub fn waiting(&self) -> Option<Segment<'_>> {
        match self.len {
            0 => Segment::parse(self.held.as_ref()?),
            len => Some(Segment::of(&bytemuck::cast_slice(&self.packet)[..len], self.sender)),
        }
    }

    /// Adds a mergeable segment to what waits, if it is the next of the same connection.
    #[inline]
    pub fn append(&mut self, next: &Segment<'_>) -> bool {
        let payload = &next.packet[HEADERS_LEN..];
        if !self.waiting().is_some_and(|last| {
            last.is_followed_by(next) && last.packet.len() + payload.len() <= MAX_PACKET
        }) {
            return false;
        }
        let packet: &mut [u8] = bytemuck::cast_slice_mut(&mut self.packet);
        if let (0, Some(first)) = (self.len, self.held.as_ref().and_then(Segment::parse)) {
            packet[..first.packet.len()].copy_from_slice(first.packet);
            (self.len, self.sender) = (first.packet.len(), first.sender);
        }
        packet[self.len..][..payload.len()].copy_from_slice(payload);
        self.len += payload.len();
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
