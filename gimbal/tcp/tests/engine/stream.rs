//! PDUs: any cut, digests, padding, and broken streams.

use crate::rig::{Rig, pattern, read, write};
use gimbal_wire::tcp::{Fatal, Framing, Terminate, Transfer, kind};
use gimbal_wire::{Command, Status, io};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use zerocopy::FromBytes;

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
fn damaged_commands_never_panic_or_leak() {
    let opcodes = [0, 1, 2, 6, 8, 9, 0x0a, 0x0c, 0x18, 0x7f, 0xc1, 0xc2];
    for seed in 0..150 {
        let (mut rng, mut rig) = (SmallRng::seed_from_u64(seed), Rig::open());
        let peers = [
            <[usize; 2]>::from(rig.host("a")),
            [rig.discovery("b"), rig.greet(Framing::default())],
        ]
        .concat();
        for _ in 0..80 {
            let peer = peers[rng.random_range(0..peers.len())];
            let mut pick = |values: &[u32]| {
                values
                    .get(rng.random_range(0..=values.len()))
                    .copied()
                    .unwrap_or_else(|| rng.random())
            };
            let mut command = Command::new(
                pick(&opcodes) as u8,
                pick(&[0, 1, 1, 1, 4, 5, 6, u32::MAX - 1, u32::MAX]),
            );
            let dwords =
                [0, 0, 0, 1, 2, 4, 7, 0x14, 512, 0x7f_0002, 0x3ff_0070, 0xe901_0100, u32::MAX];
            (command.cdw10, command.cdw11, command.cdw12) =
                (pick(&dwords), pick(&dwords), pick(&dwords));
            let len = pick(&[0, 0, 512, 1024, 4096]) as usize;
            let inline =
                if len <= 4096 && rng.random() { pattern(rng.random(), len) } else { Vec::new() };
            let (_, mut capsule) = rig.capsule(peer, command, &inline, len);
            if rng.random_ratio(1, 20) {
                capsule[rng.random_range(0..72)] = rng.random();
            }
            rig.paused = rng.random();
            rig.send(peer, &capsule);
        }
        peers.iter().for_each(|&peer| rig.hang_up(peer));
        rig.paused = false;
        rig.settle();
        assert!(rig.all_buffers_are_free(), "seed {seed}");
        assert!(
            peers.iter().all(|&peer| rig.target.is_drained(gimbal_target::QueueId(peer as u16))),
            "seed {seed}"
        );
    }
}
