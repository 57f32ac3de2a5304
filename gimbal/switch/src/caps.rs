//! A tenant's caps on commands and bytes, each kept as the time by which its past use is paid for.

use gimbal_base::{Instant, Span};

use crate::{Policy, queue::Entry};

/// How much unused allowance is kept, so that a late turn costs no throughput.
const BURST: Span = Span::from_millis(20);
const NANOS_PER_SEC: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, Default)]
struct Meter {
    /// Zero for no cap.
    per_sec: u64,
    paid_at: Instant,
    /// What the last division left over, so that high caps are exact too.
    remainder: u64,
}

impl Meter {
    fn set(&mut self, per_sec: u64) {
        if per_sec != self.per_sec {
            *self = Self { per_sec, ..Self::default() };
        }
    }

    #[inline]
    fn spend(&mut self, amount: u32, now: Instant) {
        let owed = u64::from(amount) * NANOS_PER_SEC + self.remainder;
        if let Some(nanos) = owed.checked_div(self.per_sec) {
            let earliest = Instant::from_nanos(now.nanos().saturating_sub(BURST.nanos()));
            self.paid_at = self.paid_at.max(earliest) + Span::from_nanos(nanos);
            self.remainder = if nanos == 0 { 0 } else { owed % self.per_sec };
        }
    }
}

/// Both caps.
#[derive(Clone, Copy, Debug, Default)]
pub struct Caps {
    any: bool,
    ready_at: Instant,
    commands: Meter,
    bytes: Meter,
}

impl Caps {
    /// A cap that changes forgets its debt, so that raising it takes effect at once.
    pub fn set(&mut self, policy: &Policy) {
        self.commands.set(policy.max_iops.map_or(0, |cap| cap.get().into()));
        self.bytes.set(policy.max_bytes_per_sec.map_or(0, |cap| cap.get()));
        self.any = policy.max_iops.is_some() || policy.max_bytes_per_sec.is_some();
        self.ready_at = self.commands.paid_at.max(self.bytes.paid_at);
    }

    #[inline]
    pub fn any(&self) -> bool {
        self.any
    }

    /// When the next IO may go.
    #[inline]
    pub fn ready_at(&self) -> Instant {
        self.ready_at
    }

    #[inline]
    pub fn spend(&mut self, entry: &Entry, now: Instant) {
        if self.any {
            self.commands.spend(1, now);
            self.bytes.spend(if entry.size.moves_data() { entry.bytes } else { 0 }, now);
            self.ready_at = self.commands.paid_at.max(self.bytes.paid_at);
        }
    }
}
