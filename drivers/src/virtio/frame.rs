//! The header that goes before every frame.

use crate::nic::{HEADROOM, Offload};
use core::mem::offset_of;
use zerocopy::{FromBytes, IntoBytes, KnownLayout};

pub(super) const HEADER_LEN: usize = 12;
/// Where the header, which begins with its flags, is in a buffer.
pub(super) const HEADER: usize = HEADROOM - HEADER_LEN;
pub(super) const ETHERNET_LEN: u32 = 14;

/// Header flag: the checksum field holds only the pseudo-header's sum. On a frame that arrives, it
/// means that the frame never crossed a wire.
pub(super) const NEEDS_CHECKSUM: u8 = 1;
/// Header flag: the device has checked the checksum.
pub(super) const DATA_VALID: u8 = 2;
const SEGMENT_TCP4: u8 = 1;

const TCP_START: u32 = ETHERNET_LEN + 20;
const TCP_CHECKSUM: u64 = 16;
const TCP_PROTOCOL: u32 = 6;

/// The start of a buffer, typed so that each field is one aligned access.
#[derive(FromBytes, IntoBytes, KnownLayout)]
#[repr(C)]
struct Front {
    _unused: [u8; HEADER],
    /// The flags, then the kind of segmentation.
    kind: u16,
    /// 16 bits each: header length, segment size, checksum start and checksum offset.
    lengths: u64,
    buffers: u16,
    _ethernet_and_ip: [u8; 26],
    ip_addresses: [u32; 2],
    _tcp: [u8; 12],
    tcp_data_offset: u8,
    _tcp_flags_and_window: [u8; 3],
    tcp_checksum: u16,
    _tcp_urgent: u16,
}

const _: () = {
    assert!(offset_of!(Front, _ethernet_and_ip) == HEADROOM);
    assert!(
        offset_of!(Front, tcp_checksum) == HEADROOM + TCP_START as usize + TCP_CHECKSUM as usize
    );
};

/// Writes the header for the frame of `len` bytes in `buffer`, and starts its checksum.
#[inline]
pub(super) fn prepare(buffer: &mut [u8], len: u32, offload: Offload) {
    let Ok((front, _)) = Front::mut_from_prefix(buffer) else {
        panic!("a NIC buffer is misaligned or tiny");
    };
    (front.kind, front.lengths, front.buffers) = (0, 0, 0);
    if offload == Offload::None {
        return;
    }
    front.kind = NEEDS_CHECKSUM.into();
    front.lengths = u64::from(TCP_START) << 32 | TCP_CHECKSUM << 48;
    front.tcp_checksum = pseudo_header_sum(front.ip_addresses, len - TCP_START);
    if let Offload::Segment { mss } = offload {
        let headers = TCP_START + u32::from(front.tcp_data_offset >> 4) * 4;
        // Some devices drop a frame that is marked for cutting and has nothing to cut.
        if len > headers + u32::from(mss) {
            front.kind = u16::from_le_bytes([NEEDS_CHECKSUM, SEGMENT_TCP4]);
            front.lengths |= u64::from(headers) | u64::from(mss) << 16;
        }
    }
}

/// The sum in memory order. A ones' complement sum is the same in either byte order (RFC 1071).
#[inline]
fn pseudo_header_sum([source, destination]: [u32; 2], tcp_len: u32) -> u16 {
    let sum =
        u64::from(source) + u64::from(destination) + u64::from((TCP_PROTOCOL + tcp_len).to_be());
    // Adding a word to its own rotation leaves the sum of its halves, carry included, on top.
    let sum = (sum.wrapping_add(sum.rotate_left(32)) >> 32) as u32;
    (sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16
}
