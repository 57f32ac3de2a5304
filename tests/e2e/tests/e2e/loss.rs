//! An unmodified Debian host on a bad network.

use std::thread;
use std::time::Duration;

use gimbal_e2e::{Cable, Guest, Loss, Target, isolated, measured};

use crate::linux_host::Host;

#[test]
fn linux_verifies_its_data_with_no_reset_through_lost_frames_and_a_pulled_cable() {
    isolated(|lan| {
        let mut target = Target::new(&format!("allow_any_host = true\n{}", lan.target_config()), 1);
        target.machine.network = lan.tap(1);
        let cable = Cable::to(lan, &target.machine.network);
        let _running = target.serve();
        let mut host = Host { guest: Guest::on(lan), target: lan.target_address(), drives: 1 };

        cable.lose(Loss::PerMille(10), Loss::PerMille(10));
        let disks = host.connect_all("");
        thread::scope(|scope| {
            let fio = scope.spawn(|| host.verify_with_fio(&disks, 0));
            while cable.lost() < 100 && !fio.is_finished() {
                thread::sleep(Duration::from_millis(100));
            }
            cable.plug(false);
            thread::sleep(Duration::from_secs(1));
            assert!(!fio.is_finished(), "the cable was pulled too late");
            cable.plug(true);
        });
        host.assert_clean_log();
        measured(&format!("fio verified its data while {} frames were lost", cable.lost()));
    });
}
