//! Buffer budgets: a host that ignores credits, or stops, takes nothing that others need.

use crate::rig::{LARGE_BUFFERS, Rig, SMALL_BUFFERS, pattern, read, roster, tenant, write};
use gimbal_wire::fabrics::ANY_CONTROLLER;
use gimbal_wire::{Command, Status, admin, feature, identify::cns, io};

const BIG: usize = 128 * 1024;
const AT: usize = 4 << 20;

#[test]
fn unanswered_r2ts_hold_three_eighths_of_the_pool_however_many_controllers() {
    let mut rig = Rig::open();
    let greedy = [rig.host("greedy").1, rig.host("greedy").1];
    for io in greedy.repeat(20) {
        rig.start(io, write(1, AT, BIG), &[], BIG);
    }
    let asked = greedy.map(|io| std::iter::from_fn(|| rig.r2t(io)).count());
    assert_eq!(asked.iter().sum::<usize>(), LARGE_BUFFERS * 3 / 8);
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
    assert_eq!(rig.target.free_buffers()[0], SMALL_BUFFERS * 5 / 8);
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

#[test]
fn a_host_cannot_keep_a_buffer_by_finishing_other_commands() {
    let mut rig = Rig::open();
    let (_, io) = rig.host("a");
    rig.start(io, write(1, AT, BIG), &[], BIG);
    rig.r2t(io).unwrap();
    for _ in 0..5 {
        rig.wait(5);
        rig.write(io, 1, AT, &[0; 512]).unwrap();
    }
    rig.wait(5);
    assert!(!rig.is_open(io) && rig.all_buffers_are_free());
}

#[test]
fn one_tenant_cannot_take_every_queue_and_visitors_give_way() {
    let mut rig = Rig::open();
    let visitor = rig.discovery("visitor");
    assert_eq!(rig.target.shed(), None, "it has only just come");
    let admitted = std::iter::repeat_with(|| rig.join("greedy", 0, ANY_CONTROLLER))
        .take_while(|joined| *joined != Err(Status::CONNECT_BUSY));
    assert_eq!(admitted.count(), 28);
    rig.hang_up(rig.peers.len() - 1);
    assert!(rig.join("modest", 0, ANY_CONTROLLER).is_ok());
    rig.wait(2);
    assert_eq!(
        [rig.target.shed(), rig.target.shed()].map(|shed| shed.map(|queue| usize::from(queue.0))),
        [Some(visitor), None]
    );
}

#[test]
fn a_capped_tenant_gets_no_more_queues_than_it_can_drain_in_time() {
    let mut capped = tenant("a");
    capped.policy.max_iops = 40.try_into().ok();
    let mut rig = Rig::new(roster(gimbal_roster::Use::Whole, true, [capped]));
    let (admin, _) = rig.join("a", 0, ANY_CONTROLLER).unwrap();
    rig.configure(admin, crate::rig::ENABLE).unwrap();
    assert_eq!(
        rig.simple(admin, Command::set_feature(feature::NUMBER_OF_QUEUES, 0x7_0007)),
        Ok(0x1_0001)
    );
}

#[test]
fn a_long_write_zeroes_reaches_the_drive_a_mebibyte_at_a_time() {
    let mut rig = Rig::open();
    let (_, queue) = rig.host("a");
    rig.simple(queue, Command::blocks(io::WRITE_ZEROES, 1, 8, 5000)).unwrap();
    let steps: Vec<_> = rig.seen.iter().map(|step| (step.lba(), step.block_count())).collect();
    assert_eq!(steps, [(8, 2048), (2056, 2048), (4104, 904)]);
}
