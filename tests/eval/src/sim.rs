//! The event loop: hosts, a fabric, a scheduler and a drive.
//!
//! An IO's latency runs from when its tenant wanted it, so it includes any wait at the host for
//! credit or for a queue entry. The target's CPU and the network's bandwidth are never the limit.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use gimbal_base::{Instant, Span};
use gimbal_flash::{Command, Drive, Op};
use gimbal_switch::{Credit, Io, IoId, Kind, Limits, Priority, Snapshot, Switch, TenantId};
use hdrhistogram::Histogram;
use rand::{Rng, SeedableRng, rngs::SmallRng};

use crate::emulated::Emulated;
use crate::scenario::{Group, Scenario};

/// The fabric's round trip, all of it charged on the way to the target.
pub(crate) const ROUND_TRIP: Span = Span::from_micros(8);
/// A polling loop comes round no faster than this.
pub(crate) const POLL: Span = Span::from_nanos(200);
/// The size of the drive's submission queue.
const DRIVE_DEPTH: u16 = 1023;
/// Tenants that join together do so within this time, in an order that the seed picks.
const STAGGER: Span = Span::from_millis(1);

/// What stands between the hosts and the drive. The methods are those of [`Switch`].
pub trait Arbiter {
    /// Queues an IO.
    fn enqueue(&mut self, id: IoId, io: Io, now: Instant);
    /// The next IO to send to the drive.
    fn dispatch(&mut self, now: Instant) -> Option<IoId>;
    /// Records the end of an IO.
    fn complete(&mut self, id: IoId, now: Instant) -> Credit;
    /// When to call `dispatch` again if nothing arrives or completes.
    fn wake_at(&self) -> Instant;
    /// Its state, for time series.
    fn snapshot(&self) -> Snapshot {
        Snapshot::default()
    }
}

impl Arbiter for Switch {
    fn enqueue(&mut self, id: IoId, io: Io, now: Instant) {
        self.enqueue(id, io, now);
    }

    fn dispatch(&mut self, now: Instant) -> Option<IoId> {
        self.dispatch(now)
    }

    fn complete(&mut self, id: IoId, now: Instant) -> Credit {
        self.complete(id, true, now)
    }

    fn wake_at(&self) -> Instant {
        self.wake_at()
    }

    fn snapshot(&self) -> Snapshot {
        self.snapshot()
    }
}

/// What one group of tenants got in the measured time.
#[derive(Clone, Debug)]
pub struct Share {
    /// Each tenant's bytes a second.
    pub rates: Vec<f64>,
    latency: Histogram<u64>,
    once_sent: Histogram<u64>,
}

impl Share {
    /// The whole group's bytes a second.
    pub fn rate(&self) -> f64 {
        self.rates.iter().sum()
    }

    /// The mean latency in microseconds.
    pub fn mean_micros(&self) -> f64 {
        self.latency.mean() / 1e3
    }

    /// The 99th percentile of latency in microseconds. Infinite for a group that got nothing.
    pub fn p99_micros(&self) -> f64 {
        p99_micros(&self.latency)
    }

    /// The same without the wait at the host.
    pub fn p99_micros_once_sent(&self) -> f64 {
        p99_micros(&self.once_sent)
    }
}

pub(crate) fn p99_micros(nanos: &Histogram<u64>) -> f64 {
    if nanos.is_empty() { f64::INFINITY } else { nanos.value_at_quantile(0.99) as f64 / 1e3 }
}

/// What one group did in one interval.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    /// Bytes of the IOs that ended.
    pub bytes: u64,
    /// The longest of their latencies.
    pub slowest: Span,
}

/// One interval of a time series.
#[derive(Clone, Debug)]
pub struct Sample {
    /// Its end.
    pub at: Instant,
    /// What each group did.
    pub groups: Vec<Tally>,
    /// The scheduler's state at its end.
    pub state: Snapshot,
}

/// The result of a run.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// What each group got.
    pub groups: Vec<Share>,
    /// The run over time.
    pub series: Vec<Sample>,
}

impl Outcome {
    /// Everyone's bytes a second.
    pub fn rate(&self) -> f64 {
        self.groups.iter().map(Share::rate).sum()
    }
}

struct Host<'a> {
    group: &'a Group,
    /// The group's index, and the tenant's within it.
    place: (usize, usize),
    /// When each IO that has not been sent yet was wanted.
    wanted: VecDeque<Instant>,
    outstanding: u16,
    window: u16,
}

#[derive(Clone, Copy)]
struct Outstanding {
    io: Io,
    wanted: Instant,
    sent: Instant,
}

struct Simulation<'a> {
    scenario: &'a Scenario,
    arbiter: &'a mut dyn Arbiter,
    drive: Box<dyn Drive>,
    rng: SmallRng,
    hosts: Vec<Host<'a>>,
    /// When hosts join, or next want an IO in an open loop.
    timers: BinaryHeap<Reverse<(Instant, u16)>>,
    fabric: VecDeque<(Instant, IoId)>,
    ios: Vec<Option<Outstanding>>,
    free: Vec<IoId>,
    /// Sequential writers share one stream. Apart, they would lap each other on the scaled-down
    /// drive within seconds and fragment it, which on a real one takes hours.
    stream: u64,
    tallies: Vec<Tally>,
    outcome: Outcome,
}

impl Scenario {
    /// Each tenant's group, in order of [`TenantId`].
    pub fn tenants(&self) -> impl Iterator<Item = &Group> {
        self.groups.iter().flat_map(|group| std::iter::repeat_n(group, group.tenants.into()))
    }

    /// The sizes that a scheduler needs for this scenario.
    pub fn limits(&self) -> Limits {
        Limits {
            tenants: self.tenants().count() as u16,
            ios: self.tenants().map(|group| u32::from(group.depth)).sum(),
            drive_depth: DRIVE_DEPTH,
        }
    }

    pub(crate) fn drive(&self, seed: u64) -> Box<dyn Drive> {
        let drive = self.model.build(self.condition, seed);
        match self.behind_qemu {
            Some(slowdown) => Box::new(Emulated::new(drive, slowdown)),
            None => drive,
        }
    }

    /// Simulates the scenario. The same seed gives the same outcome.
    pub fn run(&self, arbiter: &mut dyn Arbiter, seed: u64) -> Outcome {
        Simulation::new(self, arbiter, seed).run()
    }
}

impl<'a> Simulation<'a> {
    fn new(scenario: &'a Scenario, arbiter: &'a mut dyn Arbiter, seed: u64) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let (mut hosts, mut timers, mut groups) = (Vec::new(), BinaryHeap::new(), Vec::new());
        for (index, group) in scenario.groups.iter().enumerate() {
            for member in 0..group.tenants.into() {
                let joins = group.joins + Span::from_nanos(rng.random_range(0..STAGGER.nanos()));
                timers.push(Reverse((joins, hosts.len() as u16)));
                let (place, wanted) = ((index, member), VecDeque::new());
                hosts.push(Host { group, place, wanted, outstanding: 0, window: group.depth });
            }
            let latency = Histogram::new(2).expect("two digits is a valid precision");
            let rates = vec![0.0; group.tenants.into()];
            groups.push(Share { rates, once_sent: latency.clone(), latency });
        }
        let ios = scenario.limits().ios;
        let drive = scenario.drive(rng.random());
        Self {
            scenario,
            arbiter,
            drive,
            rng,
            hosts,
            timers,
            fabric: VecDeque::new(),
            ios: vec![None; ios as usize],
            free: (0..ios).map(IoId).collect(),
            stream: 0,
            tallies: vec![Tally::default(); groups.len()],
            outcome: Outcome { groups, series: Vec::new() },
        }
    }

    fn run(mut self) -> Outcome {
        let Scenario { warm_up, measured, sample, .. } = *self.scenario;
        let end = Instant::ZERO + warm_up + measured;
        let mut now = Instant::ZERO;
        while now < end {
            let until = end.min(now + sample);
            while now < until {
                now = self.step(now, until);
            }
            let groups = self.tallies.iter_mut().map(std::mem::take).collect();
            self.outcome.series.push(Sample { at: now, groups, state: self.arbiter.snapshot() });
        }
        for rate in self.outcome.groups.iter_mut().flat_map(|group| &mut group.rates) {
            *rate /= seconds(measured);
        }
        self.outcome
    }

    /// Handles the next event, if one comes by `until`, and returns the new time.
    fn step(&mut self, before: Instant, until: Instant) -> Instant {
        let arrival = self.fabric.front().map_or(Instant::NEVER, |next| next.0);
        let timer = self.timers.peek().map_or(Instant::NEVER, |next| next.0.0);
        let wake = self.arbiter.wake_at().max(before + POLL);
        let mut now = until.min(arrival).min(timer).min(wake);
        if let Some((ended, tag)) = self.drive.advance(now) {
            now = ended;
            self.complete(IoId(tag), now);
        } else if let Some((_, id)) = self.fabric.pop_front_if(|next| next.0 == now) {
            self.arbiter.enqueue(id, self.io(id), now);
        } else if timer == now {
            let Reverse((_, tenant)) = self.timers.pop().expect("a timer is due");
            self.fire(tenant, now);
        }
        while let Some(id) = self.arbiter.dispatch(now) {
            self.submit(id, now);
        }
        now
    }

    fn io(&self, id: IoId) -> Io {
        self.ios[id.0 as usize].expect("the scheduler names only outstanding IOs").io
    }

    fn fire(&mut self, tenant: u16, now: Instant) {
        let host = &mut self.hosts[usize::from(tenant)];
        match host.group.arrivals_per_sec {
            _ if now >= host.group.leaves => return,
            None => host.wanted.resize(host.group.depth.into(), now),
            Some(rate) => {
                host.wanted.push_back(now);
                let gap = -(1.0 - self.rng.random::<f64>()).ln() / rate * 1e9;
                self.timers.push(Reverse((now + Span::from_nanos(gap as u64), tenant)));
            }
        }
        self.send(TenantId(tenant), now);
    }

    fn send(&mut self, tenant: TenantId, now: Instant) {
        let host = &mut self.hosts[usize::from(tenant.0)];
        while host.outstanding < host.window
            && let Some(wanted) = host.wanted.pop_front()
        {
            let workload = match host.group.flip {
                Some((at, flipped)) if now >= at => flipped,
                _ => host.group.workload,
            };
            let write = self.rng.random_range(0..100) < workload.write_percent;
            let kind = if write { Kind::Write } else { Kind::Read };
            let io = Io { tenant, kind, bytes: workload.bytes, priority: Priority::Normal };
            let id = self.free.pop().expect("there is an id for every queue entry");
            self.ios[id.0 as usize] = Some(Outstanding { io, wanted, sent: now });
            self.fabric.push_back((now + ROUND_TRIP, id));
            host.outstanding += 1;
        }
    }

    fn submit(&mut self, id: IoId, now: Instant) {
        let Io { kind, bytes, tenant, .. } = self.io(id);
        let op = if kind == Kind::Write { Op::Write } else { Op::Read };
        let size = u64::from(bytes);
        let offset =
            if op == Op::Write && self.hosts[usize::from(tenant.0)].group.workload.is_large() {
                self.stream += size;
                self.stream - size
            } else {
                self.rng.random_range(0..self.drive.capacity() / size) * size
            };
        self.drive.submit(Command { tag: id.0, op, offset, bytes }, now);
    }

    fn complete(&mut self, id: IoId, now: Instant) {
        let Outstanding { io, wanted, sent } =
            self.ios[id.0 as usize].take().expect("an IO ends once");
        let Credit(credit) = self.arbiter.complete(id, now);
        self.free.push(id);
        let host = &mut self.hosts[usize::from(io.tenant.0)];
        let (group, member) = host.place;
        let (latency, tally) = (now - wanted, &mut self.tallies[group]);
        tally.bytes += u64::from(io.bytes);
        tally.slowest = tally.slowest.max(latency);
        if now >= Instant::ZERO + self.scenario.warm_up {
            let share = &mut self.outcome.groups[group];
            share.rates[member] += f64::from(io.bytes);
            share.latency.record(latency.nanos()).expect("the histogram grows");
            share.once_sent.record((now - sent).nanos()).expect("the histogram grows");
        }
        host.outstanding -= 1;
        if self.scenario.obey_credits {
            host.window = credit.min(host.group.depth);
        }
        if host.group.arrivals_per_sec.is_none() && now < host.group.leaves {
            host.wanted.push_back(now);
        }
        self.send(io.tenant, now);
    }
}

/// A span in seconds.
pub fn seconds(span: Span) -> f64 {
    span.nanos() as f64 / 1e9
}
