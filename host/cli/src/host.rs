//! Who this host says that it is, and its proof.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};
use clap::Args;
use gimbal_initiator::Keys;
use gimbal_wire::Nqn;

use crate::{Refusal, secret};

const NAME_FILE: &str = "/etc/nvme/hostnqn";
const SECRET_VARIABLE: &str = "GIMBAL_SECRET";

/// The options that name this host and its secret.
#[derive(Args)]
pub struct Host {
    /// This host's name [default: that in /etc/nvme/hostnqn, or nqn.2027-01.gimbal:gimbalctl]
    #[arg(long, global = true, value_name = "NQN")]
    pub hostnqn: Option<Nqn>,
    /// Read this host's secret from a file [default: the variable GIMBAL_SECRET]
    #[arg(long, global = true, value_name = "FILE")]
    secret_file: Option<PathBuf>,
}

impl Host {
    /// The name to connect with. Every program has the same default, and so is offered the same.
    pub fn name(&self) -> Result<Nqn> {
        match (&self.hostnqn, fs::read_to_string(NAME_FILE).unwrap_or_default().trim()) {
            (Some(nqn), _) => Ok(nqn.clone()),
            (None, "") => made_up_host("gimbalctl"),
            (None, text) => text.parse().context(NAME_FILE),
        }
    }

    /// The secrets, if any were given.
    pub fn keys(&self) -> Result<Option<Keys>> {
        let is_set = env::var_os(SECRET_VARIABLE).is_some_and(|text| !text.is_empty());
        match &self.secret_file {
            Some(path) => secret::from_file(path).map(Some),
            None => is_set.then(|| secret::from_variable(SECRET_VARIABLE)).transpose(),
        }
    }
}

/// The host name that stands for `name` when the user gives none.
pub fn made_up_host(name: &str) -> Result<Nqn> {
    let nqn = format!("nqn.2027-01.gimbal:{name}").parse();
    Ok(nqn.map_err(|cause| Refusal::Usage(format!("the name {name:?} makes no NQN: {cause}")))?)
}

/// What to say when discovery lists no drive.
pub fn offers_nothing(host: &Nqn) -> String {
    format!("the target offers {host} no drive; check its configuration, or pass --hostnqn")
}
