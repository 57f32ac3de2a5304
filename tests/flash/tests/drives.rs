//! What holds for the models whatever their calibration.

use gimbal_base::{Instant, Span};
use gimbal_flash::{Command, Condition, Model, Op};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng, rngs::SmallRng};

#[test]
fn every_command_ends_once_and_time_runs_forward() {
    let ops = [Op::Read, Op::Write, Op::Write, Op::Trim, Op::Flush];
    for model in Model::ALL {
        let mut rng = SmallRng::seed_from_u64(1);
        let mut drive = model.build(Condition::Fragmented, 1);
        let (mut now, mut ends) = (Instant::ZERO, Vec::new());
        for tag in 0..2000 {
            // Every hundredth is larger than any write buffer.
            let bytes = if tag % 100 == 0 { 9 << 20 } else { rng.random_range(0..100_000) };
            let (op, offset) = (*ops.choose(&mut rng).unwrap(), rng.random());
            drive.submit(Command { tag, op, offset, bytes }, now);
            now += Span::from_micros(rng.random_range(0..200));
            ends.extend(std::iter::from_fn(|| drive.advance(now)));
        }
        ends.extend(std::iter::from_fn(|| drive.advance(Instant::NEVER)));
        assert!(ends.is_sorted_by_key(|end| end.0), "{model}");
        ends.sort_by_key(|end| end.1);
        assert!(ends.iter().map(|end| end.1).eq(0..2000), "{model}");
    }
}

#[test]
fn the_throttle_admits_its_burst_and_then_600_a_second() {
    let mut drive = Model::Throttle.build(Condition::Clean, 1);
    for tag in 0..1000 {
        drive.submit(Command { tag, op: Op::Read, offset: 0, bytes: 4096 }, Instant::ZERO);
    }
    let mut ended_by = |millis| {
        std::iter::from_fn(|| drive.advance(Instant::ZERO + Span::from_millis(millis))).count()
    };
    assert_eq!([ended_by(1), ended_by(1001)], [61, 600]);
}
