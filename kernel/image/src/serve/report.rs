//! What the operator is told. Anything that a host can cause goes to the log, which never blocks.

use crate::say;
use defmt::Display2Format as Text;
use gimbal_config::{Config, Quoted};
use gimbal_kernel::{Attached, Event};
use gimbal_target::Notice;

pub fn event(event: &Event) {
    match event {
        Event::Online(..) | Event::Offline | Event::Link(_) | Event::Drive(..) | Event::Note(_) => {
            say!("{event}")
        }
        Event::Target(_, Notice::Connected(_) | Notice::Left(..)) => {
            defmt::info!("{}", Text(event))
        }
        _ => defmt::warn!("{}", Text(event)),
    }
}

/// Says where the configuration is valid but may not do what was meant.
pub fn advice<D>(config: &Config, given: bool, drives: &[Attached<D>]) {
    let grants = || {
        config
            .tenants
            .iter()
            .flat_map(|tenant| tenant.drives.iter().map(move |serial| (tenant, serial)))
    };
    if !given {
        say!("no configuration, so nobody is admitted and no drive is written");
        say!(
            "next: write gimbal.toml (`allow_any_host = true` is enough for a trial), and give it as the initrd"
        );
    } else if !config.allow_any_host && config.admin.is_none() && grants().next().is_none() {
        say!(
            "the configuration admits nobody to a whole drive: set `allow_any_host = true`, or give a [[tenant]] `drives`"
        );
    }
    for (tenant, serial) in
        grants().filter(|(_, serial)| drives.iter().all(|drive| drive.export.serial != **serial))
    {
        say!(
            "tenant {} is given drive {}, but no drive has that serial number",
            Quoted(&tenant.name),
            Quoted(serial)
        );
    }
}
