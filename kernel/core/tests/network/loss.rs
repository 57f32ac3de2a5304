//! Frames that are lost, damaged, late or doubled, and windows that close.

use crate::devices::Card;
use crate::host::{answer, ask, connect, exercise, run};
use crate::over_bnxt;
use crate::world::World;
use gimbal_base::Span;
use gimbal_wire::{Command, io};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use smoltcp::iface::SocketHandle;
use smoltcp::time::Duration;
use smoltcp::wire::{Ipv4Packet, TcpPacket, TcpSeqNumber};
use std::{cell::Cell, rc::Rc};

const IP_AT: usize = 14;
const TCP_AT: usize = IP_AT + 20;
const DATA_AT: usize = TCP_AT + 20;

fn tcp(frame: &[u8]) -> Option<TcpPacket<&[u8]>> {
    (frame[12..IP_AT] == [8, 0]).then(|| TcpPacket::new_checked(&frame[TCP_AT..]).unwrap())
}

fn read(blocks: u32) -> Command {
    Command::blocks(io::READ, 1, 0, blocks as _)
}

/// A queue whose congestion window has opened, and that has then gone quiet.
fn warm_queue(world: &mut World) -> SocketHandle {
    let [_, queue] = connect(world, 0);
    exercise(world, &[queue], &mut SmallRng::seed_from_u64(1));
    world.wait(Span::from_millis(100));
    queue
}

/// How long a read takes if those of its reply's frames are lost, each once.
fn read_losing(blocks: u32, lost: &'static [usize], names_duplicates: bool) -> Span {
    let mut world = World::new(1, 1, 1);
    let queue = warm_queue(&mut world);
    // Linux's 40 ms, on the host's fast clock.
    world.socket(queue).set_ack_delay(Some(Duration::from_millis(400)));
    let (mut frames, mut probe) = (0.., None);
    world.weather = Box::new(move |to_host, frame| {
        match tcp(frame).map(|tcp| (to_host, tcp.payload().len(), tcp.seq_number())) {
            Some((true, 1, byte)) => probe = Some(byte).filter(|_| names_duplicates),
            Some((true, 2.., _)) => return !lost.contains(&frames.next().unwrap()),
            Some((false, 0, _)) => probe.take().into_iter().for_each(|byte| name(byte, frame)),
            _ => {}
        }
        true
    });
    let start = world.now;
    run(&mut world, queue, read(blocks), &[], 512 * blocks as usize);
    world.now - start
}

/// Puts `byte` first in the selective acknowledgement of a bare one, as Linux would.
fn name(byte: TcpSeqNumber, frame: &mut Vec<u8>) {
    let blocks = tcp(frame).unwrap().selective_ack_ranges().unwrap();
    let edges = [byte.0 as u32, (byte + 1).0 as u32].into_iter();
    let edges = edges.chain(blocks.into_iter().flatten().flat_map(<[u32; 2]>::from));
    let edges: Vec<u8> = edges.flat_map(u32::to_be_bytes).collect();
    frame.splice(DATA_AT.., [1, 1, 5, 2 + edges.len() as u8].into_iter().chain(edges));
    let len = frame.len();
    let mut ip = Ipv4Packet::new_unchecked(&mut frame[IP_AT..]);
    ip.set_total_len((len - IP_AT) as u16);
    ip.fill_checksum();
    let (from, to) = (ip.src_addr().into(), ip.dst_addr().into());
    let mut tcp = TcpPacket::new_unchecked(ip.payload_mut());
    tcp.set_header_len((len - TCP_AT) as u8);
    tcp.fill_checksum(&from, &to);
}

#[test]
fn whichever_segment_of_a_reply_is_lost_it_costs_under_100_ms() {
    for lost in [&[0], &[1], &[2]] {
        let [linux, other] = [true, false].map(|names| read_losing(8, lost, names).millis());
        assert!(linux < 25 && other < 75, "{lost:?}: {linux} and {other} ms");
    }
}

#[test]
fn several_segments_lost_from_one_window_go_again_without_a_timeout() {
    let took = read_losing(256, &[3, 4, 11, 20], false);
    assert!(took < Span::from_millis(10), "{took:?}");
}

#[test]
fn a_host_that_delays_its_acknowledgement_is_not_sent_the_reply_again() {
    let mut world = World::new(1, 1, 1);
    let queue = warm_queue(&mut world);
    world.socket(queue).set_ack_delay(Some(Duration::from_secs(2)));
    let replies = Rc::new(Cell::new(0));
    let count = replies.clone();
    world.weather = Box::new(move |to_host, frame| {
        count.update(|count| count + usize::from(to_host && frame.len() > 512));
        true
    });
    run(&mut world, queue, read(1), &[], 512);
    world.wait(Span::from_millis(300));
    assert_eq!(replies.get(), 1);
}

/// Exercises two drives while frames are lost, damaged, repeated and overtaken.
fn serve_in_a_storm(world: &mut World<impl Card>, seed: u64) {
    let mut rng = SmallRng::seed_from_u64(seed);
    let queues = [0, 1].map(|drive| connect(world, drive)[1]);
    let mut weather = SmallRng::from_rng(&mut rng);
    let mut held: [Option<Vec<u8>>; 2] = Default::default();
    world.weather = Box::new(move |to_host, frame| {
        if weather.random_ratio(1, 100) {
            let at = weather.random_range(IP_AT..frame.len());
            frame[at] ^= 0x10;
        }
        // A frame that is held goes in place of a later one, and may also have gone in its turn.
        if weather.random_ratio(1, 20) {
            match held[usize::from(to_host)].replace(frame.clone()) {
                Some(earlier) => *frame = earlier,
                None => return weather.random(),
            }
            held[usize::from(to_host)].take_if(|_| weather.random());
        }
        !weather.random_ratio(1, 50)
    });
    exercise(world, &queues, &mut rng);
}

#[test]
fn lost_damaged_repeated_and_late_frames_cost_time_but_no_data() {
    (0..8).for_each(|seed| serve_in_a_storm(&mut World::new(2, 1, 2), seed));
    serve_in_a_storm(&mut over_bnxt(Default::default(), 1500, 2, 2), 0);
}

/// Loses the first frame in which one side opens a window that it had closed, and counts it.
fn lose_the_window_update(world: &mut World, of_target: bool) -> Rc<Cell<u32>> {
    let (lost, mut closed) = (Rc::new(Cell::new(0)), false);
    let count = lost.clone();
    world.weather = Box::new(move |to_host, frame| {
        let Some(tcp) = tcp(frame).filter(|_| to_host == of_target) else { return true };
        let opens = std::mem::replace(&mut closed, tcp.window_len() == 0) && !closed;
        let loses = opens && count.get() == 0;
        count.update(|count| count + u32::from(loses));
        !loses
    });
    lost
}

#[test]
fn replies_resume_when_a_host_opens_its_window_even_if_the_news_is_lost() {
    let mut world = World::new(1, 1, 1);
    let queue = warm_queue(&mut world);
    let (_, data) = run(&mut world, queue, read(256), &[], 128 << 10);
    let lost = lose_the_window_update(&mut world, false);
    (0..8).for_each(|_| ask(&mut world, queue, read(256), &[], 128 << 10));
    world.wait(Span::from_secs(1));
    assert!((0..8).all(|_| answer(&mut world, queue, 128 << 10).1 == data));
    assert_eq!(lost.get(), 1);
}

#[test]
fn commands_resume_when_the_target_opens_its_window_even_if_the_news_is_lost() {
    let mut world = World::roomy();
    let queues = [(); 4].map(|()| connect(&mut world, 0)[1]);
    let lost = lose_the_window_update(&mut world, true);
    world.drives_held.set(true);
    // Writes take the tenant's buffers, and then fill the last queue's ring to its last byte.
    let mut asked = Vec::new();
    for queue in queues.into_iter().flat_map(|queue| [queue; 250]) {
        let fill = [asked.len() as u8; 8192];
        ask(&mut world, queue, Command::blocks(io::WRITE, 1, 0, 16), &fill, 0);
        asked.push(queue);
        world.wait(Span::from_millis(1));
        if world.socket(queue).send_queue() > 100_000 {
            break;
        }
    }
    world.drives_held.set(false);
    asked.iter().for_each(|&queue| drop(answer(&mut world, queue, 0)));
    assert_eq!(lost.get(), 1);
    let last = [(asked.len() - 1) as u8; 8192];
    assert_eq!(run(&mut world, queues[0], read(16), &[], 8192).1, last);
}
