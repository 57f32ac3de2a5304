//! What the per-core loop needs of a network card.

use crate::dma::DmaBuf;
use crate::pci::MsiMessage;
use crate::steering::Route;

pub(crate) const DEFAULT_MTU: u16 = 1500;
/// The smallest that IPv4 allows.
pub(crate) const MIN_MTU: u16 = 68;

/// Where the Ethernet frame starts in every NIC buffer. The bytes before it are the driver's.
/// Behind option-less IPv4 and TCP headers, the payload then starts on a cache line.
/// A buffer starts on a multiple of 8 and is at least 128 bytes long.
pub const HEADROOM: usize = 74;

/// What the caller would like of a card. The default is one polled queue pair.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options<'a> {
    /// The most queue pairs to use. There is always one.
    pub pairs: u16,
    /// One message for each pair. Unless the card gets no vector at all, pairs without one go unused.
    pub interrupts: &'a [MsiMessage],
    /// Where frames should arrive. All others arrive on queue 0.
    pub routes: &'a [Route],
    /// Take coalesced frames if the card can. Each receive buffer then needs over 64 KiB.
    pub large_receives: bool,
    /// The link's MTU, capped by the card's. The default is the card's, or else 1,500.
    pub mtu: Option<u16>,
    /// The address to use if the card has none.
    pub spare_mac: Option<[u8; 6]>,
}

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

    /// Repeats a notification that the card may have missed. It is called about once a second.
    #[inline]
    fn remind(&mut self) {}

    /// Asks for an interrupt on the next arrival and, if `on_reclaim`, when a frame has left.
    /// Returns false if that has happened already, so that the core must not sleep.
    fn arm(&mut self, on_reclaim: bool) -> bool;

    /// Whether the link is up, if the card has reported a change since the last call. It looks only
    /// at what [`Self::receive`] and [`Self::reclaim`] have come across.
    #[inline]
    fn link_change(&mut self) -> Option<bool> {
        None
    }
}
