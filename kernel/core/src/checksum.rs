//! The Internet checksum, a word at a time. smoltcp's own reads a byte at a time on a target with
//! strict alignment. Sums are in memory order, so a result is stored as it is (RFC 1071).

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Only with this alignment does the compiler use vector loads.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C, align(16))]
struct Block([[u32; 4]; 8]);

/// The sum of aligned words, not yet folded.
#[inline]
pub(crate) fn words(words: &[u32]) -> u64 {
    words.iter().map(|&word| u64::from(word)).sum()
}

/// The sum of bytes that start on a word boundary, not yet folded.
pub(crate) fn bytes(bytes: &[u8]) -> u64 {
    let (whole, rest) = bytes.split_at(bytes.len() & !3);
    let last = rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let whole: &[u32] = bytemuck::cast_slice(whole);
    let (head, body) =
        whole.split_at(whole.as_ptr().align_offset(align_of::<Block>()).min(whole.len()));
    let (blocks, tail) =
        <[Block]>::ref_from_prefix(body.as_bytes()).unwrap_or((&[], body.as_bytes()));
    let mut lanes = [0u64; 4];
    for block in blocks {
        for quad in block.0 {
            lanes = core::array::from_fn(|lane| lanes[lane] + u64::from(quad[lane]));
        }
    }
    words(head) + lanes.iter().sum::<u64>() + words(bytemuck::cast_slice(tail)) + last
}

/// The checksum field for a sum. Over data that includes a correct field, it is zero.
#[inline]
pub(crate) fn finish(sum: u64) -> u16 {
    // Adding the halves swapped leaves their sum, end-around carry included, in the top half.
    let half = (sum.wrapping_add(sum.rotate_left(32)) >> 32) as u32;
    !((half.wrapping_add(half.rotate_left(16)) >> 16) as u16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_smoltcp_at_every_length_and_alignment() {
        let data: [u32; 100] =
            core::array::from_fn(|at| (at as u32 + 1).wrapping_mul(0x9e37_79b9) | 0xf000_f000);
        for (start, len) in (0..4).flat_map(|word| (0..=380).map(move |len| (4 * word, len))) {
            let data = &bytemuck::cast_slice(&data)[start..][..len];
            let expected = !smoltcp::wire::checksum::data(data);
            assert_eq!(finish(bytes(data)).to_le_bytes(), expected.to_be_bytes(), "{len} bytes");
        }
    }
}
