//! What the operator is told. Anything that a host can cause goes to the log, which never blocks.

use crate::say;
use defmt::Display2Format as Text;
use gimbal_config::{Config, Quoted};
use gimbal_kernel::{Attached, Event};
use gimbal_target::Notice;

pub fn event(event: Event, drives: usize) {
    match event {
        Event::Online(address) => {
            say!("ready on {address}, {drives} drive{}", if drives == 1 { "" } else { "s" })
        }
        Event::Offline => say!("the DHCP lease is lost; asking for another"),
        Event::PortFull(port) => {
            defmt::warn!("port {=u16}: refusing connections, all are in use", port)
        }
        Event::Violation(host, violation) => {
            defmt::warn!("{}: protocol error: {}", Text(&host), Text(&violation))
        }
        Event::Target(port, Notice::Connected(host)) => {
            defmt::info!("port {=u16}: {=str} connected", port, host.as_str())
        }
        Event::Target(port, Notice::Left(host, why)) => {
            defmt::info!("port {=u16}: {=str} left: {}", port, host.as_str(), Text(&why));
        }
        Event::Target(port, Notice::Refused(host, status)) => {
            defmt::warn!("port {=u16}: {=str} refused: {}", port, host.as_str(), Text(&status));
        }
        Event::Target(port, Notice::Dropped(why)) => {
            defmt::warn!("port {=u16}: a queue was closed: {}", port, Text(&why))
        }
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
    } else if !config.allow_any_host && grants().next().is_none() {
        say!(
            "the configuration admits nobody: set `allow_any_host = true`, or give a [[tenant]] `drives`"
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
    if config.admin.is_some() {
        say!("[admin] has no effect: this release has no management");
    }
}
