//! An unmodified Debian host uses the target's drives.

use std::collections::HashSet;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};

use gimbal_e2e::{Guest, Lan, Running, Target, isolated};

use crate::drives;
use crate::linux_host::{Disk, Host, field};

const DIGESTS: &str = "--hdr-digest --data-digest";

#[test]
fn four_drives_on_four_cores_with_a_queue_each() {
    isolated(|lan| {
        let mut target = four_unlike_drives(lan);
        target.machine.cores = 4;
        target.machine.network = lan.tap(4);
        let mut host = Host { guest: Guest::on(lan), target: lan.target_address(), drives: 4 };
        use_every_drive(&target, &mut host);
        drives::show_faults_to_linux(&mut target, &mut host);
    });
}

#[test]
fn four_drives_on_one_core() {
    isolated(|lan| {
        let mut target = four_unlike_drives(lan);
        target.machine.network = lan.tap(1);
        let mut host = Host { guest: Guest::on(lan), target: lan.target_address(), drives: 4 };
        write_through_two_controllers(&target, &mut host);
        use_every_drive(&target, &mut host);
    });
}

#[test]
fn one_drive_in_256_mib_by_dhcp_without_offloads() {
    isolated(|lan| {
        let mut target = Target::new("allow_any_host = true\nnetwork.advertise = \"10.0.2.2\"", 1);
        target.machine.cores = 2;
        target.machine.memory_mib = 256;
        let guest = Guest::on_user_network(lan);
        use_every_drive(&target, &mut Host { guest, target: [10, 0, 2, 2].into(), drives: 1 });
    });
}

fn four_unlike_drives(lan: &Lan) -> Target {
    let mut target = Target::new(&format!("allow_any_host = true\n{}", lan.target_config()), 4);
    let drives = &mut target.machine.drives;
    drives[1].block_size = 4096;
    drives[2].mdts = 2;
    drives[2].behind_switch = true;
    drives[3].behind_switch = true;
    target
}

fn use_every_drive(target: &Target, host: &mut Host) {
    let running = target.serve();
    host.discover("");
    let disks = host.connect_all("");
    let identities = check_geometry(target, host, &disks);
    host.verify_with_fio(&disks, 0);
    check_data_reaches_each_file(target, host, &disks);
    host.disconnect_all();

    host.discover(DIGESTS);
    let disks = host.connect_all(DIGESTS);
    host.verify_with_fio(&disks, 32);
    for disk in &disks {
        check_smart_log(host, disk);
        check_write_zeroes(host, disk);
        check_reset(host, disk);
    }
    let files: Vec<_> = disks.iter().map(|disk| make_files(host, disk)).collect();
    (0..disks.len()).for_each(|index| check_trim(target, index, host, &disks[index]));
    host.disconnect_all();

    let running = restart(target, running);
    let disks = host.connect_all("");
    assert_eq!(check_geometry(target, host, &disks), identities);
    assert_eq!(read_files(host, &disks), files);
    host.assert_clean_log();

    // With the host still connected, its IO waits while it reconnects by itself.
    let mut running = restart(target, running);
    assert_eq!(read_files(host, &disks), files);
    host.disconnect_all();
    assert!(!running.console.has_ended());
}

/// The second controller puts the first in doubt, which must not hold up its writes.
fn write_through_two_controllers(target: &Target, host: &mut Host) {
    let _running = target.serve();
    let disks = host.connect_all(DIGESTS);
    let (address, controller) = (host.target, &disks[0].controller);
    let subsystem = format!("$(dirname /sys/class/nvme-subsystem/*/{controller})");
    host.guest.run(&format!(
        "echo round-robin >{subsystem}/iopolicy
        nvme connect -t tcp -a {address} -s 4420 --keep-alive-tmo=30 --duplicate-connect \
            -n $(cat /sys/class/nvme/{controller}/subsysnqn)"
    ));
    host.verify_with_fio(&disks[..1], 0);
    let paths = host.guest.run(&format!("cat {subsystem}/nvme*/nvme*c*n1/stat"));
    let writes: Vec<_> = paths.lines().filter_map(|it| it.split_whitespace().nth(4)).collect();
    assert!(writes.len() == 2 && !writes.contains(&"0"), "writes by path: {writes:?}");
    host.disconnect_all();
}

fn restart(target: &Target, mut running: Running) -> Running {
    assert!(!running.console.has_ended());
    drop(running);
    target.serve()
}

/// Returns the disks' identifiers.
fn check_geometry(target: &Target, host: &mut Host, disks: &[Disk]) -> Vec<String> {
    for (disk, drive) in disks.iter().zip(&target.machine.drives) {
        assert_eq!(host.attribute(disk, "size"), (Target::DRIVE_BYTES / 512).to_string());
        assert_eq!(host.attribute(disk, "queue/logical_block_size"), drive.block_size.to_string());
    }
    let identities: Vec<_> = disks.iter().map(|disk| host.attribute(disk, "wwid")).collect();
    assert_eq!(HashSet::<_>::from_iter(&identities).len(), disks.len());
    identities
}

/// Reading back cannot show that data is on the right drive at the right address. Its file can.
fn check_data_reaches_each_file(target: &Target, host: &mut Host, disks: &[Disk]) {
    const LAST_BLOCK: u64 = Target::DRIVE_BYTES / 4096 - 1;
    for (Disk { name, .. }, file) in disks.iter().zip(&target.files) {
        host.guest.run(&format!(
            "echo {name} | dd of=/dev/{name} bs=4096 seek={LAST_BLOCK} conv=sync,fsync status=none"
        ));
        let mut found = vec![0; name.len()];
        File::open(&file.path).unwrap().read_exact_at(&mut found, LAST_BLOCK * 4096).unwrap();
        assert_eq!(found, name.as_bytes());
    }
}

fn check_smart_log(host: &mut Host, disk: &Disk) {
    let log = host.guest.run(&format!("nvme smart-log /dev/{}", disk.controller));
    // QEMU's drive always reports 323 K, and counts the writes that fio made.
    assert!(field(&log, "temperature").contains("323 K"), "{log}");
    assert_ne!(field(&log, "host_write_commands"), "0");
}

/// Clears the second MiB of what fio wrote with large blocks, and nothing beside it.
fn check_write_zeroes(host: &mut Host, disk: &Disk) {
    const MIB: u32 = 8;
    let block: u32 = host.attribute(disk, "queue/logical_block_size").parse().unwrap();
    let (name, blocks) = (&disk.name, (1 << 20) / block);
    let digests = |host: &mut Host| [MIB - 1, MIB, MIB + 1].map(|at| host.digest(disk, at, 1));
    let [below, before, above] = digests(host);
    let (start, count) = (MIB * blocks, blocks - 1);
    host.guest
        .run(&format!("nvme write-zeroes /dev/{name} --start-block={start} --block-count={count}"));
    let zeros = host.guest.run("head -c 1048576 /dev/zero | md5sum");
    assert_ne!(before, zeros);
    assert_eq!(digests(host), [below, zeros, above]);
}

fn check_reset(host: &mut Host, disk: &Disk) {
    let before = host.digest(disk, 3, 1);
    let controller = &disk.controller;
    let state = host
        .guest
        .run(&format!("nvme reset /dev/{controller}; cat /sys/class/nvme/{controller}/state"));
    assert_eq!(state, "live");
    assert_eq!(host.digest(disk, 3, 1), before);
}

const LIST_FILES: &str = "cd /mnt; find . -type f | sort | xargs md5sum | md5sum; cd /";

/// Makes ext4 with some files on it, and returns their digest.
fn make_files(host: &mut Host, Disk { name, .. }: &Disk) -> String {
    host.guest.run(&format!(
        "/usr/sbin/mke2fs -q -F -t ext4 -b 4096 /dev/{name}
        mount -t ext4 /dev/{name} /mnt
        cp -r /usr/bin/fio /usr/lib/modules/*/kernel/drivers /mnt
        echo {name} >/mnt/name
        dd if=/dev/zero of=/mnt/scratch bs=1M count=4 conv=fsync status=none
        rm /mnt/scratch
        {LIST_FILES}
        umount /mnt"
    ))
}

/// Trimming must free the space of the deleted file in the drive's own file.
fn check_trim(target: &Target, index: usize, host: &mut Host, disk: &Disk) {
    let allocated = || fs::metadata(&target.files[index].path).unwrap().blocks() * 512;
    let before = allocated();
    host.guest.run(&format!("mount -t ext4 /dev/{} /mnt; fstrim /mnt; umount /mnt", disk.name));
    let after = allocated();
    assert!(after + (3 << 20) < before, "trimming took {before} bytes only to {after}");
}

fn read_files(host: &mut Host, disks: &[Disk]) -> Vec<String> {
    let read = |Disk { name, .. }: &Disk| {
        host.guest.run(&format!(
            "echo 3 >/proc/sys/vm/drop_caches
            /usr/sbin/e2fsck -f -n /dev/{name} >/tmp/fsck 2>&1 || {{ cat /tmp/fsck; false; }}
            mount -t ext4 -o ro /dev/{name} /mnt
            {LIST_FILES}
            umount /mnt"
        ))
    };
    disks.iter().map(read).collect()
}
