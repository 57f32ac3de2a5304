//! The host's side of one transaction.

use alloc::vec::Vec;

use gimbal_wire::Nqn;
use subtle::ConstantTimeEq;

use crate::exchange::{Binding, Nonce, Parties};
use crate::hash::Bytes;
use crate::message::Message;
use crate::power::Power;
use crate::{Failure, Group, Hash, Keys, Random, Reason, State};

/// Proves the host's secret, and demands proof of the controller's if the keys include one.
///
/// Send each message that it returns. While [`state`](Self::state) is in progress, fetch the
/// controller's answer and give it to [`receive`](Self::receive).
pub struct Initiator {
    parties: Parties,
    transaction: u16,
    phase: Phase,
}

/// Named for the message that comes next.
enum Phase {
    Challenge,
    /// With the response that the controller owes, if authentication is mutual.
    Success1(Hash, Option<Bytes>),
    Done(Result<(), Failure>),
}

impl Initiator {
    /// Starts a transaction. Its first message offers every hash and group.
    pub fn start(keys: Keys, host: Nqn, subsystem: Nqn, random: &mut Random) -> (Self, Vec<u8>) {
        let transaction = u16::from_le_bytes(random.bytes());
        let offer = Message::Negotiate { hashes: Hash::ALL.into(), groups: Group::ALL.into() };
        let parties = Parties { keys, host, subsystem };
        (Self { parties, transaction, phase: Phase::Challenge }, offer.encode(transaction))
    }

    /// Where the transaction stands, once the last message returned has been sent.
    pub fn state(&self) -> State {
        match self.phase {
            Phase::Done(Ok(())) => State::Authenticated,
            Phase::Done(Err(failure)) => State::Failed(failure),
            _ => State::InProgress,
        }
    }

    /// Takes the data of an Authentication Receive, and returns what to send next, if anything.
    /// It does all its arithmetic at once.
    pub fn receive(&mut self, payload: &[u8], random: &mut Random) -> Option<Vec<u8>> {
        let next = match (&self.phase, Message::parse(payload, self.transaction)) {
            (Phase::Done(_), _) => return None,
            (_, Err(reason)) => Err(reason),
            (_, Ok(Message::Failure1(reason))) => {
                Ok((Phase::Done(Err(Failure::ByController(reason))), None))
            }
            (Phase::Challenge, Ok(Message::Challenge { hash, group, nonce, public })) => {
                self.reply(hash, group, &nonce, public, random)
            }
            (Phase::Success1(hash, owed), Ok(Message::Success1 { hash_bytes, response })) => {
                match owed {
                    _ if hash.bytes() != hash_bytes.into() => Err(Reason::Payload),
                    None => Ok((Phase::Done(Ok(())), None)),
                    // A response that is left out is as wrong as any other.
                    Some(owed) if owed.ct_eq(response.unwrap_or_default()).into() => {
                        Ok((Phase::Done(Ok(())), Some(Message::Success2.encode(self.transaction))))
                    }
                    Some(_) => Err(Reason::Secret),
                }
            }
            _ => Err(Reason::Order),
        };
        let (phase, message) = next.unwrap_or_else(|reason| {
            let message = Message::Failure2(reason).encode(self.transaction);
            (Phase::Done(Err(Failure::ByHost(reason))), Some(message))
        });
        self.phase = phase;
        message
    }

    fn reply(
        &self,
        hash: Hash,
        group: Group,
        challenge: &Nonce,
        peer: &[u8],
        random: &mut Random,
    ) -> Result<(Phase, Option<Vec<u8>>), Reason> {
        let (public, mut power) = match group.field() {
            Some(field) => {
                let mut power = Power::public(field, random);
                (power.finish().to_vec(), Some(power.shared(peer)?))
            }
            None if peer.is_empty() => (Vec::new(), None),
            None => return Err(Reason::Payload),
        };
        let shared = power.as_mut().map(Power::finish);
        let binding = Binding { transaction: self.transaction, hash, shared };
        let response = self.parties.host_response(&binding, challenge);
        let nonce = self.parties.keys.controller.is_some().then(|| Nonce::draw(hash, random));
        let sign = |nonce| self.parties.controller_response(&binding, nonce);
        let owed = nonce.as_ref().map(sign).transpose()?;
        let reply = Message::Reply { response: &response, nonce, public: &public };
        Ok((Phase::Success1(hash, owed), Some(reply.encode(self.transaction))))
    }
}
