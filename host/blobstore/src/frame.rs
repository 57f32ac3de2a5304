//! The checksummed envelope of all metadata. It stays the same in every format, so that a newer
//! format can be told from damage.

use serde::Serialize;
use serde::de::DeserializeOwned;
use zerocopy::little_endian::{U32, U128};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::layout::{BLOCK, Id};

/// The format that this program writes, and the newest that it reads.
pub const FORMAT: u32 = 1;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Head {
    magic: [u8; 8],
    /// The low half of the checksum of everything after it, to the end of the payload.
    sum: U32,
    format: U32,
    store: U128,
    bytes: U32,
}

const SUMMED_FROM: usize = 12;

/// A structure that is stored in a frame of its own.
pub trait Framed: Serialize + DeserializeOwned {
    const MAGIC: [u8; 8];

    /// The frame, in whole blocks.
    fn seal(&self, store: Id) -> Vec<u8> {
        self.seal_with(store, &[])
    }

    /// The frame, with `tail` after the structure.
    fn seal_with(&self, store: Id, tail: &[u8]) -> Vec<u8> {
        let mut frame = vec![0; size_of::<Head>()];
        encode(self, &mut frame);
        frame.extend_from_slice(tail);
        let head = Head {
            magic: Self::MAGIC,
            sum: 0.into(),
            format: FORMAT.into(),
            store: store.into(),
            bytes: ((frame.len() - size_of::<Head>()) as u32).into(),
        };
        frame[..size_of::<Head>()].copy_from_slice(head.as_bytes());
        let sum = checksum(&frame[SUMMED_FROM..]) as u32;
        frame[Self::MAGIC.len()..SUMMED_FROM].copy_from_slice(&sum.to_le_bytes());
        frame.resize(frame.len().next_multiple_of(BLOCK), 0);
        frame
    }

    /// The structure and its tail, if `bytes` start with an intact frame of this store.
    fn unseal(store: Id, bytes: &[u8]) -> Option<(Self, &[u8])> {
        let frame = Frame::parse(Self::MAGIC, bytes)?;
        let ours = frame.store == store && frame.format == FORMAT;
        postcard::take_from_bytes(frame.payload).ok().filter(|_| ours)
    }
}

/// An intact frame of any store and format.
pub struct Frame<'a> {
    pub format: u32,
    pub store: Id,
    payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The blocks that a frame at the start of `bytes` says that it takes, be it intact or not.
    pub fn claimed_blocks(magic: [u8; 8], bytes: &[u8]) -> Option<usize> {
        let (head, _) = Head::ref_from_prefix(bytes).ok().filter(|(h, _)| h.magic == magic)?;
        Some(size_of::<Head>().saturating_add(head.bytes.get() as usize).div_ceil(BLOCK))
    }

    pub fn parse(magic: [u8; 8], bytes: &'a [u8]) -> Option<Self> {
        let (head, rest) = Head::ref_from_prefix(bytes).ok().filter(|(h, _)| h.magic == magic)?;
        let payload = rest.get(..head.bytes.get() as usize)?;
        let sum = checksum(&bytes[SUMMED_FROM..size_of::<Head>() + payload.len()]) as u32;
        let frame = Self { format: head.format.get(), store: head.store.get(), payload };
        (sum == head.sum.get()).then_some(frame)
    }
}

/// The checksum of all data and metadata. It must tell old content from new, which a CRC cannot:
/// all blocks that end in their own CRC have the same one.
pub fn checksum(bytes: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot(bytes)
}

/// Appends a value in the postcard encoding.
pub fn encode(value: &impl Serialize, to: &mut Vec<u8>) {
    *to = postcard::to_extend(value, std::mem::take(to)).expect("a vector has room");
}
