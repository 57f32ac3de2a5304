//! Bringing up a virtio-net card: which features, how many queues, and steering.

use super::frame::ETHERNET_LEN;
use super::ring::{NEXT, Ring, WRITE};
use super::transport::{TIMEOUT, Transport};
use super::{Error, NetQueue};
use crate::clock::Clock;
use crate::dma::Arena;
use crate::mmio::Registers;
use crate::nic::{DEFAULT_MTU, MIN_MTU, NicInfo, Options};
use crate::pci::{ConfigSpace, Function};
use crate::shared::Shared;
use crate::steering::{self, Route};
use alloc::vec::Vec;
use zerocopy::IntoBytes;

/// The longest frame before segmentation, or after coalescing: a whole IP packet.
const LARGE_FRAME: u32 = ETHERNET_LEN + u16::MAX as u32;
const HASH_TCP4: u32 = 1 << 1;

mod feature {
    pub const CSUM: u64 = 1 << 0;
    pub const GUEST_CSUM: u64 = 1 << 1;
    pub const MTU: u64 = 1 << 3;
    pub const MAC: u64 = 1 << 5;
    pub const GUEST_TSO4: u64 = 1 << 7;
    pub const HOST_TSO4: u64 = 1 << 11;
    pub const CTRL_VQ: u64 = 1 << 17;
    pub const MQ: u64 = 1 << 22;
    pub const RSS: u64 = 1 << 60;
}

/// Offsets in the card's settings.
mod setting {
    pub const MAX_PAIRS: usize = 8;
    pub const MTU: usize = 10;
    pub const RSS_KEY_LEN: usize = 17;
    pub const RSS_TABLE_LEN: usize = 18;
    pub const HASH_TYPES: usize = 20;
}

/// Control commands, as class and command.
const SET_PAIRS: [u8; 2] = [4, 0];
const SET_RSS: [u8; 2] = [4, 1];

/// Whether `function` is a virtio-net card, transitional or modern.
pub fn is_net<R>(function: &Function<R>) -> bool {
    function.vendor == 0x1af4 && matches!(function.device, 0x1000 | 0x1041)
}

/// A running card. Its receive rings start empty.
#[derive(Debug)]
pub struct Net<R> {
    /// What it is and does.
    pub info: NicInfo,
    /// Its queue pairs.
    pub queues: Vec<NetQueue<R>>,
    /// Whether pair `n` raises interrupt `n`. If not, none raises any, and cores must not sleep on them.
    pub interrupts: bool,
    /// Whether frames follow the routes. If not, any frame may arrive on any queue.
    pub steered: bool,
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
        let mut transport = Transport::new(config, function, clock)?;
        let vectors = function.start(config, options.interrupts) as u16;
        Self::run(&mut transport, options, vectors, arena, clock).inspect_err(|_| {
            transport.abandon();
            function.stop(config);
        })
    }

    fn run(
        transport: &mut Transport<R>,
        options: &Options<'_>,
        vectors: u16,
        arena: &mut Arena,
        clock: &impl Clock,
    ) -> Result<Self, Error> {
        let offer = Offer::read(transport);
        let interrupts = vectors != 0;
        let pairs = options.pairs.clamp(1, offer.max_pairs).min(if interrupts {
            vectors
        } else {
            u16::MAX
        });
        let features = offer.choose(pairs, options.large_receives);
        let has = |feature| features & feature != 0;
        let mac = offer.mac.or(options.spare_mac).ok_or(Error::NoAddress)?;
        transport.accept(features)?;

        let (mut queues, mut receive_slots) = (Vec::new(), u16::MAX);
        for pair in 0..pairs {
            let vector = interrupts.then_some(pair);
            let receive = transport.ring(2 * pair, vector, arena)?;
            let transmit = transport.ring(2 * pair + 1, vector, arena)?;
            receive_slots = receive_slots.min(receive.size() as u16);
            queues.push(NetQueue::new(receive, transmit, has(feature::GUEST_CSUM)));
        }
        let control =
            has(feature::CTRL_VQ).then(|| transport.ring(2 * offer.max_pairs, None, arena));
        let control = control.transpose()?;
        transport.run();
        if let Some(control) = control {
            let request = match has(feature::RSS) {
                true => rss_request(options.routes, pairs),
                false => [SET_PAIRS, pairs.to_le_bytes()].concat(),
            };
            command(control, &request, arena, clock)?;
        }

        let mtu = options
            .mtu
            .or(offer.mtu)
            .unwrap_or(DEFAULT_MTU)
            .clamp(MIN_MTU, offer.mtu.unwrap_or(u16::MAX));
        // The card delivers up to its own MTU, whatever ours is.
        let plain_frame = ETHERNET_LEN + u32::from(mtu.max(offer.mtu.unwrap_or(DEFAULT_MTU)));
        let info = NicInfo {
            mac,
            mtu,
            checksums: has(feature::CSUM),
            segments_up_to: has(feature::HOST_TSO4).then_some(LARGE_FRAME),
            // The specification asks for one byte more than the longest frame.
            receives_up_to: if has(feature::GUEST_TSO4) { LARGE_FRAME + 1 } else { plain_frame },
            receive_slots,
        };
        Ok(Self { info, queues, interrupts, steered: pairs == 1 || has(feature::RSS) })
    }
}

/// What a card offers. A feature whose settings are missing or absurd counts as not offered.
struct Offer {
    features: u64,
    mac: Option<[u8; 6]>,
    mtu: Option<u16>,
    max_pairs: u16,
    steers: bool,
}

impl Offer {
    fn read<R: Registers>(transport: &Transport<R>) -> Self {
        let features = transport.offered();
        let settings = |feature, len| transport.settings(len).filter(|_| features & feature != 0);
        let word = |feature, at| settings(feature, at + 2).map(|settings| settings.read16(at));
        let steers = settings(feature::RSS, setting::HASH_TYPES + 4).is_some_and(|settings| {
            usize::from(settings.read8(setting::RSS_KEY_LEN)) >= steering::KEY.len()
                && usize::from(settings.read16(setting::RSS_TABLE_LEN)) >= steering::TABLE_LEN
                && settings.read32(setting::HASH_TYPES) & HASH_TCP4 != 0
        });
        // The control queue comes after the last pair, and its number must fit 16 bits.
        let max_pairs = word(if steers { feature::RSS } else { feature::MQ }, setting::MAX_PAIRS)
            .filter(|pairs| (1..0x8000).contains(pairs) && features & feature::CTRL_VQ != 0);
        Self {
            features,
            mac: settings(feature::MAC, 6)
                .map(|settings| core::array::from_fn(|at| settings.read8(at))),
            mtu: word(feature::MTU, setting::MTU).filter(|&mtu| mtu >= MIN_MTU),
            max_pairs: max_pairs.unwrap_or(1),
            steers,
        }
    }

    /// The features to accept: each only together with those that it depends on.
    fn choose(&self, pairs: u16, large_receives: bool) -> u64 {
        let offers = |feature| self.features & feature != 0;
        let wishes = [
            (feature::MAC, self.mac.is_some()),
            (feature::MTU, self.mtu.is_some()),
            (feature::CSUM | feature::HOST_TSO4, offers(feature::CSUM)),
            (feature::GUEST_CSUM, true),
            (feature::GUEST_TSO4, large_receives && offers(feature::GUEST_CSUM)),
            (feature::CTRL_VQ | feature::MQ, pairs > 1),
            (feature::RSS, pairs > 1 && self.steers),
        ];
        wishes.iter().filter(|(_, wanted)| *wanted).fold(0, |all, (bits, _)| all | bits)
            & self.features
    }
}

fn rss_request(routes: &[Route], pairs: u16) -> Vec<u8> {
    let (table_mask, unclassified_queue) = (steering::TABLE_LEN as u16 - 1, 0);
    [
        &SET_RSS,
        HASH_TCP4.as_bytes(),
        [table_mask, unclassified_queue].as_bytes(),
        steering::table(routes, pairs).as_bytes(),
        pairs.as_bytes(),
        &[steering::KEY.len() as u8],
        &steering::KEY,
    ]
    .concat()
}

/// Sends the one control command that we need, and waits for its verdict.
fn command<R: Registers>(
    mut ring: Ring<R>,
    request: &[u8],
    arena: &mut Arena,
    clock: &impl Clock,
) -> Result<(), Error> {
    const STEP: &str = "setting up its queue pairs";
    let verdict = request.len();
    let mut memory = Shared::<u8>::new(arena, verdict + 1)?;
    // Zero is success, so the verdict starts as something else.
    for (at, &byte) in request.iter().chain(&[u8::MAX]).enumerate() {
        memory.write(at, byte);
    }
    ring.describe(0, memory.bus_address(0), request.len() as u32, NEXT);
    ring.describe(1, memory.bus_address(verdict), 1, WRITE);
    ring.offer(0);
    ring.flush();
    clock.wait(TIMEOUT, || ring.take()).ok_or(Error::Timeout(STEP))?;
    if memory.read(verdict) == 0 { Ok(()) } else { Err(Error::Refused(STEP)) }
}
