//! Whatever arrives, and whatever the drive and the operator do, the books balance.

use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};

use gimbal_base::{Instant, Span};
use gimbal_switch::*;
use rand::{Rng, SeedableRng, rngs::SmallRng};

const SCHEDULERS: [Scheduler; 3] = [Scheduler::Off, Scheduler::Paper, Scheduler::Adaptive];

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Free,
    Queued(TenantId),
    Flying(TenantId),
}

/// A switch, and an independent account of what is in it.
struct World {
    rng: SmallRng,
    switch: Switch,
    limits: Limits,
    ios: Vec<State>,
    now: Instant,
}

impl World {
    fn new(scheduler: Scheduler, seed: u64) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let tenants = pick(&mut rng, [1, 2, 5, 40]);
        let limits = Limits { tenants, ios: 96, drive_depth: pick(&mut rng, [1, 7, 1023]) };
        let settings = Settings { scheduler, paper: constants(&mut rng) };
        let now = Instant::from_nanos(pick(&mut rng, [0, 1 << 40, 1 << 63]));
        let switch = Switch::new(&settings, limits, now);
        Self { rng, switch, limits, ios: vec![State::Free; limits.ios as usize], now }
    }

    /// Does one thing at random, to one IO or one tenant.
    fn act(&mut self) {
        let Self { rng, switch, ios, .. } = self;
        let id = IoId(rng.random_range(0..self.limits.ios));
        let tenant = TenantId(rng.random_range(0..self.limits.tenants));
        let state = &mut ios[id.0 as usize];
        match (rng.random_range(0..100), *state) {
            (0, _) => switch.set_policy(tenant, policy(rng)),
            (1, _) => switch.reset_tenant(tenant),
            (2..6, _) => {
                switch.cancel(id);
                if let State::Queued(_) = state {
                    *state = State::Free;
                }
            }
            (_, State::Free) => {
                let since = if rng.random_ratio(1, 80) { Instant::ZERO } else { self.now };
                switch.enqueue_since(id, io(rng, tenant), since, self.now);
                *state = State::Queued(tenant);
            }
            (roll, State::Flying(_)) => self.complete(id, roll > 8),
            (_, State::Queued(_)) => {}
        }
    }

    fn complete(&mut self, id: IoId, ok: bool) {
        let State::Flying(tenant) = self.ios[id.0 as usize] else { return };
        let credit = self.switch.complete(id, ok, self.now);
        assert!(credit.min(self.switch.tenant_snapshot(tenant).credit) > Credit(0));
        self.ios[id.0 as usize] = State::Free;
    }

    fn dispatch(&mut self) {
        while let Some(id) = self.switch.dispatch(self.now) {
            let state = &mut self.ios[id.0 as usize];
            let State::Queued(tenant) = *state else { panic!("{id:?} was {state:?}") };
            *state = State::Flying(tenant);
        }
        assert!(self.switch.wake_at() > self.now, "the caller would spin");
    }

    fn audit(&self) {
        let count = |state| self.ios.iter().filter(|&&other| other == state).count() as u32;
        let (mut queued, mut in_flight, mut busy) = (0, 0, 0);
        for tenant in (0..self.limits.tenants).map(TenantId) {
            let seen = self.switch.tenant_snapshot(tenant);
            assert_eq!(seen.queued, count(State::Queued(tenant)));
            assert_eq!(seen.in_flight, count(State::Flying(tenant)));
            queued += seen.queued;
            in_flight += seen.in_flight;
            busy += u16::from(seen.queued + seen.in_flight > 0);
        }
        let all = self.switch.snapshot();
        assert_eq!((all.queued, all.in_flight, all.busy_tenants), (queued, in_flight, busy));
        assert!(in_flight <= self.limits.drive_depth.into());
    }

    /// Lets a quick drive finish everything, and gives the time that it took.
    fn drain(&mut self) -> Span {
        let start = self.now;
        while self.ios.iter().any(|&state| state != State::Free) {
            self.dispatch();
            self.now = match self.switch.snapshot().in_flight {
                0 => self.switch.wake_at(),
                _ => self.now + Span::from_micros(100),
            };
            assert!(self.now < Instant::NEVER, "an IO is stuck");
            (0..self.limits.ios).for_each(|id| self.complete(IoId(id), true));
        }
        self.now - start
    }
}

fn pick<T: Copy, const N: usize>(rng: &mut SmallRng, choices: [T; N]) -> T {
    choices[rng.random_range(0..N)]
}

fn io(rng: &mut SmallRng, tenant: TenantId) -> Io {
    let rare = pick(rng, [Kind::Flush, Kind::WriteZeroes, Kind::Deallocate, Kind::Admin]);
    Io {
        tenant,
        kind: pick(rng, [Kind::Read, Kind::Read, Kind::Write, Kind::Write, rare]),
        bytes: pick(rng, [0, 512, 4096, 4096, 20_480, 128 << 10, u32::MAX]),
        priority: pick(rng, [Priority::ReadAhead, Priority::Low, Priority::Normal, Priority::High]),
    }
}

fn policy(rng: &mut SmallRng) -> Policy {
    Policy {
        weight: NonZeroU16::new(pick(rng, [1, 3, u16::MAX])).unwrap(),
        class: pick(rng, [Class::Ordinary, Class::LatencySensitive]),
        max_iops: NonZeroU32::new(pick(rng, [0, 0, 0, 1, 5000, u32::MAX])),
        max_bytes_per_sec: NonZeroU64::new(pick(rng, [0, 0, 0, 1, 1 << 24, u64::MAX])),
    }
}

/// The defaults, the ends of each range, and now and then something beyond them.
fn constants(rng: &mut SmallRng) -> PaperConstants {
    let extreme = PaperConstants {
        min_threshold: Span::from_micros(pick(rng, [1, 250])),
        max_threshold: Span::from_micros(pick(rng, [250, 1_000_000])),
        latency_shift: pick(rng, [0, 16]),
        threshold_shift: pick(rng, [0, 16, 16, 16, 255]),
        beta: pick(rng, [1, 1000]),
        worst_write_cost: pick(rng, [1, 100]),
        write_cost_period: Span::from_millis(pick(rng, [1, 10_000])),
        slot_bytes: pick(rng, [4096, 16 << 20]),
        slots: pick(rng, [1, 1024]),
        bucket_bytes: pick(rng, [128 << 10, 64 << 20]),
        min_bytes_per_sec: pick(rng, [1 << 20, 1 << 36]),
        start_bytes_per_sec: pick(rng, [1 << 20, 1 << 36]),
        max_bytes_per_sec: 1 << 36,
    };
    if rng.random() { extreme } else { PaperConstants::default() }
}

#[test]
fn every_io_ends_once_and_none_waits_long() {
    for (scheduler, seed) in SCHEDULERS.into_iter().flat_map(|s| (0..60).map(move |n| (s, n))) {
        println!("{scheduler:?}, seed {seed}");
        let mut world = World::new(scheduler, seed);
        for _ in 0..3 {
            let longest = pick(&mut world.rng, [1, 100_000, 1_000_000, 1 << 30, 1 << 50]);
            for step in 0..1500 {
                (0..world.rng.random_range(0..8)).for_each(|_| world.act());
                world.dispatch();
                world.now += Span::from_nanos(world.rng.random_range(0..longest));
                if step % 128 == 0 {
                    world.audit();
                }
            }
            assert!(world.drain() < Span::from_secs(10));
            world.audit();
            assert_eq!(world.switch.wake_at(), Instant::NEVER);
        }
    }
}

#[test]
fn a_wait_before_the_switch_counts_towards_the_bound() {
    let at = |secs| Instant::ZERO + Span::from_secs(secs);
    let limits = Limits { tenants: 1, ios: 4, drive_depth: 4 };
    let mut switch = Switch::new(&Settings::default(), limits, at(0));
    let (tenant, priority) = Default::default();
    switch
        .set_policy(tenant, Policy { max_bytes_per_sec: NonZeroU64::new(1), ..Policy::default() });
    let io = Io { tenant, kind: Kind::Read, bytes: 4096, priority };
    let mut serve = |arrivals: &[(u32, u64)], now| {
        arrivals.iter().for_each(|&(id, since)| switch.enqueue_since(IoId(id), io, at(since), now));
        let next = || switch.dispatch(now).inspect(|&id| _ = switch.complete(id, true, now));
        std::iter::from_fn(next).count()
    };
    assert_eq!(serve(&[(0, 10), (1, 5)], at(10)), 1);
    assert_eq!(serve(&[], at(13)), 1);
    // One that arrives overdue does not wait for a younger one ahead of it.
    assert_eq!(serve(&[(2, 13), (3, 0)], at(13)), 2);
    assert_eq!(serve(&[(0, 13)], at(13)), 0);
}

#[test]
fn a_bad_constant_is_named() {
    let constants = PaperConstants { max_threshold: Span::from_micros(100), ..Default::default() };
    let error = constants.check().unwrap_err();
    assert_eq!(error.to_string(), "max_threshold must be from min_threshold to 1 s");
    assert_eq!(PaperConstants::default().check(), Ok(()));
}

#[test]
fn priorities_share_a_tenants_turns_by_their_quotas() {
    use Priority::{High, Low, Normal, ReadAhead};
    for scheduler in [Scheduler::Paper, Scheduler::Adaptive] {
        let limits = Limits { tenants: 1, ios: 200, drive_depth: 46 };
        let settings = Settings { scheduler, ..Settings::default() };
        let mut switch = Switch::new(&settings, limits, Instant::ZERO);
        for id in 0..limits.ios {
            let priority = [ReadAhead, Low, Normal, High][id as usize % 4];
            let io = Io { tenant: TenantId(0), kind: Kind::Read, bytes: 4096, priority };
            switch.enqueue(IoId(id), io, Instant::ZERO);
        }
        let mut served = [0; 4];
        while let Some(IoId(id)) = switch.dispatch(Instant::ZERO) {
            served[id as usize % 4] += 1;
        }
        assert_eq!(served, [2, 4, 8, 32]);
    }
}

#[test]
fn only_urgent_io_passes_stalled_writes_and_only_so_much() {
    let limits = Limits { tenants: 2, ios: 3000, drive_depth: 3000 };
    let mut switch = Switch::new(&Settings::default(), limits, Instant::ZERO);
    let mut ids = (0..).map(IoId);
    let mut offer = |tenant, kind, bytes, priority| {
        let io = Io { tenant: TenantId(tenant), kind, bytes, priority };
        ids.by_ref().take(1000).for_each(|id| switch.enqueue(id, io, Instant::ZERO));
        std::iter::from_fn(|| switch.dispatch(Instant::ZERO)).count()
    };
    assert!((1..100).contains(&offer(0, Kind::Write, 128 << 10, Priority::Low)));
    assert_eq!(offer(1, Kind::Read, 4096, Priority::Normal), 0);
    assert!((1..200).contains(&offer(1, Kind::Read, 4096, Priority::High)));
}
