//! Who may connect: the `[[tenant]]` and `[admin]` tables.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::num::{NonZeroU16, NonZeroU32, NonZeroU64};

use gimbal_auth::{Keys, Secret};
use gimbal_switch::{Class, Policy};
use gimbal_wire::Nqn;

use crate::error::{Fault, Quoted};
use crate::value::{Table, Value};
use crate::{MAX_TENANTS, auth, units};

const MAX_NAME_BYTES: usize = 64;
/// The most hosts of all tenants together, and of `[admin]`.
const MAX_HOSTS: usize = 4096;
/// The size of the serial number in Identify Controller.
const MAX_SERIAL_BYTES: usize = 20;
/// The lowest cap, in bytes a second. A lower one is a forgotten unit, and would hold one 128 KiB
/// command for over a second.
pub const MIN_BANDWIDTH: u64 = 128 * 1024;

const TENANT_KEYS: &[&str] = &[
    "name",
    "hosts",
    "drives",
    "no_auth",
    "secret",
    "controller_secret",
    "weight",
    "class",
    "max_iops",
    "max_bandwidth",
];

/// A set of hosts that share one entitlement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tenant {
    /// Unique, and safe to print.
    pub name: String,
    /// At least one. No other tenant has any of them.
    pub hosts: Vec<Nqn>,
    /// Its entitlement on each drive.
    pub policy: Policy,
    /// The serial numbers, without padding, of the drives that it may use whole.
    pub drives: Vec<String>,
    /// What its hosts must prove. With none, their NQNs are enough.
    pub keys: Option<Keys>,
}

/// Who may manage the target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Admin {
    /// At least one.
    pub hosts: Vec<Nqn>,
    /// What they must know.
    pub secret: Secret,
    /// What the target proves to those who ask.
    pub controller_secret: Option<Secret>,
}

impl Admin {
    /// Both secrets.
    pub fn keys(&self) -> Keys {
        Keys { host: self.secret.clone(), controller: self.controller_secret.clone() }
    }
}

/// The name of the owner of each host listed so far.
type Owners<'a> = BTreeMap<&'a str, &'a str>;

pub(crate) fn admin(value: Value<'_>) -> Result<Admin, Fault> {
    let table = value.table("[admin]", &["hosts", "secret", "controller_secret"])?;
    let hosts = hosts(table, "admin", &mut Owners::new())?;
    let Keys { host, controller } = auth::keys(table)?;
    Ok(Admin { hosts, secret: host, controller_secret: controller })
}

pub(crate) fn tenants(list: Value<'_>, allow_any_host: bool) -> Result<Vec<Tenant>, Fault> {
    let mut tenants: Vec<Tenant> = Vec::new();
    let mut owners = Owners::new();
    for value in list.list("head each one with [[tenant]], in double brackets")? {
        let table = value.table("[[tenant]]", TENANT_KEYS)?;
        if tenants.len() == MAX_TENANTS {
            return Err(table.fault(format_args!("there are more than {MAX_TENANTS} tenants")));
        }
        let name = name(table.require("name")?, &tenants)?;
        let hosts = hosts(table, name, &mut owners)?;
        let policy = policy(table)?;
        let drives = table.get("drives").map(|list| drives(list, allow_any_host)).transpose()?;
        tenants.push(Tenant {
            name: name.into(),
            hosts,
            policy,
            drives: drives.unwrap_or_default(),
            keys: auth::tenant_keys(table, name, allow_any_host)?,
        });
    }
    Ok(tenants)
}

fn name<'a>(value: Value<'a>, earlier: &[Tenant]) -> Result<&'a str, Fault> {
    let name = value.text()?.trim();
    if name.is_empty() || name.len() > MAX_NAME_BYTES || !is_printable(name) {
        return Err(value.fault(format_args!(
            "is {}; use 1 to {MAX_NAME_BYTES} bytes of printable text",
            Quoted(name)
        )));
    }
    if earlier.iter().any(|tenant| tenant.name == name) {
        return Err(value.fault(format_args!("is {}, like an earlier tenant's", Quoted(name))));
    }
    Ok(name)
}

/// `Debug` escapes what cannot be seen: control, zero-width and direction-changing characters.
fn is_printable(text: &str) -> bool {
    text.split(['"', '\'', '\\']).all(|part| part.escape_debug().eq(part.chars()))
}

fn hosts<'a>(table: Table<'a>, owner: &'a str, owners: &mut Owners<'a>) -> Result<Vec<Nqn>, Fault> {
    let list = table.require("hosts")?;
    let mut hosts = Vec::new();
    for value in list.list("[\"nqn.2027-01.example:db1\"]")? {
        let text = value.text()?.trim();
        let refuse =
            |cause: &dyn fmt::Display| value.fault(format_args!("has {}: {cause}", Quoted(text)));
        hosts.push(text.parse().map_err(|cause| refuse(&cause))?);
        if !is_printable(text) {
            return Err(refuse(&"it holds an invisible character"));
        }
        if let Some(first) = owners.insert(text, owner) {
            return Err(refuse(&format_args!("it already belongs to {}", Quoted(first))));
        }
        if owners.len() > MAX_HOSTS {
            return Err(refuse(&format_args!("there are more than {MAX_HOSTS} hosts in all")));
        }
    }
    if hosts.is_empty() {
        return Err(list.fault("is empty; a host's NQN is in its /etc/nvme/hostnqn"));
    }
    Ok(hosts)
}

fn policy(table: Table<'_>) -> Result<Policy, Fault> {
    let mut policy = Policy::default();
    table.set("weight", &mut policy.weight, |value| {
        let weight = value.integer()?.try_into().ok().and_then(NonZeroU16::new);
        weight.ok_or_else(|| value.fault(format_args!("must be from 1 to {}", u16::MAX)))
    })?;
    table.set("class", &mut policy.class, |value| {
        value.choice(&[("ordinary", Class::Ordinary), ("latency", Class::LatencySensitive)])
    })?;
    table.set("max_iops", &mut policy.max_iops, |value| {
        let cap = value.quantity(units::count)?.try_into().ok().and_then(NonZeroU32::new);
        cap.map(Some).ok_or_else(|| {
            value.fault(format_args!("must be from 1 to {}; leave it out for no cap", u32::MAX))
        })
    })?;
    table.set("max_bandwidth", &mut policy.max_bytes_per_sec, |value| {
        match value.quantity(units::bandwidth)? {
            cap @ MIN_BANDWIDTH.. => Ok(NonZeroU64::new(cap)),
            cap => Err(value.fault(format_args!(
                "is {cap} bytes a second, under the least of {} KiB; give a unit, as in \
                 \"200MB\", or leave it out for no cap",
                MIN_BANDWIDTH / 1024
            ))),
        }
    })?;
    Ok(policy)
}

fn drives(list: Value<'_>, allow_any_host: bool) -> Result<Vec<String>, Fault> {
    if allow_any_host {
        return Err(list.fault(
            "would restrict nothing, since `allow_any_host` opens every drive to every host; \
             remove one of the two",
        ));
    }
    let serial = |value: Value<'_>| {
        let text = value.text()?.trim();
        let ascii = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        if text.is_empty() || text.len() > MAX_SERIAL_BYTES || !ascii {
            return Err(value.fault(format_args!(
                "has {}; a serial number is 1 to {MAX_SERIAL_BYTES} ASCII characters",
                Quoted(text)
            )));
        }
        Ok(text.into())
    };
    list.list("the drives' serial numbers, as in [\"S48CNC0N701234\"]")?.map(serial).collect()
}
