//! The GICv3 (Arm IHI 0069), which wakes sleeping cores and interrupts stuck ones.

#![allow(unsafe_code)]

mod its;

use crate::boot::mmio;
use crate::{arch, cpu, time};
use aarch64_cpu::asm::{barrier, wfi};
use alloc::vec::Vec;
use arm_gic::gicv3::{GicCpuInterface, SgiTarget, SgiTargetGroup};
use arm_gic::{IntId, InterruptGroup};
use core::ops::Range;
use gimbal_board::{Board, Timers};
use gimbal_drivers::gic::{Timeout, start_distributor, start_redistributor};
use gimbal_drivers::{dma::Arena, mmio::Registers};
use tock_registers::{LocalRegisterCopy, register_bitfields};

pub use its::{Its, MsiMessage};

const WAKE: IntId = IntId::sgi(0);

/// Lower is more urgent. With secure firmware the GIC may squeeze the priorities, the masks or both
/// into the upper half of the range, and these keep their order in each case.
mod priority {
    pub const ALARM: u8 = 0x00;
    pub const WHILE_RUNNING: u8 = 0xc0;
    pub const WAKING: u8 = 0xe0;
    pub const WHILE_ASLEEP: u8 = 0xff;
}

/// The two frames that every redistributor has.
const REDISTRIBUTOR_SIZE: u64 = 0x2_0000;
const GICR_TYPER: usize = 0x08;

register_bitfields![u64,
    RedistributorType [
        PHYSICAL_LPIS OFFSET(0) NUMBITS(1) [],
        VIRTUAL_LPIS OFFSET(1) NUMBITS(1) [],
        LAST OFFSET(4) NUMBITS(1) [],
        PROCESSOR OFFSET(8) NUMBITS(16) [],
        AFFINITY OFFSET(32) NUMBITS(32) [],
    ],
];

/// Why the GIC cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the GIC has no redistributor for CPU {0:#x}")]
    NoRedistributor(u64),
    #[error(transparent)]
    Timeout(#[from] Timeout),
}

/// A core's part of the GIC.
struct Redistributor {
    registers: Range<u64>,
    kind: LocalRegisterCopy<u64, RedistributorType::Register>,
    affinity: u64,
}

struct Shared {
    /// By core.
    redistributors: Vec<Redistributor>,
    timers: Timers,
}

static SHARED: spin::Once<Shared> = spin::Once::new();

/// Sets up all that the cores with these `affinities` share. Returns the ITS, if one is usable.
///
/// # Safety
///
/// It is called once, with the board's GIC mapped.
pub unsafe fn init(
    board: &Board,
    affinities: &[u64],
    arena: &mut Arena,
) -> Result<Option<Its>, Error> {
    // SAFETY: the distributor is mapped, and only this function uses it.
    start_distributor(&unsafe { mmio(&board.gic.distributor) }, &time::now)?;

    let find = |&affinity| {
        // SAFETY: the regions are those of the redistributors.
        let mut found = board.gic.redistributors.iter().map(|run| unsafe { search(run, affinity) });
        found.find_map(|it| it).ok_or(Error::NoRedistributor(affinity))
    };
    let redistributors = affinities.iter().map(find).collect::<Result<_, _>>()?;
    let shared = SHARED.call_once(|| Shared { redistributors, timers: board.timers });

    let ranges = board.bridges.iter().flat_map(|bridge| &bridge.msi_map);
    let devices = ranges.map(|range| range.devices.end).max();
    Ok(board.gic.its.as_ref().zip(devices).and_then(|(registers, devices)| {
        // SAFETY: the ITS is mapped, and no other core is running yet.
        unsafe { Its::new(registers, devices, &shared.redistributors, arena) }
    }))
}

/// # Safety
///
/// `run` is a mapped region of redistributors.
unsafe fn search(run: &Range<u64>, affinity: u64) -> Option<Redistributor> {
    // SAFETY: the caller says so.
    let region = unsafe { mmio(run) };
    let mut offset = 0;
    loop {
        let frames = region.window(offset as usize, REDISTRIBUTOR_SIZE as usize)?;
        let kind = LocalRegisterCopy::new(frames.read64(GICR_TYPER));
        // The register packs the four levels that the MPIDR leaves a gap in.
        if kind.read(RedistributorType::AFFINITY) == affinity >> 32 << 24 | affinity & 0xff_ffff {
            let start = run.start + offset;
            let registers = start..start + REDISTRIBUTOR_SIZE;
            return Some(Redistributor { registers, kind, affinity });
        }
        if kind.is_set(RedistributorType::LAST) {
            return None;
        }
        offset += REDISTRIBUTOR_SIZE << kind.read(RedistributorType::VIRTUAL_LPIS);
    }
}

/// Lets the timers, [`wake`] and MSIs reach the calling core. Returns the interrupt of the timer
/// that wakes it.
pub fn init_core() -> Result<IntId, Error> {
    let Shared { redistributors, timers } = SHARED.get().expect("the GIC is set up first");
    // SAFETY: it is mapped, and after `init` only its own core uses it.
    let registers = unsafe { mmio(&redistributors[cpu::current()].registers) };
    let interrupts = [
        (WAKE.into(), priority::WAKING),
        (timers.virtual_interrupt, priority::WAKING),
        (timers.physical_interrupt, priority::ALARM),
    ];
    start_redistributor(&registers, &interrupts, &time::now)?;
    GicCpuInterface::enable_system_register_el1();
    barrier::isb(barrier::SY);
    // SAFETY: zero only makes the end of an interrupt deactivate it too.
    unsafe { core::arch::asm!("msr icc_ctlr_el1, xzr", options(nomem, nostack)) };
    GicCpuInterface::set_priority_mask(priority::WHILE_RUNNING);
    GicCpuInterface::enable_group1(true);
    barrier::isb(barrier::SY);
    arch::unmask_interrupts();
    Ok(IntId::ppi(timers.virtual_interrupt - 16))
}

/// Ends the current or the next sleep of `core`, which then sees all that was written before.
#[inline]
pub fn wake(core: usize) {
    let Some(target) = SHARED.get().and_then(|shared| shared.redistributors.get(core)) else {
        return;
    };
    let [affinity0, affinity1, affinity2, _, affinity3, ..] = target.affinity.to_le_bytes();
    let target_list = 1 << (affinity0 % 16);
    let target = SgiTarget::List { affinity3, affinity2, affinity1, target_list };
    barrier::dsb(barrier::ISHST);
    // The one error is an id that is not an SGI's.
    let _ = GicCpuInterface::send_sgi(WAKE, target, SgiTargetGroup::CurrentGroup1);
    barrier::isb(barrier::SY);
}

/// Waits for an interrupt. Then clears those that are pending, showing each to `seen` before it ends.
#[inline]
pub fn sleep(mut seen: impl FnMut(IntId)) {
    arch::mask_interrupts();
    GicCpuInterface::set_priority_mask(priority::WHILE_ASLEEP);
    // Doorbells leave the core before it stops, and the GIC learns of the mask.
    barrier::dsb(barrier::SY);
    wfi();
    // Any beyond the bound stay pending, and only cut the next sleep short.
    for _ in 0..32 {
        if !GicCpuInterface::handle_interrupt(InterruptGroup::Group1, &mut seen) {
            break;
        }
        barrier::isb(barrier::SY);
    }
    GicCpuInterface::set_priority_mask(priority::WHILE_RUNNING);
    arch::unmask_interrupts();
    // The caller's poll must not be done ahead of the acknowledgement, or an event between the two
    // would be cleared unseen.
    barrier::dsb(barrier::SY);
}

/// Keeps interrupts from ever waking the calling core again.
pub fn silence_core() {
    arch::mask_interrupts();
    // Before `init`, there may be no GICv3 to talk to.
    if SHARED.is_completed() {
        GicCpuInterface::enable_system_register_el1();
        barrier::isb(barrier::SY);
        GicCpuInterface::enable_group1(false);
    }
}
