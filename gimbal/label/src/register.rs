//! The tenants made at run time. Every label holds all of them.
//!
//! Labels disagree after a power cut between two drives' updates, or when a drive was away, and
//! each may then hold changes that the other lacks. So none of them wins: they are merged. A tenant
//! and each grant of a host has a random id, which a removal records, and a removal always wins.

use alloc::collections::{BTreeMap, BTreeSet, btree_map::Entry};
use alloc::{rc::Rc, string::String, vec::Vec};
use gimbal_auth::{Keys, Secret};
use gimbal_switch::{Class, Policy};
use gimbal_wire::Nqn;
use uuid::Uuid;

/// How many of the latest removals a register remembers.
pub const MAX_REMOVALS: usize = 8192;

/// The most tenants in a label: those of several boxes, whose drives may meet. A record is far
/// larger in memory than on the drive, so the size of a label is not bound enough.
pub const MAX_RECORDS: usize = 1024;

/// The most grants of all of a label's tenants together.
pub const MAX_GRANTS: usize = 4096;

/// Tenants, and what has been removed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Register {
    /// By id. Shared, so that a changed copy of a register is cheap.
    pub tenants: BTreeMap<Uuid, Rc<Record>>,
    /// In rising order.
    pub removals: Vec<Removal>,
}

/// One tenant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// Its name, which a tenant from another box may have too.
    pub name: String,
    /// Its entitlement.
    pub policy: Policy,
    /// How often the policy has changed.
    pub policy_revision: u64,
    /// Its secrets.
    pub keys: Option<Keys>,
    /// How often they have changed. It is counted apart, so that changing a weight on a drive that
    /// missed a new secret cannot bring the old secret back.
    pub keys_revision: u64,
    /// Its hosts.
    pub hosts: Vec<Grant>,
}

/// One admission of a host. Admitting it again after a removal is another grant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    /// What a removal names.
    pub id: Uuid,
    /// The host.
    pub host: Nqn,
}

/// A tenant or grant that must not come back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Removal {
    /// Higher than that of every removal known when it was made.
    pub order: u64,
    /// The tenant's or grant's id.
    pub id: Uuid,
}

impl Register {
    /// Removes the tenant or grant with this id, for good.
    pub fn remove(&mut self, id: Uuid) {
        let order = self.removals.last().map_or(0, |last| last.order.saturating_add(1));
        self.removals.push(Removal { order, id });
        self.discard(|other| *other == id);
    }

    /// Takes in what another label knows.
    pub fn merge(&mut self, other: &Self) {
        for (&id, theirs) in &other.tenants {
            match self.tenants.entry(id) {
                Entry::Vacant(entry) => drop(entry.insert(theirs.clone())),
                Entry::Occupied(ours) if ours.get() == theirs => {}
                Entry::Occupied(mut ours) => Rc::make_mut(ours.get_mut()).merge(theirs),
            }
        }
        self.removals.extend(&other.removals);
        self.removals.sort();
        self.removals.dedup();
        let removed: BTreeSet<_> = self.removals.iter().map(|removal| removal.id).collect();
        self.discard(|id| removed.contains(id));
    }

    /// Whether this register admits a tenant, host or secret that `merged` has revoked.
    pub fn admits_more_than(&self, merged: &Self) -> bool {
        self.tenants.iter().any(|(id, ours)| {
            merged.tenants.get(id).is_none_or(|theirs| {
                ours.keys != theirs.keys || ours.hosts.iter().any(|grant| !theirs.has(grant))
            })
        })
    }

    /// Whether the format's limits allow it. A merger may exceed them.
    pub(crate) fn fits(&self) -> bool {
        self.tenants.len() <= MAX_RECORDS
            && self.tenants.values().map(|tenant| tenant.hosts.len()).sum::<usize>() <= MAX_GRANTS
            && self.removals.len() <= MAX_REMOVALS
    }

    fn discard(&mut self, removed: impl Fn(&Uuid) -> bool) {
        self.tenants.retain(|id, tenant| {
            if tenant.hosts.iter().any(|grant| removed(&grant.id)) {
                Rc::make_mut(tenant).hosts.retain(|grant| !removed(&grant.id));
            }
            !removed(id)
        });
        self.removals.drain(..self.removals.len().saturating_sub(MAX_REMOVALS));
    }
}

impl Record {
    fn has(&self, grant: &Grant) -> bool {
        self.hosts.iter().any(|ours| ours.id == grant.id)
    }

    /// The values settle a tie between revisions, which the order of the slots would otherwise.
    fn policy_rank(&self) -> impl Ord + use<> {
        let Policy { weight, class, max_iops, max_bytes_per_sec } = self.policy;
        let latency = class == Class::LatencySensitive;
        (self.policy_revision, weight, latency, max_iops, max_bytes_per_sec)
    }

    fn keys_rank(&self) -> impl Ord + use<> {
        let texts =
            |keys: &Keys| (keys.host.expose(), keys.controller.as_ref().map(Secret::expose));
        (self.keys_revision, self.keys.as_ref().map(texts))
    }

    fn merge(&mut self, other: &Self) {
        if other.policy_rank() > self.policy_rank() {
            (self.policy, self.policy_revision) = (other.policy, other.policy_revision);
        }
        if other.keys_rank() > self.keys_rank() {
            (self.keys, self.keys_revision) = (other.keys.clone(), other.keys_revision);
        }
        for grant in &other.hosts {
            if !self.has(grant) {
                self.hosts.push(grant.clone());
            }
        }
    }
}
