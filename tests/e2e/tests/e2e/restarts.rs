//! A target that fails in service says why, and comes back.

use std::time::{Duration, Instant};
use std::{fs, thread};

use gimbal_e2e::{Debugger, Lan, Ledger, Paused, Running, Target, connect_all, image, isolated};
use gimbal_e2e::{family, metrics_table, scrape};
use object::{Object, ObjectSymbol};
use rustix::process::{Pid, Signal, kill_process};

use crate::drives::hex_after;

const HOST: &str = "nqn.2027-01.example:test";

struct Rig<'a> {
    lan: &'a Lan,
    running: Running,
    debugger: Debugger,
    /// Where the image is.
    base: u64,
    ledgers: [Ledger; 2],
    _target: Target,
}

impl<'a> Rig<'a> {
    fn serve(lan: &'a Lan, cores: u8, el2: bool) -> Self {
        let config = format!("allow_any_host = true\n{}{}", lan.target_config(), metrics_table());
        let mut target = Target::new(&config, 2);
        let machine = &mut target.machine;
        (machine.cores, machine.el2, machine.restarts) = (cores, el2, true);
        (machine.network, machine.command_line) = (lan.tap(1), "verbose".into());
        let debugger = Debugger::add_to(machine);
        let mut running = target.boot();
        let base = hex_after(&running.console.until("gimbal: ready on "), "running at 0x");
        let mut rig = Self {
            lan,
            running,
            debugger,
            base,
            ledgers: [0, 1].map(Ledger::new),
            _target: target,
        };
        rig.use_drives();
        rig
    }

    /// Checks all that was written so far, and writes more.
    fn use_drives(&mut self) {
        let drives = connect_all(self.lan.target_address(), HOST);
        assert_eq!(drives.len(), 2);
        for (ledger, (mut controller, namespace)) in self.ledgers.iter_mut().zip(drives) {
            ledger.audit(&mut controller, &namespace);
            ledger.batch(&mut controller, &namespace, Ledger::DEPTH, 8).unwrap();
        }
    }

    /// The address of the function whose mangled name holds `name`.
    fn function(&self, name: &str) -> u64 {
        let elf = fs::read(image().with_file_name("gimbal.elf")).unwrap();
        let elf = object::File::parse(&*elf).unwrap();
        self.base
            + elf.symbols().find(|it| it.name().unwrap().contains(name)).expect(name).address()
    }

    /// Sends `core` from its loop to `address`.
    fn divert(&self, core: u8, address: u64, prepare: impl FnOnce(&mut Paused)) {
        let in_the_loop = self.function("8watchdog6answer");
        self.debugger.pause(|machine| {
            machine.run_to(core, in_the_loop);
            prepare(machine);
            machine.set(core, Paused::PC, address);
        });
    }

    /// Makes `core` spin on a branch to itself, in the image's header.
    fn wedge(&mut self, core: u8) {
        self.divert(core, self.base + 0x40, |machine| machine.write(self.base + 0x40, 0x1400_0000));
        self.running
            .console
            .until(&format!("gimbal: core {core} is stuck (pc image+0x40, lr image+"));
    }

    fn comes_back(&mut self) {
        self.running.console.until("gimbal: restarting in ");
        self.running.console.until("gimbal: ready on ");
        self.use_drives();
    }
}

#[test]
fn a_lone_core_is_restarted_when_stuck_and_not_when_paused() {
    isolated(|lan| {
        let mut rig = Rig::serve(lan, 1, false);
        let qemu = Pid::from_raw(rig.running.qemu.id() as i32).unwrap();
        let (mut controller, namespace) = connect_all(lan.target_address(), HOST).remove(0);
        // Under load, and for longer than a stuck core is given. No connection outlives a restart.
        thread::scope(|scope| {
            let pause = scope.spawn(|| {
                thread::sleep(Duration::from_millis(100));
                kill_process(qemu, Signal::STOP).unwrap();
                thread::sleep(Duration::from_secs(9));
                kill_process(qemu, Signal::CONT).unwrap();
                thread::sleep(Duration::from_millis(100));
            });
            while !pause.is_finished() {
                rig.ledgers[0].batch(&mut controller, &namespace, Ledger::DEPTH, 32).unwrap();
            }
        });

        rig.wedge(0);
        let wedged = Instant::now();
        rig.comes_back();
        let uptime = family(&scrape(lan.target_address()), "gimbal_uptime_seconds")[""];
        assert!(uptime as u64 <= wedged.elapsed().as_secs() + 5, "up for {uptime} s");

        rig.divert(0, 8, |_| ());
        rig.running.console.until("gimbal: fault on core 0: jump to unmapped address 0x8 ");
        rig.running.console.until("gimbal: restarting in ");
    });
}

#[test]
fn one_core_of_several_restarts_the_machine_but_not_in_a_tight_loop() {
    isolated(|lan| {
        let start = Instant::now();
        let mut rig = Rig::serve(lan, 3, true);
        rig.divert(2, rig.function("18handle_alloc_error"), |machine| {
            [0, 1].into_iter().for_each(|register| machine.set(2, register, 64));
        });
        rig.running.console.until("gimbal: panic on core 2: memory allocation of 64 bytes failed");
        rig.comes_back();
        assert!(start.elapsed() >= Duration::from_secs(10));

        rig.wedge(1);
        rig.running.console.until("gimbal: restarting in ");
    });
}
