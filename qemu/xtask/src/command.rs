//! Running other programs, with errors that name them.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Runs a [`Command`] to its end and treats a non-zero status as an error.
pub trait Run {
    /// Runs with this process's standard streams.
    fn run(&mut self) -> Result<()>;
    /// Runs and returns standard output.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        self.stdout(Stdio::inherit()).read().map(drop)
    }

    fn read(&mut self) -> Result<String> {
        let name = self.get_program().display().to_string();
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("cannot run {name}"))?;
        ensure!(output.status.success(), "{self:?} failed ({})", output.status);
        String::from_utf8(output.stdout).with_context(|| format!("{name} did not print text"))
    }
}

/// Finds a program on `PATH` or in `/usr/sbin`, which Debian leaves off an ordinary user's `PATH`.
pub fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin".into()]);
    folders.map(|folder| folder.join(program)).find(|file| file.is_file())
}

/// A command for `program`, wherever [`find`] sees it.
pub fn tool(program: &str) -> Command {
    Command::new(find(program).unwrap_or_else(|| program.into()))
}

/// A command for the cargo that started this process.
pub fn cargo(args: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.args(args);
    command
}

/// The root of the workspace that holds the current folder.
pub fn workspace_root() -> Result<PathBuf> {
    let manifest = cargo(["locate-project", "--workspace", "--message-format=plain"]).read()?;
    Ok(Path::new(manifest.trim_end()).parent().context("cargo named no workspace")?.into())
}

/// Whether this process runs as root.
pub fn is_root() -> Result<bool> {
    Ok(tool("id").arg("-u").read()?.trim_end() == "0")
}
