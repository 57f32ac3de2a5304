//! Stock RocksDB on the mount, while parts of the system are killed.

use std::fs;

use gimbal_e2e::{Guest, Lan, Target, isolated};
use rustix::process::Signal;

use crate::database::{Database, KEYS};
use crate::rig::{Client, target};
use crate::view;

/// Small, since `format` reads all of a drive.
const DRIVE_MIB: u64 = 48;
const DIRECT: &str = "--use_direct_reads --use_direct_io_for_flush_and_compaction";

#[test]
fn every_key_survives_a_remount_and_a_killed_daemon() {
    isolated(|lan| {
        let (target, client) = (target(2, DRIVE_MIB, Some(lan)), Client::on(lan));
        let _running = target.serve();
        client.fails("mount DIR", 1, "no store was found");
        client.fails("format", 2, "pass --yes");
        client.run("format --yes");
        let [filled, synced] = ["filled", "synced"].map(|name| Database::at(&client.dir, name));

        let daemon = client.mount("");
        filled.fill(KEYS, "");
        client.fails("mount DIR", 1, "another gimbalfs is serving");
        let other = Client::on(lan);
        other.fails("mount DIR", 1, "in use");
        other.fails("format --yes --force", 1, "in use");
        daemon.stop();
        assert_eq!(fs::read_dir(&client.dir).unwrap().count(), 0, "it is still mounted");
        client.fails("format --yes", 1, "holds data");

        let daemon = client.mount("");
        assert_eq!(filled.verified_keys(), KEYS);
        let writer = synced.fill_synced(KEYS);
        daemon.signal(Signal::KILL).wait();
        let acknowledged = writer.acknowledged();

        // The dead mount is still there.
        let daemon = client.mount("");
        assert!((acknowledged..KEYS).contains(&synced.verified_keys()));
        assert_eq!(filled.verified_keys(), KEYS);
        let reads = "--use_existing_db --benchmarks=readrandom --num=10000 --reads=500 --mmap_read";
        assert!(filled.bench(reads).succeed().contains("(500 of 500 found)"));
        synced.bench("--use_existing_db --benchmarks=overwrite --num=100 --sync").succeed();

        // A daemon that wakes to find its store taken over gives up, and harms nothing.
        let paused = daemon.signal(Signal::STOP);
        let successor = other.mount("");
        let (status, text) = paused.signal(Signal::CONT).wait();
        assert!(status.code() == Some(1) && text.contains("taken the store over"));
        assert!(fs::write(client.dir.join("late"), "").is_err());
        assert_eq!(Database::at(&other.dir, "filled").verified_keys(), KEYS);
        successor.stop();
    });
}

#[test]
fn every_key_survives_a_killed_target_and_a_missing_drive() {
    isolated(|_| {
        let (mut target, client) = (target(3, DRIVE_MIB, None), Client::new(""));
        let running = target.serve();
        client.run("format --yes");
        let [cut, paused, degraded] =
            ["cut", "paused", "degraded"].map(|name| Database::at(&client.dir, name));

        // The daemon goes too, so that only the drives can have the keys.
        let daemon = client.mount("");
        let writer = cut.fill_synced(KEYS);
        drop(running);
        daemon.signal(Signal::KILL).wait();
        let acknowledged = writer.acknowledged();
        let running = target.serve();
        let daemon = client.mount("--direct");
        let kept = cut.verified_keys();
        assert!((acknowledged..KEYS).contains(&kept));

        // The mount outlives a reboot, after which the two drives that are left have other ports.
        let writer = paused.fill_synced(1500);
        drop(running);
        let missing = target.machine.drives.remove(0);
        let running = target.serve();
        writer.0.succeed();
        degraded.fill(2000, "");
        let count = || [&cut, &paused, &degraded].map(Database::verified_keys);
        assert_eq!(count(), [kept, 1500, 2000]);

        drop(running);
        target.machine.drives.insert(0, missing);
        let running = target.serve();
        client.await_health();
        client.run("scrub DIR");
        daemon.stop();

        // The drive that was away must now do for another.
        drop(running);
        target.machine.drives.pop();
        let _running = target.serve();
        let daemon = client.mount("");
        assert_eq!(count(), [kept, 1500, 2000]);
        daemon.stop();
    });
}

#[test]
fn either_of_two_targets_is_enough_and_one_can_be_replaced() {
    isolated(|lan| {
        let (near, far) = (target(1, DRIVE_MIB, None), target(1, DRIVE_MIB, Some(lan)));
        let client = Client::new(&format!("--target 127.0.0.1 --target {}", lan.target_address()));
        let [first, second] = ["first", "second"].map(|name| Database::at(&client.dir, name));
        let far_running = far.serve();
        client.fails("format --yes", 3, "127.0.0.1:8009");
        let near_running = near.serve();
        client.run("format --yes");
        let daemon = client.mount("");
        first.fill(3000, DIRECT);
        daemon.stop();

        drop(near_running);
        let daemon = client.mount("");
        assert_eq!(first.verified_keys(), 3000);
        second.fill(2000, DIRECT);
        let near_running = near.serve();
        client.await_health();
        daemon.stop();

        // All that the new drive gets has been through the target that was away.
        drop(far_running);
        let new = target(1, DRIVE_MIB, Some(lan));
        let _new_running = new.serve();
        let namespace = format!("{}:4420/1", lan.target_address());
        client.fails("replace 127.0.0.1:4420/2 --yes", 2, "is not offered");
        assert!(client.run("status").contains("degraded"));
        let replace = format!("replace {namespace} --yes");
        client.fails(&format!("{replace} --member 9"), 1, "no absent one has its number");
        // Without its witness, half of the store is refused.
        for (command, outcome) in
            [("status", "degraded"), ("scrub", "0 lost"), (&replace, "replaced member ")]
        {
            fs::remove_dir_all(client.home.path().join("gimbal")).unwrap();
            client.fails(command, 1, "use --accept-stale");
            assert!(client.run(&format!("{command} --accept-stale")).contains(outcome));
        }
        drop(near_running);
        let daemon = client.mount("");
        assert_eq!([&first, &second].map(Database::verified_keys), [3000, 2000]);
        daemon.stop();
    });
}

#[test]
fn linux_will_do_as_a_target() {
    isolated(|lan| {
        let drives = target(2, DRIVE_MIB, None);
        let _linux = nvmet(lan, &drives);
        let client = Client::on(lan);
        client.run("format --yes");
        let database = Database::at(&client.dir, "db");
        let daemon = client.mount("");
        database.fill(2000, "");
        daemon.stop();
        let daemon = client.mount("");
        assert_eq!(database.verified_keys(), 2000);
        daemon.stop();
        view::a_late_write_lands_before_the_next(lan);
    });
}

/// Boots Linux, and has it export each of these drives as a subsystem on port 8009.
fn nvmet(lan: &Lan, drives: &Target) -> Guest {
    let mut machine = Guest::machine(lan.tap(1));
    machine.drives.clone_from(&drives.machine.drives);
    let mut linux = Guest::boot(&machine, lan.target_address());
    let export = include_str!("../../../../tests/bench/src/nvmet.sh");
    linux.run(&format!(
        "address={} port=8009
        {export}
        until [ -b /dev/nvme1n1 ]; do sleep 0.1; done
        mkdir -p ${{subsystem}}2/namespaces/1
        cd ${{subsystem}}2
        echo 1 >attr_allow_any_host
        printf /dev/nvme1n1 >namespaces/1/device_path
        echo 1 >namespaces/1/enable
        ln -s $PWD $listener/subsystems/",
        lan.target_address()
    ));
    linux
}
