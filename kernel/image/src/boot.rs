//! From the loader's device tree to a running [`Machine`].

#![allow(unsafe_code)]

use crate::arch::{self, entry, map, psci};
use crate::console::{self, stage};
use crate::cpu::{Cores, Cpu};
use crate::diagnose::{self, Arrival};
use crate::machine::{Devices, Machine};
use crate::{gic, heap, say, selftest, serve, stop::stop, time};
use alloc::{format, vec::Vec};
use core::ops::Range;
use core::{ptr, slice};
use gimbal_board::{Board, BootCount, Console, Family, SocWord, Tree, UartKind, overlap};
use gimbal_drivers::dma::{Arena, OutOfMemory};
use gimbal_drivers::{mmio::Mmio, rng200, sp805, uart::Uart};

/// A UEFI memory map has many scraps, which would use up the arena's few banks.
const SHORTEST_RUN: u64 = 1 << 20;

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
    #[error(transparent)]
    Memory(#[from] OutOfMemory),
}

/// Where `entry.s` leaves the boot core, which the loader started at exception `level`.
///
/// # Safety
///
/// It is called once, with the device tree mapped and describing this machine.
pub unsafe extern "C" fn from_loader(tree: *const u8, len: usize, level: u8) -> ! {
    // SAFETY: this function is called once.
    unsafe { heap::init() };
    // SAFETY: no other core has started.
    let timer = unsafe { time::init() }.ok_or(Error::Frequency);
    // SAFETY: the caller has mapped these bytes, and the borrow ends before the map changes.
    let tree = Tree::parse(unsafe { slice::from_raw_parts(tree, len) });
    let console = tree.as_ref().ok().and_then(Tree::console);
    if let Some(conduit) = tree.as_ref().ok().and_then(Tree::psci) {
        psci::init(conduit);
    }
    let board = tree.as_ref().map_err(Clone::clone).and_then(Tree::board);
    let board = board.map_err(Error::from).and_then(checked).map(|mut board| {
        board.command_line = format!("{} {}", board.command_line, entry::built_in_command_line());
        if board.is_asked("poll") {
            board.gic.its = None;
        }
        board
    });

    // With a bad board, the console is mapped all the same, to say what is wrong.
    let usable = board.as_ref().ok();
    let asks = |word| usable.is_some_and(|it| it.is_asked(word));
    let source = tree.ok().filter(|_| asks(diagnose::WORD)).map(|tree| format!("{tree}"));
    let free = usable.map(|board| board.free_memory(entry::image())).unwrap_or_default();
    let in_ram =
        |range: &_| usable.map_or(overlap(range, &entry::image()), |it| is_in_ram(it, range));
    let console = console.filter(|console| !in_ram(&console.registers));
    let uart = console.as_ref().map(|console| console.registers.clone());
    let registers: Vec<_> = usable.into_iter().flat_map(devices).chain(uart).collect();
    // SAFETY: no other core has started, the tree is dropped, and `checked` has seen to the rest.
    unsafe { map::install(&free, usable.and_then(|board| board.initrd.clone()), &registers) };
    if let Some(Console { kind, registers }) = console {
        // SAFETY: the console was just mapped, and lies outside RAM.
        let registers = unsafe { mmio(&registers) };
        let uart = match kind {
            UartKind::Pl011 => Uart::pl011(registers),
            UartKind::DesignWare => Uart::DesignWare(registers),
        };
        let real = usable.is_some_and(|board| board.family != Family::Virt);
        console::init(uart, real || asks("verbose") || source.is_some());
    }

    let board = board.unwrap_or_else(|error| stop(error));
    let (version, at) = (env!("CARGO_PKG_VERSION"), entry::image().start);
    stage!("version {version} on \"{}\", entered at EL{level}, running at {at:#x}", board.model);
    board.unused.iter().for_each(|error| say!("a host bridge is unused: {error}"));
    // Any sooner, and there would be no console to report one on.
    arch::report_bus_errors();
    let watchdog = board.watchdog.as_ref().map(|watchdog| {
        stage!("stopping the watchdog");
        // SAFETY: the watchdog is mapped.
        unsafe { mmio(&watchdog.registers) }
    });
    let control = watchdog.as_ref().map(sp805::stop);
    let arrival = source.map(|tree| Arrival { level, watchdog_control: control, tree });
    if let Some(arrival) = &arrival {
        diagnose::loader(&board, arrival);
    }
    if let Some(BootCount { count, limit: limit @ 1.. }) = board.boot_count {
        say!("this is boot {count} of {limit} before the loader falls back to its recovery system");
        say!("to stay in service, set bcm_max_boot_count to 0");
    }

    // SAFETY: the map above is that of this board.
    match timer.and_then(|()| unsafe { assemble(board, &free, watchdog) }) {
        Ok(machine) if arrival.is_some() => diagnose::hardware(machine),
        Ok(machine) => serve::run(selftest::run_if_asked(machine)),
        Err(error) => stop(error),
    }
}

/// The registers and windows of every device but the console.
fn devices(board: &Board) -> impl Iterator<Item = Range<u64>> {
    let gic = &board.gic;
    let own = gic.redistributors.iter().chain([&gic.distributor]).chain(&gic.its);
    let small = board.rng200.iter().chain(board.watchdog.as_ref().map(|it| &it.registers));
    let words = SocWord::ALL.into_iter().filter(|_| board.family == Family::Stingray);
    let bridges = board.bridges.iter().flat_map(|bridge| bridge.ranges());
    own.chain(small).cloned().chain(words.map(SocWord::range)).chain(bridges)
}

/// The image counts as RAM even where the tree does not list it.
fn is_in_ram(board: &Board, range: &Range<u64>) -> bool {
    board.memory.iter().chain([&entry::image()]).any(|ram| overlap(range, ram))
}

fn checked(board: Board) -> Result<Board, Error> {
    let misplaced = |range| !board.is_ram(range) || overlap(range, &entry::image());
    if board.initrd.iter().any(|range| !range.is_empty() && misplaced(range)) {
        return Err(Error::Initrd);
    }
    let clash = devices(&board).find(|range| is_in_ram(&board, range));
    clash.map_or(Ok(board), |range| Err(Error::DeviceInRam(range.start)))
}

/// # Safety
///
/// It is called once. The board's devices and initrd are mapped, and so is `free`, which is unused.
unsafe fn assemble(
    mut board: Board,
    free: &[Range<u64>],
    watchdog: Option<Mmio>,
) -> Result<Machine, Error> {
    let mut arena = Arena::default();
    for run in free.iter().filter(|run| run.end - run.start >= SHORTEST_RUN) {
        // SAFETY: the runs are disjoint, and nothing else refers to them.
        arena.add(unsafe { &mut *bytes(run) });
    }
    let cores = Cores::new(&board.cpus, psci::Gate::new(&mut arena)?);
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
    let mut entropy = core::mem::take(&mut board.entropy);
    if let Some(range) = &board.rng200 {
        stage!("reading the random number generator");
        // SAFETY: the generator is mapped, and this is its only use.
        match rng200::read(&unsafe { mmio(range) }, &time::now) {
            Ok(bytes) => entropy.extend(bytes),
            Err(error) => say!("the random number generator is unused: {error}"),
        }
    }
    // The seed shows on the wire, so its bytes are spent. The first 32 are kept for keys.
    let spare = entropy.split_off(entropy.len().saturating_sub(8).max(32).min(entropy.len()));
    // The multiplier is odd, so each step is a bijection and loses nothing gathered so far.
    let seed = spare.iter().fold(time::counter(), |seed, &byte| {
        (seed ^ u64::from(byte)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
    });
    stage!("starting the interrupt controller");
    // SAFETY: the board's devices are mapped, and these are the only users of the GIC and bridges.
    let devices = unsafe {
        let its = gic::init(&board, cores.affinities(), &mut arena)?;
        Devices::new(board.bridges.clone(), its)
    };
    defmt::info!("{=usize} cores, {=usize} MiB free", cores.count(), arena.remaining() >> 20);
    Ok(Machine { board, config, seed, entropy, arena, cpu: Cpu::init()?, cores, devices, watchdog })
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
