//! The drives on offer.

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;

use gimbal_base::Span;

use crate::Drive;
use crate::capped::{Capped, Caps};
use crate::flash::{Flash, Parts};
use crate::ftl::Ftl;

const DCT983: Parts = Parts {
    channels: 8,
    dies: 32,
    page_sectors: 8,
    spare: 0.10,
    buffer_sectors: 2048,
    command: Span::from_nanos(2500),
    firmware: Span::from_micros(6),
    sense: Span::from_micros(52),
    program: Span::from_micros(930),
    erase: Span::from_micros(150),
    suspend_after: Span::from_micros(750),
    channel_sector: Span::from_nanos(5120),
    link_sector: Span::from_nanos(1280),
};

const QLC: Parts = Parts {
    channels: 4,
    dies: 16,
    page_sectors: 16,
    spare: 0.09,
    buffer_sectors: 2048,
    command: Span::from_micros(5),
    firmware: Span::from_micros(15),
    sense: Span::from_micros(140),
    program: Span::from_micros(3000),
    erase: Span::from_micros(400),
    suspend_after: Span::from_micros(1000),
    channel_sector: Span::from_nanos(7680),
    link_sector: Span::from_nanos(2560),
};

const FAST: Parts = Parts {
    channels: 16,
    dies: 32,
    page_sectors: 4,
    spare: 0.22,
    buffer_sectors: 1024,
    command: Span::from_nanos(1250),
    firmware: Span::from_micros(4),
    sense: Span::from_micros(8),
    program: Span::from_micros(180),
    erase: Span::from_micros(100),
    suspend_after: Span::from_micros(100),
    channel_sector: Span::from_nanos(3400),
    link_sector: Span::from_nanos(640),
};

const CLOUD: Caps = Caps {
    iops: 3000,
    bytes_per_sec: 125 << 20,
    burst: Span::from_millis(20),
    latency: Span::from_micros(500),
    jitter: Span::from_micros(150),
};

const THROTTLE: Caps = Caps {
    iops: 600,
    bytes_per_sec: u64::MAX,
    burst: Span::from_millis(100),
    latency: Span::from_micros(200),
    jitter: Span::from_micros(20),
};

/// A kind of drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Model {
    /// TLC flash, calibrated to the Gimbal paper's Samsung DCT983.
    Dct983,
    /// Slow flash with few dies and long programs.
    Qlc,
    /// Low-latency flash with much spare space.
    Fast,
    /// A network volume capped at 3,000 IOPS and 125 MiB/s.
    Cloud,
    /// QEMU's `throttling.iops-total=600`.
    Throttle,
}

/// What was written to a flash drive before. Capped volumes ignore it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Condition {
    /// Filled sequentially.
    Clean,
    /// Filled, then overwritten by 4 KiB random writes.
    Fragmented,
}

impl Model {
    /// Every model.
    pub const ALL: [Self; 5] = [Self::Dct983, Self::Qlc, Self::Fast, Self::Cloud, Self::Throttle];

    /// An idle drive of this model. `seed` drives whatever is random in its timing.
    pub fn build(self, condition: Condition, seed: u64) -> Box<dyn Drive> {
        static AGED: [[OnceLock<Ftl>; 2]; 3] = [const { [const { OnceLock::new() }; 2] }; 3];
        let (parts, aged) = match self {
            Self::Dct983 => (DCT983, &AGED[0]),
            Self::Qlc => (QLC, &AGED[1]),
            Self::Fast => (FAST, &AGED[2]),
            Self::Cloud => return Box::new(Capped::new(CLOUD, seed)),
            Self::Throttle => return Box::new(Capped::new(THROTTLE, seed)),
        };
        let ftl = aged[condition as usize].get_or_init(|| {
            let mut ftl = Ftl::filled(parts.dies as u32, parts.page_sectors, parts.spare);
            if condition == Condition::Fragmented {
                ftl.fragment();
            }
            ftl
        });
        Box::new(Flash::new(parts, ftl.clone()))
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Dct983 => "dct983",
            Self::Qlc => "qlc",
            Self::Fast => "fast",
            Self::Cloud => "cloud",
            Self::Throttle => "throttle",
        })
    }
}

/// A name that is not that of a [`Model`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected one of {}", Model::ALL.map(|model| model.to_string()).join(", "))]
pub struct UnknownName;

impl FromStr for Model {
    type Err = UnknownName;

    fn from_str(name: &str) -> Result<Self, UnknownName> {
        Self::ALL.into_iter().find(|model| model.to_string() == name).ok_or(UnknownName)
    }
}
