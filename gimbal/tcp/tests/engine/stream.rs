//! PDUs: any cut, digests, padding, and broken streams.

use crate::rig::{Rig, connect_data, deallocate, pattern, read, write};
use gimbal_wire::fabrics::{ANY_CONTROLLER, Connect};
use gimbal_wire::tcp::{Fatal, Framing, Header, Terminate, Transfer, flag, kind};
use gimbal_wire::{Command, Status, io};
use zerocopy::{FromBytes, IntoBytes};

const DIGESTS: Framing = Framing { digests: 3, alignment: 0 };

fn termination(rig: &mut Rig, peer: usize) -> (u16, u32) {
    let pdu = Terminate::read_from_bytes(&rig.pdu(peer).unwrap().0).unwrap();
    assert_eq!(pdu.header.kind, kind::C2H_TERM);
    assert!(!rig.is_open(peer));
    (pdu.status, u32::from_le_bytes(pdu.information))
}

#[test]
fn data_survives_any_cut_digest_and_alignment() {
    for (piece, digests, alignment) in
        [(1, 3, 0), (3, 1, 31), (7, 2, 2), (100, 0, 0), (1460, 3, 7), (usize::MAX, 0, 0)]
    {
        let mut rig = Rig::open();
        rig.piece = piece;
        let (_, io) = rig.host_with("a", Framing { digests, alignment });
        for len in [512, 8192, 8704, if piece < 100 { 24_576 } else { 131_072 }] {
            let data = pattern(piece as u8, len);
            rig.write(io, 1, 4 << 20, &data).unwrap();
            assert_eq!(rig.media[4 << 20..][..len], data);
            assert_eq!(rig.read(io, 1, 4 << 20, len).unwrap(), data);
        }
        assert!(rig.all_buffers_are_free());
    }
}

#[test]
fn data_with_a_bad_digest_never_reaches_the_drive() {
    let mut rig = Rig::open();
    let (_, io) = rig.host_with("a", DIGESTS);
    let (_, mut capsule) = rig.capsule(io, write(1, 0, 512), &[1; 512], 512);
    capsule[100] ^= 1;
    rig.send(io, &capsule);
    assert_eq!(rig.reply(io).unwrap().0.status(), Status::TRANSIENT_TRANSPORT);

    // The command fails only once all of its data is in, however early the damage.
    rig.start(io, write(1, 0, 1024), &[], 1024);
    let r2t = rig.r2t(io).unwrap();
    let mut first = rig.data_pdu(io, &r2t, 0, &[1; 512]);
    first[100] ^= 1;
    rig.send(io, &first);
    assert!(rig.pdu(io).is_none());
    rig.send(io, &rig.data_pdu(io, &r2t, 512, &[1; 512]));
    assert_eq!(rig.reply(io).unwrap().0.status(), Status::TRANSIENT_TRANSPORT);
    assert!(rig.seen.is_empty() && rig.is_open(io));
}

#[test]
fn a_broken_header_ends_the_connection_and_names_the_field() {
    const FIELD: u16 = Fatal::InvalidField as u16;
    for (at, value, expected) in [
        (0, 0x42, (FIELD, 0)),
        (1, 0, (FIELD, 1)),
        (2, 24, (FIELD, 2)),
        (4, 9, (FIELD, 4)),
        (0, 0, (2, 0)),
    ] {
        let mut rig = Rig::open();
        let (admin, io) = rig.host_with("a", DIGESTS);
        let (_, mut capsule) = rig.capsule(io, read(1, 0, 512), &[], 512);
        capsule[at] = value;
        rig.send(io, &capsule);
        assert_eq!(termination(&mut rig, io), expected, "byte {at}");
        assert!(rig.is_open(admin) && rig.seen.is_empty());
    }
}

#[test]
fn a_bad_header_digest_an_early_command_and_an_oversized_capsule_are_fatal() {
    let mut rig = Rig::open();
    let (_, io) = rig.host_with("a", DIGESTS);
    let (_, mut capsule) = rig.capsule(io, read(1, 0, 512), &[], 512);
    capsule[48] ^= 1;
    rig.send(io, &capsule);
    assert_eq!(termination(&mut rig, io).0, Fatal::HeaderDigest as u16);

    let early = rig.dial();
    rig.start(early, read(1, 0, 512), &[], 512);
    assert_eq!(termination(&mut rig, early).0, Fatal::Sequence as u16);

    let (_, io) = rig.host("b");
    rig.start(io, write(1, 0, 8704), &[0; 8704], 8704);
    assert_eq!(termination(&mut rig, io).0, Fatal::LimitExceeded as u16);
}

#[test]
fn write_data_must_be_what_was_asked_for() {
    let out_of_range = (Fatal::OutOfRange as u16, 0);
    for (tag, cid, offset, len, expected) in [
        (1, 0, 0, 512, (1, 10)),
        (999, 0, 0, 512, (1, 10)),
        (0, 1, 0, 512, (1, 8)),
        (0, 0, 512, 512, out_of_range),
        (0, 0, 0, 1536, out_of_range),
    ] {
        let mut rig = Rig::open();
        let (_, io) = rig.host("a");
        rig.start(io, write(1, 0, 1024), &[], 1024);
        let r2t = rig.r2t(io).unwrap();
        let forged = Transfer { tag: r2t.tag + tag, cid: r2t.cid + cid, ..r2t };
        rig.send(io, &rig.data_pdu(io, &forged, offset, &vec![1; len]));
        assert_eq!(termination(&mut rig, io), expected);
        assert!(rig.seen.is_empty() && rig.all_buffers_are_free());
    }
}

#[test]
fn a_refused_command_still_has_its_data_consumed() {
    let mut rig = Rig::open();
    let (_, io) = rig.host_with("a", DIGESTS);
    assert_eq!(rig.write(io, 9, 0, &[4; 4096]), Err(Status::INVALID_NAMESPACE));
    assert_eq!(rig.read(io, 1, 0, 512), Ok(vec![0; 512]));
}

#[test]
fn more_commands_than_a_queue_holds_end_it() {
    let mut rig = Rig::open();
    let (_, io) = rig.host("a");
    rig.paused = true;
    for _ in 0..256 {
        rig.start(io, Command::new(io::FLUSH, 1), &[], 0);
    }
    assert!(rig.is_open(io));
    rig.start(io, Command::new(io::FLUSH, 1), &[], 0);
    assert_eq!(termination(&mut rig, io).0, Fatal::Sequence as u16);
}

#[test]
fn every_check_of_a_header_names_its_field_and_returns_the_header() {
    let field = |offset| (Fatal::InvalidField as u16, offset);
    let write = DIGESTS.header(kind::COMMAND, 0, 512);
    let data = DIGESTS.header(kind::H2C_DATA, 0, 512);
    let not_for_a_target =
        [kind::IC_RESP, kind::C2H_TERM, kind::RESPONSE, kind::C2H_DATA, 8, kind::R2T];
    let cases = [
        (Header { flags: flag::HEADER_DIGEST, ..write }, field(1)),
        (Header { flags: flag::DATA_DIGEST, ..data }, field(1)),
        (Header { hlen: 72, ..data }, field(2)),
        (Header { hlen: 255, ..write }, field(2)),
        (Header { pdo: 0, ..write }, field(3)),
        (Header { pdo: 24, ..data }, field(3)),
        (Header { plen: 0, ..write }, field(4)),
        (Header { plen: 80, ..write }, field(4)),
        (Header { pdo: 252, plen: 200, ..data }, field(4)),
        (Header { plen: u32::MAX, ..write }, (Fatal::LimitExceeded as u16, 0)),
        (DIGESTS.header(kind::H2C_DATA, 0, 131_076), (Fatal::LimitExceeded as u16, 0)),
    ];
    for (header, expected) in
        cases.into_iter().chain(not_for_a_target.map(|kind| (Header { kind, ..data }, field(0))))
    {
        let mut rig = Rig::open();
        let (_, io) = rig.host_with("a", DIGESTS);
        let sent = [header.as_bytes(), &pattern(1, 200)].concat();
        rig.send(io, &sent);
        let (head, echo) = rig.pdu(io).unwrap();
        let pdu = Terminate::read_from_bytes(&head).unwrap();
        assert_eq!((pdu.status, u32::from_le_bytes(pdu.information)), expected, "{header:?}");
        assert_eq!(echo, sent[..header.hlen.min(128).into()]);
        assert!(!rig.is_open(io) && rig.pdu(io).is_none());
    }
}

#[test]
fn every_check_of_the_first_pdu_names_its_field() {
    const FIELD: u16 = Fatal::InvalidField as u16;
    for (at, value, expected) in [
        (1, flag::HEADER_DIGEST, (FIELD, 1)),
        (2, 72, (FIELD, 2)),
        (4, 132, (FIELD, 4)),
        (8, 1, (Fatal::Unsupported as u16, 8)),
        (10, 32, (FIELD, 10)),
    ] {
        let mut rig = Rig::open();
        let peer = rig.dial();
        let mut request = rig.frame(peer, kind::IC_REQ, &[0; 120], &[]);
        request[at] = value;
        rig.send(peer, &request);
        assert_eq!(termination(&mut rig, peer), expected, "byte {at}");
    }
}

#[test]
fn write_data_must_say_its_own_length_and_come_once() {
    for (claimed, sent, times, field) in [(508, 512, 1, 16), (0, 0, 1, 16), (512, 512, 2, 10)] {
        let mut rig = Rig::open();
        let (_, io) = rig.host("a");
        rig.paused = true;
        rig.start(io, write(1, 0, 512), &[], 512);
        let header = Transfer { len: claimed, ..rig.r2t(io).unwrap() };
        let pdu = rig.frame(io, kind::H2C_DATA, &header.as_bytes()[8..], &vec![1; sent]);
        rig.send(io, &pdu.repeat(times));
        assert_eq!(termination(&mut rig, io), (Fatal::InvalidField as u16, field));
    }
}

#[test]
fn a_hosts_own_termination_request_is_not_answered() {
    let mut rig = Rig::open();
    let (_, io) = rig.host_with("a", DIGESTS);
    rig.send(io, &rig.frame(io, kind::H2C_TERM, &[0; 16], &[0; 24]));
    assert!(!rig.is_open(io) && rig.pdu(io).is_none());
}

#[test]
fn a_bad_digest_spoils_neither_a_deallocation_nor_a_connect() {
    let mut rig = Rig::open();
    let (io, fresh) = (rig.host_with("a", DIGESTS).1, rig.greet(DIGESTS));
    let names = connect_data(&rig.subsystem, "a", ANY_CONTROLLER).as_bytes().to_vec();
    let connect = Connect { sqsize: 31, ..Connect::default() }.command();
    for (peer, (command, data)) in [(io, deallocate(1, &[(0, 8)])), (fresh, (connect, names))] {
        let (_, mut capsule) = rig.capsule(peer, command, &data, data.len());
        *capsule.last_mut().unwrap() ^= 1;
        rig.send(peer, &capsule);
        assert_eq!(rig.reply(peer).unwrap().0.status(), Status::TRANSIENT_TRANSPORT);
        assert_eq!(rig.seen, []);
        rig.run(peer, command, &data, 0).unwrap();
        rig.seen.clear();
    }
}

#[test]
fn a_termination_request_waits_for_the_end_of_the_pdu_that_is_being_sent() {
    // Within a reply's data header, its data, its digest and its response.
    for window in [0, 10, 28, 300, 542, 550] {
        let mut rig = Rig::open();
        let (_, io) = rig.host_with("a", DIGESTS);
        rig.peers[io].window = window;
        rig.start(io, read(1, 0, 512), &[], 512);
        rig.send(io, &[0x42; 8]);
        rig.start(io, write(1, 0, 512), &[1; 512], 512);
        rig.peers[io].window = usize::MAX;
        rig.settle();
        assert_eq!(rig.reply(io).unwrap().1, [0; 512]);
        assert_eq!(termination(&mut rig, io), (Fatal::InvalidField as u16, 0), "{window}");
        assert!(rig.seen.len() == 1 && rig.all_buffers_are_free());
    }

    let mut rig = Rig::open();
    let peer = rig.dial();
    rig.send(peer, &rig.frame(peer, kind::IC_REQ, &[0; 120], &[]).repeat(2));
    assert_eq!(rig.pdu(peer).unwrap().0[0], kind::IC_RESP);
    assert_eq!(termination(&mut rig, peer).0, Fatal::Sequence as u16);
}
