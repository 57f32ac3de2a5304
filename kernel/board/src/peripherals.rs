//! The small devices: the console, the random number generator and the watchdog.

use crate::tree::{ADDRESS_LIMIT, Node, Tree};
use core::ops::Range;

/// A UART's registers fit in this, whatever its node says.
const UART_SIZE: u64 = 0x100;

/// The UART that the loader printed on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Console {
    /// Its design.
    pub kind: UartKind,
    /// Its registers.
    pub registers: Range<u64>,
}

/// The UARTs that have a driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UartKind {
    /// An Arm PL011.
    Pl011,
    /// A 16550 with 32-bit registers, such as Synopsys's.
    DesignWare,
}

/// An Arm SP805.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Watchdog {
    /// Its registers.
    pub registers: Range<u64>,
    /// The rate at which it counts, if its clock is a fixed one.
    pub hertz: Option<u64>,
}

impl Tree<'_> {
    /// The 16550 that the command line names for `earlycon`, or else the UART of `stdout-path`.
    /// The command line goes first because mainline's tree for the PS225 names the wrong one.
    ///
    /// This and [`Self::psci`] stand apart from [`Self::board`], so that the kernel can report an
    /// error there and power off.
    pub fn console(&self) -> Option<Console> {
        let chosen = self.find("/chosen")?;
        let words = chosen.text("bootargs").unwrap_or_default().split_ascii_whitespace();
        words.rev().find_map(|word| self.early_console(word)).or_else(|| {
            // Line settings may follow a colon, and the path may be an alias.
            let name = chosen.text("stdout-path")?.split(':').next()?;
            let path =
                if name.starts_with('/') { name } else { self.find("/aliases")?.text(name)? };
            uart(self.find(path)?)
        })
    }

    /// Reads `earlycon=uart8250,mmio32,ADDRESS`. The vendor's loader spells it `uart8250_log`.
    fn early_console(&self, word: &str) -> Option<Console> {
        let mut fields = word.strip_prefix("earlycon=uart")?.split(',').skip(1);
        fields.next().filter(|&access| access == "mmio32")?;
        let start = u64::from_str_radix(fields.next()?.strip_prefix("0x")?, 16).ok()?;
        let registers = start..start.checked_add(UART_SIZE).filter(|&end| end <= ADDRESS_LIMIT)?;
        let in_ram = self.memory().iter().flatten().any(|bank| crate::overlap(bank, &registers));
        (start.is_multiple_of(UART_SIZE) && start > 0 && !in_ram)
            .then_some(Console { kind: UartKind::DesignWare, registers })
    }

    pub(crate) fn rng200(&self) -> Option<Range<u64>> {
        self.compatible("brcm,iproc-rng200")?.registers(0x28).ok()
    }

    pub(crate) fn watchdog(&self) -> Option<Watchdog> {
        let node = self.compatible("arm,sp805")?;
        Some(Watchdog { registers: node.registers(0x1000).ok()?, hertz: self.clock_rate(node, 8) })
    }

    /// The rate of the first clock of `node`, through at most `depth` fixed dividers.
    fn clock_rate(&self, node: Node, depth: u8) -> Option<u64> {
        let phandle = node.bytes("clocks")?.get(..4)?;
        let clock = self.nodes().find(|it| it.bytes("phandle") == Some(phandle))?;
        let number = |name| clock.number(name).ok().flatten();
        if clock.is("fixed-factor-clock") {
            let parent = self.clock_rate(clock, depth.checked_sub(1)?)?;
            parent.checked_mul(number("clock-mult")?)?.checked_div(number("clock-div")?)
        } else {
            number("clock-frequency").filter(|_| clock.is("fixed-clock"))
        }
    }
}

fn uart(node: Node) -> Option<Console> {
    let kind = if node.is("arm,pl011") {
        UartKind::Pl011
    } else if node.is("snps,dw-apb-uart") && node.number("reg-shift") == Ok(Some(2)) {
        UartKind::DesignWare
    } else {
        return None;
    };
    Some(Console { kind, registers: node.registers(UART_SIZE).ok()? })
}
