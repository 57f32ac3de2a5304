//! A workload on the command line. The flags of `bench` and the keys of `--tenant` are one list.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Result, anyhow, bail, ensure};
use clap::{Args, CommandFactory, Parser, ValueEnum, value_parser};
use gimbal_cli::Refusal;
use gimbal_config::units;
use gimbal_initiator::{LatencyHint, Options};
use gimbal_load::{Pattern, Workload};
use gimbal_wire::Nqn;

use crate::target::{self, Drive};

/// What a tenant does. Anything left out falls to the flags, and then to the default.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Workload (each is also a key of --tenant)")]
pub struct Settings {
    /// A drive's number (it listens on 4420 + N) or NQN [default: the first, if only reading]
    #[arg(long, value_name = "N|NQN")]
    drive: Option<Drive>,
    /// The drive's TCP port, if not the one discovered. With an NQN for --drive, skips discovery
    #[arg(long)]
    port: Option<u16>,
    /// The namespace's id [default: the first, if only reading]
    #[arg(long, value_name = "ID")]
    namespace: Option<u32>,
    /// read, write, or the share of reads in a mix, such as 70% [default: read]
    #[arg(long, value_name = "read|write|N%", value_parser = read_percent)]
    rw: Option<u8>,
    /// The order of offsets [default: random]
    #[arg(long)]
    pattern: Option<Order>,
    /// Bytes in an IO [default: 4KiB]
    #[arg(long, value_parser = units::size)]
    size: Option<u64>,
    /// IOs outstanding for each queue [default: 32]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    depth: Option<u16>,
    /// IO queues, each a TCP connection [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    queues: Option<u16>,
    /// Hold to this many IOs a second
    #[arg(long, value_name = "N", value_parser = units::count)]
    iops: Option<u64>,
    /// Hold to this many bytes a second
    #[arg(long, value_name = "SIZE", value_parser = units::bandwidth)]
    bandwidth: Option<u64>,
    /// Where the region used starts [default: 0]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    offset: Option<u64>,
    /// The length of the region used [default: to the end]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    span: Option<u64>,
    /// The priority among the same host's IOs [default: untagged]
    #[arg(long)]
    priority: Option<Priority>,
    /// CRC32C digests [default: none]
    #[arg(long)]
    digests: Option<Digests>,
    /// Whether to keep within the target's credit; stock hosts ignore it [default: obey]
    #[arg(long)]
    credits: Option<Credits>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Order {
    Random,
    Sequential,
}

#[derive(Clone, Copy, ValueEnum)]
enum Priority {
    High,
    Normal,
    Low,
}

#[derive(Clone, Copy, ValueEnum)]
enum Digests {
    None,
    Header,
    Data,
    Both,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Credits {
    Obey,
    Ignore,
}

fn read_percent(text: &str) -> Result<u8> {
    match (text, text.strip_suffix('%').and_then(|number| number.trim().parse().ok())) {
        ("read", _) => Ok(100),
        ("write", _) => Ok(0),
        (_, Some(percent @ 0..=100)) => Ok(percent),
        _ => bail!("use read, write, or the share of reads, such as 70%"),
    }
}

/// The value of `--tenant`: `key=value` pairs with commas between them.
#[derive(Parser, Clone, Default)]
#[command(no_binary_name = true, disable_help_flag = true)]
pub struct Tenant {
    #[arg(long)]
    pub name: Option<String>,
    #[arg(long)]
    pub hostnqn: Option<Nqn>,
    #[arg(long)]
    pub secret_file: Option<PathBuf>,
    #[arg(long, conflicts_with = "secret_file")]
    pub secret_env: Option<String>,
    #[command(flatten)]
    pub settings: Settings,
}

impl FromStr for Tenant {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let command = Self::command();
        let keys: Vec<_> = command.get_arguments().filter_map(|arg| arg.get_long()).collect();
        let flag = |pair: &str| match pair.split_once('=') {
            Some((key, value)) if keys.contains(&key.trim()) => {
                Ok(format!("--{}={}", key.trim(), value.trim()))
            }
            _ => bail!("{pair:?} is not KEY=VALUE with one of the keys {}", keys.join(", ")),
        };
        let flags = text.split(',').map(flag).collect::<Result<Vec<_>>>()?;
        let tenant = Self::try_parse_from(flags).map_err(|error| {
            let message = error.to_string();
            anyhow!("{}", message.trim_start_matches("error: ").split("\n\n").next().unwrap_or(""))
        })?;
        let is_word = |name: &str| {
            !name.is_empty() && !name.contains(|c: char| c.is_control() || c.is_whitespace())
        };
        ensure!(tenant.name.as_deref().is_none_or(is_word), "a name is one printable word");
        Ok(tenant)
    }
}

impl Settings {
    pub fn or(self, base: &Self) -> Self {
        Self {
            drive: self.drive.or(base.drive.clone()),
            port: self.port.or(base.port),
            namespace: self.namespace.or(base.namespace),
            rw: self.rw.or(base.rw),
            pattern: self.pattern.or(base.pattern),
            size: self.size.or(base.size),
            depth: self.depth.or(base.depth),
            queues: self.queues.or(base.queues),
            iops: self.iops.or(base.iops),
            bandwidth: self.bandwidth.or(base.bandwidth),
            offset: self.offset.or(base.offset),
            span: self.span.or(base.span),
            priority: self.priority.or(base.priority),
            digests: self.digests.or(base.digests),
            credits: self.credits.or(base.credits),
        }
    }

    pub fn writes(&self) -> bool {
        self.rw.is_some_and(|reads| reads < 100)
    }

    /// Finds the drive through the discovery service at `target`, and fills in the defaults.
    pub fn workload(
        &self,
        name: &str,
        target: SocketAddr,
        mut options: Options,
    ) -> Result<Workload> {
        let (subsystem, port) = self.locate(name, target, &options)?;
        // Always the host that the user named: a target behind NAT lists an address of no use
        // here, and no target should be able to aim this load at another machine.
        let mut address = target;
        address.set_port(port);
        let default = Workload::new(name, address, subsystem, options.host.clone());

        options.queues = self.queues.unwrap_or(options.queues);
        options.header_digest = matches!(self.digests, Some(Digests::Header | Digests::Both));
        options.data_digest = matches!(self.digests, Some(Digests::Data | Digests::Both));
        options.obey_credits = self.credits != Some(Credits::Ignore);
        let size = self.size.unwrap_or(default.size);
        let rates = [self.iops.map(|n| n as f64), self.bandwidth.map(|n| n as f64 / size as f64)];
        Ok(Workload {
            namespace: self.namespace,
            options,
            depth: self.depth.unwrap_or(default.depth),
            size,
            read_percent: self.rw.unwrap_or(default.read_percent),
            pattern: match self.pattern {
                Some(Order::Random) | None => Pattern::Random,
                Some(Order::Sequential) => Pattern::Sequential,
            },
            offset: self.offset.unwrap_or(default.offset),
            span: self.span,
            rate: rates.into_iter().flatten().reduce(f64::min),
            priority: match self.priority {
                None => LatencyHint::None,
                Some(Priority::High) => LatencyHint::Low,
                Some(Priority::Normal) => LatencyHint::Normal,
                Some(Priority::Low) => LatencyHint::Idle,
            },
            ..default
        })
    }

    fn locate(&self, name: &str, target: SocketAddr, options: &Options) -> Result<(Nqn, u16)> {
        if let (Some(Drive::Name(nqn)), Some(port)) = (&self.drive, self.port) {
            return Ok((Nqn::clone(nqn), port));
        }
        let offered = target::discover(target, options)?;
        if offered.is_empty() {
            bail!(Refusal::Unreachable(gimbal_cli::offers_nothing(&options.host)));
        }
        let mut matching = offered.iter().filter(|s| self.drive.as_ref().is_none_or(|d| d.is(s)));
        let may_guess = self.drive.is_none() && !self.writes();
        let problem = match matching.next() {
            None => "no such drive is offered",
            Some(first) if may_guess || matching.all(|other| other.nqn == first.nqn) => {
                return Ok((first.nqn.clone(), self.port.unwrap_or(first.address.port())));
            }
            Some(_) => "say with --drive which one is meant",
        };
        let listing = target::listing(&offered);
        bail!(Refusal::Usage(format!("{name}: {problem}. The target has:\n{}", listing.trim_end())))
    }
}
