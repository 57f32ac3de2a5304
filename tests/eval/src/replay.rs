//! Replays applications in a closed loop, over several drives with a scheduler each.
//!
//! Hosts behave as `gimbalfs` does. They keep within each drive's credit, or a fixed window if it
//! gives none, and IO of high priority has such a window to itself, never under the fixed one.

mod score;
mod script;

use std::collections::VecDeque;
use std::num::NonZeroU32;

use gimbal_base::{Instant, Span};
use gimbal_flash::{Command, Condition, Drive, Model, Op};
use gimbal_switch::{Credit, Io, IoId, Kind, Priority, TenantId};
pub use score::Score;
use script::{Actor, Cursor};
pub use script::{Lane, Operation, Script, Step};

use crate::contender::{Contender, Knobs};
use crate::lab::TUNING_SEED;
use crate::scenario::{Group, Scenario, Workload};
use crate::sim::{Arbiter, POLL, ROUND_TRIP};

/// A client's own time for each operation, before its IO.
pub const THINKING: Span = Span::from_micros(5);
/// A host's window at a drive that gives no credit.
pub const FIXED_WINDOW: u16 = 32;
/// The entries of each of a host's two queues.
const DEPTH: u16 = 128;

/// One replay's set-up.
#[derive(Clone, Copy, Debug)]
pub struct Replay<'a> {
    /// The model of every drive. They start fragmented.
    pub model: Model,
    /// Their number.
    pub drives: usize,
    /// As in [`Scenario`].
    pub behind_qemu: Option<NonZeroU32>,
    /// What each tenant does.
    pub scripts: &'a [Script],
    /// The time before measuring starts.
    pub warm_up: Span,
    /// The time measured.
    pub measured: Span,
}

/// One host's connection to one drive.
struct Path {
    /// Each is for the rest, and then for IO of high priority.
    waiting: [VecDeque<(Actor, Step)>; 2],
    outstanding: [u16; 2],
    window: u16,
}

fn class(step: Step) -> usize {
    usize::from(step.priority == Priority::High)
}

struct Port {
    arbiter: Box<dyn Arbiter>,
    drive: Box<dyn Drive>,
    /// When the arbiter is next asked for IO.
    wake: Instant,
    /// The least window of each class. PARDA has none, since its windows are all that it is.
    least: [u16; 2],
    paths: Vec<Path>,
    fabric: VecDeque<(Instant, IoId)>,
    ios: Vec<Option<(usize, Actor, Step)>>,
    free: Vec<IoId>,
}

struct Run<'a> {
    ports: Vec<Port>,
    cursors: Vec<Cursor<'a>>,
    /// When each client of each tenant began its operation.
    began: Vec<Vec<Instant>>,
    /// Tenants and clients, with the times at which they have thought enough.
    thinking: VecDeque<(Instant, usize, usize)>,
    measured_from: Instant,
    score: Score,
}

impl Replay<'_> {
    /// Runs under a scheduler as tuned for the model.
    pub fn run(&self, contender: Contender) -> Score {
        let tenants = self.scripts.len();
        // It tells a scheduler who its tenants are. Their workload is not used.
        let scenario = Scenario {
            model: self.model,
            condition: Condition::Fragmented,
            behind_qemu: self.behind_qemu,
            groups: vec![Group::new(tenants as u16, Workload::SMALL_READ).depth(2 * DEPTH)],
            obey_credits: true,
            warm_up: self.warm_up,
            measured: self.measured,
            sample: self.measured,
        };
        let mut run = Run {
            ports: (0..self.drives).map(|_| Port::new(&scenario, contender)).collect(),
            cursors: self.scripts.iter().map(Cursor::new).collect(),
            began: self.scripts.iter().map(|script| vec![Instant::ZERO; script.clients]).collect(),
            thinking: VecDeque::new(),
            measured_from: Instant::ZERO + self.warm_up,
            score: Score::new(tenants, self.measured),
        };
        let mut now = Instant::ZERO;
        (0..tenants).for_each(|tenant| run.begin(tenant, now));
        while now < run.measured_from + self.measured {
            now = run.step(now);
        }
        run.score
    }
}

impl Port {
    fn new(scenario: &Scenario, contender: Contender) -> Self {
        let path =
            |_| Path { waiting: Default::default(), outstanding: [0; 2], window: FIXED_WINDOW };
        let ios = scenario.limits().ios;
        Self {
            arbiter: contender.build(scenario, &Knobs::tuned(contender, scenario.model)),
            drive: scenario.drive(TUNING_SEED),
            wake: Instant::NEVER,
            least: [0, if contender == Contender::Parda { 0 } else { FIXED_WINDOW }],
            paths: scenario.tenants().map(path).collect(),
            fabric: VecDeque::new(),
            ios: vec![None; ios as usize],
            free: (0..ios).map(IoId).collect(),
        }
    }

    fn next_event(&self) -> Instant {
        let arrival = self.fabric.front().map_or(Instant::NEVER, |next| next.0);
        arrival.min(self.wake).min(self.drive.next_event())
    }

    fn io(&self, id: IoId) -> (usize, Actor, Step) {
        self.ios[id.0 as usize].expect("the scheduler names only outstanding IOs")
    }

    fn send(&mut self, tenant: usize, now: Instant) {
        let path = &mut self.paths[tenant];
        let classes = path.waiting.iter_mut().zip(&mut path.outstanding).zip(self.least);
        for ((waiting, outstanding), least) in classes.rev() {
            while *outstanding < path.window.max(least)
                && let Some((actor, step)) = waiting.pop_front()
            {
                let id = self.free.pop().expect("there is an id for every queue entry");
                self.ios[id.0 as usize] = Some((tenant, actor, step));
                self.fabric.push_back((now + ROUND_TRIP, id));
                *outstanding += 1;
            }
        }
    }

    /// Ends an IO, if one is due, and says whose it was.
    fn complete(&mut self, now: Instant) -> Option<(usize, Actor)> {
        let id = IoId(self.drive.advance(now)?.1);
        let (tenant, actor, step) = self.io(id);
        let path = &mut self.paths[tenant];
        path.outstanding[class(step)] -= 1;
        path.window = match self.arbiter.complete(id, now) {
            Credit(u16::MAX) => FIXED_WINDOW,
            Credit(credit) => credit.clamp(1, DEPTH),
        };
        self.free.push(id);
        self.wake = now;
        self.send(tenant, now);
        Some((tenant, actor))
    }

    fn schedule(&mut self, now: Instant) {
        while let Some((_, id)) = self.fabric.pop_front_if(|next| next.0 <= now) {
            let (tenant, _, Step { kind, bytes, priority, .. }) = self.io(id);
            let tenant = TenantId(tenant as u16);
            // Only reads and writes have a field for it.
            let priority = if kind == Kind::Flush { Priority::Normal } else { priority };
            self.arbiter.enqueue(id, Io { tenant, kind, bytes, priority }, now);
            self.wake = now;
        }
        if self.wake > now {
            return;
        }
        while let Some(id) = self.arbiter.dispatch(now) {
            let (_, _, Step { kind, offset, bytes, .. }) = self.io(id);
            let op = match kind {
                Kind::Read => Op::Read,
                Kind::Write => Op::Write,
                _ => Op::Flush,
            };
            self.drive.submit(Command { tag: id.0, op, offset, bytes }, now);
        }
        self.wake = self.arbiter.wake_at().max(now + POLL);
    }
}

impl Run<'_> {
    /// Handles all that is due at `now`, and returns when more will be.
    fn step(&mut self, now: Instant) -> Instant {
        for port in 0..self.ports.len() {
            while let Some((tenant, actor)) = self.ports[port].complete(now) {
                self.cursors[tenant].end(actor);
                self.proceed(tenant, actor, now);
            }
            self.ports[port].schedule(now);
        }
        while let Some((_, tenant, client)) = self.thinking.pop_front_if(|next| next.0 <= now) {
            self.proceed(tenant, Actor::Client(client), now);
        }
        let thought = self.thinking.front().map_or(Instant::NEVER, |next| next.0);
        self.ports.iter().map(Port::next_event).fold(thought, Instant::min).max(now)
    }

    fn proceed(&mut self, tenant: usize, actor: Actor, now: Instant) {
        if let Actor::Client(client) = actor {
            let Some(operation) = self.cursors[tenant].finish(client) else {
                return self.issue(tenant, actor, now);
            };
            if now >= self.measured_from {
                self.score.record(tenant, operation.is_read, now - self.began[tenant][client]);
            }
        }
        self.begin(tenant, now);
    }

    /// Begins the operations that may begin, and the background work that follows from them.
    fn begin(&mut self, tenant: usize, now: Instant) {
        while let Some(client) = self.cursors[tenant].begin() {
            self.began[tenant][client] = now;
            self.thinking.push_back((now + THINKING, tenant, client));
        }
        self.cursors[tenant].lanes().for_each(|lane| self.issue(tenant, lane, now));
    }

    fn issue(&mut self, tenant: usize, actor: Actor, now: Instant) {
        while let Some(step) = self.cursors[tenant].take(actor) {
            let drive = step.drive % self.ports.len();
            let port = &mut self.ports[drive];
            port.paths[tenant].waiting[class(step)].push_back((actor, step));
            port.send(tenant, now);
        }
    }
}
