//! The image's instructions per IO, with one thing changed at a time.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use gimbal_e2e::Lan;

use crate::case::{Case, KIB, STANDARD, Size};
use crate::rig::{Clock, Offloads, Rig, Setup, Software};
use crate::symbols::locate;
use crate::table::{self, change, verdict, whole};

const READ: Case = STANDARD[0];
const WRITE: Case = STANDARD[1];
const READ_AND_WRITE: [&str; 5] = ["", "Read", "per byte", "Write", "per byte"];
const SWITCH_GOAL: f64 = 400.0;

#[derive(Args)]
pub struct Sweep {
    /// The groups to run [default: all]
    groups: Vec<Group>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Group {
    /// 512 B to 1 MiB
    Size,
    /// 1 to 128 IOs on one queue
    Depth,
    /// 1 to 64 queues
    Queues,
    /// Reads and writes together
    Mix,
    /// Header and data digests
    Digests,
    /// MTU 9000, and NICs with fewer offloads
    Nic,
    /// 1,000 idle connections, and 64 busy ones
    Connections,
    /// 1 to 256 tenants, with the switch's own share
    Tenants,
    /// The default scheduler against none
    Scheduler,
    /// 4 cores with 4 drives, with and without RSS
    Cores,
    /// A volume against a whole drive
    Volume,
}

impl Sweep {
    pub fn run(&self, lan: &Lan, time: Duration) -> Result<()> {
        let groups = if self.groups.is_empty() { Group::value_variants() } else { &self.groups };
        let mut runner = Runner { lan, time, rig: None, known: Vec::new() };
        groups.iter().try_for_each(|&group| runner.group(group))
    }
}

struct Runner<'a> {
    lan: &'a Lan,
    time: Duration,
    rig: Option<(Setup, Rig)>,
    /// Many groups compare with the same cases, which are measured once.
    known: Vec<(Setup, Case, f64)>,
}

impl Runner<'_> {
    fn group(&mut self, group: Group) -> Result<()> {
        let usual = Setup::STANDARD;
        match group {
            Group::Size => {
                let sizes = [512, 4 * KIB, 16 * KIB, 64 * KIB, 128 * KIB, 256 * KIB, 1024 * KIB];
                self.series("Size", sizes.map(|size| (Size(size).to_string(), Case::read(size))))
            }
            Group::Depth => self.shapes("Depth", [1, 2, 8, 32, 128].map(|depth| (1, depth))),
            Group::Queues => {
                self.shapes("Queues", [1, 4, 16, 64].map(|count| (count, 128 / count)))
            }
            Group::Mix => self.mixes(),
            Group::Digests => {
                let with = |case| (usual, Case { digests: true, ..case });
                self.compare("Digests, against none", &STANDARD, with, Goal::OneCrcPass)
            }
            Group::Nic => [
                ("MTU 9000, against 1500", Offloads::All, 9000),
                ("No merging of received frames", Offloads::NoMerging, 1500),
                ("No merging, and MTU 9000", Offloads::NoMerging, 9000),
                ("No offloads", Offloads::None, 1500),
                ("No offloads, and MTU 9000", Offloads::None, 9000),
            ]
            .into_iter()
            .try_for_each(|(title, offloads, mtu)| {
                let nic = |case| (Setup { offloads, mtu, ..usual }, case);
                self.compare(title, &STANDARD, nic, Goal::None)
            }),
            Group::Connections => {
                let idle = |case| (usual, Case { idle: 1000, ..case });
                self.compare("1,000 idle connections", &[READ, WRITE], idle, Goal::Percent(5))?;
                [32, 2].into_iter().try_for_each(|depth| {
                    let busy = |case: Case| (usual, case.shaped(64, depth));
                    let title = format!("64 busy connections, at depth {depth}");
                    self.compare(&title, &[READ, WRITE], busy, Goal::Percent(50))
                })
            }
            Group::Tenants => self.tenants(),
            Group::Scheduler => {
                let off = |case| (Setup { no_scheduler: true, ..usual }, case);
                self.compare("Scheduler off, against the default", &STANDARD, off, Goal::None)
            }
            Group::Volume => {
                let volume = |case| (Setup { volume: true, ..usual }, case);
                self.compare("A volume, against a whole drive", &STANDARD, volume, Goal::None)
            }
            Group::Cores => {
                [("one NIC queue", false), ("RSS", true)].into_iter().try_for_each(|(nic, rss)| {
                    let four = |case| (Setup { cores: 4, rss, ..usual }, case);
                    let title = format!("4 cores and 4 drives with {nic}, against 1 and 1");
                    self.compare(&title, &STANDARD, four, Goal::Percent(15))
                })
            }
        }
    }

    fn cost(&mut self, setup: Setup, case: Case) -> Result<f64> {
        if let Some(&(.., cost)) = self.known.iter().find(|(s, c, _)| (*s, *c) == (setup, case)) {
            return Ok(cost);
        }
        let mut rig = match self.rig.take().filter(|(booted, _)| *booted == setup) {
            Some((_, rig)) => rig,
            None => Rig::boot(self.lan, Software::Gimbal, setup, Clock::Instructions)?,
        };
        let cost = rig.instructions(case, self.time)?;
        self.rig = Some((setup, rig));
        self.known.push((setup, case, cost));
        Ok(cost)
    }

    fn costs(&mut self, setup: Setup, cases: &[Case]) -> Result<Vec<f64>> {
        cases.iter().map(|&case| self.cost(setup, case)).collect()
    }

    fn shapes<const N: usize>(&mut self, title: &str, shapes: [(u16, u16); N]) -> Result<()> {
        let row = |(queues, depth)| (format!("{queues} x {depth}"), READ.shaped(queues, depth));
        self.series(&format!("{title}, at 4 KiB"), shapes.map(row))
    }

    /// A row for each case, as reads and as writes.
    fn series<const N: usize>(&mut self, title: &str, rows: [(String, Case); N]) -> Result<()> {
        table::start(title, &READ_AND_WRITE);
        for (name, case) in rows {
            let mut cells = vec![name];
            for read_percent in [100, 0] {
                let cost = self.cost(Setup::STANDARD, Case { read_percent, ..case })?;
                cells.extend([whole(cost), per_byte(cost, case)]);
            }
            table::row(&cells);
        }
        Ok(())
    }

    fn mixes(&mut self) -> Result<()> {
        table::start("Mixes", &["Case", "Mixed", "per byte", "Its parts alone", "Change"]);
        for (percent, size) in [(70, 4 * KIB), (30, 4 * KIB), (70, 128 * KIB), (30, 128 * KIB)] {
            let mut cost = |percent| self.cost(Setup::STANDARD, Case::mix(percent, size));
            let reads = f64::from(percent) / 100.0;
            let (mixed, parts) = (cost(percent)?, reads * cost(100)? + (1.0 - reads) * cost(0)?);
            let case = Case::mix(percent, size);
            let figures = [whole(mixed), per_byte(mixed, case), whole(parts), change(mixed, parts)];
            table::row(&[&[case.to_string()], &figures[..]].concat());
        }
        Ok(())
    }

    /// Each case on the standard machine, and again as `vary` changes it.
    fn compare(
        &mut self,
        title: &str,
        cases: &[Case],
        vary: impl Fn(Case) -> (Setup, Case),
        goal: Goal,
    ) -> Result<()> {
        let bases = self.costs(Setup::STANDARD, cases)?;
        table::start(
            title,
            &["Case", "Standard", "Changed", "per byte", "Added", "Change", "Goal"],
        );
        for (&case, base) in cases.iter().zip(bases) {
            let (setup, varied) = vary(case);
            let cost = self.cost(setup, varied)?;
            table::row(&[
                case.to_string(),
                whole(base),
                whole(cost),
                per_byte(cost, case),
                whole(cost - base),
                change(cost, base),
                goal.judge(case, base, cost),
            ]);
        }
        Ok(())
    }

    /// Tenants bring connections, whose cost would hide the switch's. A trace tells them apart.
    fn tenants(&mut self) -> Result<()> {
        let cases = [1, 4, 16, 64, 256]
            .map(|tenants| Case { tenants, ..READ.shaped(1, (128 / tenants).max(2)) });
        let off = self.costs(Setup { no_scheduler: true, ..Setup::STANDARD }, &cases)?;
        self.rig = None;
        table::start("Tenants", &["Case", "Scheduler off", "Default", "In its switch", "Goal"]);
        for (case, off) in cases.into_iter().zip(off) {
            let time = self.time;
            let (cost, trace) =
                Rig::boot(self.lan, Software::Gimbal, Setup::STANDARD, Clock::Instructions)?
                    .under_load(case, |rig| Ok((rig.count(case, time)?, rig.trace(case, time)?)))?;
            let sites = locate(trace.runs)?;
            let inside = sites.iter().filter(|site| site.owner() == "gimbal_switch");
            let switch =
                inside.map(|site| site.runs).sum::<u64>() as f64 / trace.counters.ios(case.size);
            let goal = verdict(&format!("at most {SWITCH_GOAL}"), switch <= SWITCH_GOAL);
            table::row(&[case.to_string(), whole(off), whole(cost), whole(switch), goal]);
        }
        Ok(())
    }
}

/// How much a change may add.
#[derive(Clone, Copy)]
enum Goal {
    None,
    Percent(u8),
    /// The `CRC32CX` instructions, of eight bytes each. Loads and loops come on top, so this is
    /// shown for scale and not judged.
    OneCrcPass,
}

impl Goal {
    fn judge(self, case: Case, base: f64, cost: f64) -> String {
        match self {
            Self::None => "-".into(),
            Self::Percent(most) => {
                verdict(&format!("under +{most}%"), cost < base * (1.0 + f64::from(most) / 100.0))
            }
            Self::OneCrcPass => format!("one pass: {} CRC32CX", whole(case.size as f64 / 8.0)),
        }
    }
}

fn per_byte(cost: f64, case: Case) -> String {
    format!("{:.3}", cost / case.size as f64)
}
