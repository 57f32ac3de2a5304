//! An application's IO and what each waits for, with no times in it.
//!
//! Clients take the next operation as they become free. Background work lies in lanes, which
//! follow the operations and hold them up only when too far behind. A script repeats without end.

use gimbal_switch::{Kind, Priority};

/// Each lap is this much further into the drive. Rewriting one small range again and again would
/// cure its fragmentation within a second, which on a drive of full size takes many minutes.
const LAP_STRIDE: u64 = 7919 << 17;

/// One command to a drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// The drive's index, which wraps around.
    pub drive: usize,
    /// A read, a write or a flush.
    pub kind: Kind,
    /// Its rank among its tenant's IOs.
    pub priority: Priority,
    /// Its first byte on the drive.
    pub offset: u64,
    /// Its length.
    pub bytes: u32,
    /// How many earlier steps of its operation or lane must have ended.
    pub after: u64,
}

impl Step {
    /// Drives take turns too, or one that was the busiest in a short recording would stay so.
    fn in_lap(self, lap: u64) -> Self {
        Self { drive: self.drive + lap as usize, offset: self.offset + lap * LAP_STRIDE, ..self }
    }
}

/// What a client does and waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operation {
    /// Whether its latency counts as a read's.
    pub is_read: bool,
    /// Its IO, if any.
    pub steps: Vec<Step>,
}

/// One thread of background work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lane {
    /// Its IO, each with the number of operations that must have begun. There is at least one.
    pub steps: Vec<(u64, Step)>,
    /// How many more operations may begin before that IO has ended. At least one.
    pub slack: u64,
}

/// All that one tenant does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Script {
    /// How many operations run at once.
    pub clients: usize,
    /// The operations, in order. There is at least one.
    pub operations: Vec<Operation>,
    /// The background work.
    pub lanes: Vec<Lane>,
}

/// Whose step it is.
#[derive(Clone, Copy, Debug)]
pub(super) enum Actor {
    Client(usize),
    Lane(usize),
}

#[derive(Clone, Copy, Default)]
struct Count {
    begun: u64,
    ended: u64,
}

/// How far a script has got.
pub(super) struct Cursor<'a> {
    script: &'a Script,
    /// Operations begun, over all laps.
    begun: u64,
    /// Each client's operation and its steps.
    clients: Vec<(u64, Count)>,
    idle: Vec<usize>,
    lanes: Vec<Count>,
}

impl<'a> Cursor<'a> {
    pub fn new(script: &'a Script) -> Self {
        Self {
            script,
            begun: 0,
            clients: vec![Default::default(); script.clients],
            idle: (0..script.clients).collect(),
            lanes: vec![Count::default(); script.lanes.len()],
        }
    }

    /// A client's lap and operation.
    fn operation(&self, client: usize) -> (u64, &'a Operation) {
        let (index, length) = (self.clients[client].0, self.script.operations.len() as u64);
        (index / length, &self.script.operations[(index % length) as usize])
    }

    /// A lane's step, with both of its counts taken over all laps.
    fn lane_step(&self, lane: usize, index: u64) -> (u64, Step) {
        let steps = &self.script.lanes[lane].steps;
        let length = steps.len() as u64;
        let (lap, (release, step)) = (index / length, steps[(index % length) as usize]);
        let step = Step { after: lap * length + step.after, ..step.in_lap(lap) };
        (lap * self.script.operations.len() as u64 + release, step)
    }

    /// Gives the next operation to an idle client, unless a lane holds it up.
    pub fn begin(&mut self) -> Option<usize> {
        let mut lanes = self.script.lanes.iter().zip(&self.lanes).enumerate();
        let client = *self.idle.last()?;
        if lanes.any(|(index, (lane, count))| {
            self.begun >= self.lane_step(index, count.ended).0 + lane.slack
        }) {
            return None;
        }
        self.clients[client] = (self.begun, Count::default());
        self.begun += 1;
        self.idle.pop()
    }

    /// An actor's next step, if nothing that it waits for is left.
    pub fn take(&mut self, actor: Actor) -> Option<Step> {
        let (step, count) = match actor {
            Actor::Client(client) => {
                let (lap, operation) = self.operation(client);
                let count = &mut self.clients[client].1;
                (operation.steps.get(count.begun as usize)?.in_lap(lap), count)
            }
            Actor::Lane(lane) => {
                let (release, step) = self.lane_step(lane, self.lanes[lane].begun);
                ((release <= self.begun).then_some(step)?, &mut self.lanes[lane])
            }
        };
        (step.after <= count.ended).then(|| {
            count.begun += 1;
            step
        })
    }

    /// Records the end of one of an actor's steps.
    pub fn end(&mut self, actor: Actor) {
        match actor {
            Actor::Client(client) => self.clients[client].1.ended += 1,
            Actor::Lane(lane) => self.lanes[lane].ended += 1,
        }
    }

    /// Frees a client whose steps have all ended, and returns its operation.
    pub fn finish(&mut self, client: usize) -> Option<&'a Operation> {
        let (_, operation) = self.operation(client);
        (self.clients[client].1.ended == operation.steps.len() as u64).then(|| {
            self.idle.push(client);
            operation
        })
    }

    pub fn lanes(&self) -> impl Iterator<Item = Actor> + use<> {
        (0..self.lanes.len()).map(Actor::Lane)
    }
}
