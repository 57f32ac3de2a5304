//! FlashFQ (Shen and Park, USENIX ATC 2013): start-time fair queueing with a fixed depth, a cost
//! that is linear in size and calibrated offline, throttled dispatch and anticipation.

use std::collections::VecDeque;

use gimbal_base::{Instant, Span};
use gimbal_switch::{Credit, Io, IoId, Kind};

use crate::contender::Knobs;
use crate::scenario::{Scenario, Workload};
use crate::sim::Arbiter;

/// Tags are in nanoseconds of the drive's time, over the flow's weight.
#[derive(Default)]
struct Flow {
    weight: u64,
    last_finish: u64,
    queue: VecDeque<(IoId, u64)>,
    /// The IOs at the drive, in order of start tag.
    flying: VecDeque<(IoId, u64)>,
    /// It counts as active until then, though it has no IO.
    anticipated: Instant,
}

impl Flow {
    fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.flying.is_empty()
    }

    fn is_active(&self, now: Instant) -> bool {
        !self.is_idle() || now < self.anticipated
    }

    fn next_start(&self) -> u64 {
        self.queue.front().map_or(self.last_finish, |next| next.1)
    }

    fn oldest_start(&self) -> u64 {
        self.flying.front().map_or(self.next_start(), |oldest| oldest.1)
    }
}

/// The FlashFQ scheduler.
pub struct FlashFq {
    flows: Vec<Flow>,
    owners: Vec<usize>,
    /// The costs of a small and a large IO, for reads and for writes.
    costs: [[u64; 2]; 2],
    /// How many more IOs the drive may be given.
    room: u64,
    lead: u64,
    anticipation: Span,
    virtual_time: u64,
    wake_at: Instant,
}

impl FlashFq {
    /// A scheduler with one flow for each tenant.
    pub fn new(scenario: &Scenario, knobs: &Knobs) -> Self {
        let flow = |weight: u16| Flow { weight: weight.into(), ..Flow::default() };
        let costs = [["read_4k_ns", "read_128k_ns"], ["write_4k_ns", "write_128k_ns"]];
        Self {
            flows: scenario.tenants().map(|group| flow(group.policy.weight.get())).collect(),
            owners: vec![0; scenario.limits().ios as usize],
            costs: costs.map(|names| names.map(|name| knobs.get(name))),
            room: knobs.get("depth"),
            lead: knobs.micros("lead_us").nanos(),
            anticipation: knobs.micros("anticipation_us"),
            virtual_time: 0,
            wake_at: Instant::NEVER,
        }
    }

    fn cost(&self, io: Io) -> u64 {
        let [small, large] = self.costs[usize::from(io.kind == Kind::Write)];
        let (least, most) = (Workload::SMALL_READ.bytes, Workload::LARGE_READ.bytes);
        small
            + (large - small) * u64::from(io.bytes.saturating_sub(least)) / u64::from(most - least)
    }
}

impl Arbiter for FlashFq {
    fn enqueue(&mut self, id: IoId, io: Io, now: Instant) {
        let (index, cost) = (usize::from(io.tenant.0), self.cost(io));
        // A flow that has IO outstanding is never behind the virtual time.
        if self.flows[index].is_idle() {
            let active = self.flows.iter().filter(|flow| flow.is_active(now));
            let oldest = active.map(Flow::oldest_start).min();
            self.virtual_time = self.virtual_time.max(oldest.unwrap_or_default());
        }
        let flow = &mut self.flows[index];
        let start = flow.last_finish.max(self.virtual_time);
        flow.last_finish = start + cost / flow.weight;
        flow.queue.push_back((id, start));
        self.owners[id.0 as usize] = index;
    }

    fn dispatch(&mut self, now: Instant) -> Option<IoId> {
        self.wake_at = Instant::NEVER;
        if self.room == 0 {
            return None;
        }
        let waiting = self.flows.iter().enumerate().filter(|(_, flow)| !flow.queue.is_empty());
        let (start, index) = waiting.map(|(index, flow)| (flow.next_start(), index)).min()?;
        let behind = |flow: &&Flow| flow.next_start() + self.lead < start && flow.is_active(now);
        if let Some(slowest) = self.flows.iter().find(behind) {
            if slowest.is_idle() {
                self.wake_at = slowest.anticipated;
            }
            return None;
        }
        let flow = &mut self.flows[index];
        let next = flow.queue.pop_front()?;
        flow.flying.push_back(next);
        self.room -= 1;
        Some(next.0)
    }

    fn complete(&mut self, id: IoId, now: Instant) -> Credit {
        let flow = &mut self.flows[self.owners[id.0 as usize]];
        flow.flying.retain(|io| io.0 != id);
        flow.anticipated = now + self.anticipation;
        self.room += 1;
        Credit(u16::MAX)
    }

    fn wake_at(&self) -> Instant {
        self.wake_at
    }
}
