//! The target, from power-on to power-off: the image's own cores on simulated devices.
//!
//! A core runs just when it would on the real machine. It makes a pass, time goes by, it arms its
//! devices, and it sleeps until its deadline or an interrupt.

mod board;
mod card;
mod drive;
mod media;
mod ram;

pub(crate) use board::{Bus, Crc};
pub(crate) use drive::Drive;

use crate::{Seen, segment::Segment, stage::Stage, wire::Wire};
use board::Board;
use card::Nic;
use drive::Queues;
use gimbal_auth::Random;
use gimbal_base::Instant;
use gimbal_config::Config;
use gimbal_kernel::{Attached, Core, Layout, Parts, assemble};
use ram::Ram;
use std::{cell::RefCell, rc::Rc};

/// A core that makes this many passes without sleeping, while no device has any traffic, is
/// spinning.
const MOST_IDLE_PASSES: u32 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Next {
    Pass,
    Rest,
    Wake,
}

struct Processor {
    core: Core<Nic, Queues, Board>,
    next: Next,
    at: Instant,
    /// The time that its last pass was given.
    passed: Instant,
    idle_passes: u32,
}

pub(crate) struct Machine {
    stage: Rc<Stage>,
    bus: Rc<Bus>,
    layout: Layout,
    processors: Vec<Processor>,
    nics: Vec<Nic>,
    drives: Vec<Rc<RefCell<Drive>>>,
    /// The connections and the buffers that were free at the start.
    pools: [usize; 2],
    /// Last, so that it is dropped last.
    _ram: Ram,
}

impl Machine {
    #[expect(unsafe_code, reason = "memory is used again after a power cut")]
    pub fn boot(
        stage: &Rc<Stage>,
        bus: &Rc<Bus>,
        drives: &[Rc<RefCell<Drive>>],
        config: Config,
    ) -> Self {
        let scenario = &stage.scenario;
        let layout = Layout::new(scenario.cores, drives.len());
        // SAFETY: the arena ends with this function. Its memory goes to the cores and the card,
        // which are dropped first, and to the drives, which `drop` unplugs.
        let (ram, mut arena) = unsafe { Ram::lend(scenario.memory) };
        let nics: Vec<_> =
            (0..scenario.card.queues).map(|core| Nic::new(stage, bus, core)).collect();
        let attach = |(number, drive): (usize, &Rc<RefCell<Drive>>)| Attached {
            number,
            export: Drive::export(number, &scenario.drives[number]),
            queue: Queues(drive.clone()),
        };
        let parts = Parts {
            config,
            layout,
            nic: scenario.card.info,
            nic_queues: nics.clone(),
            drives: drives.iter().enumerate().map(attach).collect(),
            platform: Board { stage: stage.clone(), bus: bus.clone() },
            seed: 0,
            random: Random::new(&[&stage.dice.bytes::<32>()]),
        };
        let at = stage.now();
        let assembled = assemble(parts, &mut arena, |_| (), at).expect("there is enough memory");
        let start = |core| Processor { core, next: Next::Pass, at, passed: at, idle_passes: 0 };
        let mut machine = Self {
            stage: stage.clone(),
            bus: bus.clone(),
            layout,
            processors: assembled.cores.into_iter().map(|core| start(core.start())).collect(),
            nics,
            drives: drives.to_vec(),
            pools: [0; 2],
            _ram: ram,
        };
        machine.pools = machine.free();
        machine
    }

    fn free(&self) -> [usize; 2] {
        let spare = self.processors.iter().map(|processor| processor.core.spare());
        spare.fold([0; 2], |[connections, buffers], [more, small, large]| {
            [connections + more, buffers + small + large]
        })
    }

    pub fn free_large_buffers(&self, core: usize) -> usize {
        self.processors[core].core.spare()[2]
    }

    /// How many connections and buffers are in use, apart from those that failed drives have kept.
    pub fn in_use(&self) -> [usize; 2] {
        let kept: usize = self.drives.iter().map(|drive| drive.borrow().kept_buffers()).sum();
        let [connections, buffers] = self.free();
        [self.pools[0] - connections, self.pools[1] - kept - buffers]
    }

    /// Returns false if the card has no buffer for the segment.
    pub fn deliver(&mut self, segment: &Segment, damaged: bool) -> bool {
        let steered = self.layout.core_of_port(segment.ends.port);
        let steered = steered.filter(|_| self.stage.scenario.card.steers);
        let queue = steered.unwrap_or(segment.ends.host_port.into()) % self.nics.len();
        self.nics[queue].0.borrow_mut().deliver(segment, damaged)
    }

    pub fn stall_card(&mut self, until: Instant) {
        self.nics.iter().for_each(|nic| nic.0.borrow_mut().stalled_until = until);
    }

    pub fn report_link(&mut self, up: bool) {
        self.nics[0].0.borrow_mut().link_change = Some(up);
    }

    pub fn due(&self) -> Instant {
        let cores = self.processors.iter().map(|processor| processor.at);
        let nics = self.nics.iter().map(|nic| nic.0.borrow().due);
        let drives = self.drives.iter().map(|drive| drive.borrow().due());
        cores.chain(nics).chain(drives).min().unwrap_or(Instant::NEVER)
    }

    /// Does all that is due.
    pub fn step(&mut self, wire: &mut Wire) {
        let now = self.stage.now();
        self.drives.iter().for_each(|drive| drive.borrow_mut().work());
        for nic in self.nics.iter().filter(|nic| nic.0.borrow().due <= now) {
            nic.0.borrow_mut().transmit(wire);
        }
        for index in 0..self.processors.len() {
            match self.processors[index].next {
                _ if now < self.processors[index].at => {}
                Next::Rest => self.rest(index),
                Next::Pass | Next::Wake => self.pass(index),
            }
        }
        for (index, processor) in self.processors.iter_mut().enumerate() {
            if processor.next == Next::Wake && self.bus.is_pending(index) {
                processor.at = processor.at.min(now + self.stage.dice.micros(1..16));
            }
        }
    }

    fn pass(&mut self, index: usize) {
        let (processor, now) = (&mut self.processors[index], self.stage.now());
        if processor.next == Next::Wake {
            self.bus.acknowledge(index);
        }
        let before = self.bus.traffic.get();
        processor.core.pass(now);
        processor.idle_passes =
            if self.bus.traffic.get() == before { processor.idle_passes + 1 } else { 0 };
        assert!(processor.idle_passes < MOST_IDLE_PASSES, "core {index} spins");
        (processor.next, processor.passed) = (Next::Rest, now);
        processor.at = now + self.stage.dice.micros(1..64);
    }

    fn rest(&mut self, index: usize) {
        let (processor, stage) = (&mut self.processors[index], &self.stage);
        let mut until = processor.core.rest();
        let sleeps = until > Some(stage.now()) && !self.bus.is_pending(index);
        if sleeps {
            let told_card =
                self.nics.get(index).is_none_or(|nic| nic.0.borrow().has_been_told_all());
            let told_drives =
                self.drives.iter().all(|drive| drive.borrow().has_been_told_all(index));
            assert!(told_card && told_drives, "core {index} sleeps without ringing a doorbell");
            processor.idle_passes = 0;
        }
        // Timers would cover for most lost wake-ups, so look for the work itself.
        if sleeps
            && stage.count_if(stage.scenario.checks_sleep && stage.dice.one_in(2), Seen::Sleep)
        {
            let before = self.bus.traffic.get();
            processor.core.pass(processor.passed);
            assert!(self.bus.traffic.get() == before, "core {index} sleeps with work left");
            until = processor.core.rest();
        }
        (processor.next, processor.at) = match until {
            Some(until) => (Next::Wake, until.max(stage.now())),
            None => (Next::Pass, stage.now()),
        };
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.drives.iter().for_each(|drive| drive.borrow_mut().unplug());
    }
}
