//! Authentication, against a scripted target that checks it on every queue.

use gimbal_auth::{Failure, Reason};
use gimbal_fake_target::{Script, Target, subsystem};
use gimbal_initiator::{Controller, Error, Keys, Nqn, Options, Secret};

fn keys(host: u8, controller: Option<u8>) -> Option<Keys> {
    let secret = |byte| Secret::generate([byte; 32]);
    Some(Keys { host: secret(host), controller: controller.map(secret) })
}

fn target() -> Target {
    Target::start(Script { keys: keys(1, Some(2)), ..Script::default() })
}

fn options(keys: Option<Keys>, queues: u16) -> Options {
    Options { keys, queues, ..Options::new("nqn.2027-01.example:test".parse().unwrap()) }
}

fn connect(target: &Target, keys: Option<Keys>) -> Result<Controller, Error> {
    Controller::connect(target.address(), &subsystem(0), &options(keys, 2))
}

#[test]
fn every_queue_authenticates_and_can_again() {
    for keys in [keys(1, None), keys(1, Some(2))] {
        let target = target();
        let mut controller = connect(&target, keys).unwrap();
        let namespace = controller.namespaces().unwrap()[0];
        controller.write(&namespace, 0, &[7; 512]).unwrap();
        controller.authenticate().unwrap();
        assert_eq!(controller.read(&namespace, 0, 512).unwrap(), [7; 512]);
    }
}

#[test]
fn a_refusal_says_whose_secret_is_wrong() {
    let failure = |keys| match connect(&target(), keys).err() {
        Some(Error::Authentication(failure)) => failure,
        other => panic!("{other:?}"),
    };
    assert_eq!(failure(keys(9, None)), Failure::ByController(Reason::Secret));
    assert_eq!(failure(keys(1, Some(9))), Failure::ByHost(Reason::Secret));
    assert!(matches!(connect(&target(), None), Err(Error::NoSecret)));
}

#[test]
fn a_target_cannot_dodge_mutual_authentication_by_not_asking() {
    let open = Target::start(Script::default());
    assert!(connect(&open, keys(1, None)).is_ok());
    assert!(matches!(connect(&open, keys(1, Some(2))), Err(Error::Unusable(_))));
}

#[test]
fn discovery_authenticates_only_on_request() {
    let target = target();
    let attach =
        |keys| Controller::connect(target.address(), &Nqn::discovery(), &options(keys, 0)).unwrap();
    attach(keys(1, Some(2))).authenticate().unwrap();
    assert!(matches!(attach(keys(9, None)).authenticate(), Err(Error::Authentication(_))));
    assert!(matches!(attach(None).authenticate(), Err(Error::NoSecret)));
}
