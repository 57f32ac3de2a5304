//! `cargo xtask eval`: the scheduler's evaluation, all of it simulated.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser, Subcommand, ValueEnum};
use gimbal_base::Span;
use gimbal_eval::contender::Contender;
use gimbal_eval::lab::{DRIVES, Lab, REPORTING_SEEDS, TUNING_SEED};
use gimbal_eval::sim::seconds;
use gimbal_eval::table::{Table, latency};
use gimbal_eval::targets::{Measure, Trial};
use gimbal_eval::{calibration, cases, experiments, tune};
use gimbal_flash::Model;

/// Evaluates the scheduler on simulated drives. With no command, runs every experiment and writes
/// tables and plots to target/eval.
#[derive(Parser)]
#[command(
    bin_name = "cargo xtask eval",
    after_help = "See also `cargo xtask eval rocksdb --help`."
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Judges a scheduler on the five targets.
    Targets(Targets),
    /// Prints one run over time.
    Series(Series),
    /// Compares the flash model with the paper's drive.
    Calibration,
    /// Sweeps the constants of the other schedulers, and stores the best in tests/eval/tuned.txt.
    Tune(Tune),
}

#[derive(Args)]
struct Tune {
    /// Drives.
    #[arg(long, value_delimiter = ',', default_values_t = Model::ALL)]
    drive: Vec<Model>,
    /// Schedulers.
    #[arg(long, value_delimiter = ',', default_value = "reflex,parda,flashfq,paper")]
    scheduler: Vec<Contender>,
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
    let text = match Cli::parse().command {
        None => everything()?,
        Some(Command::Targets(arguments)) => targets(&arguments)?,
        Some(Command::Series(arguments)) => series(&arguments)?,
        Some(Command::Calibration) => calibration::report(),
        Some(Command::Tune(arguments)) => retune(&arguments)?,
    };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

fn in_package(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn everything() -> Result<String> {
    let folder = in_package("../../target/eval");
    fs::create_dir_all(&folder).with_context(|| format!("creating {}", folder.display()))?;
    let (folder, labs) = (folder.canonicalize()?, DRIVES.map(Lab::new));
    eprintln!("Calibrating the flash model");
    let mut report =
        format!("# Simulated results\n\n## Calibration\n\n{}\n", calibration::report());
    for (index, experiment) in experiments::ALL.iter().enumerate() {
        eprint!("Experiment {} of {}: ", index + 1, experiments::ALL.len());
        let figure = experiment(&labs);
        let path = folder.join(figure.name).with_extension("svg");
        figure.draw(&path).with_context(|| format!("writing {}", path.display()))?;
        eprintln!("{}", path.display());
        report += &figure.tables();
    }
    report += &format!("## The paper's claims\n\n{}\n", experiments::claims(&labs[0]));
    let verdicts = judge(&labs, Contender::Adaptive, &REPORTING_SEEDS, &[], "")?;
    let path = folder.join("results.md");
    fs::write(&path, format!("{report}## Targets\n\n{verdicts}"))
        .with_context(|| format!("writing {}", path.display()))?;
    Ok(format!("{verdicts}Every table is in {}\n", path.display()))
}

fn targets(Targets { drive, measure, case, seeds, setup }: &Targets) -> Result<String> {
    let labs: Vec<_> = drive.iter().map(|&model| setup.lab(model)).collect();
    judge(&labs, setup.scheduler, seeds, measure, case)
}

fn judge(
    labs: &[Lab],
    contender: Contender,
    seeds: &[u64],
    measures: &[Measure],
    filter: &str,
) -> Result<String> {
    let measures = if measures.is_empty() { Measure::value_variants() } else { measures };
    let mut table = Table::new(["Drive", "Measure", "Case", "Figure", "Target", "Detail"]);
    let (mut met, mut all) = (0, 0);
    for lab in labs {
        eprintln!("Judging the targets on {}", lab.model);
        for &measure in measures {
            for verdict in (Trial { lab, contender, seeds, filter }).judge(measure) {
                let result = if verdict.met() { "met" } else { "MISSED" };
                let (model, measure) = (lab.model.to_string(), format!("{measure:?}"));
                table.row([
                    &model,
                    &measure,
                    verdict.case,
                    &verdict.figure,
                    result,
                    &verdict.detail,
                ]);
                (met, all) = (met + usize::from(verdict.met()), all + 1);
            }
        }
    }
    ensure!(all > 0, "no case of these measures has {filter:?} in its name");
    Ok(format!("{table}\n{met} of {all} met, {} missed\n", all - met))
}

fn retune(Tune { drive, scheduler }: &Tune) -> Result<String> {
    for untunable in [Contender::Fifo, Contender::Adaptive] {
        ensure!(!scheduler.contains(&untunable), "{untunable} has no constants to tune");
    }
    let path = in_package("tuned.txt");
    for &model in drive {
        for &contender in scheduler {
            // Only the paper's scheduler is slow to converge.
            let lab =
                Lab::new(model).shortened(if contender == Contender::Paper { 100 } else { 30 });
            let key = format!("{contender} {model}");
            let best =
                tune::sweep(&lab, contender, |knobs, score| eprintln!("{score:.4} {key}{knobs}"));
            let (old, new) = (fs::read_to_string(&path)?, format!("{key}{best}"));
            let mut lines: Vec<_> = old.lines().filter(|line| !line.starts_with(&key)).collect();
            lines.push(&new);
            lines.sort_unstable();
            fs::write(&path, lines.join("\n") + "\n")?;
        }
    }
    Ok(format!("Wrote {}\n", path.display()))
}

fn series(Series { drive, case, seed, every, setup }: &Series) -> Result<String> {
    let lab = setup.lab(*drive);
    let mut scenario = cases::named(&lab, case)?;
    let whole = scenario.warm_up + scenario.measured;
    scenario.sample = every.map_or(Span::from_nanos(whole.nanos() / 30), Span::from_millis);
    let outcome = lab.run(&scenario, setup.scheduler, *seed);
    let groups =
        (0..scenario.groups.len()).flat_map(|n| [format!("MB/s {n}"), format!("Slowest {n}")]);
    let state =
        ["At drive", "Budget KiB", "Rate MB/s", "Write cost", "Read us", "Write us", "State"];
    let headings = ["ms".to_owned()].into_iter().chain(groups).chain(state.map(String::from));
    let mut table = Table::new(headings);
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
    let mut text = format!("{table}\n");
    for (index, share) in outcome.groups.iter().enumerate() {
        let (mean, p99) = (latency(share.mean_micros()), latency(share.p99_micros()));
        text += &format!("Group {index}: {:.2} MB/s, mean {mean}, p99 {p99}\n", share.rate() / 1e6);
    }
    Ok(text)
}
