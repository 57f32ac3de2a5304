//! Who may use what. A roster never changes once published: a change is a new roster.

use alloc::{collections::BTreeMap, string::String, vec::Vec};
use gimbal_auth::{Keys, Secret};
use gimbal_switch::Policy;
use gimbal_wire::Nqn;
use uuid::Uuid;

/// The highest namespace id of a volume.
pub const MAX_NSID: u32 = 1024;

/// Every [`Extent`] starts and ends on a multiple of this many bytes.
pub const EXTENT_UNIT: u64 = 1 << 20;

/// The rules of admission. The default admits nobody.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Roster {
    /// Whether any host may use the drives that are [`Use::Whole`].
    pub allow_any_host: bool,
    /// Who may manage the target.
    pub admin: Option<Admin>,
    /// By drive number. A drive that is missing is withheld.
    pub drives: BTreeMap<usize, Use>,
    tenants: Vec<Tenant>,
    /// Each host's place in `tenants`.
    hosts: BTreeMap<Nqn, usize>,
}

/// Who may manage the target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Admin {
    /// Their names.
    pub hosts: Vec<Nqn>,
    /// What they must know.
    pub secret: Secret,
    /// What the target proves to those who ask.
    pub controller_secret: Option<Secret>,
}

/// A set of hosts that share volumes and one entitlement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tenant {
    /// Its identity, for ever.
    pub id: Uuid,
    /// Its name, safe to print.
    pub name: String,
    /// Its hosts.
    pub hosts: Vec<Nqn>,
    /// Its entitlement on each drive.
    pub policy: Policy,
    /// What its hosts must know. Without keys, an NQN is enough.
    pub keys: Option<Keys>,
    /// The serial numbers of the drives that it may use whole.
    pub drives: Vec<String>,
}

/// How a drive is offered to hosts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Use {
    /// As it is, behind the [label guard](crate::label_guard).
    Whole,
    /// As these volumes, in rising order of namespace id.
    Volumes(Vec<Volume>),
    /// Not at all.
    Withheld,
}

/// A namespace carved from a drive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    /// Its identity, for ever: the namespace's UUID.
    pub id: Uuid,
    /// Its name, safe to print.
    pub name: String,
    /// From 1 to [`MAX_NSID`]. It never changes, and is not used again soon.
    pub nsid: u32,
    /// The id of the only tenant that may see it, which may no longer exist.
    pub tenant: Uuid,
    /// Its size: the sum of its extents.
    pub bytes: u64,
    /// Where it lies, in the volume's order. Usually there is one; there may be thousands.
    pub extents: Vec<Extent>,
}

/// A range of bytes of the drive's first namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Extent {
    /// The first byte.
    pub start: u64,
    /// How many bytes.
    pub len: u64,
}

impl Extent {
    /// The byte after the last.
    #[inline]
    pub const fn end(self) -> u64 {
        self.start.saturating_add(self.len)
    }
}

impl Roster {
    /// Adds a tenant. A host that an earlier tenant lists stays with that one.
    pub fn add_tenant(&mut self, tenant: Tenant) {
        for host in &tenant.hosts {
            self.hosts.entry(host.clone()).or_insert(self.tenants.len());
        }
        self.tenants.push(tenant);
    }

    /// The tenants, in the order in which they were added.
    pub fn tenants(&self) -> &[Tenant] {
        &self.tenants
    }

    /// The tenant that a host belongs to.
    pub fn tenant_of(&self, host: &Nqn) -> Option<&Tenant> {
        self.tenants.get(*self.hosts.get(host)?)
    }

    /// How a drive is offered.
    pub fn use_of(&self, drive: usize) -> &Use {
        self.drives.get(&drive).unwrap_or(&Use::Withheld)
    }
}
