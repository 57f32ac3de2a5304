//! Every core starts, sleeps, and is woken by the timer, by another core and by an MSI.

use crate::cpu::{Cpu, MAX_CORES, wake};
use crate::{machine::Machine, say, time::now};
use alloc::boxed::Box;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Release};
use gimbal_base::{Instant, Span};

const ROUNDS: u32 = 20;
/// A wait this long means that a wake-up was lost.
const PATIENCE: Span = Span::from_secs(20);

/// The last round that the boot core has announced, and that each core has answered.
static ASKED: [AtomicU32; MAX_CORES] = [const { AtomicU32::new(0) }; MAX_CORES];
static ANSWERED: [AtomicU32; MAX_CORES] = [const { AtomicU32::new(0) }; MAX_CORES];

pub fn check(machine: &mut Machine) {
    let Machine { cpu, cores, devices, .. } = machine;
    let count = cores.count();
    let has_msi =
        (0..count).all(|core| devices.msi(0, 0, count as u16, core as u16, core).is_some());
    timer(cpu);
    if has_msi {
        // An interrupt that comes before the sleep still ends it.
        devices.raise(0, 0, 0).expect("the ITS answers");
        sleep(cpu);
    }
    for core in 1..count {
        cores.start(core, Box::new(answer)).expect("the core starts");
        assert!(cores.start(core, Box::new(|_| panic!("a core started twice"))).is_err());
        for round in 1..=ROUNDS {
            ASKED[core].store(round, Release);
            if has_msi && round % 2 == 0 {
                devices.raise(0, 0, core as u16).expect("the ITS answers");
            } else {
                wake(core);
            }
            while ANSWERED[core].load(Acquire) != round {
                sleep(cpu);
            }
        }
    }
    say!("self-test woke {count} cores, {} MSIs", if has_msi { "with" } else { "without" });
}

fn answer(mut cpu: Cpu) {
    let core = cpu.index();
    timer(&mut cpu);
    defmt::info!("self-test runs here");
    for round in 1..=ROUNDS {
        while ASKED[core].load(Acquire) != round {
            sleep(&mut cpu);
        }
        ANSWERED[core].store(round, Release);
        wake(0);
    }
}

fn sleep(cpu: &mut Cpu) {
    let deadline = now() + PATIENCE;
    cpu.sleep_until(deadline);
    assert!(now() < deadline, "a wake-up was lost");
}

fn timer(cpu: &mut Cpu) {
    // A deadline that has passed ends every sleep, not just the first.
    cpu.sleep_until(Instant::ZERO);
    cpu.sleep_until(Instant::ZERO);
    let deadline = now() + Span::from_millis(2);
    let mut sleeps = 0;
    while now() < deadline {
        cpu.sleep_until(deadline);
        sleeps += 1;
    }
    assert!(sleeps < 5, "the core does not stay asleep");
}
