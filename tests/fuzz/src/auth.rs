//! Both sides of DH-HMAC-CHAP, with the input in the middle, and the text of a secret.
//!
//! Neither side trusts a peer that lacks the secret, a failure is final, and an answer leaves
//! nothing stale in its buffer.

use crate::engine::{keys, nqn, pattern};
use crate::script::{Step, join, steps};
use gimbal_auth::{Group, Hash, Initiator, Keys, Preference, Random, Responder, Secret, State};

/// A step carries the last message on, after flipping the bits that the step has from an offset.
const TO_CONTROLLER: u8 = 0;
const TO_HOST: u8 = 1;
/// Or it is the next message, or cuts that short.
const REPLACE: u8 = 2;
const TRUNCATE: u8 = 3;
/// The host asks for the controller's answer, into a buffer of some size.
const RECEIVE: u8 = 4;
const RESTART: u8 = 5;
const SECRET: u8 = 6;

/// Bits of the scene.
const MUTUAL: u8 = 1;
const WRONG_HOST_SECRET: u8 = 2;
const WRONG_CONTROLLER_SECRET: u8 = 4;
const NO_CONTROLLER_SECRET: u8 = 8;

/// Only a scene with this mark does Diffie-Hellman's arithmetic, which takes as long as a thousand
/// other inputs, and then little of it.
const SLOW: [u8; 2] = *b"DH";

/// A Challenge with the longest hash and group.
const LONGEST_ANSWER: usize = 16 + 64 + 1024;

/// Runs one input.
pub fn run(input: &[u8]) {
    let (mut scene, steps) = steps(input);
    let (how, hash) = (scene.byte(), scene.pick(&Hash::ALL));
    let group = if scene.take::<[u8; 2]>() == SLOW { Group::Ffdhe2048 } else { Group::Null };
    let (has, secret) = (|bit| how & bit != 0, |seed| keys(seed).host);
    let ours =
        Keys { host: secret(1), controller: (!has(NO_CONTROLLER_SECRET)).then(|| secret(2)) };
    let theirs = Keys {
        host: secret(if has(WRONG_HOST_SECRET) { 3 } else { 1 }),
        controller: has(MUTUAL).then(|| secret(if has(WRONG_CONTROLLER_SECRET) { 4 } else { 2 })),
    };
    let is_impostor = has(MUTUAL) && has(WRONG_CONTROLLER_SECRET | NO_CONTROLLER_SECRET);
    let random = &mut Random::new(&[&pattern(1, 32)]).unwrap();
    let start = |random: &mut _| Initiator::start(theirs.clone(), nqn("a"), nqn("b"), random);
    let mut controller = Responder::new(ours, nqn("a"), nqn("b"), Preference { hash, group });
    let (mut host, mut message) = start(random);
    let mut effort = if group == Group::Null { 0..2 } else { 0..400 };

    for mut step in steps.take(if group == Group::Null { 32 } else { 8 }) {
        let before = controller.state();
        match step.byte() % 7 {
            TO_CONTROLLER => controller.send(damage(&mut message, step), random),
            TO_HOST => {
                if let [1, 1, _, _, _, _, _, _, _, chosen @ 1..=5, ..] = *damage(&mut message, step)
                    && chosen > group as u8
                {
                    return;
                }
                message = host.receive(&message, random).unwrap_or_default();
            }
            REPLACE => message = step.0.into(),
            TRUNCATE => message.truncate(step.byte().into()),
            RECEIVE => {
                while !controller.is_ready() && effort.next().is_some() {
                    controller.step();
                }
                let mut out = vec![0xee; 4096 - usize::from(step.take::<u16>() % 4096)];
                if controller.receive(&mut out).is_ok() {
                    let rest = out.split_off(LONGEST_ANSWER.min(out.len()));
                    assert!(rest.iter().all(|&byte| byte == 0));
                    message = out;
                } else {
                    assert_eq!(controller.state(), before, "a refused command changes nothing");
                }
            }
            RESTART => (host, message) = start(random),
            _ => check_secret(step.0),
        }
        assert!(!matches!(before, State::Failed(_)) || controller.state() == before);
        assert!(!has(WRONG_HOST_SECRET) || controller.state() != State::Authenticated);
        assert!(!is_impostor || host.state() != State::Authenticated);
    }
}

fn damage<'a>(message: &'a mut [u8], mut step: Step<'_>) -> &'a [u8] {
    let from = step.byte().into();
    message.iter_mut().skip(from).zip(step.0).for_each(|(byte, flips)| *byte ^= flips);
    message
}

fn check_secret(text: &[u8]) {
    if let Ok(secret) = String::from_utf8_lossy(text).parse::<Secret>() {
        assert_eq!(secret.expose().as_bytes(), text);
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let round = || [TO_CONTROLLER, RECEIVE, TO_HOST].map(|action| vec![action, 0, 0]).to_vec();
    let honest = [round(), round(), vec![vec![TO_CONTROLLER]]].concat();
    let twice = [honest.clone(), vec![vec![RESTART]], honest.clone()].concat();
    let failure = [vec![vec![REPLACE, 0, 0xf0, 0, 0, 0, 0, 1, 6]], round()].concat();
    let short = [vec![vec![TRUNCATE, 40]], round()].concat();
    let secret = vec![[&[SECRET], keys(1).host.expose().as_bytes()].concat()];
    let scenes = (0..10).map(|how| join(&[how, how], &twice));
    let others = [failure, short, secret].map(|steps| join(&[MUTUAL], &steps));
    scenes.chain(others).chain([join(&[[MUTUAL, 0], SLOW].concat(), &honest)]).collect()
}
