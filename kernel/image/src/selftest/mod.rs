//! Tests of what runs only on bare metal, chosen by a word on the kernel command line.
//!
//! They touch no drive. A failure is a panic, and every one of them ends by powering off.

mod cores;
mod routines;

use crate::{heap, machine::Machine, stop::stop};
use alloc::vec::Vec;
use core::hint::black_box;

/// Hands the machine back, unless the command line asks for a test.
pub fn run_if_asked(mut machine: Machine) -> Machine {
    let mut words = machine.board.command_line.split_ascii_whitespace();
    match words.find(|word| word.split('=').next() == Some("selftest")) {
        None => machine,
        Some("selftest") => {
            routines::check();
            memory(&mut machine);
            cores::check(&mut machine);
            stop("self-test passed")
        }
        Some("selftest=fault") => fault(),
        Some("selftest=stack") => stop(recurse()),
        Some("selftest=panic") => panic!("the command line asked for it"),
        Some(word) => {
            stop(format_args!("`{word}` is unknown: try selftest, or =fault, =stack or =panic"))
        }
    }
}

/// The heap grows, the bridges answer, and the arena is writable to its very end.
fn memory(machine: &mut Machine) {
    use gimbal_drivers::mmio::Registers;
    const LARGE: usize = 12 << 20;
    assert!(Vec::<u8>::new().try_reserve(LARGE).is_err());
    heap::grow(machine.arena.take(LARGE + 4096, 4096).expect("the arena has room"));
    for _ in 0..2 {
        black_box(Vec::<u8>::with_capacity(LARGE));
    }

    for (index, bridge) in machine.board.bridges.iter().enumerate() {
        let registers = machine.devices.registers(index, bridge.registers.clone());
        black_box(registers.expect("a bridge decodes its registers").read32(0));
        assert!(machine.devices.registers(index, machine.board.memory[0].clone()).is_none());
    }

    for bits in (12..48).rev() {
        while let Ok(run) = machine.arena.take(1 << bits, 1) {
            run[0] = 1;
            run[run.len() - 1] = 1;
            black_box(run);
        }
    }
}

#[allow(unsafe_code)]
fn fault() -> ! {
    // SAFETY: the first page is never mapped, so the store changes nothing and does not return.
    unsafe { core::arch::asm!("str xzr, [{}]", "udf #0", in(reg) 8_usize, options(noreturn)) }
}

fn recurse() -> u8 {
    let frame = black_box([0; 10_000]);
    if black_box(true) { recurse() + black_box(&frame)[0] } else { 0 }
}
