//! The byte stream of one NVMe/TCP connection, at any stage, cut anywhere.
//!
//! The target sends only well-formed PDUs and says why it ends a connection. Data with a bad digest
//! never reaches the drive, another host is still served, and no buffer is lost.

use crate::engine::{self, Rig, connect_data, deallocate, pattern, read, roster, write};
use crate::script::{Step, contains, join, steps};
use gimbal_roster::Use;
use gimbal_wire::fabrics::{ANY_CONTROLLER, Connect};
use gimbal_wire::identify::cns;
use gimbal_wire::tcp::{Framing, Header, Initialize, Terminate, Transfer, flag, kind};
use gimbal_wire::{Command, Crc32c, Nqn, PortableCrc, Sgl, io};
use zerocopy::{FromBytes, IntoBytes};

/// A step is bytes to send as they are.
const RAW: u8 = 0;
/// A step is a PDU: which faults it has, the length of its data, its header and its first data.
const PDU: u8 = 1;
const PAUSE_DRIVE: u8 = 2;
const STOP_READING: u8 = 3;
const WAIT: u8 = 4;
const RECONNECT: u8 = 5;
const ACKNOWLEDGE: u8 = 6;

/// A PDU keeps the input's common header, where it would get one that fits.
const OWN_HEADER: u8 = 1;
const BAD_HEADER_DIGEST: u8 = 2;
const BAD_DATA_DIGEST: u8 = 4;

/// Data that is sent only under a wrong digest.
const POISON: &[u8; 32] = b"this must never reach the drive.";

/// Runs one input.
pub fn run(input: &[u8]) {
    let (mut scene, steps) = steps(input);
    let mut rig = engine::start(roster(Use::Whole, true, []), true);
    let stage = scene.byte() % 4;
    let framing = Framing { digests: scene.byte() % 4, alignment: scene.byte() % 32 };
    let (_, bystander) = rig.host("bystander");
    let peer = match stage {
        0 => rig.dial(),
        1 => rig.greet(framing),
        2 => rig.host_with("a", framing).0,
        _ => rig.host_with("a", framing).1,
    };
    let piece = scene.pick(&[usize::MAX, 1460, 129, 25, 7, 1]);
    let (mut terminated, mut waited) = (false, false);
    for mut step in steps {
        let mut bytes = Vec::new();
        match step.byte() % 7 {
            RAW => bytes = step.0.into(),
            PDU => bytes = build(&rig, peer, step),
            PAUSE_DRIVE => rig.paused ^= true,
            STOP_READING => engine::toggle_reading(&mut rig, peer, step.byte()),
            RECONNECT => engine::reconnect(&mut rig, "a"),
            ACKNOWLEDGE => engine::acknowledge(&mut rig),
            _ => {
                rig.wait((step.byte() % 32).into());
                waited = true;
            }
        }
        // Tiny pieces of a long transfer would show nothing new, slowly.
        rig.piece = piece.max(bytes.len() / 256);
        let before = rig.touched.len();
        rig.send(peer, &bytes);
        listen(&mut rig, peer, &mut terminated);
        for bytes in &rig.touched[before..] {
            assert!(!contains(&rig.media[bytes.clone()][..bytes.len().min(64)], POISON));
        }
    }
    (rig.paused, rig.piece, rig.peers[peer].window) = (false, usize::MAX, usize::MAX);
    engine::acknowledge(&mut rig);
    listen(&mut rig, peer, &mut terminated);
    let is_broken = rig.peers[peer].engine.violation().is_some();
    assert!(terminated || !is_broken || waited, "only a timeout forestalls a termination request");
    let data = pattern(7, 512);
    rig.write(bystander, 1, 4 << 20, &data).unwrap();
    assert_eq!(rig.read(bystander, 1, 4 << 20, 512), Ok(data));
    engine::finish(rig);
}

fn build(rig: &Rig, peer: usize, mut step: Step<'_>) -> Vec<u8> {
    let (faults, len, own) = (step.byte(), step.take::<u32>() % 140_000, step.take::<Header>());
    let peer = &rig.peers[peer];
    let fitting = peer.framing.header(own.kind, own.flags & flag::LAST, len);
    let header = if faults & OWN_HEADER != 0 { own } else { fitting };
    let rest = usize::from(fitting.hlen).saturating_sub(size_of::<Header>());
    let (rest, data) = step.0.split_at(rest.min(step.0.len()));

    let mut pdu = [header.as_bytes(), rest].concat();
    pdu.resize(pdu.len().max(header.hlen.into()), 0);
    let digest = |bytes: &[u8], fault| PortableCrc::digest(bytes).map(|byte| byte ^ faults & fault);
    if header.flags & flag::HEADER_DIGEST != 0 {
        pdu.extend(digest(&pdu, BAD_HEADER_DIGEST));
    }
    pdu.resize(pdu.len().max(header.pdo.into()), 0);

    // Only a PDU that the target takes as it is meant can be sure of its digest's verdict.
    let in_step = header == fitting && peer.sent.is_empty() && !peer.engine.expects_more();
    let has_digest = header.flags & flag::DATA_DIGEST != 0;
    let poisoned = in_step && has_digest && faults & BAD_DATA_DIGEST != 0;
    let mut data = if poisoned { POISON.repeat(len as usize / POISON.len()) } else { data.into() };
    data.resize(len as usize, 1);
    pdu.extend(&data);
    if has_digest {
        pdu.extend(digest(&data, BAD_DATA_DIGEST));
    }
    pdu
}

/// Reads what the target has sent. The rig checks each PDU's form and digests.
fn listen(rig: &mut Rig, peer: usize, terminated: &mut bool) {
    while let Some((head, _)) = rig.pdu(peer) {
        assert!(!*terminated, "a termination request is the last word");
        match head[0] {
            kind::IC_RESP => {
                // The alignment that the host asked for is not echoed, and zero allows any.
                let digests = Initialize::read_from_bytes(&head).unwrap().digests;
                rig.peers[peer].framing = Framing { digests, alignment: 0 };
            }
            kind::C2H_TERM => {
                let sent = Terminate::read_from_bytes(&head).unwrap();
                let violation = rig.peers[peer].engine.violation().unwrap();
                assert_eq!(sent.status, violation.status as u16);
                assert!(!rig.is_open(peer));
                *terminated = true;
            }
            other => assert!(matches!(other, kind::RESPONSE | kind::C2H_DATA | kind::R2T)),
        }
    }
}

fn pdu(faults: u8, kind: u8, len: u32, rest: &[&[u8]]) -> Vec<u8> {
    let header = Framing::default().header(kind, 0, len);
    [&[PDU, faults], len.as_bytes(), header.as_bytes(), &rest.concat()].concat()
}

fn capsule(faults: u8, mut command: Command, sgl: u8, len: u32, data: &[u8]) -> Vec<u8> {
    command.set_sgl(sgl, len);
    let inline = if sgl == Sgl::IN_CAPSULE { len } else { 0 };
    pdu(faults, kind::COMMAND, inline, &[command.as_bytes(), data])
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let data = |faults, tag, offset, len| {
        let transfer = Transfer { tag, offset, len, ..Transfer::default() };
        pdu(faults, kind::H2C_DATA, len, &[&transfer.as_bytes()[8..]])
    };
    let inline = |faults, len| capsule(faults, write(1, 0, len), Sgl::IN_CAPSULE, len as u32, &[]);
    let apart = |command, len| capsule(0, command, Sgl::TRANSPORT, len, &[]);
    let names = connect_data(&Nqn::discovery(), "a", ANY_CONTROLLER);
    let connect = Connect { sqsize: 31, ..Connect::default() }.command();
    let connect = capsule(0, connect, Sgl::IN_CAPSULE, 1024, names.as_bytes());
    let (discard, ranges) = deallocate(1, &[(0, 8), (64, 8)]);
    let mut flush = Command::new(io::FLUSH, 1);
    flush.set_sgl(Sgl::TRANSPORT, 0);
    let flush =
        [Framing::default().header(kind::COMMAND, 0, 0).as_bytes(), flush.as_bytes()].concat();

    let scripts = [
        (0, vec![pdu(0, kind::IC_REQ, 0, &[&[0, 0, 1, 3]]), connect.clone()]),
        (1, vec![connect, pdu(0, kind::H2C_TERM, 24, &[])]),
        (2, vec![apart(Command::identify(cns::CONTROLLER, 0), 4096), vec![WAIT, 31]]),
        (3, vec![inline(0, 512), inline(BAD_DATA_DIGEST, 4096), apart(read(1, 0, 512), 512)]),
        (3, vec![apart(write(1, 0, 1024), 1024), data(0, 0, 0, 512), data(0, 0, 512, 512)]),
        (
            3,
            vec![
                apart(write(1, 0, 1024), 1024),
                data(BAD_DATA_DIGEST, 0, 0, 512),
                data(0, 0, 512, 512),
            ],
        ),
        (3, vec![apart(write(1, 0, 131_072), 131_072), data(OWN_HEADER, 0, 0, 131_072)]),
        (
            3,
            vec![
                capsule(0, discard, Sgl::IN_CAPSULE, 32, &ranges[..32]),
                inline(BAD_HEADER_DIGEST, 512),
            ],
        ),
        (3, [vec![vec![PAUSE_DRIVE]], vec![inline(0, 512); 8], vec![vec![PAUSE_DRIVE]]].concat()),
        (3, vec![vec![STOP_READING], apart(read(1, 0, 16_384), 16_384), vec![WAIT, 31]]),
        (3, vec![[&[RAW], &flush.repeat(3)[..]].concat()]),
        (3, vec![vec![RECONNECT], inline(0, 512), vec![ACKNOWLEDGE], apart(read(1, 0, 512), 512)]),
    ];
    let scenes = |(stage, steps): &(u8, Vec<_>)| {
        [[0, 0, 0], [3, 0, 1], [2, 7, 3]].map(|how| join(&[&[*stage], &how[..]].concat(), steps))
    };
    scripts.iter().flat_map(scenes).collect()
}
