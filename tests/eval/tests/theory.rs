//! The simulator and the baselines against what can be worked out on paper.

use gimbal_eval::contender::{Contender, Knobs};
use gimbal_eval::lab::Lab;
use gimbal_eval::scenario::{Group, Workload};
use gimbal_eval::sim::Outcome;
use gimbal_flash::{Condition, Model};

/// The cloud volume's cap.
const IOPS: f64 = 3000.0;

fn run(contender: Contender, knobs: &[(&'static str, u64)], groups: &[Group]) -> Outcome {
    let scenario = Lab::new(Model::Cloud).scenario(Condition::Clean, groups.to_vec());
    contender.run(&scenario, &Knobs(knobs.to_vec()), 1)
}

fn readers(tenants: u16) -> Group {
    Group::new(tenants, Workload::SMALL_READ)
}

#[track_caller]
fn assert_near(value: f64, expected: f64) {
    assert!((value / expected - 1.0).abs() < 0.03, "{value} is not near {expected}");
}

#[test]
fn a_closed_loop_obeys_littles_law() {
    let outcome = run(Contender::Fifo, &[], &[readers(1).depth(8), readers(1).depth(192)]);
    assert_near(outcome.groups[0].rate() / 4096.0, IOPS * 8.0 / 200.0);
    assert_near(outcome.groups[0].mean_micros(), 200.0 / IOPS * 1e6);
}

#[test]
fn an_open_loop_gets_what_it_asks() {
    assert_near(run(Contender::Fifo, &[], &[readers(2).arriving(500.0)]).rate() / 4096.0, 1000.0);
}

#[test]
fn reflex_splits_its_tokens_and_charges_for_writes() {
    let groups = [readers(1), Group::new(1, Workload::SMALL_WRITE), readers(1).arriving(1e-3)];
    let knobs = [("tokens_per_sec", 2000), ("write_cost_percent", 400)];
    let iops = |outcome: &Outcome, group: usize| outcome.groups[group].rate() / 4096.0;
    let pair = run(Contender::Reflex, &knobs, &groups[..2]);
    assert_near(iops(&pair, 0), 1000.0);
    assert_near(iops(&pair, 1), 250.0);
    let with_idler = run(Contender::Reflex, &knobs, &groups);
    assert_near(iops(&with_idler, 0) + 4.0 * iops(&with_idler, 1), 2000.0);
}

#[test]
fn parda_reaches_its_equilibrium_and_the_host_wait_counts() {
    let knobs = [("target_us", 10_000), ("beta_percent", 500), ("period_us", 100_000)];
    let outcome = run(Contender::Parda, &knobs, &[readers(3).depth(100)]);
    // Latency settles above the target by the sum of the betas over the drive's rate.
    let at_target = outcome.groups[0].p99_micros_once_sent() - (10_000.0 + 15.0 / IOPS * 1e6);
    assert!((0.0..1000.0).contains(&at_target), "{at_target}");
    assert_near(outcome.groups[0].mean_micros(), 300.0 / IOPS * 1e6);
}

#[test]
fn flashfq_shares_by_weight_whatever_the_depth() {
    let knobs = Knobs::tuned(Contender::Flashfq, Model::Cloud).0;
    let outcome = run(Contender::Flashfq, &knobs, &[readers(1).weight(3), readers(1).depth(192)]);
    assert_near(outcome.groups[0].rate() / outcome.groups[1].rate(), 3.0);
}
