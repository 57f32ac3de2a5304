//! Ethernet, IPv4 and TCP headers: just enough to steer a frame and to do its checksums.
//!
//! NIC buffers put the IP header on a word boundary, so it is read as little-endian words.
//! Packets with IP options and fragments are not ours: hosts send neither on a TCP connection.

use crate::checksum;
use core::net::Ipv4Addr;
use gimbal_drivers::nic::{HEADROOM, Incoming};

pub(crate) const ETHERNET_HEADER: usize = 14;
/// Where the IP packet starts in a NIC buffer.
pub(crate) const PACKET_AT: usize = HEADROOM + ETHERNET_HEADER;
const IP_HEADER: usize = 20;
const TCP_HEADER: usize = 20;
const ETHERTYPE_IPV4: [u8; 2] = [0x08, 0x00];
const ICMP: u8 = 1;
const TCP: u8 = 6;
const UDP: u8 = 17;
const SYN: u8 = 0x02;
const RST: u8 = 0x04;
const PSH: u8 = 0x08;
const ACK: u8 = 0x10;

const _: () = assert!(PACKET_AT.is_multiple_of(4));

/// An Ethernet address, as the halfwords in which a frame holds it.
pub(crate) type Mac = [u16; 3];

/// The option-less IP header and what follows it, up to the end of a TCP header.
type Headers = [u32; (IP_HEADER + TCP_HEADER) / 4];

/// Tells apart the connections to one port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Flow(u64);

impl Flow {
    pub fn address(self) -> Ipv4Addr {
        Ipv4Addr::from((self.0 as u32).to_le_bytes())
    }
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
    let headers: &Headers =
        bytemuck::from_bytes(buffer.get(PACKET_AT..PACKET_AT + size_of::<Headers>())?);
    let len = usize::from(u16::from_be((headers[0] >> 16) as u16));
    let fragment = u16::from_be((headers[1] >> 16) as u16) & 0x3fff;
    let plain = buffer[PACKET_AT - 2..PACKET_AT] == ETHERTYPE_IPV4
        && headers[0] as u8 == 0x45
        && fragment == 0;
    (plain && len >= size_of::<Headers>()).then_some((buffer[PACKET_AT..].get(..len)?, headers))
}

#[inline]
fn protocol(headers: &Headers) -> u8 {
    (headers[2] >> 8) as u8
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
/// are zero. Returns whether its sender may have more to send: smoltcp pushes the last segment.
#[inline]
pub(crate) fn seal(buffer: &mut [u8], len: usize, from: Mac, to: Mac, tcp_checksum: bool) -> bool {
    let (ethernet, packet) = buffer[HEADROOM..PACKET_AT + len].split_at_mut(ETHERNET_HEADER);
    *bytemuck::from_bytes_mut(ethernet) =
        [to[0], to[1], to[2], from[0], from[1], from[2], u16::from_ne_bytes(ETHERTYPE_IPV4)];
    let tcp = tcp_checksum
        .then(|| transport_checksum(packet, bytemuck::from_bytes(&packet[..size_of::<Headers>()])));
    let headers: &mut Headers = bytemuck::from_bytes_mut(&mut packet[..size_of::<Headers>()]);
    headers[2] |= u32::from(checksum::finish(checksum::words(&headers[..5]))) << 16;
    headers[9] |= u32::from(tcp.unwrap_or(0));
    len > size_of::<Headers>() && (headers[8] >> 8) as u8 & PSH == 0
}
