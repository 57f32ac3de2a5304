//! What an operator can set: per drive, and per tenant.

use core::num::{NonZeroU16, NonZeroU32, NonZeroU64};
use core::ops::RangeInclusive;

use gimbal_base::Span;

const KIB: u32 = 1 << 10;
const MIB: u64 = 1 << 20;

/// Which scheduler orders a drive's IOs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scheduler {
    /// First come, first served. Policies have no effect.
    Off,
    /// The Gimbal paper's pipeline, with the constants of [`PaperConstants`].
    Paper,
    /// The pipeline with everything about the drive learned from the tenants' own IO.
    #[default]
    Adaptive,
}

/// How one drive is scheduled.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// The scheduler.
    pub scheduler: Scheduler,
    /// Used by [`Scheduler::Paper`] alone.
    pub paper: PaperConstants,
}

/// The sizes that a switch is built for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// One more than the highest [`TenantId`](crate::TenantId).
    pub tenants: u16,
    /// One more than the highest [`IoId`](crate::IoId).
    pub ios: u32,
    /// The most IOs that are ever at the drive together.
    pub drive_depth: u16,
}

/// How a tenant's IOs are ordered beside those of others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Class {
    /// Waits for its turn.
    #[default]
    Ordinary,
    /// Goes first while it uses less than its share. Only [`Scheduler::Adaptive`] honours it.
    LatencySensitive,
}

/// What a tenant is entitled to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// Its share of a busy drive, relative to the other busy tenants.
    pub weight: NonZeroU16,
    /// Its class.
    pub class: Class,
    /// A cap on its commands, even when the drive is idle.
    pub max_iops: Option<NonZeroU32>,
    /// A cap on the bytes that it reads and writes, even when the drive is idle.
    pub max_bytes_per_sec: Option<NonZeroU64>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            weight: NonZeroU16::MIN,
            class: Class::Ordinary,
            max_iops: None,
            max_bytes_per_sec: None,
        }
    }
}

/// The constants of [`Scheduler::Paper`]. The defaults are its authors', for a Samsung DCT983.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PaperConstants {
    /// Below this latency the drive is under-used (Thresh_min).
    pub min_threshold: Span,
    /// Above this latency the drive is overloaded (Thresh_max).
    pub max_threshold: Span,
    /// Each latency moves the average by one part in two to this power (alpha_D).
    pub latency_shift: u8,
    /// Each latency moves the threshold by one part in two to this power (alpha_T).
    pub threshold_shift: u8,
    /// How many times faster the rate grows on an under-used drive (beta).
    pub beta: u16,
    /// How many read bytes a written byte displaces at worst, and at the start.
    pub worst_write_cost: u16,
    /// How often the write cost is revised.
    pub write_cost_period: Span,
    /// The size of a virtual slot, and the round robin's quantum.
    pub slot_bytes: u32,
    /// The virtual slots that busy tenants share.
    pub slots: u16,
    /// The size of each of the two token buckets.
    pub bucket_bytes: u32,
    /// The lowest target rate.
    pub min_bytes_per_sec: u64,
    /// The target rate at the start, if that lies between the lowest and the highest.
    pub start_bytes_per_sec: u64,
    /// The highest target rate.
    pub max_bytes_per_sec: u64,
}

impl Default for PaperConstants {
    fn default() -> Self {
        Self {
            min_threshold: Span::from_micros(250),
            max_threshold: Span::from_micros(1500),
            latency_shift: 1,
            threshold_shift: 4,
            beta: 8,
            worst_write_cost: 9,
            write_cost_period: Span::from_millis(100),
            slot_bytes: 128 * KIB,
            slots: 8,
            bucket_bytes: 256 * KIB,
            min_bytes_per_sec: 50 * MIB,
            start_bytes_per_sec: 1000 * MIB,
            max_bytes_per_sec: 4096 * MIB,
        }
    }
}

/// A field of [`PaperConstants`] that is out of range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field} must be {expected}")]
pub struct BadConstant {
    /// The field's name.
    pub field: &'static str,
    /// What it may be.
    pub expected: &'static str,
}

impl PaperConstants {
    /// Checks that the constants make sense together.
    ///
    /// # Errors
    /// The first field that is out of range.
    pub fn check(&self) -> Result<(), BadConstant> {
        let within = |field, value: u64, range: RangeInclusive<u64>, expected| {
            range.contains(&value).then_some(()).ok_or(BadConstant { field, expected })
        };
        let (least, most) = (self.min_threshold.micros(), self.max_threshold.micros());
        within("min_threshold", least, 1..=1_000_000, "from 1 us to 1 s")?;
        within("max_threshold", most, least..=1_000_000, "from min_threshold to 1 s")?;
        within("latency_shift", self.latency_shift.into(), 0..=16, "at most 16")?;
        within("threshold_shift", self.threshold_shift.into(), 0..=16, "at most 16")?;
        within("beta", self.beta.into(), 1..=1000, "from 1 to 1000")?;
        within("worst_write_cost", self.worst_write_cost.into(), 1..=100, "from 1 to 100")?;
        let period = self.write_cost_period.millis();
        within("write_cost_period", period, 1..=10_000, "from 1 ms to 10 s")?;
        within("slot_bytes", self.slot_bytes.into(), 4096..=16 * MIB, "from 4 KiB to 16 MiB")?;
        within("slots", self.slots.into(), 1..=1024, "from 1 to 1024")?;
        let bucket = self.bucket_bytes.into();
        within("bucket_bytes", bucket, MIB / 8..=64 * MIB, "from 128 KiB to 64 MiB")?;
        let (floor, top) = (self.min_bytes_per_sec, 64 * 1024 * MIB);
        within("min_bytes_per_sec", floor, MIB..=top, "from 1 MiB/s to 64 GiB/s")?;
        let start = self.start_bytes_per_sec;
        within("start_bytes_per_sec", start, MIB..=top, "from 1 MiB/s to 64 GiB/s")?;
        let ceiling = self.max_bytes_per_sec;
        within("max_bytes_per_sec", ceiling, floor..=top, "from min_bytes_per_sec to 64 GiB/s")
    }
}
