//! The bridge to the on-chip NIC. It has no link and no windows, and is never reset: the NIC's
//! firmware is running behind it.

use super::Error;
use super::bridge::{Bridge, EXPRESS, ID, Kind, ROOT};
use crate::clock::Clock;
use crate::mmio::Registers;
use crate::pci::{Address, Capability};

/// The registers that pick interrupts out of the NIC's writes.
mod msi {
    /// Its low bit selects GICv3.
    pub const MODE: usize = 0x050;
    /// The window in which writes are interrupts, in units of 8 KiB.
    pub const WINDOW: usize = 0x074;
    /// Zero is 8 KiB.
    pub const WINDOW_SIZE: usize = 0x078;
    /// Where they go, in 32-bit words.
    pub const TARGET: usize = 0x07c;
    pub const ENABLE: usize = 0x09c;
}

/// The device id that a function keeps until the NIC's firmware sets it up.
const UNCONFIGURED: u16 = 0x168e;
/// On A silicon the root port has the NIC's id, a broken capability list and broken MSI steering.
const EARLY_ROOTS: [u16; 3] = [0x16f0, 0xd802, 0xd804];

const POWER_MANAGEMENT: u16 = 0x48;
const POWER_MANAGEMENT_ID: u32 = 0x01;
/// A version 2 root port, and the end of the list.
const ROOT_PORT_HEADER: u32 = 0x0042 << 16 | Capability::EXPRESS as u32;
const DEVICE_CAPABILITIES: u16 = EXPRESS + 4;
const PAYLOAD_512: u32 = 2;

impl<R: Registers, C: Clock> Bridge<R, C> {
    /// Takes over a PAXC that [`super::power::paxc`] has passed. `msi` is the address to which
    /// interrupts are written.
    pub fn paxc(registers: R, clock: C, msi: Option<u64>) -> Result<Self, Error> {
        let mut bridge = Self::new(&registers, clock, Kind::Paxc)?;
        bridge.check_root_port()?;
        let steered = msi.filter(|_| !bridge.is_early());
        if let Some(address) = steered {
            registers.write32(msi::WINDOW, (address >> 13) as u32);
            registers.write32(msi::WINDOW_SIZE, 0);
            registers.write32(msi::MODE, registers.read32(msi::MODE) | 1);
            registers.write_halves(msi::TARGET, address >> 2);
        }
        let enable = registers.read32(msi::ENABLE) & !1 | u32::from(steered.is_some());
        registers.write32(msi::ENABLE, enable);
        Ok(bridge)
    }

    fn is_early(&mut self) -> bool {
        EARLY_ROOTS.contains(&((self.read_raw(ROOT, ID) >> 16) as u16))
    }

    /// Reads a word as the hardware should have it.
    pub(super) fn read_mended(&mut self, at: Address, offset: u16) -> u32 {
        let value = self.read_raw(at, offset);
        match offset {
            POWER_MANAGEMENT if at == ROOT && self.is_early() => {
                value & !0xffff | u32::from(EXPRESS) << 8 | POWER_MANAGEMENT_ID
            }
            EXPRESS if at == ROOT && self.is_early() => ROOT_PORT_HEADER,
            // The largest payload is wired to read as 128 bytes.
            DEVICE_CAPABILITIES if self.read_mended(at, EXPRESS) as u8 == Capability::EXPRESS => {
                value & !7 | PAYLOAD_512
            }
            _ => value,
        }
    }
}

/// Whether a function with these ids may be written. One write to an unconfigured function, even to
/// size a BAR, locks up the bus of the NIC's processor.
pub(super) fn is_configured(ids: u32) -> bool {
    !matches!((ids >> 16) as u16, UNCONFIGURED | u16::MAX)
}
