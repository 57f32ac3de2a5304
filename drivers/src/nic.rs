//! What the per-core loop needs of a network card.

use crate::dma::DmaBuf;

/// Where the Ethernet frame starts in every NIC buffer. The bytes before it are the driver's.
/// Behind option-less IPv4 and TCP headers, the payload then starts on a cache line.
/// A buffer starts on a multiple of 8 and is at least 128 bytes long.
pub const HEADROOM: usize = 74;

/// What a card is and does. The same for all of its queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NicInfo {
    /// The card's own address.
    pub mac: [u8; 6],
    /// The largest IP packet on the wire.
    pub mtu: u16,
    /// Whether [`Offload::Checksum`] may be used.
    pub checksums: bool,
    /// The longest frame, Ethernet header included, that [`Offload::Segment`] takes, if it may be used.
    pub segments_up_to: Option<u32>,
    /// The longest frame that can arrive. Receive buffers hold [`HEADROOM`] and this much.
    pub receives_up_to: u32,
    /// How many buffers one queue's receive ring holds.
    pub receive_slots: u16,
}

/// Work on an outgoing frame that is left to the card. Other than [`Offload::None`], the frame is
/// TCP over option-less IPv4, with a correct IP checksum and a TCP checksum field of zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offload {
    /// The frame is complete.
    None,
    /// Fill in the TCP checksum.
    Checksum,
    /// Cut the payload into segments, each with its checksums.
    Segment {
        /// Payload bytes in each segment.
        mss: u16,
    },
}

/// A frame on its way out.
#[derive(Debug)]
pub struct Outgoing {
    /// Holds the frame at [`HEADROOM`].
    pub buffer: DmaBuf,
    /// The length of the frame.
    pub len: u32,
    /// What the card still has to do.
    pub offload: Offload,
}

/// A frame that arrived.
#[derive(Debug)]
pub struct Incoming {
    /// Holds the frame at [`HEADROOM`].
    pub buffer: DmaBuf,
    /// The length of the frame, which fits the buffer. Zero if the card reported an error.
    pub len: u32,
    /// The card vouches for the TCP or UDP checksum, whose field may then hold anything.
    pub verified: bool,
}

/// One receive ring and one transmit ring, owned by one core.
pub trait NicQueue {
    /// Lends the card an empty buffer. At most [`NicInfo::receive_slots`] are lent at once.
    fn post(&mut self, buffer: DmaBuf);

    /// The next frame that has arrived.
    fn receive(&mut self) -> Option<Incoming>;

    /// Whether [`Self::send`] has room for a frame.
    fn can_send(&self) -> bool;

    /// Queues a frame. Call it only when [`Self::can_send`].
    fn send(&mut self, frame: Outgoing);

    /// The buffer of a frame that has left.
    fn reclaim(&mut self) -> Option<DmaBuf>;

    /// Tells the card of everything posted and sent since the last call. Cheap if there is nothing.
    fn flush(&mut self);

    /// Asks for an interrupt on the next arrival and, if `on_reclaim`, when a frame has left.
    /// Returns false if that has happened already, so that the core must not sleep.
    fn arm(&mut self, on_reclaim: bool) -> bool;
}
