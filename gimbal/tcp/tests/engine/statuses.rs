//! The status that each kind of bad command gets. The numbers are the specification's, with 0x4000
//! for "do not retry".

use crate::rig::{ENABLE, Rig, connect_data, deallocate, nqn, read, write};
use gimbal_wire::fabrics::{self, ANY_CONTROLLER, Connect, Property};
use gimbal_wire::identify::cns;
use gimbal_wire::tcp::Framing;
use gimbal_wire::{Command, Sgl, Status, admin, feature, io, log, register::offset, vendor};
use zerocopy::IntoBytes;

const INVALID_OPCODE: u16 = 0x4001;
const INVALID_FIELD: u16 = 0x4002;
const INVALID_NAMESPACE: u16 = 0x400b;
const SEQUENCE_ERROR: u16 = 0x400c;
const SGL_LENGTH: u16 = 0x400f;
const SGL_TYPE: u16 = 0x4011;
const SGL_OFFSET: u16 = 0x4016;
const CONNECT_PARAMETERS: u16 = 0x4182;

fn bits<T: std::fmt::Debug>(outcome: Result<T, Status>) -> u16 {
    outcome.unwrap_err().to_field() >> 1
}

#[test]
fn bad_admin_and_fabrics_commands_get_their_status() {
    let mut rig = Rig::open();
    let (admin, io) = rig.host("a");
    let property = |kind, offset, wide| Property { offset, wide, value: 0 }.command(kind);
    let get_feature = |cdw10| Command { cdw10, ..Command::new(admin::GET_FEATURES, 0) };
    let save = Command { cdw10: 1 << 31 | 0x0f, ..Command::new(admin::SET_FEATURES, 0) };
    for (peer, command, len, expected) in [
        (admin, Command::new(admin::CREATE_IO_SQ, 0), 0, INVALID_OPCODE),
        (admin, Command::new(admin::DELETE_IO_CQ, 0), 0, INVALID_OPCODE),
        (admin, Command::new(vendor::FETCH, 0), 512, INVALID_OPCODE),
        (admin, Command::new(fabrics::OPCODE, 0x7e), 0, INVALID_OPCODE),
        (io, property(fabrics::PROPERTY_GET, offset::CSTS, false), 0, INVALID_OPCODE),
        (admin, property(fabrics::PROPERTY_GET, offset::CAP, false), 0, INVALID_FIELD),
        (admin, property(fabrics::PROPERTY_GET, offset::CC, true), 0, INVALID_FIELD),
        (admin, property(fabrics::PROPERTY_GET, offset::AQA, false), 0, INVALID_FIELD),
        (admin, property(fabrics::PROPERTY_SET, offset::CSTS, false), 0, INVALID_FIELD),
        (admin, property(fabrics::PROPERTY_SET, offset::CC, true), 0, INVALID_FIELD),
        (admin, Command::identify(0x7f, 0), 4096, INVALID_FIELD),
        (admin, Command::identify(cns::CONTROLLER, 0), 512, SGL_LENGTH),
        (admin, Command::identify(cns::NAMESPACE, 0), 4096, INVALID_NAMESPACE),
        (admin, Command::identify(cns::NAMESPACE, 2), 4096, INVALID_NAMESPACE),
        (admin, Command::identify(cns::NAMESPACE, u32::MAX), 4096, INVALID_NAMESPACE),
        (admin, Command::identify(cns::ACTIVE_NAMESPACES, u32::MAX - 1), 4096, INVALID_NAMESPACE),
        (admin, Command::get_log(0xc0, 0, 0, 512), 512, 0x4109),
        (admin, Command::get_log(log::SMART, 1, 0, 512), 512, INVALID_FIELD),
        (admin, Command::get_log(log::SMART, 0, 2, 4), 4, INVALID_FIELD),
        (admin, Command::get_log(log::SMART, 0, 0, 512), 256, SGL_LENGTH),
        (admin, get_feature(0), 0, INVALID_FIELD),
        (admin, get_feature(1 << 8 | 0x0f), 0, INVALID_FIELD),
        (admin, save, 0, 0x410d),
        (admin, Command::set_feature(feature::NUMBER_OF_QUEUES, 0xffff), 0, INVALID_FIELD),
        (admin, Command::set_feature(feature::NUMBER_OF_QUEUES, 0), 0, SEQUENCE_ERROR),
        (admin, Command::new(admin::KEEP_ALIVE, 0), 4, SGL_LENGTH),
        (admin, Connect::default().command(), 1024, SEQUENCE_ERROR),
        (io, Command::new(io::FLUSH, 0), 0, INVALID_NAMESPACE),
        (io, read(u32::MAX, 0, 512), 512, INVALID_NAMESPACE),
    ] {
        assert_eq!(bits(rig.fetch(peer, command, len)), expected, "{command:?}");
    }
    assert!(rig.seen.is_empty() && rig.read(io, 1, 0, 512).is_ok());

    rig.configure(admin, 0).unwrap();
    let identify = Command::identify(cns::CONTROLLER, 0);
    assert_eq!(bits(rig.fetch(admin, identify, 4096)), SEQUENCE_ERROR, "it is disabled");
    rig.configure(admin, ENABLE | 1 << 7).unwrap();
    assert_eq!(rig.csts(admin) & 2, 2, "a page size that is not offered is fatal");
}

#[test]
fn bad_data_descriptors_get_their_status() {
    let mut rig = Rig::open();
    let (_, io) = rig.host("a");
    let (read, write) = (read(1, 0, 512), write(1, 0, 512));
    for (command, kind, address, len, inline, expected) in [
        (read, 0, 0, 512, 0, SGL_TYPE),
        (read, Sgl::IN_CAPSULE, 0, 512, 0, SGL_TYPE),
        (write, 0x40, 0, 512, 0, SGL_TYPE),
        (write, Sgl::IN_CAPSULE, 512, 512, 512, SGL_OFFSET),
        (write, Sgl::IN_CAPSULE, 0, 512, 0, SGL_LENGTH),
        (write, Sgl::IN_CAPSULE, 0, 512, 508, SGL_LENGTH),
        (write, Sgl::IN_CAPSULE, 0, 1024, 1024, SGL_LENGTH),
        (write, Sgl::TRANSPORT, 0, 512, 512, SGL_LENGTH),
        (write, Sgl::TRANSPORT, 0, 0, 0, SGL_LENGTH),
        (read, Sgl::TRANSPORT, 0, 512, 512, SGL_LENGTH),
        (deallocate(1, &[(0, 1), (8, 1)]).0, Sgl::IN_CAPSULE, 0, 16, 16, SGL_LENGTH),
    ] {
        let (_, mut capsule) = rig.capsule(io, command, &vec![1; inline], len);
        capsule[32..40].copy_from_slice(&u64::to_le_bytes(address));
        capsule[47] = kind;
        rig.send(io, &capsule);
        let status = rig.reply(io).unwrap().0.status_phase >> 1;
        assert_eq!(status, expected, "{kind:#x}, {len} bytes with {inline} in the capsule");
    }
    assert!(rig.seen.is_empty() && rig.all_buffers_are_free());
}

#[test]
fn a_bad_connect_names_its_parameter_and_may_be_tried_again() {
    const IN_DATA: u64 = 1 << 16;
    let mut rig = Rig::open();
    let peer = rig.greet(Framing::default());
    let good = Connect { sqsize: 31, ..Connect::default() };
    let names = connect_data(&rig.subsystem, "a", ANY_CONTROLLER);
    let mut nameless = names;
    nameless.hostnqn.fill(b'x');
    for (connect, data, expected) in [
        (Connect { format: 1, ..good }, names, (0x4180, 0)),
        (Connect { sqsize: 0, ..good }, names, (CONNECT_PARAMETERS, 44)),
        (Connect { sqsize: 64, ..good }, names, (CONNECT_PARAMETERS, 44)),
        (Connect { qid: 1, ..good }, names, (CONNECT_PARAMETERS, IN_DATA | 16)),
        (good, connect_data(&rig.subsystem, "a", 1), (CONNECT_PARAMETERS, IN_DATA | 16)),
        (good, connect_data(&nqn("x"), "a", ANY_CONTROLLER), (CONNECT_PARAMETERS, IN_DATA | 256)),
        (good, nameless, (CONNECT_PARAMETERS, IN_DATA | 512)),
        (good, names, (0, 1)),
    ] {
        rig.start(peer, connect.command(), data.as_bytes(), 1024);
        let (done, _) = rig.reply(peer).unwrap();
        assert_eq!((done.status_phase >> 1, done.result), expected, "{connect:?}");
    }
}

#[test]
fn a_drives_path_error_is_not_passed_off_as_ours() {
    let mut rig = Rig::open();
    let (_, io) = rig.host("a");
    // The three ANA errors, and a media error that points at the drive's log and retry delays.
    for (verdict, expected) in [(0x4301, 0x4006), (0x302, 6), (0x303, 6), (0x3a81, 0x281)] {
        rig.verdict = Status::from_bits(verdict);
        assert_eq!(bits(rig.read(io, 1, 4 << 20, 512)), expected);
        assert_eq!(bits(rig.simple(io, Command::new(io::FLUSH, 1))), expected);
    }
}
