//! Which subsystems exist, and who may use them.

use alloc::{string::String, vec::Vec};
use gimbal_auth::Preference;
use gimbal_roster::{Roster, Tenant, Use};
use gimbal_switch::{Policy, Settings};
use gimbal_wire::{Nqn, fabrics::DiscoveryEntry};

/// One subsystem, as discovery offers it.
#[derive(Clone, Debug)]
pub struct Listing {
    /// The drive's number in the roster.
    pub drive: usize,
    /// The subsystem's name.
    pub nqn: Nqn,
    /// The serial number by which the configuration grants the drive.
    pub serial: String,
    /// The transport's part of the entry: type, address family, port id and service.
    pub route: DiscoveryEntry,
}

/// What all targets of a box share, and that never changes. What does is in the [`Roster`].
#[derive(Debug, Default)]
pub struct Directory {
    /// The subsystems.
    pub listings: Vec<Listing>,
    /// How each drive is scheduled.
    pub switch: Settings,
    /// Whether IO completions carry credits.
    pub credits: bool,
    /// Which hash and group authentication picks.
    pub auth: Preference,
}

/// A host's right to a drive. Without a tenant, the host is one of its own.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Admission<'a>(pub Option<&'a Tenant>);

impl Admission<'_> {
    pub fn policy(self) -> Policy {
        self.0.map(|tenant| tenant.policy).unwrap_or_default()
    }
}

impl Listing {
    /// Every tenant may connect to a labelled drive, so that it sees its next volume arrive.
    pub(crate) fn admit<'a>(&self, roster: &'a Roster, host: &Nqn) -> Option<Admission<'a>> {
        let tenant = roster.tenant_of(host);
        let admitted = match roster.use_of(self.drive) {
            Use::Whole => {
                roster.allow_any_host
                    || tenant.is_some_and(|tenant| tenant.drives.contains(&self.serial))
            }
            Use::Volumes(_) => tenant.is_some(),
            Use::Withheld => false,
        };
        admitted.then_some(Admission(tenant))
    }
}

impl Directory {
    pub(crate) fn offered<'a>(
        &'a self,
        roster: &'a Roster,
        host: &'a Nqn,
    ) -> impl Iterator<Item = &'a Listing> + Clone {
        self.listings.iter().filter(move |listing| listing.admit(roster, host).is_some())
    }
}
