//! Runs the target on the machine.

use crate::{log, machine::Machine, say};
use gimbal_base::Instant;

/// Never returns.
pub fn run(mut machine: Machine) -> ! {
    let config = machine.config.map(<[u8]>::len);
    defmt::info!("seed {=u64:#x}, configuration bytes {}", machine.seed, config);
    say!(
        "booted with {} cores, {} MiB free",
        machine.cores.count(),
        machine.arena.remaining() >> 20
    );
    loop {
        if !log::drain() {
            machine.cpu.sleep_until(Instant::NEVER);
        }
    }
}
