//! From the loader's device tree to a running [`Machine`].

#![allow(unsafe_code)]

use crate::arch::{entry, map, psci};
use crate::cpu::{Cores, Cpu};
use crate::machine::{Devices, Machine};
use crate::{console, gic, heap, selftest, serve, stop::stop, time};
use alloc::vec::Vec;
use core::ops::Range;
use core::{ptr, slice};
use gimbal_board::{Board, Console, Tree, overlap};
use gimbal_drivers::{dma::Arena, mmio::Mmio, uart::Pl011};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Board(#[from] gimbal_board::Error),
    #[error("the initrd lies outside RAM or inside the image")]
    Initrd,
    #[error("the device tree puts a device in RAM, at {0:#x}")]
    DeviceInRam(u64),
    #[error("the built-in configuration is longer than its section")]
    BuiltInConfig,
    #[error("firmware has not set the timer's frequency")]
    Frequency,
    #[error(transparent)]
    Gic(#[from] gic::Error),
}

/// Where `entry.s` leaves the boot core.
///
/// # Safety
///
/// It is called once, with the device tree mapped and describing this machine.
pub unsafe extern "C" fn from_loader(tree: *const u8, len: usize) -> ! {
    // SAFETY: this function is called once.
    unsafe { heap::init() };
    // SAFETY: the caller has mapped these bytes, and the borrow ends before the map changes.
    let tree = Tree::parse(unsafe { slice::from_raw_parts(tree, len) });
    let console = tree.as_ref().ok().and_then(Tree::console).map(|Console::Pl011(range)| range);
    if let Some(conduit) = tree.as_ref().ok().and_then(Tree::psci) {
        psci::init(conduit);
    }
    let board = tree.and_then(|tree| tree.board()).map_err(Error::from).and_then(checked);

    // With a bad board, the console is mapped all the same, to say what is wrong.
    let usable = board.as_ref().ok();
    let free = usable.map(|board| board.free_memory(entry::image())).unwrap_or_default();
    let registers: Vec<_> = usable.into_iter().flat_map(devices).chain(console.clone()).collect();
    // SAFETY: no other core has started, the tree is dropped, and `checked` has seen to the rest.
    unsafe { map::install(&free, usable.and_then(|board| board.initrd.clone()), &registers) };
    if let Some(range) = console {
        // SAFETY: the console was just mapped.
        console::init(Pl011::new(unsafe { mmio(&range) }));
    }

    // SAFETY: the map above is that of this board.
    match board.and_then(|board| unsafe { assemble(board, &free) }) {
        Ok(machine) => serve::run(selftest::run_if_asked(machine)),
        Err(error) => stop(error),
    }
}

/// The registers and windows of every device but the console.
fn devices(board: &Board) -> impl Iterator<Item = Range<u64>> {
    let gic = &board.gic;
    let own = gic.redistributors.iter().chain([&gic.distributor]).chain(&gic.its).cloned();
    own.chain(board.bridges.iter().flat_map(|bridge| bridge.ranges()))
}

fn checked(board: Board) -> Result<Board, Error> {
    let misplaced = |range| !board.is_ram(range) || overlap(range, &entry::image());
    if board.initrd.iter().any(|range| !range.is_empty() && misplaced(range)) {
        return Err(Error::Initrd);
    }
    let clash = devices(&board).find(|range| board.memory.iter().any(|ram| overlap(range, ram)));
    clash.map_or(Ok(board), |range| Err(Error::DeviceInRam(range.start)))
}

/// # Safety
///
/// It is called once. The board's devices and initrd are mapped, and so is `free`, which is unused.
unsafe fn assemble(mut board: Board, free: &[Range<u64>]) -> Result<Machine, Error> {
    // SAFETY: no other core has started.
    unsafe { time::init() }.ok_or(Error::Frequency)?;
    let mut arena = Arena::default();
    for run in free {
        // SAFETY: the runs are disjoint, and nothing else refers to them.
        arena.add(unsafe { &mut *bytes(run) });
    }
    let config = match &board.initrd {
        Some(range) if range.is_empty() => Some(&[][..]),
        // SAFETY: the initrd is mapped read-only, and is no part of the arena.
        Some(range) => Some(unsafe { &*bytes(range) }),
        None => Some(entry::built_in_config().ok_or(Error::BuiltInConfig)?)
            .filter(|text| !text.is_empty()),
    };
    // The first heap is enough to parse any ordinary file, but not the worst of the longest.
    if config.is_some_and(|text| text.len() > 64 << 10)
        && let Ok(run) = arena.take(16 << 20, 16)
    {
        heap::grow(run);
    }
    // The multiplier is odd, so each step is a bijection and loses nothing gathered so far.
    let entropy = core::mem::take(&mut board.entropy);
    let seed = entropy.iter().fold(time::now().nanos(), |seed, &byte| {
        (seed ^ u64::from(byte)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
    });
    let cores = Cores::new(&board.cpus);
    // SAFETY: the board's devices are mapped, and these are the only users of the GIC and bridges.
    let devices = unsafe {
        let its = gic::init(&board, cores.affinities(), &mut arena)?;
        Devices::new(board.bridges.clone(), its)
    };
    defmt::info!("{=usize} cores, {=usize} MiB free", cores.count(), arena.remaining() >> 20);
    Ok(Machine { board, config, seed, entropy, arena, cpu: Cpu::init(), cores, devices })
}

fn bytes(range: &Range<u64>) -> *mut [u8] {
    let start = ptr::with_exposed_provenance_mut(range.start as usize);
    ptr::slice_from_raw_parts_mut(start, (range.end - range.start) as usize)
}

/// The registers in `range`.
///
/// # Safety
///
/// `range` lies within one of the board's devices, and goes only to that device's driver.
pub unsafe fn mmio(range: &Range<u64>) -> Mmio {
    // SAFETY: the board's devices stay mapped as device memory, and none overlaps RAM.
    unsafe { Mmio::new(range.start as usize, (range.end - range.start) as usize) }
}
