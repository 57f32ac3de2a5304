//! Finding the target and its drives.

use std::net::SocketAddr;
use std::str::FromStr;

use anyhow::{Context, Result, anyhow};
use gimbal_cli::offers_nothing;
use gimbal_cli::text::table;
use gimbal_initiator::{Options, Subsystem};
use gimbal_wire::Nqn;
use gimbal_wire::tcp::FIRST_IO_PORT;
use serde_json::json;

use crate::Global;
use crate::output::Output;

/// One of the drives that discovery lists.
#[derive(Clone)]
pub enum Drive {
    /// The one on port 4420 plus this.
    Number(u16),
    Name(Box<Nqn>),
}

impl FromStr for Drive {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = || text.parse().map(|nqn| Self::Name(Box::new(nqn)));
        let drive = text.parse().map(Self::Number).or_else(|_| name());
        drive.map_err(|cause| anyhow!("give a drive's number or its NQN; {cause}"))
    }
}

impl Drive {
    pub fn is(&self, subsystem: &Subsystem) -> bool {
        match self {
            Self::Number(n) => subsystem.address.port().checked_sub(FIRST_IO_PORT) == Some(*n),
            Self::Name(nqn) => subsystem.nqn == **nqn,
        }
    }
}

impl Global {
    pub fn options(&self, host: Nqn) -> Options {
        Options { timeout: self.timeout, ..Options::new(host) }
    }
}

pub fn discover(address: SocketAddr, options: &Options) -> Result<Vec<Subsystem>> {
    gimbal_initiator::discover(address, options)
        .with_context(|| format!("discovery at {address} as {}", options.host))
}

pub fn listing(subsystems: &[Subsystem]) -> String {
    let row = |subsystem: &Subsystem| [subsystem.address.to_string(), subsystem.nqn.to_string()];
    table(["ADDRESS", "SUBSYSTEM"], 2, subsystems.iter().map(row))
}

/// The `discover` command.
pub fn list(global: &Global) -> Result<Output> {
    let options = global.options(global.host.name()?);
    let found = discover(global.target.resolve()?, &options)?;
    let entry = |Subsystem { nqn, address }: &Subsystem| json!({ "nqn": nqn.as_str(), "address": address.ip().to_string(), "port": address.port() });
    let entries: Vec<_> = found.iter().map(entry).collect();
    let text =
        if found.is_empty() { offers_nothing(&options.host) + "\n" } else { listing(&found) };
    Ok(Output::success(text, json!({ "host": options.host.as_str(), "subsystems": entries })))
}
