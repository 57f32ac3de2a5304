//! The initiator against scripted targets on loopback.

use std::io::Write;
use std::net::TcpListener;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use gimbal_fake_target::{DISK_BYTES, Script, Target, subsystem};
use gimbal_initiator::{
    Controller, Error, LatencyHint, Limits, Namespace, Options, Reply, Request, discover,
};
use gimbal_wire::tcp::kind;
use gimbal_wire::{Command, Status, admin, io};
use rand::{Rng, SeedableRng, rngs::SmallRng};

type Rewrite = fn(&mut Vec<u8>);

const SLOW: Duration = Duration::from_millis(20);

fn options() -> Options {
    Options::new("nqn.2027-01.example:test".parse().unwrap())
}

fn impatient() -> Options {
    Options { timeout: Duration::from_secs(2), ..options() }
}

fn with_digests() -> Options {
    Options { header_digest: true, data_digest: true, ..options() }
}

fn attach(target: &Target, options: &Options) -> (Controller, Namespace) {
    let mut controller = Controller::connect(target.address(), &subsystem(0), options).unwrap();
    let namespace = controller.namespaces().unwrap()[0];
    (controller, namespace)
}

/// A target that rewrites its answers to commands with this opcode on IO queues.
fn tampering(opcode: u8, tamper: Rewrite) -> Target {
    let tamper = move |qid, command: &Command, bytes: &mut Vec<u8>| {
        if qid != 0 && command.opcode == opcode {
            tamper(bytes);
        }
    };
    Target::start(Script { tamper: Box::new(tamper), ..Script::default() })
}

fn read_request(namespace: &Namespace, block: u64) -> Request {
    Request::read(namespace, block * 512, vec![0; 512]).unwrap().tag(block)
}

fn collect(controller: &mut Controller, count: usize) -> Vec<Reply> {
    let mut replies = Vec::new();
    while replies.len() < count {
        controller.poll(Duration::from_secs(1), &mut replies).unwrap();
    }
    replies
}

fn round_trip(target: &Target, options: &Options, sizes: &[usize]) {
    let (mut controller, namespace) = attach(target, options);
    for &len in sizes {
        let mut data = vec![0; len];
        SmallRng::seed_from_u64(len as u64).fill(&mut data[..]);
        controller.write(&namespace, 1536, &data).unwrap();
        assert!(target.state().disk[1536..][..len] == data, "written, {len} bytes");
        assert!(controller.read(&namespace, 1536, len).unwrap() == data, "read, {len} bytes");
    }
    controller.flush(&namespace).unwrap();
    controller.disconnect().unwrap();
}

#[test]
fn data_survives_every_size_digest_and_way_of_ending() {
    for bits in 0..8 {
        let [header_digest, data_digest, flow_control] = [1, 2, 4].map(|bit| bits & bit != 0);
        let target = Target::start(Script { alignment: bits * 4 + 3, ..Script::default() });
        let options = Options { header_digest, data_digest, flow_control, ..options() };
        round_trip(&target, &options, &[512, 4096, 4608, 128 << 10, (256 << 10) + 512]);
    }
}

#[test]
fn answers_may_arrive_in_any_pieces() {
    for segment_bytes in [1, 7] {
        let target = Target::start(Script { segment_bytes, burst_bytes: 512, ..Script::default() });
        round_trip(&target, &with_digests(), &[512, 4608]);
    }
}

#[test]
fn the_targets_limits_are_kept() {
    let script = Script { mdts: 1, capsule_bytes: 0, queues: 2, depth: 3, ..Script::default() };
    let target = Target::start(Script { latency: SLOW, ..script });
    let (mut controller, namespace) = attach(&target, &Options { queues: 8, ..options() });
    let granted = Limits { queues: 2, depth: 3, transfer_bytes: 8192, capsule_bytes: 0 };
    assert_eq!(controller.limits(), granted);
    assert_eq!(namespace, Namespace { id: 1, block_bytes: 512, bytes: DISK_BYTES as u64 });

    let write = Request::write(&namespace, 0, vec![9; 20 * 8192]).unwrap();
    controller.submit(write.durable().priority(LatencyHint::Low));
    assert!(collect(&mut controller, 1)[0].status().is_ok());
    let pieces = target.ios();
    assert_eq!(pieces.len(), 20);
    assert!(pieces.iter().all(|c| c.cdw12 & io::FUA != 0 && c.latency_hint() == LatencyHint::Low));
    assert!(target.state().peak_in_flight <= 6);
}

#[test]
fn one_thread_drives_64_queues() {
    let target = Target::start(Script::default());
    target.state().disk.chunks_mut(512).zip(0_u32..).for_each(|(block, n)| block.fill(n as u8));
    let (mut controller, namespace) = attach(&target, &Options { queues: 64, ..options() });
    (0..2048).for_each(|block| controller.submit(read_request(&namespace, block)));
    let mut replies = collect(&mut controller, 2048);
    replies.sort_by_key(|reply| reply.tag);
    assert!(replies.iter().zip(0..).all(|(r, tag)| r.tag == tag && r.data == [tag as u8; 512]));
    assert_eq!(target.state().commands.iter().filter(|(qid, ..)| *qid == 64).count(), 32);
}

/// A target that gives `credit` with a flush and never answers a read.
fn stalled(credit: u16) -> Target {
    let tamper = |qid, command: &Command, bytes: &mut Vec<u8>| {
        if qid != 0 && command.opcode == io::READ {
            bytes.clear();
        }
    };
    Target::start(Script { credit, tamper: Box::new(tamper), ..Script::default() })
}

/// How many of twelve reads are sent once the credit is known.
fn window((controller, namespace): &mut (Controller, Namespace)) -> u32 {
    controller.flush(namespace).unwrap();
    (0..12).for_each(|block| controller.submit(read_request(namespace, block)));
    controller.poll(Duration::ZERO, &mut Vec::new()).unwrap();
    controller.in_flight()
}

#[test]
fn the_credit_is_a_window_over_all_queues() {
    for (credit, obey_credits, expected) in
        [(3, true, 3), (99, true, 8), (3, false, 8), (0, true, 8)]
    {
        let target = stalled(credit);
        let mut host = attach(&target, &Options { queues: 4, depth: 2, obey_credits, ..options() });
        assert_eq!(window(&mut host), expected);
        assert_eq!(host.0.credit().unwrap_or(0), credit);
    }
}

#[test]
fn controllers_of_one_tenant_share_its_credit() {
    let target = stalled(4);
    let [mut first, mut second] = [(); 2].map(|()| attach(&target, &options()));
    second.0.share_credit_with(&first.0);
    assert_eq!([window(&mut first), window(&mut second)], [4, 1]);
    drop(first);
    second.0.poll(Duration::ZERO, &mut Vec::new()).unwrap();
    assert_eq!(second.0.in_flight(), 4);
}

#[test]
fn latency_includes_the_wait_for_credit() {
    let target = Target::start(Script { credit: 3, latency: SLOW, ..Script::default() });
    let (mut controller, namespace) = attach(&target, &Options { queues: 4, ..options() });
    controller.flush(&namespace).unwrap();
    (0..12).for_each(|block| controller.submit(read_request(&namespace, block)));
    let slowest = collect(&mut controller, 12).iter().map(|reply| reply.latency).max();
    assert!(slowest >= Some(SLOW * 4) && target.state().peak_in_flight <= 3);
}

#[test]
fn urgent_requests_leave_first() {
    let target = Target::start(Script::default());
    let (mut controller, namespace) = attach(&target, &options());
    for (block, hint) in (0..).zip([LatencyHint::Idle, LatencyHint::Normal, LatencyHint::Low]) {
        controller.submit(read_request(&namespace, block).priority(hint));
    }
    collect(&mut controller, 3);
    let seen: Vec<_> = target.ios().iter().map(|c| (c.lba(), c.cdw13)).collect();
    assert_eq!(seen, [(2, 0x30), (1, 0x20), (0, 0x10)]);
}

#[test]
fn an_idle_controller_sends_keep_alives() {
    let target = Target::start(Script::default());
    let (mut controller, _) = attach(&target, &Options { keep_alive: SLOW, ..options() });
    let sent =
        || target.state().commands.iter().filter(|c| c.2.opcode == admin::KEEP_ALIVE).count();
    let start = Instant::now();
    while sent() < 3 {
        controller.poll(SLOW, &mut Vec::new()).unwrap();
        assert!(start.elapsed() < Duration::from_secs(20));
    }
}

#[test]
fn discovery_lists_every_subsystem() {
    for subsystems in [0, 9] {
        let target = Target::start(Script { subsystems, ..Script::default() });
        let found = discover(target.address(), &options()).unwrap();
        let found: Vec<_> = found.into_iter().map(|entry| (entry.nqn, entry.address)).collect();
        let expected: Vec<_> = (0..subsystems).map(|n| (subsystem(n), target.address())).collect();
        assert_eq!(found, expected);
    }
}

#[test]
fn a_bad_discovery_log_is_an_error() {
    // The log's header starts at byte 24 of its PDU, with the generation and then the count.
    type Damage = fn(u16, &mut [u8]);
    let cases: [(Damage, _); 3] = [
        (|_, pdu| pdu[39] = 0xff, "impossible size"),
        (|cid, pdu| pdu[24..26].copy_from_slice(&cid.to_le_bytes()), "keeps changing"),
        (|_, pdu| pdu[24 + 256] = 0x1b, "bad name"),
    ];
    for (damage, expected) in cases {
        let tamper = move |_, command: &Command, bytes: &mut Vec<u8>| {
            if command.opcode == admin::GET_LOG_PAGE {
                damage(command.cid, bytes);
            }
        };
        let target = Target::start(Script { tamper: Box::new(tamper), ..Script::default() });
        let error = discover(target.address(), &options()).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_refused_command_leaves_the_controller_usable() {
    let target = Target::start(Script::default());
    let (mut controller, namespace) = attach(&target, &options());
    for (offset, len) in [(1, 512), (0, 0), (0, 500), (namespace.bytes, 512), (u64::MAX - 511, 512)]
    {
        assert!(matches!(controller.read(&namespace, offset, len), Err(Error::Request(_))));
    }
    // Only the second piece of this one lies past the end.
    let larger = Namespace { bytes: u64::MAX, ..namespace };
    let error = controller.read(&larger, namespace.bytes - (128 << 10), 256 << 10).unwrap_err();
    assert!(matches!(error, Error::Refused { status: Status::LBA_OUT_OF_RANGE, .. }));
    let reply = controller.admin_command(Command::new(0xc0, 0), Vec::new()).unwrap();
    assert_eq!(reply.status(), Status::INVALID_OPCODE);
    assert_eq!(controller.read(&namespace, 0, 512).unwrap(), [0; 512]);
}

#[test]
fn digests_catch_damage() {
    let target = tampering(io::READ, |pdu| pdu[100] ^= 1);
    let (mut controller, namespace) = attach(&target, &with_digests());
    let error = controller.read(&namespace, 0, 512).unwrap_err();
    assert!(matches!(error, Error::Refused { status: Status::TRANSIENT_TRANSPORT, .. }));
    controller.flush(&namespace).unwrap();

    let target = tampering(io::READ, |pdu| pdu[20] ^= 1);
    let (mut controller, namespace) = attach(&target, &with_digests());
    assert!(controller.read(&namespace, 0, 512).unwrap_err().to_string().contains("header digest"));
}

#[test]
fn a_broken_target_fails_the_controller_for_good() {
    let cases: [(u8, Rewrite, _); 12] = [
        (io::READ, |pdu| pdu[0] = 0x55, "invalid header field (0x0)"),
        (io::READ, |pdu| pdu[1] = 8, "invalid header field (0x1)"),
        (io::READ, |pdu| pdu[7] = 0xff, "invalid header field (0x10)"),
        (io::READ, |pdu| pdu[9] ^= 0x10, "invalid header field (0x8)"),
        (io::READ, |pdu| pdu[12] = 4, "out of range"),
        (io::READ, |pdu| pdu[19] = 0xff, "out of range"),
        (io::READ, |pdu| drop(pdu.drain(..pdu.len() - 24)), "out of sequence"),
        (io::READ, |pdu| pdu[0] = kind::C2H_TERM, "fatal error"),
        (io::READ, |pdu| pdu.truncate(100), "did not answer"),
        (io::WRITE, |r2t| r2t[19] = 1, "out of range"),
        (io::WRITE, |r2t| r2t[16..20].fill(0), "invalid header field (0x10)"),
        (io::WRITE, |r2t| r2t.extend_from_within(..), "out of range"),
    ];
    for (opcode, tamper, expected) in cases {
        let target = tampering(opcode, tamper);
        let (mut controller, namespace) = attach(&target, &impatient());
        let request = if opcode == io::READ { Request::read } else { Request::write };
        controller.submit(request(&namespace, 0, vec![0; 8192]).unwrap());
        let error = controller.poll(Duration::from_secs(20), &mut Vec::new()).unwrap_err();
        assert!(error.to_string().contains(expected), "wanted {expected:?}, got {error}");
        assert_eq!(controller.flush(&namespace).unwrap_err().to_string(), error.to_string());
        assert_eq!(controller.abandon().len(), 1);
    }
}

#[test]
fn a_peer_that_is_no_target_is_an_error() {
    let greetings: [(&[u8], _); 2] =
        [(b"", "did not answer"), (b"HTTP/1.1 400 Bad Request\r\n", "does not follow NVMe/TCP")];
    for (greeting, expected) in greetings {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let host = thread::spawn(move || discover(address, &impatient()));
        let (mut stream, _) = listener.accept().unwrap();
        stream.write_all(greeting).unwrap();
        let error = host.join().unwrap().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

/// Damages one answer of a session, the same for each seed. Some damage does no harm.
#[test]
fn no_damage_causes_a_panic_or_a_hang() {
    let session = |seed| {
        let mut rng = SmallRng::seed_from_u64(seed);
        let countdown = Mutex::new(rng.random_range(0..16));
        let (at, byte) = (rng.random_range(0..24), rng.random());
        let tamper = move |_, _: &Command, bytes: &mut Vec<u8>| {
            let mut countdown = countdown.lock().unwrap();
            *countdown -= 1;
            if *countdown == -1 {
                bytes[at] = byte;
            }
        };
        let target = Target::start(Script { tamper: Box::new(tamper), ..Script::default() });
        let run = || {
            let mut controller =
                Controller::connect(target.address(), &subsystem(0), &impatient())?;
            for namespace in controller.namespaces()? {
                controller.write(&namespace, 0, &[1; 30 * 1024])?;
                controller.read(&namespace, 0, 30 * 1024)?;
            }
            controller.disconnect()
        };
        let failed = run().is_err();
        // A host that was lied to may well break the target's true limits.
        std::mem::forget(target);
        failed
    };
    let sessions: Vec<_> = (0..100).map(|seed| thread::spawn(move || session(seed))).collect();
    let failures = sessions.into_iter().map(|s| s.join().unwrap()).filter(|&failed| failed).count();
    assert!(failures >= 30, "only {failures} were noticed");
}
