//! Replays the recordings in the simulator, and makes the tables and plots of both.

use std::fmt::Write;
use std::path::Path;
use std::thread;

use anyhow::{Context, Result};
use gimbal_base::Span;
use gimbal_eval::contender::Contender;
use gimbal_eval::lab::{Lab, mean};
use gimbal_eval::plot::{Figure, Label, Panel, Unit};
use gimbal_eval::replay::{Replay, Score};
use gimbal_eval::sim::seconds;
use gimbal_eval::table::{Table, latency, percent};
use gimbal_switch::Kind;

use crate::mix::Mix;
use crate::plan::{Case, MODEL};
use crate::recording::Recording;
use crate::script::{Speed, scripts};

const BASELINES: [Contender; 3] = [Contender::Reflex, Contender::Parda, Contender::Flashfq];
/// Above this share of the CPU, waiting for it counts beside waiting for the drives.
const BUSY: f64 = 0.8;

/// Scores of one mix.
type Scores = Vec<(Label, Score)>;

/// All that is known of one mix.
pub struct Results {
    mix: Mix,
    recordings: Vec<(Case, Recording)>,
    emulated: Scores,
    /// The replay on drives of full speed.
    simulated: Scores,
    /// The replay on the emulated runs' drives, which shows how true it is.
    control: Scores,
}

impl Results {
    /// Replays the first recording. `length` is as in [`Lab`].
    pub fn new(mix: Mix, recordings: Vec<(Case, Recording)>, length: u32) -> Result<Self> {
        let recording = &recordings.first().context("no case was run")?.1;
        let scripts = |speed| scripts(recording, speed).with_context(|| format!("in mix {mix}"));
        let warm_up = Lab::new(MODEL).shortened(length.into()).warm_up();
        let replay = Replay {
            model: MODEL,
            drives: recording.setup.drives.into(),
            behind_qemu: None,
            scripts: &scripts(Speed::Full)?,
            warm_up,
            measured: Span::from_nanos(warm_up.nanos() / 2 * u64::from(mix.length())),
        };
        let slowed = Replay {
            scripts: &scripts(Speed::Slowed)?,
            behind_qemu: Some(recording.setup.slowdown),
            warm_up: Span::from_nanos(recording.measured().nanos() / 2),
            measured: recording.measured(),
            ..replay
        };
        let ours = [Contender::Fifo, Contender::Paper, Contender::Adaptive];
        Ok(Self {
            mix,
            emulated: recordings.iter().map(|(case, run)| (case.label(), run.score())).collect(),
            simulated: replay_all(replay, &Contender::ALL),
            control: replay_all(slowed, &ours),
            recordings,
        })
    }
}

fn replay_all(replay: Replay, contenders: &[Contender]) -> Scores {
    thread::scope(|scope| {
        let start =
            |&contender: &Contender| scope.spawn(move || (contender.into(), replay.run(contender)));
        let runs = Vec::from_iter(contenders.iter().map(start));
        runs.into_iter().map(|run| run.join().expect("the simulator does not panic")).collect()
    })
}

fn find(scores: &Scores, label: impl Into<Label>) -> Option<&Score> {
    let label = label.into();
    scores.iter().find(|score| score.0 == label).map(|score| &score.1)
}

fn figure(
    name: &'static str,
    title: &str,
    all: &[Results],
    scores: fn(&Results) -> &Scores,
) -> Figure {
    let panel = |title: &str, unit, gauge: fn(&Score) -> f64| {
        let line = |index: usize| all.iter().map(|mix| gauge(&scores(mix)[index].1)).collect();
        let labels = scores(&all[0]).iter().enumerate();
        Panel {
            title: title.into(),
            unit,
            axis: None,
            points: all.iter().map(|results| results.mix.to_string()).collect(),
            series: labels.map(|(index, score)| (score.0, line(index))).collect(),
        }
    };
    let panels = vec![
        panel("Operations a second, of all tenants", Unit::Operations, Score::rate),
        panel("p99 read latency (labels in ms)", Unit::Micros, Score::p99_micros),
        panel("Slowest tenant's rate over fastest's", Unit::Ratio, Score::evenness),
    ];
    Figure { name, title: title.into(), panels }
}

/// The adaptive scheduler's ratios, by mix and as their geometric mean.
fn aims(all: &[Results]) -> Table {
    fn speed_up(scores: &Scores) -> Option<f64> {
        let baselines = BASELINES.into_iter().filter_map(|baseline| find(scores, baseline));
        Some(find(scores, Contender::Adaptive)?.rate() / mean(baselines.map(Score::rate)))
    }
    fn tail(scores: &Scores) -> Option<f64> {
        Some(
            find(scores, Contender::Adaptive)?.p99_micros()
                / find(scores, Contender::Fifo)?.p99_micros(),
        )
    }
    let mixes = all.iter().map(|results| results.mix.to_string());
    let headings = ["Adaptive".into(), "Aim".into()].into_iter().chain(mixes);
    let mut table = Table::new(headings.chain(["Mean".into()]));
    let mut row = |name: &str, aim: &str, ratio: fn(&Results) -> Option<f64>| {
        let Some(mut ratios) = all.iter().map(ratio).collect::<Option<Vec<_>>>() else { return };
        ratios.push(mean(ratios.iter().map(|ratio| ratio.ln())).exp());
        let ratios = ratios.iter().map(|ratio| format!("{ratio:.2}"));
        table.row([name.into(), aim.into()].into_iter().chain(ratios));
    };
    row("Throughput over the baselines' mean, simulated", "1.7 or more", |r| {
        speed_up(&r.simulated)
    });
    row("Read p99 over off's, simulated", "0.5 or less", |r| tail(&r.simulated));
    row("Read p99 over off's, emulated", "0.5 or less", |r| tail(&r.emulated));
    table
}

/// What each emulated run asked of the drives and the CPU, and how near the replay comes to it.
fn runs(all: &[Results]) -> Result<Table> {
    let mut table = Table::new([
        "Mix",
        "Case",
        "CPU",
        "Ops/s",
        "Replayed",
        "Mean read",
        "Read p99",
        "Replayed",
        "Drive IOPS",
        "Read MB/s",
        "Write MB/s",
    ]);
    for results in all {
        for ((case, recording), (label, score)) in results.recordings.iter().zip(&results.emulated)
        {
            let (ios, time) = (recording.ios()?, seconds(recording.measured()));
            let megabytes = |kind| {
                let bytes = ios.iter().filter(|io| io.kind == kind).map(|io| u64::from(io.bytes));
                format!("{:.1}", bytes.sum::<u64>() as f64 / time / 1e6)
            };
            let control = find(&results.control, *label);
            table.row([
                results.mix.to_string(),
                case.label().title.into(),
                percent(recording.cpu),
                format!("{:.0}", score.rate()),
                control.map_or_else(String::new, |score| format!("{:.0}", score.rate())),
                latency(score.mean_micros()),
                latency(score.p99_micros()),
                control.map_or_else(String::new, |score| latency(score.p99_micros())),
                format!("{:.0}", ios.len() as f64 / time),
                megabytes(Kind::Read),
                megabytes(Kind::Write),
            ]);
        }
    }
    Ok(table)
}

/// Draws the plots in `folder`, and returns every table. There is at least one mix.
pub fn write(all: &[Results], folder: &Path) -> Result<String> {
    let mut text = String::new();
    for figure in [
        figure(
            "rocksdb-emulated",
            "RocksDB on the image, with slowed drives: emulated",
            all,
            |r| &r.emulated,
        ),
        figure("rocksdb-simulated", "The same IO on drives of full speed: simulated", all, |r| {
            &r.simulated
        }),
    ] {
        let path = folder.join(figure.name).with_extension("svg");
        figure.draw(&path).with_context(|| format!("writing {}", path.display()))?;
        text += &figure.tables();
    }
    writeln!(
        text,
        "## Each emulated run, and its replay on equally slow drives\n\n{}",
        runs(all)?
    )?;
    writeln!(text, "## Aims\n\n{}", aims(all))?;
    if all.iter().flat_map(|results| &results.recordings).any(|run| run.1.cpu > BUSY) {
        text += "**The CPU may have been the limit.** Use a quiet machine, or raise --slowdown.\n";
    }
    Ok(text)
}
