//! What real hosts do that other targets have stumbled over.

use crate::rig::{ENABLE, Rig, SHUT_DOWN, connect_data, deallocate, pattern, read, write};
use crate::rig::{LARGE_BUFFERS, MIB, roster, tenant, volume};
use gimbal_roster::Use;
use gimbal_wire::fabrics::{ANY_CONTROLLER, Connect};
use gimbal_wire::identify::{IdentifyController, cns};
use gimbal_wire::tcp::{Framing, flag, kind};
use gimbal_wire::{Command, Nqn, Status, admin, feature, io, log};
use zerocopy::{FromBytes, IntoBytes};

fn identify(rig: &mut Rig, admin: usize) -> IdentifyController {
    let page = rig.fetch(admin, Command::identify(cns::CONTROLLER, 0), 4096).unwrap();
    IdentifyController::read_from_bytes(&page).unwrap()
}

#[test]
fn a_full_queue_of_the_largest_writes_waits_for_buffers_and_holds_up_nothing_else() {
    let mut rig = Rig::open();
    let (admin, io) = rig.host("a");
    let largest = 4096 << identify(&mut rig, admin).mdts;
    for at in 0..32 {
        rig.start(io, write(1, at * largest, largest), &[], largest);
    }
    let mut asked: Vec<_> = std::iter::from_fn(|| rig.r2t(io)).collect();
    assert!(asked.len() < LARGE_BUFFERS);
    assert!(rig.fetch(admin, Command::get_log(log::SMART, 0, 0, 512), 512).is_ok());
    rig.write(io, 1, 6 * MIB, &[1; 8192]).unwrap();

    // Only a buffer that comes back starts the next one.
    for _ in 0..32 {
        let r2t = asked.remove(0);
        rig.send(io, &rig.data_pdu(io, &r2t, 0, &vec![7; largest]));
        assert_eq!(rig.reply(io).unwrap().0.status(), Status::SUCCESS);
        asked.extend(rig.r2t(io));
    }
    assert!(rig.media[..32 * largest] == vec![7; 32 * largest] && rig.all_buffers_are_free());
}

#[test]
fn an_admin_capsule_may_carry_8192_bytes_while_io_has_every_buffer() {
    let mut rig = Rig::open();
    let queues: Vec<_> = (0..6).map(|at| rig.host(&format!("h{at}")).1).collect();
    rig.paused = true;
    for io in queues.repeat(9) {
        rig.start(io, write(1, 0, 512), &[1; 512], 512);
    }
    let (admin, _) = rig.host("h0");
    let with_data = Command::set_feature(0x81, 0);
    assert_eq!(rig.run(admin, with_data, &[0; 8192], 0), Err(Status::INVALID_FIELD));
    assert_eq!(rig.simple(admin, Command::new(admin::KEEP_ALIVE, 0)), Ok(0));
}

#[test]
fn a_socket_that_fills_at_any_byte_loses_nothing() {
    let mut rig = Rig::open();
    let (_, io) = rig.host_with("a", Framing { digests: 3, alignment: 0 });
    let data = pattern(1, 512);
    rig.write(io, 1, 0, &data).unwrap();
    for window in 0..600 {
        rig.peers[io].window = window;
        let cids = [(); 2].map(|()| rig.start(io, read(1, 0, 512), &[], 512));
        rig.peers[io].window = usize::MAX;
        rig.settle();
        for cid in cids {
            let (done, found) = rig.reply(io).unwrap();
            assert_eq!((done.cid, &found), (cid, &data));
        }
    }
}

#[test]
fn a_connect_that_straddles_a_change_of_the_roster_succeeds() {
    let mut rig = Rig::new(roster(Use::Volumes(vec![volume(1, "b", &[2])]), false, [tenant("a")]));
    let (peer, names) =
        (rig.greet(Framing::default()), connect_data(&rig.subsystem, "a", ANY_CONTROLLER));
    let connect = Connect { sqsize: 31, ..Connect::default() }.command();
    let (_, capsule) = rig.capsule(peer, connect, names.as_bytes(), 1024);
    rig.send(peer, &capsule[..500]);
    rig.publish(roster(
        Use::Volumes(vec![volume(2, "a", &[3])]),
        false,
        [tenant("b"), tenant("a")],
    ));
    rig.send(peer, &capsule[500..]);
    assert_eq!(rig.reply(peer).unwrap().0.status(), Status::SUCCESS);
}

#[test]
fn a_shutdown_is_not_reported_while_the_drive_has_the_hosts_writes() {
    let mut rig = Rig::open();
    let (admin, io) = rig.host("a");
    rig.paused = true;
    rig.start(io, write(1, 0, 512), &[1; 512], 512);
    let shut_down =
        gimbal_wire::fabrics::Property { offset: 0x14, wide: false, value: SHUT_DOWN.into() };
    rig.start(admin, shut_down.command(gimbal_wire::fabrics::PROPERTY_SET), &[], 0);
    assert_eq!(rig.csts(admin) >> 2, 1);
    rig.paused = false;
    rig.settle();
    assert_eq!(rig.reply(admin).unwrap().0.status(), Status::SUCCESS);
    assert_eq!((rig.csts(admin) >> 2, rig.media[0]), (2, 1));
}

#[test]
fn a_discovery_controller_lives_as_long_as_its_host_sends_keep_alives() {
    let mut rig = Rig::open();
    let [kept, timed, silent] = [(); 3].map(|()| rig.discovery("a"));
    for admin in [kept, timed] {
        rig.simple(admin, Command::set_feature(feature::KEEP_ALIVE_TIMER, 30_000)).unwrap();
    }
    for round in 1..=20 {
        rig.wait(15);
        assert_eq!(rig.simple(kept, Command::new(admin::KEEP_ALIVE, 0)), Ok(0));
        assert_eq!([timed, silent].map(|admin| rig.is_open(admin)), [round <= 2, round <= 8]);
    }
}

#[test]
fn discovery_grants_the_digests_that_a_host_asks_for() {
    for (exports, digests) in [false, true].into_iter().flat_map(|it| [1, 2, 3].map(|d| (it, d))) {
        let mut rig = Rig::with(roster(Use::Whole, true, []), exports, None);
        let framing = Framing { digests, alignment: 0 };
        let (admin, _) = rig.connect(framing, &Nqn::discovery(), "a", 0, ANY_CONTROLLER).unwrap();
        rig.configure(admin, ENABLE).unwrap();
        rig.start(admin, Command::get_log(log::DISCOVERY, 0, 0, 2048), &[], 2048);
        assert_eq!(rig.pdu(admin).unwrap().0[..2], [kind::C2H_DATA, flag::LAST | digests]);
    }
}

#[test]
fn fused_commands_and_ana_are_neither_offered_nor_half_done() {
    let mut rig = Rig::open();
    let (admin, io) = rig.host("a");
    let id = identify(&mut rig, admin);
    assert_eq!((id.fuses, id.cmic & 1 << 3), (0, 0));
    for (opcode, flags) in [(0x05, 1), (io::WRITE, 2)] {
        let half = Command { opcode, flags, ..write(1, 0, 512) };
        assert_eq!(rig.run(io, half, &[1; 512], 0), Err(Status::INVALID_FIELD));
    }
    assert_eq!(rig.seen, []);
}

#[test]
fn the_drive_gets_its_own_namespace_id_and_addresses_and_no_unknown_opcode() {
    let mut rig = Rig::new(roster(Use::Volumes(vec![volume(2, "a", &[3])]), false, [tenant("a")]));
    let (_, io) = rig.host("a");
    rig.write(io, 2, 512, &[1; 512]).unwrap();
    rig.read(io, 2, 512, 512).unwrap();
    rig.simple(io, Command::blocks(io::WRITE_ZEROES, 2, 1, 1)).unwrap();
    let (discard, ranges) = deallocate(2, &[(1, 1)]);
    rig.run(io, discard, &ranges, 0).unwrap();
    rig.simple(io, Command::new(io::FLUSH, 2)).unwrap();
    for opcode in (3..=255).filter(|opcode| ![io::WRITE_ZEROES, io::DSM, 0x7f].contains(opcode)) {
        assert_eq!(rig.simple(io, Command::new(opcode, 2)), Err(Status::INVALID_OPCODE));
    }
    assert!(rig.seen.iter().map(|command| command.nsid).eq([1; 5]));
    assert_eq!(rig.touched, vec![3 * MIB + 512..3 * MIB + 1024; 4]);
}

#[test]
fn a_read_ends_with_a_response_even_if_the_host_would_do_without_flow_control() {
    let mut rig = Rig::open();
    let (peer, names) =
        (rig.greet(Framing::default()), connect_data(&rig.subsystem, "a", ANY_CONTROLLER));
    let mut connect = Connect { sqsize: 31, ..Connect::default() }.command();
    connect.cdw11 |= 1 << 18;
    rig.start(peer, connect, names.as_bytes(), 1024);
    assert_eq!(rig.reply(peer).unwrap().0.sq_head, 1, "0xffff would agree to turn it off");
    rig.configure(peer, ENABLE).unwrap();
    rig.start(peer, Command::identify(cns::CONTROLLER, 0), &[], 4096);
    assert_eq!(rig.pdu(peer).unwrap().0[..2], [kind::C2H_DATA, flag::LAST]);
    assert_eq!(rig.pdu(peer).unwrap().0[0], kind::RESPONSE);
}
