//! Counters since the target started. Rates and percentiles come from the difference of two readings.

use alloc::{string::String, vec::Vec};
use gimbal_roster::Histogram;
use serde::{Deserialize, Serialize};

/// One reading.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stats {
    /// Every drive.
    pub drives: Vec<DriveStats>,
    /// Every tenant that a drive knows at present.
    pub tenants: Vec<TenantStats>,
}

/// One drive.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DriveStats {
    /// Its number.
    pub drive: usize,
    /// Its serial number.
    pub serial: String,
    /// The target's time when it and its tenants were read.
    pub nanos: u64,
    /// The connections to its port.
    pub connections: u32,
    /// Its load.
    pub congestion: Congestion,
    /// How many reads a write of the same size displaces, in thousandths.
    pub write_cost_milli: u32,
    /// IOs waiting in the switch.
    pub queued: u32,
    /// IOs at the drive.
    pub in_flight: u32,
    /// What everybody has done.
    pub counters: Counters,
}

/// One tenant on one drive.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TenantStats {
    /// The drive's number.
    pub drive: usize,
    /// The tenant's name, or the NQN of a host that `allow_any_host` admits.
    pub tenant: String,
    /// Its controllers.
    pub controllers: u32,
    /// Its IOs waiting in the switch.
    pub queued: u32,
    /// Its IOs at the drive.
    pub in_flight: u32,
    /// How many IOs it should keep outstanding.
    pub credit: u16,
    /// What it has done.
    pub counters: Counters,
}

/// What latency says of a drive's load.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Congestion {
    /// It has capacity to spare.
    UnderUsed,
    /// It is near its capacity.
    Avoidance,
    /// Latency is above the threshold.
    Congested,
    /// Latency is far above the threshold.
    Overloaded,
}

/// Completed commands.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    /// Reads.
    pub read: Tally,
    /// Writes.
    pub write: Tally,
    /// The rest.
    pub other: Tally,
    /// How many failed.
    pub errors: u64,
}

/// The completed commands of one kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// How many.
    pub commands: u64,
    /// The bytes that they moved.
    pub bytes: u64,
    /// Their time waiting in the target.
    pub queued_nanos: u64,
    /// Their time at the drive.
    pub in_drive_nanos: u64,
    /// The buckets that are not empty, rising: the upper limit in nanoseconds, and the count.
    pub latency: Vec<(u64, u64)>,
}

impl Tally {
    /// What was counted after `earlier`. Counters that have started again count from zero.
    pub fn since(&self, earlier: &Self) -> Self {
        if self.commands < earlier.commands {
            return self.clone();
        }
        let latency = self.latency.iter().filter_map(|&(limit, count)| {
            let before = earlier.latency.iter().find(|bucket| bucket.0 == limit);
            let count = count.saturating_sub(before.map_or(0, |bucket| bucket.1));
            (count > 0).then_some((limit, count))
        });
        Self {
            commands: self.commands - earlier.commands,
            bytes: self.bytes.saturating_sub(earlier.bytes),
            queued_nanos: self.queued_nanos.saturating_sub(earlier.queued_nanos),
            in_drive_nanos: self.in_drive_nanos.saturating_sub(earlier.in_drive_nanos),
            latency: latency.collect(),
        }
    }

    /// The nanoseconds within which this many thousandths of the commands of `tallies` completed.
    /// From 10 us to 30 s it is at most a quarter too high. `None` if there are no commands.
    pub fn quantile(tallies: &[&Self], thousandths: u16) -> Option<u64> {
        let mut buckets: Vec<_> = tallies.iter().flat_map(|tally| &tally.latency).collect();
        buckets.sort_unstable();
        let all: u128 = buckets.iter().map(|bucket| u128::from(bucket.1)).sum();
        let mut seen = 0;
        let reached = buckets.into_iter().find(|bucket| {
            seen += u128::from(bucket.1);
            seen * 1000 >= all * u128::from(thousandths)
        });
        reached.map(|bucket| bucket.0)
    }
}

impl From<&gimbal_roster::Tally> for Tally {
    fn from(tally: &gimbal_roster::Tally) -> Self {
        let buckets = tally.latency.0.iter().enumerate().filter(|(_, count)| **count > 0);
        Self {
            commands: tally.commands(),
            bytes: tally.bytes,
            queued_nanos: tally.queued_nanos,
            in_drive_nanos: tally.in_drive_nanos,
            latency: buckets.map(|(at, &count)| (Histogram::limit(at).nanos(), count)).collect(),
        }
    }
}

impl From<&gimbal_roster::Counters> for Counters {
    fn from(counters: &gimbal_roster::Counters) -> Self {
        let gimbal_roster::Counters { read, write, other, errors } = counters;
        Self { read: read.into(), write: write.into(), other: other.into(), errors: *errors }
    }
}

impl From<gimbal_switch::Congestion> for Congestion {
    fn from(congestion: gimbal_switch::Congestion) -> Self {
        match congestion {
            gimbal_switch::Congestion::UnderUsed => Self::UnderUsed,
            gimbal_switch::Congestion::Avoidance => Self::Avoidance,
            gimbal_switch::Congestion::Congested => Self::Congested,
            gimbal_switch::Congestion::Overloaded => Self::Overloaded,
        }
    }
}
