//! What lost frames cost, beside Linux nvmet.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use gimbal_e2e::{Cable, Lan, Loss};

use crate::case::{Case, KIB, STANDARD};
use crate::rig::{Clock, Rig, Setup, Software};
use crate::table::{self, whole};

const RATES: [Loss; 3] = [Loss::None, Loss::PerMille(1), Loss::PerMille(10)];
/// At depth 1, no later IO shows that a frame is missing.
const ALONE: [Case; 3] = [
    Case::read(4 * KIB).shaped(1, 1),
    Case::read(32 * KIB).shaped(1, 1),
    Case::write(4 * KIB).shaped(1, 1),
];

#[derive(Args)]
pub struct Lossy {
    /// Do not run Linux nvmet
    #[arg(long)]
    no_peer: bool,
}

/// The rows of both tables.
struct Rows {
    iops: Vec<Vec<String>>,
    slowest: Vec<Vec<String>>,
}

impl Lossy {
    pub fn run(&self, lan: &Lan, time: Duration) -> Result<()> {
        let targets = &[Software::Gimbal, Software::Nvmet][..if self.no_peer { 1 } else { 2 }];
        let rows: Vec<_> =
            targets.iter().map(|&software| measure(lan, software, time)).collect::<Result<_>>()?;
        table::start(
            "IOPS under emulation, with frames lost at random both ways",
            &["Case", "Target", "No loss", "0.1%", "1%"],
        );
        for case in 0..STANDARD.len() {
            rows.iter().for_each(|rows| table::row(&rows.iops[case]));
        }
        table::start(
            "The slowest IO in milliseconds, with single frames lost",
            &["Case", "Target", "No loss", "From the target", "From the host"],
        );
        for case in 0..ALONE.len() {
            rows.iter().for_each(|rows| table::row(&rows.slowest[case]));
        }
        Ok(())
    }
}

fn measure(lan: &Lan, software: Software, time: Duration) -> Result<Rows> {
    let mut rig = Rig::boot(lan, software, Setup::STANDARD, Clock::Wall)?;
    let cable = Cable::to(lan, &rig.network);
    let mut row = |case: Case, losses: [[Loss; 2]; 3], is_rate: bool| -> Result<Vec<String>> {
        let mut cells = vec![case.to_string(), software.to_string()];
        for [to_target, from_target] in losses {
            cable.lose(to_target, from_target);
            let figures = rig.speed(case, time)?;
            let slowest_ms = figures.latency_us.context("no IO completed")?.max / 1000.0;
            cells.push(whole(if is_rate { figures.iops } else { slowest_ms }));
        }
        Ok(cells)
    };
    let singly = [[Loss::None; 2], [Loss::None, Loss::Singly], [Loss::Singly, Loss::None]];
    let iops = STANDARD.iter().map(|&case| row(case, RATES.map(|rate| [rate; 2]), true));
    let iops = iops.collect::<Result<_>>()?;
    let slowest = ALONE.iter().map(|&case| row(case, singly, false)).collect::<Result<_>>()?;
    Ok(Rows { iops, slowest })
}
