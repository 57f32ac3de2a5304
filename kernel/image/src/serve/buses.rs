//! The PCIe buses, and the NIC on them.

use crate::{machine::Machine, say, stop::stop, time};
use alloc::vec::Vec;
use gimbal_board::{BridgeKind, WindowKind};
use gimbal_config::Network;
use gimbal_drivers::pci::{self, Ecam, Function, MsiMessage};
use gimbal_drivers::virtio::{self, Net};
use gimbal_drivers::{mmio::Mmio, steering::Route};
use gimbal_kernel::{Layout, drive_port};
use gimbal_wire::tcp::DISCOVERY_PORT;

/// One host bridge and what is behind it.
pub struct Bus {
    /// Its number on the board.
    bridge: usize,
    pub config: Ecam<Mmio>,
    pub functions: Vec<Function<Mmio>>,
}

pub struct Buses(pub Vec<Bus>);

/// Where a function is in [`Buses`].
#[derive(Clone, Copy)]
pub struct Slot {
    pub bus: usize,
    pub function: usize,
}

impl Buses {
    pub fn scan(machine: &Machine) -> Self {
        let scan = |(index, bridge): (usize, &gimbal_board::Bridge)| {
            let map = |range| machine.devices.registers(index, range);
            let (BridgeKind::Ecam, Some(registers)) = (bridge.kind, map(bridge.registers.clone()))
            else {
                say!("host bridge {index} is unused: there is no driver for it");
                return None;
            };
            let memory = bridge.windows.iter().filter(|window| window.kind != WindowKind::Io);
            let windows = memory.filter_map(|window| {
                let registers = map(window.cpu..window.cpu.checked_add(window.size)?)?;
                Some(pci::Window {
                    registers,
                    bus_address: window.bus,
                    len: window.size,
                    prefetchable: window.prefetchable,
                })
            });
            let mut config = Ecam::new(registers, bridge.buses.clone());
            let found =
                pci::enumerate(&mut config, bridge.buses.clone(), &windows.collect::<Vec<_>>());
            found.problems.iter().for_each(|problem| say!("{problem}"));
            Some(Bus { bridge: index, config, functions: found.functions })
        };
        Self(machine.board.bridges.iter().enumerate().filter_map(scan).collect())
    }

    /// The functions of one kind, in the order of the wiring.
    pub fn find(&self, wanted: fn(&Function<Mmio>) -> bool) -> Vec<Slot> {
        let on_bus = |(bus, on): (usize, &Bus)| -> Vec<_> {
            let functions = on.functions.iter().enumerate();
            functions
                .filter(|(_, function)| wanted(function))
                .map(|(function, _)| Slot { bus, function })
                .collect()
        };
        self.0.iter().enumerate().flat_map(on_bus).collect()
    }

    /// Messages by which a function wakes each of `cores`, as far as there are any.
    pub fn interrupts(
        &self,
        machine: &mut Machine,
        slot: Slot,
        cores: &[usize],
    ) -> Vec<MsiMessage> {
        let bus = &self.0[slot.bus];
        let requester = bus.functions[slot.function].address.requester_id();
        let route = |(event, &core)| {
            machine.devices.msi(bus.bridge, requester, cores.len() as u16, event, core)
        };
        (0..)
            .zip(cores)
            .map_while(route)
            .map(|sent| MsiMessage { address: sent.address, data: sent.data })
            .collect()
    }

    /// Entropy from the first virtio-rng device. Empty if there is none that works.
    pub fn read_seed(&mut self, machine: &mut Machine) -> Vec<u8> {
        let Some(&slot) = self.find(virtio::is_rng).first() else { return Vec::new() };
        let bus = &mut self.0[slot.bus];
        virtio::read_seed(
            &mut bus.config,
            &bus.functions[slot.function],
            &mut machine.arena,
            &time::now,
        )
        .inspect_err(|error| say!("virtio-rng is unused: {error}"))
        .map_or_else(|_| Vec::new(), Vec::from)
    }

    /// Starts the first NIC, with a queue for each core if it has that many.
    pub fn start_nic(
        &mut self,
        machine: &mut Machine,
        network: &Network,
        layout: Layout,
        drives: usize,
    ) -> Net<Mmio> {
        let Some(&slot) = self.find(virtio::is_net).first() else {
            stop("there is no network card; add a virtio-net-pci device")
        };
        let interrupts = self.interrupts(machine, slot, &(0..layout.cores()).collect::<Vec<_>>());
        let ports = (0..drives).map(drive_port).chain([DISCOVERY_PORT]);
        let routes =
            ports.filter_map(|port| Some(Route { port, queue: layout.core_of_port(port)? as u16 }));
        let [a, b, c, d, e, ..] = machine.seed.to_le_bytes();
        let options = virtio::Options {
            pairs: layout.cores() as u16,
            interrupts: &interrupts,
            routes: &routes.collect::<Vec<_>>(),
            large_receives: true,
            mtu: network.mtu,
            // Unicast and locally administered.
            spare_mac: Some([0x02, a, b, c, d, e]),
        };
        let bus = &mut self.0[slot.bus];
        let net = Net::start(
            &mut bus.config,
            &bus.functions[slot.function],
            &options,
            &mut machine.arena,
            &time::now,
        )
        .unwrap_or_else(|error| stop(format_args!("the network card failed: {error}")));
        let info = &net.info;
        if info.mac[0] & 1 != 0 {
            stop("the network card has a multicast address");
        }
        defmt::info!(
            "NIC {=[u8]:02x}: MTU {=u16}, {=usize} queues, steered: {=bool}, checksums: {=bool}, segmentation: {=bool}",
            info.mac,
            info.mtu,
            net.queues.len(),
            net.steered,
            info.checksums,
            info.segments_up_to.is_some()
        );
        net
    }
}
