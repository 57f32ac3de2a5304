//! Starts the drives. One that fails keeps its number and is left out.

use super::buses::{Buses, Slot};
use crate::{console::stage, machine::Machine, say, time};
use alloc::vec::Vec;
use gimbal_drivers::mmio::Mmio;
use gimbal_drivers::nvme::{Candidate, Nvme};
use gimbal_kernel::{Attached, Layout, drive_port};
use gimbal_target::Export;

/// Returns the drives that can be exported, and whether all of them raise interrupts.
pub fn start(
    buses: &Buses,
    machine: &mut Machine,
    layout: Layout,
    slots: &[Slot],
) -> (Vec<Attached<Nvme<Mmio>>>, bool) {
    let mut candidates = Vec::new();
    for (number, &slot) in slots.iter().enumerate() {
        let interrupt = buses.interrupts(machine, slot, &[layout.core_of_drive(number)]).pop();
        let bus = &buses.0[slot.bus];
        let function = &bus.functions[slot.function];
        stage!("starting drive {number} at {}", function.address);
        candidates.push(Candidate { config: &bus.config, function, interrupt });
    }
    let started = Nvme::start_all(candidates, &mut machine.arena, &time::now);
    let (mut drives, mut interrupts) = (Vec::new(), true);
    for (number, result) in started.into_iter().enumerate() {
        match result {
            Err(error) => say!("drive {number} is not exported: {error}"),
            Ok((queue, info)) => {
                let mut export = Export::new(&info.controller, &info.limits, info.max_transfer);
                for namespace in &info.namespaces {
                    if let Err(why) = export.add(namespace.nsid, &namespace.identify) {
                        say!(
                            "namespace {} of drive {number} is not exported: {why}",
                            namespace.nsid
                        );
                    }
                }
                if !info.unusable.is_empty() {
                    say!(
                        "{} namespaces of drive {number} are not exported: they are too many, or cannot be identified",
                        info.unusable.len()
                    );
                }
                interrupts &= info.interrupts;
                drives.push(Attached { number, export, queue });
            }
        }
    }

    // A host would take two drives of one name for two paths to one drive, and mix their data.
    let serials: Vec<_> = drives.iter().map(|drive| drive.export.serial.clone()).collect();
    drives.retain(|Attached { number, export, .. }| {
        let Export { model, serial, nqn, .. } = export;
        let unique = serials.iter().filter(|other| *other == serial).count() == 1;
        if unique {
            let bytes = export
                .namespaces()
                .iter()
                .map(|namespace| u128::from(namespace.blocks) << namespace.block_shift);
            let (mib, port) = (bytes.sum::<u128>() >> 20, drive_port(*number));
            say!("drive {number}: {model}, serial \"{serial}\", {mib} MiB, port {port}, {nqn}");
        } else {
            say!(
                "drive {number} is not exported: another drive has its serial number, \"{serial}\""
            );
        }
        unique
    });
    (drives, interrupts)
}
