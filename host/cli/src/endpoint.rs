//! A target, as users name it.

use std::fmt;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use anyhow::{Result, anyhow, ensure};
use gimbal_wire::tcp::DISCOVERY_PORT;

use crate::Refusal;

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
