//! What the manager knows, and the roster that follows from it. A state never changes, so a listing
//! can pause in the middle of one while a change makes the next.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::{format, rc::Rc, string::String, sync::Arc, vec::Vec};
use gimbal_config::{Config, Quoted};
use gimbal_label::{CommitError, Layout, Record, Register, Store};
use gimbal_roster::{Admin, Roster, Tenant, Use, Volume};
use gimbal_wire::Nqn;
use uuid::{Uuid, Version, uuid};

use crate::api::{Error, ErrorKind};
use crate::{DriveFacts, Machine, refuse};

/// The UUID namespace of the boot file's tenants. Labels name the owners of volumes by these ids.
const FILE_TENANTS: Uuid = uuid!("b4c2a7e1-3f58-4d09-8a6e-91d0c57f2b34");

pub(crate) const FROZEN: &str = "its volumes are served but cannot change, because its label could not be written; check the \
     drive, and restart";

/// What a drive holds.
#[derive(Clone)]
pub(crate) enum Holding {
    Unlabelled,
    Labelled(Label),
    /// With the reason, and what to do.
    Withheld(String),
}

#[derive(Clone)]
pub(crate) struct Label {
    pub store: Store,
    pub layout: Rc<Layout>,
    /// One copy is damaged or behind.
    pub degraded: bool,
    /// It admits a tenant, host or secret that another label has revoked, or its last update is
    /// unfinished.
    pub stale: bool,
    /// Why it is not written again: an update that left the layout alone has failed.
    pub frozen: Option<CommitError>,
}

impl Label {
    pub fn new(store: Store, layout: Rc<Layout>) -> Self {
        Self { store, layout, degraded: false, stale: false, frozen: None }
    }
}

#[derive(Clone)]
pub(crate) struct Drive {
    pub facts: Rc<DriveFacts>,
    pub holding: Holding,
}

impl Drive {
    pub fn label(&self) -> Option<&Label> {
        match &self.holding {
            Holding::Labelled(label) => Some(label),
            _ => None,
        }
    }

    pub fn volumes(&self) -> &[Volume] {
        self.label().map_or(&[], |label| &label.layout.volumes)
    }

    /// Takes in that an update has failed, and that nobody can know which label the drive holds.
    /// Serving either could give one tenant's space to another after a restart.
    pub fn withhold(&mut self, cause: CommitError) -> Error {
        let number = self.facts.number;
        if cause == CommitError::Full {
            let text =
                format_args!("the label of drive {number} is full; remove tenants or volumes");
            return Error::new(ErrorKind::Full, text);
        }
        let reason = format!("withheld until a restart, because {cause}");
        self.holding = Holding::Withheld(reason.clone());
        Error::new(ErrorKind::Failed, format_args!("drive {number}: {reason}"))
    }

    /// Takes in that an update has failed which changed no volume, and whose tenants another label
    /// holds. Either label will do, so a drive that has worn out and takes no writes can be read.
    pub fn freeze(&mut self, cause: CommitError) -> String {
        if let (Holding::Labelled(label), CommitError::Drive(_)) = (&mut self.holding, cause) {
            label.frozen = Some(cause);
        }
        format!("drive {}: its volumes are still served, but {cause}", self.facts.number)
    }

    pub fn problem(&self) -> Option<&str> {
        match &self.holding {
            Holding::Withheld(reason) => Some(reason),
            Holding::Labelled(Label { frozen: Some(_), .. }) => Some(FROZEN),
            Holding::Labelled(Label { degraded: true, .. }) => Some(
                "one of its label's two copies is damaged or behind; the next change repairs it",
            ),
            _ => None,
        }
    }
}

/// Where a tenant is in the roster, and what it has.
#[derive(Clone, Copy, Default)]
pub(crate) struct Account {
    place: usize,
    pub volumes: usize,
    pub volume_bytes: u64,
}

#[derive(Default)]
pub(crate) struct State {
    /// In rising order of number.
    pub drives: Vec<Drive>,
    /// The merger of all labels.
    pub register: Rc<Register>,
    pub roster: Arc<Roster>,
    pub accounts: BTreeMap<Uuid, Account>,
    pub warnings: Vec<String>,
}

impl State {
    /// Works out the roster. The boot file wins every clash, and no clash widens anybody's access.
    pub async fn resolve(
        config: &Config,
        drives: Vec<Drive>,
        register: Rc<Register>,
        file_ids: &[Uuid],
        machine: &impl Machine,
    ) -> Self {
        let mut state = Self { drives, register, ..Self::default() };
        let mut roster = Roster::default();
        roster.allow_any_host = config.allow_any_host;
        roster.admin = config.admin.clone().map(|admin| {
            let gimbal_config::Admin { hosts, secret, controller_secret } = admin;
            Admin { hosts, secret, controller_secret }
        });
        for (tenant, &id) in config.tenants.iter().zip(file_ids) {
            let gimbal_config::Tenant { name, hosts, policy, keys, drives } = tenant.clone();
            roster.add_tenant(Tenant { id, name, hosts, policy, keys, drives });
            machine.pause().await;
        }
        state.admit_register(&mut roster, machine).await;
        for (place, tenant) in roster.tenants().iter().enumerate() {
            state.accounts.insert(tenant.id, Account { place, ..Account::default() });
            machine.pause().await;
        }
        state.offer_drives(&mut roster, machine).await;
        Self { roster: Arc::new(roster), ..state }
    }

    /// Adds the labels' tenants to a roster that has the boot file's.
    async fn admit_register(&mut self, roster: &mut Roster, machine: &impl Machine) {
        let mut taken: BTreeSet<String> = BTreeSet::new();
        for tenant in roster.tenants() {
            taken.insert(tenant.name.clone());
            machine.pause().await;
        }
        let mut by_name: BTreeMap<&str, Vec<(Uuid, &Record)>> = BTreeMap::new();
        // Each host's tenant, or none if several claim it.
        let mut claims: BTreeMap<&Nqn, Option<Uuid>> = BTreeMap::new();
        // Only random ids count, so that a label cannot pose as a tenant of the boot file.
        let genuine = |(id, _): &(&Uuid, _)| id.get_version() == Some(Version::Random);
        for (&id, record) in self.register.tenants.iter().filter(genuine) {
            by_name.entry(&record.name).or_default().push((id, record));
            for grant in &record.hosts {
                claims.entry(&grant.host).or_insert(Some(id)).take_if(|first| *first != id);
            }
            machine.pause().await;
        }
        for (stored, namesakes) in by_name {
            for &(id, record) in &namesakes {
                let mut name = String::from(stored);
                if namesakes.len() > 1 || taken.contains(stored) {
                    name = format!("{stored}~{:08x}", id.as_fields().0);
                    if taken.contains(&name) {
                        name = format!("{stored}~{id}");
                    }
                    self.warnings.push(format!(
                        "several tenants are named {}; the one from a label goes by {}",
                        Quoted(stored),
                        Quoted(&name)
                    ));
                }
                let mut hosts = Vec::new();
                for host in record.hosts.iter().map(|grant| &grant.host).collect::<BTreeSet<_>>() {
                    let rival = match claims.get(host) {
                        Some(None) => "another tenant in the labels has it too",
                        _ if roster.tenant_of(host).is_some() => "the boot file lists it",
                        _ => {
                            hosts.push(host.clone());
                            continue;
                        }
                    };
                    self.warnings.push(format!(
                        "host {} is not admitted as tenant {}, because {rival}; remove it from one",
                        Quoted(host.as_str()),
                        Quoted(&name)
                    ));
                }
                taken.insert(name.clone());
                let (policy, keys) = (record.policy, record.keys.clone());
                roster.add_tenant(Tenant { id, name, hosts, policy, keys, drives: Vec::new() });
                machine.pause().await;
            }
        }
    }

    async fn offer_drives(&mut self, roster: &mut Roster, machine: &impl Machine) {
        for drive in &self.drives {
            let DriveFacts { number, serial, .. } = &*drive.facts;
            let (mut volumes, mut orphans) = (Vec::with_capacity(drive.volumes().len()), 0);
            for volume in drive.volumes() {
                match self.accounts.get_mut(&volume.tenant) {
                    Some(account) => {
                        account.volumes += 1;
                        account.volume_bytes = account.volume_bytes.saturating_add(volume.bytes);
                    }
                    None => orphans += 1,
                }
                volumes.push(volume.clone());
                machine.pause().await;
            }
            let offer = match drive.holding {
                Holding::Unlabelled => Use::Whole,
                Holding::Labelled(_) => Use::Volumes(volumes),
                Holding::Withheld(_) => Use::Withheld,
            };
            let mut warn = |text: &str| self.warnings.push(format!("drive {number}: {text}"));
            drive.problem().map(&mut warn);
            if orphans > 0 {
                warn(&format!(
                    "the tenant of {orphans} of its volumes is gone; delete them, or if it was in \
                     the boot file, put it back under the same name"
                ));
            }
            if drive.label().is_some() && roster.tenants().iter().any(|t| t.drives.contains(serial))
            {
                warn("the boot file grants it whole, which has no effect on a labelled drive");
            }
            roster.drives.insert(*number, offer);
        }
    }

    pub fn tenant(&self, id: Uuid) -> Option<&Tenant> {
        self.roster.tenants().get(self.accounts.get(&id)?.place)
    }

    pub fn tenant_named(&self, name: &str) -> Result<&Tenant, Error> {
        match self.roster.tenants().iter().find(|tenant| tenant.name == name) {
            Some(tenant) => Ok(tenant),
            None => refuse!(NotFound, "there is no tenant {}; see `tenant list`", Quoted(name)),
        }
    }

    /// The place in `drives` of the drive with this number.
    pub fn place_of(&self, number: usize) -> Result<usize, Error> {
        match self.drives.iter().position(|drive| drive.facts.number == number) {
            Some(place) => Ok(place),
            None => refuse!(NotFound, "there is no drive {number}; see `drive list`"),
        }
    }
}

/// The id of the boot file's tenant of this name.
pub(crate) fn file_tenant_id(name: &str) -> Uuid {
    Uuid::new_v5(&FILE_TENANTS, name.as_bytes())
}

pub(crate) fn is_from_file(tenant: &Tenant) -> bool {
    tenant.id.get_version() == Some(Version::Sha1)
}
