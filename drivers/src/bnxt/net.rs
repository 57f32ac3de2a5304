//! Bringing up a card: how many queues, their rings, and steering.

use super::channel::Channel;
use super::commands::{Link, STATISTICS_BYTES};
use super::queue::{LONGEST_FRAME, RECEIVE_BUFFERS};
use super::{Error, NetQueue, Options};
use crate::clock::Clock;
use crate::dma::Arena;
use crate::mmio::Registers;
use crate::nic::{DEFAULT_MTU, MIN_MTU, NicInfo};
use crate::pci::{ConfigSpace, Function};
use crate::shared::Shared;
use crate::steering::{self, Route};
use alloc::vec::Vec;
use zerocopy::IntoBytes;

const BROADCOM: u16 = 0x14e4;
/// Physical functions: BCM58802, 58804 and 58808; BCM57412, 57414, 57416 and 57417 with their
/// fibre variants; and the partitions of those four.
const DEVICES: [u16; 13] = [
    0xd802, 0xd804, 0x16f0, 0x16d6, 0x16d7, 0x16d8, 0x16d9, 0x16e2, 0x16e3, 0x16de, 0x16ec, 0x16ee,
    0x16cc,
];

const DOORBELL_BAR: usize = 2;
const DOORBELL_STRIDE: usize = 0x80;
/// The largest that Broadcom's drivers allow.
const MAX_MTU: u16 = 9574;
/// What the card counts beside the packet: the Ethernet header, a VLAN tag and the CRC.
const FRAMING: u16 = 14 + 4 + 4;

/// Whether `function` is a card for this driver.
pub fn is_net<R>(function: &Function<R>) -> bool {
    function.vendor == BROADCOM && DEVICES.contains(&function.device)
}

/// A running card. Its receive rings start empty.
#[derive(Debug)]
pub struct Net<R> {
    /// What it is and does.
    pub info: NicInfo,
    /// Its queues. The first reports changes of the link.
    pub queues: Vec<NetQueue<R>>,
    /// Whether queue `n` raises interrupt `n`. If not, none raises any, and cores must not sleep on them.
    pub interrupts: bool,
    /// Whether the card has taken the routes. If not, every frame arrives on the first queue.
    pub steered: bool,
    /// The link at the start.
    pub link: Link,
    /// The version of its firmware.
    pub firmware: [u8; 4],
}

impl<R: Registers> Net<R> {
    /// Resets and starts the card at `function`. A card that fails is left without DMA.
    pub fn start(
        config: &mut impl ConfigSpace,
        function: &Function<R>,
        options: &Options<'_>,
        arena: &mut Arena,
        clock: &impl Clock,
    ) -> Result<Self, Error> {
        let mut channel = Channel::new(function, arena, clock)?;
        // Firmware answers by DMA, so its own reset comes too late for rings that the card still
        // has from before a restart.
        function.reset(config, clock).ok_or(Error::Timeout("a function level reset"))?;
        let vectors = function.start(config, options.interrupts) as u16;
        Self::run(&mut channel, function, options, vectors, arena)
            .inspect_err(|_| function.stop(config))
    }

    fn run(
        channel: &mut Channel<'_, R, impl Clock>,
        function: &Function<R>,
        options: &Options<'_>,
        vectors: u16,
        arena: &mut Arena,
    ) -> Result<Self, Error> {
        let version = channel.greet()?;
        channel.reset()?;
        channel.register()?;
        let profile = channel.profile()?;
        let mac = profile.mac.or(options.spare_mac).ok_or(Error::NoAddress)?;
        let class = channel.service_class(profile.port, &version)?;
        let mtu = options.mtu.unwrap_or(DEFAULT_MTU).clamp(MIN_MTU, MAX_MTU);
        // Peers send full-sized frames whatever our MTU is.
        let wire_mtu = mtu.max(DEFAULT_MTU);
        let mru = wire_mtu + FRAMING;
        let interrupts = vectors != 0;
        let most = if interrupts { profile.queues.min(vectors) } else { profile.queues };
        let count = channel.reserve(options.pairs.clamp(1, most), wire_mtu, mru)?;

        let (mut queues, mut groups) = (Vec::new(), Vec::new());
        for number in 0..count {
            let doorbell =
                function.registers(DOORBELL_BAR, usize::from(number) * DOORBELL_STRIDE, 4);
            let doorbell = doorbell.ok_or(Error::BadBar(DOORBELL_BAR))?;
            let queue = NetQueue::new(doorbell, interrupts, arena)?;
            let [completions, transmit, receive] = queue.rings(number);
            let counters = Shared::<u8>::new(arena, STATISTICS_BYTES)?;
            let reports = channel.completion_ring(&completions, counters.bus_address(0))?;
            queue.mask();
            channel.hasten(reports)?;
            if number == 0 {
                channel.send_events_to(reports)?;
            }
            channel.transmit_ring(&transmit, reports, class)?;
            groups.push(channel.receive_ring(&receive, reports)?);
            queues.push(queue);
        }

        let scaling = if count > 1 { channel.scaling_context()? } else { None };
        let vnic = channel.vnic(groups[0], scaling, mru)?;
        let steered = match scaling {
            Some(context) => steer(channel, context, options.routes, &groups, arena)?,
            None => count == 1,
        };
        channel.listen(vnic, mac)?;
        let info = NicInfo {
            mac,
            mtu,
            checksums: true,
            segments_up_to: Some(LONGEST_FRAME),
            receives_up_to: mru.into(),
            receive_slots: RECEIVE_BUFFERS,
        };
        // Events are on by now, so no change is missed.
        let link = channel.raise_link(&profile)?;
        Ok(Self { info, queues, interrupts, steered, link, firmware: version.firmware })
    }
}

fn steer(
    channel: &mut Channel<'_, impl Registers, impl Clock>,
    context: u16,
    routes: &[Route],
    groups: &[u16],
    arena: &mut Arena,
) -> Result<bool, Error> {
    let table =
        steering::table(routes, groups.len() as u16).map(|queue| groups[usize::from(queue)]);
    let table = table.as_bytes();
    let mut memory = Shared::<u8>::new(arena, table.len() + steering::KEY.len())?;
    table.iter().chain(&steering::KEY).enumerate().for_each(|(at, &byte)| memory.write(at, byte));
    channel.steer(context, memory.bus_address(0), memory.bus_address(table.len()))
}
