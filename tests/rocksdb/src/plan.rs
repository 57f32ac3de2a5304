//! What is run.

use std::num::NonZeroU32;
use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};
use gimbal_eval::contender::Contender;
use gimbal_eval::plot::Label;
use gimbal_flash::Model;
use serde::{Deserialize, Serialize};

use crate::mix::Mix;

/// The paper's drive.
pub const MODEL: Model = Model::Dct983;

/// A scheduler on the target, and what `gimbalfs` does with its credits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Case {
    Off,
    Paper,
    Adaptive,
    /// Adaptive, with the limiter off
    NoLimiter,
    /// Adaptive, with the balancer off
    NoBalancer,
}

impl Case {
    pub fn contender(self) -> Contender {
        match self {
            Self::Off => Contender::Fifo,
            Self::Paper => Contender::Paper,
            _ => Contender::Adaptive,
        }
    }

    pub fn mount_option(self) -> Option<&'static str> {
        match self {
            Self::NoLimiter => Some("--no-limiter"),
            Self::NoBalancer => Some("--no-balancer"),
            _ => None,
        }
    }

    pub fn label(self) -> Label {
        match self {
            Self::NoLimiter => Label { title: "No limiter", colour: [213, 94, 0] },
            Self::NoBalancer => Label { title: "No balancer", colour: [240, 228, 66] },
            _ => self.contender().into(),
        }
    }
}

/// The databases and their drives.
#[derive(Args, Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[command(next_help_heading = "Set-up")]
pub struct Setup {
    /// RocksDB instances, each a tenant with a volume on every drive
    #[arg(long, default_value_t = 6, value_parser = value_parser!(u8).range(1..=24))]
    pub tenants: u8,
    /// Drives
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u8).range(2..=8))]
    pub drives: u8,
    /// Client threads of each instance
    #[arg(long, default_value_t = 16, value_parser = value_parser!(u8).range(1..=64))]
    pub threads: u8,
    /// Records of each instance
    #[arg(long, default_value_t = 40_000, value_parser = value_parser!(u32).range(1000..=400_000))]
    pub records: u32,
    /// How many times slower than their model the drives run. Raise it if the CPU is the limit
    #[arg(long, default_value = "100")]
    pub slowdown: NonZeroU32,
}

impl Setup {
    /// Room for two copies of a database that has grown threefold, and for the store's own needs.
    pub fn volume_bytes(self) -> u64 {
        let share = u64::from(self.records) * 1024 * 6 / u64::from(self.drives);
        share.next_multiple_of(64 << 20) + (128 << 20)
    }
}

#[derive(Args, Debug)]
pub struct Plan {
    /// YCSB's mixes
    #[arg(long, value_delimiter = ',', ignore_case = true, default_value = "a,b,c,d,f")]
    pub mix: Vec<Mix>,
    /// Cases. The simulator replays the first
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "off,paper,adaptive,no-limiter,no-balancer"
    )]
    pub case: Vec<Case>,
    /// The length of runs, in percent of the usual
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(5..=10_000))]
    pub length: u32,
    #[command(flatten)]
    pub setup: Setup,
}

impl Plan {
    /// The times for which an emulated run warms up, and is measured.
    pub fn times(&self, mix: Mix) -> [Duration; 2] {
        [25, 50].map(|millis| Duration::from_millis(millis) * mix.length() * self.length)
    }
}
