//! Runs a range of seeds, or replays one with a trace.

use clap::Parser;
use gimbal_sim::{Detail, run, run_all};
use std::process::ExitCode;

/// Simulates the whole target against faulty hosts, networks and drives.
#[derive(Parser)]
enum Arguments {
    /// Runs many seeds, and prints what they came across
    Run {
        /// How many
        count: u64,
        /// The first seed
        #[arg(long, default_value_t = 0)]
        from: u64,
        /// Stop after this many have failed
        #[arg(long, default_value_t = 10)]
        most_failures: usize,
    },
    /// Runs one seed, and prints its scenario and all that happens
    Replay {
        /// The seed
        seed: u64,
        /// Print every TCP segment too
        #[arg(long)]
        segments: bool,
    },
}

fn main() -> ExitCode {
    match Arguments::parse() {
        Arguments::Replay { seed, segments } => {
            print!("{}", run(seed, if segments { Detail::Segments } else { Detail::Events }));
            ExitCode::SUCCESS
        }
        Arguments::Run { count, from, most_failures } => {
            let outcome = run_all(from..from.saturating_add(count), most_failures);
            print!("{}", outcome.tally);
            if outcome.failed.is_empty() {
                return ExitCode::SUCCESS;
            }
            eprintln!("these seeds failed: {:?}; see why with `replay SEED`", outcome.failed);
            ExitCode::FAILURE
        }
    }
}
