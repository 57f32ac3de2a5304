//! The firmware commands that we use. Every offset into a request or an answer is in this file.

use super::Error;
use super::channel::{Channel, Command, Reply, Request};
use crate::clock::Clock;
use crate::mmio::Registers;
use core::fmt;
use gimbal_base::Span;

macro_rules! commands {
    ($($name:ident = $code:literal, $len:literal, $answer_len:literal;)*) => {$(
        pub(super) const $name: Command =
            Command { name: stringify!($name), code: $code, len: $len, answer_len: $answer_len };
    )*};
}

commands! {
    VER_GET = 0x00, 24, 16;
    FUNC_RESET = 0x11, 24, 8;
    FUNC_QCAPS = 0x15, 24, 76;
    FUNC_QCFG = 0x16, 24, 68;
    FUNC_CFG = 0x17, 88, 8;
    FUNC_DRV_RGTR = 0x1d, 112, 8;
    PORT_PHY_CFG = 0x20, 56, 8;
    PORT_PHY_QCFG = 0x27, 24, 24;
    QUEUE_QPORTCFG = 0x30, 24, 31;
    VNIC_ALLOC = 0x40, 24, 12;
    VNIC_CFG = 0x42, 40, 8;
    VNIC_RSS_CFG = 0x46, 48, 8;
    RING_ALLOC = 0x50, 88, 10;
    RING_CMPL_RING_CFG_AGGINT_PARAMS = 0x53, 40, 8;
    RING_GRP_ALLOC = 0x60, 24, 12;
    VNIC_RSS_COS_LB_CTX_ALLOC = 0x70, 16, 10;
    CFA_L2_FILTER_ALLOC = 0x90, 96, 8;
    CFA_L2_SET_RX_MASK = 0x93, 56, 8;
    STAT_CTX_ALLOC = 0xb0, 32, 12;
    FUNC_RESOURCE_QCAPS = 0x190, 24, 46;
}

const INTERFACE: [u8; 3] = [1, 9, 2];
const READY_WITHIN: Span = Span::from_secs(10);
/// As a function id, the one that asks. As any other id, none.
const NO_ID: u16 = u16::MAX;
/// The bytes of counters that a statistics context writes.
pub(super) const STATISTICS_BYTES: usize = 160;

/// The state of the port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// No frames pass.
    Down,
    /// Frames pass.
    Up {
        /// The speed, in megabits a second.
        megabits: u32,
    },
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Down => f.write_str("down"),
            Self::Up { megabits } => write!(f, "up at {megabits} Mb/s"),
        }
    }
}

pub(super) struct Version {
    pub interface: [u8; 3],
    pub firmware: [u8; 4],
}

/// What firmware says of our function.
pub(super) struct Profile {
    pub port: u16,
    pub mac: Option<[u8; 6]>,
    /// How many queues there are resources for.
    pub queues: u16,
    /// No other host or partition depends on the port's settings.
    pub owns_port: bool,
}

/// A ring for firmware to take on.
pub(super) struct Ring {
    pub address: u64,
    pub slots: u32,
    /// Selects the doorbell and, for a completion ring, the interrupt vector.
    pub number: u16,
}

/// Firmware's ids for what a queue's transmit and receive rings report to.
#[derive(Clone, Copy)]
pub(super) struct Reports {
    pub completions: u16,
    pub statistics: u32,
}

pub(super) fn version_request() -> Request {
    VER_GET.request().set(16, INTERFACE)
}

/// A request about our own function.
pub(super) fn about_us(command: Command) -> Request {
    command.request().set(16, NO_ID)
}

/// The port named in an answer to FUNC_QCAPS.
pub(super) fn port_of(capabilities: &Reply) -> u16 {
    capabilities.get(10)
}

pub(super) fn link_request(port: u16) -> Request {
    PORT_PHY_QCFG.request().set(16, port)
}

/// The smallest of a reply's counts, each given with its offset. None may be zero.
fn fewest(reply: &Reply, counts: &[(&'static str, usize)]) -> Result<u16, Error> {
    counts.iter().try_fold(u16::MAX, |fewest, &(name, offset)| match reply.get(offset) {
        0u16 => Err(Error::NoResource(name)),
        count => Ok(fewest.min(count)),
    })
}

/// The counts of what each queue needs one of, at these offsets.
fn queues(
    reply: &Reply,
    [completion, transmit, receive, groups]: [usize; 4],
) -> Result<u16, Error> {
    let counts = [
        ("completion ring", completion),
        ("transmit ring", transmit),
        ("receive ring", receive),
        ("ring group", groups),
    ];
    fewest(reply, &counts)
}

impl<R: Registers, C: Clock> Channel<'_, R, C> {
    /// Takes the channel's settings from an answer to VER_GET.
    pub fn adopt(&mut self, version: &Reply) {
        const SHORT_SUPPORTED_AND_REQUIRED: u32 = 0x4 | 0x8;
        let short_only = !version.get::<u32>(24) & SHORT_SUPPORTED_AND_REQUIRED == 0;
        self.adjust(
            version.get(118),
            short_only,
            Span::from_millis(version.get::<u16>(122).into()),
        );
    }

    /// Waits until firmware is ready.
    pub fn greet(&mut self) -> Result<Version, Error> {
        const NOT_READY: u8 = 1;
        let clock = self.clock;
        let ready = clock.wait(READY_WITHIN, || match self.ask(version_request()) {
            Ok(reply) if reply.get::<u8>(124) & NOT_READY != 0 => {
                clock.pause(Span::from_millis(100));
                None
            }
            other => Some(other),
        });
        let reply = ready.ok_or(Error::NotReady)??;
        self.adopt(&reply);
        match reply.get::<[u8; 3]>(8) {
            [0, minor, _] => Err(Error::TooOld(0, minor)),
            interface => Ok(Version { interface, firmware: reply.get(12) }),
        }
    }

    /// Frees all that this function holds, and leaves the others alone.
    pub fn reset(&mut self) -> Result<(), Error> {
        const ONLY_ME: u8 = 1;
        self.ask(FUNC_RESET.request().set(22, ONLY_ME)).map(drop)
    }

    /// Announces the driver, and asks for link events.
    pub fn register(&mut self) -> Result<(), Error> {
        const OS_VERSION_AND_EVENTS: u32 = 0x1 | 0x2 | 0x10;
        const OTHER_OS: u16 = 1;
        const LINK_EVENTS: u32 = 1;
        let request = FUNC_DRV_RGTR.request().set(20, OS_VERSION_AND_EVENTS).set(24, OTHER_OS);
        self.ask(request.set(26, INTERFACE).set(72, LINK_EVENTS)).map(drop)
    }

    pub fn profile(&mut self) -> Result<Profile, Error> {
        const MULTI_HOST: u16 = 0x20;
        /// Kinds of partitioning from this one on divide the port.
        const PARTITIONED: u8 = 2;
        const STATISTICS: &str = "statistics context";
        let most = self.ask(about_us(FUNC_QCAPS))?;
        let current = self.ask(about_us(FUNC_QCFG))?;
        // Where firmware has this command, its figures replace the older ones.
        let queues = match self.try_ask(about_us(FUNC_RESOURCE_QCAPS))? {
            Some(most) => queues(&most, [20, 24, 28, 44])?.min(fewest(&most, &[(STATISTICS, 40)])?),
            None => queues(&most, [24, 26, 28, 72])?.min(fewest(&most, &[(STATISTICS, 38)])?),
        };
        let is_unicast = |mac: &[u8; 6]| *mac != [0; 6] && mac[0] & 1 == 0;
        Ok(Profile {
            port: port_of(&most),
            mac: [current.get(16), most.get(16)].into_iter().find(is_unicast),
            queues,
            owns_port: current.get::<u16>(14) & MULTI_HOST == 0
                && current.get::<u8>(42) < PARTITIONED,
        })
    }

    /// The port's class of service for ordinary traffic.
    pub fn service_class(&mut self, port: u16, version: &Version) -> Result<u8, Error> {
        const LOSSY: u8 = 0;
        let has_profiles = version.interface >= [1, 9, 1];
        let reply = self.ask(QUEUE_QPORTCFG.request().set(20, port).set(22, has_profiles))?;
        let classes = reply.get::<[[u8; 2]; 8]>(15);
        let mut valid = classes.iter().take(reply.get::<u8>(8).into());
        Ok(valid.find(|[_, profile]| has_profiles && *profile == LOSSY).unwrap_or(&classes[0])[0])
    }

    /// Asks for the resources of `count` queues, and returns how many were granted.
    pub fn reserve(&mut self, count: u16, mtu: u16, mru: u16) -> Result<u16, Error> {
        const ALL_BELOW: u32 = 0x1ff | 0x8_0000;
        // RSS contexts; completion, transmit and receive rings; filters; VNICs; statistics; groups.
        let counts = [1, count, count, count, 1, 1, count, count];
        self.ask(about_us(FUNC_CFG).set(24, ALL_BELOW).set(28, [mtu, mru]).set(32, counts))?;
        Ok(queues(&self.ask(about_us(FUNC_QCFG))?, [26, 28, 30, 64])?.min(count))
    }

    /// Makes a completion ring, and the statistics context that rings cannot go without.
    pub fn completion_ring(&mut self, ring: &Ring, counters: u64) -> Result<Reports, Error> {
        const KIND: u8 = 0;
        // Some firmware crashes on the polled mode, so a polled ring is one that stays masked.
        const MSIX: u8 = 2;
        let statistics = self.ask(STAT_CTX_ALLOC.request().set(16, counters))?.get(8);
        let completions = self.ask(ring_request(KIND, ring).set(76, MSIX))?.get(8);
        Ok(Reports { completions, statistics })
    }

    /// Has completions written, and a sleeping core woken, within about a microsecond. A busy core
    /// keeps its interrupt masked, so there is nothing to gain by waiting for more.
    pub fn hasten(&mut self, reports: Reports) -> Result<(), Error> {
        /// In ticks of 80 ns.
        const MICROSECOND: u16 = 12;
        const PER_WRITE: u16 = 16;
        const ALL_BELOW: u16 = 0x3f;
        let request = RING_CMPL_RING_CFG_AGGINT_PARAMS.request().set(16, reports.completions);
        let writes = [PER_WRITE, PER_WRITE, MICROSECOND, MICROSECOND];
        // The least and most delay, and the completions that end it.
        let interrupts = [MICROSECOND / 2, MICROSECOND, 1];
        self.try_ask(request.set(20, writes).set(28, interrupts).set(34, ALL_BELOW)).map(drop)
    }

    pub fn send_events_to(&mut self, reports: Reports) -> Result<(), Error> {
        const EVENT_RING: u32 = 0x4000;
        self.ask(about_us(FUNC_CFG).set(24, EVENT_RING).set(80, reports.completions)).map(drop)
    }

    pub fn transmit_ring(&mut self, ring: &Ring, reports: Reports, class: u8) -> Result<(), Error> {
        const KIND: u8 = 1;
        self.ask(reporting(ring_request(KIND, ring), reports).set(48, u16::from(class))).map(drop)
    }

    /// Makes a receive ring, and returns the id of its group. It has no aggregation ring, so each
    /// frame goes whole into one buffer.
    pub fn receive_ring(&mut self, ring: &Ring, reports: Reports) -> Result<u16, Error> {
        const KIND: u8 = 2;
        let ring = self.ask(reporting(ring_request(KIND, ring), reports))?.get(8);
        let members = [reports.completions, ring, NO_ID, reports.statistics as u16];
        Ok(self.ask(RING_GRP_ALLOC.request().set(16, members))?.get(8))
    }

    /// A context for receive-side scaling, if there is one to be had.
    pub fn scaling_context(&mut self) -> Result<Option<u16>, Error> {
        Ok(self.try_ask(VNIC_RSS_COS_LB_CTX_ALLOC.request())?.map(|reply| reply.get(8)))
    }

    /// Makes the function's default virtual NIC. Frames that are not steered go to `group`.
    pub fn vnic(&mut self, group: u16, scaling: Option<u16>, mru: u16) -> Result<u16, Error> {
        const DEFAULT: u32 = 1;
        const GROUP_AND_MRU: u32 = 0x1 | 0x10;
        const SCALING: u32 = 0x2;
        let vnic = self.ask(VNIC_ALLOC.request().set(16, DEFAULT))?.get(8);
        let enables = GROUP_AND_MRU | scaling.map_or(0, |_| SCALING);
        let settings = [vnic, group, scaling.unwrap_or(NO_ID), NO_ID, NO_ID, mru];
        self.ask(VNIC_CFG.request().set(16, [DEFAULT, enables]).set(24, settings))?;
        Ok(vnic)
    }

    /// Gives a context its table of groups and its key. Returns whether firmware took them.
    pub fn steer(&mut self, context: u16, table: u64, key: u64) -> Result<bool, Error> {
        const IPV4_AND_TCP: u32 = 0x1 | 0x2;
        let request = VNIC_RSS_CFG.request().set(16, IPV4_AND_TCP).set(24, [table, key]);
        Ok(self.try_ask(request.set(40, context))?.is_some())
    }

    /// Lets in broadcasts and frames for `mac`.
    pub fn listen(&mut self, vnic: u16, mac: [u8; 6]) -> Result<(), Error> {
        const RECEIVE_OUTERMOST: u32 = 0x1 | 0x8;
        const ADDRESS_MASK_AND_VNIC: u32 = 0x1 | 0x2 | 0x8000;
        const BROADCAST: u32 = 0x8;
        let filter =
            CFA_L2_FILTER_ALLOC.request().set(16, [RECEIVE_OUTERMOST, ADDRESS_MASK_AND_VNIC]);
        self.ask(filter.set(24, mac).set(32, [u8::MAX; 6]).set(78, vnic))?;
        self.ask(CFA_L2_SET_RX_MASK.request().set(16, [vnic.into(), BROADCAST])).map(drop)
    }

    /// The link's state. One that is down is restarted with the settings that it has, if the port
    /// is ours: an earlier driver may have forced it down.
    pub fn raise_link(&mut self, profile: &Profile) -> Result<Link, Error> {
        const UP: u8 = 2;
        const RESET: u32 = 0x1;
        const FORCE: u32 = 0x4;
        const MODE_AND_SPEEDS: u32 = 0x1 | 0x10;
        const NEGOTIATE_SPEEDS: u8 = 4;
        let phy = self.ask(link_request(profile.port))?;
        if phy.get::<u8>(8) == UP {
            return Ok(Link::Up { megabits: 100 * u32::from(phy.get::<u16>(10)) });
        }
        if profile.owns_port {
            let request = PORT_PHY_CFG.request().set(24, profile.port);
            let (negotiates, forced) = (phy.get::<u8>(18) != 0, phy.get::<u16>(16));
            let (advertised, supported) = (phy.get::<u16>(22), phy.get::<u16>(14));
            self.try_ask(if negotiates || forced == 0 {
                let speeds = if advertised == 0 { supported } else { advertised };
                request.set(16, [RESET, MODE_AND_SPEEDS]).set(28, NEGOTIATE_SPEEDS).set(34, speeds)
            } else {
                request.set(16, RESET | FORCE).set(26, forced)
            })?;
        }
        Ok(Link::Down)
    }
}

/// With no page table, the address is that of the ring itself.
fn ring_request(kind: u8, ring: &Ring) -> Request {
    RING_ALLOC
        .request()
        .set(20, kind)
        .set(24, ring.address)
        .set(40, ring.slots)
        .set(44, ring.number)
}

fn reporting(ring: Request, reports: Reports) -> Request {
    const HAS_STATISTICS: u32 = 0x8;
    ring.set(16, HAS_STATISTICS).set(46, reports.completions).set(64, reports.statistics)
}
