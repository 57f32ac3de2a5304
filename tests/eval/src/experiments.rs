//! The experiments that compare every scheduler.

use gimbal_base::{Instant, Span};
use gimbal_flash::Condition::Fragmented;

use crate::cases::{self, Case};
use crate::contender::Contender;
use crate::lab::{Lab, REPORTING_SEEDS, highest, lowest, mean};
use crate::plot::{Figure, Panel, Unit};
use crate::scenario::{Group, Scenario, Workload};
use crate::sim::{Outcome, seconds};
use crate::table::{Table, latency};

const SEED: u64 = REPORTING_SEEDS[0];

/// Makes a figure from the labs of all drives. The paper's drive comes first.
pub type Experiment = fn(&[Lab]) -> Figure;

/// Every experiment.
pub const ALL: [Experiment; 7] = [utilisation, sizes, types, load, churn, tenants, overview];

/// Something measured of a run.
type Gauge<'a> = &'a dyn Fn(&Lab, &Scenario, &Outcome) -> f64;

fn read(lab: &Lab, scenario: &Scenario, contender: Contender, gauge: Gauge) -> f64 {
    gauge(lab, scenario, &lab.run(scenario, contender, SEED))
}

fn panel(
    title: &str,
    unit: Unit,
    points: Vec<String>,
    figures: impl Fn(Contender) -> Vec<f64>,
) -> Panel {
    let series = Contender::ALL.map(|contender| (contender.into(), figures(contender))).into();
    Panel { title: title.into(), unit, axis: None, points, series }
}

/// A group of bars for each drive.
fn by_drive(
    labs: &[Lab],
    title: &str,
    unit: Unit,
    figure: impl Fn(&Lab, Contender) -> f64,
) -> Panel {
    let names = labs.iter().map(|lab| lab.model.to_string()).collect();
    panel(title, unit, names, |contender| labs.iter().map(|lab| figure(lab, contender)).collect())
}

/// The same for one case.
fn of_case(labs: &[Lab], name: &str, title: &str, unit: Unit, gauge: Gauge) -> Panel {
    by_drive(labs, title, unit, |lab, contender| {
        read(lab, &cases::named(lab, name).expect("the case exists"), contender, gauge)
    })
}

/// A line for each scheduler, through one scenario at each point.
struct Curve<'a> {
    lab: &'a Lab,
    axis: &'static str,
    points: Vec<(String, Scenario)>,
}

impl Curve<'_> {
    fn panel(&self, title: &str, unit: Unit, gauge: Gauge) -> Panel {
        let names = self.points.iter().map(|point| point.0.clone()).collect();
        let line = |c| self.points.iter().map(|point| read(self.lab, &point.1, c, gauge)).collect();
        Panel { axis: Some(self.axis), ..panel(title, unit, names, line) }
    }
}

fn f_util(group: usize) -> impl Fn(&Lab, &Scenario, &Outcome) -> f64 {
    move |lab, scenario, outcome| mean(lab.f_utils(scenario, outcome).swap_remove(group))
}

fn first_tail(_: &Lab, _: &Scenario, outcome: &Outcome) -> f64 {
    outcome.groups[0].p99_micros()
}

fn figure(name: &'static str, title: &str, panels: impl Into<Vec<Panel>>) -> Figure {
    Figure { name, title: format!("{title} (simulated)"), panels: panels.into() }
}

fn utilisation(labs: &[Lab]) -> Figure {
    let panels = cases::WORKLOADS.map(|(name, _, state)| {
        let title = format!("{name}, {state:?}: throughput over the unscheduled drive's");
        of_case(labs, name, &title, Unit::Ratio, &Lab::utilisation)
    });
    figure("utilisation", "Sixteen identical tenants", panels)
}

fn sizes(labs: &[Lab]) -> Figure {
    let of = |title, gauge| of_case(labs, "sizes", title, Unit::Ratio, gauge);
    let (small, large) = (f_util(0), f_util(1));
    let panels = [
        of("f-Util of the sixteen 4 KiB readers", &small),
        of("f-Util of the four 128 KiB readers", &large),
        of("Lowest f-Util over highest", &Lab::fairness),
    ];
    figure("sizes", "Mixed sizes", panels)
}

fn types(labs: &[Lab]) -> Figure {
    let panels =
        [("types-128k", "128 KiB, clean"), ("types-4k", "4 KiB, fragmented")].map(|(case, io)| {
            [(0, "readers"), (1, "writers")].map(|(group, who)| {
                of_case(
                    labs,
                    case,
                    &format!("{io}: f-Util of the {who}"),
                    Unit::Ratio,
                    &f_util(group),
                )
            })
        });
    figure(
        "types",
        "Sixteen readers and sixteen writers",
        Vec::from_iter(panels.into_iter().flatten()),
    )
}

fn load(labs: &[Lab]) -> Figure {
    let lab = &labs[0];
    let point =
        |label: f64, reads, writes| (format!("{label}%"), cases::loaded(lab, reads, writes));
    let both = Curve {
        lab,
        axis: "Load, half of it reads and half writes",
        points: [20.0, 40.0, 60.0, 80.0, 100.0, 120.0]
            .map(|load| point(load, load / 2.0, load / 2.0))
            .into(),
    };
    let writes = Curve {
        lab,
        axis: "The writers' load",
        points: [25.0, 50.0, 75.0, 100.0, 125.0].map(|load| point(load, 20.0, load)).into(),
    };
    let panels = [
        both.panel("p99 of reads", Unit::Micros, &first_tail),
        both.panel("p99 of writes", Unit::Micros, &|_, _, run| run.groups[1].p99_micros()),
        writes.panel("p99 of reads at a steady 20% load", Unit::Micros, &first_tail),
    ];
    figure(
        "load",
        &format!("Latency against load: 4 KiB, open loop, fragmented {}", lab.model),
        panels,
    )
}

fn churn(labs: &[Lab]) -> Figure {
    let lab = &labs[0];
    let phase = |count: u64| Span::from_nanos(lab.warm_up().nanos() / 2 * count);
    let between = |joins, leaves, group| Group {
        joins: Instant::ZERO + phase(joins),
        leaves: Instant::ZERO + phase(leaves),
        ..group
    };
    let readers = Group::new(4, Workload::SMALL_READ);
    let writers = between(1, 3, Group::new(4, Workload::SMALL_WRITE));
    let groups = [readers.clone(), writers, between(2, 4, readers.depth(192))];
    let sample = Span::from_nanos(phase(1).nanos() / 20);
    let scenario = Scenario { measured: phase(3), sample, ..lab.scenario(Fragmented, groups) };
    let starts: Vec<_> =
        (0..100).map(|n| format!("{:.2}", f64::from(n) * seconds(sample))).collect();
    let titles = [
        "Four 4 KiB readers, there throughout",
        "Four 4 KiB writers, from a fifth of the run to three fifths",
        "Four 4 KiB readers six times as deep, from two fifths to four fifths",
    ];
    let panels = titles.iter().enumerate().map(|(group, title)| {
        let rates = |contender| {
            let run = lab.run(&scenario, contender, SEED);
            run.series
                .iter()
                .map(|s| s.groups[group].bytes as f64 / seconds(sample) / 1e6)
                .collect()
        };
        Panel { axis: Some("Seconds"), ..panel(title, Unit::Megabytes, starts.clone(), rates) }
    });
    let title = format!("Tenants joining and leaving: fragmented {}", lab.model);
    figure("churn", &title, Vec::from_iter(panels))
}

fn tenants(labs: &[Lab]) -> Figure {
    let lab = &labs[0];
    let point = |count: u16| (count.to_string(), cases::crowd(lab, count));
    let curve =
        Curve { lab, axis: "Heavy tenants", points: [1, 2, 4, 16, 64, 256].map(point).into() };
    let spread = |rates: &[f64]| lowest(rates.iter().copied()) / highest(rates.iter().copied());
    let panels = [
        curve.panel("Throughput over the unscheduled drive's", Unit::Ratio, &Lab::utilisation),
        curve.panel("The slowest heavy tenant over the fastest", Unit::Ratio, &|_, _, run| {
            spread(&run.groups[1].rates)
        }),
        curve.panel("p99 of a light reader beside them", Unit::Micros, &first_tail),
    ];
    figure("tenants", &format!("From 1 to 256 tenants: 4 KiB reads, {}", lab.model), panels)
}

fn overview(labs: &[Lab]) -> Figure {
    let worst = |title, unit, cases: fn(&Lab) -> Vec<Case>, gauge: Gauge| {
        by_drive(labs, title, unit, |lab, contender| {
            let all = cases(lab).into_iter().map(|case| read(lab, &case.1, contender, gauge));
            if unit == Unit::Micros { highest(all) } else { lowest(all) }
        })
    };
    let titles = [
        "Fairness: lowest f-Util over highest, worst of six mixes (higher is better)",
        "p99 of a light reader in ms, worst of three sets of neighbours (lower is better)",
        "Throughput over the unscheduled drive's, worst of four workloads (higher is better)",
    ];
    let panels = [
        worst(titles[0], Unit::Ratio, cases::mixes, &Lab::fairness),
        worst(titles[1], Unit::Micros, cases::light_reader, &first_tail),
        worst(titles[2], Unit::Ratio, cases::identical, &Lab::utilisation),
    ];
    figure("overview", "Adaptive, untuned, beside schedulers tuned for each drive", panels)
}

/// The cases behind the paper's two headline claims, with hosts that obey credits as its did.
pub fn claims(lab: &Lab) -> Table {
    let run = |name, contender| {
        let scenario = cases::named(lab, name).expect("the case exists");
        lab.run(&Scenario { obey_credits: true, ..scenario }, contender, SEED)
    };
    let mut table = Table::new([
        "Scheduler",
        "Clean writes",
        "Over ReFlex",
        "Mixed writes",
        "Write p99",
        "Once sent",
        "Mixed reads",
        "Read p99",
        "Once sent",
    ]);
    let reflex = run("write-128k", Contender::Reflex).rate();
    for contender in Contender::ALL {
        let (clean, mixed) = (run("write-128k", contender).rate(), run("types-4k", contender));
        let megabytes = |rate: f64| format!("{:.0} MB/s", rate / 1e6);
        let start = [contender.title().into(), megabytes(clean), format!("{:.1}x", clean / reflex)];
        let rest = mixed.groups.iter().rev().flat_map(|got| {
            [megabytes(got.rate()), latency(got.p99_micros()), latency(got.p99_micros_once_sent())]
        });
        table.row(start.into_iter().chain(rest));
    }
    table
}
