//! The messages, to and from bytes. Reserved fields and bytes past a message's end are ignored.

use alloc::vec::Vec;

use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::exchange::Nonce;
use crate::{Group, Hash, Reason};

/// A message's type (common, or DH-HMAC-CHAP) and identifier.
mod kind {
    pub const NEGOTIATE: [u8; 2] = [0, 0x00];
    pub const CHALLENGE: [u8; 2] = [1, 0x01];
    pub const REPLY: [u8; 2] = [1, 0x02];
    pub const SUCCESS1: [u8; 2] = [1, 0x03];
    pub const SUCCESS2: [u8; 2] = [1, 0x04];
    pub const FAILURE2: [u8; 2] = [0, 0xf0];
    pub const FAILURE1: [u8; 2] = [0, 0xf1];
}

/// The identifier of DH-HMAC-CHAP in a [`Descriptor`].
const DHCHAP: u8 = 1;
/// The only reason code. The explanation after it says more.
const FAILED: u8 = 1;

/// The start of every message.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    kind: [u8; 2],
    _reserved: [u8; 2],
    transaction: U16,
}

/// What follows the header in messages of DH-HMAC-CHAP's own. Each leaves some of it reserved.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Fields {
    hash_bytes: u8,
    _reserved: u8,
    /// The hash in a Challenge. After that, whether authentication is mutual.
    hash_or_mutual: u8,
    group: u8,
    public_bytes: U16,
    sequence: U32,
}

/// One protocol on offer.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Descriptor {
    protocol: u8,
    _reserved: u8,
    hash_count: u8,
    group_count: u8,
    hashes: [u8; 30],
    groups: [u8; 30],
}

const _: () = assert!(size_of::<Header>() + size_of::<Fields>() == 16);
const _: () = assert!(size_of::<Descriptor>() == 64);

pub(crate) enum Message<'a> {
    /// The hashes and groups on offer, without those that are unknown here.
    Negotiate {
        hashes: Vec<Hash>,
        groups: Vec<Group>,
    },
    Challenge {
        hash: Hash,
        group: Group,
        nonce: Nonce,
        public: &'a [u8],
    },
    /// The nonce asks for mutual authentication.
    Reply {
        response: &'a [u8],
        nonce: Option<Nonce>,
        public: &'a [u8],
    },
    Success1 {
        hash_bytes: u8,
        response: Option<&'a [u8]>,
    },
    Success2,
    /// From the controller.
    Failure1(Reason),
    /// From the host.
    Failure2(Reason),
}

/// The bytes of a message that have yet to be read.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, bytes: impl Into<usize>) -> Result<&'a [u8], Reason> {
        self.0.split_off(..bytes.into()).ok_or(Reason::Payload)
    }

    fn read<T: FromBytes>(&mut self) -> Result<T, Reason> {
        T::read_from_bytes(self.take(size_of::<T>())?).map_err(|_| Reason::Payload)
    }
}

impl Fields {
    fn is_mutual(&self) -> Result<bool, Reason> {
        (self.hash_or_mutual <= 1).then_some(self.hash_or_mutual == 1).ok_or(Reason::Payload)
    }

    fn nonce(&self, value: &[u8]) -> Nonce {
        Nonce { value: value.to_vec(), sequence: self.sequence.get() }
    }
}

/// The transaction that a message belongs to, however malformed the rest is.
pub(crate) fn transaction(bytes: &[u8]) -> Option<u16> {
    Reader(bytes).read::<Header>().ok().map(|header| header.transaction.get())
}

impl<'a> Message<'a> {
    /// Reads a message of `transaction`. A failure is believed whatever it belongs to.
    pub fn parse(bytes: &'a [u8], transaction: u16) -> Result<Self, Reason> {
        let mut reader = Reader(bytes);
        let header: Header = reader.read()?;
        let explanation = |[_, code]: [u8; 2]| Reason::from_code(code);
        match header.kind {
            kind::FAILURE1 => reader.read().map(explanation).map(Self::Failure1),
            kind::FAILURE2 => reader.read().map(explanation).map(Self::Failure2),
            _ if header.transaction != transaction => Err(Reason::Payload),
            kind::NEGOTIATE => Self::negotiate(reader),
            kind::CHALLENGE => Self::challenge(reader.read()?, reader),
            kind::REPLY => Self::reply(reader.read()?, reader),
            kind::SUCCESS1 => {
                let fields: Fields = reader.read()?;
                let response = fields.is_mutual()?.then(|| reader.take(fields.hash_bytes));
                Ok(Self::Success1 {
                    hash_bytes: fields.hash_bytes,
                    response: response.transpose()?,
                })
            }
            kind::SUCCESS2 => reader.read().map(|_: Fields| Self::Success2),
            _ => Err(Reason::Order),
        }
    }

    fn negotiate(mut reader: Reader<'a>) -> Result<Self, Reason> {
        let [secure_channel, descriptors]: [u8; 2] = reader.read()?;
        if secure_channel != 0 {
            return Err(Reason::SecureChannel);
        }
        for _ in 0..descriptors {
            let offer: Descriptor = reader.read()?;
            if offer.protocol == DHCHAP {
                let hashes = Reader(&offer.hashes).take(offer.hash_count)?;
                let groups = Reader(&offer.groups).take(offer.group_count)?;
                return Ok(Self::Negotiate {
                    hashes: hashes.iter().copied().filter_map(Hash::from_id).collect(),
                    groups: groups.iter().copied().filter_map(Group::from_id).collect(),
                });
            }
        }
        Err(Reason::Protocol)
    }

    fn challenge(fields: Fields, mut reader: Reader<'a>) -> Result<Self, Reason> {
        let hash = Hash::from_id(fields.hash_or_mutual);
        Ok(Self::Challenge {
            hash: hash
                .filter(|hash| hash.bytes() == fields.hash_bytes.into())
                .ok_or(Reason::Hash)?,
            group: Group::from_id(fields.group).ok_or(Reason::Group)?,
            nonce: fields.nonce(reader.take(fields.hash_bytes)?),
            public: reader.take(fields.public_bytes.get())?,
        })
    }

    fn reply(fields: Fields, mut reader: Reader<'a>) -> Result<Self, Reason> {
        let response = reader.take(fields.hash_bytes)?;
        // The nonce's place is kept even when there is none.
        let value = reader.take(fields.hash_bytes)?;
        let nonce = fields.is_mutual()?.then(|| fields.nonce(value));
        Ok(Self::Reply { response, nonce, public: reader.take(fields.public_bytes.get())? })
    }

    pub fn encode(&self, transaction: u16) -> Vec<u8> {
        let join = |kind, parts: &[&[u8]]| {
            let header = Header { kind, transaction: transaction.into(), ..Header::default() };
            [header.as_bytes(), &parts.concat()].concat()
        };
        let fields = |hash_bytes: usize, hash_or_mutual, public: &[u8], sequence: u32| Fields {
            hash_bytes: hash_bytes as u8,
            hash_or_mutual,
            public_bytes: (public.len() as u16).into(),
            sequence: sequence.into(),
            ..Fields::default()
        };
        match self {
            Self::Negotiate { hashes, groups } => {
                let mut offer = Descriptor {
                    protocol: DHCHAP,
                    hash_count: hashes.len() as u8,
                    group_count: groups.len() as u8,
                    ..Descriptor::default()
                };
                offer.hashes.iter_mut().zip(hashes).for_each(|(id, &hash)| *id = hash as u8);
                offer.groups.iter_mut().zip(groups).for_each(|(id, &group)| *id = group as u8);
                let (secure_channel, descriptors) = (0, 1);
                join(kind::NEGOTIATE, &[&[secure_channel, descriptors], offer.as_bytes()])
            }
            Self::Challenge { hash, group, nonce, public } => {
                let fields = fields(hash.bytes(), *hash as u8, public, nonce.sequence);
                let fields = Fields { group: *group as u8, ..fields };
                join(kind::CHALLENGE, &[fields.as_bytes(), &nonce.value, public])
            }
            Self::Reply { response, nonce, public } => {
                let blank = || Nonce { value: alloc::vec![0; response.len()], sequence: 0 };
                let Nonce { value, sequence } = nonce.clone().unwrap_or_else(blank);
                let fields = fields(response.len(), nonce.is_some().into(), public, sequence);
                join(kind::REPLY, &[fields.as_bytes(), response, &value, public])
            }
            Self::Success1 { hash_bytes, response } => {
                let fields = fields((*hash_bytes).into(), response.is_some().into(), &[], 0);
                join(kind::SUCCESS1, &[fields.as_bytes(), response.unwrap_or_default()])
            }
            Self::Success2 => join(kind::SUCCESS2, &[Fields::default().as_bytes()]),
            Self::Failure1(reason) => join(kind::FAILURE1, &[&[FAILED, *reason as u8]]),
            Self::Failure2(reason) => join(kind::FAILURE2, &[&[FAILED, *reason as u8]]),
        }
    }
}
