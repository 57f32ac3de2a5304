//! What the data path counts. Sums wrap, which readers of counters take for a restart.

use alloc::vec::Vec;
use core::ops::AddAssign;
use gimbal_base::Span;
use gimbal_switch::{Snapshot, TenantSnapshot};
use gimbal_wire::Nqn;
use uuid::Uuid;

/// Log2 of the nanoseconds at which the first and the last octave of a histogram start and end.
const FIRST_OCTAVE: u32 = 13;
const END_OCTAVE: u32 = 35;

/// Counts of latencies, in four buckets of equal width to each power of two of nanoseconds. The
/// first bucket holds all that is below 10.24 us, and the last all from 30.06 s.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Histogram(pub [u64; Histogram::BUCKETS]);

impl Histogram {
    /// The number of buckets.
    pub const BUCKETS: usize = 4 * (END_OCTAVE - FIRST_OCTAVE) as usize;

    /// The latency that all in this bucket are below, unless it is the last.
    pub const fn limit(bucket: usize) -> Span {
        Span::from_nanos((5 + bucket as u64 % 4) << (FIRST_OCTAVE as usize - 2 + bucket / 4))
    }

    #[inline]
    fn record(&mut self, nanos: u64) {
        let nanos = nanos.max(1 << FIRST_OCTAVE);
        let octave = nanos.ilog2();
        // The three leading bits make 4 to 7.
        let bucket = 4 * (octave - FIRST_OCTAVE) as usize + (nanos >> (octave - 2)) as usize - 4;
        add(&mut self.0[bucket.min(Self::BUCKETS - 1)], 1);
    }
}

impl Default for Histogram {
    fn default() -> Self {
        Self([0; Self::BUCKETS])
    }
}

/// The completed commands of one kind.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// The bytes that they moved.
    pub bytes: u64,
    /// Their time between arrival and dispatch, in nanoseconds.
    pub queued_nanos: u64,
    /// Their time at the drive, in nanoseconds.
    pub in_drive_nanos: u64,
    /// The sum of both times, for each command.
    pub latency: Histogram,
}

impl Tally {
    /// Counts one command.
    #[inline]
    pub fn record(&mut self, bytes: u32, queued: Span, in_drive: Span) {
        add(&mut self.bytes, bytes.into());
        add(&mut self.queued_nanos, queued.nanos());
        add(&mut self.in_drive_nanos, in_drive.nanos());
        self.latency.record(queued.nanos().wrapping_add(in_drive.nanos()));
    }

    /// How many commands were counted.
    pub fn commands(&self) -> u64 {
        self.latency.0.iter().fold(0, |sum, &count| sum.wrapping_add(count))
    }
}

impl AddAssign<&Self> for Tally {
    fn add_assign(&mut self, other: &Self) {
        add(&mut self.bytes, other.bytes);
        add(&mut self.queued_nanos, other.queued_nanos);
        add(&mut self.in_drive_nanos, other.in_drive_nanos);
        self.latency.0.iter_mut().zip(&other.latency.0).for_each(|(sum, &count)| add(sum, count));
    }
}

/// What a tenant, or everybody, has done on one drive.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Reads.
    pub read: Tally,
    /// Writes.
    pub write: Tally,
    /// Every other command that reached the drive.
    pub other: Tally,
    /// Commands that failed.
    pub errors: u64,
}

impl AddAssign<&Self> for Counters {
    fn add_assign(&mut self, other: &Self) {
        self.read += &other.read;
        self.write += &other.write;
        self.other += &other.other;
        add(&mut self.errors, other.errors);
    }
}

#[inline]
fn add(sum: &mut u64, amount: u64) {
    *sum = sum.wrapping_add(amount);
}

/// Whom the switch charges.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(clippy::large_enum_variant, reason = "it lives beside far larger counters")]
pub enum Who {
    /// A tenant of the roster.
    Tenant(Uuid),
    /// A host that `allow_any_host` admits.
    Stranger(Nqn),
}

/// One tenant on one drive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TenantStats {
    /// Which.
    pub who: Who,
    /// Its controllers of the drive's subsystem; discovery does not count.
    pub controllers: u32,
    /// What it has done.
    pub counters: Counters,
    /// Its state in the switch.
    pub switch: TenantSnapshot,
}

/// One drive.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DriveStats {
    /// The state of its switch.
    pub switch: Snapshot,
    /// The connections to its port.
    pub connections: u32,
    /// All that was done since the start, also by tenants that have left.
    pub total: Counters,
    /// The tenants that it knows at present, each once.
    pub tenants: Vec<TenantStats>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bucket_of(nanos: u64) -> Option<usize> {
        let mut tally = Tally::default();
        tally.record(0, Span::from_nanos(nanos / 3), Span::from_nanos(nanos - nanos / 3));
        tally.latency.0.iter().position(|&count| count == 1)
    }

    #[test]
    fn each_limit_parts_two_buckets() {
        for bucket in 0..Histogram::BUCKETS - 1 {
            let limit = Histogram::limit(bucket).nanos();
            assert_eq!((bucket_of(limit - 1), bucket_of(limit)), (Some(bucket), Some(bucket + 1)));
        }
        assert_eq!(bucket_of(0), Some(0));
        assert_eq!(bucket_of(u64::MAX), Some(Histogram::BUCKETS - 1));
        assert_eq!(Histogram::limit(0).micros(), 10);
        assert_eq!(Histogram::limit(Histogram::BUCKETS - 2).millis(), 30_064);
    }

    #[test]
    fn sums_add_up_and_wrap() {
        let mut one = Counters { errors: 1, ..Counters::default() };
        one.write.record(4096, Span::from_nanos(u64::MAX), Span::from_nanos(7));
        let mut two = one.clone();
        two += &one;
        let Tally { bytes, queued_nanos, in_drive_nanos, .. } = two.write;
        assert_eq!((bytes, queued_nanos, in_drive_nanos), (8192, u64::MAX - 1, 14));
        assert_eq!((two.write.commands(), two.read.commands(), two.errors), (2, 0, 2));
    }
}
