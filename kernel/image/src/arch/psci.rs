//! Calls to the firmware that powers cores and the machine.

use super::{clean, entry};
use aarch64_cpu::asm::barrier;
use aarch64_cpu::registers::{Readable, TTBR0_EL1};
use gimbal_board::{Conduit, PAGE};
use gimbal_drivers::dma::{Arena, OutOfMemory};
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

/// Where cores begin: a jump to the image, which may lie where firmware refuses to start one.
///
/// A Stingray's takes no address from 0x8f00_0000 to 4 GiB, just where loaders like to put things.
pub struct Gate(u64);

impl Gate {
    /// Places it in the arena's lowest bank. It runs with the MMU off, so its mapping is no matter.
    pub fn new(arena: &mut Arena) -> Result<Self, OutOfMemory> {
        /// `ldr x1, .+8` and `br x1`.
        const JUMP: [u32; 2] = [0x5800_0041, 0xd61f_0020];
        let mut gate = arena.buffer(PAGE as usize, PAGE as usize)?;
        gate[..8].copy_from_slice(JUMP.map(u32::to_le_bytes).as_flattened());
        gate[8..16].copy_from_slice(&entry::secondary().to_le_bytes());
        clean(&gate);
        Ok(Self(gate.bus_address()))
    }
}

/// Starts the core with `affinity`, under this core's page tables and on the stacks of `index`.
///
/// # Safety
///
/// `index` is below `MAX_CORES`, and no other core has it.
pub unsafe fn start(gate: &Gate, affinity: u64, index: usize) -> Result<(), psci::Error> {
    let context = TTBR0_EL1.get() + index as u64;
    barrier::dsb(barrier::ISH);
    match CONDUIT.get().ok_or(psci::Error::NotSupported)? {
        Conduit::Hvc => psci::cpu_on::<Hvc>(affinity, gate.0, context),
        Conduit::Smc => psci::cpu_on::<Smc>(affinity, gate.0, context),
    }
}

/// Powers the machine off. It returns if firmware cannot.
pub fn power_off() {
    let _ = CONDUIT.get().map(|conduit| match conduit {
        Conduit::Hvc => psci::system_off::<Hvc>(),
        Conduit::Smc => psci::system_off::<Smc>(),
    });
}

/// Resets the whole machine, its devices included. It returns if firmware cannot.
pub fn restart() {
    let _ = CONDUIT.get().map(|conduit| match conduit {
        Conduit::Hvc => psci::system_reset::<Hvc>(),
        Conduit::Smc => psci::system_reset::<Smc>(),
    });
}
