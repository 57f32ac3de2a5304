//! The per-core loop with its TCP stack, against a host on a simulated wire.

mod addresses;
mod bnxt;
mod devices;
#[path = "../../../../drivers/tests/devices/fake/mod.rs"]
#[expect(unused, reason = "of the drivers' models, only the NIC is used here")]
mod fake;
mod host;
mod loss;
mod world;

use bnxt::Bnxt;
use devices::Card;
use gimbal_base::Span;
use gimbal_kernel::Event;
use gimbal_wire::{Command, io, tcp::kind};
use host::{answer, ask, connect, exercise, run};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use smoltcp::socket::tcp::State;
use std::{cell::RefCell, rc::Rc};
use world::World;

/// Exercises every drive, hangs up, and expects everything to be given back.
fn serve_all(world: &mut World<impl Card>) {
    let spare = world.spare();
    let hosts: Vec<_> = (0..world.subsystems.len()).map(|drive| connect(world, drive)).collect();
    let (start, io): (_, Vec<_>) = (world.now, hosts.iter().map(|[_, io]| *io).collect());
    exercise(world, &io, &mut SmallRng::seed_from_u64(1));
    assert!(world.now - start < Span::from_millis(500), "something waited for the sweep");
    hosts.iter().for_each(|&[admin, _]| world.socket(admin).close());
    world.until(|world| io.iter().all(|&queue| !world.socket(queue).may_recv()));
    world.until(|world| world.spare() == spare);
}

fn over_bnxt(model: fake::bnxt::Card, mtu: u16, cores: usize, drives: usize) -> World<Bnxt> {
    World::over(Bnxt { model: Rc::new(model.into()), mtu, drives }, cores, drives)
}

#[test]
fn io_reaches_every_drive_whichever_core_its_frames_arrive_on() {
    for (cores, queues, drives) in [(1, 1, 2), (4, 1, 3), (3, 3, 2), (3, 2, 3)] {
        serve_all(&mut World::new(cores, queues, drives));
    }
}

#[test]
fn io_crosses_a_bnxt_card_with_its_offloads_however_it_steers() {
    for (mtu, queues, reverses_key) in [(1500, 3, false), (9000, 3, true), (9000, 1, false)] {
        let mut model = fake::bnxt::Card::default();
        (model.firmware.grants, model.reverses_key) = (queues, reverses_key);
        let mut world = over_bnxt(model, mtu, 3, 3);
        let longest = Rc::new(RefCell::new([0; 2]));
        let seen = longest.clone();
        world.weather = Box::new(move |to_host, frame| {
            let longest = &mut seen.borrow_mut()[usize::from(to_host)];
            *longest = frame.len().max(*longest);
            true
        });
        serve_all(&mut world);
        let model = world.card.model.borrow();
        assert!(model.segmented > 0 && model.verified > 0);
        assert_eq!(*longest.borrow(), [14 + usize::from(mtu); 2]);
    }
}

#[test]
fn a_lost_link_is_reported_and_io_goes_on_when_it_returns() {
    let mut world = over_bnxt(Default::default(), 1500, 2, 2);
    let [_, queue] = connect(&mut world, 1);
    let (_, before) = run(&mut world, queue, Command::blocks(io::READ, 1, 0, 256), &[], 128 << 10);
    ask(&mut world, queue, Command::blocks(io::READ, 1, 0, 256), &[], 128 << 10);
    world.until(|world| world.socket(queue).can_recv());
    for up in [false, true] {
        assert!(world.socket(queue).recv_queue() < 128 << 10);
        world.card.model.borrow_mut().set_link(up);
        world.until(|world| world.platform.events.borrow().last() == Some(&Event::Link(up)));
    }
    assert_eq!(answer(&mut world, queue, 128 << 10).1, before);
    exercise(&mut world, &[queue], &mut SmallRng::seed_from_u64(1));
}

#[test]
fn idle_cores_sleep() {
    let mut world = World::new(2, 1, 2);
    connect(&mut world, 1);
    world.wait(Span::from_secs(1));
    let before = world.passes;
    world.wait(Span::from_secs(2));
    assert!(world.passes - before <= 12, "{} passes", world.passes - before);
}

#[test]
fn a_burst_of_connections_is_taken_up_to_the_limit_and_reset_past_it() {
    let mut world = World::new(1, 1, 1);
    let sockets: Vec<_> = (0..world.connections + 3).map(|_| world.dial(4420)).collect();
    let closed_port = world.dial(4421);
    world.wait(Span::from_millis(1100));
    let open = sockets
        .iter()
        .filter(|&&socket| world.socket(socket).state() == State::Established)
        .count();
    assert_eq!(open, world.connections);
    assert_eq!(
        [closed_port, sockets[sockets.len() - 1]].map(|socket| world.socket(socket).state()),
        [State::Closed; 2]
    );
    assert!(world.platform.events.borrow().contains(&Event::PortFull(4420)));
    sockets.iter().for_each(|&socket| world.socket(socket).abort());
    world.wait(Span::from_millis(20));
    connect(&mut world, 0);
}

#[test]
fn a_broken_stream_gets_its_termination_request_and_then_a_close() {
    let mut world = World::new(1, 1, 1);
    let queue = world.dial(8009);
    world.send(queue, b"GET / HTTP/1.1\r\n\r\n");
    assert_eq!(world.receive(queue, 1000)[0], kind::C2H_TERM);
    assert!(
        world.platform.events.borrow().iter().any(|event| matches!(event, Event::Violation(..)))
    );
}

#[test]
fn metrics_are_served_again_and_again() {
    let mut world = World::new(2, 1, 2);
    for _ in 0..6 {
        let scrape = world.dial(9100);
        world.send(scrape, b"GET /metrics HTTP/1.1\r\nHost: box\r\n\r\n");
        let page = String::from_utf8(world.receive(scrape, 1 << 20)).unwrap();
        assert!(page.starts_with("HTTP/1.1 200") && page.contains("drive=\"1\""), "{page}");
        world.socket(scrape).close();
    }
}

#[test]
fn mangled_frames_with_good_checksums_never_panic() {
    use smoltcp::wire::{Ipv4Packet, TcpPacket};
    let (mut world, mut rng) = (World::new(2, 1, 1), SmallRng::seed_from_u64(7));
    for _ in 0..30 {
        let seen = Rc::new(RefCell::new(Vec::new()));
        let record = seen.clone();
        world.weather = Box::new(move |to_host, frame| {
            to_host || (record.borrow_mut().push(frame.clone()), true).1
        });
        let queues = connect(&mut world, 0);
        ask(&mut world, queues[1], Command::blocks(io::READ, 1, 0, 256), &[], 128 << 10);
        world.wait(Span::from_millis(2));
        world.weather = Box::new(|_, _| true);
        for _ in 0..300 {
            let mut frame = seen.borrow()[rng.random_range(0..seen.borrow().len())].clone();
            for _ in 0..rng.random_range(1..3) {
                let at = rng.random_range(12..frame.len().min(60));
                frame[at] = if rng.random() {
                    rng.random()
                } else {
                    frame[at] ^ 1 << rng.random_range(0..8)
                };
            }
            if let Ok(mut ip) = Ipv4Packet::new_checked(&mut frame[14..]) {
                ip.fill_checksum();
                let (from, to) = (ip.src_addr().into(), ip.dst_addr().into());
                let _ = TcpPacket::new_checked(ip.payload_mut())
                    .map(|mut tcp| tcp.fill_checksum(&from, &to));
            }
            frame.truncate(if rng.random_ratio(1, 20) {
                rng.random_range(0..frame.len())
            } else {
                usize::MAX
            });
            world.wire.to_target.push_back(frame);
            world.step();
        }
        queues.iter().for_each(|&queue| world.socket(queue).abort());
        // Whatever the mangled frames opened is closed by its timeouts.
        world.now += Span::from_secs(130);
        world.wait(Span::from_millis(50));
    }
    let [_, queue] = connect(&mut world, 0);
    exercise(&mut world, &[queue], &mut rng);
}
