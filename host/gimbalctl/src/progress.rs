//! The live view of a benchmark, on standard error if that is a terminal.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use gimbal_cli::text::{or_dash, table};
use gimbal_load::{Plan, Progress, TenantProgress};

const PERIOD: Duration = Duration::from_millis(500);
// Erasing counts lines, so the view must neither scroll nor wrap on a small terminal.
const MAX_ROWS: usize = 16;
const MAX_NAME: usize = 24;

/// Redraws in place, and leaves nothing behind when dropped.
pub struct Display<'a> {
    plan: &'a Plan,
    on_terminal: bool,
    previous: Progress,
    lines: usize,
}

impl<'a> Display<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let tenants = vec![TenantProgress::default(); plan.workloads.len()];
        let previous = Progress { elapsed: Duration::ZERO, tenants };
        Self { plan, on_terminal: io::stderr().is_terminal(), previous, lines: 0 }
    }

    pub fn show(&mut self, now: Progress) {
        let interval = now.elapsed - self.previous.elapsed;
        if !self.on_terminal || interval < PERIOD {
            return;
        }
        let (phase, done, whole) = match now.elapsed.checked_sub(self.plan.warm_up) {
            None => ("warming up", now.elapsed, self.plan.warm_up),
            Some(measured) => ("measuring", measured.min(self.plan.duration), self.plan.duration),
        };
        let tenants =
            self.plan.workloads.iter().zip(now.tenants.iter().zip(&self.previous.tenants));
        let rows = tenants.take(MAX_ROWS).map(|(workload, (now, before))| {
            let iops = (now.ios - before.ios) as f64 / interval.as_secs_f64();
            [
                workload.name.chars().take(MAX_NAME).collect(),
                format!("{iops:.0}"),
                format!("{:.1}", iops * workload.size as f64 / 1e6),
                or_dash(Some(now.credit).filter(|&credit| credit > 0)),
            ]
        });
        let rows = table(["TENANT", "IOPS", "MB/s", "CREDIT"], 1, rows);
        let (done, whole) = (done.as_secs_f64(), whole.as_secs_f64());
        self.draw(&format!("{phase}: {done:.1} of {whole:.1} s (Ctrl-C stops)\n{rows}"));
        self.previous = now;
    }

    fn draw(&mut self, view: &str) {
        // Up to the old view's first line, and erase from there.
        let erase =
            if self.lines > 0 { format!("\r\x1b[{}A\x1b[J", self.lines) } else { String::new() };
        self.lines = view.lines().count();
        // A terminal that has gone away is no reason to lose the measurement.
        let _ = io::stderr().write_all((erase + view).as_bytes());
    }
}

impl Drop for Display<'_> {
    fn drop(&mut self) {
        self.draw("");
    }
}
