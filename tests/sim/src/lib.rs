//! The image's own loop, TCP stack, engine, switch and manager against simulated hosts, a lossy
//! network and faulty drives, in virtual time.
//!
//! A seed picks the scenario and everything that happens in it, so a run can be replayed. A
//! broken promise is a panic, like one of the target's own. `docs/simulation.md` lists the checks.

/// Prints a line of the trace, if there is to be one.
macro_rules! trace {
    ($stage:expr, $($line:tt)*) => {
        if $stage.detail >= $crate::Detail::Events {
            $stage.print(format_args!($($line)*));
        }
    };
}

mod crowd;
mod host;
mod model;
mod scenario;
mod segment;
mod stage;
mod story;
mod tally;
mod target;
mod wire;
mod world;

pub use crowd::{Capacity, fill_to_the_limits, lose_a_whole_pool, reconnect_at_once};
pub use stage::Detail;
pub use story::run;
pub use tally::{Seen, Tally};

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

/// What a range of seeds came to.
#[derive(Debug, Default)]
pub struct Outcome {
    /// What the runs that passed came across.
    pub tally: Tally,
    /// The seeds that failed, in order. Each has printed why.
    pub failed: Vec<u64>,
}

/// Runs `seeds` on every processor, and starts no more once `most_failures` have failed.
pub fn run_all(seeds: Range<u64>, most_failures: usize) -> Outcome {
    let (next, outcome) = (AtomicU64::new(seeds.start), Mutex::new(Outcome::default()));
    let work = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < seeds.end
        {
            let result = catch_unwind(|| run(seed, Detail::None));
            let mut outcome = outcome.lock().expect("nothing panics under the lock");
            match result {
                Ok(tally) => outcome.tally += &tally,
                Err(_) => {
                    eprintln!("seed {seed} failed");
                    outcome.failed.push(seed);
                }
            }
            if outcome.failed.len() >= most_failures {
                next.store(seeds.end, Ordering::Relaxed);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let mut outcome = outcome.into_inner().expect("nothing panics under the lock");
    outcome.failed.sort_unstable();
    outcome
}
