//! Buffer budgets: a host that ignores credits, or stops, takes nothing that others need.

use crate::rig::{LARGE_BUFFERS, Rig, SMALL_BUFFERS, pattern, read, write};
use gimbal_wire::{Command, admin, identify::cns};

const BIG: usize = 128 * 1024;
const AT: usize = 4 << 20;

#[test]
fn unanswered_r2ts_hold_at_most_half_of_the_pool_however_many_controllers() {
    let mut rig = Rig::open();
    let greedy = [rig.host("greedy").1, rig.host("greedy").1];
    for io in greedy.repeat(20) {
        rig.start(io, write(1, AT, BIG), &[], BIG);
    }
    let asked = greedy.map(|io| std::iter::from_fn(|| rig.r2t(io)).count());
    assert_eq!(asked.iter().sum::<usize>(), LARGE_BUFFERS / 2);
    let (_, io) = rig.host("modest");
    rig.write(io, 1, AT, &pattern(1, BIG)).unwrap();
    assert_eq!(rig.read(io, 1, AT, BIG).unwrap(), pattern(1, BIG));
}

#[test]
fn in_capsule_writes_over_budget_stay_in_the_stream_and_none_is_lost() {
    let mut rig = Rig::open();
    let (admin, io) = rig.host("a");
    rig.paused = true;
    for at in 0..40 {
        rig.start(io, write(1, AT + 512 * at, 512), &[at as u8; 512], 512);
    }
    assert_eq!(rig.target.free_buffers()[0], SMALL_BUFFERS / 2);
    assert!(rig.peers[io].sent.len() > 30 * 512);
    assert!(rig.fetch(admin, Command::identify(cns::CONTROLLER, 0), 4096).is_ok());
    assert_eq!(rig.simple(admin, Command::new(admin::KEEP_ALIVE, 0)), Ok(0));
    rig.paused = false;
    rig.settle();
    assert_eq!(
        std::iter::from_fn(|| rig.reply(io)).filter(|(done, _)| done.status().is_ok()).count(),
        40
    );
    assert!((0..40).all(|at| rig.media[AT + 512 * at] == at as u8));
}

#[test]
fn with_more_tenants_than_buffers_everyone_is_served_as_buffers_come_back() {
    let mut rig = Rig::open();
    let queues: Vec<usize> =
        (0..LARGE_BUFFERS + 4).map(|at| rig.host(&format!("h{at}")).1).collect();
    rig.paused = true;
    for &io in &queues.repeat(3) {
        rig.start(io, read(1, AT, BIG), &[], BIG);
    }
    assert_eq!(rig.target.free_buffers()[1], 0);
    rig.hang_up(queues[LARGE_BUFFERS + 1]);
    rig.paused = false;
    rig.settle();
    for (at, &io) in queues.iter().enumerate() {
        assert_eq!(
            std::iter::from_fn(|| rig.reply(io)).count(),
            if at == LARGE_BUFFERS + 1 { 0 } else { 3 }
        );
    }
    assert!(rig.all_buffers_are_free());
}
