//! What the target answers. Names may come from any drive or host: escape them for a terminal.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt;
use serde::{Deserialize, Serialize};

use super::{Class, Stats};

/// The answer to a request: an object with one key, such as `{"volumes":[]}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "there is one for each request")]
pub enum Response {
    /// The request failed.
    Error(Error),
    /// The change is in force, and will be after a restart.
    Changed(Changed),
    /// The summary.
    Status(Status),
    /// The drives, by number.
    Drives(Vec<Drive>),
    /// The boot file's tenants, then the others by name.
    Tenants(Vec<Tenant>),
    /// The volumes, by drive and namespace id.
    Volumes(Vec<Volume>),
    /// The counters.
    Stats(Stats),
    /// The log.
    Logs(Logs),
}

/// Why a request failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// For programs.
    pub kind: ErrorKind,
    /// For people: what is wrong, and what to do about it.
    pub message: String,
}

impl Error {
    /// An error of this kind.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }
}

/// A kind of failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// The request makes no sense.
    Invalid,
    /// There is no such drive, tenant, host or volume.
    NotFound,
    /// The name or host is taken.
    Exists,
    /// It would lose data, or something else has to be done first.
    Refused,
    /// The boot file owns the setting.
    BootFile,
    /// Space has run out, or a limit is reached.
    Full,
    /// Another request is at work on it; try again.
    Busy,
    /// A drive or the source of entropy failed. Kinds that this release lacks read as this one.
    #[serde(other)]
    Failed,
}

impl ErrorKind {
    /// The exit code of `gimbalctl`. 3 and 4 are left for a target that is out of reach, and for
    /// one that does not admit the operator.
    pub const fn exit_code(self) -> u8 {
        match self {
            Self::Failed => 1,
            Self::Invalid => 2,
            Self::NotFound => 5,
            Self::Exists => 6,
            Self::Refused => 7,
            Self::BootFile => 8,
            Self::Full => 9,
            Self::Busy => 10,
        }
    }
}

/// What a request has changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changed {
    /// One line for people.
    pub message: String,
    /// What went wrong on the way, such as a drive that had to be withheld.
    pub warnings: Vec<String>,
    /// The drive that was labelled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drive: Option<Drive>,
    /// The tenant that was made or changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<Tenant>,
    /// The volume that was made or grown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<Volume>,
    /// For a new tenant or new secrets. Nothing else ever holds a secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connect: Option<Connect>,
}

/// What a tenant's hosts need to connect. `Debug` shows none of it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Connect {
    /// The address that the boot file advertises, if it differs from the target's own.
    pub address: Option<String>,
    /// The labelled drives.
    pub subsystems: Vec<Subsystem>,
    /// For `--dhchap-secret`.
    pub secret: Option<String>,
    /// For `--dhchap-ctrl-secret`.
    pub controller_secret: Option<String>,
}

impl fmt::Debug for Connect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connect").finish_non_exhaustive()
    }
}

/// Where hosts find a drive.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subsystem {
    /// Its name.
    pub nqn: String,
    /// Its TCP port.
    pub port: u16,
}

/// The target at a glance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// The release.
    pub version: String,
    /// The time since it started.
    pub uptime_secs: u64,
    /// `adaptive`, `paper` or `off`.
    pub scheduler: String,
    /// Whether any host may use the unlabelled drives.
    pub allow_any_host: bool,
    /// The drives.
    pub drives: Vec<Drive>,
    /// How many tenants there are.
    pub tenants: usize,
    /// What needs an operator's attention.
    pub warnings: Vec<String>,
}

/// A drive.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drive {
    /// Its number, which follows its slot.
    pub number: usize,
    /// Its TCP port.
    pub port: u16,
    /// Its serial number.
    pub serial: String,
    /// Its model.
    pub model: String,
    /// Its subsystem's name.
    pub nqn: String,
    /// The size of its first namespace.
    pub bytes: u64,
    /// The size of its blocks.
    pub block_size: u32,
    /// How it is used.
    pub state: DriveState,
    /// Why it is withheld, or what else is amiss.
    pub problem: Option<String>,
    /// How many volumes it holds.
    pub volumes: usize,
    /// The room for more; zero unless it is labelled.
    pub free_bytes: u64,
}

/// How a drive is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DriveState {
    /// It has no label. The boot file says who may use it whole.
    Unlabelled,
    /// It holds volumes.
    Labelled,
    /// No host may use it.
    Withheld,
}

/// Where a tenant's settings live.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// In the boot file: requests cannot change them.
    File,
    /// In the drives' labels.
    Label,
}

/// A tenant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenant {
    /// Its name.
    pub name: String,
    /// Its UUID.
    pub id: String,
    /// Where its settings live.
    pub origin: Origin,
    /// The NQNs of its hosts.
    pub hosts: Vec<String>,
    /// Whether its hosts must know a secret.
    pub authenticated: bool,
    /// Whether the target can prove itself to them.
    pub mutual: bool,
    /// Its share of a busy drive.
    pub weight: u16,
    /// Its class.
    pub class: Class,
    /// Its cap on commands a second.
    pub max_iops: Option<u32>,
    /// Its cap on bytes a second.
    pub max_bytes_per_sec: Option<u64>,
    /// The serial numbers of the drives that it may use whole.
    pub drives: Vec<String>,
    /// How many volumes it has.
    pub volumes: usize,
    /// Their total size.
    pub volume_bytes: u64,
}

/// A volume.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    /// Its name.
    pub name: String,
    /// Its UUID, as hosts see it.
    pub id: String,
    /// Its tenant's name. Without one, the tenant is gone and nobody can reach the volume.
    pub tenant: Option<String>,
    /// Its drive's number.
    pub drive: usize,
    /// Its namespace id.
    pub nsid: u32,
    /// Its size.
    pub bytes: u64,
    /// In how many pieces it lies.
    pub extents: usize,
}

/// The latest lines of the log. A gap in their numbers is lines that have been dropped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Logs {
    /// Oldest first.
    pub lines: Vec<LogLine>,
    /// The `since` that continues from here. It starts again from zero with the target.
    pub next: u64,
}

/// A line of the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogLine {
    /// Its number.
    pub sequence: u64,
    /// The target's time.
    pub nanos: u64,
    /// The text, without control characters.
    pub text: String,
}
