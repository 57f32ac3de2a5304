//! The PCIe buses, and the NIC on them.

use super::bridges::{self, Bus};
use super::nic::{self, Nic};
use crate::{machine::Machine, say, stop::stop, time};
use alloc::vec::Vec;
use gimbal_config::Network;
use gimbal_drivers::pci::{Function, MsiMessage};
use gimbal_drivers::{mmio::Mmio, nic::Options, steering::Route, virtio};
use gimbal_kernel::{Layout, drive_port};
use gimbal_wire::tcp::DISCOVERY_PORT;

pub struct Buses(pub Vec<Bus>);

/// Where a function is in [`Buses`].
#[derive(Clone, Copy)]
pub struct Slot {
    pub bus: usize,
    pub function: usize,
}

impl Buses {
    pub fn scan(machine: &Machine) -> Self {
        let open = |index| bridges::open(machine, index, bridges::registers(machine, index)?);
        Self((0..machine.board.bridges.len()).filter_map(open).collect())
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
            bus.config.get_mut(),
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
    ) -> Nic {
        let Some(&slot) = self.find(nic::is_nic).first() else {
            stop("there is no network card; add a virtio-net-pci device or a Broadcom NetXtreme")
        };
        let interrupts = self.interrupts(machine, slot, &(0..layout.cores()).collect::<Vec<_>>());
        let ports = (0..drives).map(drive_port).chain([DISCOVERY_PORT]);
        let routes =
            ports.filter_map(|port| Some(Route { port, queue: layout.core_of_port(port)? as u16 }));
        let [a, b, c, d, e, ..] = machine.seed.to_le_bytes();
        let options = Options {
            pairs: layout.cores() as u16,
            interrupts: &interrupts,
            routes: &routes.collect::<Vec<_>>(),
            large_receives: true,
            mtu: network.mtu,
            // Unicast and locally administered.
            spare_mac: Some([0x02, a, b, c, d, e]),
        };
        let net = nic::start(&mut self.0[slot.bus], slot.function, &options, &mut machine.arena);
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
