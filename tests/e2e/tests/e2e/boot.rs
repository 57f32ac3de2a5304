//! How the image starts, stops and takes its configuration. The host is the user-space initiator.

use std::net::Ipv4Addr;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};
use std::{fs, thread};

use gimbal_e2e::{Target, connect_all, image, isolated, measured};
use gimbal_initiator::{Controller, Error, Options};
use gimbal_qemu::{Initrd, Network};
use gimbal_wire::tcp::FIRST_IO_PORT;

const OPEN: &str = "allow_any_host = true\nnetwork.advertise = \"127.0.0.1\"\n";
const HOST: &str = "nqn.2027-01.example:test";

/// Writes to every drive that is offered, reads that back, and returns how many there were.
fn use_drives(address: Ipv4Addr) -> usize {
    let mut drives = connect_all(address, HOST);
    for (index, (controller, namespace)) in drives.iter_mut().enumerate() {
        let data: Vec<_> = (0..64 * 1024).map(|at| (at / 512 + index) as u8).collect();
        controller.write(namespace, 4096, &data).unwrap();
        assert!(controller.read(namespace, 4096, data.len()).unwrap() == data, "drive {index}");
    }
    drives.len()
}

fn assert_untouched(target: &Target) {
    for file in &target.files {
        assert_eq!(fs::metadata(&file.path).unwrap().blocks(), 0, "a sparse file was written");
    }
}

/// What the image prints before it powers off, given this command line.
fn last_words(command_line: &str, cores: u8, el2: bool) -> String {
    let mut target = Target::new("", 0);
    target.machine.network = Network::User { forward: Vec::new() };
    target.machine.command_line = command_line.into();
    target.machine.cores = cores;
    target.machine.el2 = el2;
    target.boot().console.until_end()
}

#[test]
fn the_self_test_passes_at_el1_and_at_el2() {
    for (cores, el2) in [(1, false), (8, false), (8, true)] {
        let console = last_words("selftest", cores, el2);
        assert!(console.contains(&format!("self-test woke {cores} cores")));
        assert!(console.ends_with("gimbal: self-test passed\n"));
    }
}

#[test]
fn faults_and_panics_are_readable_and_power_off() {
    for (word, report) in [
        ("fault", "gimbal: fault on core 0: write to unmapped address 0x8"),
        ("stack", "stack overflow"),
        ("panic", "gimbal: panic on core 0: the command line asked for it"),
    ] {
        assert!(last_words(&format!("selftest={word}"), 2, false).contains(report), "{report}");
    }
}

#[test]
fn eight_cores_entered_at_el2_serve_eight_drives() {
    isolated(|_| {
        let mut target = Target::new(OPEN, 8);
        target.machine.cores = 8;
        target.machine.el2 = true;
        let mut running = target.serve();
        assert_eq!(use_drives(Ipv4Addr::LOCALHOST), 8);
        // This one is a log record, so it also shows that those decode.
        running.console.until(&format!("port 4427: {HOST} connected"));
    });
}

#[test]
fn serves_as_soon_as_it_says_so() {
    isolated(|lan| {
        let mut target = Target::new(&format!("allow_any_host = true\n{}", lan.target_config()), 4);
        target.machine.cores = 4;
        target.machine.network = lan.tap(1);
        let start = Instant::now();
        let _running = target.serve();
        let ready = start.elapsed();
        let mut drives = connect_all(lan.target_address(), HOST);
        assert_eq!(drives.len(), 4);
        for (controller, namespace) in &mut drives {
            assert_eq!(controller.read(namespace, 0, 512).unwrap(), [0; 512]);
        }
        let read = start.elapsed();
        measured(&format!("from QEMU's start, ready in {ready:.2?}, 4 drives read in {read:.2?}"));
    });
}

#[test]
fn an_idle_target_sleeps_and_wakes() {
    const WATCH: Duration = Duration::from_secs(3);
    isolated(|_| {
        let mut target = Target::new(OPEN, 4);
        target.machine.cores = 4;
        let running = target.serve();
        let mut drives = connect_all(Ipv4Addr::LOCALHOST, HOST);
        let before = cpu_time(running.qemu.id());
        thread::sleep(WATCH);
        let share = (cpu_time(running.qemu.id()) - before).div_duration_f64(WATCH);
        measured(&format!("an idle 4-core target uses {:.1}% of a host core", share * 100.0));
        assert!(share < 0.10);
        assert_eq!(drives.len(), 4);
        for (controller, namespace) in &mut drives {
            assert_eq!(controller.read(namespace, 0, 512).unwrap(), [0; 512]);
        }
    });
}

/// User and system time of all of a process's threads: fields 14 and 15 in proc_pid_stat(5).
fn cpu_time(process: u32) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let from_third = stat.rsplit_once(')').unwrap().1.split_whitespace();
    let ticks: u64 = from_third.skip(11).take(2).map(|field| field.parse::<u64>().unwrap()).sum();
    Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
}

#[test]
fn without_a_configuration_nobody_is_admitted() {
    isolated(|_| {
        let mut target = Target::new("", 1);
        target.machine.initrd = None;
        let mut running = target.boot();
        let console = running.console.until("gimbal: ready on ");
        assert!(console.contains("nobody is admitted") && console.contains("allow_any_host"));
        assert_eq!(use_drives(Ipv4Addr::LOCALHOST), 0);

        // Knowing the drive's name does not help.
        let nqn = console.split_whitespace().find(|word| word.starts_with("nqn.")).unwrap();
        let address = (Ipv4Addr::LOCALHOST, FIRST_IO_PORT).into();
        let options = Options::new(HOST.parse().unwrap());
        let error = Controller::connect(address, &nqn.parse().unwrap(), &options).err();
        assert!(matches!(error, Some(Error::Refused { .. })), "{error:?}");
        assert_untouched(&target);
    });
}

#[test]
fn a_bad_configuration_stops_the_boot_with_its_line_and_cause() {
    isolated(|_| {
        let target = Target::new("allow_any_host = true\n\n[network]\nadress = \"dhcp\"\n", 1);
        let console = target.boot().console.until_end();
        let report = console.lines().last().unwrap();
        assert!(report.starts_with("gimbal: configuration error: line 4: "));
        assert!(report.contains("adress"));
        assert!(!console.contains("gimbal: drive 0"));
        assert_untouched(&target);
    });
}

#[test]
fn an_initrd_replaces_the_built_in_configuration() {
    isolated(|_| {
        let folder = tempfile::tempdir().unwrap();
        let from_windows = format!("\u{feff}{}", OPEN.replace('\n', "\r\n"));
        let elf = image().with_file_name("gimbal.elf");
        let mut target = Target::new("", 1);
        target.machine.kernel =
            xtask::image::pack(&elf, folder.path(), Some(from_windows.as_bytes())).unwrap();

        let closed = Initrd::Bytes("# It admits nobody.".into());
        for (initrd, offered) in [(None, 1), (Some(closed), 0)] {
            target.machine.initrd = initrd;
            let _running = target.serve();
            assert_eq!(use_drives(Ipv4Addr::LOCALHOST), offered);
        }
    });
}
