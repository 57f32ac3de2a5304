//! `gimbalctl`: discovery, benchmarks and configuration checks. See `docs/gimbalctl.md`.
//!
//! It is a library so that the tests of the image can run its commands.

#![forbid(unsafe_code)]

mod bench;
mod config;
mod output;
mod progress;
mod target;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use gimbal_wire::Nqn;

pub use output::{Exit, Output};

/// Talks to a Gimbal target, or to any other NVMe/TCP target.
#[derive(Parser)]
#[command(version, after_help = Exit::HELP)]
pub struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
struct Global {
    /// The target's discovery service
    #[arg(long, global = true, value_name = "HOST[:PORT]", default_value = "127.0.0.1:8009")]
    target: target::Endpoint,
    /// This host's name [default: that in /etc/nvme/hostnqn, or nqn.2027-01.gimbal:gimbalctl]
    #[arg(long, global = true, value_name = "NQN")]
    hostnqn: Option<Nqn>,
    /// Print one JSON object
    #[arg(long, global = true)]
    json: bool,
    /// The longest wait for a connection or a command
    #[arg(long, global = true, value_name = "TIME", default_value = "30s", value_parser = timeout)]
    timeout: Duration,
}

#[derive(Subcommand)]
enum Command {
    /// List the drives that the target offers this host
    Discover,
    /// Load the target as one or more tenants, and measure what each gets
    Bench(Box<bench::Bench>),
    /// Work with a boot configuration file
    #[command(subcommand)]
    Config(ConfigCommand),
}

#[derive(Subcommand)]
enum ConfigCommand {
    /// Check a file as the image would, and show how it is read
    Check {
        /// The TOML file
        file: PathBuf,
    },
}

/// Seconds, or a time with its unit.
fn time(text: &str) -> anyhow::Result<Duration> {
    match text.parse() {
        Ok(seconds) => Ok(Duration::try_from_secs_f64(seconds)?),
        Err(_) => Ok(humantime::parse_duration(text)?),
    }
}

fn timeout(text: &str) -> anyhow::Result<Duration> {
    let timeout = time(text)?;
    anyhow::ensure!(!timeout.is_zero(), "it must be above zero");
    Ok(timeout)
}

impl Cli {
    /// Runs the command. Errors and progress go to standard error as they happen.
    pub fn run(&self) -> Output {
        let outcome = match &self.command {
            Command::Discover => target::list(&self.global),
            Command::Bench(bench) => bench.run(&self.global),
            Command::Config(ConfigCommand::Check { file }) => config::check(file),
        };
        outcome.unwrap_or_else(Output::failure)
    }

    /// The whole program: reads the process's arguments, runs the command and prints its result.
    pub fn main() -> Exit {
        match Self::try_parse() {
            Ok(cli) => cli.run().print(cli.global.json),
            Err(help) if !help.use_stderr() => help.exit(),
            Err(error) => {
                output::say(error.to_string().trim_end());
                Exit::Usage
            }
        }
    }
}
