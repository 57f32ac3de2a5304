//! A noisy neighbour on a slow drive, with the scheduler off and then on.
//!
//! It runs the launcher and `gimbalctl bench` as a user would, so it needs no privileges and no
//! NVMe support from this machine's kernel.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::command::{Run, cargo, tool};

const DRIVE_IOPS: u32 = 600;
/// Both ignore credits, as a stock host does.
const QUIET: &str = "--tenant=name=quiet,depth=8,credits=ignore";
const NOISY: &str = "--tenant=name=noisy,queues=4,depth=48,credits=ignore";
const BAR_WIDTH: usize = 16;

/// Runs the demonstration on `image`, which has no configuration built in.
pub fn run(image: &Path) -> Result<()> {
    for package in ["--package=gimbal-qemu", "--package=gimbalctl"] {
        cargo(["build", package]).run()?;
    }
    println!(
        "\nTwo tenants read 4 KiB blocks from one emulated drive that does {DRIVE_IOPS} a second.\n\
         \"quiet\" keeps 8 reads outstanding. \"noisy\" keeps 192, over four connections.\n"
    );
    let (off, on) = (measure(image, "off")?, measure(image, "adaptive")?);

    println!("\n{:18}{:26}scheduler on", "", "scheduler off");
    for (index, name) in ["quiet", "noisy"].into_iter().enumerate() {
        let (off, on) = (&off[index], &on[index]);
        println!("{name}  {:11}{:26}{}", "reads/s", off.bar(), on.bar());
        println!("{:7}{:11}{:4.0} ms{:19}{:4.0} ms", "", "median", off.p50_ms, "", on.p50_ms);
        println!("{:7}{:11}{:4.0} ms{:19}{:4.0} ms", "", "p99", off.p99_ms, "", on.p99_ms);
    }
    let share = |[quiet, noisy]: &[Figures; 2]| 100.0 * quiet.iops / (quiet.iops + noisy.iops);
    println!(
        "\nThe quiet tenant got {:.0}% of the drive with the scheduler off, and {:.0}% with it on.",
        share(&off),
        share(&on)
    );
    Ok(())
}

struct Figures {
    iops: f64,
    p50_ms: f64,
    p99_ms: f64,
}

impl Figures {
    fn of(tenant: &Value) -> Option<Self> {
        let total = &tenant["total"];
        let millis = |name: &str| Some(total["latency_us"][name].as_f64()? / 1e3);
        Some(Self { iops: total["iops"].as_f64()?, p50_ms: millis("p50")?, p99_ms: millis("p99")? })
    }

    fn bar(&self) -> String {
        let len = (self.iops / f64::from(DRIVE_IOPS) * BAR_WIDTH as f64).round() as usize;
        format!("{:4.0} {}", self.iops, "#".repeat(len.clamp(1, BAR_WIDTH)))
    }
}

fn measure(image: &Path, scheduler: &str) -> Result<[Figures; 2]> {
    println!("Booting with scheduler = \"{scheduler}\" and loading the drive for 10 s...");
    let folder = tempfile::tempdir()?;
    let _target = Target::boot(image, scheduler, folder.path())?;
    let mut bench = program("gimbalctl");
    bench.args(["--json", "bench", "--warm-up=4s", "--time=6s", QUIET, NOISY]);
    let report: Value = serde_json::from_str(&bench.env_remove("GIMBAL_SECRET").read()?)?;
    let figures = |index: usize| Figures::of(&report["tenants"][index]).context("no IO completed");
    Ok([figures(0)?, figures(1)?])
}

/// A program of the workspace that ends when this one does, however that comes about.
fn program(package: &str) -> Command {
    let mut command = tool("setpriv");
    command.arg("--pdeathsig=KILL").arg(cargo([""; 0]).get_program());
    command.args(["run", "--quiet", "--package", package, "--"]);
    command
}

/// The launcher, until this is dropped.
struct Target(Child);

impl Target {
    fn boot(image: &Path, scheduler: &str, folder: &Path) -> Result<Self> {
        let config = folder.join("gimbal.toml");
        let network = "[network]\naddress = \"10.0.2.15/24\"\nadvertise = \"127.0.0.1\"\n";
        fs::write(&config, format!("allow_any_host = true\nscheduler = {scheduler:?}\n{network}"))?;
        let mut launcher = program("gimbal-qemu");
        launcher.args(["--cores=1", "--drives=1", &format!("--drive-iops={DRIVE_IOPS}")]);
        launcher.arg("--image").arg(image).arg("--config").arg(config).arg("--dir").arg(folder);
        let mut target =
            Self(launcher.stdout(Stdio::piped()).spawn().context("cannot run setpriv")?);

        // The pipe stays open, and has room for all that the launcher prints from then on.
        let mut console = String::new();
        let mut reader = BufReader::new(target.0.stdout.as_mut().context("no pipe")?);
        while !console.contains("gimbal: ready on ") {
            if reader.read_line(&mut console)? == 0 {
                bail!("the target did not start\n{console}");
            }
        }
        Ok(target)
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        // Either fails only for a process that is gone already.
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
