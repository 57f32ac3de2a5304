//! `cargo xtask eval rocksdb`: stock RocksDB on `gimbalfs`. See `docs/rocksdb.md`.

mod client;
mod mix;
mod plan;
mod process;
mod recording;
mod records;
mod report;
mod rig;
mod rocks;
mod script;

use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};
use gimbal_e2e::{Lan, in_namespace};
use gimbal_eval::table::{latency, percent};
use xtask::{guest, packages};

use crate::mix::Mix;
use crate::plan::{Case, Plan};
use crate::report::Results;
use crate::rig::Rig;

/// Runs RocksDB instances as tenants of the image under YCSB's mixes, and then replays their IO in
/// the simulator against other schedulers.
///
/// Tables go to standard output as Markdown, and progress to standard error.
#[derive(Parser)]
#[command(bin_name = "cargo xtask eval rocksdb", args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    role: Option<Role>,
    /// The folder for recordings, tables and plots [default: target/eval/rocksdb]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    /// Run nothing under QEMU: replay and report the recordings that are in the folder
    #[arg(long)]
    recorded: bool,
    /// Install missing Debian packages without asking
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    plan: Plan,
}

#[derive(Subcommand)]
enum Role {
    #[command(hide = true)]
    Client(client::Client),
}

fn main() -> Result<ExitCode> {
    if env::args_os().next().is_some_and(|name| name == process::GIMBALFS) {
        return Ok(gimbalfs::Cli::main());
    }
    let cli = Cli::parse();
    let usual = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/eval/rocksdb");
    let folder = cli.out.clone().unwrap_or_else(usual);
    if let Some(Role::Client(client)) = &cli.role {
        client.run()?;
    } else if let Some(lan) = Lan::create() {
        record(&lan, &cli.plan, &folder)?;
    } else {
        fs::create_dir_all(&folder).with_context(|| format!("cannot create {folder:?}"))?;
        let folder = folder.canonicalize()?;
        if !cli.recorded {
            record_in_namespace(cli.yes, &folder)?;
        }
        report(&cli.plan, &folder)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn recording_path(folder: &Path, mix: Mix, case: Case) -> PathBuf {
    folder.join(format!("{mix}-{case:?}.json"))
}

fn record_in_namespace(yes: bool, folder: &Path) -> Result<()> {
    let needed = [&[packages::QEMU][..], &packages::NETWORK, &packages::ROCKSDB, &guest::TOOLS];
    packages::ensure(&needed.concat(), yes)?;
    let console = folder.join("console.txt");
    let status =
        in_namespace().args(env::args_os().skip(1)).stdout(File::create(&console)?).status()?;
    ensure!(status.success(), "a run failed; the target's console is in {console:?}");
    Ok(())
}

fn record(lan: &Lan, plan: &Plan, folder: &Path) -> Result<()> {
    eprintln!("Loading {} databases", plan.setup.tenants);
    let rig = Rig::load(lan, plan.setup, folder.join("scratch"))?;
    for &mix in &plan.mix {
        for &case in &plan.case {
            let name = format!("{mix}, {}", case.label().title);
            let recording = rig.run(mix, case, plan.times(mix)).context(name.clone())?;
            fs::write(recording_path(folder, mix, case), serde_json::to_vec(&recording)?)?;
            let score = recording.score();
            let (p99, cpu) = (latency(score.p99_micros()), percent(recording.cpu));
            eprintln!("{name}: {:.0} operations a second, read p99 {p99}, CPU {cpu}", score.rate());
        }
    }
    Ok(())
}

fn report(plan: &Plan, folder: &Path) -> Result<()> {
    let mut all = Vec::new();
    for &mix in &plan.mix {
        let read = |&case: &Case| {
            let path = recording_path(folder, mix, case);
            let parse = || anyhow::Ok((case, serde_json::from_slice(&fs::read(&path)?)?));
            parse().with_context(|| format!("cannot read {path:?}"))
        };
        eprintln!("Replaying {mix} in the simulator");
        all.push(Results::new(
            mix,
            plan.case.iter().map(read).collect::<Result<_>>()?,
            plan.length,
        )?);
    }
    let text = report::write(&all, folder)?;
    fs::write(folder.join("results.md"), &text)?;
    io::stdout().write_all(text.as_bytes())?;
    eprintln!("The tables and plots are in {}", folder.display());
    Ok(())
}
