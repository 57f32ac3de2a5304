//! The management commands as they are typed, and the requests that they stand for.

use anyhow::{Context, Result};
use clap::{Args, Subcommand, ValueEnum, value_parser};
use gimbal_config::{Quoted, units};
use gimbal_manage::api::{self, PolicyChange, Request};

#[derive(Subcommand)]
pub enum Command {
    /// Summarise the target and its drives
    Status,
    /// List the drives, or label one to hold volumes
    #[command(subcommand)]
    Drive(Drive),
    /// Add, list, change and remove tenants
    #[command(subcommand)]
    Tenant(Tenant),
    /// Create, list, grow and delete volumes
    #[command(subcommand)]
    Volume(Volume),
}

#[derive(Subcommand)]
pub enum Drive {
    /// List the drives
    List,
    /// Label a drive to hold volumes
    Init {
        /// The drive's number, as `drive list` shows it
        #[arg(value_name = "N")]
        drive: usize,
        /// Even if it is in use or holds a partition table, a file system or volumes. THEY ARE LOST
        #[arg(long)]
        force: bool,
        /// Even if its label is damaged, or newer than the target knows
        #[arg(long, requires = "force")]
        discard_unusable_label: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Subcommand)]
pub enum Tenant {
    /// List the tenants
    List,
    /// Add a tenant, make its secret, and print the line that connects it
    Add {
        /// Letters, digits, '.', '_' and '-'
        name: String,
        /// One of its hosts, as named in that host's /etc/nvme/hostnqn. May be repeated
        #[arg(long = "host", value_name = "NQN", required = true)]
        hosts: Vec<String>,
        /// Make no secret: admit whoever claims a host's name
        #[arg(long)]
        no_auth: bool,
        /// Also make a secret with which the target proves itself to the hosts
        #[arg(long, conflicts_with = "no_auth")]
        mutual: bool,
        #[command(flatten)]
        policy: Policy,
    },
    /// Change a tenant's weight, class or caps, at once and for good
    Set {
        /// The tenant
        name: String,
        #[command(flatten)]
        policy: Policy,
    },
    /// Admit another host, with the tenant's secret
    AddHost(Host),
    /// Shut a host out, and end its connections
    RemoveHost {
        #[command(flatten)]
        host: Host,
        #[command(flatten)]
        consent: Consent,
    },
    /// Replace a tenant's secret, or give it its first, and print the line that connects it
    NewSecret {
        /// The tenant
        name: String,
        /// Also make a secret with which the target proves itself to the hosts
        #[arg(long)]
        mutual: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// Remove a tenant that has no volumes, and end its connections
    Remove {
        /// The tenant
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Subcommand)]
pub enum Volume {
    /// List the volumes
    List,
    /// Make a volume that reads as zeros
    Create {
        /// Letters, digits, '.', '_' and '-'
        name: String,
        /// Such as 64MiB or 1.5T, rounded up to whole MiB
        #[arg(long, value_parser = units::size)]
        size: u64,
        /// The only tenant that can reach it
        #[arg(long)]
        tenant: String,
        /// The drive's number [default: the labelled drive with the most room]
        #[arg(long, value_name = "N")]
        drive: Option<usize>,
    },
    /// Make a volume larger
    Grow {
        #[command(flatten)]
        volume: Existing,
        /// The new size, rounded up to whole MiB
        #[arg(long, value_parser = units::size)]
        size: u64,
    },
    /// Give a volume whose tenant is gone, with its data, to another
    Assign {
        #[command(flatten)]
        volume: Existing,
        /// Its new tenant
        #[arg(long)]
        tenant: String,
    },
    /// Delete a volume. ITS DATA IS LOST
    Delete {
        #[command(flatten)]
        volume: Existing,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args)]
pub struct Consent {
    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,
}

#[derive(Args)]
pub struct Host {
    /// The tenant
    name: String,
    /// The host's name
    #[arg(long, value_name = "NQN")]
    host: String,
}

#[derive(Args, Clone)]
pub struct Existing {
    /// The volume
    name: String,
    /// Its drive's number, if several drives have a volume of that name
    #[arg(long, value_name = "N")]
    drive: Option<usize>,
}

#[derive(Args)]
pub struct Policy {
    /// Its share of a busy drive, beside the weights of others. A new tenant has 1
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    weight: Option<u16>,
    /// How its IOs are ordered beside those of others
    #[arg(long)]
    class: Option<Class>,
    /// The most commands a second on each drive, such as 10k
    #[arg(long, value_name = "N|none", value_parser = iops_cap)]
    max_iops: Option<u32>,
    /// The most bytes a second on each drive, such as 200MB
    #[arg(long, value_name = "SIZE|none", value_parser = |text: &str| cap(text, units::bandwidth))]
    max_bandwidth: Option<u64>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Class {
    /// Waits for its turn
    Ordinary,
    /// Goes first while it uses less than its share
    Latency,
}

/// A cap, where zero lifts it. A typed zero is refused: it reads as "stop", and would do the opposite.
fn cap(text: &str, parse: fn(&str) -> Result<u64, units::Error>) -> Result<u64> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(0);
    }
    Some(parse(text)?).filter(|&cap| cap > 0).context("a cap is above zero; `none` lifts it")
}

fn iops_cap(text: &str) -> Result<u32> {
    Ok(cap(text, units::count)?.try_into().map_err(|_| units::Error::Overflow)?)
}

impl Policy {
    fn change(&self) -> PolicyChange {
        PolicyChange {
            weight: self.weight,
            class: self.class.map(|class| match class {
                Class::Ordinary => api::Class::Ordinary,
                Class::Latency => api::Class::Latency,
            }),
            max_iops: self.max_iops,
            max_bytes_per_sec: self.max_bandwidth,
        }
    }
}

impl Command {
    pub(super) fn request(&self) -> Request {
        match self {
            Self::Status => Request::Status,
            Self::Drive(Drive::List) => Request::DriveList,
            &Self::Drive(Drive::Init { drive, force, discard_unusable_label, .. }) => {
                Request::DriveInit { drive, force, discard_unusable_label }
            }
            Self::Tenant(command) => command.request(),
            Self::Volume(command) => command.request(),
        }
    }

    /// What the command would destroy, unless the user has already agreed to that.
    pub(super) fn unconfirmed_loss(&self) -> Option<String> {
        let (consent, loss) = match self {
            Self::Drive(Drive::Init { drive, force: true, consent, .. }) => {
                (consent, format!("destroys all that drive {drive} holds"))
            }
            Self::Tenant(Tenant::RemoveHost { host, consent }) => {
                (consent, format!("disconnects host {}", Quoted(&host.host)))
            }
            Self::Tenant(Tenant::NewSecret { name, consent, .. }) => {
                (consent, format!("shuts tenant {} out until it has the new secret", Quoted(name)))
            }
            Self::Tenant(Tenant::Remove { name, consent }) => {
                (consent, format!("removes tenant {} and disconnects its hosts", Quoted(name)))
            }
            Self::Volume(Volume::Delete { volume, consent }) => {
                (consent, format!("destroys the data of volume {}", Quoted(&volume.name)))
            }
            _ => return None,
        };
        (!consent.yes).then_some(loss)
    }
}

impl Tenant {
    fn request(&self) -> Request {
        match self {
            Self::List => Request::TenantList,
            Self::Add { name, hosts, no_auth, mutual, policy } => Request::TenantAdd {
                name: name.clone(),
                hosts: hosts.clone(),
                no_auth: *no_auth,
                mutual: *mutual,
                policy: policy.change(),
            },
            Self::Set { name, policy } => {
                Request::TenantSet { name: name.clone(), policy: policy.change() }
            }
            Self::AddHost(Host { name, host }) => {
                Request::TenantAddHost { name: name.clone(), host: host.clone() }
            }
            Self::RemoveHost { host: Host { name, host }, .. } => {
                Request::TenantRemoveHost { name: name.clone(), host: host.clone() }
            }
            Self::NewSecret { name, mutual, .. } => {
                Request::TenantNewSecret { name: name.clone(), mutual: *mutual }
            }
            Self::Remove { name, .. } => Request::TenantRemove { name: name.clone() },
        }
    }
}

impl Volume {
    fn request(&self) -> Request {
        match self {
            Self::List => Request::VolumeList,
            Self::Create { name, size, tenant, drive } => Request::VolumeCreate {
                name: name.clone(),
                tenant: tenant.clone(),
                bytes: *size,
                drive: *drive,
            },
            Self::Grow { volume: Existing { name, drive }, size } => {
                Request::VolumeGrow { name: name.clone(), bytes: *size, drive: *drive }
            }
            Self::Assign { volume: Existing { name, drive }, tenant } => {
                Request::VolumeAssign { name: name.clone(), tenant: tenant.clone(), drive: *drive }
            }
            Self::Delete { volume: Existing { name, drive }, .. } => {
                Request::VolumeDelete { name: name.clone(), drive: *drive }
            }
        }
    }
}
