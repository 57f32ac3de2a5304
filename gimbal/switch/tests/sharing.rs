//! What tenants get, on drives simple enough that the right answer is known.

mod rig;

use gimbal_switch::{Kind, Scheduler};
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
