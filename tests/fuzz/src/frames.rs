//! Ethernet frames at the per-core loop, while a host moves data: lost, forged within the host's
//! own connection, or made up, and always with good checksums.
//!
//! Loss alone costs no data. After anything, the connections and buffers come back, and a new host
//! is served.

use crate::host::{self, ask, connect};
use crate::script::{Step, join, steps};
use crate::world::{HOST, TARGET, World};
use gimbal_base::Span;
use gimbal_wire::{Command, io};
use smoltcp::wire::{Ipv4Packet, TcpPacket, TcpSeqNumber};
use std::{cell::RefCell, rc::Rc};
use zerocopy::IntoBytes;

const READ: u8 = 0;
const WRITE: u8 = 1;
const RUN: u8 = 2;
/// A step has a bit for each of the next frames to the target, and then to the host.
const LOSE: u8 = 3;
/// A step is a segment that differs from the host's last one: see [`forge`].
const FORGE: u8 = 4;
/// A step is a frame.
const FRAME: u8 = 5;
const SLEEP: u8 = 6;

const ETHERNET: usize = 14;
const IP_AND_TCP: [usize; 2] = [20, 20];
const LONGEST_FRAME: usize = 1514;
/// The bytes of a data PDU's header, and of a response.
const PDU: usize = 24;

/// An idle connection is looked at in only some sweeps, and this many are enough for several looks.
const SWEEPS: usize = 64;

#[derive(Default)]
struct Tap {
    losses: [u32; 2],
    last_segment: Vec<u8>,
}

/// Runs one input.
pub fn run(input: &[u8]) {
    let (mut scene, steps) = steps(input);
    let cores = scene.pick(&[1, 2]);
    let (mut world, tap) = (World::new(cores, cores, 1), Rc::new(RefCell::new(Tap::default())));
    world.wait(Span::from_millis(1));
    let (spare, watcher) = (world.spare(), tap.clone());
    world.weather = Box::new(move |to_host, frame| watcher.borrow_mut().passes(to_host, frame));
    let queues @ [_, io] = connect(&mut world, 0);
    let mut last = tap.borrow().last_segment.clone();
    let (mut owed, mut is_forged) = (0, false);
    for mut step in steps.take(24) {
        let action = step.byte() % 7;
        let blocks = u32::from(step.0.first().copied().unwrap_or(0));
        match action {
            READ | WRITE if !world.socket(io).may_send() => {}
            READ => {
                let len = 512 * (blocks as usize % 64 + 1);
                ask(&mut world, io, Command::blocks(io::READ, 1, 0, len as u32 / 512), &[], len);
                owed += PDU + len + PDU;
            }
            WRITE => {
                let data = vec![1; 512 * (blocks as usize % 16 + 1)];
                ask(&mut world, io, Command::blocks(io::WRITE, 1, 0, blocks % 16 + 1), &data, 0);
                owed += PDU;
            }
            RUN => (0..=blocks % 32).for_each(|_| world.step()),
            LOSE => tap.borrow_mut().losses = step.take::<[u16; 2]>().map(u32::from),
            FORGE => world.wire.to_target.push_back(forge(&last, step)),
            FRAME => world.wire.to_target.push_back(seal(step.0.into())),
            _ => world.now += Span::from_micros(250 * u64::from(blocks)),
        }
        is_forged |= matches!(action, FORGE | FRAME);
        last.clone_from(&tap.borrow().last_segment);
    }
    (0..8).for_each(|_| world.step());
    tap.borrow_mut().losses = [0; 2];
    // Time leaps, since a retransmission may have backed off for seconds.
    for pause in (0..400).map(|round| Span::from_micros(round * round / 4)) {
        let socket = world.socket(io);
        while let Ok(len @ 1..) = socket.recv(|bytes| (bytes.len(), bytes.len())) {
            owed = owed.saturating_sub(len);
        }
        if owed == 0 || is_forged {
            break;
        }
        world.now += pause;
        world.step();
    }
    assert!(owed == 0 || is_forged, "{owed} bytes of replies never came");

    // Whatever the resets do not reach is closed by its timeouts.
    queues.into_iter().for_each(|queue| world.socket(queue).abort());
    for sweep in 0..SWEEPS {
        (0..8).for_each(|_| world.step());
        if sweep > 0 && world.spare() == spare {
            break;
        }
        world.now += Span::from_secs(130);
    }
    assert_eq!(world.spare(), spare);
    let [_, io] = connect(&mut world, 0);
    host::run(&mut world, io, Command::blocks(io::READ, 1, 0, 1), &[], 512);
}

impl Tap {
    fn passes(&mut self, to_host: bool, frame: &[u8]) -> bool {
        let is_tcp = frame.len() >= 54 && frame[12..15] == [8, 0, 0x45] && frame[23] == 6;
        if is_tcp && to_host {
            assert!(seal(frame.into()) == frame, "the target sent a bad checksum");
        } else if is_tcp {
            self.last_segment = frame.into();
        }
        let losses = &mut self.losses[usize::from(to_host)];
        std::mem::replace(losses, *losses >> 1) & 1 == 0
    }
}

/// The step has how far the segment's start and acknowledgement lie from those that would follow
/// `last`, its flags and window, its count of selective acknowledgements and their edges from
/// there, its count of words of other options, those, and its data.
fn forge(last: &[u8], mut step: Step<'_>) -> Vec<u8> {
    let headers = ETHERNET + IP_AND_TCP[0] + IP_AND_TCP[1];
    let (mut frame, tcp_at) = (last[..headers].to_vec(), ETHERNET + IP_AND_TCP[0]);
    let model = TcpPacket::new_unchecked(&last[tcp_at..]);
    let data_len = last.len().saturating_sub(tcp_at + usize::from(model.header_len()));
    let start = model.seq_number().0.wrapping_add(data_len as i32).wrapping_add(step.take());
    let acknowledged = model.ack_number().0.wrapping_add(step.take());
    let (flags, window) = (step.byte(), step.take());
    let blocks = step.byte() % 5;
    if blocks != 0 {
        frame.extend([1, 1, 5, 2 + 8 * blocks]);
    }
    for _ in 0..2 * blocks {
        frame.extend(acknowledged.wrapping_add(step.take()).to_be_bytes());
    }
    for _ in 0..usize::from(step.byte() % 11).min((headers + 40 - frame.len()) / 4) {
        frame.extend(step.take::<[u8; 4]>());
    }
    let header_len = (frame.len() - tcp_at) as u8;
    frame.extend(&step.0[..step.0.len().min(LONGEST_FRAME - frame.len())]);

    let packet_len = (frame.len() - ETHERNET) as u16;
    Ipv4Packet::new_unchecked(&mut frame[ETHERNET..]).set_total_len(packet_len);
    frame[tcp_at + 13] = flags;
    let mut segment = TcpPacket::new_unchecked(&mut frame[tcp_at..]);
    segment.set_seq_number(TcpSeqNumber(start));
    segment.set_ack_number(TcpSeqNumber(acknowledged));
    segment.set_window_len(window);
    segment.set_header_len(header_len);
    seal(frame)
}

/// Puts the checksums of an IP packet and its segment right, as far as the frame holds them.
fn seal(mut frame: Vec<u8>) -> Vec<u8> {
    frame.truncate(LONGEST_FRAME);
    if let Some(([.., 8, 0], packet)) = frame.split_first_chunk_mut::<ETHERNET>()
        && let Ok(mut ip) = Ipv4Packet::new_checked(packet)
    {
        ip.fill_checksum();
        let (from, to, is_tcp) = (ip.src_addr().into(), ip.dst_addr().into(), ip.as_ref()[9] == 6);
        if is_tcp && let Ok(mut segment) = TcpPacket::new_checked(ip.payload_mut()) {
            segment.fill_checksum(&from, &to);
        }
    }
    frame
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let [fin, syn, reset, ack] = [0x11, 0x02, 0x04, 0x10];
    let forged = |start: i32, flags, window: u16, edges: &[i32], data: &[u8]| {
        let (place, blocks) = ([start, 0], [edges.len() as u8 / 2]);
        [
            &[FORGE],
            place.as_bytes(),
            &[flags],
            window.as_bytes(),
            &blocks,
            edges.as_bytes(),
            &[0],
            data,
        ]
        .concat()
    };
    let frame = |kind: [u8; 2], parts: &[&[u8]]| {
        [&[FRAME][..], &[2; 6], &[6; 6], &kind, &parts.concat()].concat()
    };
    let (host, target) = (HOST.octets(), TARGET.octets());
    let packet = |protocol, payload: &[u8]| {
        let header = [0x45, 0, 0, 20 + payload.len() as u8, 0, 0, 0x40, 0, 64, protocol, 0, 0];
        frame([8, 0], &[&header, &host, &target, payload])
    };
    let opening = |port: u16| {
        let rest = [0, 0, 0, 1, 0, 0, 0, 0, 0x80, syn, 9, 0, 0, 0, 0, 0];
        let options = [2, 4, 5, 180, 1, 3, 3, 7, 1, 1, 4, 2];
        packet(6, &[&[9, 9][..], &port.to_be_bytes(), &rest, &options].concat())
    };
    let (read, write, run) = (vec![READ, 63], vec![WRITE, 15], vec![RUN, 3]);
    let scripts = [
        vec![
            vec![LOSE, 0, 0, 0x12, 1],
            read.clone(),
            read.clone(),
            vec![RUN, 31],
            vec![SLEEP, 255],
        ],
        vec![vec![LOSE, 5, 1, 0, 0], write.clone(), write, run.clone(), vec![READ, 0]],
        vec![
            read.clone(),
            run.clone(),
            forged(0, ack, 999, &[1460, 4380, 5840, 7300], &[]),
            run.clone(),
        ],
        vec![read, run.clone(), forged(0, ack, 0, &[], &[]), vec![SLEEP, 255], run.clone()],
        vec![
            forged(0, ack, 999, &[], &[4, 0, 72, 0]),
            forged(4, ack, 999, &[], &[72, 0, 0, 0]),
            run.clone(),
        ],
        vec![
            forged(900, ack, 999, &[], &[1; 9]),
            forged(0, fin, 999, &[], &[]),
            forged(1, reset, 0, &[], &[]),
        ],
        vec![
            opening(4420),
            opening(8009),
            opening(9100),
            opening(1),
            run.clone(),
            forged(1, ack, 999, &[], b"GET"),
        ],
        vec![frame([8, 6], &[&[0, 1, 8, 0, 6, 4, 0, 1], &[6; 6], &host, &[0; 6], &target]), run],
        vec![packet(1, &[8, 0, 0xf7, 0xff, 0, 0, 0, 0]), packet(17, &[0, 67, 0, 68, 0, 8, 0, 0])],
    ];
    scripts.iter().flat_map(|steps| [0, 1].map(|scene| join(&[scene], steps))).collect()
}
