//! `cargo xtask bench`: what an IO costs the image under QEMU. See `docs/performance.md`.

mod case;
mod loss;
mod measure;
mod monitor;
mod peers;
mod profile;
mod rig;
mod sweep;
mod symbols;
mod table;
mod trace;
mod volume;

use std::collections::VecDeque;
use std::env;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use gimbal_e2e::{Lan, in_namespace};
use xtask::{guest, packages};

/// How much of the machines' consoles is shown after a failure.
const CONSOLE_LINES: usize = 30;

/// Measures the image under QEMU, beside Linux nvmet.
///
/// Results go to standard output as Markdown, and progress to standard error. GIMBAL_IMAGE names an
/// image to use in place of one built from the checkout.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench", args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    peers: peers::Peers,
    /// The length of each run
    #[arg(long, global = true, default_value = "2", value_parser = seconds)]
    seconds: Duration,
    /// Install missing Debian packages without asking
    #[arg(long, short, global = true)]
    yes: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Count the image's instructions per IO over many loads and machines
    Sweep(sweep::Sweep),
    /// Count the image's instructions per IO by function
    Profile(profile::Profile),
    /// Measure what lost frames cost
    Loss(loss::Lossy),
}

fn seconds(text: &str) -> Result<Duration> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).context("give from 0.1 to 3600 seconds")
}

fn main() -> Result<ExitCode> {
    let cli = Cli::parse();
    let Some(lan) = Lan::create() else { return supervise(cli.yes) };
    match cli.command {
        None => cli.peers.run(&lan, cli.seconds),
        Some(Command::Sweep(sweep)) => sweep.run(&lan, cli.seconds),
        Some(Command::Profile(profile)) => profile.run(&lan, cli.seconds),
        Some(Command::Loss(loss)) => loss.run(&lan, cli.seconds),
    }?;
    Ok(ExitCode::SUCCESS)
}

/// Runs this program again in a network namespace, and parts its results from the consoles.
fn supervise(yes: bool) -> Result<ExitCode> {
    packages::ensure(&[&[packages::QEMU][..], &packages::NETWORK, &guest::TOOLS].concat(), yes)?;
    let mut child = in_namespace().args(env::args_os().skip(1)).stdout(Stdio::piped()).spawn()?;
    let mut console = VecDeque::new();
    for line in BufReader::new(child.stdout.take().expect("it is piped")).lines() {
        let line = line?;
        if let Some(result) = line.strip_prefix(table::RESULT) {
            writeln!(io::stdout(), "{result}")?;
        } else {
            if console.len() == CONSOLE_LINES {
                console.pop_front();
            }
            console.push_back(line);
        }
    }
    if child.wait()?.success() {
        return Ok(ExitCode::SUCCESS);
    }
    console.iter().for_each(|line| eprintln!("{line}"));
    Ok(ExitCode::FAILURE)
}
