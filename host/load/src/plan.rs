//! What to run.

use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use gimbal_initiator::{LatencyHint, Namespace, Nqn, Options};

/// The most buffer memory that all workloads together may have in flight.
const MAX_BYTES_IN_FLIGHT: u64 = 1 << 30;
const MAX_IOS_IN_FLIGHT: u64 = 1 << 20;
const MAX_TIME: Duration = Duration::from_secs(365 * 24 * 3600);

/// Why a benchmark did not start. No IO was sent.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A workload writes, and [`Plan::allow_writes`] is off.
    #[error("{0} would write, which destroys the data on its drive")]
    WouldWrite(String),
    /// The plan makes no sense, or does not fit the drive.
    #[error("{0}")]
    Plan(String),
    /// The target could not be reached, or refused.
    #[error("{name} cannot use {address}")]
    Target {
        /// The workload.
        name: String,
        /// Where it connected to.
        address: SocketAddr,
        /// What happened.
        source: gimbal_initiator::Error,
    },
}

/// A whole benchmark.
#[derive(Clone, Debug)]
pub struct Plan {
    /// At least one. Those with the same host and subsystem share one credit.
    pub workloads: Vec<Workload>,
    /// How long to run before measuring.
    pub warm_up: Duration,
    /// How long to measure.
    pub duration: Duration,
    /// Extra connections, as the first workload's host to its subsystem, that carry no IO.
    pub idle_connections: u32,
    /// Whether workloads may write.
    pub allow_writes: bool,
}

/// The order of a workload's offsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// Uniform over the region, in steps of the IO size.
    Random,
    /// Rising, and starting again at the end of the region.
    Sequential,
}

/// One tenant's load.
#[derive(Clone, Debug)]
pub struct Workload {
    /// Its name in reports.
    pub name: String,
    /// Where the subsystem listens.
    pub address: SocketAddr,
    /// The subsystem.
    pub subsystem: Nqn,
    /// The namespace, or the first if none is given.
    pub namespace: Option<u32>,
    /// The host's name, queues, digests and regard for credits.
    pub options: Options,
    /// IOs kept submitted for each queue asked for, whether or not credit lets them be sent.
    pub depth: u16,
    /// Bytes in an IO.
    pub size: u64,
    /// The share of IOs that read, from 0 to 100. The others write.
    pub read_percent: u8,
    /// The order of offsets.
    pub pattern: Pattern,
    /// The first byte of the region that it uses.
    pub offset: u64,
    /// The length of that region, or up to the end if none is given.
    pub span: Option<u64>,
    /// The IOs a second to hold to, or as many as the target takes if none is given.
    pub rate: Option<f64>,
    /// The priority of every IO.
    pub priority: LatencyHint,
}

impl Plan {
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.workloads.is_empty() {
            return Err(Error::Plan("there is no workload".into()));
        }
        if self.duration.is_zero() || self.duration.max(self.warm_up) > MAX_TIME {
            return Err(Error::Plan("the time must be above zero and at most a year".into()));
        }
        let (mut ios, mut bytes) = (0, 0_u64);
        for workload in &self.workloads {
            workload.check()?;
            if workload.read_percent < 100 && !self.allow_writes {
                return Err(Error::WouldWrite(workload.name.clone()));
            }
            ios += workload.in_flight();
            bytes = bytes.saturating_add(workload.in_flight().saturating_mul(workload.size));
        }
        if ios > MAX_IOS_IN_FLIGHT || bytes > MAX_BYTES_IN_FLIGHT {
            return Err(Error::Plan(
                "over 1 GiB or a million IOs would be in flight; lower the size, depth or queues"
                    .into(),
            ));
        }
        Ok(())
    }
}

impl Workload {
    /// Random reads of 4 KiB over the whole first namespace, at depth 32 and full speed.
    pub fn new(name: &str, address: SocketAddr, subsystem: Nqn, host: Nqn) -> Self {
        Self {
            name: name.into(),
            address,
            subsystem,
            namespace: None,
            options: Options::new(host),
            depth: 32,
            size: 4096,
            read_percent: 100,
            pattern: Pattern::Random,
            offset: 0,
            span: None,
            rate: None,
            priority: LatencyHint::None,
        }
    }

    pub(crate) fn in_flight(&self) -> u64 {
        u64::from(self.options.queues) * u64::from(self.depth)
    }

    pub(crate) fn fault(&self, cause: impl std::fmt::Display) -> Error {
        Error::Plan(format!("{}: {cause}", self.name))
    }

    pub(crate) fn unreachable(&self, source: gimbal_initiator::Error) -> Error {
        Error::Target { name: self.name.clone(), address: self.address, source }
    }

    fn check(&self) -> Result<(), Error> {
        if self.in_flight() == 0 || self.size == 0 {
            return Err(self.fault("size, depth and queues must be above zero"));
        }
        if self.read_percent > 100 {
            return Err(self.fault("the share of reads is at most 100%"));
        }
        if self.rate.is_some_and(|rate| !(0.01..=1e9).contains(&rate)) {
            return Err(self.fault("the rate must be from 0.01 to a billion IOs a second"));
        }
        Ok(())
    }

    /// The bytes of `namespace` that it uses, which hold at least one IO.
    pub(crate) fn region(&self, namespace: &Namespace) -> Result<Range<u64>, Error> {
        let block = u64::from(namespace.block_bytes);
        for (name, bytes) in [("size", self.size), ("offset", self.offset)] {
            if !bytes.is_multiple_of(block) {
                return Err(self.fault(format_args!(
                    "the {name}, {bytes} bytes, is not a multiple of the drive's {block}-byte \
                     blocks (4K and 4KiB are 4096 bytes; 4kB is 4000)"
                )));
            }
        }
        let end = self.span.map_or(namespace.bytes, |span| self.offset.saturating_add(span));
        if end > namespace.bytes || end.saturating_sub(self.offset) < self.size {
            return Err(self.fault(format_args!(
                "bytes {} to {end} must hold an IO of {} and lie within the namespace's {}",
                self.offset, self.size, namespace.bytes
            )));
        }
        Ok(self.offset..end)
    }
}
