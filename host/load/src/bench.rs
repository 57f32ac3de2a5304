//! Connecting the workloads, and running them side by side.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{panic, thread};

use gimbal_initiator::{Controller, Options};

use crate::worker::{Gauge, Worker};
use crate::{Error, Plan, Report, Workload};

const PROGRESS_PERIOD: Duration = Duration::from_millis(50);
/// Idle connections are grouped as a 63-core host would open them, admin queue included.
const IDLE_GROUP: u32 = 64;

/// A benchmark whose connections are open. Run it at once: nothing keeps them alive until then.
pub struct Bench {
    warm_up: Duration,
    duration: Duration,
    workers: Vec<Worker>,
    idle: Vec<Controller>,
}

/// A look at a running benchmark.
#[derive(Clone, Debug)]
pub struct Progress {
    /// The time since the start of the warm-up.
    pub elapsed: Duration,
    /// One for each workload, in order.
    pub tenants: Vec<TenantProgress>,
}

/// A look at one workload.
#[derive(Clone, Copy, Debug, Default)]
pub struct TenantProgress {
    /// IOs completed since the start of the warm-up.
    pub ios: u64,
    /// The target's latest credit. Zero is none.
    pub credit: u16,
}

impl Bench {
    /// Checks the plan and opens every connection. It sends no IO.
    ///
    /// It raises the process's soft limit on open files, which a thousand connections exceed.
    pub fn connect(plan: &Plan) -> Result<Self, Error> {
        plan.check()?;
        // If this fails and it matters, a connection will say so.
        let _ = rlimit::increase_nofile_limit(u64::MAX);
        let Plan { warm_up, duration, .. } = *plan;
        let mut bench = Self { warm_up, duration, workers: Vec::new(), idle: Vec::new() };
        for (seed, workload) in (0..).zip(&plan.workloads) {
            let mut worker = Worker::connect(workload.clone(), seed)?;
            if let Some(sibling) = bench.workers.iter().find(|other| other.is_same_tenant(&worker))
            {
                worker.controller.share_credit_with(&sibling.controller);
            }
            bench.workers.push(worker);
            bench.keep_alive(workload)?;
        }
        let first = &plan.workloads[0];
        while let missing @ 1.. = plan.idle_connections - bench.idle_connections() {
            let queues = (missing.min(IDLE_GROUP) - 1) as u16;
            let options = Options { queues, ..first.options.clone() };
            let controller = Controller::connect(first.address, &first.subsystem, &options);
            bench.idle.push(controller.map_err(|error| first.unreachable(error))?);
            bench.keep_alive(first)?;
        }
        Ok(bench)
    }

    /// Runs until the plan's time is up or `stop` is set. Calls `progress` 20 times a second.
    pub fn run(mut self, stop: &AtomicBool, mut progress: impl FnMut(Progress)) -> Report {
        let idle_connections = self.idle_connections();
        let mut idle_error = None;
        let gauges: Vec<Gauge> = self.workers.iter().map(|_| Gauge::default()).collect();
        let start = Instant::now();
        let window = start + self.warm_up..start + self.warm_up + self.duration;
        let tenants = thread::scope(|scope| {
            let window = &window;
            let threads: Vec<_> = (self.workers.into_iter().zip(&gauges))
                .map(|(worker, gauge)| scope.spawn(move || worker.run(window.clone(), stop, gauge)))
                .collect();
            while !threads.iter().all(|thread| thread.is_finished()) {
                thread::sleep(PROGRESS_PERIOD);
                idle_error = idle_error.take().or(tend(&mut self.idle).err());
                let read = |gauge: &Gauge| TenantProgress {
                    ios: gauge.ios.load(Relaxed),
                    credit: gauge.credit.load(Relaxed),
                };
                progress(Progress {
                    elapsed: start.elapsed(),
                    tenants: gauges.iter().map(read).collect(),
                });
            }
            let results = threads.into_iter().map(|thread| thread.join());
            results.map(|result| result.unwrap_or_else(|bug| panic::resume_unwind(bug))).collect()
        });
        let idle_error = idle_error.map(|error| error.to_string());
        Report { interrupted: stop.load(Relaxed), idle_connections, idle_error, tenants }
    }

    fn idle_connections(&self) -> u32 {
        self.idle.iter().map(|controller| u32::from(controller.limits().queues) + 1).sum()
    }

    /// Tends the controllers that are waiting while `connecting` opens its own.
    fn keep_alive(&mut self, connecting: &Workload) -> Result<(), Error> {
        let waiting = self.workers.iter_mut().map(|worker| &mut worker.controller);
        tend(waiting.chain(&mut self.idle)).map_err(|error| connecting.unreachable(error))
    }
}

/// Lets controllers that have no IO send their keep-alives.
fn tend<'a>(
    controllers: impl IntoIterator<Item = &'a mut Controller>,
) -> Result<(), gimbal_initiator::Error> {
    controllers.into_iter().try_for_each(|idle| idle.poll(Duration::ZERO, &mut Vec::new()))
}
