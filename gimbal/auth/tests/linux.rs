//! Replays handshakes that were recorded against Linux, in both roles.
//!
//! Linux accepted each, so they pin every field and HMAC input. Our messages repeat only as long as
//! the seed does, and the order in which random bytes are drawn.

use base64ct::{Base64, Encoding};
use gimbal_auth::{Group, Hash, Initiator, Keys, Preference, Random, Responder, State};
use gimbal_wire::Nqn;

struct Recording {
    keys: Keys,
    host: Nqn,
    subsystem: Nqn,
    preference: Preference,
    /// The host's and the controller's in turn.
    messages: Vec<Vec<u8>>,
}

/// The recordings in which we had this role.
fn recordings(role: &str) -> Vec<Recording> {
    let blocks = include_str!("linux.txt").split("\n\n");
    let found: Vec<_> = blocks.filter_map(|block| block.strip_prefix(role)).map(read).collect();
    assert_eq!(found.len(), 4);
    found
}

fn read(block: &str) -> Recording {
    let mut lines = block.lines().map(str::split_whitespace);
    let mut words = lines.next().unwrap();
    let [host, subsystem, hash, group] = [(); 4].map(|()| words.next().unwrap());
    let mut secrets = lines.next().unwrap().map(|text| text.parse().unwrap());
    Recording {
        keys: Keys { host: secrets.next().unwrap(), controller: secrets.next() },
        host: host.parse().unwrap(),
        subsystem: subsystem.parse().unwrap(),
        preference: Preference {
            hash: Hash::ALL.into_iter().find(|known| known.name() == hash).unwrap(),
            group: Group::ALL.into_iter().find(|known| known.name() == group).unwrap(),
        },
        messages: lines.flatten().map(|text| Base64::decode_vec(text).unwrap()).collect(),
    }
}

fn random() -> Random {
    Random::new(&[b"thirty-two bytes, fixed for tests"]).unwrap()
}

#[test]
fn the_controller_answers_as_the_linux_host_expects() {
    for Recording { keys, host, subsystem, preference, messages } in recordings("controller") {
        let (mut responder, mut random) =
            (Responder::new(keys, host, subsystem, preference), random());
        for turn in messages.chunks(2) {
            assert_eq!(responder.state(), State::InProgress);
            responder.send(&turn[0], &mut random);
            while !responder.is_ready() {
                responder.step();
            }
            if let Some(expected) = turn.get(1) {
                let mut answer = vec![0; expected.len()];
                responder.receive(&mut answer).unwrap();
                assert_eq!(&answer, expected);
            }
        }
        assert_eq!(responder.state(), State::Authenticated);
    }
}

#[test]
fn the_host_answers_as_the_linux_target_expects() {
    for Recording { keys, host, subsystem, messages, .. } in recordings("host") {
        let mut random = random();
        let (mut initiator, first) = Initiator::start(keys, host, subsystem, &mut random);
        assert_eq!(first, messages[0]);
        for turn in messages[1..].chunks(2) {
            assert_eq!(initiator.state(), State::InProgress);
            assert_eq!(initiator.receive(&turn[0], &mut random).as_ref(), turn.get(1));
        }
        assert_eq!(initiator.state(), State::Authenticated);
    }
}
