//! What tenants get, on drives simple enough that the right answer is known.

mod rig;

use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};

use gimbal_base::Span;
use gimbal_switch::{Class, Kind, Policy, Scheduler};
use rig::*;

#[test]
fn the_papers_constants_leave_an_emulated_drive_usable() {
    for (kind, bytes, depth) in [
        (Kind::Read, 4096, 128),
        (Kind::Write, 4096, 128),
        (Kind::Read, 128 << 10, 16),
        (Kind::Write, 128 << 10, 16),
    ] {
        let load = [Load { kind, bytes, ..reader(depth) }];
        let iops = run(Scheduler::Paper, emulated(), &load, 3000)[0].iops;
        assert!(iops * f64::from(bytes) > 30e6, "{kind:?} of {bytes}: {iops} IOPS");
    }
}

#[test]
fn a_deep_queue_buys_nothing_on_a_throttled_drive() {
    let got = run(Scheduler::Adaptive, throttled(), &[reader(8), reader(192)], 5000);
    assert!(got.iter().all(|tenant| tenant.iops > 290.0), "{got:?}");
    let got = run(Scheduler::Adaptive, throttled(), &[reader(1), reader(192)], 5000);
    assert!(got[0].p99 < Span::from_millis(15) && total(&got) > 590.0, "{got:?}");
}

#[test]
fn weights_hold() {
    for weight in [1, 3, 8] {
        let got = run(Scheduler::Adaptive, throttled(), &[weighted(weight, 32), reader(192)], 5000);
        assert_near(got[0].iops / got[1].iops, weight.into(), 0.03);
    }
}

#[test]
fn an_emulated_drive_keeps_its_throughput() {
    for (loads, share) in [(&[reader(128)][..], 0.99), (&[reader(32); 4], 0.9)] {
        let [ours, unscheduled] = [Scheduler::Adaptive, Scheduler::Off]
            .map(|scheduler| total(&run(scheduler, emulated(), loads, 5000)));
        assert!(ours > share * unscheduled, "{ours} against {unscheduled}");
    }
}

/// Small reads take 50 us, large ones 400 us, and writes five times as long from `aged_at` on.
fn flash(aged_at: Span) -> Drive {
    serial(100_000, move |io, now| {
        let aged = io.kind == Kind::Write && now >= aged_at.nanos();
        (if io.bytes > 4096 { 400_000 } else { 50_000 }) * if aged { 5 } else { 1 }
    })
}

#[test]
fn unlike_tenants_get_equal_time() {
    let loads = [reader(64), Load { bytes: 128 << 10, ..reader(32) }, writer(64)];
    let got = run(Scheduler::Adaptive, flash(Span::ZERO), &loads, 10_000);
    for (tenant, seconds_each) in got.iter().zip([50e-6, 400e-6, 250e-6]) {
        assert_near(tenant.iops * seconds_each, 1.0 / 3.0, 0.03);
    }
}

#[test]
fn the_write_cost_is_learned_again_when_the_drive_ages() {
    let drive = flash(Span::from_secs(15));
    let got = run(Scheduler::Adaptive, drive, &[reader(64), writer(64)], 90_000);
    assert_near(got[0].iops / got[1].iops, 5.0, 0.05);
}

#[test]
fn the_window_closes_when_the_drive_slows_down() {
    let drive = serial(100_000, |_, now| if now < 1_000_000_000 { 20_000 } else { 1_666_667 });
    let got = run(Scheduler::Adaptive, drive, &[reader(1), reader(32)], 10_000);
    assert!(got[0].p99 < Span::from_millis(30), "{got:?}");
}

#[test]
fn a_sensitive_tenant_passes_hundreds_of_others() {
    let mut loads = vec![reader(16); 256];
    let policy =
        Policy { class: Class::LatencySensitive, weight: weight(100), ..Policy::default() };
    loads[0] = Load { policy, ..reader(1) };
    let got = run(Scheduler::Adaptive, flash(Span::ZERO), &loads, 3000);
    // The drive holds a few IOs, not one for each tenant, which would take 12.8 ms.
    assert!(got[0].p99 < Span::from_millis(1), "{:?}", got[0]);
    assert_near(total(&got), 20_000.0, 0.01);
}

#[test]
fn caps_hold_and_others_get_the_rest() {
    let capped = |policy| Load { policy, ..reader(32) };
    let loads = [
        capped(Policy { max_iops: NonZeroU32::new(1000), ..Policy::default() }),
        capped(Policy { max_bytes_per_sec: NonZeroU64::new(4096 * 300), ..Policy::default() }),
        reader(64),
    ];
    for scheduler in [Scheduler::Paper, Scheduler::Adaptive] {
        let got = run(scheduler, flash(Span::ZERO), &loads, 3000);
        assert_near(got[0].iops, 1000.0, 0.02);
        assert_near(got[1].iops, 300.0, 0.02);
        assert!(got[2].iops > 11_000.0, "{got:?}");
    }
}

#[test]
fn neither_a_tiny_cap_nor_a_tiny_weight_reaches_a_hosts_timeout() {
    let policy = Policy { max_bytes_per_sec: NonZeroU64::new(1), ..Policy::default() };
    let loads = [weighted(u16::MAX, 64), reader(128), Load { policy, ..reader(128) }];
    for scheduler in [Scheduler::Paper, Scheduler::Adaptive] {
        let got = run(scheduler, throttled(), &loads, 40_000);
        assert!(got.iter().all(|tenant| tenant.longest < Span::from_secs(12)), "{got:?}");
    }
}

#[test]
fn a_queue_too_deep_to_serve_in_time_does_not_take_the_drive() {
    let got = run(Scheduler::Adaptive, throttled(), &[reader(8), reader(20_000)], 60_000);
    assert_near(got[0].iops, 300.0, 0.1);
}

#[test]
fn commands_that_move_no_data_pay_for_their_time() {
    for kind in [Kind::Flush, Kind::WriteZeroes, Kind::Deallocate, Kind::Admin] {
        let drive =
            serial(100_000, |io, _| if io.kind == Kind::Read { 50_000 } else { 20_000_000 });
        let loads = [reader(64), Load { kind, bytes: 1 << 30, ..reader(64) }];
        let got = run(Scheduler::Adaptive, drive, &loads, 10_000);
        // First come, first served would leave the reader 0.25% of the drive.
        let shares = [got[0].iops * 50e-6, got[1].iops * 20e-3];
        assert!(shares.iter().all(|&share| share > 0.3), "{kind:?}: {shares:?}");
    }
}

#[test]
fn credits_add_up_to_the_drives_budget_however_many_share_it() {
    for (scheduler, budget) in [(Scheduler::Paper, 256.0), (Scheduler::Adaptive, 48.0)] {
        for tenants in [2, 4, 8] {
            let got = run(scheduler, flash(Span::ZERO), &vec![reader(200); tenants], 1000);
            // The adaptive window is eight latencies of 150 us, or 24 IOs. It grants twice that,
            // and two IOs more to each tenant.
            let extra = if scheduler == Scheduler::Adaptive { 2 * tenants } else { 0 };
            let granted: usize = got.iter().map(|tenant| usize::from(tenant.credit.0)).sum();
            assert_near((granted - extra) as f64, budget, 0.2);
        }
    }
}

fn weight(weight: u16) -> NonZeroU16 {
    NonZeroU16::new(weight).unwrap()
}

fn weighted(units: u16, depth: u32) -> Load {
    Load { policy: Policy { weight: weight(units), ..Policy::default() }, ..reader(depth) }
}

fn writer(depth: u32) -> Load {
    Load { kind: Kind::Write, ..reader(depth) }
}

fn total(got: &[Outcome]) -> f64 {
    got.iter().map(|tenant| tenant.iops).sum()
}

#[track_caller]
fn assert_near(got: f64, wanted: f64, tolerance: f64) {
    assert!((got / wanted - 1.0).abs() <= tolerance, "{got} is not {wanted}");
}
