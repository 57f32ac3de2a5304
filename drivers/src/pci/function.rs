//! One function, as its driver gets it: capabilities, mapped BARs, DMA and MSI-X.

use super::config::{Address, ConfigSpace, command, express, offset};
use crate::clock::Clock;
use crate::mmio::Registers;
use alloc::vec::Vec;
use gimbal_base::Span;

const HAS_CAPABILITIES: u32 = 1 << 20;
const MSI_ENABLE: u32 = 1 << 16;
const MSIX_MASK_ALL: u32 = 1 << 30;
const MSIX_ENABLE: u32 = 1 << 31;
const MSIX_ENTRY: usize = 16;
/// How long a function must be left alone after its reset, and how much longer it may then take.
const RESET_PAUSE: Span = Span::from_millis(100);
const RESET_TIMEOUT: Span = Span::from_secs(5);

/// The write that raises one interrupt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MsiMessage {
    /// The bus address written.
    pub address: u64,
    /// The value written.
    pub data: u32,
}

/// An entry of a function's capability list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capability {
    /// What it is.
    pub id: u8,
    /// Where it starts in configuration space.
    pub offset: u16,
}

impl Capability {
    /// Message signalled interrupts without a table.
    pub const MSI: u8 = 0x05;
    /// Defined by the vendor.
    pub const VENDOR: u8 = 0x09;
    /// PCI Express.
    pub const EXPRESS: u8 = 0x10;
    /// Message signalled interrupts with a table.
    pub const MSIX: u8 = 0x11;

    /// Walks a function's list. A link into the header, or back to an earlier entry, ends it.
    pub(super) fn list(config: &mut impl ConfigSpace, function: Address) -> Vec<Self> {
        let mut list = Vec::<Self>::new();
        if config.read(function, offset::COMMAND) & HAS_CAPABILITIES == 0 {
            return list;
        }
        let mut offset = config.read(function, offset::CAPABILITIES) as u16 & 0xfc;
        while offset >= 0x40 && list.iter().all(|seen| seen.offset != offset) {
            let [id, next, ..] = config.read(function, offset).to_le_bytes();
            list.push(Self { id, offset });
            offset = u16::from(next & 0xfc);
        }
        list
    }
}

/// A function whose BARs answer. Unless it is a bridge, it does no DMA before [`Self::start`].
#[derive(Debug)]
pub struct Function<R> {
    /// Where it is.
    pub address: Address,
    /// Vendor id.
    pub vendor: u16,
    /// Device id.
    pub device: u16,
    /// Class, subclass and programming interface, in 24 bits.
    pub class: u32,
    /// Its memory BARs. A 64-bit one is at the lower of its two indexes.
    pub bars: [Option<R>; 6],
    /// Its capabilities, in the order of its list.
    pub capabilities: Vec<Capability>,
}

impl<R: Registers> Function<R> {
    /// Where the first capability of a kind starts.
    pub fn capability(&self, id: u8) -> Option<u16> {
        self.capabilities.iter().find(|found| found.id == id).map(|found| found.offset)
    }

    /// `len` bytes at `offset` in a BAR, if they are there and start on a 32-bit word.
    pub fn registers(&self, bar: usize, offset: usize, len: usize) -> Option<R> {
        self.bars.get(bar)?.as_ref()?.window(offset, len).filter(|_| offset.is_multiple_of(4))
    }

    /// How many MSI-X vectors there are.
    pub fn vectors(&self, config: &mut impl ConfigSpace) -> usize {
        self.msix(config).map_or(0, |(_, _, vectors)| vectors)
    }

    /// Resets the function through the bus, which needs no DMA, if it offers that (PCI Express
    /// Base Specification, section 6.6.2). Gives `None` if it does not come back.
    pub fn reset(&self, config: &mut impl ConfigSpace, clock: &impl Clock) -> Option<()> {
        let address = self.address;
        let offers = |at: &u16| {
            config.read(address, at + express::DEVICE_CAPABILITIES) & express::CAN_RESET != 0
        };
        let Some(at) = self.capability(Capability::EXPRESS).filter(offers) else { return Some(()) };
        let control = config.read(address, at + express::DEVICE_CONTROL) & 0xffff;
        let bars = [0, 4, 8, 12, 16, 20]
            .map(|bar| offset::BARS + bar)
            .map(|bar| (bar, config.read(address, bar)));
        config.write(address, at + express::DEVICE_CONTROL, control | express::RESET);
        clock.pause(RESET_PAUSE);
        let is_back = || (config.read(address, offset::ID) as u16 == self.vendor).then_some(());
        clock.wait(RESET_TIMEOUT, is_back)?;
        bars.into_iter().for_each(|(bar, value)| config.write(address, bar, value));
        config.write(address, at + express::DEVICE_CONTROL, control);
        self.stop(config);
        Some(())
    }

    /// Allows DMA, and gives the first vectors these messages. Returns how many got one.
    ///
    /// Reset the device first: it may still hold addresses that firmware gave it.
    pub fn start(&self, config: &mut impl ConfigSpace, messages: &[MsiMessage]) -> usize {
        config.write(self.address, offset::COMMAND, command::MEMORY_AND_DMA);
        let Some((at, table, vectors)) = self.msix(config).filter(|_| !messages.is_empty()) else {
            return 0;
        };
        // Some devices ignore the table until MSI-X is on, and an entry may change only while masked.
        config.write(self.address, at, MSIX_ENABLE | MSIX_MASK_ALL);
        for vector in 0..vectors {
            let (entry, message) = (vector * MSIX_ENTRY, messages.get(vector));
            if let Some(message) = message {
                table.write_halves(entry, message.address);
                table.write32(entry + 8, message.data);
            }
            // The bits beside the mask are the device's, and must be kept.
            let control = table.read32(entry + 12);
            table.write32(entry + 12, control & !1 | u32::from(message.is_none()));
        }
        // A read pushes the posted writes to the device before the vectors are unmasked.
        table.read32(12);
        config.write(self.address, at, MSIX_ENABLE);
        vectors.min(messages.len())
    }

    /// Forbids DMA, and with it interrupts.
    pub fn stop(&self, config: &mut impl ConfigSpace) {
        config.write(self.address, offset::COMMAND, command::MEMORY);
    }

    /// Turns off whichever interrupts firmware left on.
    pub(super) fn silence(&self, config: &mut impl ConfigSpace) {
        for (id, enable) in [(Capability::MSI, MSI_ENABLE), (Capability::MSIX, MSIX_ENABLE)] {
            if let Some(at) = self.capability(id) {
                let control = config.read(self.address, at);
                config.write(self.address, at, control & !enable);
            }
        }
    }

    /// The MSI-X capability's offset, its table and the table's length.
    fn msix(&self, config: &mut impl ConfigSpace) -> Option<(u16, R, usize)> {
        let at = self.capability(Capability::MSIX)?;
        let vectors = (config.read(self.address, at) >> 16 & 0x7ff) as usize + 1;
        let place = config.read(self.address, at + 4) as usize;
        Some((at, self.registers(place & 7, place & !7, vectors * MSIX_ENTRY)?, vectors))
    }
}
