//! `cargo xtask eval`: the scheduler's evaluation, all of it simulated.

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand, ValueEnum};
use gimbal_base::Span;
use gimbal_eval::contender::Contender;
use gimbal_eval::lab::{DRIVES, Lab, REPORTING_SEEDS, TUNING_SEED};
use gimbal_eval::sim::seconds;
use gimbal_eval::table::latency;
use gimbal_eval::targets::{Measure, Trial};
use gimbal_eval::{calibration, cases};
use gimbal_flash::Model;

/// Evaluates the scheduler on simulated drives.
#[derive(Parser)]
#[command(bin_name = "cargo xtask eval")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Judges a scheduler on the five targets.
    Targets(Targets),
    /// Prints one run over time.
    Series(Series),
    /// Compares the flash model with the paper's drive.
    Calibration,
}

#[derive(Args)]
struct Setup {
    /// The scheduler.
    #[arg(long, default_value = "adaptive")]
    scheduler: Contender,
    /// Hosts keep within their credits, which stock hosts do not.
    #[arg(long)]
    credits: bool,
    /// The length of runs, in percent of the usual.
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u64).range(10..=10_000))]
    length: u64,
}

impl Setup {
    fn lab(&self, model: Model) -> Lab {
        Lab::new(model).obeying(self.credits).shortened(self.length)
    }
}

#[derive(Args)]
struct Targets {
    /// Drives: dct983, qlc, fast, cloud or throttle.
    #[arg(long, value_delimiter = ',', default_values_t = DRIVES)]
    drive: Vec<Model>,
    /// Measures [default: all].
    #[arg(long, value_delimiter = ',')]
    measure: Vec<Measure>,
    /// Only the cases whose names contain this.
    #[arg(long, default_value = "")]
    case: String,
    /// Seeds. Use those up to 100 when changing a scheduler.
    #[arg(long, value_delimiter = ',', default_values_t = REPORTING_SEEDS)]
    seeds: Vec<u64>,
    #[command(flatten)]
    setup: Setup,
}

#[derive(Args)]
struct Series {
    /// The drive: dct983, qlc, fast, cloud or throttle.
    drive: Model,
    /// The case, as `targets` names it.
    case: String,
    /// The seed.
    #[arg(long, default_value_t = TUNING_SEED)]
    seed: u64,
    /// Milliseconds between rows [default: a thirtieth of the run].
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    every: Option<u64>,
    #[command(flatten)]
    setup: Setup,
}

fn main() -> Result<()> {
    match Cli::parse().command {
        Command::Targets(arguments) => targets(&arguments),
        Command::Series(arguments) => series(&arguments)?,
        Command::Calibration => {
            let [fitted, held_out] = [calibration::fitted(), calibration::held_out()];
            println!("{}\n{}", calibration::table(&fitted), calibration::table(&held_out));
            print!("{}", calibration::drives());
        }
    }
    Ok(())
}

fn targets(Targets { drive, measure, case, seeds, setup }: &Targets) {
    let measures = if measure.is_empty() { Measure::value_variants() } else { measure };
    let (mut table, mut missed) = (Trial::table(), 0);
    for &model in drive {
        let lab = setup.lab(model);
        let trial = Trial { lab: &lab, contender: setup.scheduler, seeds, filter: case };
        missed += measures.iter().map(|&measure| trial.report(measure, &mut table)).sum::<usize>();
    }
    println!("{table}\n{missed} missed");
}

fn series(Series { drive, case, seed, every, setup }: &Series) -> Result<()> {
    let lab = setup.lab(*drive);
    let all = cases::all(&lab);
    let names = all.iter().map(|case| case.0).collect::<Vec<_>>().join(", ");
    let found = all.into_iter().find(|known| known.0 == case);
    let (_, mut scenario) =
        found.with_context(|| format!("no case {case:?}; there are {names}"))?;
    let whole = scenario.warm_up + scenario.measured;
    scenario.sample = every.map_or(Span::from_nanos(whole.nanos() / 30), Span::from_millis);
    let outcome = lab.run(&scenario, setup.scheduler, *seed);
    let groups =
        (0..scenario.groups.len()).flat_map(|n| [format!("MB/s {n}"), format!("Slowest {n}")]);
    let state =
        ["At drive", "Budget KiB", "Rate MB/s", "Write cost", "Read us", "Write us", "State"];
    let headings = ["ms".to_owned()].into_iter().chain(groups).chain(state.map(String::from));
    let mut table = gimbal_eval::table::Table::new(headings);
    for sample in &outcome.series {
        let mut row = vec![(sample.at.nanos() / 1_000_000).to_string()];
        for tally in &sample.groups {
            row.push(format!("{:.1}", tally.bytes as f64 / seconds(scenario.sample) / 1e6));
            row.push(latency(tally.slowest.micros() as f64));
        }
        let state = sample.state;
        let counts =
            [state.in_flight.into(), state.budget_bytes >> 10, state.bytes_per_sec / 1_000_000];
        row.extend(counts.map(|count| count.to_string()));
        row.push(format!("{:.2}", f64::from(state.write_cost_milli) / 1e3));
        let latencies = [state.read, state.write];
        row.extend(
            latencies.map(|l| format!("{} of {}", l.average.micros(), l.threshold.micros())),
        );
        row.push(format!("{:?}", state.congestion));
        table.row(row);
    }
    println!("{table}");
    for (index, share) in outcome.groups.iter().enumerate() {
        let (mean, p99) = (latency(share.mean_micros()), latency(share.p99_micros()));
        println!("Group {index}: {:.2} MB/s, mean {mean}, p99 {p99}", share.rate() / 1e6);
    }
    Ok(())
}
