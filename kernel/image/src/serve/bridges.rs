//! Brings up a host bridge of any kind, and finds what is behind it.

use crate::console::stage;
use crate::{machine::Machine, say, time};
use alloc::{boxed::Box, vec::Vec};
use core::cell::RefCell;
use gimbal_board::{Bridge, BridgeKind, SocWord, Window, WindowKind};
use gimbal_drivers::iproc::{self, Mapping, Maps, power};
use gimbal_drivers::mmio::Mmio;
use gimbal_drivers::pci::{self, ConfigSpace, Ecam, Function};

/// One host bridge and what is behind it.
pub struct Bus {
    /// Its number on the board.
    pub bridge: usize,
    pub config: RefCell<Box<dyn ConfigSpace>>,
    pub functions: Vec<Function<Mmio>>,
}

/// The registers of a bridge, unless it has no power: an access would then hang the core.
pub fn registers(machine: &Machine, index: usize) -> Option<Mmio> {
    let Bridge { kind, registers, .. } = &machine.board.bridges[index];
    stage!("host bridge {index}: {kind:?} at {:#x}", registers.start);
    let word = |which| machine.soc_word(which);
    let powered = match kind {
        BridgeKind::Ecam => None,
        BridgeKind::IprocPaxb => word(SocWord::Pipemux)
            .zip(word(SocWord::Straps))
            .map(|(pipemux, straps)| power::paxb(registers.start, pipemux, straps)),
        BridgeKind::IprocPaxc => word(SocWord::PaxcPower).map(power::paxc),
    };
    powered.transpose().inspect_err(|error| unused(index, error)).ok()?;
    machine.devices.registers(index, registers.clone())
}

fn unused(index: usize, error: &iproc::Error) {
    say!("host bridge {index} is unused: {error}");
}

/// Starts the bridge that has these [`registers`], and gives its functions addresses.
pub fn open(machine: &Machine, index: usize, registers: Mmio) -> Option<Bus> {
    let bridge = &machine.board.bridges[index];
    // An external port has few outbound windows, and one of plain memory suits every BAR.
    let usable = |it: &&Window| {
        it.kind != WindowKind::Io && !(it.prefetchable && bridge.kind == BridgeKind::IprocPaxb)
    };
    let windows = bridge.windows.iter().filter(usable);
    let mapping = |it: &Window| Mapping { bus: it.bus, cpu: it.cpu, size: it.size };
    let msi = machine.devices.msi_address();
    let boxed = |it| Box::new(it) as Box<dyn ConfigSpace>;
    let config = match bridge.kind {
        BridgeKind::Ecam => Ok(Box::new(Ecam::new(registers, bridge.buses.clone())) as _),
        BridgeKind::IprocPaxb => {
            stage!("resetting its link");
            let outbound: Vec<_> = windows.clone().map(mapping).collect();
            let inbound: Vec<_> = bridge.inbound.iter().map(mapping).collect();
            let maps = Maps { outbound: &outbound, inbound: &inbound, msi };
            iproc::Bridge::paxb(registers, time::now, &maps).map(boxed)
        }
        BridgeKind::IprocPaxc => iproc::Bridge::paxc(registers, time::now, msi).map(boxed),
    };
    let mut config = config.inspect_err(|error| unused(index, error)).ok()?;

    stage!("scanning its buses");
    let mapped = windows.filter_map(|it| {
        Some(pci::Window {
            registers: machine.devices.registers(index, it.cpu..it.cpu + it.size)?,
            bus_address: it.bus,
            len: it.size,
            prefetchable: it.prefetchable,
        })
    });
    let found = pci::enumerate(&mut config, bridge.buses.clone(), &mapped.collect::<Vec<_>>());
    for Function { address, vendor, device, class, .. } in &found.functions {
        stage!("{address} is {vendor:04x}:{device:04x}, class {class:06x}");
    }
    found.problems.iter().for_each(|problem| say!("{problem}"));
    Some(Bus { bridge: index, config: RefCell::new(config), functions: found.functions })
}
