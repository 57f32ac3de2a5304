//! Resets the machine if any core stops going round its loop. It runs only once the target serves:
//! before that every wait has its own limit, and a reset would only repeat the failure.

use crate::{cpu, machine::Machine};
use gimbal_base::{Instant, Span};
use gimbal_drivers::{mmio::Mmio, sp805::Watchdog};

static WATCHDOG: spin::Once<Watchdog<Mmio>> = spin::Once::new();

/// Starts the board's watchdog, if it has one. The first `cores` must then each keep a [`Pulse`].
pub fn start(machine: &mut Machine, cores: usize) {
    if let Some((registers, board)) = machine.watchdog.take().zip(machine.board.watchdog.as_ref()) {
        WATCHDOG.call_once(|| Watchdog::start(registers, board.hertz, cores));
    }
}

/// Whether a machine that halts will be reset.
pub fn is_running() -> bool {
    WATCHDOG.is_completed()
}

/// A core's sign of life: the time at which it next answers the roll call.
#[derive(Default)]
pub struct Pulse(Instant);

impl Pulse {
    /// Call it on every pass. It touches shared memory once a second.
    #[inline]
    pub fn beat(&mut self, now: Instant) {
        if now >= self.0 {
            self.0 = answer(now);
        }
    }
}

#[cold]
fn answer(now: Instant) -> Instant {
    if let Some(watchdog) = WATCHDOG.get() {
        watchdog.answer(cpu::current());
    }
    now + Span::from_secs(1)
}
