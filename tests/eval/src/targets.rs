//! The five measures that the adaptive scheduler is held to. Each is judged on its worst seed.

use crate::cases::{self, Case};
use crate::contender::Contender;
use crate::lab::{Lab, highest, mean};
use crate::scenario::Scenario;
use crate::sim::{Outcome, seconds};
use crate::table::{latency, percent};

/// Settling is judged on a moving average of this many samples.
const SETTLING_WINDOW: usize = 10;

/// One row of the targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Measure {
    /// Identical tenants get at least 95% of what the unscheduled drive gives.
    Throughput,
    /// The lowest f-Util is at least 0.9 of the highest.
    Fairness,
    /// The ratio of two tenants' throughputs is within 5% of that of their weights.
    Weights,
    /// A light reader's p99 is at most half of that under "paper", at 95% of its throughput.
    Latency,
    /// Throughput settles after a flip in at most half the time that "paper" takes.
    Settling,
}

/// How one case went.
pub struct Verdict {
    /// The case.
    pub case: &'static str,
    /// The figure that is judged.
    pub figure: String,
    /// What lies behind it.
    pub detail: String,
    /// How far the figure is on the right side of the target, as a fraction of the target.
    margin: f64,
}

impl Verdict {
    /// Whether the target is met.
    pub fn met(&self) -> bool {
        self.margin >= 0.0
    }
}

/// What is judged, and on what.
pub struct Trial<'a> {
    /// The drive.
    pub lab: &'a Lab,
    /// The scheduler.
    pub contender: Contender,
    /// The seeds.
    pub seeds: &'a [u64],
    /// Only cases whose names contain this are run.
    pub filter: &'a str,
}

impl Trial<'_> {
    /// Judges each case of one measure.
    pub fn judge(&self, measure: Measure) -> Vec<Verdict> {
        let (cases, judge): (_, fn(&Self, &Case, u64) -> Verdict) = match measure {
            Measure::Throughput => (cases::identical(self.lab), Self::throughput),
            Measure::Fairness => (cases::mixes(self.lab), Self::fairness),
            Measure::Weights => (cases::weighted(self.lab), Self::weights),
            Measure::Latency => (cases::light_reader(self.lab), Self::latency),
            Measure::Settling => (cases::flips(self.lab), Self::settling),
        };
        let worst = |case| {
            let verdicts = self.seeds.iter().map(|&seed| judge(self, case, seed));
            verdicts.min_by(|a, b| a.margin.total_cmp(&b.margin))
        };
        cases.iter().filter(|case| case.0.contains(self.filter)).filter_map(worst).collect()
    }

    fn throughput(&self, (case, scenario): &Case, seed: u64) -> Verdict {
        let outcome = self.lab.run(scenario, self.contender, seed);
        let used = self.lab.utilisation(scenario, &outcome);
        let detail = format!("{:.0} MB/s", outcome.rate() / 1e6);
        Verdict { case, figure: percent(used), detail, margin: used / 0.95 - 1.0 }
    }

    fn fairness(&self, (case, scenario): &Case, seed: u64) -> Verdict {
        let outcome = self.lab.run(scenario, self.contender, seed);
        let ratio = self.lab.fairness(scenario, &outcome);
        let groups = self.lab.f_utils(scenario, &outcome).into_iter();
        let means: Vec<_> = groups.map(|group| format!("{:.2}", mean(group))).collect();
        let detail = format!("f-Util {}", means.join(" and "));
        Verdict { case, figure: format!("{ratio:.3}"), detail, margin: ratio / 0.9 - 1.0 }
    }

    fn weights(&self, (case, scenario): &Case, seed: u64) -> Verdict {
        let outcome = self.lab.run(scenario, self.contender, seed);
        let ratio = outcome.groups[0].rate() / outcome.groups[1].rate();
        let error = (ratio / f64::from(scenario.groups[0].policy.weight.get()) - 1.0).abs();
        let used = percent(self.lab.utilisation(scenario, &outcome));
        let detail = format!("{ratio:.2}:1, drive {used} used");
        Verdict { case, figure: percent(error), detail, margin: 1.0 - error / 0.05 }
    }

    fn latency(&self, (case, scenario): &Case, seed: u64) -> Verdict {
        let runs = [self.contender, Contender::Paper].map(|c| self.lab.run(scenario, c, seed));
        let [ours, papers] = runs.each_ref().map(|run| run.groups[0].p99_micros());
        let [used, paper_used] = runs.each_ref().map(|run| self.lab.utilisation(scenario, run));
        let (tail, bytes) = (ours / papers, runs[0].rate() / runs[1].rate());
        Verdict {
            case,
            figure: format!("{tail:.2} at {}", percent(bytes)),
            detail: format!(
                "p99 {} against {}; mean f-Util {used:.2} against {paper_used:.2}",
                latency(ours),
                latency(papers),
            ),
            margin: (1.0 - tail / 0.5).min(bytes / 0.95 - 1.0),
        }
    }

    fn settling(&self, (case, scenario): &Case, seed: u64) -> Verdict {
        let [(ours, rate), (papers, paper_rate)] = [self.contender, Contender::Paper]
            .map(|contender| settling(scenario, &self.lab.run(scenario, contender, seed)));
        Verdict {
            case,
            figure: format!("{:.0} ms against {:.0} ms", ours * 1e3, papers * 1e3),
            detail: format!("to {:.0} MB/s against {:.0} MB/s", rate / 1e6, paper_rate / 1e6),
            margin: (papers / 2.0 - ours) / highest([papers, seconds(scenario.sample)]),
        }
    }
}

/// The seconds from the end of the warm-up until throughput stays above 90% of its final level,
/// and that level in bytes a second: the mean of the last third. Overshoot is not held against
/// a scheduler, since an empty write buffer causes it.
fn settling(scenario: &Scenario, outcome: &Outcome) -> (f64, f64) {
    let interval = seconds(scenario.sample);
    let after = outcome.series.iter().filter(|sample| sample.at.nanos() > scenario.warm_up.nanos());
    let rates: Vec<_> = after.map(|sample| sample.groups[0].bytes as f64 / interval).collect();
    let level = mean(rates[rates.len() * 2 / 3..].iter().copied());
    let low = |window: &[f64]| mean(window.iter().copied()) < 0.9 * level;
    let samples = rates.windows(SETTLING_WINDOW).rposition(low).map_or(0, |last| last + 1);
    (samples as f64 * interval, level)
}
