//! A long run of the image under verified load and connection churn, which must leave every pool
//! and the heap as it found them.
//!
//! Stretches of churn alternate with stretches of one command at a time. In those nothing else
//! stirs the target, so a lost notification or interrupt shows as a stall.

mod churn;
mod cut;
mod quiet;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{ExitCode, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use churn::Churn;
use clap::Parser;
use gimbal_e2e::{Lan, Operator, PATIENCE, family, in_namespace, metrics_table, scrape};
use quiet::Quiet;

/// Marks a result among the lines of the console and of the harness.
const RESULT: &str = "soak: ";
const CONSOLE_LINES: usize = 40;
const LONGEST_STRETCH: Duration = Duration::from_secs(60);
/// Queues of requests and letters keep the largest size that they ever had.
const HEAP_SLACK: i64 = 4096;

/// Soaks the image under QEMU. GIMBAL_IMAGE names one to use in place of the checkout's.
#[derive(Parser)]
struct Cli {
    /// How long, such as 30m
    #[arg(value_parser = humantime::parse_duration)]
    time: Duration,
    /// The target's cores
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=8))]
    cores: u8,
    /// The percentage of the time in which there is load
    #[arg(long, default_value_t = 40, value_parser = clap::value_parser!(u32).range(1..=100))]
    duty: u32,
}

/// The end of a stretch, and how much of it is spent resting.
#[derive(Clone, Copy)]
struct Pace {
    end: Instant,
    duty: u32,
}

impl Pace {
    /// Repeats `work` to the end, at least once, as one of `sharers` that have the duty together.
    fn repeat(self, sharers: u32, mut work: impl FnMut()) {
        loop {
            let start = Instant::now();
            work();
            let next = start + start.elapsed() * sharers * 100 / self.duty;
            // Controllers need their keep-alives.
            let rest = next.min(self.end).saturating_duration_since(Instant::now());
            thread::sleep(rest.min(Duration::from_secs(2)));
            if Instant::now() >= self.end {
                return;
            }
        }
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let Some(lan) = Lan::create() else { return supervise() };
    let operator = Operator::new(&lan);
    let mut target = operator.target(&lan, &metrics_table(), 2);
    target.machine.cores = cli.cores;
    let mut running = target.serve();
    let pools = Reading::take(&operator).pools;
    let mut churn = Churn::new(&operator);
    let mut quiet = Quiet::new(running.qemu.id());
    let pace = |time| Pace { end: Instant::now() + time, duty: cli.duty };

    // One of everything first, for what is allocated on first use.
    churn.run(pace(Duration::ZERO));
    churn.hang_up();
    let heap = Reading::settled(&operator, &pools, i64::MAX).heap;
    let start = Instant::now();
    while let Some(left) = cli.time.checked_sub(start.elapsed()) {
        let stretch = (left / 2).min(LONGEST_STRETCH);
        churn.run(pace(stretch));
        quiet.run(&mut churn.members[0], pace(stretch));
        assert!(!running.console.has_ended(), "the target has stopped");
        println!("{RESULT}{:.0?}: {churn}; {quiet}", start.elapsed());
    }
    churn.hang_up();
    churn.audit();

    let end = Reading::settled(&operator, &pools, heap + HEAP_SLACK);
    println!("{RESULT}all {} pools are back where they started: {pools:?}", pools.len());
    println!("{RESULT}the heap, without the log, held {heap} bytes and now holds {}", end.heap);
    assert_eq!(quiet.stalls, 0, "commands stalled");
    ExitCode::SUCCESS
}

struct Reading {
    pools: BTreeMap<String, i64>,
    heap: i64,
}

impl Reading {
    /// The best of a few scrapes, each of which may find the last one's buffers still in use.
    fn take(operator: &Operator) -> Self {
        let mut best = Self { pools: BTreeMap::new(), heap: i64::MAX };
        for _ in 0..4 {
            thread::sleep(Duration::from_millis(50));
            let page = scrape(operator.address.ip());
            for (labels, free) in family(&page, "gimbal_pool_free") {
                let most = best.pools.entry(labels).or_default();
                *most = free.max(*most);
            }
            let [used, log] =
                ["gimbal_heap_used_bytes", "gimbal_log_bytes"].map(|name| family(&page, name)[""]);
            best.heap = best.heap.min(used - log);
        }
        best
    }

    /// Waits for closed connections to drain.
    fn settled(operator: &Operator, pools: &BTreeMap<String, i64>, most_heap: i64) -> Self {
        let start = Instant::now();
        loop {
            let now = Self::take(operator);
            if now.pools == *pools && now.heap <= most_heap {
                return now;
            }
            assert!(
                start.elapsed() < PATIENCE,
                "a leak: {:?} and {} bytes, not {pools:?} and at most {most_heap}",
                now.pools,
                now.heap
            );
        }
    }
}

/// Runs this program again in a network namespace. The console is shown only after a failure.
fn supervise() -> ExitCode {
    let mut command = in_namespace();
    // Drive files in memory, so that a busy disk is not taken for a stall.
    command.args(env::args_os().skip(1)).env("TMPDIR", "/dev/shm").stdout(Stdio::piped());
    let mut child = command.spawn().expect("unshare runs");
    let mut console = std::collections::VecDeque::new();
    for line in BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok) {
        match line.strip_prefix(RESULT) {
            Some(result) => println!("{result}"),
            None => console.push_back(line),
        }
        console.drain(..console.len().saturating_sub(CONSOLE_LINES));
    }
    if child.wait().is_ok_and(|status| status.success()) {
        return ExitCode::SUCCESS;
    }
    console.iter().for_each(|line| eprintln!("{line}"));
    ExitCode::FAILURE
}
