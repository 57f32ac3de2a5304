//! `gimbalctl`: management, live figures and benchmarks. See `docs/gimbalctl.md`.
//!
//! It is a library so that the tests of the image can run its commands.

#![forbid(unsafe_code)]

mod bench;
mod client;
mod config;
mod logs;
mod manage;
mod output;
mod progress;
mod secret;
mod target;
mod top;
mod workload;

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use gimbal_cli::{Endpoint, Host, timeout};
use serde_json::json;

pub use client::Client;
pub use output::{Exit, Output};

/// Manages a Gimbal target. `discover` and `bench` also work with any other NVMe/TCP target.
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
    target: Endpoint,
    #[command(flatten)]
    host: Host,
    /// Print one JSON object, or one a line for `top` and `logs --follow`
    #[arg(long, global = true)]
    json: bool,
    /// The longest wait for a connection or a command
    #[arg(long, global = true, value_name = "TIME", default_value = "30s", value_parser = timeout)]
    timeout: Duration,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Manage(manage::Command),
    /// Show who is using each drive, live
    Top(top::Top),
    /// Print the target's latest log lines
    Logs {
        /// Go on printing lines as they come
        #[arg(long, short)]
        follow: bool,
    },
    /// List the drives that the target offers this host
    Discover,
    /// Load the target as one or more tenants, and measure what each gets
    Bench(Box<bench::Bench>),
    /// Work with a boot configuration file
    #[command(subcommand)]
    Config(ConfigCommand),
    /// Print a new secret, for a boot configuration file
    Secret,
    /// Print a script that completes this program's arguments
    Completions {
        /// The shell that will read it
        shell: Shell,
    },
}

#[derive(Subcommand)]
enum ConfigCommand {
    /// Check a file as the image would, and show how it is read
    Check {
        /// The TOML file
        file: PathBuf,
    },
}

fn completions(shell: Shell) -> anyhow::Result<Output> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "gimbalctl", &mut script);
    let script = String::from_utf8(script)?;
    Ok(Output::success(script.clone(), json!({ "script": script })))
}

impl Cli {
    /// Runs the command. Errors and progress go to standard error as they happen.
    pub fn run(&self) -> Output {
        let outcome = match &self.command {
            Command::Manage(command) => command.run(&self.global),
            Command::Top(top) => top.run(&self.global),
            Command::Logs { follow: false } => logs::show(&self.global),
            Command::Logs { follow: true } => logs::follow(&self.global),
            Command::Secret => secret::generate(),
            Command::Completions { shell } => completions(*shell),
            Command::Discover => target::list(&self.global),
            Command::Bench(bench) => bench.run(&self.global),
            Command::Config(ConfigCommand::Check { file }) => config::check(file),
        };
        outcome.unwrap_or_else(Output::failure)
    }

    /// The whole program: reads the process's arguments, runs the command and prints its result.
    pub fn main() -> Exit {
        match gimbal_cli::arguments::<Self>() {
            Ok(cli) => cli.run().print(cli.global.json),
            Err(error) => Output::failure(error).print(env::args_os().any(|arg| arg == "--json")),
        }
    }
}
