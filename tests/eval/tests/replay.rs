//! Replays of scripts whose results can be worked out on paper.

use gimbal_base::Span;
use gimbal_eval::contender::Contender;
use gimbal_eval::replay::{FIXED_WINDOW, Lane, Operation, Replay, Score, Script, Step, THINKING};
use gimbal_flash::Model;
use gimbal_switch::{Kind, Priority};

/// The throttled drive's cap, and its latency below that with the fabric's.
const IOPS: f64 = 600.0;
const UNLOADED_MICROS: f64 = 228.0;

fn step(drive: usize, kind: Kind, after: u64) -> Step {
    let priority = if kind == Kind::Read { Priority::High } else { Priority::Low };
    Step { drive, kind, priority, offset: 0, bytes: 4096, after }
}

fn read(drive: usize, after: u64) -> Step {
    step(drive, Kind::Read, after)
}

fn script(clients: usize, steps: &[Step]) -> Script {
    let operations = vec![Operation { is_read: true, steps: steps.into() }];
    Script { clients, operations, lanes: Vec::new() }
}

fn run(contender: Contender, millis: [u64; 2], scripts: &[Script]) -> Score {
    let [warm_up, measured] = millis.map(Span::from_millis);
    let steps = scripts.iter().flat_map(|script| &script.operations[0].steps);
    let drives = 1 + steps.map(|step| step.drive).max().unwrap_or(0);
    Replay { model: Model::Throttle, drives, behind_qemu: None, scripts, warm_up, measured }
        .run(contender)
}

fn saturated(scripts: &[Script]) -> Score {
    run(Contender::Fifo, [5000, 20_000], scripts)
}

#[track_caller]
fn assert_near(value: f64, expected: f64) {
    assert!((value / expected - 1.0).abs() < 0.06, "{value} is not near {expected}");
}

#[test]
fn clients_obey_littles_law_and_the_wait_at_the_host_counts() {
    let score = saturated(&[script(100, &[read(0, 0)])]);
    assert_near(score.rate(), IOPS);
    assert_near(score.mean_micros(), 100.0 / IOPS * 1e6);
}

#[test]
fn laps_spread_over_drives_that_work_side_by_side() {
    assert_near(saturated(&[script(16, &[read(1, 0)])]).rate(), 2.0 * IOPS);
}

#[test]
fn dependent_steps_take_turns_and_others_overlap() {
    // Within the drive's burst, so that nothing queues.
    let latency = |steps: &[Step]| run(Contender::Fifo, [0, 5], &[script(1, steps)]).mean_micros();
    assert_near(latency(&[read(0, 0), read(1, 0)]), UNLOADED_MICROS + 10.0);
    assert_near(latency(&[read(0, 0), read(1, 1), read(0, 2)]), 3.0 * UNLOADED_MICROS);
    assert_near(latency(&[]), THINKING.micros() as f64);
}

#[test]
fn background_work_keeps_its_proportion() {
    // Were the writes to run ahead or to fall behind, the reads would not get a quarter.
    for (clients, overlap) in [(1, 3), (30, 1)] {
        let steps = (0..3).map(|index| (1, step(0, Kind::Write, index / overlap))).collect();
        let lanes = vec![Lane { steps, slack: 50 }];
        assert_near(
            saturated(&[Script { lanes, ..script(clients, &[read(0, 0)]) }]).rate(),
            IOPS / 4.0,
        );
    }
}

#[test]
fn a_slow_lane_stalls_operations_that_need_no_io() {
    let lanes = vec![Lane { steps: vec![(1, step(0, Kind::Write, 0))], slack: 10 }];
    assert_near(saturated(&[Script { lanes, ..script(4, &[]) }]).rate(), IOPS);
}

#[test]
fn the_scheduler_decides_who_gets_what() {
    let scripts = [script(4, &[read(0, 0)]), script(100, &[read(0, 0)])];
    assert_near(saturated(&scripts).evenness(), 4.0 / f64::from(FIXED_WINDOW));
    for contender in [Contender::Reflex, Contender::Adaptive] {
        assert_near(run(contender, [5000, 20_000], &scripts).evenness(), 1.0);
    }
}
