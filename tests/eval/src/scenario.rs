//! What is simulated: a drive, and who uses it how.

use std::num::{NonZeroU16, NonZeroU32};

use gimbal_base::{Instant, Span};
use gimbal_flash::{Condition, Model};
use gimbal_switch::{Class, Policy};

/// A stream of IOs of one size. As in the paper, only large writes are sequential.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Workload {
    /// The size of each IO.
    pub bytes: u32,
    /// The chance that an IO is a write.
    pub write_percent: u32,
}

impl Workload {
    /// 4 KiB random reads.
    pub const SMALL_READ: Self = Self { bytes: 4 << 10, write_percent: 0 };
    /// 4 KiB random writes.
    pub const SMALL_WRITE: Self = Self { bytes: 4 << 10, write_percent: 100 };
    /// 128 KiB random reads.
    pub const LARGE_READ: Self = Self { bytes: 128 << 10, write_percent: 0 };
    /// 128 KiB sequential writes.
    pub const LARGE_WRITE: Self = Self { bytes: 128 << 10, write_percent: 100 };

    /// Whether its writes are sequential, and few of its IOs fill a queue.
    pub fn is_large(self) -> bool {
        self.bytes >= Self::LARGE_READ.bytes
    }
}

/// Tenants that behave alike.
#[derive(Clone, Debug)]
pub struct Group {
    /// How many there are.
    pub tenants: u16,
    /// What each does.
    pub workload: Workload,
    /// What each does instead from a given time.
    pub flip: Option<(Instant, Workload)>,
    /// The most IOs that each has outstanding.
    pub depth: u16,
    /// The rate of each one's Poisson arrivals. Without it, each IO is replaced as it ends.
    pub arrivals_per_sec: Option<f64>,
    /// What each is entitled to.
    pub policy: Policy,
    /// When they begin.
    pub joins: Instant,
    /// When they stop making IOs.
    pub leaves: Instant,
}

impl Group {
    /// Closed-loop tenants that keep 32 small or 4 large IOs outstanding throughout.
    pub fn new(tenants: u16, workload: Workload) -> Self {
        Self {
            tenants,
            workload,
            flip: None,
            depth: if workload.is_large() { 4 } else { 32 },
            arrivals_per_sec: None,
            policy: Policy::default(),
            joins: Instant::ZERO,
            leaves: Instant::NEVER,
        }
    }

    /// The same at another depth.
    pub fn depth(self, depth: u16) -> Self {
        Self { depth, ..self }
    }

    /// The same in an open loop, over a queue of 128 entries.
    pub fn arriving(self, per_sec: f64) -> Self {
        Self { arrivals_per_sec: Some(per_sec), depth: 128, ..self }
    }

    /// The same with another weight.
    pub fn weight(self, weight: u16) -> Self {
        let weight = NonZeroU16::new(weight).expect("weights are positive");
        Self { policy: Policy { weight, ..self.policy }, ..self }
    }

    /// The same in the latency-sensitive class.
    pub fn sensitive(self) -> Self {
        Self { policy: Policy { class: Class::LatencySensitive, ..self.policy }, ..self }
    }
}

/// One run's set-up.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// The drive.
    pub model: Model,
    /// Its state at the start.
    pub condition: Condition,
    /// Its slowdown, if it is slowed and narrowed as `gimbal-qemu --flash` makes it.
    pub behind_qemu: Option<NonZeroU32>,
    /// Its tenants.
    pub groups: Vec<Group>,
    /// Whether hosts keep within their credits. Stock hosts do not.
    pub obey_credits: bool,
    /// The time before measuring starts.
    pub warm_up: Span,
    /// The time measured.
    pub measured: Span,
    /// The interval of the time series, which includes the warm-up.
    pub sample: Span,
}
