//! Catches a core that stops going round its loop. It runs only once the target serves: before that
//! every wait has its own limit, and a restart would only repeat the failure.
//!
//! Each core keeps pushing an alarm of its own ahead, so a healthy one takes no interrupt. Once the
//! alarm is due, the handler in `entry.s` counts strikes, and after the last reports where the core
//! is. A strike needs the core to run, so a paused or starved emulator earns few of them.
//!
//! A core that hangs on the bus takes no interrupt. Only a board's own watchdog catches that.

use crate::{arch, cpu, machine::Machine, stop};
use aarch64_cpu::asm::barrier;
use aarch64_cpu::registers::{CNTFRQ_EL0, CNTP_CTL_EL0, CNTP_CVAL_EL0, CNTPCT_EL0, TPIDR_EL0};
use aarch64_cpu::registers::{Readable, Writeable};
use gimbal_base::{Instant, Span};
use gimbal_drivers::{mmio::Mmio, sp805::Watchdog};

/// An idle core passes once a second, so its answers can be two apart.
const ALARM_SECONDS: u64 = 3;
const LAST_WORDS_SECONDS: u64 = 10;
/// A power of two.
pub const STRIKES_PER_SECOND: u64 = 128;
const STRIKES: u64 = 5 * STRIKES_PER_SECOND;

static WATCHDOG: spin::Once<Watchdog<Mmio>> = spin::Once::new();

/// Starts the board's watchdog, if it has one. The first `cores` must then each keep a [`Pulse`].
pub fn start(machine: &mut Machine, cores: usize) {
    if let Some((registers, board)) = machine.watchdog.take().zip(machine.board.watchdog.as_ref()) {
        WATCHDOG.call_once(|| Watchdog::start(registers, board.hertz, cores));
    }
}

/// A core's sign of life: the time at which it next answers the roll call.
#[derive(Default)]
pub struct Pulse(Instant);

impl Pulse {
    /// Call it on every pass. The first call sets the core's alarm.
    #[inline]
    pub fn beat(&mut self, now: Instant) {
        if now >= self.0 {
            self.0 = answer(now);
        }
    }
}

#[cold]
#[inline(never)]
fn answer(now: Instant) -> Instant {
    stop::halt_if_stopping();
    set_alarm(ALARM_SECONDS);
    if let Some(watchdog) = WATCHDOG.get() {
        watchdog.answer(cpu::current());
    }
    now + Span::from_secs(1)
}

/// Limits the time that a failed core spends on its report, even in an exception handler.
pub fn limit_last_words() {
    set_alarm(LAST_WORDS_SECONDS);
    barrier::isb(barrier::SY);
    arch::unmask_interrupts();
}

fn set_alarm(seconds: u64) {
    TPIDR_EL0.set(STRIKES);
    CNTP_CVAL_EL0.set(CNTPCT_EL0.get() + seconds * CNTFRQ_EL0.get());
    CNTP_CTL_EL0.write(CNTP_CTL_EL0::ENABLE::SET);
}
