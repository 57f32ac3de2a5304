//! One command at a time, and whether any of them stalls.
//!
//! The target looks at its devices once a second whatever happens, so a lost notification costs up
//! to that long. A busy machine causes such delays too, but the kernel counts the time that threads
//! wait for a processor, and a bystander notices when the whole machine stands still.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use crate::churn::Member;
use crate::{Pace, RESULT};

/// A command has stalled if this much of its time is not explained.
const STALL: Duration = Duration::from_millis(100);
const BURST: Duration = Duration::from_millis(30);
const NAP: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Quiet {
    qemu: u32,
    commands: u64,
    worst: Duration,
    worst_unexplained: Duration,
    pub stalls: u64,
}

impl Quiet {
    pub fn new(qemu: u32) -> Self {
        Self { qemu, ..Self::default() }
    }

    pub fn run(&mut self, member: &mut Member, pace: Pace) {
        let (mut controller, namespace) = member.open();
        let overslept = AtomicU64::new(0);
        let qemu = self.qemu;
        let excuses = || starved(qemu) + Duration::from_nanos(overslept.load(Relaxed));
        thread::scope(|scope| {
            scope.spawn(|| {
                while Instant::now() < pace.end + STALL {
                    let start = Instant::now();
                    thread::sleep(NAP);
                    overslept.fetch_add((start.elapsed() - NAP).as_nanos() as u64, Relaxed);
                }
            });
            pace.repeat(1, || {
                let (before, burst) = (excuses(), Instant::now());
                let mut longest = Duration::ZERO;
                while burst.elapsed() < BURST {
                    let start = Instant::now();
                    member.ledger.batch(&mut controller, &namespace, 1, 1).unwrap();
                    longest = longest.max(start.elapsed());
                    self.commands += 1;
                }
                if longest > STALL {
                    // The bystander has yet to report.
                    thread::sleep(NAP);
                }
                let unexplained = longest.saturating_sub(excuses().saturating_sub(before));
                if unexplained > STALL {
                    println!(
                        "{RESULT}a stall: {longest:.0?}, of which {unexplained:.0?} unexplained"
                    );
                    self.stalls += 1;
                }
                self.worst = self.worst.max(longest);
                self.worst_unexplained = self.worst_unexplained.max(unexplained);
            });
        });
    }
}

/// How long QEMU's threads and this one have waited for a processor: field 2 of `schedstat`.
fn starved(qemu: u32) -> Duration {
    let tasks = fs::read_dir(format!("/proc/{qemu}/task")).unwrap().flatten().map(|it| it.path());
    let wait = |task: std::path::PathBuf| {
        fs::read_to_string(task.join("schedstat")).ok()?.split(' ').nth(1)?.parse::<u64>().ok()
    };
    Duration::from_nanos(tasks.chain(["/proc/thread-self".into()]).filter_map(wait).sum())
}

impl fmt::Display for Quiet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { commands, worst, worst_unexplained, stalls, .. } = self;
        write!(f, "{commands} at depth 1, worst {worst:.0?}, ")?;
        write!(f, "worst beyond the machine's own delays {worst_unexplained:.0?}, {stalls} stalls")
    }
}
