//! Changes to the tenants that live in the labels.

use alloc::{format, rc::Rc, string::String, string::ToString, vec::Vec};
use core::num::{NonZeroU16, NonZeroU32, NonZeroU64};
use gimbal_auth::{Keys, Secret};
use gimbal_config::{MAX_TENANTS, MIN_BANDWIDTH, Quoted};
use gimbal_label::{Grant, Record, Register};
use gimbal_switch::{Class, Policy, Scheduler};
use gimbal_wire::Nqn;
use uuid::Uuid;

use crate::api::{self, Changed, Connect, Error, PolicyChange, Subsystem};
use crate::listings::describe_tenant;
use crate::state::{State, is_from_file};
use crate::tasks::Turn;
use crate::{Machine, Manager, names, refuse};

/// The most hosts of the labels' tenants together. A label has room for that many of any length.
const MAX_HOSTS: usize = 1024;

/// A tenant that is being changed.
struct Draft<'a> {
    turn: Turn<'a>,
    state: Rc<State>,
    register: Register,
    id: Uuid,
}

impl Draft<'_> {
    fn record(&mut self) -> &mut Record {
        Rc::make_mut(self.register.tenants.get_mut(&self.id).expect("a draft has its tenant"))
    }
}

impl<M: Machine> Manager<M> {
    pub(crate) async fn add_tenant(
        &self,
        name: String,
        hosts: &[String],
        no_auth: bool,
        mutual: bool,
        policy: PolicyChange,
    ) -> Result<Changed, Error> {
        names::check(&name)?;
        if hosts.is_empty() {
            refuse!(Invalid, "a tenant needs a host; a host's NQN is in its /etc/nvme/hostnqn");
        }
        if no_auth && mutual {
            refuse!(Invalid, "a tenant without authentication cannot have it mutual; choose one");
        }
        let message = format!("added tenant {}", Quoted(&name));
        let record = Record {
            policy: apply(policy, Policy::default())?,
            keys: (!no_auth).then(|| self.new_keys(mutual)).transpose()?,
            name,
            policy_revision: 0,
            keys_revision: 0,
            hosts: Vec::new(),
        };
        let (turn, state) = (self.turn().await, self.state());
        if state.tenant_named(&record.name).is_ok_and(is_from_file) {
            return Err(owned_by_file(&record.name));
        }
        if state.register.tenants.values().any(|other| other.name == record.name) {
            refuse!(
                Exists,
                "there is already a tenant {}; see `tenant list`",
                Quoted(&record.name)
            );
        }
        if state.roster.tenants().len() >= MAX_TENANTS {
            refuse!(Full, "there are already {MAX_TENANTS} tenants; remove one first");
        }
        let connect = Some(self.connect(&state, record.keys.as_ref()));
        let register = Register::clone(&state.register);
        let mut draft = Draft { turn, state, register, id: self.new_id()? };
        draft.register.tenants.insert(draft.id, Rc::new(record));
        for host in hosts {
            self.grant(&mut draft, names::host(host)?).await?;
        }
        Ok(Changed { connect, ..self.save(draft, message).await? })
    }

    pub(crate) async fn set_policy(
        &self,
        name: &str,
        change: PolicyChange,
    ) -> Result<Changed, Error> {
        let mut draft = self.draft(name).await?;
        if change == PolicyChange::default() {
            refuse!(Invalid, "nothing to change; give a weight, a class or a cap");
        }
        let record = draft.record();
        record.policy = apply(change, record.policy)?;
        record.policy_revision = record.policy_revision.saturating_add(1);
        let mut changed = self.save(draft, format!("changed tenant {}", Quoted(name))).await?;
        let ignored = match self.config.switch.scheduler {
            Scheduler::Off => true,
            Scheduler::Paper => change.weight.is_some() || change.class.is_some(),
            Scheduler::Adaptive => false,
        };
        if ignored {
            changed.warnings.push("the `scheduler` that the boot file chose ignores this".into());
        }
        Ok(changed)
    }

    pub(crate) async fn new_secret(&self, name: &str, mutual: bool) -> Result<Changed, Error> {
        let mut draft = self.draft(name).await?;
        let was_mutual = draft.record().keys.as_ref().is_some_and(|keys| keys.controller.is_some());
        let keys = self.new_keys(mutual || was_mutual)?;
        let connect = Some(self.connect(&draft.state, Some(&keys)));
        let record = draft.record();
        (record.keys, record.keys_revision) = (Some(keys), record.keys_revision.saturating_add(1));
        let message = format!("gave tenant {} a new secret", Quoted(name));
        Ok(Changed { connect, ..self.save(draft, message).await? })
    }

    pub(crate) async fn add_host(&self, name: &str, host: &str) -> Result<Changed, Error> {
        let mut draft = self.draft(name).await?;
        self.grant(&mut draft, names::host(host)?).await?;
        self.save(draft, format!("added host {} to tenant {}", Quoted(host), Quoted(name))).await
    }

    pub(crate) async fn remove_host(&self, name: &str, host: &str) -> Result<Changed, Error> {
        let mut draft = self.draft(name).await?;
        let grants = draft.record().hosts.iter().filter(|grant| grant.host.as_str() == host.trim());
        let ids: Vec<_> = grants.map(|grant| grant.id).collect();
        let (name, host) = (Quoted(name), Quoted(host));
        if ids.is_empty() {
            refuse!(NotFound, "tenant {name} has no host {host}; see `tenant list`");
        }
        ids.into_iter().for_each(|id| draft.register.remove(id));
        self.save(draft, format!("removed host {host} from tenant {name}")).await
    }

    pub(crate) async fn remove_tenant(&self, name: &str) -> Result<Changed, Error> {
        let mut draft = self.draft(name).await?;
        let mut volumes = draft.state.drives.iter().flat_map(|drive| drive.volumes());
        if let Some(volume) = volumes.find(|volume| volume.tenant == draft.id) {
            refuse!(
                Refused,
                "tenant {} still has volumes, such as {}; delete them first, or to lock it out and \
                 keep them, remove its hosts",
                Quoted(name),
                Quoted(&volume.name)
            );
        }
        drop(volumes);
        draft.register.remove(draft.id);
        self.save(draft, format!("removed tenant {}", Quoted(name))).await
    }

    async fn draft(&self, name: &str) -> Result<Draft<'_>, Error> {
        let (turn, state) = (self.turn().await, self.state());
        let tenant = state.tenant_named(name)?;
        if is_from_file(tenant) {
            return Err(owned_by_file(name));
        }
        Ok(Draft { turn, id: tenant.id, register: Register::clone(&state.register), state })
    }

    async fn grant(&self, draft: &mut Draft<'_>, host: Nqn) -> Result<(), Error> {
        let quoted = Quoted(host.as_str());
        if let Some(owner) = draft.state.roster.tenant_of(&host).filter(|owner| is_from_file(owner))
        {
            refuse!(
                BootFile,
                "the boot file gives host {quoted} to tenant {}; remove it from `hosts` in that \
                 [[tenant]] table, and restart",
                Quoted(&owner.name)
            );
        }
        let records = || draft.register.tenants.values();
        if let Some(owner) = records().find(|t| t.hosts.iter().any(|grant| grant.host == host)) {
            refuse!(Exists, "host {quoted} already belongs to tenant {}", Quoted(&owner.name));
        }
        if records().map(|tenant| tenant.hosts.len()).sum::<usize>() >= MAX_HOSTS {
            refuse!(Full, "the labels already hold {MAX_HOSTS} hosts; remove one first");
        }
        let id = self.new_id()?;
        draft.record().hosts.push(Grant { id, host });
        self.machine.pause().await;
        Ok(())
    }

    /// Writes the draft to every label. One label is enough for it to last, since they are merged.
    async fn save(&self, draft: Draft<'_>, message: String) -> Result<Changed, Error> {
        let Draft { turn, state, register, id } = draft;
        let (mut drives, mut failures, mut saved) = (state.drives.clone(), Vec::new(), false);
        for (place, drive) in drives.iter_mut().enumerate() {
            if let Some(label) = drive.label().cloned() {
                match self.write(&turn, drive, label, &register).await {
                    Ok(()) => saved = true,
                    Err(cause) => failures.push((place, cause)),
                }
            }
        }
        if !saved {
            let errors = failures.into_iter().map(|(place, cause)| drives[place].withhold(cause));
            let Some(error) = errors.reduce(|first, _| first) else {
                refuse!(Refused, "tenants are kept in the drives' labels; run `drive init` first");
            };
            self.publish(&turn, drives, state.register.clone()).await;
            return Err(error);
        }
        let warnings = failures.into_iter().map(|(at, cause)| drives[at].freeze(cause)).collect();
        let state = self.publish(&turn, drives, Rc::new(register)).await;
        Ok(Changed {
            message,
            warnings,
            tenant: state.tenant(id).map(|tenant| describe_tenant(&state, tenant)),
            ..Changed::default()
        })
    }

    fn new_keys(&self, mutual: bool) -> Result<Keys, Error> {
        let secret = || self.random().map(Secret::generate);
        Ok(Keys { host: secret()?, controller: mutual.then(secret).transpose()? })
    }

    fn connect(&self, state: &State, keys: Option<&Keys>) -> Connect {
        let labelled = state.drives.iter().filter(|drive| drive.label().is_some());
        Connect {
            address: self.config.network.advertise.map(|address| address.to_string()),
            subsystems: labelled
                .map(|drive| Subsystem { nqn: drive.facts.nqn.to_string(), port: drive.facts.port })
                .collect(),
            secret: keys.map(|keys| keys.host.expose()),
            controller_secret: keys.and_then(|keys| keys.controller.as_ref()).map(Secret::expose),
        }
    }
}

fn owned_by_file(name: &str) -> Error {
    Error::new(
        api::ErrorKind::BootFile,
        format_args!(
            "tenant {} comes from the boot file; change its [[tenant]] table there, and restart",
            Quoted(name)
        ),
    )
}

fn apply(change: PolicyChange, old: Policy) -> Result<Policy, Error> {
    let Some(weight) = change.weight.map_or(Some(old.weight), NonZeroU16::new) else {
        refuse!(Invalid, "a weight is from 1 to {}", u16::MAX);
    };
    if let Some(cap @ 1..MIN_BANDWIDTH) = change.max_bytes_per_sec {
        refuse!(
            Invalid,
            "a cap of {cap} bytes a second is under the least of {} KiB; give a unit, as in 200MB",
            MIN_BANDWIDTH / 1024
        );
    }
    Ok(Policy {
        weight,
        class: change.class.map_or(old.class, |class| match class {
            api::Class::Ordinary => Class::Ordinary,
            api::Class::Latency => Class::LatencySensitive,
        }),
        max_iops: change.max_iops.map_or(old.max_iops, NonZeroU32::new),
        max_bytes_per_sec: change.max_bytes_per_sec.map_or(old.max_bytes_per_sec, NonZeroU64::new),
    })
}
