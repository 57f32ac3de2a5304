//! Which subsystems exist, and who may use them. Every core reads the same directory.

use alloc::{collections::BTreeMap, string::String, vec::Vec};
use gimbal_config::Config;
use gimbal_switch::Policy;
use gimbal_wire::{Nqn, fabrics::DiscoveryEntry};

/// One subsystem, as discovery offers it.
#[derive(Clone, Debug)]
pub struct Listing {
    /// The subsystem's name.
    pub nqn: Nqn,
    /// The serial number by which the configuration grants its drive.
    pub serial: String,
    /// The transport's part of the entry: type, address family, port id and service.
    pub route: DiscoveryEntry,
}

/// The subsystems and the rules of admission.
#[derive(Debug)]
pub struct Directory {
    config: Config,
    listings: Vec<Listing>,
    tenant_of: BTreeMap<Nqn, usize>,
}

/// A host's right to a drive.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Admission {
    /// The host's place among the configured tenants. Without one, it is a tenant of its own.
    pub tenant: Option<usize>,
    pub policy: Policy,
}

impl Directory {
    /// The directory of these subsystems under this configuration.
    pub fn new(config: Config, listings: Vec<Listing>) -> Self {
        let tenants = config.tenants.iter().enumerate();
        let hosts = tenants
            .flat_map(|(at, tenant)| tenant.hosts.iter().map(move |host| (host.clone(), at)));
        Self { tenant_of: hosts.collect(), config, listings }
    }

    /// The configuration.
    pub fn config(&self) -> &Config {
        &self.config
    }

    pub(crate) fn admit(&self, host: &Nqn, serial: &str) -> Option<Admission> {
        let at = self.tenant_of.get(host).copied();
        let tenant = at.map(|at| &self.config.tenants[at]);
        let granted =
            tenant.is_some_and(|tenant| tenant.drives.iter().any(|drive| drive == serial));
        (granted || self.config.allow_any_host).then(|| Admission {
            tenant: at,
            policy: tenant.map(|tenant| tenant.policy).unwrap_or_default(),
        })
    }

    pub(crate) fn offered_to(&self, host: &Nqn) -> impl Iterator<Item = &Listing> + Clone {
        self.listings.iter().filter(move |listing| self.admit(host, &listing.serial).is_some())
    }
}
