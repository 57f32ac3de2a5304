//! The standard cases, beside Linux nvmet and SPDK.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum, value_parser};
use gimbal_e2e::Lan;

use crate::case::{Case, KIB, STANDARD};
use crate::rig::{Clock, Rig, Setup, Software};
use crate::table::{self, times, verdict, whole};

const LATENCY: Case = Case::read(4 * KIB).shaped(1, 1);

/// Figures that are not measured here. `docs/performance.md` says where they are from.
struct Quoted {
    case: Case,
    spdk_instructions: f64,
    spdk_iops: f64,
    /// The most instructions that the image should take: half of SPDK's, rounded down.
    goal: f64,
}

const QUOTED: [Quoted; 4] = [
    Quoted { case: STANDARD[0], spdk_instructions: 8164.0, spdk_iops: 11_162.0, goal: 4080.0 },
    Quoted { case: STANDARD[1], spdk_instructions: 10_817.0, spdk_iops: 7904.0, goal: 5400.0 },
    Quoted { case: STANDARD[2], spdk_instructions: 49_437.0, spdk_iops: 814.0, goal: 24_700.0 },
    Quoted { case: STANDARD[3], spdk_instructions: 144_906.0, spdk_iops: 474.0, goal: 72_400.0 },
];
const SPDK_LATENCY_US: f64 = 1216.0;

#[derive(Args)]
pub struct Peers {
    /// Cases as MODE-SIZE[-QUEUESxDEPTH], such as read-4k or mix70-128k-1x4 [default: the standard
    /// four]
    cases: Vec<Case>,
    /// What to measure
    #[arg(long, value_delimiter = ',', default_value = "instructions,iops,latency")]
    measure: Vec<Measure>,
    /// Do not run Linux nvmet
    #[arg(long)]
    no_peer: bool,
    /// Report the median of this many runs
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u8).range(1..))]
    runs: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Measure {
    /// Guest instructions per IO
    Instructions,
    /// IOs a second, under emulation
    Iops,
    /// The mean latency of 4 KiB reads at depth 1
    Latency,
}

impl Measure {
    fn clock(self) -> Clock {
        if self == Self::Instructions { Clock::Instructions } else { Clock::Wall }
    }

    fn take(self, rig: &mut Rig, case: Case, time: Duration) -> Result<f64> {
        Ok(match self {
            Self::Instructions => rig.instructions(case, time)?,
            Self::Iops => rig.speed(case, time)?.iops,
            Self::Latency => rig.speed(case, time)?.latency_us.context("no IO completed")?.mean,
        })
    }

    fn title(self) -> &'static str {
        match self {
            Self::Instructions => "Instructions per IO",
            Self::Iops => "IOPS under emulation",
            Self::Latency => "Mean latency under emulation, in microseconds",
        }
    }

    fn row(self, case: Case, ours: f64, nvmet: Option<f64>) -> [String; 7] {
        let quoted = QUOTED.iter().find(|quoted| quoted.case == case);
        let spdk = match self {
            Self::Instructions => quoted.map(|quoted| quoted.spdk_instructions),
            Self::Iops => quoted.map(|quoted| quoted.spdk_iops),
            Self::Latency => Some(SPDK_LATENCY_US),
        };
        let lead = |peer| if self == Self::Iops { ours / peer } else { peer / ours };
        let goal = match self {
            Self::Instructions => quoted.map(|&Quoted { goal, .. }| {
                verdict(&format!("at most {}", whole(goal)), ours <= goal)
            }),
            _ => nvmet
                .zip(spdk)
                .map(|(nvmet, spdk)| verdict("2x over both", lead(nvmet).min(lead(spdk)) >= 2.0)),
        };
        let beside = |peer: Option<f64>| [peer.map(whole), peer.map(|peer| times(lead(peer), 1.0))];
        let ([a, b], [c, d]) = (beside(nvmet), beside(spdk));
        [Some(case.to_string()), Some(whole(ours)), a, b, c, d, goal]
            .map(|cell| cell.unwrap_or_else(|| "-".into()))
    }
}

impl Peers {
    pub fn run(&self, lan: &Lan, time: Duration) -> Result<()> {
        let cases = if self.cases.is_empty() { &STANDARD[..] } else { &self.cases };
        for &measure in &self.measure {
            let cases = if measure == Measure::Latency { &[LATENCY] } else { cases };
            let column = |software| -> Result<Vec<f64>> {
                let mut rig = Rig::boot(lan, software, Setup::STANDARD, measure.clock())?;
                let mut runs = |case| -> Result<Vec<f64>> {
                    (0..self.runs).map(|_| measure.take(&mut rig, case, time)).collect()
                };
                cases.iter().map(|&case| runs(case).map(median)).collect()
            };
            let ours = column(Software::Gimbal)?;
            let nvmet = if self.no_peer { Vec::new() } else { column(Software::Nvmet)? };
            table::start(
                measure.title(),
                &["Case", "Gimbal", "Linux nvmet", "Lead", "SPDK (quoted)", "Lead", "Goal"],
            );
            for (index, &case) in cases.iter().enumerate() {
                table::row(&measure.row(case, ours[index], nvmet.get(index).copied()));
            }
        }
        table::line("");
        table::line(
            "SPDK was not run here. Its IOPS and latency depend on the machine that ran QEMU.",
        );
        Ok(())
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lead_is_more_iops_or_fewer_instructions() {
        let row = Measure::Instructions.row(STANDARD[0], 4082.0, None);
        assert_eq!(row[1..], ["4,082", "-", "-", "8,164", "2.00x", "at most 4,080: **missed**"]);
        let row = Measure::Iops.row(STANDARD[3], 1896.0, Some(948.0));
        assert_eq!(row[1..], ["1,896", "948", "2.00x", "474", "4.00x", "2x over both: met"]);
    }

    #[test]
    fn the_median_is_the_middle() {
        assert_eq!([vec![9.0, 1.0, 2.0], vec![4.0, 2.0]].map(median), [2.0, 3.0]);
    }
}
