//! The loop of one workload.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gimbal_initiator::{Controller, Error, Namespace, Reply, Request};
use rand::{Rng, SeedableRng, rngs::SmallRng};

use crate::report::Tally;
use crate::{Pattern, TenantReport, Workload};

/// The longest sleep, and so how soon a stop is noticed.
const NAP: Duration = Duration::from_millis(20);
/// How far a paced workload may catch up after a stall.
const CATCH_UP: Duration = Duration::from_millis(100);
/// How long an interrupted run waits for its last IOs.
const GRACE: Duration = Duration::from_secs(1);

// A request's tag, and its index in the pairs below.
const READ: usize = 0;
const WRITE: usize = 1;

/// What a worker shows while it runs. Each has a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
pub struct Gauge {
    pub ios: AtomicU64,
    pub credit: AtomicU16,
}

pub struct Worker {
    workload: Workload,
    pub controller: Controller,
    namespace: Namespace,
    /// How many IOs fit the region, and which of them is next in sequence.
    places: u64,
    next_place: u64,
    rng: SmallRng,
    outstanding: u64,
    /// Kept apart, so that writes stay random bytes and never become the zeros that reads bring.
    buffers: [Vec<Vec<u8>>; 2],
    tallies: [Tally; 2],
    replies: Vec<Reply>,
    /// How much of the measuring window has passed.
    measured: Duration,
}

impl Worker {
    pub fn connect(workload: Workload, seed: u64) -> Result<Self, crate::Error> {
        let mut options = workload.options.clone();
        options.depth = options.depth.max(workload.depth);
        let (namespaces, controller) =
            Controller::connect(workload.address, &workload.subsystem, &options)
                .and_then(|mut controller| Ok((controller.namespaces()?, controller)))
                .map_err(|error| workload.unreachable(error))?;
        let wanted = |ns: &&Namespace| workload.namespace.is_none_or(|id| id == ns.id);
        let ids: Vec<_> = namespaces.iter().map(|ns| ns.id).collect();
        let Some(&namespace) = namespaces.iter().find(wanted) else {
            return Err(workload.fault(format_args!("no such namespace; the drive has {ids:?}")));
        };
        if workload.namespace.is_none() && ids.len() > 1 && workload.read_percent < 100 {
            return Err(workload.fault(format_args!("name the namespace to overwrite, of {ids:?}")));
        }
        let region = workload.region(&namespace)?;
        Ok(Self {
            places: (region.end - region.start) / workload.size,
            next_place: 0,
            workload,
            controller,
            namespace,
            rng: SmallRng::seed_from_u64(seed),
            outstanding: 0,
            buffers: Default::default(),
            tallies: [Tally::new(), Tally::new()],
            replies: Vec::new(),
            measured: Duration::ZERO,
        })
    }

    pub fn is_same_tenant(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.workload, &other.workload);
        ours.options.host == theirs.options.host && ours.subsystem == theirs.subsystem
    }

    /// Runs until the end of `window`, in which it measures, or until `stop`.
    pub fn run(mut self, window: Range<Instant>, stop: &AtomicBool, gauge: &Gauge) -> TenantReport {
        let outcome = self.load(&window, stop, gauge).and_then(|()| self.drain(stop));
        let (size, limits) = (self.workload.size, self.controller.limits());
        let [read, write] = &self.tallies;
        TenantReport {
            host: self.workload.options.host.to_string(),
            subsystem: self.workload.subsystem.to_string(),
            size,
            outstanding: self.workload.in_flight(),
            queues: limits.queues,
            queue_depth: limits.depth,
            credit: Some(gauge.credit.load(Relaxed)).filter(|&credit| credit > 0),
            seconds: self.measured.as_secs_f64(),
            total: read.plus(write).figures(size, self.measured),
            read: read.figures(size, self.measured),
            write: write.figures(size, self.measured),
            error: outcome.err().map(|error| error.to_string()),
            name: self.workload.name,
        }
    }

    fn load(
        &mut self,
        window: &Range<Instant>,
        stop: &AtomicBool,
        gauge: &Gauge,
    ) -> Result<(), Error> {
        let interval = self.workload.rate.map(|rate| Duration::from_secs_f64(1.0 / rate));
        let mut now = Instant::now();
        let mut due = now;
        while now < window.end && !stop.load(Relaxed) {
            due = due.max(now.checked_sub(CATCH_UP).unwrap_or(now));
            while self.has_room() && due <= now {
                self.submit()?;
                due += interval.unwrap_or_default();
            }
            let wake = if self.has_room() { due.min(window.end) } else { window.end };
            self.controller.poll((wake - now).min(NAP), &mut self.replies)?;
            now = Instant::now();
            self.measured = now.min(window.end) - window.start;
            gauge.ios.fetch_add(self.replies.len() as u64, Relaxed);
            gauge.credit.store(self.controller.credit().unwrap_or(0), Relaxed);
            self.settle(now >= window.start, window.contains(&now))?;
        }
        Ok(())
    }

    fn drain(&mut self, stop: &AtomicBool) -> Result<(), Error> {
        let start = Instant::now();
        while self.outstanding > 0 && !(stop.load(Relaxed) && start.elapsed() > GRACE) {
            self.controller.poll(NAP, &mut self.replies)?;
            self.settle(!self.measured.is_zero(), false)?;
        }
        Ok(())
    }

    fn has_room(&self) -> bool {
        self.outstanding < self.workload.in_flight()
    }

    fn submit(&mut self) -> Result<(), Error> {
        let Workload { size, read_percent, pattern, offset, priority, .. } = self.workload;
        let place = match pattern {
            Pattern::Random => self.rng.random_range(0..self.places),
            Pattern::Sequential => self.next_place,
        };
        self.next_place = (place + 1) % self.places;
        let direction = if self.rng.random_ratio(read_percent.into(), 100) { READ } else { WRITE };
        let buffer = self.buffers[direction].pop().unwrap_or_else(|| {
            let mut buffer = vec![0; size as usize];
            self.rng.fill(&mut buffer[..]);
            buffer
        });
        let make = if direction == READ { Request::read } else { Request::write };
        let request = make(&self.namespace, offset + place * size, buffer)?;
        self.controller.submit(request.tag(direction as u64).priority(priority));
        self.outstanding += 1;
        Ok(())
    }

    /// Takes in the replies, with their latency if `timed` and as throughput if `counted`.
    fn settle(&mut self, timed: bool, counted: bool) -> Result<(), Error> {
        for reply in self.replies.drain(..) {
            let direction = reply.tag as usize;
            let reply = reply.check(["Read", "Write"][direction])?;
            if timed {
                self.tallies[direction].record_latency(reply.latency);
            }
            self.tallies[direction].ios += u64::from(counted);
            self.buffers[direction].push(reply.data);
            self.outstanding -= 1;
        }
        Ok(())
    }
}
