//! Finding the target and its drives.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::{fmt, fs};

use anyhow::{Context, Result, anyhow, ensure};
use gimbal_initiator::{Options, Subsystem};
use gimbal_wire::Nqn;
use gimbal_wire::tcp::{DISCOVERY_PORT, FIRST_IO_PORT};
use serde_json::json;

use crate::Global;
use crate::output::{Output, Refusal, table};

/// `HOST[:PORT]`, not yet looked up.
#[derive(Clone)]
pub struct Endpoint {
    host: String,
    port: u16,
}

impl FromStr for Endpoint {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let unbracketed = |host: &str| host.trim_matches(['[', ']']).to_owned();
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if unbracketed(text).parse::<IpAddr>().is_err() => {
                (host, port.parse().map_err(|_| anyhow!("the port is a number up to 65535"))?)
            }
            _ => (text, DISCOVERY_PORT),
        };
        ensure!(!host.is_empty(), "the host is missing");
        Ok(Self { host: unbracketed(host), port })
    }
}

impl Endpoint {
    /// The first address, and one of IPv4 if there is any, since Gimbal listens on no other.
    pub fn resolve(&self) -> Result<SocketAddr> {
        let unknown = |cause: &dyn fmt::Display| {
            Refusal::Unreachable(format!("cannot look up {:?}: {cause}", self.host))
        };
        let addresses = (&*self.host, self.port).to_socket_addrs().map_err(|e| unknown(&e))?;
        Ok(addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| unknown(&"no address"))?)
    }
}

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

/// The host name that stands for `name` when the user gives none.
pub fn made_up_host(name: &str) -> Result<Nqn> {
    let nqn = format!("nqn.2027-01.gimbal:{name}").parse();
    Ok(nqn.map_err(|cause| Refusal::Usage(format!("the name {name:?} makes no NQN: {cause}")))?)
}

impl Global {
    pub fn host(&self) -> Result<Nqn> {
        const FILE: &str = "/etc/nvme/hostnqn";
        match (&self.hostnqn, fs::read_to_string(FILE).unwrap_or_default().trim()) {
            (Some(nqn), _) => Ok(nqn.clone()),
            (None, "") => made_up_host("gimbalctl"),
            (None, text) => text.parse().context(FILE),
        }
    }

    pub fn options(&self, host: Nqn) -> Options {
        Options { timeout: self.timeout, ..Options::new(host) }
    }
}

pub fn discover(address: SocketAddr, options: &Options) -> Result<Vec<Subsystem>> {
    gimbal_initiator::discover(address, options)
        .with_context(|| format!("discovery at {address} as {}", options.host))
}

pub fn offers_nothing(host: &Nqn) -> String {
    format!("the target offers {host} no drive; check its configuration, or pass --hostnqn")
}

pub fn listing(subsystems: &[Subsystem]) -> String {
    let row = |subsystem: &Subsystem| [subsystem.address.to_string(), subsystem.nqn.to_string()];
    table(["ADDRESS", "SUBSYSTEM"], 2, subsystems.iter().map(row))
}

/// The `discover` command.
pub fn list(global: &Global) -> Result<Output> {
    let options = global.options(global.host()?);
    let found = discover(global.target.resolve()?, &options)?;
    let entry = |Subsystem { nqn, address }: &Subsystem| json!({ "nqn": nqn.as_str(), "address": address.ip().to_string(), "port": address.port() });
    let entries: Vec<_> = found.iter().map(entry).collect();
    let text =
        if found.is_empty() { offers_nothing(&options.host) + "\n" } else { listing(&found) };
    Ok(Output::success(text, json!({ "host": options.host.as_str(), "subsystems": entries })))
}
