//! CRC32C, the digest of NVMe/TCP.

/// A way to compute CRC32C. The running `state` starts as [`Self::START`], and the digest is its
/// complement, sent little-endian: exactly how the CRC instructions work.
pub trait Crc32c {
    /// The state before any byte.
    const START: u32 = u32::MAX;

    /// Runs `bytes` through `state`.
    fn update(state: u32, bytes: &[u8]) -> u32;

    /// Like [`Self::update`], while copying the bytes. The slices have the same length.
    #[inline]
    fn copy(state: u32, to: &mut [u8], from: &[u8]) -> u32 {
        to.copy_from_slice(from);
        Self::update(state, from)
    }

    /// The digest of `bytes`, as it is sent.
    #[inline]
    fn digest(bytes: &[u8]) -> [u8; 4] {
        (!Self::update(Self::START, bytes)).to_le_bytes()
    }
}

/// CRC32C by table, for any processor.
#[derive(Clone, Copy, Debug)]
pub struct PortableCrc;

impl Crc32c for PortableCrc {
    fn update(state: u32, bytes: &[u8]) -> u32 {
        static CRC: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISCSI);
        // The crate takes its initial value unreflected, and complements what it returns.
        let mut digest = CRC.digest_with_initial(state.reverse_bits());
        digest.update(bytes);
        !digest.finalize()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The vectors are those of RFC 3720, appendix B.4.
    #[test]
    fn matches_the_published_vectors_in_any_pieces() {
        assert_eq!(PortableCrc::digest(&[0; 32]), [0xaa, 0x36, 0x91, 0x8a]);
        let rising: [u8; 32] = core::array::from_fn(|at| at as u8);
        let state = PortableCrc::update(PortableCrc::START, &rising[..5]);
        assert_eq!(
            (!PortableCrc::update(state, &rising[5..])).to_le_bytes(),
            [0x4e, 0x79, 0xdd, 0x46]
        );
    }
}
