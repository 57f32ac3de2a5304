//! This program again, as a tenant's `gimbalfs` or its RocksDB.

use std::env;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use gimbal_qemu::die_with_parent;
use rustix::process::{Pid, Signal, kill_process};

/// Under this name the program is `gimbalfs`, which so is never missing or stale.
pub const GIMBALFS: &str = "gimbalfs";

/// A command that runs this program under `name`.
pub fn myself(name: &str) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    die_with_parent(command.arg0(name));
    Ok(command)
}

/// A child that is spoken to in lines, and killed when dropped.
pub struct Process {
    name: String,
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Process {
    pub fn start(name: String, command: &mut Command) -> Result<Self> {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.with_context(|| format!("cannot start {name}"))?;
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        Ok(Self { name, child, output })
    }

    pub fn read_line(&mut self) -> Result<String> {
        let mut line = String::new();
        self.output.read_line(&mut line)?;
        ensure!(line.ends_with('\n'), "{} stopped early", self.name);
        Ok(line)
    }

    /// Sends an empty line.
    pub fn prompt(&mut self) -> Result<()> {
        let input = self.child.stdin.as_mut().expect("it is piped");
        writeln!(input).with_context(|| format!("{} stopped early", self.name))
    }

    /// Asks it to end cleanly, and waits for that.
    pub fn stop(mut self) -> Result<()> {
        kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        let status = self.child.wait()?;
        ensure!(status.success(), "{} failed ({status})", self.name);
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Either fails only for a process that is gone already.
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
