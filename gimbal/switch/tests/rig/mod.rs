//! Closed-loop tenants on toy drives, in virtual time.

use std::{cmp::Reverse, collections::BinaryHeap};

use gimbal_base::{Instant, Span};
use gimbal_switch::*;
use rand::{Rng, SeedableRng, rngs::SmallRng};

/// Gives the time, in nanoseconds, at which an IO that is sent now completes.
pub type Drive = Box<dyn FnMut(Io, u64) -> u64>;

/// One queue, served in the nanoseconds that `service` gives, behind a fixed delay.
pub fn serial(delay: u64, service: impl Fn(Io, u64) -> u64 + 'static) -> Drive {
    let mut free_at = 0;
    Box::new(move |io, now| {
        free_at = now.max(free_at) + service(io, now);
        free_at + delay
    })
}

/// 600 IOs a second of any size, after a burst of 60, as QEMU throttles a drive.
pub fn throttled() -> Drive {
    let mut rng = SmallRng::seed_from_u64(1);
    let mut paid_at = 0;
    Box::new(move |_, now| {
        paid_at = now.max(paid_at) + 1_666_667;
        now.max(paid_at.saturating_sub(100_000_000)) + rng.random_range(100_000..600_000)
    })
}

/// An emulated drive: completions come in batches, at uneven intervals, with an occasional stall.
pub fn emulated() -> Drive {
    let mut rng = SmallRng::seed_from_u64(2);
    let (mut closes_at, mut ends_at, mut work) = (0, 0, 0);
    Box::new(move |io, now| {
        if now > closes_at {
            let stall = if rng.random_ratio(1, 100) { 20_000_000 } else { 0 };
            closes_at = now.max(ends_at + work);
            ends_at = closes_at + rng.random_range(200_000..1_000_000) + stall;
            work = 0;
        }
        work += 10_000 + u64::from(io.bytes) * 2;
        ends_at
    })
}

/// A tenant that keeps `depth` IOs outstanding.
#[derive(Clone, Copy)]
pub struct Load {
    pub kind: Kind,
    pub bytes: u32,
    pub depth: u32,
    pub policy: Policy,
}

pub fn reader(depth: u32) -> Load {
    Load { kind: Kind::Read, bytes: 4096, depth, policy: Policy::default() }
}

/// What a tenant got.
#[derive(Debug)]
pub struct Outcome {
    pub iops: f64,
    pub p99: Span,
    pub longest: Span,
    /// Its credit at the end.
    pub credit: Credit,
}

/// Runs for `millis`, and measures all but the first fifth.
pub fn run(scheduler: Scheduler, mut drive: Drive, loads: &[Load], millis: u64) -> Vec<Outcome> {
    const ROUND_TRIP: u64 = 50_000;
    let limits = Limits { tenants: loads.len() as u16, ios: 1 << 16, drive_depth: 1023 };
    let settings = Settings { scheduler, ..Settings::default() };
    let mut switch = Switch::new(&settings, limits, Instant::ZERO);
    let mut ios = Vec::new();
    for (tenant, &Load { kind, bytes, depth, policy }) in (0..).map(TenantId).zip(loads) {
        switch.set_policy(tenant, policy);
        ios.extend((0..depth).map(|_| (Io { tenant, kind, bytes, priority: Priority::Normal }, 0)));
    }
    let mut events: BinaryHeap<_> = (0..ios.len()).map(|id| Reverse((0, false, id))).collect();
    let mut latencies = vec![Vec::new(); loads.len()];
    let end = millis * 1_000_000;
    loop {
        let next = events.peek().map_or(u64::MAX, |event| event.0.0);
        let now = next.min(switch.wake_at().nanos());
        if now > end {
            break;
        }
        let at = Instant::from_nanos(now);
        while let Some(&Reverse((_, done, id))) = events.peek().filter(|event| event.0.0 == now) {
            events.pop();
            let (io, since) = &mut ios[id];
            if done {
                switch.complete(IoId(id as u32), true, at);
                events.push(Reverse((now + ROUND_TRIP, false, id)));
                if now > end / 5 {
                    latencies[usize::from(io.tenant.0)].push(now - *since);
                }
            } else {
                *since = now;
                switch.enqueue(IoId(id as u32), *io, at);
            }
        }
        while let Some(IoId(id)) = switch.dispatch(at) {
            events.push(Reverse((drive(ios[id as usize].0, now), true, id as usize)));
        }
        assert!(switch.wake_at() > at);
    }
    let outcome = |(mut all, tenant): (Vec<u64>, u16)| {
        all.sort_unstable();
        assert!(!all.is_empty(), "a tenant starved");
        Outcome {
            iops: all.len() as f64 / (millis as f64 * 0.8e-3),
            p99: Span::from_nanos(all[all.len() * 99 / 100]),
            credit: switch.tenant_snapshot(TenantId(tenant)).credit,
            longest: Span::from_nanos(all[all.len() - 1]),
        }
    };
    latencies.into_iter().zip(0..).map(outcome).collect()
}
