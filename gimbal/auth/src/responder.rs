//! The controller's side of one queue.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem;

use gimbal_wire::{Nqn, Status};
use subtle::ConstantTimeEq;

use crate::exchange::{Binding, Nonce, Parties};
use crate::message::{self, Message};
use crate::power::Power;
use crate::{Failure, Group, Hash, Keys, Random, Reason, State};

/// What the controller picks if the host offers it. Otherwise it picks the next stronger on offer,
/// or else the strongest: so the null group is the last resort unless it is preferred.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Preference {
    /// SHA-256 by default.
    pub hash: Hash,
    /// ffdhe2048 by default, the cheapest: Linux authenticates each of its queues.
    pub group: Group,
}

/// Authenticates the host of one queue.
///
/// Give the data of each Authentication Send to [`send`](Self::send) and complete it with success.
/// Hold an Authentication Receive, calling [`step`](Self::step) now and then, until
/// [`is_ready`](Self::is_ready); then let [`receive`](Self::receive) fill it. Timeouts are the
/// caller's.
pub struct Responder {
    parties: Parties,
    preference: Preference,
    transaction: u16,
    /// Whether a transaction has succeeded, and none has failed since.
    trusted: bool,
    phase: Phase,
}

/// Named for the message that comes next.
enum Phase {
    Negotiate,
    Challenge(Box<Terms>),
    Reply(Box<Terms>),
    /// With the host's response and nonce, which are judged when the shared secret is known.
    Success1(Box<Terms>, Vec<u8>, Option<Nonce>),
    Success2,
    Failure1(Reason),
    Closed(Failure),
}

/// The controller's choices for one transaction.
struct Terms {
    hash: Hash,
    group: Group,
    nonce: Nonce,
    /// The public value until the Reply, and then the shared secret. None in the null group.
    power: Option<Power>,
}

impl Terms {
    fn number(&self) -> Option<&[u8]> {
        self.power.as_ref().and_then(Power::result)
    }
}

impl Responder {
    /// `subsystem` is the name that the host gave in Connect.
    pub fn new(keys: Keys, host: Nqn, subsystem: Nqn, preference: Preference) -> Self {
        let parties = Parties { keys, host, subsystem };
        Self { parties, preference, transaction: 0, trusted: false, phase: Phase::Negotiate }
    }

    /// Where the queue stands. It stays authenticated while the host authenticates again, since IO
    /// goes on meanwhile. It fails only once the host has been told, or will not listen.
    pub fn state(&self) -> State {
        match self.phase {
            Phase::Closed(failure) => State::Failed(failure),
            _ if self.trusted => State::Authenticated,
            _ => State::InProgress,
        }
    }

    /// Whether no arithmetic is left to do before the next [`receive`](Self::receive).
    pub fn is_ready(&self) -> bool {
        match &self.phase {
            Phase::Challenge(terms) | Phase::Success1(terms, ..) => {
                terms.power.is_none() || terms.number().is_some()
            }
            _ => true,
        }
    }

    /// Does a bounded piece of that arithmetic: four 2048-bit multiplications, or one larger.
    pub fn step(&mut self) {
        if let Phase::Challenge(terms) | Phase::Success1(terms, ..) = &mut self.phase
            && let Some(power) = &mut terms.power
        {
            power.step();
        }
    }

    /// Takes the data of an Authentication Send. The next Receive reports any fault in it.
    pub fn send(&mut self, payload: &[u8], random: &mut Random) {
        if matches!(self.phase, Phase::Negotiate) {
            self.transaction = message::transaction(payload).unwrap_or_default();
        }
        let phase = mem::replace(&mut self.phase, Phase::Negotiate);
        let next = match (phase, Message::parse(payload, self.transaction)) {
            (closed @ Phase::Closed(_), _) => Ok(closed),
            (Phase::Failure1(reason), _) => Ok(Phase::Closed(Failure::ByController(reason))),
            (_, Err(reason)) => Err(reason),
            (_, Ok(Message::Failure2(reason))) => Ok(Phase::Closed(Failure::ByHost(reason))),
            (Phase::Negotiate, Ok(Message::Negotiate { hashes, groups })) => {
                self.choose(&hashes, &groups, random).map(Phase::Challenge)
            }
            (Phase::Reply(terms), Ok(Message::Reply { response, nonce, public })) => {
                accept_reply(terms, response, nonce, public)
            }
            (Phase::Success2, Ok(Message::Success2)) => {
                self.trusted = true;
                Ok(Phase::Negotiate)
            }
            _ => Err(Reason::Order),
        };
        self.trusted &= next.is_ok();
        self.phase = next.unwrap_or_else(Phase::Failure1);
    }

    /// Fills all of `out`, the data of an Authentication Receive. An error is the command's
    /// status and changes nothing: `out` is too short, or the responder is not ready.
    pub fn receive(&mut self, out: &mut [u8]) -> Result<(), Status> {
        if !self.is_ready() {
            return Err(Status::SEQUENCE_ERROR);
        }
        let answer = self.answer();
        let refusal = answer.as_ref().err().copied();
        let bytes = answer.unwrap_or_else(|why| Message::Failure1(why).encode(self.transaction));
        let (start, rest) = out.split_at_mut_checked(bytes.len()).ok_or(Status::INVALID_FIELD)?;
        start.copy_from_slice(&bytes);
        rest.fill(0);

        self.phase = match (mem::replace(&mut self.phase, Phase::Negotiate), refusal) {
            (Phase::Challenge(terms), None) => Phase::Reply(terms),
            (Phase::Success1(_, _, Some(_)), None) => Phase::Success2,
            (Phase::Success1(_, _, None), None) => {
                self.trusted = true;
                Phase::Negotiate
            }
            (closed @ Phase::Closed(_), _) => closed,
            (_, reason) => Phase::Closed(Failure::ByController(reason.unwrap_or(Reason::Order))),
        };
        Ok(())
    }

    fn choose(
        &self,
        hashes: &[Hash],
        groups: &[Group],
        random: &mut Random,
    ) -> Result<Box<Terms>, Reason> {
        let hash = nearest(hashes, self.preference.hash).ok_or(Reason::Hash)?;
        let group = nearest(groups, self.preference.group).ok_or(Reason::Group)?;
        let nonce = Nonce::draw(hash, random);
        let power = group.field().map(|field| Power::public(field, random));
        Ok(Box::new(Terms { hash, group, nonce, power }))
    }

    /// The message that the host is owed, or why it is refused.
    fn answer(&self) -> Result<Vec<u8>, Reason> {
        let transaction = self.transaction;
        match &self.phase {
            Phase::Challenge(terms) => {
                let (hash, group, nonce) = (terms.hash, terms.group, terms.nonce.clone());
                let public = terms.number().unwrap_or_default();
                Ok(Message::Challenge { hash, group, nonce, public }.encode(transaction))
            }
            Phase::Success1(terms, response, nonce) => {
                let binding = Binding { transaction, hash: terms.hash, shared: terms.number() };
                let expected = self.parties.host_response(&binding, &terms.nonce);
                if !bool::from(expected.ct_eq(response)) {
                    return Err(Reason::Secret);
                }
                // Only now: the controller signs nothing for a stranger.
                let sign = |nonce| self.parties.controller_response(&binding, nonce);
                let proof = nonce.as_ref().map(sign).transpose()?;
                let response = proof.as_deref().map(Vec::as_slice);
                let hash_bytes = terms.hash.bytes() as u8;
                Ok(Message::Success1 { hash_bytes, response }.encode(transaction))
            }
            Phase::Failure1(reason)
            | Phase::Closed(Failure::ByController(reason) | Failure::ByHost(reason)) => {
                Err(*reason)
            }
            Phase::Negotiate | Phase::Reply(_) | Phase::Success2 => Err(Reason::Order),
        }
    }
}

fn nearest<T: Copy + Ord>(offered: &[T], preferred: T) -> Option<T> {
    let no_weaker = offered.iter().filter(|&&choice| choice >= preferred).min();
    no_weaker.or(offered.iter().max()).copied()
}

fn accept_reply(
    mut terms: Box<Terms>,
    response: &[u8],
    nonce: Option<Nonce>,
    public: &[u8],
) -> Result<Phase, Reason> {
    // A host that hands our own challenge back is trying to have us answer it.
    let is_unsound = |nonce: &Nonce| nonce.sequence == 0 || nonce.value == terms.nonce.value;
    if response.len() != terms.hash.bytes()
        || nonce.as_ref().is_some_and(is_unsound)
        || terms.power.is_none() != public.is_empty()
    {
        return Err(Reason::Payload);
    }
    terms.power = terms.power.take().map(|power| power.shared(public)).transpose()?;
    Ok(Phase::Success1(terms, response.to_vec(), nonce))
}
