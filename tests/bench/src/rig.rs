//! A booted target, ours or Linux's, on the one machine that both are measured on.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use gimbal_e2e::{Guest, Lan, PATIENCE, Running, Target};
use gimbal_initiator::{Nqn, Options, Subsystem, discover};
use gimbal_qemu::{Backing, Drive, Machine, Network};
use gimbal_wire::tcp::FIRST_IO_PORT;
use tempfile::TempDir;
use xtask::command::{Run, tool};

use crate::monitor::Monitor;
use crate::volume;

const NVMET: &str = include_str!("nvmet.sh");

/// The machine and the image's configuration.
#[derive(Args, Clone, Copy, Debug, PartialEq, Eq)]
#[command(next_help_heading = "Machine")]
pub struct Setup {
    /// Cores, with a drive for each
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u8).range(1..=8))]
    pub cores: u8,
    /// Give the NIC a queue for each core, and RSS
    #[arg(long)]
    pub rss: bool,
    /// The work that the NIC takes on
    #[arg(long, default_value = "all")]
    pub offloads: Offloads,
    /// The largest IP packet
    #[arg(long, default_value_t = 1500, value_parser = value_parser!(u16).range(576..=9600))]
    pub mtu: u16,
    /// Configure `scheduler = "off"`
    #[arg(long)]
    pub no_scheduler: bool,
    /// Serve a volume on each drive, not the whole drive. Only the first tenant has one
    #[arg(long)]
    pub volume: bool,
}

impl Setup {
    pub const STANDARD: Self = Self {
        cores: 1,
        rss: false,
        offloads: Offloads::All,
        mtu: 1500,
        no_scheduler: false,
        volume: false,
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Offloads {
    /// Checksums, cutting what is sent and merging what is received
    All,
    /// Every received frame comes alone, as from the Stingray's NIC
    NoMerging,
    /// The image does it all
    None,
}

impl Offloads {
    /// The virtio features to withhold.
    fn missing(self) -> &'static [&'static str] {
        const FEATURES: [&str; 11] = [
            "guest_tso4",
            "guest_tso6",
            "guest_ecn",
            "guest_ufo",
            "guest_csum",
            "csum",
            "gso",
            "host_tso4",
            "host_tso6",
            "host_ecn",
            "host_ufo",
        ];
        match self {
            Self::All => &[],
            Self::NoMerging => &FEATURES[..4],
            Self::None => &FEATURES,
        }
    }
}

/// What the machine runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Software {
    Gimbal,
    Nvmet,
}

impl fmt::Display for Software {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if *self == Self::Gimbal { "Gimbal" } else { "Linux nvmet" })
    }
}

/// What the machine's clock follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// Real time, for IOPS and latency.
    Wall,
    /// A nanosecond for each instruction. QEMU counts them only then, and runs slower.
    Instructions,
}

pub struct Rig {
    pub software: Software,
    pub monitor: Monitor,
    pub drives: Vec<Subsystem>,
    pub network: Network,
    _running: Running,
    _tap: Tap,
    folder: TempDir,
}

impl Rig {
    pub fn boot(lan: &Lan, software: Software, setup: Setup, clock: Clock) -> Result<Self> {
        eprintln!("booting {software}");
        let folder = tempfile::tempdir()?;
        let socket = folder.path().join("monitor");
        let (tap, network) = Tap::new(lan, setup)?;
        let drive = |index| Drive::new(Backing::Null { bytes: 1 << 30 }, format!("bench{index}"));
        let mut extra_args = qemu_options(setup, clock);
        let path = socket.display().to_string().replace(',', ",,");
        extra_args.extend(["-qmp".into(), format!("unix:{path},server=on,wait=off")]);
        let equip = |machine: Machine| Machine {
            cores: setup.cores,
            memory_mib: 1536,
            drives: (0..setup.cores).map(drive).collect(),
            network: network.clone(),
            extra_args: extra_args.iter().map(Into::into).collect(),
            ..machine
        };

        let address = lan.target_address();
        let running = match software {
            Software::Gimbal => {
                let mut target = Target::new(&config(lan, setup), 0);
                target.machine = equip(target.machine);
                target.serve()
            }
            Software::Nvmet => {
                let mut guest = Guest::boot(&equip(Guest::machine(network.clone())), address);
                guest.run(&format!("address={address} port={FIRST_IO_PORT}\n{NVMET}"));
                guest.running
            }
        };
        if setup.volume {
            volume::create(address, setup.cores, &options(0).host, folder.path())?;
        }
        let drives = discover(SocketAddr::from((address, FIRST_IO_PORT)), &options(0))?;
        ensure!(
            drives.len() == usize::from(setup.cores),
            "{software} offers {} drives",
            drives.len()
        );
        let monitor = Monitor::connect(&socket)?;
        Ok(Self { software, monitor, drives, network, _running: running, _tap: tap, folder })
    }

    /// A path for a file that lasts as long as the machine.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

/// How a tenant connects. Like a stock host, it ignores credits.
pub fn options(tenant: u16) -> Options {
    let host: Nqn = format!("nqn.2027-01.gimbal:bench{tenant}").parse().expect("a valid NQN");
    Options { obey_credits: false, timeout: PATIENCE, ..Options::new(host) }
}

fn config(lan: &Lan, setup: Setup) -> String {
    let scheduler = if setup.no_scheduler { "scheduler = \"off\"\n" } else { "" };
    let admin = if setup.volume { volume::admin_table() } else { String::new() };
    format!("allow_any_host = true\n{scheduler}{}mtu = {}\n{admin}", lan.target_config(), setup.mtu)
}

fn qemu_options(setup: Setup, clock: Clock) -> Vec<String> {
    let mut options = Vec::new();
    if clock == Clock::Instructions {
        options.extend(["-icount".into(), "shift=0".into()]);
    }
    for offload in setup.offloads.missing() {
        options.extend(["-global".into(), format!("virtio-net-device.{offload}=off")]);
    }
    options
}

/// The bridge's only port, so that the bridge takes on its MTU.
struct Tap(String);

impl Tap {
    fn new(lan: &Lan, setup: Setup) -> Result<(Self, Network)> {
        let network = lan.tap(if setup.rss { setup.cores } else { 1 });
        let Network::Tap { name, .. } = &network else { unreachable!("a LAN has only taps") };
        tool("ip").args(["link", "set", name, "mtu", &setup.mtu.to_string()]).run()?;
        // The last machine had the same IP address on another NIC.
        let address = lan.target_address().to_string();
        tool("ip").args(["neighbour", "flush", "to", &address]).run()?;
        Ok((Self(name.clone()), network))
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        // `ip` reports a failure itself.
        _ = tool("ip").args(["link", "delete", &self.0]).run();
    }
}
