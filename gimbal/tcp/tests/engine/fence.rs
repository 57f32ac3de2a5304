//! A host with an old controller and a new one, and a drive that has lost its cache.

use crate::rig::{Rig, SHUT_DOWN, nqn, read, roster, tenant, write};
use gimbal_roster::Use;
use gimbal_wire::tcp::Framing;
use gimbal_wire::{Command, Status, io};

const AT: usize = 4 << 20;

fn acknowledge(rig: &mut Rig, peer: usize) {
    assert!(rig.peers[peer].engine.awaits_receipt());
    rig.peers[peer].engine.all_received(&mut rig.target);
    rig.settle();
}

#[test]
fn an_old_controllers_late_write_never_lands_unless_its_host_is_there() {
    let mut rig = Rig::open();
    let ((_, old), (_, other)) = (rig.host("a"), rig.host("b"));
    let (admin, new) = rig.host("a");
    assert_eq!(rig.csts(admin), 1);
    rig.write(new, 1, AT, &[2; 512]).unwrap();
    rig.write(other, 1, 0, &[3; 512]).unwrap();
    rig.start(old, write(1, AT, 512), &[1; 512], 512);
    rig.wait(31);
    assert_eq!((rig.is_open(old), rig.media[AT]), (false, 2));
    assert!(rig.all_buffers_are_free());
}

#[test]
fn a_live_controller_answers_one_challenge_and_goes_on() {
    let mut rig = Rig::open();
    let (_, first) = rig.host_with("a", Framing { digests: 3, alignment: 0 });
    rig.host("a");
    let cids = [
        rig.start(first, write(1, AT, 512), &[1; 512], 512),
        rig.start(first, read(1, 0, 512), &[], 512),
    ];
    assert!(rig.pdu(first).is_none());
    acknowledge(&mut rig, first);
    assert_eq!([(); 2].map(|()| rig.reply(first).unwrap().0.cid), cids);
    rig.write(first, 1, AT + 512, &[2; 512]).unwrap();
    assert_eq!([rig.media[AT], rig.media[AT + 512]], [1, 2]);
}

#[test]
fn a_new_controller_waits_for_writes_in_the_switch_and_the_drive() {
    let mut rig = Rig::open();
    let (_, old) = rig.host("a");
    rig.paused = true;
    (0..6).for_each(|_| _ = rig.start(old, write(1, AT, 512), &[1; 512], 512));
    let (admin, _) = rig.host("a");
    assert_eq!(rig.csts(admin), 0);
    rig.paused = false;
    rig.settle();
    assert_eq!((rig.csts(admin), rig.seen.len()), (1, 6));
}

#[test]
fn the_answer_to_an_earlier_challenge_proves_nothing_about_later_writes() {
    let mut rig = Rig::open();
    let (_, old) = rig.host("a");
    rig.host("a");
    rig.start(old, write(1, AT, 512), &[1; 512], 512);
    let (third, _) = rig.host("a");
    assert_eq!(rig.csts(third), 0);
    rig.start(old, write(1, AT, 512), &[2; 512], 512);
    acknowledge(&mut rig, old);
    assert_eq!((rig.csts(third), rig.media[AT]), (1, 1));
    acknowledge(&mut rig, old);
    assert_eq!(rig.media[AT], 2);
}

fn flush(rig: &mut Rig, peer: usize) -> Result<(), Status> {
    rig.simple(peer, Command::new(io::FLUSH, 1)).map(drop)
}

#[test]
fn a_lost_cache_fails_the_flushes_of_those_who_had_writes_in_it() {
    let mut rig = Rig::open();
    let ((_, clean), (admin, dirty)) = (rig.host("a"), rig.host("b"));
    rig.write(clean, 1, AT, &[1; 512]).unwrap();
    rig.wait(1);
    flush(&mut rig, clean).unwrap();
    rig.write(dirty, 1, AT, &[2; 512]).unwrap();
    rig.target.lose_cache();
    let outcomes = [clean, dirty, dirty].map(|peer| flush(&mut rig, peer));
    assert_eq!(outcomes, [Ok(()), Err(Status::WRITE_FAULT), Err(Status::WRITE_FAULT)]);
    assert_eq!(rig.configure(admin, SHUT_DOWN), Err(Status::WRITE_FAULT));
    let (_, again) = rig.host("b");
    assert_eq!(flush(&mut rig, again), Ok(()));
}

#[test]
fn each_host_that_was_away_has_its_flushes_fail_until_it_has_had_the_news() {
    let mut both = tenant("a");
    both.hosts.push(nqn("b"));
    let mut rig = Rig::new(roster(Use::Whole, true, [both]));
    let ((away, io), (_, stayer)) = (rig.host("a"), rig.host("b"));
    rig.write(io, 1, AT, &[1; 512]).unwrap();
    rig.hang_up(away);
    rig.wait(1);
    rig.target.lose_cache();
    let try_twice = |rig: &mut Rig, peer| {
        [(); 2].map(|()| {
            rig.wait(1);
            flush(rig, peer)
        })
    };
    let failures = [Err(Status::WRITE_FAULT); 2];
    assert_eq!(try_twice(&mut rig, stayer), failures);

    // This answer may have gone into a dead connection.
    let (cut, io) = rig.host("a");
    assert_eq!(flush(&mut rig, io), Err(Status::WRITE_FAULT));
    rig.hang_up(cut);
    let (told, io) = rig.host("a");
    assert_eq!(try_twice(&mut rig, io), failures);
    rig.hang_up(told);
    for host in ["a", "b", "c"] {
        let (_, io) = rig.host(host);
        assert_eq!(flush(&mut rig, io), Ok(()));
    }
}
