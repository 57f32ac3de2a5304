//! The Arm SP805 watchdog (Arm DDI 0270), fed only while every core answers a roll call.

use crate::mmio::Registers;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

const LOAD: usize = 0x000;
const CONTROL: usize = 0x008;
const CLEAR: usize = 0x00c;
const LOCK: usize = 0xc00;

const COUNT_AND_RESET: u32 = 0b11;
const KEY: u32 = 0x1acc_e551;

/// How long the machine may go unfed before it resets.
pub const TIMEOUT_SECONDS: u64 = 60;

/// Stops the watchdog, which firmware may have left running. Returns its control register as found.
pub fn stop(registers: &impl Registers) -> u32 {
    let control = registers.read32(CONTROL);
    if control & COUNT_AND_RESET != 0 {
        unlocked(registers, &[(CONTROL, 0)]);
    }
    control
}

fn unlocked(registers: &impl Registers, writes: &[(usize, u32)]) {
    registers.write32(LOCK, KEY);
    writes.iter().for_each(|&(offset, value)| registers.write32(offset, value));
    registers.write32(LOCK, 1);
    // The writes have arrived once a read returns.
    registers.read32(LOCK);
}

/// A running watchdog.
#[derive(Debug)]
pub struct Watchdog<R> {
    registers: R,
    /// A bit for each core that must answer.
    all: u32,
    /// Those that have, since the last meal.
    answered: AtomicU32,
}

impl<R: Registers> Watchdog<R> {
    /// Starts it, for `cores` of 1 to 32. If its rate is unknown, it waits as long as it can.
    pub fn start(registers: R, hertz: Option<u64>, cores: usize) -> Self {
        // The first countdown only raises an interrupt. The second resets.
        let ticks = hertz.and_then(|hertz| hertz.checked_mul(TIMEOUT_SECONDS / 2)?.try_into().ok());
        let ticks = ticks.filter(|&ticks| ticks > 0).unwrap_or(u32::MAX);
        unlocked(&registers, &[(LOAD, ticks), (CLEAR, 1), (CONTROL, COUNT_AND_RESET)]);
        Self { registers, all: u32::MAX >> (32 - cores), answered: AtomicU32::new(0) }
    }

    /// Records that `core` is making progress. The last core of a round feeds the watchdog.
    pub fn answer(&self, core: usize) {
        let before = self.answered.fetch_or(1 << core, Relaxed);
        // Only the answer that completes the round passes, so one core at a time has the registers.
        if before != self.all && before | 1 << core == self.all {
            unlocked(&self.registers, &[(CLEAR, 1)]);
            self.answered.store(0, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::uart::tests::Words;
    use alloc::vec::Vec;
    use core::cell::{Cell, RefCell};

    /// A device that was left running, and records the writes that its lock lets through.
    fn device(writes: &RefCell<Vec<(usize, u32)>>) -> impl Registers {
        let open = Cell::new(false);
        Words(move |offset, written| {
            match (offset, written) {
                (LOCK, Some(value)) => open.set(value == 0x1acc_e551),
                (LOCK, None) => assert!(!open.get(), "left unlocked"),
                (_, Some(value)) if open.get() => writes.borrow_mut().push((offset, value)),
                _ => {}
            }
            3
        })
    }

    #[test]
    fn stops_and_starts_with_a_minute_to_go() {
        let writes = RefCell::default();
        assert_eq!(stop(&device(&writes)), 3);
        Watchdog::start(device(&writes), Some(12_500_000), 8);
        assert_eq!(writes.take(), [(0x8, 0), (0x0, 375_000_000), (0xc, 1), (0x8, 3)]);
        for hertz in [None, Some(0), Some(1_000_000_000)] {
            Watchdog::start(device(&writes), hertz, 1);
            assert_eq!(writes.take()[0], (0x0, u32::MAX));
        }
    }

    #[test]
    fn one_silent_core_starves_it() {
        let writes = RefCell::default();
        let watchdog = Watchdog::start(device(&writes), Some(1), 3);
        writes.take();
        for _round in 0..2 {
            [0, 2, 0, 2, 2].into_iter().for_each(|core| watchdog.answer(core));
            assert_eq!(writes.take(), []);
            watchdog.answer(1);
            assert_eq!(writes.take(), [(0xc, 1)]);
        }
    }
}
