//! Admin commands, reset, shutdown and timeouts.

use crate::rig::{ENABLE, Rig, SHUT_DOWN, SMART_BYTE, read, write};
use gimbal_wire::fabrics::ANY_CONTROLLER;
use gimbal_wire::identify::{IdentifyController, IdentifyNamespace, cns};
use gimbal_wire::tcp::Framing;
use gimbal_wire::{ALL_NAMESPACES, Command, Status, admin, feature, io, log, text};
use zerocopy::FromBytes;

fn abort(rig: &mut Rig, admin: usize, qid: u16, cid: u16) -> bool {
    let command =
        Command { cdw10: u32::from(cid) << 16 | u32::from(qid), ..Command::new(admin::ABORT, 0) };
    rig.simple(admin, command).unwrap() & 1 == 0
}

#[test]
fn identify_says_what_linux_requires() {
    let mut rig = Rig::open();
    let (admin, _) = rig.host("a");
    let id = rig.fetch(admin, Command::identify(cns::CONTROLLER, 0), 4096).unwrap();
    let id = IdentifyController::read_from_bytes(&id).unwrap();
    assert_eq!(
        (id.cntlid, id.mdts, id.kas, id.ioccsz, id.iorcsz, id.icdoff),
        (1, 5, 10, 516, 1, 0)
    );
    assert_eq!((id.maxcmd, id.nn, id.cmic, id.sgls & 3, id.oncs, id.fuses), (256, 1, 2, 1, 0xc, 0));
    assert_eq!(id.subnqn, rig.subsystem.to_field());

    let namespace = rig.fetch(admin, Command::identify(cns::NAMESPACE, 1), 4096).unwrap();
    let namespace = IdentifyNamespace::read_from_bytes(&namespace).unwrap();
    assert_eq!(
        (namespace.nsze, namespace.ncap, namespace.nmic, namespace.format().lbads),
        (16_384, 16_384, 1, 9)
    );
    let descriptors = rig.fetch(admin, Command::identify(cns::DESCRIPTORS, 1), 4096).unwrap();
    let expected =
        [&[3, 16, 0, 0], &namespace.nguid[..], &[2, 16, 0, 0], &namespace.nguid].concat();
    assert_eq!(descriptors, text::padded::<4096>(&expected, 0));
}

/// Hosts remember these, so a release that derived other ones would show them different disks.
#[test]
fn names_never_change() {
    let mut rig = Rig::open();
    let (admin, _) = rig.host("a");
    let namespace = rig.fetch(admin, Command::identify(cns::NAMESPACE, 1), 4096).unwrap();
    assert_eq!(
        rig.subsystem.as_str(),
        "nqn.2014-08.org.nvmexpress:uuid:35e9a72d-6e0a-5cd2-9eab-2bac77abd078"
    );
    assert_eq!(
        uuid::Uuid::from_slice(&namespace[104..120]).unwrap(),
        uuid::uuid!("9637877d-78c9-53d2-ad2f-c558016dc2b8")
    );
}

#[test]
fn smart_is_the_drives_and_logs_leak_nothing_past_their_end() {
    let mut rig = Rig::open();
    let (admin, _) = rig.host("a");
    let mut page = |page, offset, len| {
        rig.fetch(admin, Command::get_log(page, ALL_NAMESPACES, offset, len), len as usize)
    };
    assert_eq!(page(log::SMART, 0, 512), Ok(vec![SMART_BYTE; 512]));
    assert_eq!(page(log::SMART, 500, 8192), Ok(text::padded::<8192>(&[SMART_BYTE; 12], 0).into()));
    assert_eq!(page(log::ERRORS, 0, 4096), Ok(vec![0; 4096]));
    assert_eq!(page(log::EFFECTS, 1024, 12), Ok(vec![1, 0, 0, 0, 3, 0, 0, 0, 1, 0, 0, 0]));
    assert_eq!(page(log::ERRORS, 0, 131_072), Err(Status::INVALID_FIELD));
    assert_eq!(page(log::SMART, 516, 4), Err(Status::INVALID_FIELD));
    assert_eq!(page(log::DISCOVERY, 0, 1024), Err(Status::INVALID_LOG_PAGE));
}

#[test]
fn smart_reads_wait_for_room_in_the_drives_admin_queue() {
    let mut rig = Rig::open();
    let admins = [rig.host("a").0, rig.host("b").0];
    rig.paused = true;
    for admin in admins {
        rig.start(admin, Command::get_log(log::SMART, 0, 0, 512), &[], 512);
        assert_eq!(rig.simple(admin, Command::new(admin::KEEP_ALIVE, 0)), Ok(0));
    }
    rig.paused = false;
    rig.settle();
    assert!(admins.iter().all(|&admin| rig.reply(admin).unwrap().1 == [SMART_BYTE; 512]));
}

#[test]
fn a_host_cannot_change_the_drives_features() {
    let mut rig = Rig::open();
    let (admin, _) = rig.host("a");
    assert_eq!(
        rig.simple(admin, Command::set_feature(feature::VOLATILE_WRITE_CACHE, 0)),
        Err(Status::NOT_CHANGEABLE)
    );
    assert_eq!(rig.simple(admin, Command::set_feature(0x42, 0)), Err(Status::INVALID_FIELD));
    assert_eq!(rig.simple(admin, Command::new(0x80, 1)), Err(Status::INVALID_OPCODE));
    assert_eq!(rig.seen, []);
}

#[test]
fn abort_takes_only_what_has_not_started() {
    let mut rig = Rig::open();
    let (admin, io) = rig.host("a");
    rig.paused = true;
    let cids: Vec<u16> = (0..5).map(|_| rig.start(io, read(1, 4 << 20, 512), &[], 512)).collect();
    assert!(!abort(&mut rig, admin, 1, cids[0]));
    assert!(abort(&mut rig, admin, 1, cids[4]));
    let (completion, _) = rig.reply(io).unwrap();
    assert_eq!((completion.cid, completion.status()), (cids[4], Status::ABORTED));

    let cid = rig.start(io, write(1, 4 << 20, 512), &[], 512);
    let r2t = rig.r2t(io).unwrap();
    assert!(!abort(&mut rig, admin, 1, cid));
    rig.paused = false;
    rig.send(io, &rig.data_pdu(io, &r2t, 0, &[9; 512]));
    assert_eq!((rig.seen.len(), rig.media[4 << 20]), (5, 9));
}

#[test]
fn event_requests_are_held_up_to_the_limit() {
    let mut rig = Rig::open();
    let (admin, _) = rig.host("a");
    for _ in 0..4 {
        rig.start(admin, Command::new(admin::ASYNC_EVENT, 0), &[], 0);
    }
    assert_eq!(rig.simple(admin, Command::new(admin::ASYNC_EVENT, 0)), Err(Status::ASYNC_LIMIT));
    assert!(rig.pdu(admin).is_none());
}

#[test]
fn a_reset_drops_queued_writes_and_waits_for_those_in_the_drive() {
    let mut rig = Rig::open();
    let (admin, io) = rig.host("a");
    assert_eq!(rig.csts(admin), 1);
    rig.paused = true;
    for _ in 0..6 {
        rig.start(io, write(1, 4 << 20, 512), &[1; 512], 512);
    }
    rig.configure(admin, 0).unwrap();
    assert_eq!((rig.is_open(io), rig.csts(admin)), (false, 1));
    let (again, _) = rig.join("a", 0, ANY_CONTROLLER).unwrap();
    rig.configure(again, ENABLE).unwrap();
    assert_eq!(rig.csts(again), 0, "an old write could still land");
    rig.paused = false;
    rig.settle();
    assert_eq!((rig.csts(admin), rig.csts(again), rig.seen.len()), (0, 1, 4));
    assert!(rig.all_buffers_are_free());
}

#[test]
fn shutdown_flushes_the_drive() {
    let mut rig = Rig::open();
    let (admin, _) = rig.host("a");
    rig.configure(admin, SHUT_DOWN).unwrap();
    assert_eq!((rig.csts(admin) >> 2, &rig.seen[..]), (2, &[Command::new(io::FLUSH, 1)][..]));
}

#[test]
fn any_command_keeps_a_controller_alive_and_silence_ends_it() {
    let mut rig = Rig::open();
    let (admin, io) = rig.host("a");
    rig.simple(admin, Command::set_feature(feature::KEEP_ALIVE_TIMER, 5000)).unwrap();
    for _ in 0..3 {
        rig.wait(5);
        rig.read(io, 1, 0, 512).unwrap();
    }
    rig.wait(7);
    assert!(!rig.is_open(admin) && !rig.is_open(io));
}

#[test]
fn hosts_that_hang_are_dropped_and_idle_ones_are_not() {
    let mut rig = Rig::open();
    let (silent, idle) = (rig.greet(Framing::default()), rig.host("idle").1);
    let (owing, deaf) = (rig.host("owing").1, rig.host("deaf").1);
    rig.start(owing, write(1, 0, 512), &[], 512);
    rig.peers[deaf].window = 0;
    rig.start(deaf, read(1, 0, 512), &[], 512);
    rig.wait(19);
    assert!([silent, owing, deaf].iter().all(|&peer| rig.is_open(peer)));
    rig.wait(13);
    assert!([silent, owing, deaf].iter().all(|&peer| !rig.is_open(peer)));
    assert!(rig.is_open(idle) && rig.all_buffers_are_free());
}
