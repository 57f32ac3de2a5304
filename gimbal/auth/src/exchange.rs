//! What the two sides have in common: outcomes, and the responses that prove a secret.

use alloc::vec::Vec;

use gimbal_wire::Nqn;

use crate::hash::Bytes;
use crate::{Hash, Keys, Random};

/// Where a queue stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Nothing has been proved yet.
    InProgress,
    /// The queue may be used.
    Authenticated,
    /// Final. Close the connection once the last command has completed.
    Failed(Failure),
}

/// Which side gave up, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The controller refused the host.
    #[error("the controller refused the host: {0}")]
    ByController(Reason),
    /// The host refused the controller.
    #[error("the host refused the controller: {0}")]
    ByHost(Reason),
}

/// The explanation in a failure message. The discriminant is its code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.text())]
pub enum Reason {
    /// A response was wrong, or there is no secret to give one with.
    Secret = 1,
    /// DH-HMAC-CHAP was not offered.
    Protocol = 2,
    /// The host asked to go on to TLS.
    SecureChannel = 3,
    /// No known hash was offered or chosen.
    Hash = 4,
    /// No known group was offered or chosen.
    Group = 5,
    /// A message was malformed.
    Payload = 6,
    /// A message was not the one expected.
    Order = 7,
}

impl Reason {
    /// The reason in words, for a log that cannot format.
    pub const fn text(self) -> &'static str {
        match self {
            Self::Secret => "wrong or missing secret",
            Self::Protocol => "no authentication protocol in common",
            Self::SecureChannel => "TLS is not supported",
            Self::Hash => "no hash function in common",
            Self::Group => "no Diffie-Hellman group in common",
            Self::Payload => "malformed message",
            Self::Order => "message out of order",
        }
    }

    /// An unknown code is taken as a plain failure.
    pub(crate) fn from_code(code: u8) -> Self {
        [Self::Protocol, Self::SecureChannel, Self::Hash, Self::Group, Self::Payload, Self::Order]
            .into_iter()
            .find(|&reason| reason as u8 == code)
            .unwrap_or(Self::Secret)
    }
}

/// What one side asks the other to sign.
#[derive(Clone)]
pub(crate) struct Nonce {
    pub value: Vec<u8>,
    pub sequence: u32,
}

impl Nonce {
    /// The value alone rules out a replay, so the sequence number needs no counter shared among
    /// cores. Zero is reserved.
    pub fn draw(hash: Hash, random: &mut Random) -> Self {
        let mut value = alloc::vec![0; hash.bytes()];
        random.fill(&mut value);
        Self { value, sequence: u32::from_le_bytes(random.bytes()).max(1) }
    }
}

/// The two ends of a queue.
pub(crate) struct Parties {
    pub keys: Keys,
    pub host: Nqn,
    pub subsystem: Nqn,
}

/// What ties a response to one transaction.
pub(crate) struct Binding<'a> {
    pub transaction: u16,
    pub hash: Hash,
    /// The Diffie-Hellman secret, unless the group is null.
    pub shared: Option<&'a [u8]>,
}

impl Parties {
    pub fn host_response(&self, binding: &Binding<'_>, nonce: &Nonce) -> Bytes {
        let (host, subsystem) = (self.host.as_str(), self.subsystem.as_str());
        binding.sign(&self.keys.host.key_for(host), nonce, ["HostHost", host, subsystem])
    }

    pub fn controller_response(
        &self,
        binding: &Binding<'_>,
        nonce: &Nonce,
    ) -> Result<Bytes, Reason> {
        let (host, subsystem) = (self.host.as_str(), self.subsystem.as_str());
        let key = self.keys.controller.as_ref().ok_or(Reason::Secret)?.key_for(subsystem);
        Ok(binding.sign(&key, nonce, ["Controller", subsystem, host]))
    }
}

impl Binding<'_> {
    /// The role is signed too, so one side's response is of no use as the other's.
    fn sign(&self, key: &[u8], nonce: &Nonce, [role, signer, peer]: [&str; 3]) -> Bytes {
        const NO_SECURE_CHANNEL: u8 = 0;
        let hash = self.hash;
        let augmented = self.shared.map(|shared| hash.hmac(&hash.digest(shared), &[&nonce.value]));
        let parts = [
            augmented.as_deref().unwrap_or(&nonce.value),
            &nonce.sequence.to_le_bytes()[..],
            &self.transaction.to_le_bytes(),
            &[NO_SECURE_CHANNEL],
            role.as_bytes(),
            signer.as_bytes(),
            &[0],
            peer.as_bytes(),
        ];
        hash.hmac(key, &parts)
    }
}
