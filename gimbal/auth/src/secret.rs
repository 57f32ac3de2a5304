//! Secrets, in the text form that `nvme gen-dhchap-key` prints.

use alloc::string::String;
use core::fmt;
use core::str::FromStr;

use base64ct::{Base64, Encoding};
use crc::{CRC_32_ISO_HDLC, Crc, NoTable};
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use crate::hash::{Bytes, Hash};

const PREFIX: &str = "DHHC-1:";
const CRC_BYTES: usize = 4;
/// The longest key with its checksum.
const MAX_DECODED_BYTES: usize = 64 + CRC_BYTES;

/// A shared secret. It has no `Display` and its `Debug` shows nothing: only [`Secret::expose`]
/// gives the text back. Comparison takes constant time, and memory is wiped on drop.
#[derive(Clone)]
pub struct Secret {
    key: Bytes,
    /// The hash that binds the key to its owner's NQN before use, if any.
    transform: Option<Hash>,
}

/// The secrets that one host and the controller share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Keys {
    /// What the host proves that it knows (`nvme connect --dhchap-secret`).
    pub host: Secret,
    /// What the controller proves that it knows, for mutual authentication
    /// (`--dhchap-ctrl-secret`).
    pub controller: Option<Secret>,
}

/// Why a text is not a secret. No message repeats any of the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SecretError {
    /// The prefix or a colon is missing.
    #[error(
        "a secret looks like DHHC-1:00:<base64>: (make one with `gimbalctl secret` or `nvme gen-dhchap-key`)"
    )]
    Form,
    /// The second field names no known hash.
    #[error("the secret's second field must be 00, 01, 02 or 03")]
    Transform,
    /// The third field is not a key and its checksum.
    #[error("the secret's third field must be the base64 of a 32, 48 or 64-byte key and its CRC")]
    Key,
    /// The key is not as long as the digest of its transform.
    #[error("the secret's key must have 32 bytes after 01, 48 after 02 and 64 after 03")]
    Length,
    /// The CRC does not match the key.
    #[error("the secret's checksum is wrong: it was mistyped or damaged")]
    Checksum,
}

impl Secret {
    /// Makes a secret of 32 random bytes, without a transform.
    pub fn generate(random: [u8; 32]) -> Self {
        let random = Zeroizing::new(random);
        Self { key: Zeroizing::new(random.to_vec()), transform: None }
    }

    /// The text form, for the secret's owner or for storage.
    pub fn expose(&self) -> String {
        let decoded = Zeroizing::new([&self.key[..], &checksum(&self.key)].concat());
        let encoded = Zeroizing::new(Base64::encode_string(&decoded));
        let transform = ["00:", "01:", "02:", "03:"][self.transform.map_or(0, |h| h as usize)];
        [PREFIX, transform, &encoded, ":"].concat()
    }

    /// The HMAC key of the party named `nqn`.
    pub(crate) fn key_for(&self, nqn: &str) -> Bytes {
        match self.transform {
            None => self.key.clone(),
            Some(hash) => hash.hmac(&self.key, &[nqn.as_bytes(), b"NVMe-over-Fabrics"]),
        }
    }
}

/// Ordinary CRC-32, unlike the transport's CRC32C. A table would be indexed by secret bytes.
fn checksum(key: &[u8]) -> [u8; CRC_BYTES] {
    Crc::<u32, NoTable>::new(&CRC_32_ISO_HDLC).checksum(key).to_le_bytes()
}

impl FromStr for Secret {
    type Err = SecretError;

    fn from_str(text: &str) -> Result<Self, SecretError> {
        let fields = text.strip_prefix(PREFIX).and_then(|rest| rest.strip_suffix(':'));
        let (transform, encoded) =
            fields.and_then(|fields| fields.split_once(':')).ok_or(SecretError::Form)?;
        let transform = match transform.as_bytes() {
            b"00" => None,
            [b'0', digit @ b'1'..=b'3'] => Hash::from_id(digit - b'0'),
            _ => return Err(SecretError::Transform),
        };

        let mut buffer = Zeroizing::new([0; MAX_DECODED_BYTES]);
        let decoded = Base64::decode(encoded, &mut *buffer).map_err(|_| SecretError::Key)?;
        let (key, crc) = decoded
            .split_last_chunk::<CRC_BYTES>()
            .filter(|(key, _)| Hash::ALL.iter().any(|hash| hash.bytes() == key.len()))
            .ok_or(SecretError::Key)?;
        // Versions of Linux disagree on how much of the transformed key to use in this case.
        if transform.is_some_and(|hash| hash.bytes() != key.len()) {
            return Err(SecretError::Length);
        }
        if !bool::from(crc.ct_eq(&checksum(key))) {
            return Err(SecretError::Checksum);
        }
        Ok(Self { key: Zeroizing::new(key.to_vec()), transform })
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        bool::from(self.key.ct_eq(&other.key)) & (self.transform == other.transform)
    }
}

impl Eq for Secret {}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}
