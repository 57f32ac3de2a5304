//! `gimbalfs`: the blobstore on the virtual view, mounted through FUSE. See `docs/gimbalfs.md`.

mod attributes;
mod control;
mod drive;
mod filesystem;
#[cfg(target_env = "gnu")]
mod heap;
mod known;
mod members;
mod mount;
mod mount_point;
mod pool;
mod report;
mod trace;
mod workers;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use gimbal_cli::exit;
use gimbal_cli::text::{printable, say};

use crate::pool::Access;
use crate::report::Report;

const HELP: &str = "\
If the tenant has a secret, put it in the variable GIMBAL_SECRET or in --secret-file.

Exit codes:
  0 success   1 failure   2 bad arguments   3 unreachable   4 secret refused";

/// A file system that keeps two copies of everything on the NVMe/TCP drives that this host is offered.
#[derive(Parser)]
#[command(name = "gimbalfs", version, after_help = HELP)]
pub struct Cli {
    #[command(flatten)]
    access: Access,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make an empty file system of all the namespaces that this host is offered
    Format(members::Consent),
    /// Serve the file system at a directory, until it is unmounted or a signal comes
    Mount(mount::Mount),
    /// Put a blank namespace in the place of one that is lost, and copy data to it. Unmount first
    Replace(members::Replace),
    /// Show the drives, and whether everything has two copies
    Status(report::Subject),
    /// Check both copies of everything, and repair what can be
    Scrub(report::Subject),
}

impl Cli {
    /// The whole program: reads the process's arguments and runs the command.
    pub fn main() -> ExitCode {
        #[cfg(target_env = "gnu")]
        heap::configure();
        let Err(error) = gimbal_cli::arguments().and_then(|cli: Self| cli.run()) else {
            return ExitCode::SUCCESS;
        };
        say(format_args!("error: {error:#}"));
        exit::classify(&error).1.into()
    }

    fn run(&self) -> Result<()> {
        match &self.command {
            Command::Format(consent) => members::format(&self.access, consent),
            Command::Replace(replace) => replace.run(&self.access),
            Command::Mount(mount) => mount.run(&self.access),
            Command::Status(subject) => Report::Status.show(&self.access, subject),
            Command::Scrub(subject) => Report::Scrub.show(&self.access, subject),
        }
    }
}

/// Writes to standard output. A reader that has gone is no reason to fail, least of all for a mount.
fn print(text: &str) {
    _ = io::stdout().write_all(printable(text).as_bytes());
}
