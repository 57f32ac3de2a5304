//! What a seed picks before anything runs: the machine, its users, and the classes of fault.
//!
//! Each class is off in most runs. With all of them on, one fault would hide the next.

use crate::stage::Dice;
use gimbal_auth::{Keys, Secret};
use gimbal_base::Span;
use gimbal_drivers::nic::NicInfo;
use gimbal_wire::Nqn;
use std::fmt::Write;

pub(crate) const OPERATOR: &str = "nqn.2027-01.example:operator";

#[derive(Clone, Debug)]
pub(crate) struct Scenario {
    pub cores: usize,
    pub memory: usize,
    pub scheduler: &'static str,
    pub card: CardSpec,
    /// One way.
    pub latency: Span,
    pub drives: Vec<DriveSpec>,
    pub tenants: Vec<TenantSpec>,
    pub hosts: Vec<HostSpec>,
    pub faults: Vec<Fault>,
    /// The longest that a well-behaved host without a cap may wait for a command, unless excused.
    pub patience: Span,
    /// Whether a core that goes to sleep is sometimes run again, to see that it has nothing to do.
    pub checks_sleep: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct CardSpec {
    pub info: NicInfo,
    pub queues: usize,
    pub send_slots: usize,
    /// Whether the port picks the queue. Otherwise the host's port does.
    pub steers: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct DriveSpec {
    pub mebibytes: u64,
    pub block_shift: u8,
    pub depth: u16,
    pub max_transfer: u32,
    pub volatile_cache: bool,
    /// Whether it has Write Zeroes and Dataset Management.
    pub erases: bool,
    /// The usual most microseconds that a command takes.
    pub micros: u64,
    pub labelled: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct TenantSpec {
    pub drive: usize,
    /// Lines for its table in the configuration.
    pub policy: String,
    pub has_secret: bool,
    /// What its hosts get up to. With nothing, it is well-behaved.
    pub mischief: Vec<Mischief>,
}

/// One controller's worth of a host. Two with the same `name` are one host with two controllers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HostSpec {
    pub name: usize,
    pub tenant: usize,
    pub queues: u16,
    pub depth: usize,
    /// The most commands in a burst.
    pub burst: u64,
    /// The most bytes in a command.
    pub largest: u64,
    pub digests: u8,
    pub kato_ms: u32,
    pub in_capsule: u32,
    pub window: usize,
    /// Whether it sometimes waits between commands.
    pub dawdles: bool,
}

/// Something that befalls the network, a drive or the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Loss,
    Reordering,
    Duplication,
    Storm,
    RingStall,
    LinkFlap,
    MediaErrors,
    Slowness,
    Hang,
    Fatal,
    Removal,
    PowerCut,
    Deletion,
}

/// Something that a host does wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mischief {
    Leave,
    Detour,
    Vanish,
    Reset,
    StopReading,
    WithholdData,
    Loiter,
    Garble,
    BadCommands,
}

const FAULTS: [Fault; 13] = {
    use Fault::*;
    [
        Loss,
        Reordering,
        Duplication,
        Storm,
        RingStall,
        LinkFlap,
        MediaErrors,
        Slowness,
        Hang,
        Fatal,
        Removal,
        PowerCut,
        Deletion,
    ]
};

const MISCHIEF: [Mischief; 9] = {
    use Mischief::*;
    [Leave, Detour, Vanish, Reset, StopReading, WithholdData, Loiter, Garble, BadCommands]
};

impl Scenario {
    pub fn draw(dice: &Dice) -> Self {
        let drives: Vec<_> = (0..dice.pick(&[1, 1, 2, 3])).map(|_| DriveSpec::draw(dice)).collect();
        let cores = dice.pick(&[1, 1, 2, 3, 4]).min(drives.len() + 1);
        let (one_fault_in, one_mischief_in) = (dice.pick(&[2, 4, 8]), dice.pick(&[2, 4]));
        let mut scenario = Self {
            cores,
            memory: (12 + drives.len() * dice.pick(&[6, 12, 24, 24, 200 / drives.len()])) << 20,
            scheduler: dice.pick(&["adaptive", "adaptive", "paper", "off"]),
            card: CardSpec::draw(dice, cores),
            latency: dice.micros(5..300),
            drives,
            tenants: Vec::new(),
            hosts: Vec::new(),
            faults: FAULTS.into_iter().filter(|_| dice.one_in(one_fault_in)).collect(),
            patience: Span::from_secs(4),
            checks_sleep: !dice.one_in(4),
        };
        if dice.one_in(8) {
            return scenario.at_depth_one(dice);
        }
        for tenant in 0..dice.within(1..=4) {
            let policy = match dice.within(0..8) {
                0 => format!("weight = {}\n", dice.scaled(2..100)),
                1 => format!("max_iops = {}\n", dice.scaled(50..5000)),
                2 => format!("max_bandwidth = {}\n", dice.scaled(4 << 20..64 << 20)),
                3 => "class = \"latency\"\n".into(),
                _ => String::new(),
            };
            let is_rogue = !dice.one_in(3);
            let chosen = |_: &Mischief| is_rogue && dice.one_in(one_mischief_in);
            scenario.tenants.push(TenantSpec {
                drive: dice.within(0..scenario.drives.len()),
                policy,
                has_secret: dice.one_in(8),
                mischief: MISCHIEF.into_iter().filter(chosen).collect(),
            });
            let name = scenario.hosts.len();
            for name in [name, name + dice.pick(&[0, 0, 1])].into_iter().take(dice.pick(&[1, 1, 2]))
            {
                let host = HostSpec::draw(dice, name, tenant);
                // Only so many small commands use up a tenant's small buffers.
                let flood = HostSpec {
                    depth: 160,
                    burst: 250,
                    largest: 1024,
                    in_capsule: 8192,
                    dawdles: false,
                    ..host
                };
                scenario.hosts.push(if dice.one_in(6) { flood } else { host });
            }
        }
        scenario
    }

    /// One host and one command at a time, so that no other traffic covers for a stall. Without
    /// loss, any wait for a timer shows.
    fn at_depth_one(mut self, dice: &Dice) -> Self {
        let host = HostSpec { depth: 1, burst: 100, dawdles: true, ..HostSpec::draw(dice, 0, 0) };
        (self.tenants, self.hosts) = (vec![TenantSpec::default()], vec![host]);
        self.drives.iter_mut().for_each(|drive| drive.micros = drive.micros.min(1000));
        match dice.one_in(3) {
            true => Self { faults: vec![Fault::Loss], patience: Span::from_millis(900), ..self },
            false => Self { faults: Vec::new(), patience: Span::from_millis(30), ..self },
        }
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }

    /// The boot file.
    pub fn config(&self) -> String {
        let secret = keys().host.expose();
        let mut text = format!(
            "allow_any_host = true\nscheduler = \"{}\"\n[network]\naddress = \"10.0.0.1/8\"\n\
             [auth]\ngroup = \"null\"\n[admin]\nhosts = [\"{OPERATOR}\"]\nsecret = \"{secret}\"\n",
            self.scheduler
        );
        for (number, tenant) in self.tenants.iter().enumerate() {
            let own = self.hosts.iter().filter(|host| host.tenant == number);
            let mut hosts: Vec<_> = own.map(|host| host.nqn().to_string()).collect();
            hosts.dedup();
            write!(text, "[[tenant]]\nname = \"t{number}\"\nhosts = {hosts:?}\n{}", tenant.policy)
                .expect("a string has room");
            if tenant.has_secret {
                text += &format!("secret = \"{secret}\"\n");
            }
        }
        text
    }
}

/// Everybody's secret.
pub(crate) fn keys() -> Keys {
    Keys { host: Secret::generate(*b"the secret of every simulated ho"), controller: None }
}

impl CardSpec {
    fn draw(dice: &Dice, cores: usize) -> Self {
        let (mtu, checksums) = (dice.pick(&[1500, 1500, 9000]), !dice.one_in(4));
        let large = || (checksums && dice.one_in(2)).then_some(65_549);
        let info = NicInfo {
            mac: [2; 6],
            mtu,
            checksums,
            segments_up_to: large(),
            receives_up_to: large().unwrap_or(14 + u32::from(mtu)),
            receive_slots: dice.pick(&[32, 256, 256]),
        };
        let (queues, send_slots) = (dice.within(1..=cores), dice.pick(&[2, 8, 256]));
        Self { info, queues, send_slots, steers: dice.one_in(2) }
    }
}

impl DriveSpec {
    pub fn draw(dice: &Dice) -> Self {
        Self {
            mebibytes: 12,
            block_shift: dice.pick(&[9, 9, 12]),
            depth: dice.pick(&[2, 16, 255, 1023]),
            max_transfer: dice.pick(&[16 << 10, 128 << 10, 128 << 10]),
            volatile_cache: !dice.one_in(5),
            erases: !dice.one_in(8),
            micros: dice.pick(&[30, 300, 300, 5000]),
            labelled: dice.one_in(2),
        }
    }
}

impl HostSpec {
    pub fn draw(dice: &Dice, name: usize, tenant: usize) -> Self {
        Self {
            name,
            tenant,
            queues: dice.within(1..=3),
            depth: dice.pick(&[1, 4, 16, 64]),
            burst: dice.pick(&[8, 32, 96]),
            largest: dice.pick(&[4 << 10, 8 << 10, 32 << 10, 128 << 10]),
            digests: dice.pick(&[0, 0, 1, 2, 3, 3]),
            kato_ms: dice.pick(&[5000, 5000, 5000, 5000, 5000, 5000, 20_000, 0]),
            in_capsule: dice.pick(&[0, 4096, 8192, 8192]),
            window: dice.pick(&[16 << 10, 64 << 10, 1 << 20]),
            dawdles: dice.one_in(8),
        }
    }

    pub fn nqn(&self) -> Nqn {
        format!("nqn.2027-01.example:host{}", self.name).parse().expect("the name is valid")
    }
}
