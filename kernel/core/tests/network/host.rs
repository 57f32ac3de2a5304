//! The little that a host must say to move data.

use crate::devices::Card;
use crate::world::World;
use gimbal_kernel::drive_port;
use gimbal_wire::fabrics::{self, ANY_CONTROLLER, Connect, ConnectData, Property};
use gimbal_wire::tcp::{CommandCapsule, Framing, Initialize, ResponseCapsule, kind};
use gimbal_wire::{Command, Sgl, io, register, text};
use rand::{Rng, rngs::SmallRng};
use smoltcp::iface::SocketHandle;
use zerocopy::{FromBytes, IntoBytes};

const PLAIN: Framing = Framing { digests: 0, alignment: 0 };

pub fn ask(
    world: &mut World<impl Card>,
    queue: SocketHandle,
    mut command: Command,
    data: &[u8],
    len: usize,
) {
    command.set_sgl(
        if data.is_empty() { Sgl::TRANSPORT } else { Sgl::IN_CAPSULE },
        len.max(data.len()) as u32,
    );
    let capsule =
        CommandCapsule { header: PLAIN.header(kind::COMMAND, 0, data.len() as u32), command };
    world.send(queue, &[capsule.as_bytes(), data].concat());
}

pub fn answer(world: &mut World<impl Card>, queue: SocketHandle, len: usize) -> (u64, Vec<u8>) {
    let data = if len == 0 { Vec::new() } else { world.receive(queue, 24 + len).split_off(24) };
    let completion =
        ResponseCapsule::read_from_bytes(&world.receive(queue, 24)).unwrap().completion;
    assert!(completion.status().is_ok(), "{}", completion.status());
    (completion.result, data)
}

pub fn run(
    world: &mut World<impl Card>,
    queue: SocketHandle,
    command: Command,
    data: &[u8],
    len: usize,
) -> (u64, Vec<u8>) {
    ask(world, queue, command, data, len);
    answer(world, queue, len)
}

/// The admin and IO queue of a new controller.
pub fn connect(world: &mut World<impl Card>, drive: usize) -> [SocketHandle; 2] {
    let mut cntlid = ANY_CONTROLLER;
    [0, 1].map(|qid| {
        let queue = world.dial(drive_port(drive));
        let mut hello = Initialize::default();
        hello.header = PLAIN.header(kind::IC_REQ, 0, 0);
        world.send(queue, hello.as_bytes());
        assert_eq!(world.receive(queue, 128)[0], kind::IC_RESP);
        let mut data = ConnectData::default();
        (data.cntlid, data.subnqn, data.hostnqn) =
            (cntlid, world.subsystems[drive].to_field(), text::padded(b"nqn.host", 0));
        cntlid = run(
            world,
            queue,
            Connect { qid, sqsize: [31, 255][usize::from(qid)], ..Connect::default() }.command(),
            data.as_bytes(),
            0,
        )
        .0 as u16;
        if qid == 0 {
            let enable = Property { offset: register::offset::CC, wide: false, value: 0x46_0001 };
            run(world, queue, enable.command(fabrics::PROPERTY_SET), &[], 0);
        }
        queue
    })
}

/// Writes 128 KiB to each queue and reads it back several times over, all queues at once.
pub fn exercise(world: &mut World<impl Card>, queues: &[SocketHandle], rng: &mut SmallRng) {
    let data: Vec<Vec<u8>> =
        queues.iter().map(|_| (0..128 << 10).map(|_| rng.random()).collect()).collect();
    for (&queue, data) in queues.iter().zip(&data) {
        for (at, part) in data.chunks(8192).enumerate() {
            ask(world, queue, Command::blocks(io::WRITE, 1, 16 * at as u64, 16), part, 0);
        }
    }
    for &queue in queues {
        (0..16).for_each(|_| drop(answer(world, queue, 0)));
        (0..4)
            .for_each(|_| ask(world, queue, Command::blocks(io::READ, 1, 0, 256), &[], 128 << 10));
    }
    for (&queue, data) in queues.iter().zip(&data) {
        assert!((0..4).all(|_| answer(world, queue, 128 << 10).1 == *data));
    }
}
