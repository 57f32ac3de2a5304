//! Each way for a host to stop, on every connection that it can get: another tenant is served
//! meanwhile, and all comes back within the timeout.

use crate::rig::{ENABLE, QUEUES, Rig, connect_data, keys, pattern, read, roster, tenant, write};
use crate::rig::{LARGE_BUFFERS, SMALL_BUFFERS};
use gimbal_roster::{Tenant, Use};
use gimbal_wire::fabrics::{ANY_CONTROLLER, Connect};
use gimbal_wire::tcp::{Framing, kind};
use gimbal_wire::{Command, Nqn, feature, log};
use zerocopy::IntoBytes;

const BIG: usize = 128 * 1024;
const CONNECTIONS: usize = 8;

/// The tenant `victim` has a secret. `stall` opens a connection and stops on it.
#[track_caller]
fn is_bounded(seconds: u32, stall: impl Fn(&mut Rig) -> usize) {
    let victim = Tenant { keys: Some(keys(1)), ..tenant("victim") };
    let media = vec![0; crate::rig::DRIVE_BYTES];
    let random = gimbal_auth::Random::new(&[&pattern(1, 32)]);
    let roster = roster(Use::Whole, true, [victim]);
    let mut rig = Rig::on(media, gimbal_auth::Group::Null, roster, true, random);
    let stalled: Vec<_> = (0..CONNECTIONS).map(|_| stall(&mut rig)).collect();
    let [small, large] = rig.target.free_buffers();
    assert!(small >= SMALL_BUFFERS * 5 / 8 && large >= LARGE_BUFFERS * 5 / 8);

    let (admin, cntlid) = rig.join("victim", 0, ANY_CONTROLLER).unwrap();
    assert_eq!(rig.authenticate(admin, "victim", rig.subsystem.clone(), keys(1)), Ok(true));
    rig.configure(admin, ENABLE).unwrap();
    let (io, _) = rig.join("victim", 1, cntlid as u16).unwrap();
    assert_eq!(rig.authenticate(io, "victim", rig.subsystem.clone(), keys(1)), Ok(true));
    for len in [512, BIG] {
        rig.write(io, 1, 0, &pattern(2, len)).unwrap();
        assert!(rig.read(io, 1, 0, len).unwrap() == pattern(2, len));
    }

    rig.wait(seconds - 1);
    assert!(stalled.iter().all(|&peer| rig.is_open(peer)), "closed early");
    rig.wait(3);
    assert!(!rig.is_open(stalled[0]), "the first is still open");
    // The clock of a command that waits for its tenant's budget starts when it has a buffer.
    rig.wait(seconds * (CONNECTIONS as u32 - 1));
    assert!(stalled.iter().all(|&peer| !rig.is_open(peer)) && rig.all_buffers_are_free());
    assert!(rig.is_open(io) && rig.seen.iter().filter(|it| it.opcode == 1).count() == 2);
}

#[test]
fn a_host_that_never_finishes_its_first_pdu() {
    is_bounded(20, |rig| {
        let peer = rig.dial();
        rig.send(peer, &rig.frame(peer, kind::IC_REQ, &[0; 120], &[])[..100]);
        peer
    });
}

#[test]
fn a_host_that_never_sends_the_data_of_its_connect() {
    is_bounded(20, |rig| {
        let peer = rig.greet(Framing::default());
        (0..9).for_each(|_| _ = rig.start(peer, Connect::default().command(), &[], 1024));
        peer
    });
}

#[test]
fn a_host_that_never_authenticates() {
    is_bounded(60, |rig| rig.join("victim", 0, ANY_CONTROLLER).unwrap().0);
}

#[test]
fn an_impostor_that_never_sends_the_data_of_its_authentication() {
    is_bounded(60, |rig| {
        let (peer, _) = rig.join("victim", 0, ANY_CONTROLLER).unwrap();
        let send = gimbal_auth::command::new(gimbal_auth::command::SEND, 72);
        (0..9).for_each(|_| _ = rig.start(peer, send, &[], 72));
        peer
    });
}

#[test]
fn a_host_that_vanishes_in_a_header() {
    is_bounded(5, |rig| {
        let (admin, io) = rig.host("a");
        rig.simple(admin, Command::set_feature(feature::KEEP_ALIVE_TIMER, 5000)).unwrap();
        let (_, capsule) = rig.capsule(io, read(1, 0, 512), &[], 512);
        rig.send(io, &capsule[..40]);
        io
    });
}

#[test]
fn a_host_that_vanishes_in_a_capsules_data() {
    is_bounded(30, |rig| {
        let (_, io) = rig.host("a");
        let (_, capsule) = rig.capsule(io, write(1, 0, 4096), &[1; 4096], 4096);
        rig.send(io, &capsule[..4000]);
        io
    });
}

#[test]
fn a_host_that_never_answers_an_r2t_or_only_in_part() {
    for sent in [0, 1000] {
        is_bounded(30, |rig| {
            let (_, io) = rig.host("a");
            (0..9).for_each(|_| _ = rig.start(io, write(1, 0, BIG), &[], BIG));
            if let Some(r2t) = rig.r2t(io) {
                rig.send(io, &rig.data_pdu(io, &r2t, 0, &[1; 4096])[..sent]);
            }
            io
        });
    }
}

#[test]
fn a_host_that_stops_reading() {
    for (len, window) in [(512, 0), (BIG, 1000)] {
        is_bounded(30, |rig| {
            let (_, io) = rig.host("a");
            rig.peers[io].window = window;
            (0..9).for_each(|_| _ = rig.start(io, read(1, 0, len), &[], len));
            io
        });
    }
}

#[test]
fn a_visitor_that_does_not_read_its_discovery_log() {
    is_bounded(30, |rig| {
        let admin = rig.discovery("a");
        rig.peers[admin].window = 0;
        let page = Command::get_log(log::DISCOVERY, 0, 0, 65_536);
        (0..9).for_each(|_| _ = rig.start(admin, page, &[], 65_536));
        admin
    });
}

#[test]
fn a_trickle_does_not_put_off_the_timeout() {
    let mut rig = Rig::open();
    let (writer, reader) = (rig.host("a").1, rig.host("b").1);
    let (_, capsule) = rig.capsule(writer, write(1, 0, 512), &[1; 512], 512);
    rig.send(writer, &capsule[..72]);
    rig.peers[reader].window = 0;
    rig.start(reader, read(1, 0, 512), &[], 512);
    for byte in &capsule[72..][..31] {
        rig.peers[reader].window = 1;
        rig.send(writer, &[*byte]);
        rig.wait(1);
    }
    assert!(!rig.is_open(writer) && !rig.is_open(reader) && rig.all_buffers_are_free());
}

#[test]
fn those_who_are_not_admitted_give_way_however_far_they_have_come() {
    let locked = Tenant { keys: Some(keys(1)), ..tenant("locked") };
    let mut rig = Rig::new(roster(Use::Whole, true, [locked]));
    let (admin, io) = rig.host("a");
    let names = connect_data(&Nqn::discovery(), "b", ANY_CONTROLLER);
    for at in 2..QUEUES {
        match at % 4 {
            0 => _ = rig.dial(),
            1 => _ = rig.discovery("b"),
            2 => _ = rig.join("locked", 0, ANY_CONTROLLER).unwrap(),
            _ => {
                let peer = rig.greet(Framing::default());
                let (_, capsule) =
                    rig.capsule(peer, Connect::default().command(), names.as_bytes(), 1024);
                rig.send(peer, &capsule[..500]);
            }
        }
    }
    rig.wait(2);
    assert_eq!(std::iter::from_fn(|| rig.target.shed()).count(), QUEUES - 2);
    assert!(rig.is_open(admin) && rig.is_open(io));
}
