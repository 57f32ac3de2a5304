//! A drive, with the outline of how its driver resets it or gives it up.
//!
//! A command takes effect at the last moment, just as it completes, and in any order with others.

use super::board::Bus;
use super::media::{Mark, Media, Sector};
use crate::model::SECTOR;
use crate::scenario::{DriveSpec, Fault};
use crate::{Seen, stage::Stage};
use gimbal_base::{Instant, Span};
use gimbal_drivers::dma::DmaBuf;
use gimbal_drivers::drive::{DriveQueue, Finished, Health, Tag};
use gimbal_drivers::nvme::{self, Error, RESET_TIMEOUT};
use gimbal_target::Export;
use gimbal_wire::identify::{IdentifyController, IdentifyNamespace, NvmLimits};
use gimbal_wire::{Command, DsmRange, QueueKind, Status, io, text};
use std::collections::{BTreeMap, VecDeque};
use std::{cell::RefCell, mem::take, ops::Range, rc::Rc};
use zerocopy::FromBytes;

const LABEL_SECTORS: usize = (2 << 20) / SECTOR;
const ADMIN_DEPTH: u16 = 4;
const COMMAND_TIMEOUT: Span = Span::from_secs(nvme::COMMAND_TIMEOUT as u64);
const HOLD: Span = Span::from_secs(nvme::HOLD as u64);

struct Job {
    queue: QueueKind,
    tag: Tag,
    command: Command,
    buffer: Option<DmaBuf>,
    len: usize,
    since: Instant,
    /// The writes that had completed by then.
    mark: Mark,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Running,
    Resetting {
        began: Instant,
        ends: Instant,
        hold_until: Instant,
    },
    Failed,
}

/// All that a power cut wipes.
#[derive(Default)]
struct Powered {
    phase: Phase,
    /// A hang, a fatal state or removal. It then completes nothing.
    stall: Option<Fault>,
    check_at: Instant,
    is_holding: bool,
    is_armed: bool,
    untold: Vec<Job>,
    /// By the time at which each completes.
    running: BTreeMap<(Instant, u32), Job>,
    finished: VecDeque<Finished>,
    /// Buffers that it never gave back.
    kept: usize,
}

pub(crate) struct Drive {
    stage: Rc<Stage>,
    bus: Rc<Bus>,
    number: usize,
    core: usize,
    spec: DriveSpec,
    media: Media,
    state: Powered,
    errors_until: Instant,
    slow_until: Instant,
}

impl Drive {
    /// One that is to hold volumes comes full of somebody else's data.
    pub fn new(stage: &Rc<Stage>, bus: &Rc<Bus>, number: usize, core: usize) -> Self {
        let spec = stage.scenario.drives[number];
        let sector = |at| Sector::Filled(if spec.labelled && at >= LABEL_SECTORS { !0 } else { 0 });
        Self {
            stage: stage.clone(),
            bus: bus.clone(),
            number,
            core,
            spec,
            media: Media::new((0..(spec.mebibytes << 20) as usize / SECTOR).map(sector).collect()),
            state: Powered::default(),
            errors_until: Instant::ZERO,
            slow_until: Instant::ZERO,
        }
    }

    pub fn export(number: usize, spec: &DriveSpec) -> Export {
        let mut controller = IdentifyController::default();
        controller.sn = text::padded(format!("S{number}").as_bytes(), b' ');
        controller.vwc = spec.volatile_cache.into();
        if spec.erases {
            controller.oncs = IdentifyController::ONCS_DSM | IdentifyController::ONCS_WRITE_ZEROES;
        }
        let mut namespace = IdentifyNamespace::default();
        namespace.nsze = spec.mebibytes << 20 >> spec.block_shift;
        (namespace.ncap, namespace.dlfeat, namespace.lbaf[0].lbads) = (1, 1, spec.block_shift);
        // Low enough that a host's command takes several steps.
        let mut limits = NvmLimits::default();
        (limits.wzsl, limits.dmrsl) = (5, 64);
        let mut export = Export::new(&controller, &limits, spec.max_transfer);
        export.add(1, &namespace).expect("the namespace is plain");
        export
    }

    pub fn inflict(&mut self, fault: Fault, until: Instant) {
        match fault {
            Fault::MediaErrors => self.errors_until = until,
            Fault::Slowness => self.slow_until = until,
            _ if self.state.stall.is_some() || self.state.phase != Phase::Running => {}
            Fault::Fatal => {
                self.state.stall = Some(fault);
                self.stage.records[self.number].crashed.set(self.spec.volatile_cache);
                self.lose_cache();
            }
            _ => self.state.stall = Some(fault),
        }
    }

    fn lose_cache(&mut self) {
        self.media.lose_cache(&self.stage, self.sectors(0, 1).len());
        self.stage.model.borrow_mut().lose_cache(self.number);
    }

    pub fn cut_power(&mut self) {
        for mut job in take(&mut self.state.running).into_values() {
            self.execute(&mut job, false);
        }
        self.lose_cache();
        self.unplug();
        let until = self.errors_until.max(self.slow_until);
        self.stage.records[self.number].troubled.set(self.stage.now() < until);
        self.stage.records[self.number].crashed.set(false);
    }

    /// Lets go of the machine's memory.
    pub fn unplug(&mut self) {
        self.state = Powered::default();
    }

    pub fn kept_buffers(&self) -> usize {
        self.state.kept
    }

    pub fn has_been_told_all(&self, core: usize) -> bool {
        core != self.core || self.state.untold.is_empty()
    }

    pub fn due(&self) -> Instant {
        let works = self.state.stall.is_none() && self.state.phase == Phase::Running;
        let first = self.state.running.first_key_value().filter(|_| works);
        first.map_or(Instant::NEVER, |((at, _), _)| *at)
    }

    /// Completes what is due.
    pub fn work(&mut self) {
        let now = self.stage.now();
        while self.due() <= now
            && let Some((_, mut job)) = self.state.running.pop_first()
        {
            let fails = now < self.errors_until && self.stage.dice.one_in(8);
            self.execute(&mut job, !self.stage.count_if(fails, Seen::MediaError));
            let status = match job.command.opcode {
                _ if !fails => Status::SUCCESS,
                io::READ => Status::UNRECOVERED_READ,
                _ => Status::WRITE_FAULT,
            };
            self.state.finished.push_back(Finished { tag: job.tag, status, buffer: job.buffer });
            if take(&mut self.state.is_armed) {
                self.bus.interrupt(self.core);
            }
        }
    }

    fn sectors(&self, lba: u64, blocks: u32) -> Range<usize> {
        let sector = |lba| (lba << self.spec.block_shift) as usize / SECTOR;
        let end = lba + u64::from(blocks);
        assert!(end << self.spec.block_shift <= self.spec.mebibytes << 20, "past the drive's end");
        sector(lba)..sector(end)
    }

    /// Carries out a command. Unless it is done `whole`, only some of it is, or none.
    fn execute(&mut self, job: &mut Job, whole: bool) {
        let (command, stage) = (job.command, self.stage.clone());
        let data = &mut job.buffer.as_deref_mut().unwrap_or_default()[..job.len];
        if job.queue == QueueKind::Admin {
            return data.fill(0);
        }
        let (opcode, lba, blocks) = (command.opcode, command.lba(), command.block_count());
        trace!(
            stage,
            "drive {}: opcode {opcode}, {blocks} blocks at {lba}, whole: {whole}", self.number
        );
        assert_eq!(command.nsid, 1);
        if matches!(opcode, io::READ | io::WRITE) {
            assert!(
                job.len == self.sectors(lba, blocks).len() * SECTOR
                    && job.len <= self.spec.max_transfer as usize
            );
        }
        let done = |blocks| if whole { blocks } else { stage.dice.within(0..=blocks) };
        let is_durable = !self.spec.volatile_cache || whole && command.cdw12 & io::FUA != 0;
        let zeros = |range: Range<usize>| (range.start, vec![Sector::Filled(0); range.len()]);
        match opcode {
            io::FLUSH if whole => self.media.flush(job.mark),
            io::FLUSH => {}
            io::READ if whole => self.media.read(self.sectors(lba, blocks).start, data),
            io::READ => data.fill(0xee),
            io::WRITE => {
                let range = self.sectors(lba, done(blocks));
                let sectors: Vec<_> =
                    data.as_chunks().0[..range.len()].iter().map(Sector::of).collect();
                range.clone().zip(&sectors).for_each(|(at, sector)| self.check(at, sector));
                self.media.write(range.start, sectors, is_durable);
            }
            io::WRITE_ZEROES if self.spec.erases => {
                let (start, sectors) = zeros(self.sectors(lba, done(blocks)));
                self.media.write(start, sectors, is_durable);
            }
            io::DSM if self.spec.erases => {
                for bytes in data.chunks_exact(size_of::<DsmRange>()) {
                    let range = DsmRange::read_from_bytes(bytes).expect("the length is right");
                    let (start, sectors) = zeros(self.sectors(range.lba, done(range.blocks)));
                    self.media.write(start, sectors, !self.spec.volatile_cache);
                }
            }
            _ => panic!("the drive was sent opcode {opcode}"),
        }
    }

    fn check(&self, at: usize, sector: &Sector) {
        let is_label = self.spec.labelled && at < LABEL_SECTORS;
        match sector {
            Sector::Filled(0) => {}
            Sector::Filled(word) if is_label => panic!("{word:#x} landed in the label"),
            Sector::Filled(word) => {
                let place = (!self.spec.labelled).then_some(at as u64);
                self.stage.model.borrow().check_landing(self.number, place, *word);
            }
            Sector::Other(_) => assert!(is_label, "damaged data landed in sector {at}"),
        }
    }

    fn refusal(&self) -> Status {
        if self.state.phase == Phase::Failed { Status::DRIVE_FAILED } else { Status::INTERNAL }
    }

    /// Ends every command, after a last transfer for some. Only a drive that has been reset gives
    /// its buffers back.
    fn stop(&mut self, phase: Phase) {
        (self.state.phase, self.state.stall) = (phase, None);
        for mut job in take(&mut self.state.running).into_values() {
            if self.stage.count_if(self.stage.dice.one_in(2), Seen::LateDma) {
                self.execute(&mut job, false);
            }
            let kept = job.buffer.take_if(|_| phase == Phase::Failed);
            self.state.kept += usize::from(kept.is_some());
            let status = self.refusal();
            self.state.finished.push_back(Finished { tag: job.tag, status, buffer: job.buffer });
        }
    }

    fn watch(&mut self, now: Instant) -> Option<Health> {
        let timeout = |step, limit| Error::Timeout { step, limit };
        let cause = match self.state.phase {
            Phase::Resetting { ends, .. } if now >= ends => {
                self.stop(Phase::Running);
                return Some(Health::Recovered);
            }
            Phase::Resetting { began, ends: Instant::NEVER, .. }
                if now >= began + RESET_TIMEOUT =>
            {
                return Some(self.give_up(timeout("its reset", RESET_TIMEOUT)));
            }
            // It stops in time, and is then slow to start.
            phase @ Phase::Resetting { began, .. } if now >= began + RESET_TIMEOUT => {
                self.stop(phase);
                return None;
            }
            Phase::Running if now >= self.state.check_at => {
                self.state.check_at = now + Span::from_secs(1);
                let is_late = |job: &Job| now > job.since + COMMAND_TIMEOUT;
                match self.state.stall? {
                    Fault::Removal => return Some(self.give_up(Error::Gone)),
                    Fault::Fatal => Error::Fatal,
                    _ if self.state.running.values().any(is_late) => {
                        timeout("a command", COMMAND_TIMEOUT)
                    }
                    _ => return None,
                }
            }
            _ => return None,
        };
        self.stage.count(if cause == Error::Fatal { Seen::DriveFatal } else { Seen::DriveHung });
        let dice = &self.stage.dice;
        let longest = dice.pick(&[8000, 8000, 40_000]);
        let ends = if dice.one_in(6) { Instant::NEVER } else { now + dice.millis(5..longest) };
        let oldest = self.state.running.values().map(|job| job.since).min().unwrap_or(now);
        self.state.phase = Phase::Resetting { began: now, ends, hold_until: oldest + HOLD };
        Some(Health::Resetting(cause))
    }

    fn give_up(&mut self, cause: Error) -> Health {
        self.stage.count(Seen::DriveFailed);
        self.stop(Phase::Failed);
        Health::Failed(cause)
    }
}

/// The core's end of a drive.
pub(super) struct Queues(pub Rc<RefCell<Drive>>);

impl DriveQueue for Queues {
    fn depth(&self, queue: QueueKind) -> u16 {
        if queue == QueueKind::Io { self.0.borrow().spec.depth } else { ADMIN_DEPTH }
    }

    fn submit(
        &mut self,
        queue: QueueKind,
        tag: Tag,
        command: &Command,
        buffer: Option<DmaBuf>,
        len: u32,
    ) {
        let depth = self.depth(queue);
        let drive = &mut *self.0.borrow_mut();
        drive.bus.carry(Some(()));
        if drive.state.phase != Phase::Running {
            let status = drive.refusal();
            return drive.state.finished.push_back(Finished { tag, status, buffer });
        }
        let held = drive.state.running.values().chain(&drive.state.untold);
        assert!(held.filter(|job| job.queue == queue).count() < depth.into(), "the queue is full");
        let (since, mark, len) = (drive.stage.now(), drive.media.mark, len as usize);
        drive.state.untold.push(Job { queue, tag, command: *command, buffer, len, since, mark });
    }

    fn complete(&mut self) -> Option<Finished> {
        let drive = &mut *self.0.borrow_mut();
        drive.bus.carry(drive.state.finished.pop_front())
    }

    fn flush(&mut self) {
        let drive = &mut *self.0.borrow_mut();
        for job in drive.state.untold.drain(..) {
            let most = if job.since < drive.slow_until { 2_000_000 } else { drive.spec.micros };
            let at = job.since + drive.stage.dice.micros(10..most);
            assert!(drive.state.running.insert((at, job.tag.0), job).is_none());
        }
    }

    fn arm(&mut self) -> bool {
        let state = &mut self.0.borrow_mut().state;
        state.is_armed = true;
        state.finished.is_empty()
    }

    fn supervise(&mut self, now: Instant) -> Option<Health> {
        let drive = &mut *self.0.borrow_mut();
        let health = drive.watch(now);
        let Powered { phase, stall, is_holding, .. } = &mut drive.state;
        *is_holding = matches!(*phase, Phase::Resetting { hold_until, .. } if now < hold_until);
        if *phase != Phase::Running || stall.is_some() {
            drive.stage.records[drive.number].errors.extend(now);
        }
        health
    }

    fn is_recovering(&self) -> bool {
        self.0.borrow().state.is_holding
    }
}
