//! The `config check` command.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use gimbal_config::{Address, Config, MAX_FILE_BYTES, Tenant};
use gimbal_switch::{Class, PaperConstants, Scheduler};
use gimbal_wire::Nqn;
use serde_json::{Value, json};

use crate::output::Output;

pub fn check(path: &Path) -> Result<Output> {
    let read = || -> Result<Config> {
        // One byte too many is enough for the parser to refuse, however long the file is.
        let mut bytes = Vec::new();
        File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        Ok(Config::parse(&bytes)?)
    };
    let config = read().with_context(|| path.display().to_string())?;
    let (settings, warnings) = (describe(&config), warnings(&config));
    let mut text = String::from("The file is valid. It is read as:\n");
    flatten("", &settings, &mut text);
    text.extend(warnings.iter().map(|warning| format!("warning: {warning}\n")));
    Ok(Output::success(text, json!({ "config": settings, "warnings": warnings })))
}

/// What is valid, and yet probably not meant.
fn warnings(config: &Config) -> Vec<String> {
    let scheduler = config.switch.scheduler;
    let general = [
        (!config.allow_any_host && config.tenants.is_empty(), "no host is admitted"),
        (shares_a_secret(config), "a secret is used twice, so its holders can pose as each other"),
        (
            scheduler != Scheduler::Paper && config.switch.paper != PaperConstants::default(),
            "[paper] has no effect without scheduler = \"paper\"",
        ),
        (
            scheduler == Scheduler::Off
                && config.tenants.iter().any(|tenant| tenant.policy != Default::default()),
            "weights, classes and caps have no effect with scheduler = \"off\"",
        ),
    ];
    let general = general.into_iter().filter(|(applies, _)| *applies).map(|(_, text)| text.into());
    let driveless = config.tenants.iter().filter(|t| !config.allow_any_host && t.drives.is_empty());
    general
        .chain(driveless.map(|tenant| format!("tenant {:?} has no drive", tenant.name)))
        .collect()
}

fn shares_a_secret(config: &Config) -> bool {
    let tenants = config.tenants.iter().filter_map(|tenant| Some(&tenant.keys.as_ref()?.host));
    let secrets: Vec<_> = tenants.chain(config.admin.iter().map(|admin| &admin.secret)).collect();
    secrets.iter().enumerate().any(|(n, secret)| secrets[..n].contains(secret))
}

/// The settings under the file's own keys, in bytes, and without secrets.
fn describe(config: &Config) -> Value {
    let network = config.network;
    json!({
        "allow_any_host": config.allow_any_host,
        "credits": config.credits,
        "scheduler": format!("{:?}", config.switch.scheduler).to_lowercase(),
        "paper": (config.switch.scheduler == Scheduler::Paper).then(|| paper(&config.switch.paper)),
        "network": {
            "address": match network.address {
                Address::Dhcp => "dhcp".into(),
                Address::Static { ip, prefix } => format!("{ip}/{prefix}"),
            },
            "gateway": network.gateway.map(|ip| ip.to_string()),
            "advertise": network.advertise.map(|ip| ip.to_string()),
            "mtu": network.mtu,
        },
        "metrics": config.metrics_port.map(|port| json!({ "port": port })),
        "auth": { "hash": config.auth.hash.name(), "group": config.auth.group.name() },
        "admin": config.admin.as_ref().map(|admin| json!({ "hosts": names(&admin.hosts) })),
        "tenant": config.tenants.iter().map(tenant).collect::<Vec<_>>(),
    })
}

fn paper(paper: &PaperConstants) -> Value {
    json!({
        "min_threshold_us": paper.min_threshold.micros(),
        "max_threshold_us": paper.max_threshold.micros(),
        "latency_shift": paper.latency_shift,
        "threshold_shift": paper.threshold_shift,
        "beta": paper.beta,
        "worst_write_cost": paper.worst_write_cost,
        "write_cost_period_ms": paper.write_cost_period.millis(),
        "slot_bytes": paper.slot_bytes,
        "slots": paper.slots,
        "bucket_bytes": paper.bucket_bytes,
        "min_bytes_per_sec": paper.min_bytes_per_sec,
        "start_bytes_per_sec": paper.start_bytes_per_sec,
        "max_bytes_per_sec": paper.max_bytes_per_sec,
    })
}

fn tenant(tenant: &Tenant) -> Value {
    json!({
        "name": tenant.name,
        "hosts": names(&tenant.hosts),
        "drives": tenant.drives,
        "authentication": match &tenant.keys {
            None => "none",
            Some(keys) if keys.controller.is_none() => "one-way",
            Some(_) => "mutual",
        },
        "weight": tenant.policy.weight,
        "class": match tenant.policy.class {
            Class::Ordinary => "ordinary",
            Class::LatencySensitive => "latency",
        },
        "max_iops": tenant.policy.max_iops,
        "max_bandwidth": tenant.policy.max_bytes_per_sec,
    })
}

fn names(hosts: &[Nqn]) -> Vec<&str> {
    hosts.iter().map(Nqn::as_str).collect()
}

/// Appends a `dotted.key = value` line for everything that is set.
fn flatten(key: &str, value: &Value, text: &mut String) {
    match value {
        Value::Null => {}
        Value::Object(fields) => {
            let dot = if key.is_empty() { "" } else { "." };
            fields.iter().for_each(|(name, v)| flatten(&format!("{key}{dot}{name}"), v, text));
        }
        Value::Array(items) if items.iter().all(Value::is_object) => {
            items.iter().enumerate().for_each(|(n, v)| flatten(&format!("{key}[{n}]"), v, text));
        }
        _ => *text += &format!("  {key} = {value}\n"),
    }
}
