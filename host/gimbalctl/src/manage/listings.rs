//! The target's listings, as tables.

use std::time::Duration;

use gimbal_cli::text::{or_dash, size, table};
use gimbal_manage::api::{Drive, Status, Tenant, Volume};

use crate::output::word;

pub fn status(status: &Status) -> String {
    let Status { version, scheduler, tenants, .. } = status;
    let uptime = humantime::format_duration(Duration::from_secs(status.uptime_secs));
    let volumes: usize = status.drives.iter().map(|drive| drive.volumes).sum();
    let mut text = format!(
        "Gimbal {version}, up {uptime}\nscheduler: {scheduler}\ntenants: {tenants}\n\
         volumes: {volumes}\n"
    );
    if status.allow_any_host {
        text += "any host may use the unlabelled drives\n";
    }
    text += &format!("\n{}", drive_table(&status.drives));
    text.extend(status.warnings.iter().map(|warning| format!("warning: {warning}\n")));
    text
}

pub fn drives(drives: &[Drive]) -> String {
    let problem = |d: &Drive| Some(format!("drive {}: {}\n", d.number, d.problem.as_ref()?));
    drive_table(drives) + &drives.iter().filter_map(problem).collect::<String>()
}

fn drive_table(drives: &[Drive]) -> String {
    let row = |drive: &Drive| {
        [
            drive.number.to_string(),
            drive.serial.clone(),
            drive.model.clone(),
            word(drive.state),
            drive.port.to_string(),
            size(drive.bytes),
            or_dash((drive.free_bytes > 0 || drive.volumes > 0).then(|| size(drive.free_bytes))),
            drive.volumes.to_string(),
        ]
    };
    let header = ["DRIVE", "SERIAL", "MODEL", "STATE", "PORT", "SIZE", "FREE", "VOLUMES"];
    table(header, 4, drives.iter().map(row))
}

pub fn tenants(tenants: &[Tenant]) -> String {
    let row = |tenant: &Tenant| {
        let authentication = match (tenant.authenticated, tenant.mutual) {
            (false, _) => "none",
            (true, false) => "one-way",
            (true, true) => "mutual",
        };
        let caps = [
            tenant.max_iops.map(|cap| format!("{cap} IOPS")),
            tenant.max_bytes_per_sec.map(|cap| format!("{:.1} MB/s", cap as f64 / 1e6)),
        ];
        let volumes = format!("{} ({})", tenant.volumes, size(tenant.volume_bytes));
        let whole = tenant.drives.iter().map(|serial| format!("drive {serial}"));
        [
            tenant.name.clone(),
            word(tenant.origin),
            authentication.into(),
            tenant.weight.to_string(),
            word(tenant.class),
            list(caps.into_iter().flatten()),
            list((tenant.volumes > 0).then_some(volumes).into_iter().chain(whole)),
            list(tenant.hosts.iter().cloned()),
        ]
    };
    let header = ["TENANT", "KEPT IN", "AUTH", "WEIGHT", "CLASS", "CAPS", "VOLUMES", "HOSTS"];
    table(header, header.len(), tenants.iter().map(row))
}

pub fn volumes(volumes: &[Volume]) -> String {
    let row = |volume: &Volume| {
        [
            volume.name.clone(),
            or_dash(volume.tenant.as_ref()),
            volume.id.clone(),
            volume.drive.to_string(),
            volume.nsid.to_string(),
            size(volume.bytes),
        ]
    };
    table(["VOLUME", "TENANT", "UUID", "DRIVE", "NSID", "SIZE"], 3, volumes.iter().map(row))
}

fn list(items: impl Iterator<Item = String>) -> String {
    or_dash(items.reduce(|all, item| format!("{all}, {item}")))
}
