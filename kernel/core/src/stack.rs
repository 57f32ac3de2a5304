//! smoltcp, as the data path drives it.
//!
//! The interface sees bare IP packets, and one socket at a time. A connection answers to the
//! Ethernet address that its packets came from, or to the gateway's, so there is no neighbour
//! cache to miss or to share between cores. Checksums and segmentation are done here or by the NIC.

use crate::frame::{
    self, ETHERNET_HEADER, HEADERS_LEN, Headers, MAX_PACKET, Mac, PACKET_AT, Segment,
};
use crate::link::Link;
use crate::shared::Address;
use alloc::{boxed::Box, vec};
use core::num::NonZeroUsize;
use gimbal_base::{Instant, Span};
use gimbal_drivers::dma::DmaBuf;
use gimbal_drivers::nic::{NicQueue, Offload, Outgoing};
use smoltcp::iface::{Config, Interface, SocketSet};
use smoltcp::phy::{self, ChecksumCapabilities, DeviceCapabilities, Medium, PacketMeta};
use smoltcp::wire::{HardwareAddress, TcpSeqNumber};

/// smoltcp never retransmits in under a second of its time, so its clock runs this much too fast.
const CLOCK_SPEED: u64 = 20;
/// The smallest segments that a large one is planned to be cut into. It is what every host takes.
const SMALLEST_MSS: usize = 536;
/// The longest answer that an arriving segment provokes: IP and TCP headers with all options.
const MAX_ANSWER: usize = 80;

/// A real span as smoltcp's clock measures it.
pub(crate) fn duration(span: Span) -> smoltcp::time::Duration {
    smoltcp::time::Duration::from_micros(span.micros() * CLOCK_SPEED)
}

pub(crate) struct Stack<N> {
    pub link: Link<N>,
    pub address: Address,
    interface: Interface,
    /// Holds a large segment while it is cut.
    uncut: Box<[u32]>,
    now: smoltcp::time::Instant,
}

/// The link as smoltcp sees it for one call. It is both the device and its transmit token.
struct Device<'a, N> {
    link: &'a mut Link<N>,
    peer: Mac,
    arrived: &'a [u8],
    uncut: &'a mut [u32],
    offload: Offload,
    /// See [`frame::seal`].
    more: Option<bool>,
    /// Where to keep the headers of what is sent.
    sent: Option<&'a mut Headers>,
}

/// What a socket sent last.
#[derive(Default)]
pub(crate) struct Sent {
    pub headers: Headers,
    /// Whether it may hold data that it has not sent.
    pub more: bool,
}

pub(crate) struct Packet<'a>(pub &'a [u8]);

impl phy::RxToken for Packet<'_> {
    #[inline]
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl<'a, N: NicQueue> Device<'a, N> {
    #[inline]
    fn new(link: &'a mut Link<N>, peer: Mac, arrived: &'a [u8]) -> Self {
        let offload = Self::checksums(link);
        Self { offload, link, peer, arrived, uncut: &mut [], more: None, sent: None }
    }

    #[inline]
    fn checksums(link: &Link<N>) -> Offload {
        if link.info.checksums { Offload::Checksum } else { Offload::None }
    }

    /// Sends the packet of `len` bytes in `buffer`.
    #[inline]
    fn send(&mut self, mut buffer: DmaBuf, len: usize, offload: Offload) {
        if let Some(sent) = &mut self.sent {
            **sent = *bytemuck::from_bytes(&buffer[PACKET_AT..][..HEADERS_LEN]);
        }
        let own = bytemuck::cast(self.link.info.mac);
        self.more = frame::seal(&mut buffer, len, own, self.peer, offload == Offload::None);
        self.link.send(Outgoing { buffer, len: (ETHERNET_HEADER + len) as u32, offload });
    }

    /// Sends the large segment of `len` bytes in pieces. Any that find no buffer are lost.
    #[inline(never)]
    fn send_cut(&mut self, len: usize, mss: usize) {
        let uncut = core::mem::take(&mut self.uncut);
        let (segment, data) =
            (Segment::of(&bytemuck::cast_slice(uncut)[..len], self.peer), len - HEADERS_LEN);
        for start in (0..data).step_by(mss) {
            let Some(mut buffer) = self.link.buffer() else { break };
            let len = segment.cut(start..data.min(start + mss), &mut buffer[PACKET_AT..]);
            self.send(buffer, len, Self::checksums(self.link));
        }
    }
}

impl<'link, N: NicQueue> phy::Device for Device<'link, N> {
    type RxToken<'a>
        = Packet<'a>
    where
        Self: 'a;
    type TxToken<'a>
        = &'a mut Self
    where
        Self: 'a;

    #[inline]
    fn receive(&mut self, _: smoltcp::time::Instant) -> Option<(Packet<'_>, &mut Self)> {
        Some((Packet(self.arrived), self))
    }

    #[inline]
    fn transmit(&mut self, _: smoltcp::time::Instant) -> Option<&mut Self> {
        Some(self)
    }

    #[inline]
    fn capabilities(&self) -> DeviceCapabilities {
        let info = &self.link.info;
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = info.mtu.into();
        capabilities.checksum = ChecksumCapabilities::ignored();
        let longest = info
            .segments_up_to
            .map_or(self.link.burst * SMALLEST_MSS, |frame| frame as usize - ETHERNET_HEADER);
        capabilities.segmentation.tcpv4 = NonZeroUsize::new(longest.min(MAX_PACKET));
        capabilities
    }
}

impl<N: NicQueue> phy::TxToken for &mut Device<'_, N> {
    #[inline]
    fn set_meta(&mut self, meta: PacketMeta) {
        if let Some(mss) = meta.segmentation_offload_size {
            self.offload = Offload::Segment { mss: mss.get() };
        }
    }

    #[inline]
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        if let (Offload::Segment { mss }, None) = (self.offload, self.link.info.segments_up_to) {
            let result = write(&mut bytemuck::cast_slice_mut(self.uncut)[..len]);
            self.send_cut(len, mss.into());
            return result;
        }
        // Only an answer can find no buffer. It is lost, as it might have been on the wire.
        let Some(mut buffer) = self.link.buffer() else {
            return write(&mut [0; MAX_ANSWER][..len]);
        };
        let result = write(&mut buffer[PACKET_AT..][..len]);
        self.send(buffer, len, self.offload);
        result
    }
}

/// The link has no buffer for what a socket may have to send.
pub(crate) struct Starved;

impl<N: NicQueue> Stack<N> {
    pub fn new(mut link: Link<N>, seed: u64) -> Self {
        let mut config = Config::new(HardwareAddress::Ip);
        config.random_seed = seed;
        let now = smoltcp::time::Instant::ZERO;
        let interface =
            Interface::new(config, &mut Device::new(&mut link, Mac::default(), &[]), now);
        let uncut = vec![0; link.burst * SMALLEST_MSS / 4].into();
        Self { link, address: Address::default(), interface, uncut, now }
    }

    #[inline]
    pub fn set_time(&mut self, now: Instant) {
        self.now = smoltcp::time::Instant::from_micros((now.nanos() / (1000 / CLOCK_SPEED)) as i64);
    }

    /// Sockets on the address before are reset when they are next polled.
    pub fn set_address(&mut self, address: Address) {
        self.address = address;
        self.interface.update_ip_addrs(|addresses| {
            *addresses = address.cidr().map(Into::into).into_iter().collect()
        });
    }

    /// Gives a packet to its socket.
    #[inline]
    pub fn deliver(&mut self, sockets: &mut SocketSet<'static>, peer: Mac, packet: &[u8]) {
        self.interface.poll_ingress_single(
            self.now,
            &mut Device::new(&mut self.link, peer, packet),
            sockets,
        );
    }

    /// Answers a packet that no socket takes with a reset.
    #[cold]
    pub fn refuse(&mut self, peer: Mac, packet: &[u8]) {
        self.deliver(&mut SocketSet::new(&mut [][..]), peer, packet);
    }

    /// Has a socket send its first unacknowledged segment again when it is next polled, by giving
    /// it the duplicates of the host's acknowledgement `like` that it waits for.
    #[cold]
    pub fn resend(&mut self, sockets: &mut SocketSet<'static>, peer: Mac, like: &Headers) {
        let bare = frame::plain(like, frame::data_end(like), 0);
        // It acts on exactly the third, and a change of window starts its count again.
        for headers in [frame::with_other_window(bare), bare, bare, bare, bare] {
            self.deliver(sockets, peer, bytemuck::bytes_of(&headers));
        }
    }

    /// Sends a zero as `byte` of a connection's stream, if there is a buffer for it.
    #[cold]
    pub fn probe(&mut self, peer: Mac, like: &Headers, byte: TcpSeqNumber) {
        phy::TxToken::consume(
            &mut Device::new(&mut self.link, peer, &[]),
            HEADERS_LEN + 1,
            |out| {
                out[..HEADERS_LEN]
                    .copy_from_slice(bytemuck::bytes_of(&frame::plain(like, byte, 1)));
                out[HEADERS_LEN] = 0;
            },
        );
    }

    /// Sends all that a socket can send now, which its ring bounds.
    ///
    /// smoltcp is never polled without a buffer: it forgets a fast retransmission that it could
    /// not send, and the connection would hang.
    #[inline]
    pub fn transmit(
        &mut self,
        sockets: &mut SocketSet<'static>,
        peer: Mac,
        sent: &mut Sent,
    ) -> Result<(), Starved> {
        while self.link.can_send() {
            let mut device = Device {
                uncut: &mut self.uncut,
                sent: Some(&mut sent.headers),
                ..Device::new(&mut self.link, peer, &[])
            };
            self.interface.poll_egress(self.now, &mut device, sockets);
            let Some(more) = device.more else { return Ok(()) };
            sent.more = more;
            if !more {
                return Ok(());
            }
        }
        Err(Starved)
    }
}
