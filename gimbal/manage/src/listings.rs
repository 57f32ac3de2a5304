//! The requests that change nothing. Long answers are written an element at a time.

use alloc::{format, string::String, string::ToString, vec::Vec};
use core::iter;
use gimbal_roster::{Tenant, Volume, Who};
use gimbal_switch::{Class, Scheduler};
use serde::Serialize;

use crate::api::{self, DriveState, Origin, Response};
use crate::state::{Drive, Holding, State, is_from_file};
use crate::{Machine, Manager};

pub(crate) fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("the API has only text, numbers and lists")
}

impl<M: Machine> Manager<M> {
    pub(crate) async fn status(&self) -> Vec<u8> {
        let state = self.state();
        let mut drives = Vec::new();
        for drive in &state.drives {
            drives.push(self.describe_drive(drive));
            self.machine.pause().await;
        }
        json(&Response::Status(api::Status {
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_secs: self.machine.now().nanos() / 1_000_000_000,
            scheduler: self.scheduler().into(),
            allow_any_host: self.config.allow_any_host,
            drives,
            tenants: state.roster.tenants().len(),
            warnings: state.warnings.clone(),
        }))
    }

    pub(crate) async fn list_drives(&self) -> Vec<u8> {
        let state = self.state();
        self.list("{\"drives\":", state.drives.iter().map(|d| self.describe_drive(d)), "}").await
    }

    pub(crate) async fn list_tenants(&self) -> Vec<u8> {
        let state = self.state();
        let tenants = state.roster.tenants().iter().map(|tenant| describe_tenant(&state, tenant));
        self.list("{\"tenants\":", tenants, "}").await
    }

    pub(crate) async fn list_volumes(&self) -> Vec<u8> {
        let state = &self.state();
        let volumes = state.drives.iter().flat_map(|drive| {
            drive.volumes().iter().map(move |volume| describe_volume(state, drive, volume))
        });
        self.list("{\"volumes\":", volumes, "}").await
    }

    pub(crate) async fn logs(&self, mut since: u64) -> Vec<u8> {
        let next = self.log.borrow().next();
        let lines = iter::from_fn(|| {
            let line = self.log.borrow().from(since).filter(|line| line.sequence < next)?.clone();
            since = line.sequence + 1;
            Some(line)
        });
        self.list("{\"logs\":{\"lines\":", lines, &format!(",\"next\":{next}}}}}")).await
    }

    pub(crate) async fn stats(&self) -> Vec<u8> {
        let _turn = self.readers.wait(&self.machine).await;
        let api::Stats { drives, tenants } = self.read_stats(&self.state()).await;
        let start = self.list("{\"stats\":{\"drives\":", drives, ",\"tenants\":").await;
        self.list(start, tenants, "}}").await
    }

    /// Takes one drive at a time, as the cores' counters are far larger than what is kept of them.
    pub(crate) async fn read_stats(&self, state: &State) -> api::Stats {
        let (mut drives, mut tenants) = (Vec::new(), Vec::new());
        for Drive { facts, .. } in &state.drives {
            let (drive, stats) = (facts.number, self.machine.stats(facts.number).await);
            drives.push(api::DriveStats {
                drive,
                serial: facts.serial.clone(),
                nanos: self.machine.now().nanos(),
                connections: stats.connections,
                congestion: stats.switch.congestion.into(),
                write_cost_milli: stats.switch.write_cost_milli,
                queued: stats.switch.queued,
                in_flight: stats.switch.in_flight,
                counters: (&stats.total).into(),
            });
            for stats in &stats.tenants {
                tenants.extend(name_of(state, &stats.who).map(|tenant| api::TenantStats {
                    drive,
                    tenant,
                    controllers: stats.controllers,
                    queued: stats.switch.queued,
                    in_flight: stats.switch.in_flight,
                    credit: stats.switch.credit.0,
                    counters: (&stats.counters).into(),
                }));
                self.machine.pause().await;
            }
        }
        api::Stats { drives, tenants }
    }

    async fn list<T: Serialize>(
        &self,
        before: impl AsRef<[u8]>,
        items: impl IntoIterator<Item = T>,
        after: &str,
    ) -> Vec<u8> {
        let mut out = [before.as_ref(), b"["].concat();
        for (index, item) in items.into_iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            out.extend(json(&item));
            self.machine.pause().await;
        }
        out.push(b']');
        out.extend(after.as_bytes());
        out
    }

    pub(crate) fn scheduler(&self) -> &'static str {
        match self.config.switch.scheduler {
            Scheduler::Off => "off",
            Scheduler::Paper => "paper",
            Scheduler::Adaptive => "adaptive",
        }
    }

    pub(crate) fn describe_drive(&self, drive: &Drive) -> api::Drive {
        let facts = &drive.facts;
        api::Drive {
            number: facts.number,
            port: facts.port,
            serial: facts.serial.clone(),
            model: facts.model.clone(),
            nqn: facts.nqn.to_string(),
            bytes: facts.bytes,
            block_size: facts.block_size,
            state: match drive.holding {
                Holding::Unlabelled => DriveState::Unlabelled,
                Holding::Labelled(_) => DriveState::Labelled,
                Holding::Withheld(_) => DriveState::Withheld,
            },
            problem: drive.problem().map(String::from),
            volumes: drive.volumes().len(),
            free_bytes: self.free_bytes(drive),
        }
    }
}

/// `None` for a tenant that has been removed.
fn name_of(state: &State, who: &Who) -> Option<String> {
    match who {
        Who::Tenant(id) => Some(state.tenant(*id)?.name.clone()),
        // A host must not be able to pass for a tenant whose name looks like an NQN.
        Who::Stranger(host) if state.roster.tenants().iter().any(|t| t.name == host.as_str()) => {
            Some(format!("{host} (host)"))
        }
        Who::Stranger(host) => Some(host.to_string()),
    }
}

pub(crate) fn describe_tenant(state: &State, tenant: &Tenant) -> api::Tenant {
    let account = state.accounts.get(&tenant.id).copied().unwrap_or_default();
    api::Tenant {
        name: tenant.name.clone(),
        id: tenant.id.to_string(),
        origin: if is_from_file(tenant) { Origin::File } else { Origin::Label },
        hosts: tenant.hosts.iter().map(ToString::to_string).collect(),
        authenticated: tenant.keys.is_some(),
        mutual: tenant.keys.as_ref().is_some_and(|keys| keys.controller.is_some()),
        weight: tenant.policy.weight.get(),
        class: match tenant.policy.class {
            Class::Ordinary => api::Class::Ordinary,
            Class::LatencySensitive => api::Class::Latency,
        },
        max_iops: tenant.policy.max_iops.map(Into::into),
        max_bytes_per_sec: tenant.policy.max_bytes_per_sec.map(Into::into),
        drives: tenant.drives.clone(),
        volumes: account.volumes,
        volume_bytes: account.volume_bytes,
    }
}

pub(crate) fn describe_volume(state: &State, drive: &Drive, volume: &Volume) -> api::Volume {
    api::Volume {
        name: volume.name.clone(),
        id: volume.id.to_string(),
        tenant: state.tenant(volume.tenant).map(|tenant| tenant.name.clone()),
        drive: drive.facts.number,
        nsid: volume.nsid,
        bytes: volume.bytes,
        extents: volume.extents.len(),
    }
}
