//! QEMU's machine protocol, QMP.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, bail};
use gimbal_e2e::PATIENCE;
use serde_json::{Value, json};

/// What a machine has done.
#[derive(Clone, Copy, Debug)]
pub struct Counters {
    /// Guest instructions, on all cores. Only a machine with `-icount` counts them.
    pub instructions: u64,
    /// Bytes that the drives have read and written. A target may split or merge commands, so the
    /// drives' count of those is not the host's.
    pub bytes: u64,
}

impl Counters {
    pub fn since(self, start: Self) -> Self {
        let instructions = self.instructions - start.instructions;
        Self { instructions, bytes: self.bytes - start.bytes }
    }

    pub fn ios(self, size: u64) -> f64 {
        self.bytes as f64 / size as f64
    }

    pub fn per_io(self, size: u64) -> f64 {
        self.instructions as f64 / self.ios(size)
    }
}

pub struct Monitor(BufReader<UnixStream>);

impl Monitor {
    pub fn connect(socket: &Path) -> Result<Self> {
        let stream = UnixStream::connect(socket).context("cannot reach QEMU's monitor")?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut monitor = Self(BufReader::new(stream));
        monitor.call("qmp_capabilities", json!({}))?;
        Ok(monitor)
    }

    /// Runs a command of the human monitor, which alone controls logging.
    pub fn human(&mut self, command: &str) -> Result<String> {
        let reply = self.call("human-monitor-command", json!({ "command-line": command }))?;
        Ok(reply.as_str().context("the monitor printed no text")?.into())
    }

    /// Pauses the machine, so that the counters and the effect of `change` are of one instant.
    pub fn sample(&mut self, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<Counters> {
        self.call("stop", json!({}))?;
        let replay = self.call("query-replay", json!({}))?;
        let instructions = replay["icount"].as_u64().context("QEMU counts no instructions")?;
        let counters = Counters { instructions, bytes: self.drive_bytes()? };
        change(self)?;
        self.call("cont", json!({}))?;
        Ok(counters)
    }

    pub fn drive_bytes(&mut self) -> Result<u64> {
        let drives = self.call("query-blockstats", json!({}))?;
        (drives.as_array().into_iter().flatten())
            .flat_map(|drive| ["rd_bytes", "wr_bytes"].map(|key| drive["stats"][key].as_u64()))
            .sum::<Option<u64>>()
            .context("QEMU counts no bytes")
    }

    fn call(&mut self, command: &str, arguments: Value) -> Result<Value> {
        let request = format!("{}\n", json!({ "execute": command, "arguments": arguments }));
        self.0.get_mut().write_all(request.as_bytes())?;
        // The greeting and events come on the same stream.
        for line in (&mut self.0).lines() {
            let mut reply: Value = serde_json::from_str(&line?)?;
            if let Some(error) = reply.get("error") {
                bail!("QEMU refused {command}: {error}");
            }
            if let Some(value) = reply.get_mut("return") {
                return Ok(value.take());
            }
        }
        bail!("QEMU has ended")
    }
}
