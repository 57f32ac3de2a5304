//! The boot configuration file. The image, the launcher and `gimbalctl` read it with this code.
//!
//! `docs/configuration.md` lists the keys.
//!
//! ```
//! use gimbal_config::Config;
//!
//! assert!(Config::parse(b"allow_any_host = true").unwrap().allow_any_host);
//! let error = Config::parse(b"\ncredits = 1").unwrap_err();
//! assert_eq!(error.to_string(), "line 2: `credits` must be true or false, without quotes");
//! ```

#![no_std]

extern crate alloc;

mod access;
mod auth;
mod document;
mod error;
mod network;
mod scheduler;
pub mod units;
mod value;

use alloc::vec::Vec;

pub use access::{Admin, MIN_BANDWIDTH, Tenant};
pub use error::{Error, Quoted};
pub use network::{Address, Network};

use value::Table;

/// The most tenants that a file may list.
pub const MAX_TENANTS: usize = 256;

/// The largest file, in bytes.
pub const MAX_FILE_BYTES: usize = 256 * 1024;

/// A checked configuration. The default admits nobody.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// Whether any host may use any drive, whole.
    pub allow_any_host: bool,
    /// Whether completions carry credits.
    pub credits: bool,
    /// The scheduler and its constants.
    pub switch: gimbal_switch::Settings,
    /// The target's addresses.
    pub network: Network,
    /// The TCP port that serves metrics over HTTP, if any does.
    pub metrics_port: Option<u16>,
    /// The hash and group to authenticate with, if the host offers them.
    pub auth: gimbal_auth::Preference,
    /// Who may manage the target.
    pub admin: Option<Admin>,
    /// The tenants, in the file's order.
    pub tenants: Vec<Tenant>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            allow_any_host: false,
            credits: true,
            switch: gimbal_switch::Settings::default(),
            network: Network::default(),
            metrics_port: None,
            auth: gimbal_auth::Preference::default(),
            admin: None,
            tenants: Vec::new(),
        }
    }
}

impl Config {
    /// Reads and checks the bytes of a file.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let read = || Self::read(Table::root(&document::parse(bytes)?, KEYS)?);
        read().map_err(|fault| fault.locate(bytes))
    }

    fn read(root: Table<'_>) -> Result<Self, error::Fault> {
        let mut config = Self::default();
        root.set("allow_any_host", &mut config.allow_any_host, |value| value.boolean())?;
        root.set("credits", &mut config.credits, |value| value.boolean())?;
        config.switch = scheduler::read(root)?;
        root.set("network", &mut config.network, network::read)?;
        config.metrics_port = root.get("metrics").map(network::metrics_port).transpose()?;
        root.set("auth", &mut config.auth, auth::preference)?;
        config.admin = root.get("admin").map(access::admin).transpose()?;
        root.set("tenant", &mut config.tenants, |list| {
            access::tenants(list, config.allow_any_host)
        })?;
        Ok(config)
    }
}

/// The keys outside any table.
const KEYS: &[&str] = &[
    "allow_any_host",
    "scheduler",
    "credits",
    "network",
    "metrics",
    "auth",
    "paper",
    "admin",
    "tenant",
];
