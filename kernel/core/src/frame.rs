//! Ethernet, IPv4 and TCP headers: just enough to steer a frame and to do its checksums.
//!
//! NIC buffers put the IP header on a word boundary, so it is read as little-endian words.
//! Packets with IP options and fragments are not ours: hosts send neither on a TCP connection.

use crate::checksum;
use core::{net::Ipv4Addr, ops::Range};
use gimbal_drivers::nic::{HEADROOM, Incoming};
use smoltcp::wire::{TcpPacket, TcpSeqNumber};

pub(crate) const ETHERNET_HEADER: usize = 14;
/// Where the IP packet starts in a NIC buffer.
pub(crate) const PACKET_AT: usize = HEADROOM + ETHERNET_HEADER;
const IP_HEADER: usize = 20;
const TCP_HEADER: usize = 20;
/// The length of both, without options.
pub(crate) const HEADERS_LEN: usize = IP_HEADER + TCP_HEADER;
/// The longest IP packet.
pub(crate) const MAX_PACKET: usize = 65_535;
const ETHERTYPE_IPV4: [u8; 2] = [0x08, 0x00];
const ICMP: u8 = 1;
const TCP: u8 = 6;
const UDP: u8 = 17;
const FIN: u8 = 0x01;
const SYN: u8 = 0x02;
const RST: u8 = 0x04;
const PSH: u8 = 0x08;
const ACK: u8 = 0x10;

/// The header length and flags of a segment with no option, and no flag but ACK.
const PLAIN: u16 = u16::from_le_bytes([5 << 4, ACK]);

const _: () = assert!(PACKET_AT.is_multiple_of(4));

/// An Ethernet address, as the halfwords in which a frame holds it.
pub(crate) type Mac = [u16; 3];

/// The option-less IP header and what follows it, up to the end of a TCP header.
pub(crate) type Headers = [u32; HEADERS_LEN / 4];

/// The ranges of a selective acknowledgement, in its order.
pub(crate) type Blocks = [Option<Range<TcpSeqNumber>>; 3];

/// Tells apart the connections to one port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Flow(u64);

impl Flow {
    pub fn address(self) -> Ipv4Addr {
        Ipv4Addr::from((self.0 as u32).to_le_bytes())
    }
}

/// A byte of one direction of one connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place {
    ends: [u32; 3],
    sequence: u32,
}

/// A TCP segment in a frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment<'a> {
    /// The IP packet.
    pub packet: &'a [u8],
    headers: &'a Headers,
    /// The last hop.
    pub sender: Mac,
}

#[inline]
fn ipv4(frame: &Incoming) -> Option<(&[u8], &Headers)> {
    let buffer = frame.buffer.get(..HEADROOM + frame.len as usize)?;
    let headers: &Headers = bytemuck::from_bytes(buffer.get(PACKET_AT..PACKET_AT + HEADERS_LEN)?);
    let len = packet_len(headers);
    let fragment = u16::from_be((headers[1] >> 16) as u16) & 0x3fff;
    let plain = buffer[PACKET_AT - 2..PACKET_AT] == ETHERTYPE_IPV4
        && headers[0] as u8 == 0x45
        && fragment == 0;
    (plain && len >= HEADERS_LEN).then_some((buffer[PACKET_AT..].get(..len)?, headers))
}

#[inline]
fn protocol(headers: &Headers) -> u8 {
    (headers[2] >> 8) as u8
}

#[inline]
fn packet_len(headers: &Headers) -> usize {
    usize::from(u16::from_be((headers[0] >> 16) as u16))
}

#[inline]
fn set_len(headers: &mut Headers, len: usize) {
    headers[0] = headers[0] & 0xffff | u32::from((len as u16).to_be()) << 16;
}

/// How much data follows the headers of a TCP segment and their options.
#[inline]
fn data_len(headers: &Headers, packet_len: usize) -> usize {
    packet_len.saturating_sub(IP_HEADER + usize::from(headers[8] as u8 >> 4) * 4)
}

/// Where the data of a TCP segment ends.
pub(crate) fn data_end(headers: &Headers) -> TcpSeqNumber {
    TcpSeqNumber(u32::from_be(headers[6]) as i32) + data_len(headers, packet_len(headers))
}

/// The headers of a plain segment with the ends, acknowledgement and window of `like`, and with
/// `len` bytes from `start`.
pub(crate) fn plain(like: &Headers, start: TcpSeqNumber, len: usize) -> Headers {
    let mut headers = *like;
    set_len(&mut headers, HEADERS_LEN + len);
    headers[6] = (start.0 as u32).to_be();
    headers[8] = headers[8] & !0xffff | u32::from(PLAIN);
    headers
}

/// The same headers, but for the lowest bit of the window.
pub(crate) fn with_other_window(mut headers: Headers) -> Headers {
    headers[8] ^= 1 << 24;
    headers
}

/// The TCP or UDP checksum of a packet, pseudo-header included.
fn transport_checksum(packet: &[u8], headers: &Headers) -> u16 {
    let len = ((packet.len() - IP_HEADER) as u16).to_be();
    let pseudo =
        checksum::words(&headers[3..5]) + (u64::from(protocol(headers)) << 8) + u64::from(len);
    checksum::finish(pseudo + checksum::bytes(&packet[IP_HEADER..]))
}

/// Whether a frame holds an IPv4 packet that may be given to a stack that checks no TCP or UDP
/// checksum. That of a TCP segment is checked when it is steered.
pub(crate) fn is_sound_ipv4(frame: &Incoming) -> bool {
    let bytes = &frame.buffer[..HEADROOM + frame.len as usize];
    match ipv4(frame) {
        Some((packet, headers)) if protocol(headers) == UDP && headers[6] >> 16 != 0 => {
            frame.verified || transport_checksum(packet, headers) == 0
        }
        Some(_) => true,
        // Too short for the rest of this module, as a ping may be.
        None => {
            bytes.get(PACKET_AT - 2..PACKET_AT) == Some(&ETHERTYPE_IPV4)
                && bytes.get(PACKET_AT + 9) == Some(&ICMP)
        }
    }
}

impl<'a> Segment<'a> {
    #[inline]
    pub fn parse(frame: &'a Incoming) -> Option<Self> {
        let (packet, headers) = ipv4(frame).filter(|(_, headers)| protocol(headers) == TCP)?;
        Some(Self {
            packet,
            headers,
            sender: *bytemuck::from_bytes(&frame.buffer[HEADROOM + 6..][..6]),
        })
    }

    /// An aligned packet that is known to be one.
    #[inline]
    pub fn of(packet: &'a [u8], sender: Mac) -> Self {
        Self { packet, headers: bytemuck::from_bytes(&packet[..HEADERS_LEN]), sender }
    }

    /// Whether it has no option, and no flag but ACK and perhaps PSH.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.headers[8] as u16 & !(u16::from(PSH) << 8) == PLAIN
    }

    /// The ranges that it acknowledges selectively, if it has no flag but ACK and perhaps PSH.
    pub fn blocks(&self) -> Option<Blocks> {
        let packet = TcpPacket::new_checked(&self.packet[IP_HEADER..]).ok()?;
        let range = |(start, end)| TcpSeqNumber(start as i32)..TcpSeqNumber(end as i32);
        let blocks = packet.selective_ack_ranges().ok()?.map(|block| block.map(range));
        ((self.headers[8] >> 8) as u8 & !PSH == ACK).then_some(blocks)
    }

    /// The data of a plain segment.
    #[inline]
    pub fn data(&self) -> &'a [u8] {
        &self.packet[HEADERS_LEN..]
    }

    /// Where its data starts in its connection.
    #[inline]
    pub fn start(&self) -> Place {
        Place {
            ends: [self.headers[3], self.headers[4], self.headers[5]],
            sequence: u32::from_be(self.headers[6]),
        }
    }

    /// Where the data of the segment after it starts.
    #[inline]
    pub fn end(&self) -> Place {
        let start = self.start();
        Place { sequence: start.sequence.wrapping_add(self.data().len() as u32), ..start }
    }

    /// How much of our stream it acknowledges.
    #[inline]
    pub fn acknowledged(&self) -> TcpSeqNumber {
        TcpSeqNumber(u32::from_be(self.headers[7]) as i32)
    }

    #[inline]
    pub fn headers(&self) -> Headers {
        *self.headers
    }

    /// Gives a packet that now ends with this segment's data its length, acknowledgement and window.
    #[inline]
    pub fn extend(&self, packet: &mut [u8]) {
        let len = packet.len();
        let headers: &mut Headers = bytemuck::from_bytes_mut(&mut packet[..HEADERS_LEN]);
        set_len(headers, len);
        (headers[7], headers[8]) = (self.headers[7], self.headers[8]);
    }

    /// Writes the packet that carries the bytes `part` of the data, and returns its length.
    #[inline]
    pub fn cut(&self, part: Range<usize>, out: &mut [u8]) -> usize {
        let (data, len) = (self.data(), HEADERS_LEN + part.len());
        let mut headers = *self.headers;
        set_len(&mut headers, len);
        headers[6] = u32::from_be(headers[6]).wrapping_add(part.start as u32).to_be();
        if part.end != data.len() {
            headers[8] &= !(u32::from(PSH | FIN) << 8);
        }
        *bytemuck::from_bytes_mut(&mut out[..HEADERS_LEN]) = headers;
        out[HEADERS_LEN..len].copy_from_slice(&data[part]);
        len
    }

    /// Checks the checksums, except one that the NIC has `verified`.
    #[inline]
    pub fn is_intact(&self, verified: bool) -> bool {
        checksum::finish(checksum::words(&self.headers[..5])) == 0
            && (verified || transport_checksum(self.packet, self.headers) == 0)
    }

    #[inline]
    pub fn source(&self) -> Ipv4Addr {
        Ipv4Addr::from(self.headers[3].to_le_bytes())
    }

    #[inline]
    pub fn destination(&self) -> Ipv4Addr {
        Ipv4Addr::from(self.headers[4].to_le_bytes())
    }

    #[inline]
    pub fn port(&self) -> u16 {
        u16::from_be((self.headers[5] >> 16) as u16)
    }

    #[inline]
    pub fn flow(&self) -> Flow {
        Flow(u64::from(self.headers[3]) | u64::from(self.headers[5] as u16) << 32)
    }

    /// Whether it asks for a new connection.
    pub fn opens(&self) -> bool {
        (self.headers[8] >> 8) as u8 & (SYN | ACK | RST) == SYN
    }
}

/// Finishes a frame around the TCP packet of `len` bytes at [`PACKET_AT`], whose checksum fields
/// are zero. If it has data, returns whether more is left: smoltcp pushes the last segment.
#[inline]
pub(crate) fn seal(
    buffer: &mut [u8],
    len: usize,
    from: Mac,
    to: Mac,
    tcp_checksum: bool,
) -> Option<bool> {
    let (ethernet, packet) = buffer[HEADROOM..PACKET_AT + len].split_at_mut(ETHERNET_HEADER);
    *bytemuck::from_bytes_mut(ethernet) =
        [to[0], to[1], to[2], from[0], from[1], from[2], u16::from_ne_bytes(ETHERTYPE_IPV4)];
    let tcp = tcp_checksum
        .then(|| transport_checksum(packet, bytemuck::from_bytes(&packet[..HEADERS_LEN])));
    let headers: &mut Headers = bytemuck::from_bytes_mut(&mut packet[..HEADERS_LEN]);
    headers[2] |= u32::from(checksum::finish(checksum::words(&headers[..5]))) << 16;
    headers[9] |= u32::from(tcp.unwrap_or(0));
    (data_len(headers, len) != 0).then_some((headers[8] >> 8) as u8 & PSH == 0)
}
