use crate::fake::fabric::{Block, Fabric, Node, WIDE};
use crate::fake::nvme::{Drive, Fault, namespace};
use crate::fake::{clock, memory, message};
use gimbal_base::{Instant, Span};
use gimbal_drivers::clock::Clock;
use gimbal_drivers::dma::Arena;
use gimbal_drivers::drive::{DriveQueue, Health, Tag};
use gimbal_drivers::mmio::Mmio;
use gimbal_drivers::nvme::{self, Candidate, DriveInfo, Error, Nvme};
use gimbal_wire::QueueKind::{Admin, Io};
use gimbal_wire::identify::{NvmLimits, cns};
use gimbal_wire::{Command, Status, admin, io};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use std::cell::RefCell;
use std::rc::Rc;

const _: () = {
    const fn is_send<T: Send>() {}
    is_send::<Nvme<Mmio>>();
};

struct Rig {
    drive: Rc<RefCell<Drive>>,
    nvme: Nvme<Block>,
    info: DriveInfo,
    arena: Arena,
}

fn start(drive: Drive, vectors: usize) -> Result<Rig, Error> {
    let drive = Rc::new(RefCell::new(drive));
    let node = Node::new(0x144d, 1, nvme::CLASS).bar(0, 16 << 10, WIDE).msix(vectors);
    let (fabric, function) = Fabric::plug(node.backed_by(drive.clone()));
    let mut arena = memory::arena(2 << 20);
    let config = &RefCell::new(fabric.clone());
    let candidate = Candidate { config, function: &function, interrupt: Some(message(0)) };
    let started = Nvme::start_all([candidate], &mut arena, &clock()).remove(0);
    assert_eq!(fabric.look(function.address, Node::may_dma), started.is_ok());
    let (nvme, info) = started?;
    assert!(drive.borrow().pending.is_empty(), "bring-up sent an IO command");
    Ok(Rig { drive, nvme, info, arena })
}

impl Rig {
    fn flush_command(&mut self, tag: u32) {
        self.nvme.submit(Io, Tag(tag), &Command::new(io::FLUSH, 1), None, 0);
    }

    fn finished(&mut self) -> Option<u32> {
        self.nvme.complete().map(|finished| finished.tag.0)
    }
}

#[test]
fn data_survives_at_every_geometry_and_in_any_order() {
    const LANES: usize = 7;
    for (entries, stride, lbads, mdts) in
        [(2, 0, 9, 1), (5, 3, 12, 2), (1000, 9, 9, 0), (65536, 0, 12, 7)]
    {
        let mut drive = Drive::new(entries, stride, lbads);
        drive.identity.mdts = mdts;
        let mut model = drive.media.clone();
        let Rig { drive, mut nvme, info, mut arena } = start(drive, 1).unwrap();
        assert_eq!(u64::from(nvme.depth(Io)), entries.min(1024) - 1);
        let mut random = SmallRng::seed_from_u64(entries);
        let mut pattern = vec![0; 256 << 10];
        random.fill(&mut pattern[..]);

        // Each lane has a buffer and a stretch of the drive of its own.
        let lanes = 0..LANES.min(nvme.depth(Io).into());
        let mut idle =
            Vec::from_iter(lanes.map(|lane| (lane, arena.buffer(128 << 10, 4096).unwrap())));
        let (mut lens, mut done) = ([0; LANES], 0);
        while done < 2500 {
            while random.random_bool(0.7)
                && let Some((lane, mut buffer)) = idle.pop()
            {
                let most = (info.max_transfer >> random.random_range(0..5) >> lbads).max(1);
                let blocks = random.random_range(1..=most);
                let (at, len) = (lane << 17, (blocks as usize) << lbads);
                buffer.copy_from_slice(&pattern[random.random_range(0..128 << 10)..][..128 << 10]);
                let opcode = if random.random() { io::WRITE } else { io::READ };
                if opcode == io::WRITE {
                    model[at..][..len].copy_from_slice(&buffer[..len]);
                }
                let mut command = Command::blocks(opcode, 1, (at >> lbads) as u64, blocks);
                (command.flags, command.mptr, command.dptr) = (0x41, 8, [16, 24]);
                lens[lane] = len;
                nvme.submit(Io, Tag(lane as u32), &command, Some(buffer), len as u32);
            }
            nvme.flush();
            while random.random_bool(0.7) && !drive.borrow().pending.is_empty() {
                let index = random.random_range(0..drive.borrow().pending.len());
                drive.borrow_mut().finish(index);
            }
            while let Some(finished) = nvme.complete() {
                let (lane, buffer) = (finished.tag.0 as usize, finished.buffer.unwrap());
                assert!(finished.status.is_ok());
                assert!(buffer[..lens[lane]] == model[lane << 17..][..lens[lane]]);
                idle.push((lane, buffer));
                done += 1;
            }
        }
        assert_eq!(nvme.stray_completions(), 0);
    }
}

#[test]
fn a_full_queue_costs_one_doorbell_and_one_acknowledgement() {
    let mut rig = start(Drive::new(2048, 0, 9), 1).unwrap();
    for round in 0..3 {
        rig.drive.borrow_mut().accesses = 0;
        (0..1023).for_each(|tag| rig.flush_command(tag));
        rig.nvme.flush();
        for tag in (0..1023).rev() {
            rig.drive.borrow_mut().finish(tag as usize);
        }
        assert!(std::iter::from_fn(|| rig.finished()).eq((0..1023).rev()));
        rig.nvme.flush();
        assert_eq!(rig.drive.borrow().accesses, if round == 0 { 1 } else { 2 });
    }
}

#[test]
fn arming_sees_waiting_completions_and_acknowledges_old_ones() {
    let mut rig = start(Drive::new(64, 0, 9), 1).unwrap();
    rig.flush_command(1);
    rig.nvme.flush();
    assert!(rig.nvme.arm());
    rig.drive.borrow_mut().finish(0);
    assert!(!rig.nvme.arm());
    assert_eq!(rig.finished(), Some(1));

    let page = rig.arena.buffer(4096, 4096).ok();
    rig.nvme.submit(Admin, Tag(2), &Command::identify(cns::NAMESPACE, 1), page, 4096);
    rig.nvme.flush();
    assert!(!rig.nvme.arm());
    assert_eq!(rig.nvme.complete().unwrap().buffer.unwrap()[..2], 2048u16.to_le_bytes());
    assert!(rig.nvme.arm());
    assert_eq!(rig.drive.borrow().unacknowledged(), 0);
}

#[test]
fn an_error_comes_back_with_its_buffer() {
    let mut rig = start(Drive::new(64, 0, 9), 1).unwrap();
    let buffer = rig.arena.buffer(512, 4096).ok();
    rig.nvme.submit(Io, Tag(7), &Command::blocks(io::READ, 1, 2048, 1), buffer, 512);
    rig.nvme.flush();
    rig.drive.borrow_mut().finish(0);
    let finished = rig.nvme.complete().unwrap();
    assert_eq!((finished.tag, finished.status), (Tag(7), Status::LBA_OUT_OF_RANGE));
    assert!(finished.buffer.is_some());
}

#[test]
fn unknown_and_repeated_command_ids_are_ignored() {
    let mut rig = start(Drive::new(4, 0, 9), 1).unwrap();
    rig.flush_command(1);
    rig.nvme.flush();
    let old = rig.drive.borrow_mut().finish(0);
    assert_eq!(rig.finished(), Some(1));
    // This takes the slot that the first command had.
    rig.flush_command(2);
    rig.nvme.flush();
    for cid in [old, 1, 2, 3, 0xffff] {
        rig.drive.borrow_mut().post(1, cid, Status::SUCCESS);
        assert_eq!(rig.finished(), None);
    }
    rig.drive.borrow_mut().finish(0);
    assert_eq!((rig.finished(), rig.nvme.stray_completions()), (Some(2), 5));
}

#[test]
fn limits_and_namespaces_are_the_drives_own() {
    let mut drive = Drive::new(64, 0, 9);
    (drive.identity.mdts, drive.identity.oncs) = (3, 0xc);
    let mut limits = NvmLimits::default();
    (limits.wzsl, limits.dmrl, limits.dmrsl) = (10, 4, 1000);
    drive.limits = Some(limits);
    let mut huge = namespace(12, 0);
    huge.nsze = 1 << 52;
    drive.namespaces.extend([(2, namespace(9, 8)), (3, namespace(200, 0)), (4, huge)]);
    drive.namespaces.extend((100..162).map(|nsid| (nsid, namespace(12, 0))));
    let Rig { info, drive, .. } = start(drive, 4).unwrap();
    assert_eq!((info.max_transfer, info.limits.wzsl), (32 << 10, 10));
    assert_eq!((info.limits.dmrl, info.limits.dmrsl, info.limits.dmsl), (4, 1000, 0));
    assert!(info.namespaces.iter().map(|found| found.nsid).eq((1..=4).chain(100..160)));
    assert_eq!(info.unusable, [160, 161]);
    assert!(info.interrupts && drive.borrow().interrupts);
}

#[test]
fn an_old_drive_without_interrupts_works() {
    let mut drive = Drive::new(64, 0, 9);
    (drive.version, drive.identity.nn, drive.identity.mdts) = (0x1_0000, u32::MAX, 255);
    drive.namespaces.insert(3, namespace(12, 0));
    let Rig { info, drive, .. } = start(drive, 0).unwrap();
    assert!(info.namespaces.iter().map(|found| found.nsid).eq([1, 3]));
    assert_eq!((info.max_transfer, info.limits.wzsl), (128 << 10, 16));
    assert!(!info.interrupts && !drive.borrow().interrupts);
}

#[test]
fn a_drive_that_fails_to_start_names_the_cause() {
    let cause = |fault, flip: u64| {
        let mut drive = Drive::new(64, 0, 9);
        (drive.fault, drive.capabilities) = (fault, drive.capabilities ^ flip);
        start(drive, 1).err().unwrap().to_string()
    };
    for (fault, text) in [
        (Fault::Absent, "does not answer on the bus"),
        (Fault::NeverResets, "did not finish its reset in 1000 ms"),
        (Fault::NeverStarts, "did not finish starting in 1000 ms"),
        (Fault::FailsToStart, "reports a fatal error"),
        (Fault::Ignores(admin::IDENTIFY), "did not finish Identify Controller in 10000 ms"),
        (
            Fault::Refuses(admin::CREATE_IO_SQ),
            "refused Create IO Submission Queue: internal error (0x6)",
        ),
    ] {
        assert_eq!(cause(Some(fault), 0), format!("the drive {text}"));
    }
    assert_eq!(cause(None, 1 << 48), "the drive lacks 4 KiB memory pages");
    assert_eq!(cause(None, 1 << 37), "the drive lacks the NVM command set");
    assert_eq!(cause(None, 63), "the drive lacks queues of two entries or more");
    assert_eq!(cause(None, 15 << 32), Error::NoRegisters.to_string());
}

#[test]
fn dead_drives_are_waited_for_side_by_side() {
    let silent = Some(Fault::Ignores(admin::IDENTIFY));
    let faults = [silent, Some(Fault::NeverStarts), silent, None, silent];
    let plugged = faults.map(|fault| {
        let mut drive = Drive::new(8, 0, 9);
        drive.fault = fault;
        let node = Node::new(0x144d, 1, nvme::CLASS).bar(0, 16 << 10, WIDE);
        let (fabric, function) = Fabric::plug(node.backed_by(Rc::new(RefCell::new(drive))));
        (RefCell::new(fabric), function)
    });
    let drives =
        plugged.iter().map(|(config, function)| Candidate { config, function, interrupt: None });
    let clock = clock();
    let started = Nvme::start_all(drives, &mut memory::arena(2 << 20), &clock);
    assert!(started.iter().map(Result::is_ok).eq(faults.iter().map(Option::is_none)));
    assert_eq!((clock.now() - Instant::ZERO).millis() / 1000, 10);
}

/// Lets `seconds` pass from `from`, and returns what the driver reported and in which second.
fn supervise(rig: &mut Rig, from: u64, seconds: u64) -> Vec<(u64, Health)> {
    let at = |tick| Instant::ZERO + Span::from_millis(10 * tick);
    (100 * from..100 * (from + seconds))
        .filter_map(|tick| Some((tick / 100, rig.nvme.supervise(at(tick))?)))
        .collect()
}

fn read_in_flight(rig: &mut Rig) {
    let buffer = rig.arena.buffer(4096, 4096).unwrap();
    rig.nvme.submit(Io, Tag(7), &Command::blocks(io::READ, 1, 0, 1), Some(buffer), 512);
    rig.nvme.flush();
}

/// The next result's status, and whether its buffer came back.
fn outcome(rig: &mut Rig) -> (Status, bool) {
    rig.nvme.complete().map(|finished| (finished.status, finished.buffer.is_some())).unwrap()
}

#[test]
fn a_hung_drive_is_reset_until_it_has_relapsed_too_often() {
    let mut rig = start(Drive::new(8, 0, 9), 1).unwrap();
    for from in [0, 20, 40] {
        read_in_flight(&mut rig);
        let reports = supervise(&mut rig, from, 20);
        assert!(
            matches!(reports[..], [(at, Health::Resetting(Error::Timeout { .. })), (_, Health::Recovered)] if at == from + 15),
            "{reports:?}"
        );
        assert_eq!(outcome(&mut rig), (Status::INTERNAL, true));
        read_in_flight(&mut rig);
        rig.drive.borrow_mut().finish(0);
        assert_eq!(outcome(&mut rig), (Status::SUCCESS, true));
    }
    rig.drive.borrow_mut().fault = Some(Fault::Fatal);
    assert_eq!(
        supervise(&mut rig, 60, 2),
        [(60, Health::Resetting(Error::Fatal)), (60, Health::Failed(Error::Relapsing))]
    );
}

#[test]
fn a_drive_that_resets_do_not_cure_is_given_up_before_hosts_time_out() {
    let mut rig = start(Drive::new(8, 0, 9), 1).unwrap();
    read_in_flight(&mut rig);
    let given_up = (0..4000).find(|tick| {
        let health = rig.nvme.supervise(Instant::ZERO + Span::from_millis(10 * tick));
        if health == Some(Health::Recovered) {
            assert_eq!(outcome(&mut rig), (Status::INTERNAL, true));
            read_in_flight(&mut rig);
        }
        health == Some(Health::Failed(Error::Relapsing))
    });
    assert_eq!(given_up.map(|tick| tick / 100), Some(24));
}

#[test]
fn commands_wait_for_a_slow_reset_as_long_as_hosts_bear_it() {
    for (fault, began) in [(Some(Fault::Fatal), 0), (None, 15)] {
        let mut drive = Drive::new(8, 0, 9);
        drive.capabilities |= 0xff << 24;
        let mut rig = start(drive, 1).unwrap();
        read_in_flight(&mut rig);
        rig.drive.borrow_mut().fault = fault;
        supervise(&mut rig, 0, began);
        let health = rig.nvme.supervise(Instant::ZERO + Span::from_secs(began));
        assert!(matches!(health, Some(Health::Resetting(_))));
        rig.drive.borrow_mut().fault = Some(Fault::NeverStarts);
        assert_eq!(supervise(&mut rig, began, 24 - began), []);
        assert!(rig.nvme.is_recovering());
        supervise(&mut rig, 24, 1);
        assert!(!rig.nvme.is_recovering());
    }
}

#[test]
fn a_drive_that_is_gone_or_will_not_stop_keeps_its_buffers_and_fails_everything() {
    for (fault, second) in [(Fault::Absent, 0), (Fault::NeverResets, 25), (Fault::StaysFatal, 10)] {
        let mut rig = start(Drive::new(8, 0, 9), 1).unwrap();
        read_in_flight(&mut rig);
        rig.drive.borrow_mut().fault = Some(fault);
        assert!(
            matches!(supervise(&mut rig, 0, 30).last(), Some(&(at, Health::Failed(_))) if at == second)
        );
        assert!(!rig.nvme.arm() && !rig.nvme.is_recovering());
        assert_eq!(outcome(&mut rig), (Status::DRIVE_FAILED, false));
        read_in_flight(&mut rig);
        assert_eq!(outcome(&mut rig), (Status::DRIVE_FAILED, true));
        assert!(rig.nvme.arm());
    }
}
