//! The sweep that tunes every scheduler but the adaptive one for a drive.
//!
//! It starts from values that follow from the drive's standalone figures, and climbs: each
//! constant in turn is stepped up, or else down, for as long as that improves the score.

use gimbal_flash::Condition::{Clean, Fragmented};

use crate::cases::{self, Case};
use crate::contender::{Contender, Knobs};
use crate::lab::{Lab, TUNING_SEED, mean};
use crate::scenario::Workload;

/// A step is kept only if it multiplies the score by this much.
const WORTHWHILE: f64 = 1.005;
/// The score is divided by the readers' p99 to this power: halving it is worth 3.5%.
const TAIL_EXPONENT: f64 = 0.05;
const PASSES: usize = 2;

/// A constant's name, its starting value and the factor of one step. A factor of 1 fixes it.
type Axis = (&'static str, f64, f64);

fn axes(lab: &Lab, contender: Contender) -> Vec<Axis> {
    let [small_read, small_write] =
        [Workload::SMALL_READ, Workload::SMALL_WRITE].map(|w| lab.standalone_iops(w, Fragmented));
    let [large_read, large_write] =
        [Workload::LARGE_READ, Workload::LARGE_WRITE].map(|w| lab.standalone_iops(w, Clean));
    let (unloaded, write_cost) = (lab.unloaded_micros(), small_read / small_write);
    match contender {
        Contender::Fifo | Contender::Adaptive => vec![],
        Contender::Reflex => {
            vec![
                ("tokens_per_sec", small_read, 1.1),
                ("write_cost_percent", 100.0 * write_cost, 1.1),
            ]
        }
        Contender::Parda => vec![
            ("target_us", 8.0 * unloaded, 2.0),
            ("beta_percent", 100.0, 2.0),
            ("period_us", 100.0 * unloaded, 4.0),
        ],
        Contender::Flashfq => vec![
            ("depth", 64.0, 2.0),
            ("lead_us", 8.0 * unloaded, 4.0),
            ("anticipation_us", unloaded / 4.0, 4.0),
            ("read_4k_ns", 1e9 / small_read, 1.0),
            ("read_128k_ns", 1e9 / large_read, 1.0),
            ("write_4k_ns", 1e9 / small_write, 1.0),
            ("write_128k_ns", 1e9 / large_write, 1.0),
        ],
        // The authors' constants, scaled from their drive to this one.
        Contender::Paper => vec![
            ("max_threshold_us", 1500.0 * unloaded / 75.0, 2.0),
            ("min_threshold_us", 250.0 * unloaded / 75.0, 2.0),
            ("slots", 8.0, 2.0),
            ("worst_write_cost", write_cost, 1.5),
            ("min_mib_per_sec", 50.0 * small_write / 44_000.0, 2.0),
            ("max_mib_per_sec", 4096.0 * large_read / 24_400.0, 1.0),
        ],
    }
}

/// The geometric mean of utilisation (at most 1) times fairness, less a little for tail latency.
fn score(lab: &Lab, contender: Contender, knobs: &Knobs) -> f64 {
    let mut shared = cases::identical(lab);
    shared.extend(cases::mixed_types(lab).into_iter().chain([cases::mixed_sizes(lab)]));
    // ReFlex promises latencies, so its method is to calibrate on the drive at its worst.
    shared.retain(|case| contender != Contender::Reflex || case.1.condition == Fragmented);
    let sharing = |(_, scenario): &Case| {
        let outcome = contender.run(scenario, knobs, TUNING_SEED);
        (lab.utilisation(scenario, &outcome).min(1.0) * lab.fairness(scenario, &outcome)).ln()
    };
    let tail = |scenario| contender.run(&scenario, knobs, TUNING_SEED).groups[0].p99_micros().ln();
    let readers = cases::light_reader(lab).into_iter().map(|case| case.1);
    let tail = mean(readers.chain([cases::loaded(lab, 30.0, 30.0)]).map(tail));
    (mean(shared.iter().map(sharing)) - TAIL_EXPONENT * tail).exp()
}

/// The best constants found. `tried` hears of each set and its score.
pub fn sweep(lab: &Lab, contender: Contender, mut tried: impl FnMut(&Knobs, f64)) -> Knobs {
    let axes = axes(lab, contender);
    let whole = |value: f64| (value.round() as u64).max(1);
    let mut best = Knobs(axes.iter().map(|&(name, start, _)| (name, whole(start))).collect());
    let (mut seen, mut best_score) = (Vec::new(), 0.0);
    let mut improves = |knobs: &Knobs| {
        if seen.contains(knobs) {
            return false;
        }
        seen.push(knobs.clone());
        let score = score(lab, contender, knobs);
        tried(knobs, score);
        let better = score > best_score * WORTHWHILE;
        best_score = if better { score } else { best_score };
        better
    };
    improves(&best);
    for (index, &(_, _, step)) in axes.iter().enumerate().cycle().take(PASSES * axes.len()) {
        for factor in [step, 1.0 / step] {
            loop {
                let mut next = best.clone();
                next.0[index].1 = whole(next.0[index].1 as f64 * factor);
                if !improves(&next) {
                    break;
                }
                best = next;
            }
        }
    }
    best
}
