//! Everything in one run, and the loop that jumps from one event to the next.

use crate::host::Host;
use crate::stage::Stage;
use crate::target::{Bus, Drive, Machine};
use crate::wire::{To, Wire};
use gimbal_base::{Instant, Span};
use gimbal_config::Config;
use gimbal_kernel::Layout;
use std::task::{Context, Waker};
use std::{cell::RefCell, pin::Pin, rc::Rc};

/// A host, and what it is doing.
struct Actor {
    host: Rc<Host>,
    task: Option<Pin<Box<dyn Future<Output = ()>>>>,
    due: Instant,
}

pub(crate) struct World {
    pub stage: Rc<Stage>,
    pub wire: Wire,
    pub drives: Vec<Rc<RefCell<Drive>>>,
    /// Absent while the power is off.
    pub machine: Option<Machine>,
    boot_at: Instant,
    link_up_at: Instant,
    bus: Rc<Bus>,
    config: Config,
    actors: Vec<Actor>,
}

impl World {
    /// It has the scenario's hosts, and after them one for the operator.
    pub fn new(stage: Stage) -> Self {
        trace!(stage, "{:#?}", stage.scenario);
        let (stage, bus) = (Rc::new(stage), Rc::default());
        let scenario = &stage.scenario;
        let layout = Layout::new(scenario.cores, scenario.drives.len());
        let drive = |number| Drive::new(&stage, &bus, number, layout.core_of_drive(number));
        let actor =
            |number| Actor { host: Host::new(&stage, number), task: None, due: Instant::NEVER };
        Self {
            wire: Wire::new(stage.clone()),
            drives: (0..scenario.drives.len())
                .map(|number| Rc::new(drive(number).into()))
                .collect(),
            machine: None,
            boot_at: Instant::ZERO,
            link_up_at: Instant::NEVER,
            config: Config::parse(scenario.config().as_bytes()).expect("the boot file is valid"),
            actors: (0..=scenario.hosts.len()).map(actor).collect(),
            stage,
            bus,
        }
    }

    /// Gives an idle host something to do.
    pub fn start(&mut self, host: usize, task: impl AsyncFnOnce(Rc<Host>) + 'static) {
        let actor = &mut self.actors[host];
        assert!(actor.task.is_none(), "host {host} is busy");
        actor.task = Some(Box::pin(task(actor.host.clone())));
        actor.due = self.stage.now();
    }

    pub fn cut_power(&mut self, span: Span) {
        self.drives.iter().for_each(|drive| drive.borrow_mut().cut_power());
        (self.machine, self.boot_at) = (None, self.stage.now() + span);
        self.stage.outage.extend(self.boot_at);
    }

    pub fn cut_link(&mut self, until: Instant) {
        (self.wire.storm, self.link_up_at) = ((1000, until), until);
        let Some(machine) = &mut self.machine else { return };
        machine.report_link(false);
        // Some cards drop frames while the link is down, and some keep them.
        if self.stage.dice.one_in(2) {
            machine.stall_card(until);
        }
    }

    /// Runs until `done`, which must come within `limit`.
    pub fn run(&mut self, limit: Span, what: &str, done: impl Fn(&Self) -> bool) {
        trace!(self.stage, "waiting until {what}");
        let deadline = self.stage.now() + limit;
        while !done(self) {
            assert!(
                self.step(deadline),
                "{} s went by, and still not: {what}",
                limit.millis() / 1000
            );
        }
    }

    /// Runs until every host has done what it was given.
    pub fn finish(&mut self, limit: Span, what: &str) {
        self.run(limit, what, |world| world.actors.iter().all(|actor| actor.task.is_none()));
    }

    pub fn run_to(&mut self, end: Instant) {
        while self.step(end) {}
        self.stage.clock.set(end.max(self.stage.now()));
    }

    /// Does what is due next, unless that is after `end`.
    fn step(&mut self, end: Instant) -> bool {
        let machine = self.machine.as_ref().map_or(self.boot_at, Machine::due);
        let others = machine.min(self.wire.due()).min(self.link_up_at);
        let now = self.actors.iter().fold(others, |due, actor| due.min(actor.due));
        if now > end {
            return false;
        }
        let now = now.max(self.stage.now());
        self.stage.clock.set(now);
        if self.machine.is_none() && now >= self.boot_at {
            self.machine =
                Some(Machine::boot(&self.stage, &self.bus, &self.drives, self.config.clone()));
        }
        if now >= self.link_up_at {
            self.link_up_at = Instant::NEVER;
            self.machine.iter_mut().for_each(|machine| machine.report_link(true));
        }
        while let Some((to, segment)) = self.wire.arrival() {
            let actor = &mut self.actors[segment.ends.host];
            if to == To::Host {
                actor.host.receive(segment, &mut self.wire);
                actor.due = now;
            } else if let Some(machine) = &mut self.machine {
                actor.host.note_arrival(&segment);
                if !machine.deliver(&segment, to == To::TargetDamaged) {
                    trace!(self.stage, "the card has no buffer for {segment}");
                    self.stage.overflow.extend(now);
                }
            }
        }
        if let Some(machine) = &mut self.machine {
            machine.step(&mut self.wire);
        }
        for actor in self.actors.iter_mut().filter(|actor| actor.due <= now) {
            let context = &mut Context::from_waker(Waker::noop());
            actor.task.take_if(|task| task.as_mut().poll(context).is_ready());
            actor.due = actor.host.transmit(&mut self.wire);
        }
        true
    }
}
