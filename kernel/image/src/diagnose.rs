//! A boot that only reports what it finds, for the first owner of a new board.
//!
//! It starts no drive and sends no frame. Each step is named before it is taken, so that a report
//! that ends early is useful too.

use crate::arch::entry;
use crate::console::stage;
use crate::serve::bridges::{self, Bus};
use crate::{machine::Machine, say, stop::stop, time};
use aarch64_cpu::registers::{CNTFRQ_EL0, ID_AA64ISAR0_EL1, MIDR_EL1, Readable};
use alloc::{boxed::Box, string::String};
use gimbal_board::{Board, BootCount, BridgeKind, Family, MemoryRun, SocWord};
use gimbal_drivers::{bnxt, iproc};

/// The word on the command line that asks for it.
pub const WORD: &str = "diagnose";

/// What the boot code saw, and the board does not record.
pub struct Arrival {
    /// The exception level of the entry.
    pub level: u8,
    /// The watchdog's control register, before it was stopped.
    pub watchdog_control: Option<u32>,
    /// The device tree, as source.
    pub tree: String,
}

/// Prints what the loader handed over. It touches no device but the console.
pub fn loader(board: &Board, arrival: &Arrival) {
    say!("diagnostic boot: EL{}, image at {:#x}", arrival.level, entry::image().start);
    say!("command line: {}", board.command_line.trim());
    let (midr, isar0, hertz) = (MIDR_EL1.get(), ID_AA64ISAR0_EL1.get(), CNTFRQ_EL0.get());
    say!("MIDR {midr:#x}, ISAR0 {isar0:#x}, timer at {hertz} Hz");
    match board.boot_count {
        Some(BootCount { count, limit }) => {
            say!("bcm_boot_count {count}, bcm_max_boot_count {limit}")
        }
        None => say!("no boot counter"),
    }
    if let Some(control) = arrival.watchdog_control {
        say!("watchdog control was {control:#x}");
    }
    for MemoryRun { kind, start, pages, attributes } in &board.uefi_memory {
        say!("UEFI memory: {start:#012x}, {pages} pages, type {kind}, attributes {attributes:#x}");
    }
    for run in board.free_memory(entry::image()) {
        say!("free memory: {:#x} to {:#x}", run.start, run.end);
    }
    arrival.tree.lines().for_each(|line| say!("| {line}"));
}

/// Prints what the chip, the cores and the buses say, and powers off.
pub fn hardware(mut machine: Machine) -> ! {
    say!("{} bytes of entropy", machine.entropy.len());
    for word in SocWord::ALL.into_iter().filter(|_| machine.board.family == Family::Stingray) {
        stage!("reading {word:?} at {:#x}", word.range().start);
        machine.soc_word(word).inspect(|value| say!("{word:?}: {value:#010x}"));
    }
    for core in 1..machine.cores.count() {
        match machine.cores.start(core, Box::new(drop)) {
            Ok(()) => say!("core {core} is up"),
            Err(error) => say!("{error}"),
        }
    }
    for index in 0..machine.board.bridges.len() {
        bridge(&mut machine, index);
    }
    stop("end of the diagnostic report")
}

fn bridge(machine: &mut Machine, index: usize) {
    let Some(registers) = bridges::registers(machine, index) else { return };
    let kind = machine.board.bridges[index].kind;
    if kind == BridgeKind::IprocPaxb {
        // Opening the port would reset its drives, and overwrite what there is to report.
        return iproc::survey::paxb(&registers).for_each(|reading| say!("{reading}"));
    }
    let bus = bridges::open(machine, index, registers);
    if kind == BridgeKind::IprocPaxc {
        iproc::survey::paxc(registers, time::now).iter().for_each(|identity| say!("{identity}"));
    }
    let Some(Bus { mut config, functions, .. }) = bus else { return };
    for function in functions.iter().filter(|function| bnxt::is_net(function)) {
        stage!("asking the firmware of {}", function.address);
        match bnxt::survey(config.get_mut(), function, &mut machine.arena, &time::now) {
            Ok(answers) => answers.iter().for_each(|answer| say!("{answer}")),
            Err(error) => say!("it does not answer: {error}"),
        }
    }
}
