//! The `status` and `scrub` commands.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use gimbal_blobstore::Store;
use gimbal_cli::Refusal;

use crate::mount_point::MountPoint;
use crate::pool::{Access, Opening};

/// How often a mount is asked whether its report is ready.
const POLL: Duration = Duration::from_millis(20);
/// Starts the last line of a report that is bad news.
const FAILURE: &str = "error: ";

#[derive(Args)]
pub struct Subject {
    /// Where it is mounted. Without this the store is opened, which counts as a mount
    #[arg(conflicts_with = "accept_stale")]
    dir: Option<PathBuf>,
    #[command(flatten)]
    opening: Opening,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Report {
    Status,
    Scrub,
}

impl Report {
    pub const ALL: [Self; 2] = [Self::Status, Self::Scrub];

    /// The file in a mount's root from which it is read.
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Status => ".gimbalfs-status",
            Self::Scrub => ".gimbalfs-scrub",
        }
    }

    pub fn make(self, store: &Store) -> String {
        let text = match self {
            Self::Status => {
                let status = store.status();
                let all_current = status.drives.iter().all(|drive| drive.up && drive.current);
                let verdict = match (all_current, status.single_copy_bytes) {
                    (true, 0) => "healthy: everything has two copies",
                    (false, _) => "degraded: a drive is away or behind",
                    (true, _) => "degraded: some data has one copy",
                };
                format!("{status}\n{verdict}")
            }
            Self::Scrub => match store.scrub() {
                Ok(scrub) if scrub.lost_blocks == 0 => scrub.to_string(),
                Ok(scrub) => {
                    format!("{}\n{FAILURE}some data has no good copy", scrub.to_string().trim_end())
                }
                Err(error) => format!("{FAILURE}{error}"),
            },
        };
        format!("{}\n", text.trim_end())
    }

    /// Prints the report of the mount at `dir`, or else of the store, which must not be in use.
    pub fn show(self, access: &Access, Subject { dir, opening }: &Subject) -> Result<()> {
        match dir {
            Some(dir) => Self::print(&self.ask(dir).with_context(|| dir.display().to_string())?),
            None => {
                let pool = access.connect(true, None)?;
                self.show_and_close(&pool.open(opening.options())?)
            }
        }
    }

    pub fn show_and_close(self, store: &Store) -> Result<()> {
        let shown = Self::print(&self.make(store));
        shown.and(store.close().map_err(Into::into))
    }

    fn print(text: &str) -> Result<()> {
        let last = text.lines().last().unwrap_or_default();
        let Some(failure) = last.strip_prefix(FAILURE) else {
            crate::print(text);
            return Ok(());
        };
        crate::print(&text[..text.len() - last.len() - 1]);
        bail!("{failure}")
    }

    fn ask(self, dir: &Path) -> Result<String> {
        let is_served = MountPoint::find(dir)?.is_served();
        ensure!(is_served, Refusal::Usage("no gimbalfs is serving this directory".into()));
        let (mut file, mut text) = (File::open(dir.join(self.file_name()))?, Vec::new());
        loop {
            match file.read_to_end(&mut text) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => thread::sleep(POLL),
                outcome => return Ok(outcome.map(|_| String::from_utf8_lossy(&text).into())?),
            }
        }
    }
}
