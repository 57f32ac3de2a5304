//! The first bytes of each copy. The magic, the version and the header's own checksum keep their
//! places in every version, so that a newer label can be told from a damaged one.

use gimbal_roster::label_guard::MAGIC;
use gimbal_wire::{Crc32c, PortableCrc};

pub(crate) const HEADER_BYTES: usize = 64;
const CHECKED_BYTES: usize = HEADER_BYTES - 4;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub version: u32,
    pub body_bytes: u32,
    pub generation: u64,
    pub body_crc: u32,
}

impl Header {
    /// The header at the start of `block`, if an intact one is there.
    pub fn parse(block: &[u8]) -> Option<Self> {
        let (checked, crc) = block.get(..HEADER_BYTES)?.split_at(CHECKED_BYTES);
        let word = |at: usize| checked[at..].first_chunk().copied().map(u32::from_le_bytes);
        let header = Self {
            version: word(16)?,
            body_bytes: word(20)?,
            generation: u64::from_le_bytes(*checked[24..].first_chunk()?),
            body_crc: word(32)?,
        };
        (checked.starts_with(&MAGIC) && PortableCrc::digest(checked) == crc).then_some(header)
    }

    pub fn to_bytes(self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        bytes[..16].copy_from_slice(&MAGIC);
        bytes[16..20].copy_from_slice(&self.version.to_le_bytes());
        bytes[20..24].copy_from_slice(&self.body_bytes.to_le_bytes());
        bytes[24..32].copy_from_slice(&self.generation.to_le_bytes());
        bytes[32..36].copy_from_slice(&self.body_crc.to_le_bytes());
        let (checked, crc) = bytes.split_at_mut(CHECKED_BYTES);
        crc.copy_from_slice(&PortableCrc::digest(checked));
        bytes
    }
}
