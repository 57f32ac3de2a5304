//! The GICv3 (Arm IHI 0069), used only to wake sleeping cores.

#![allow(unsafe_code)]

mod its;

use crate::boot::mmio;
use crate::cpu;
use aarch64_cpu::asm::barrier;
use alloc::vec::Vec;
use arm_gic::gicv3::{GicCpuInterface, GicDistributor, GicRedistributor};
use arm_gic::gicv3::{SgiTarget, SgiTargetGroup};
use arm_gic::{IntId, InterruptGroup, UniqueMmioPointer};
use core::ops::Range;
use core::ptr::{self, NonNull};
use gimbal_board::Board;
use gimbal_drivers::{dma::Arena, mmio::Registers};
use tock_registers::{LocalRegisterCopy, register_bitfields};

pub use its::{Its, MsiMessage};

const WAKE: IntId = IntId::sgi(0);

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

/// The GIC does not match its description.
#[derive(Debug, thiserror::Error)]
#[error("the GIC has no redistributor for CPU {0:#x}")]
pub struct Error(u64);

/// A core's part of the GIC.
struct Redistributor {
    registers: Range<u64>,
    kind: LocalRegisterCopy<u64, RedistributorType::Register>,
    affinity: u64,
}

struct Shared {
    /// By core.
    redistributors: Vec<Redistributor>,
    timer: IntId,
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
    let mut distributor = GicDistributor::new(unsafe { block(&board.gic.distributor) });
    distributor.enable_all_interrupts(false);
    distributor.configure_default_settings();

    let find = |&affinity| {
        // SAFETY: the regions are those of the redistributors.
        let mut found = board.gic.redistributors.iter().map(|run| unsafe { search(run, affinity) });
        found.find_map(|it| it).ok_or(Error(affinity))
    };
    let redistributors = affinities.iter().map(find).collect::<Result<_, _>>()?;
    let timer = IntId::ppi(board.timer_interrupt - 16);
    let shared = SHARED.call_once(|| Shared { redistributors, timer });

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

/// # Safety
///
/// `range` is a mapped block of `T`, which nothing else uses while the pointer lives.
unsafe fn block<'a, T>(range: &Range<u64>) -> UniqueMmioPointer<'a, T> {
    let start = NonNull::new(ptr::with_exposed_provenance_mut(range.start as usize));
    // SAFETY: the caller says so.
    unsafe { UniqueMmioPointer::new(start.expect("the GIC is not at address zero")) }
}

/// Lets the timer, [`wake`] and MSIs reach the calling core. Returns the timer's interrupt.
pub fn init_core() -> IntId {
    let shared = SHARED.get().expect("the GIC is set up before any core");
    let registers = &shared.redistributors[cpu::current()].registers;
    // SAFETY: after `init`, only its own core uses a redistributor.
    let mut redistributor = GicRedistributor::new(unsafe { block(registers) });
    redistributor.power_on();
    // The one error is that firmware has done it.
    let _ = redistributor.mark_core_awake();
    redistributor.configure_default_settings();
    for interrupt in [WAKE, shared.timer] {
        redistributor.enable_interrupt(interrupt, true).expect("both are private interrupts");
    }
    GicCpuInterface::enable_system_register_el1();
    barrier::isb(barrier::SY);
    // SAFETY: zero only makes the end of an interrupt deactivate it too.
    unsafe { core::arch::asm!("msr icc_ctlr_el1, xzr", options(nomem, nostack)) };
    GicCpuInterface::set_priority_mask(u8::MAX);
    GicCpuInterface::enable_group1(true);
    barrier::isb(barrier::SY);
    shared.timer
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

/// Clears pending interrupts, showing each to `seen` before it ends.
#[inline]
pub fn acknowledge(mut seen: impl FnMut(IntId)) {
    // Any beyond the bound stay pending, and only cut the next sleep short.
    for _ in 0..32 {
        if !GicCpuInterface::handle_interrupt(InterruptGroup::Group1, &mut seen) {
            break;
        }
        barrier::isb(barrier::SY);
    }
    // The caller's poll must not be done ahead of the acknowledgement, or an event between the two
    // would be cleared unseen.
    barrier::dsb(barrier::SY);
}

/// Keeps interrupts from ever waking the calling core again.
pub fn silence_core() {
    // Before `init`, there may be no GICv3 to talk to.
    if SHARED.is_completed() {
        GicCpuInterface::enable_system_register_el1();
        barrier::isb(barrier::SY);
        GicCpuInterface::enable_group1(false);
    }
}
