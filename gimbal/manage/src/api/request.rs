//! What an operator can ask.

use alloc::{string::String, vec::Vec};
use serde::{Deserialize, Serialize};

/// A request: `"status"`, say, or `{"volume_delete":{"name":"db"}}`. None holds a secret. Those
/// that change something are answered with [`Changed`](super::Changed).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Request {
    /// Summarises the target.
    Status,
    /// Lists the drives.
    DriveList,
    /// Labels a drive to hold volumes.
    DriveInit {
        /// Its number.
        drive: usize,
        /// Even if hosts use it, or it holds a partition table, a file system or volumes.
        #[serde(default)]
        force: bool,
        /// With `force`: even if its label is damaged, unreadable or newer than the target knows.
        #[serde(default)]
        discard_unusable_label: bool,
    },
    /// Lists the tenants.
    TenantList,
    /// Makes a tenant, and returns its secrets this once.
    TenantAdd {
        /// Letters, digits, `.`, `_` and `-`.
        name: String,
        /// The NQNs of its hosts.
        hosts: Vec<String>,
        /// Admit its hosts by their NQNs alone.
        #[serde(default)]
        no_auth: bool,
        /// Also make a secret with which the target proves itself.
        #[serde(default)]
        mutual: bool,
        /// Where its entitlement differs from the default.
        #[serde(default)]
        policy: PolicyChange,
    },
    /// Changes a tenant's entitlement.
    TenantSet {
        /// The tenant.
        name: String,
        /// What changes.
        policy: PolicyChange,
    },
    /// Replaces a tenant's secrets, or gives it its first, and returns them this once.
    TenantNewSecret {
        /// The tenant.
        name: String,
        /// Also make a secret for the target. A tenant that has one gets a new one anyway.
        #[serde(default)]
        mutual: bool,
    },
    /// Admits another host as a tenant.
    TenantAddHost {
        /// The tenant.
        name: String,
        /// The host's NQN.
        host: String,
    },
    /// Takes a host from a tenant, and ends its connections.
    TenantRemoveHost {
        /// The tenant.
        name: String,
        /// The host's NQN.
        host: String,
    },
    /// Removes a tenant that has no volumes, and ends its connections.
    TenantRemove {
        /// The tenant.
        name: String,
    },
    /// Lists the volumes.
    VolumeList,
    /// Makes a volume. It takes as long as the drive needs to clear the space.
    VolumeCreate {
        /// Letters, digits, `.`, `_` and `-`.
        name: String,
        /// The name of its tenant.
        tenant: String,
        /// Its size, which is rounded up to whole MiB.
        bytes: u64,
        /// By default, the labelled drive with the most room.
        drive: Option<usize>,
    },
    /// Makes a volume larger.
    VolumeGrow {
        /// The volume.
        name: String,
        /// Its new size, which is rounded up to whole MiB.
        bytes: u64,
        /// Needed only if a drive from another box has brought the same name.
        drive: Option<usize>,
    },
    /// Gives a volume whose tenant is gone, with its data, to another.
    VolumeAssign {
        /// The volume.
        name: String,
        /// Its new tenant.
        tenant: String,
        /// As for [`Self::VolumeDelete`].
        drive: Option<usize>,
    },
    /// Deletes a volume.
    VolumeDelete {
        /// The volume.
        name: String,
        /// Needed only if a drive from another box has brought the same name.
        drive: Option<usize>,
    },
    /// Reads the counters and the schedulers' state.
    Stats,
    /// Reads the log.
    Logs {
        /// The sequence number of the first line wanted.
        #[serde(default)]
        since: u64,
    },
}

/// Changes to an entitlement. What is absent stays as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PolicyChange {
    /// The share of a busy drive, from 1.
    pub weight: Option<u16>,
    /// The class.
    pub class: Option<Class>,
    /// The cap on commands a second on each drive. Zero lifts it.
    pub max_iops: Option<u32>,
    /// The cap on bytes a second on each drive, from 128 KiB. Zero lifts it.
    pub max_bytes_per_sec: Option<u64>,
}

/// How a tenant's IOs are ordered beside those of others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// Waits for its turn.
    Ordinary,
    /// Goes first while it uses less than its share.
    Latency,
}
