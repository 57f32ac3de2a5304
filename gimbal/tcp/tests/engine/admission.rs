//! Who gets in: the roster, joining a controller, authentication and management.

use crate::rig::{ENABLE, Rig, keys, nqn, pattern, roster, tenant};
use gimbal_auth::{Random, command};
use gimbal_roster::{Admin, Roster, Tenant, Use};
use gimbal_wire::fabrics::{ANY_CONTROLLER, DiscoveryEntry, DiscoveryHeader};
use gimbal_wire::{Command, Nqn, Status, log, text, vendor};
use zerocopy::FromBytes;

fn granted(name: &str) -> Tenant {
    Tenant { drives: vec!["S1".into()], ..tenant(name) }
}

#[test]
fn by_default_nobody_is_admitted() {
    assert_eq!(Rig::new(Roster::default()).join("a", 0, ANY_CONTROLLER), Err(Status::CONNECT_HOST));
    assert_eq!(
        Rig::new(roster(Use::Withheld, true, [])).join("a", 0, ANY_CONTROLLER),
        Err(Status::CONNECT_HOST)
    );
}

#[test]
fn discovery_lists_only_what_connect_admits() {
    let mut rig = Rig::new(roster(Use::Whole, false, [granted("in"), tenant("out")]));
    for (host, admitted) in [("in", true), ("out", false), ("stranger", false)] {
        assert_eq!(rig.join(host, 0, ANY_CONTROLLER).is_ok(), admitted, "{host}");
        let admin = rig.discovery(host);
        let page = rig.fetch(admin, Command::get_log(log::DISCOVERY, 0, 0, 2048), 2048).unwrap();
        let (header, rest) = DiscoveryHeader::read_from_prefix(&page).unwrap();
        assert_eq!(header.numrec, u64::from(admitted));
        assert_eq!(
            rig.fetch(admin, Command::get_log(log::DISCOVERY, 0, 1024, 1024), 1024).unwrap(),
            rest
        );
        let entry = DiscoveryEntry::read_from_bytes(rest).unwrap();
        let fields = [&entry.trsvcid[..], &entry.traddr, &entry.subnqn].map(text::trimmed);
        let expected = ["4420", "192.0.2.1", rig.subsystem.as_str()]
            .map(|field| if admitted { field } else { "" });
        assert_eq!(fields, expected.map(str::as_bytes));
    }
}

#[test]
fn an_io_queue_joins_only_a_live_controller_of_its_own_host() {
    let mut rig = Rig::open();
    let (admin, cntlid) = rig.join("a", 0, ANY_CONTROLLER).unwrap();
    let cntlid = cntlid as u16;
    assert_eq!(rig.join("a", 1, cntlid), Err(Status::SEQUENCE_ERROR), "not yet enabled");
    rig.configure(admin, ENABLE).unwrap();
    assert_eq!(rig.join("b", 1, cntlid), Err(Status::CONNECT_PARAMETERS));
    assert_eq!(rig.join("a", 1, cntlid + 1), Err(Status::CONNECT_PARAMETERS));
    assert_eq!(rig.join("a", 99, cntlid), Err(Status::CONNECT_PARAMETERS));
    let (io, _) = rig.join("a", 1, cntlid).unwrap();
    assert_eq!(rig.join("a", 1, cntlid), Err(Status::SEQUENCE_ERROR), "the id is taken");
    rig.hang_up(admin);
    assert!(!rig.is_open(io));
    assert_eq!(rig.join("a", 2, cntlid), Err(Status::CONNECT_PARAMETERS));
    assert_ne!(rig.join("a", 0, ANY_CONTROLLER).unwrap().1, u64::from(cntlid));
    let unconnected = rig.greet(Default::default());
    assert_eq!(rig.read(unconnected, 1, 0, 512), Err(Status::SEQUENCE_ERROR));
}

#[test]
fn every_queue_of_a_tenant_with_a_secret_is_locked_until_it_is_proved() {
    let mut rig =
        Rig::new(roster(Use::Whole, true, [Tenant { keys: Some(keys(1)), ..tenant("a") }]));
    let subsystem = rig.subsystem.clone();
    let (impostor, _) = rig.join("a", 0, ANY_CONTROLLER).unwrap();
    assert_eq!(rig.authenticate(impostor, "a", subsystem.clone(), keys(2)), Ok(false));
    assert_eq!(rig.configure(impostor, ENABLE), Err(Status::AUTHENTICATION_REQUIRED));

    let (admin, result) = rig.join("a", 0, ANY_CONTROLLER).unwrap();
    assert_ne!(result & command::CONNECT_ATR, 0);
    assert_eq!(rig.configure(admin, ENABLE), Err(Status::AUTHENTICATION_REQUIRED));
    assert_eq!(rig.authenticate(admin, "a", subsystem.clone(), keys(1)), Ok(true));
    rig.configure(admin, ENABLE).unwrap();
    let (io, _) = rig.join("a", 1, result as u16).unwrap();
    assert_eq!(rig.read(io, 1, 0, 512), Err(Status::AUTHENTICATION_REQUIRED));
    assert_eq!(rig.authenticate(io, "a", subsystem, keys(1)), Ok(true));
    rig.wait(70);
    assert!(rig.read(io, 1, 0, 512).is_ok() && !rig.is_open(impostor));

    rig.publish(roster(Use::Whole, true, [Tenant { keys: Some(keys(3)), ..tenant("a") }]));
    assert!(!rig.is_open(admin) && !rig.is_open(io), "the old secret is worth nothing");
}

#[test]
fn without_entropy_nobody_authenticates() {
    let mut rig = Rig::with(
        roster(Use::Whole, true, [Tenant { keys: Some(keys(1)), ..tenant("a") }]),
        true,
        None,
    );
    let ((admin, _), subsystem) =
        (rig.join("a", 0, ANY_CONTROLLER).unwrap(), rig.subsystem.clone());
    assert_eq!(rig.authenticate(admin, "a", subsystem, keys(1)), Err(Status::ACCESS_DENIED));
}

#[test]
fn management_needs_an_admin_host_and_its_secret() {
    let mut roster = Roster::default();
    roster.admin =
        Some(Admin { hosts: vec![nqn("ops")], secret: keys(1).host, controller_secret: None });
    let mut rig = Rig::with(roster, false, Random::new(&[&pattern(1, 32)]));
    let (ask, fetch) = (Command::new(vendor::ASK, 0), Command::new(vendor::FETCH, 0));
    for (host, seed, proved) in [("other", 1, Err(Status::ACCESS_DENIED)), ("ops", 2, Ok(false))] {
        let admin = rig.discovery(host);
        assert_eq!(rig.run(admin, ask, b"{}", 0), Err(Status::AUTHENTICATION_REQUIRED));
        assert_eq!(rig.authenticate(admin, host, Nqn::discovery(), keys(seed)), proved);
        assert_eq!(rig.run(admin, ask, b"{}", 0), Err(Status::AUTHENTICATION_REQUIRED));
    }
    assert!(rig.target.next_request().is_none());

    let admin = rig.discovery("ops");
    assert_eq!(rig.authenticate(admin, "ops", Nqn::discovery(), keys(1)), Ok(true));
    rig.run(admin, ask, b"ping", 0).unwrap();
    let (ticket, request) = rig.target.next_request().unwrap();
    assert_eq!(request, b"ping");
    rig.target.set_progress(ticket, 250);
    assert_eq!(rig.run(admin, fetch, &[], 4).unwrap().0, 250 << 32 | u64::from(vendor::PENDING));
    rig.target.answer(ticket, b"a pong".into());
    assert_eq!(
        rig.run(admin, Command { cdw12: 2, ..fetch }, &[], 8),
        Ok((6, b"pong\0\0\0\0".into()))
    );
}
