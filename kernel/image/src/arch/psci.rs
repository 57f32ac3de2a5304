//! Calls to the firmware that powers cores and the machine.

use super::entry;
use aarch64_cpu::asm::barrier;
use aarch64_cpu::registers::{Readable, TTBR0_EL1};
use gimbal_board::Conduit;
use smccc::{Hvc, Smc, psci};

static CONDUIT: spin::Once<Conduit> = spin::Once::new();

/// Says how firmware is called.
pub fn init(conduit: Conduit) {
    CONDUIT.call_once(|| conduit);
}

/// Whether the machine has PSCI.
pub fn is_present() -> bool {
    CONDUIT.is_completed()
}

/// Starts the core with `affinity`, under this core's page tables and on the stacks of `index`.
///
/// # Safety
///
/// `index` is below `MAX_CORES`, and no other core has it.
pub unsafe fn start(affinity: u64, index: usize) -> Result<(), psci::Error> {
    let context = TTBR0_EL1.get() + index as u64;
    barrier::dsb(barrier::ISH);
    match CONDUIT.get().ok_or(psci::Error::NotSupported)? {
        Conduit::Hvc => psci::cpu_on::<Hvc>(affinity, entry::secondary(), context),
        Conduit::Smc => psci::cpu_on::<Smc>(affinity, entry::secondary(), context),
    }
}

/// Powers the machine off. It returns if firmware cannot.
pub fn power_off() {
    let _ = CONDUIT.get().map(|conduit| match conduit {
        Conduit::Hvc => psci::system_off::<Hvc>(),
        Conduit::Smc => psci::system_off::<Smc>(),
    });
}
