//! Loading a target, and reading off what the load costs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{panic, thread};

use anyhow::{Context, Result, bail, ensure};
use gimbal_e2e::PATIENCE;
use gimbal_load::{Bench, Figures, Plan, Report, Workload};

use crate::case::Case;
use crate::rig::{self, Rig};

/// Lets TCP's windows open, and QEMU translate the code.
const WARM_UP: Duration = Duration::from_millis(700);
pub const POLL: Duration = Duration::from_millis(100);
/// The IOs in flight at either end of a count are only partly in it. So a count goes on until it
/// holds this many times as many, or is [`MAX_STRETCH`] times as long as was asked.
const TURNOVERS: u64 = 30;
const MAX_STRETCH: u32 = 4;

impl Rig {
    /// IOPS and latency as the host sees them.
    pub fn speed(&mut self, case: Case, time: Duration) -> Result<Figures> {
        let report = self.connect(case, time)?.run(&AtomicBool::new(false), |_| ());
        Ok(checked(report)?.tenants.remove(0).total)
    }

    /// Guest instructions for each IO, polling included.
    pub fn instructions(&mut self, case: Case, time: Duration) -> Result<f64> {
        self.under_load(case, |rig| rig.count(case, time))
    }

    /// Like [`Rig::instructions`], for a load that is running.
    pub fn count(&mut self, case: Case, time: Duration) -> Result<f64> {
        let first = self.monitor.sample(|_| Ok(()))?;
        let start = Instant::now();
        let enough = first.bytes + TURNOVERS * self.bytes_in_flight(case);
        thread::sleep(time);
        while start.elapsed() < time * MAX_STRETCH && self.monitor.drive_bytes()? < enough {
            thread::sleep(POLL);
        }
        let done = self.monitor.sample(|_| Ok(()))?.since(first);
        ensure!(done.bytes > 0, "no IO completed");
        Ok(done.per_io(case.size))
    }

    /// Calls `observe` while the load runs, once it has warmed up.
    pub fn under_load<T>(
        &mut self,
        case: Case,
        observe: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let bench = self.connect(case, Duration::from_secs(24 * 3600))?;
        let stop = AtomicBool::new(false);
        thread::scope(|scope| {
            let load = scope.spawn(|| bench.run(&stop, |_| ()));
            let seen = self.warm_up(case, || load.is_finished()).and_then(|()| observe(self));
            stop.store(true, Relaxed);
            checked(load.join().unwrap_or_else(|bug| panic::resume_unwind(bug)))?;
            seen
        })
        .with_context(|| format!("{}, {case}", self.software))
    }

    fn warm_up(&mut self, case: Case, has_ended: impl Fn() -> bool) -> Result<()> {
        let start = Instant::now();
        let warm = self.monitor.drive_bytes()? + 2 * self.bytes_in_flight(case);
        thread::sleep(WARM_UP);
        while self.monitor.drive_bytes()? < warm {
            ensure!(start.elapsed() < PATIENCE && !has_ended(), "the load has stalled");
            thread::sleep(POLL);
        }
        Ok(())
    }

    pub fn bytes_in_flight(&self, case: Case) -> u64 {
        case.in_flight() * case.size * self.drives.len() as u64
    }

    fn connect(&self, case: Case, duration: Duration) -> Result<Bench> {
        eprintln!("loading {}: {case}", self.software);
        let mut workloads = Vec::new();
        for (drive, tenant) in
            self.drives.iter().flat_map(|drive| (0..case.tenants).map(move |index| (drive, index)))
        {
            let mut options = rig::options(tenant);
            options.queues = case.queues;
            (options.header_digest, options.data_digest) = (case.digests, case.digests);
            let name = format!("tenant {tenant}");
            let usual =
                Workload::new(&name, drive.address, drive.nqn.clone(), options.host.clone());
            let Case { depth, size, read_percent, .. } = case;
            workloads.push(Workload { options, depth, size, read_percent, ..usual });
        }
        let idle_connections = case.idle;
        let plan =
            Plan { workloads, warm_up: WARM_UP, duration, idle_connections, allow_writes: true };
        Bench::connect(&plan).with_context(|| format!("{}, {case}", self.software))
    }
}

/// A figure from a run in which something failed is no figure.
fn checked(report: Report) -> Result<Report> {
    let of_tenant = report.tenants.iter().find_map(|tenant| tenant.error.as_ref());
    if let Some(error) = of_tenant.or(report.idle_error.as_ref()) {
        bail!("the load failed: {error}");
    }
    Ok(report)
}
