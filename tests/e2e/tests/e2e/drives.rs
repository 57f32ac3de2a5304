//! Drives that give errors, hang, fail or vanish, beside one that must not notice.

use std::net::Ipv4Addr;
use std::thread;
use std::time::{Duration, Instant};

use gimbal_e2e::{Debugger, Lan, Ledger, MIB, Paused, Running, Target, connect_all, eventually};
use gimbal_e2e::{family, isolated, measured, metrics_table, scrape};
use gimbal_initiator::{Controller, Error, Namespace, Request};
use gimbal_wire::Status;
use gimbal_wire::register::offset::{CC, CSTS, DOORBELLS};

use crate::linux_host::Host;

const HOST: &str = "nqn.2027-01.example:test";
const BAD_SECTOR: u64 = 250 * MIB;
const HOST_TIMEOUT: Duration = Duration::from_secs(30);

/// The hexadecimal number that follows `text` on the console.
pub fn hex_after(console: &str, text: &str) -> u64 {
    let digits = console.split_once(text).expect(text).1.split(|c: char| !c.is_ascii_hexdigit());
    u64::from_str_radix(digits.into_iter().next().unwrap(), 16).unwrap()
}

/// A running target whose drives can be tampered with.
struct Rig {
    running: Running,
    debugger: Debugger,
    /// What it printed while it started, which says where the drives are.
    console: String,
}

impl Rig {
    fn serve(target: &mut Target) -> Self {
        target.machine.command_line = "verbose".into();
        let debugger = Debugger::add_to(&mut target.machine);
        let mut running = target.boot();
        Self { console: running.console.until("gimbal: ready on "), running, debugger }
    }

    fn config_space(&self, bus: u64, device: u64) -> u64 {
        hex_after(&self.console, "Ecam at 0x") + (bus << 20 | device << 15)
    }

    fn registers(&self, machine: &mut Paused, drive: usize) -> u64 {
        let line = format!("starting drive {drive} at 00:");
        let bar = self.config_space(0, hex_after(&self.console, &line)) + 0x10;
        u64::from(machine.read(bar) & !0xf)
    }

    /// Cuts the power of the slot of the first drive behind the switch, and so QEMU deletes it.
    fn pull_drive(&self) {
        const SLOT_CONTROL: u64 = 0x90 + 0x18;
        const ALL_OFF: u32 = 0x07c0;
        self.debugger
            .pause(|machine| machine.write(self.config_space(2, 0) + SLOT_CONTROL, ALL_OFF));
    }

    /// Limits a drive to this many bytes a second, where 0 is no limit.
    fn throttle(&self, drive: usize, bytes: u32) {
        let command = format!("block_set_io_throttle drive{drive} {bytes} 0 0 0 0 0");
        assert_eq!(self.debugger.pause(|machine| machine.monitor(&command)), "");
    }
}

/// Enables a drive with queue entries of no size, to which it answers with its fatal state.
fn make_fatal(machine: &mut Paused, registers: u64) {
    const LARGEST_PAGES: u32 = 0xf << 7;
    machine.write(registers + u64::from(CC), 0);
    machine.write(registers + u64::from(CC), LARGEST_PAGES | 1);
    assert_eq!(machine.read(registers + u64::from(CSTS)), 0b10);
}

fn open_target(lan: &Lan, drives: u16) -> Target {
    let config = format!("allow_any_host = true\n{}{}", lan.target_config(), metrics_table());
    let mut target = Target::new(&config, drives);
    target.machine.network = lan.tap(1);
    target
}

#[track_caller]
fn status<T>(result: Result<T, Error>) -> Status {
    match result {
        Ok(_) => Status::SUCCESS,
        Err(Error::Refused { status, .. }) => status,
        Err(error) => panic!("{error}"),
    }
}

fn submit_reads((controller, namespace): &mut (Controller, Namespace), count: usize) {
    for _ in 0..count {
        controller.submit(Request::read(namespace, 0, vec![0; 4096]).unwrap());
    }
}

/// The statuses of `count` replies, each of which came before a host would have given up.
fn collect(controller: &mut Controller, count: usize, what: &str) -> Vec<Status> {
    let mut replies = Vec::new();
    while replies.len() < count {
        controller.poll(Duration::from_secs(1), &mut replies).unwrap();
    }
    let worst = replies.iter().map(|reply| reply.latency).max().unwrap();
    measured(&format!("{count} commands to {what} were answered within {worst:.1?}"));
    assert!(worst < HOST_TIMEOUT);
    replies.iter().map(|reply| reply.status()).collect()
}

#[test]
fn each_fault_costs_only_its_own_drive() {
    isolated(|lan| {
        let mut target = open_target(lan, 6);
        target.machine.drives[1].bad_sector = Some(BAD_SECTOR);
        target.machine.drives[5].behind_switch = true;
        let mut rig = Rig::serve(&mut target);
        let address = lan.target_address();
        let free_buffers = || {
            let pools = family(&scrape(address), "gimbal_pool_free");
            pools[r#"{core="0",pool="small_buffers"}"#]
        };
        let all_buffers = free_buffers();
        let drives = connect_all(lan.target_address(), HOST);
        let Ok([mut sound, worn, fatal, hung, dead, mut pulled]) = <[_; 6]>::try_from(drives)
        else {
            panic!("a drive is missing")
        };

        let faults = || {
            media_errors_pass_through(worn);
            a_fatal_state_is_reset(&mut rig, fatal);

            // Commands that are sent before the next check of the drive go to it, with their buffers.
            rig.pull_drive();
            submit_reads(&mut pulled, 8);
            assert_eq!(collect(&mut pulled.0, 8, "a removed drive"), [Status::DRIVE_FAILED; 8]);
            rig.running
                .console
                .until("drive 5 has failed, and so will all of its IO: the drive does not answer");
            let mut kept = 0;
            eventually("only the removed drive has buffers", || {
                kept = all_buffers - free_buffers();
                kept <= 8
            });
            assert_eq!(status(pulled.0.read(&pulled.1, 0, 4096)), Status::DRIVE_FAILED);
            assert_eq!(status(pulled.0.disconnect()), Status::DRIVE_FAILED);

            hung_drives_are_reset_or_given_up(address, &mut rig, hung, dead);
            // A drive that has finished a reset writes no more, so its buffers are used again.
            eventually("the buffers are back", || all_buffers - free_buffers() <= kept);
            measured(&format!("the removed drive kept {} buffers", all_buffers - free_buffers()));
        };
        // On the same core as all the others.
        let mut ledger = Ledger::new(0);
        thread::scope(|scope| {
            let faults = scope.spawn(faults);
            while !faults.is_finished() {
                ledger.batch(&mut sound.0, &sound.1, 4, 8).unwrap();
                thread::sleep(Duration::from_millis(50));
            }
        });
        measured(&format!("beside failing drives, IO took at most {:.0?}", ledger.worst));
        // Far less than any wait for a drive.
        assert!(ledger.worst < Duration::from_secs(5));
    });
}

fn media_errors_pass_through((mut controller, namespace): (Controller, Namespace)) {
    const WRITE_FAULT: u16 = 0x280;
    const UNRECOVERED_READ: u16 = 0x281;
    let around = BAD_SECTOR - 4096;
    assert_eq!(status(controller.read(&namespace, around, 8192)).code(), UNRECOVERED_READ);
    assert_eq!(status(controller.write(&namespace, around, &[1; 8192])).code(), WRITE_FAULT);
    controller.write(&namespace, around, &[2; 4096]).unwrap();
    assert_eq!(controller.read(&namespace, around, 4096).unwrap(), [2; 4096]);
}

fn a_fatal_state_is_reset(rig: &mut Rig, (mut controller, namespace): (Controller, Namespace)) {
    let mut ledger = Ledger::new(2);
    ledger.batch(&mut controller, &namespace, Ledger::DEPTH, 8).unwrap();
    rig.debugger.pause(|machine| {
        let registers = rig.registers(machine, 2);
        make_fatal(machine, registers);
    });
    // It succeeds if it comes after the check that finds the fault.
    let caught = status(controller.read(&namespace, 0, 4096));
    assert!(caught.is_ok() || caught.may_retry(), "{caught}");
    rig.running.console.until("drive 2 is being reset: the drive reports a fatal error");
    rig.running.console.until("drive 2 works again");
    // Its cache may have gone with it, so no flush can vouch for the writes before.
    assert!(!status(controller.flush(&namespace)).is_ok());
    ledger.audit(&mut controller, &namespace);
}

/// Throttling holds back every command but the first, and a reset lets those through.
fn hung_drives_are_reset_or_given_up(
    address: Ipv4Addr,
    rig: &mut Rig,
    mut hung: (Controller, Namespace),
    mut dead: (Controller, Namespace),
) {
    let mut ledger = Ledger::new(3);
    ledger.batch(&mut hung.0, &hung.1, Ledger::DEPTH, 8).unwrap();
    let mut leaving = connect_all(address, "nqn.2027-01.example:other").remove(3);
    [3, 4].into_iter().for_each(|drive| rig.throttle(drive, 1));
    thread::scope(|scope| {
        // A host that retries for as long as it is told to, with more commands than the drive gets.
        let retrying = scope.spawn(|| {
            let (mut replies, mut failed, start) = (Vec::new(), 0, Instant::now());
            submit_reads(&mut dead, 100);
            while failed < 100 {
                dead.0.poll(Duration::from_secs(1), &mut replies).unwrap();
                for reply in replies.drain(..) {
                    assert!(reply.latency < HOST_TIMEOUT);
                    match reply.status() {
                        Status::DRIVE_FAILED => failed += 1,
                        _ => submit_reads(&mut dead, 1),
                    }
                }
            }
            measured(&format!(
                "a drive that stays hung was given up after {:.1?}",
                start.elapsed()
            ));
        });
        hung.0.read(&hung.1, 0, 4096).unwrap();
        // A shutdown waits for the host's commands, but not for ever.
        scope.spawn(move || {
            submit_reads(&mut leaving, 2);
            eventually("its commands are sent", || {
                leaving.0.poll(Duration::from_millis(500), &mut Vec::new()).unwrap();
                leaving.0.in_flight() > 0
            });
            let start = Instant::now();
            leaving.0.disconnect().unwrap();
            measured(&format!("a shutdown behind a hung drive took {:.1?}", start.elapsed()));
            assert!(start.elapsed() < HOST_TIMEOUT);
        });
        submit_reads(&mut hung, 1);
        assert_eq!(collect(&mut hung.0, 1, "a hung drive"), [Status::INTERNAL]);
        // For the keep-alives.
        while !retrying.is_finished() {
            hung.0.poll(Duration::from_millis(100), &mut Vec::new()).unwrap();
        }
    });
    let console = rig.running.console.until("drive 4 has failed, and so will all of its IO");
    assert!(console.contains("drive 3 is being reset: the drive did not finish a command"));
    rig.throttle(3, 0);
    ledger.audit(&mut hung.0, &hung.1);
}

#[test]
fn drives_that_are_dead_at_boot_are_left_out() {
    isolated(|lan| {
        let mut target = open_target(lan, 3);
        target.machine.restarts = true;
        let mut rig = Rig::serve(&mut target);
        // In a second boot, two drives fail just as they get their first command.
        rig.debugger.pause(|machine| {
            let [silent, fatal] = [0, 1].map(|drive| rig.registers(machine, drive));
            machine.monitor("system_reset");
            machine.run_to_write(silent + u64::from(DOORBELLS));
            machine.write(silent + u64::from(CC), 0);
            machine.run_to_write(fatal + u64::from(DOORBELLS));
            make_fatal(machine, fatal);
        });
        let console = rig.running.console.until("gimbal: ready on ");
        assert!(console.contains("drive 0 is not exported: the drive did not finish Identify"));
        assert!(console.contains("drive 1 is not exported: the drive reports a fatal error"));
        assert!(console.contains("port 4422") && console.ends_with(", 1 drive\n"));
        let (mut controller, namespace) = connect_all(lan.target_address(), HOST).remove(0);
        let mut ledger = Ledger::new(0);
        ledger.batch(&mut controller, &namespace, Ledger::DEPTH, 8).unwrap();
        ledger.audit(&mut controller, &namespace);
    });
}

/// Linux gets a media error from drive 0 and loses drive 2, the first behind the switch.
pub fn show_faults_to_linux(target: &mut Target, host: &mut Host) {
    target.machine.drives[0].bad_sector = Some(BAD_SECTOR);
    let mut rig = Rig::serve(target);
    let disks = host.connect_all("");
    let before = disks.iter().map(|disk| host.digest(disk, 0, 1)).collect::<Vec<_>>();
    host.guest.run("dmesg -c >/dev/null");
    let mut fails = |drive: usize, offset: u64| {
        let (name, block) = (&disks[drive].name, offset / 4096);
        let read =
            format!("dd if=/dev/{name} of=/dev/null bs=4096 skip={block} count=1 iflag=direct");
        assert!(host.guest.try_run(&read).is_err());
        host.guest.run("dmesg -c")
    };
    let log = fails(0, BAD_SECTOR);
    assert!(log.contains("sct 0x2 / sc 0x81") && log.contains("critical medium error"), "{log}");
    rig.pull_drive();
    let log = fails(2, 0);
    assert!(
        log.contains("sct 0x0 / sc 0x6") && log.contains("DNR") && !log.contains("timeout"),
        "{log}"
    );
    rig.running.console.until("drive 2 has failed");
    for drive in [0, 1, 3] {
        assert_eq!(host.digest(&disks[drive], 0, 1), before[drive]);
    }
    host.disconnect_all();
}
