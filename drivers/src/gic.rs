//! Starting the distributor and the redistributors of a GICv3 (Arm IHI 0069).
//!
//! Written out because each step ends in a wait, and `arm-gic` gives those no limit.

use crate::clock::Clock;
use crate::mmio::Registers;
use gimbal_base::Span;

const TIMEOUT: Span = Span::from_secs(1);
const CONTROL: usize = 0x00;

const GICD_TYPER: usize = 0x04;
const GICD_ICENABLER: usize = 0x180;
const GICD_ICENABLER_EXTENDED: usize = 0x1400;
const HAS_EXTENDED: u32 = 1 << 8;
const GROUP_1: u32 = 1 << 1;
const AFFINITY_ROUTING: u32 = 1 << 4;
const GICD_BUSY: u32 = 1 << 31;

const GICR_IIDR: usize = 0x04;
const GICR_TYPER: usize = 0x08;
const GICR_WAKER: usize = 0x14;
const GICR_PWRR: usize = 0x24;
const GICR_IGROUPR: usize = 0x1_0080;
const GICR_ISENABLER: usize = 0x1_0100;
const GICR_ICENABLER: usize = 0x1_0180;
const GICR_IPRIORITYR: usize = 0x1_0400;
const GICR_ICFGR_PPIS: usize = 0x1_0c04;
const GICR_BUSY: u32 = 1 << 3;
const PROCESSOR_SLEEP: u32 = 1 << 1;
const CHILDREN_ASLEEP: u32 = 1 << 2;
const POWERED_DOWN: u32 = 1;
/// The GIC-600, 600AE and 700, whose redistributors start without power.
const POWER_MANAGED: [u32; 3] = [0x0200_043b, 0x0300_043b, 0x0400_043b];

/// A step did not end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the GIC did not finish {0} in {ms} ms", ms = TIMEOUT.millis())]
pub struct Timeout(&'static str);

/// Turns every shared interrupt off, and lets group 1 through.
pub fn start_distributor(registers: &impl Registers, clock: &impl Clock) -> Result<(), Timeout> {
    let kind = registers.read32(GICD_TYPER);
    let extended = if kind & HAS_EXTENDED == 0 { 0 } else { (kind >> 27) + 1 };
    // The first word stands for the private interrupts.
    disable(registers, GICD_ICENABLER + 4, kind & 0x1f);
    disable(registers, GICD_ICENABLER_EXTENDED, extended);
    // Routing may change only while the group is off.
    for bit in [AFFINITY_ROUTING, GROUP_1] {
        registers.write32(CONTROL, registers.read32(CONTROL) | bit);
        wait(clock, "starting", || registers.read32(CONTROL) & GICD_BUSY == 0)?;
    }
    Ok(())
}

/// Wakes a core's redistributor with only these private interrupts on. Each is an id below 32 and
/// its priority.
pub fn start_redistributor(
    registers: &impl Registers,
    interrupts: &[(u32, u8)],
    clock: &impl Clock,
) -> Result<(), Timeout> {
    if POWER_MANAGED.contains(&(registers.read32(GICR_IIDR) & 0xff00_0fff)) {
        wait(clock, "powering a core's part", || {
            // Bits 2 and 3 differ while the power of its group is changing.
            if matches!(registers.read32(GICR_PWRR) >> 2 & 3, 0 | 3) {
                registers.write32(GICR_PWRR, 0);
            }
            registers.read32(GICR_PWRR) & POWERED_DOWN == 0
        })?;
    }
    let is_awake = || registers.read32(GICR_WAKER) & CHILDREN_ASLEEP == 0;
    if !is_awake() {
        registers.write32(GICR_WAKER, registers.read32(GICR_WAKER) & !PROCESSOR_SLEEP);
        wait(clock, "waking a core's part", is_awake)?;
    }
    disable(registers, GICR_ICENABLER, 1 + (registers.read32(GICR_TYPER) >> 27).min(2));
    wait(clock, "disabling interrupts", || registers.read32(CONTROL) & GICR_BUSY == 0)?;
    registers.write32(GICR_IGROUPR, u32::MAX);
    // Levels, which is what timers give.
    registers.write32(GICR_ICFGR_PPIS, 0);
    for &(id, priority) in interrupts {
        let word = GICR_IPRIORITYR + id as usize / 4 * 4;
        let mut priorities = registers.read32(word).to_le_bytes();
        priorities[id as usize % 4] = priority;
        registers.write32(word, u32::from_le_bytes(priorities));
        registers.write32(GICR_ISENABLER, 1 << id);
    }
    Ok(())
}

fn disable(registers: &impl Registers, first: usize, words: u32) {
    (0..words as usize).for_each(|word| registers.write32(first + 4 * word, u32::MAX));
}

fn wait(clock: &impl Clock, step: &'static str, done: impl Fn() -> bool) -> Result<(), Timeout> {
    clock.wait(TIMEOUT, || done().then_some(())).ok_or(Timeout(step))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::uart::tests::{Words, hasty_clock};

    #[test]
    fn a_gic_that_never_finishes_a_step_is_named() {
        let stuck_at = |at, bits| {
            Words(move |offset, _| match offset {
                _ if offset == at => bits,
                0x04 => 0x0201_743b,
                _ => 0,
            })
        };
        let clock = hasty_clock();
        assert_eq!(start_distributor(&stuck_at(0, 0), &clock), Ok(()));
        assert_eq!(start_distributor(&stuck_at(0, 1 << 31), &clock), Err(Timeout("starting")));
        for (at, bits, outcome) in [
            (0x00, 0, Ok(())),
            (0x24, 0b0101, Err(Timeout("powering a core's part"))),
            (0x14, 0b110, Err(Timeout("waking a core's part"))),
            (0x00, 0b1000, Err(Timeout("disabling interrupts"))),
        ] {
            assert_eq!(start_redistributor(&stuck_at(at, bits), &[(27, 0)], &clock), outcome);
        }
    }
}
