//! A volume whose only limits are leaky buckets: a cloud disk, or QEMU's throttle.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use gimbal_base::{Instant, Span};
use rand::{Rng, SeedableRng, rngs::SmallRng};

use crate::{Command, Drive, Op};

/// What a volume allows.
#[derive(Clone, Copy)]
pub struct Caps {
    pub iops: u64,
    pub bytes_per_sec: u64,
    /// How much unused allowance each bucket keeps.
    pub burst: Span,
    /// The least time that an admitted command takes.
    pub latency: Span,
    /// The mean of an exponentially distributed addition to that.
    pub jitter: Span,
}

/// A volume that admits commands in order of arrival, as its buckets allow.
pub struct Capped {
    caps: Caps,
    rng: SmallRng,
    /// When each bucket, of commands and of bytes, will have leaked empty.
    empty_at: [Instant; 2],
    ends: BinaryHeap<Reverse<(Instant, u32)>>,
}

impl Capped {
    /// An idle volume with its whole burst to spend.
    pub fn new(caps: Caps, seed: u64) -> Self {
        let rng = SmallRng::seed_from_u64(seed);
        Self { caps, rng, empty_at: [Instant::ZERO; 2], ends: BinaryHeap::new() }
    }
}

impl Drive for Capped {
    fn capacity(&self) -> u64 {
        1 << 40
    }

    fn submit(&mut self, command: Command, now: Instant) {
        let Caps { iops, bytes_per_sec, burst, latency, jitter } = self.caps;
        let moved = if matches!(command.op, Op::Read | Op::Write) { command.bytes } else { 0 };
        let second = Span::from_secs(1).nanos();
        let costs = [second / iops, u64::from(moved) * second / bytes_per_sec];
        let fullest = self.empty_at[0].max(self.empty_at[1]);
        let admitted = now + (fullest - (now + burst));
        for (empty_at, cost) in self.empty_at.iter_mut().zip(costs) {
            *empty_at = admitted.max(*empty_at) + Span::from_nanos(cost);
        }
        let extra = -(1.0 - self.rng.random::<f64>()).ln() * jitter.nanos() as f64;
        self.ends.push(Reverse((admitted + latency + Span::from_nanos(extra as u64), command.tag)));
    }

    fn advance(&mut self, limit: Instant) -> Option<(Instant, u32)> {
        if self.next_event() > limit { None } else { self.ends.pop().map(|end| end.0) }
    }

    fn next_event(&self) -> Instant {
        self.ends.peek().map_or(Instant::NEVER, |end| end.0.0)
    }
}
