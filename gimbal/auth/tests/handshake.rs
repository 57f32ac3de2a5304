//! The two sides against each other, honest and otherwise.

use gimbal_auth::Failure::{ByController, ByHost};
use gimbal_auth::State::{Authenticated, Failed, InProgress};
use gimbal_auth::{
    Group, Hash, Initiator, Keys, Preference, Random, Reason, Responder, Secret, State, command,
};
use gimbal_wire::{Command, Nqn, Status};

const NULL: Preference = Preference { hash: Hash::Sha256, group: Group::Null };

/// The messages, in the order in which they travel.
const NEGOTIATE: usize = 0;
const CHALLENGE: usize = 1;
const REPLY: usize = 2;
const SUCCESS1: usize = 3;

fn keys(host: u8, controller: Option<u8>) -> Keys {
    let secret = |byte| Secret::generate([byte; 32]);
    Keys { host: secret(host), controller: controller.map(secret) }
}

fn one_way() -> Keys {
    keys(1, None)
}

fn mutual() -> Keys {
    keys(1, Some(2))
}

fn names() -> (Nqn, Nqn) {
    ("nqn.2027-01.example:db1".parse().unwrap(), "nqn.2027-01.example:drive".parse().unwrap())
}

struct Queue {
    responder: Responder,
    random: Random,
    /// The messages of the last transaction, as they arrived.
    log: Vec<Vec<u8>>,
    steps: usize,
}

impl Queue {
    fn new(keys: Keys, preference: Preference) -> Self {
        let (host, subsystem) = names();
        let responder = Responder::new(keys, host, subsystem, preference);
        let random = Random::new(&[b"thirty-two bytes, fixed for tests"]).unwrap();
        Self { responder, random, log: Vec::new(), steps: 0 }
    }

    fn send(&mut self, payload: &[u8]) {
        self.responder.send(payload, &mut self.random);
    }

    fn receive(&mut self) -> Vec<u8> {
        while !self.responder.is_ready() {
            self.responder.step();
            self.steps += 1;
        }
        let mut out = vec![0xaa; command::MAX_BYTES as usize];
        self.responder.receive(&mut out).unwrap();
        assert!(out[1168..].iter().all(|&byte| byte == 0), "old bytes must not reach the host");
        out
    }

    /// Runs a transaction in which `meddle` may change each message, given those before it.
    /// Returns the host's state and the controller's.
    fn meddled(
        &mut self,
        keys: Keys,
        mut meddle: impl FnMut(&[Vec<u8>], &mut Vec<u8>),
    ) -> [State; 2] {
        let (host, subsystem) = names();
        let (mut initiator, first) = Initiator::start(keys, host, subsystem, &mut self.random);
        let mut log = Vec::new();
        let mut carry = |mut message| {
            meddle(&log, &mut message);
            log.push(message.clone());
            message
        };
        let mut next = Some(first);
        while let Some(message) = next.take() {
            self.send(&carry(message));
            if initiator.state() == InProgress {
                next = initiator.receive(&carry(self.receive()), &mut self.random);
            }
        }
        self.log = log;
        [initiator.state(), self.responder.state()]
    }

    fn run(&mut self, keys: Keys) -> [State; 2] {
        self.meddled(keys, |_, _| {})
    }

    /// Runs a transaction with `bytes` written into one message.
    fn patched(&mut self, keys: Keys, message: usize, at: usize, bytes: &[u8]) -> [State; 2] {
        self.meddled(keys, |log, data| {
            if log.len() == message {
                data[at..][..bytes.len()].copy_from_slice(bytes);
            }
        })
    }
}

#[test]
fn every_hash_and_group_works_one_way_and_mutually() {
    for (hash, group) in Hash::ALL.into_iter().flat_map(|h| Group::ALL.map(|g| (h, g))) {
        for (keys, messages) in [(one_way(), 4), (mutual(), 5)] {
            let mut queue = Queue::new(mutual(), Preference { hash, group });
            assert_eq!(queue.run(keys), [Authenticated; 2], "{hash:?} {group:?}");
            assert_eq!(queue.log[CHALLENGE][8..10], [hash as u8, group as u8]);
            assert_eq!(queue.log.len(), messages);
        }
    }
}

#[test]
fn wrong_secrets_are_refused() {
    let run = |controller, host| Queue::new(controller, Preference::default()).run(host);
    assert_eq!(run(one_way(), keys(9, None)), [Failed(ByController(Reason::Secret)); 2]);
    assert_eq!(run(mutual(), keys(9, Some(2))), [Failed(ByController(Reason::Secret)); 2]);
    assert_eq!(run(mutual(), keys(2, Some(1))), [Failed(ByController(Reason::Secret)); 2]);
    assert_eq!(run(one_way(), mutual()), [Failed(ByController(Reason::Secret)); 2]);
    assert_eq!(run(mutual(), keys(1, Some(9))), [Failed(ByHost(Reason::Secret)); 2]);
}

#[test]
fn a_controller_cannot_leave_out_its_proof() {
    let states = Queue::new(mutual(), NULL).patched(mutual(), SUCCESS1, 8, &[0]);
    assert_eq!(states, [Failed(ByHost(Reason::Secret)); 2]);
}

#[test]
fn the_choice_is_the_nearest_on_offer_and_null_is_the_last() {
    let chosen = |preferred, offer: &[u8]| {
        let mut queue = Queue::new(one_way(), Preference { group: preferred, ..NULL });
        let states = queue.meddled(one_way(), |log, data| {
            if log.len() == NEGOTIATE {
                data[11] = offer.len() as u8;
                data[42..][..offer.len()].copy_from_slice(offer);
            }
        });
        assert_eq!(states, [Authenticated; 2]);
        Group::ALL[usize::from(queue.log[CHALLENGE][9])]
    };
    assert_eq!(chosen(Group::default(), &[0, 3, 1]), Group::Ffdhe2048);
    assert_eq!(chosen(Group::default(), &[0, 0x77, 5, 2]), Group::Ffdhe3072);
    assert_eq!(chosen(Group::Ffdhe8192, &[0, 1]), Group::Ffdhe2048);
    assert_eq!(chosen(Group::default(), &[0]), Group::Null);
}

#[test]
fn each_fault_has_its_explanation() {
    let cases: [(usize, usize, &[u8], _); 17] = [
        (NEGOTIATE, 6, &[2], ByController(Reason::SecureChannel)),
        (NEGOTIATE, 7, &[0], ByController(Reason::Protocol)),
        (NEGOTIATE, 8, &[2], ByController(Reason::Protocol)),
        (NEGOTIATE, 10, &[31], ByController(Reason::Payload)),
        (NEGOTIATE, 10, &[0], ByController(Reason::Hash)),
        (NEGOTIATE, 11, &[0], ByController(Reason::Group)),
        (CHALLENGE, 6, &[48], ByHost(Reason::Hash)),
        (CHALLENGE, 9, &[6], ByHost(Reason::Group)),
        (CHALLENGE, 9, &[0], ByHost(Reason::Payload)),
        (CHALLENGE, 48, &[0; 256], ByHost(Reason::Payload)),
        (REPLY, 1, &[4], ByController(Reason::Order)),
        (REPLY, 4, &[0, 0], ByController(Reason::Payload)),
        (REPLY, 6, &[0], ByController(Reason::Payload)),
        (REPLY, 8, &[2], ByController(Reason::Payload)),
        (REPLY, 10, &[0, 0], ByController(Reason::Payload)),
        (REPLY, 12, &[0; 4], ByController(Reason::Payload)),
        (REPLY, 80, &[0xff; 256], ByController(Reason::Payload)),
    ];
    for (message, at, bytes, failure) in cases {
        let states =
            Queue::new(mutual(), Preference::default()).patched(mutual(), message, at, bytes);
        assert_eq!(states, [Failed(failure); 2], "message {message}, byte {at}");
    }
}

/// Recent Linux hosts give one whether or not they send a challenge.
#[test]
fn a_one_way_reply_may_carry_a_sequence_number() {
    assert_eq!(Queue::new(one_way(), NULL).patched(one_way(), REPLY, 12, &[7]), [Authenticated; 2]);
}

#[test]
fn a_reflected_challenge_is_refused() {
    let states = Queue::new(mutual(), NULL).meddled(mutual(), |log, data| {
        if log.len() == REPLY {
            data[48..80].copy_from_slice(&log[CHALLENGE][16..48]);
        }
    });
    assert_eq!(states, [Failed(ByController(Reason::Payload)); 2]);
}

#[test]
fn a_recording_is_of_no_use() {
    let mut queue = Queue::new(one_way(), NULL);
    assert_eq!(queue.run(one_way()), [Authenticated; 2]);
    for message in [NEGOTIATE, REPLY] {
        queue.send(&queue.log[message].clone());
        queue.receive();
    }
    assert_eq!(queue.responder.state(), Failed(ByController(Reason::Secret)));
}

#[test]
fn io_goes_on_during_reauthentication_and_failure_is_final() {
    let mut queue = Queue::new(mutual(), Preference::default());
    assert_eq!(queue.run(mutual()), [Authenticated; 2]);
    assert_eq!(queue.run(one_way()), [Authenticated; 2]);
    assert_eq!(queue.run(keys(9, None)), [Failed(ByController(Reason::Secret)); 2]);
    assert_eq!(queue.run(mutual()), [Failed(ByController(Reason::Secret)); 2]);

    let mut queue = Queue::new(mutual(), NULL);
    queue.run(mutual());
    queue.send(&queue.log[NEGOTIATE].clone());
    queue.receive();
    assert_eq!(queue.responder.state(), Authenticated);
}

#[test]
fn arithmetic_waits_for_steps_and_a_refused_receive_loses_nothing() {
    let mut honest = Queue::new(one_way(), Preference::default());
    honest.run(one_way());
    assert!((140..170).contains(&honest.steps), "{}", honest.steps);

    let mut queue = Queue::new(one_way(), Preference::default());
    queue.send(&honest.log[NEGOTIATE]);
    assert_eq!(queue.responder.receive(&mut [0; 4096]), Err(Status::SEQUENCE_ERROR));
    (0..honest.steps).for_each(|_| queue.responder.step());
    assert_eq!(queue.responder.receive(&mut [0; 303]), Err(Status::INVALID_FIELD));
    assert_eq!(queue.receive()[..2], [1, 1]);
}

#[test]
fn no_order_of_another_transactions_messages_authenticates() {
    let mut honest = Queue::new(mutual(), NULL);
    honest.run(mutual());
    // Each digit in base six is one of the five messages, or a Receive.
    for order in 0..6_usize.pow(5) {
        let mut queue = Queue::new(mutual(), NULL);
        for digit in (0..5).map(|place| order / 6_usize.pow(place) % 6) {
            match honest.log.get(digit) {
                Some(message) => queue.send(message),
                None => drop(queue.responder.receive(&mut [0; 128])),
            }
            assert_ne!(queue.responder.state(), Authenticated, "{order}");
        }
    }
}

#[test]
fn damage_never_panics_or_admits_a_stranger() {
    let mut dice = Random::new(&[b"another thirty-two bytes for tests"]).unwrap();
    let mut admitted = 0;
    for round in 0..3000 {
        let [message, at, value, cut] = dice.bytes().map(usize::from);
        let preference = if round % 32 < 2 { Preference::default() } else { NULL };
        let is_stranger = round % 2 == 0;
        let host = if is_stranger { keys(9, Some(2)) } else { mutual() };
        let [_, state] = Queue::new(mutual(), preference).meddled(host, |log, data| {
            let at = at % data.len().min(80);
            match log.len() == message % 5 {
                true if cut < 64 => data.truncate(at),
                true => data[at] = value as u8,
                false => {}
            }
        });
        assert!(!(is_stranger && state == Authenticated), "round {round}");
        admitted += usize::from(state == Authenticated);
    }
    assert!((1..1500).contains(&admitted), "some bytes matter, and some are reserved");
}

#[test]
fn commands_are_checked() {
    let good = command::new(command::RECEIVE, 4096);
    assert_eq!(good.cdw10.to_le_bytes(), [0, 1, 1, 0xe9]);
    assert_eq!(command::length(&good), Ok(4096));
    for (cdw10, cdw11) in [(good.cdw10, 0), (good.cdw10, 4097), (0xe901_0000, 8), (0xea01_0100, 8)]
    {
        assert_eq!(command::length(&Command { cdw10, cdw11, ..good }), Err(Status::INVALID_FIELD));
    }
}
