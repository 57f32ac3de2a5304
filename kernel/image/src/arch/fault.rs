//! Turns a fatal exception into a line of text.

use super::entry;
use crate::{cpu, stop::stop};
use aarch64_cpu::registers::{ELR_EL1, ESR_EL1, FAR_EL1, Readable, SP_EL0};
use core::fmt::{self, Display, Formatter};

/// Every vector but the watchdog's comes here, on the core's fault stack.
pub(super) extern "C" fn report(link: u64) -> ! {
    let cause = Cause { syndrome: ESR_EL1.get(), address: FAR_EL1.get() };
    let (core, place) = (cpu::current(), place(link));
    stop(format_args!("fault on core {core}: {cause} ({place}, esr {:#x})", cause.syndrome))
}

/// The watchdog's vector comes here after the last strike.
pub(super) extern "C" fn report_stuck(link: u64) -> ! {
    stop(format_args!("core {} is stuck ({})", cpu::current(), place(link)))
}

/// Where the exception was taken.
fn place(link: u64) -> impl Display {
    let (pc, sp) = (Code(ELR_EL1.get()), SP_EL0.get());
    fmt::from_fn(move |f| write!(f, "pc {pc}, lr {}, sp {sp:#x}", Code(link)))
}

struct Cause {
    syndrome: u64,
    address: u64,
}

impl Display for Cause {
    /// The encodings are those of ESR_EL1 in the Arm Architecture Reference Manual.
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        const WRITE: u64 = 1 << 6;
        let Self { syndrome, address } = *self;
        let access = match syndrome >> 26 & 0x3f {
            0x25 if entry::guards().any(|guard| guard.contains(&address)) => {
                return f.write_str("stack overflow");
            }
            0x25 if syndrome & WRITE != 0 => "write to",
            0x25 => "read of",
            0x21 | 0x22 => "jump to",
            0x00 => return f.write_str("undefined instruction"),
            0x26 => return f.write_str("misaligned stack pointer"),
            0x2f => return f.write_str("bus error"),
            0x3c => return f.write_str("breakpoint"),
            class => return write!(f, "exception of class {class:#x}"),
        };
        let kind = match syndrome & 0x3f {
            0x04..=0x07 => "unmapped",
            0x0c..=0x0f => "protected",
            0x10 => "unanswered",
            0x21 => "misaligned",
            _ => "bad",
        };
        write!(f, "{access} {kind} address {address:#x}")
    }
}

/// Shows an address in the image as the ELF file has it, ready for `addr2line`.
struct Code(u64);

impl Display for Code {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let text = entry::text();
        if text.contains(&self.0) {
            write!(f, "image+{:#x}", self.0 - text.start)
        } else {
            write!(f, "{:#x}", self.0)
        }
    }
}
