//! Configuration space: how it is reached, and what is where.

use crate::mmio::Registers;
use alloc::boxed::Box;
use core::fmt;
use core::ops::RangeInclusive;

/// A function's place behind one host bridge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    /// The bus.
    pub bus: u8,
    /// The device, below 32.
    pub device: u8,
    /// The function, below 8.
    pub function: u8,
}

impl Address {
    /// The id on the function's DMA and interrupt messages.
    pub fn requester_id(self) -> u16 {
        u16::from_be_bytes([self.bus, self.device << 3 | self.function])
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:02x}:{:02x}.{}", self.bus, self.device, self.function)
    }
}

/// A host bridge's way into configuration space. Some bridges make only 32-bit accesses, so
/// `offset` is a multiple of four. It is below 4,096.
pub trait ConfigSpace {
    /// Reads a word. A function that is absent, or must be left alone, reads as all ones.
    fn read(&mut self, function: Address, offset: u16) -> u32;
    /// Writes a word.
    fn write(&mut self, function: Address, offset: u16, value: u32);
}

impl<T: ConfigSpace + ?Sized> ConfigSpace for Box<T> {
    fn read(&mut self, function: Address, offset: u16) -> u32 {
        T::read(self, function, offset)
    }

    fn write(&mut self, function: Address, offset: u16, value: u32) {
        T::write(self, function, offset, value);
    }
}

/// Configuration space mapped flat into memory, 4 KiB a function.
#[derive(Debug)]
pub struct Ecam<R> {
    registers: R,
    buses: RangeInclusive<u8>,
}

impl<R: Registers> Ecam<R> {
    /// `registers` starts with the first of `buses`.
    pub fn new(registers: R, buses: RangeInclusive<u8>) -> Self {
        Self { registers, buses }
    }

    fn page(&self, function: Address) -> Option<R> {
        let bus = self.buses.contains(&function.bus).then(|| function.bus - self.buses.start())?;
        self.registers.window(usize::from(Address { bus, ..function }.requester_id()) << 12, 4096)
    }
}

impl<R: Registers> ConfigSpace for Ecam<R> {
    fn read(&mut self, function: Address, offset: u16) -> u32 {
        self.page(function).map_or(u32::MAX, |page| page.read32(offset.into()))
    }

    fn write(&mut self, function: Address, offset: u16, value: u32) {
        if let Some(page) = self.page(function) {
            page.write32(offset.into(), value);
        }
    }
}

/// Offsets of the header's words.
pub(super) mod offset {
    pub const ID: u16 = 0x00;
    /// Its upper half is the status, whose bits clear when written with one.
    pub const COMMAND: u16 = 0x04;
    pub const CLASS: u16 = 0x08;
    pub const HEADER: u16 = 0x0c;
    pub const BARS: u16 = 0x10;
    pub const ROM: u16 = 0x30;
    pub const CAPABILITIES: u16 = 0x34;

    pub const BRIDGE_BUSES: u16 = 0x18;
    pub const BRIDGE_MEMORY: u16 = 0x20;
    pub const BRIDGE_PREFETCH: u16 = 0x24;
    pub const BRIDGE_PREFETCH_BASE_HIGH: u16 = 0x28;
    pub const BRIDGE_PREFETCH_LIMIT_HIGH: u16 = 0x2c;
    pub const BRIDGE_ROM: u16 = 0x38;
}

/// Values of the command register. Legacy interrupts are always off.
pub(super) mod command {
    pub const OFF: u32 = 1 << 10;
    pub const MEMORY: u32 = OFF | 1 << 1;
    pub const MEMORY_AND_DMA: u32 = MEMORY | 1 << 2;
}

/// In the PCI Express capability.
pub(super) mod express {
    pub const DEVICE_CAPABILITIES: u16 = 4;
    pub const CAN_RESET: u32 = 1 << 28;
    pub const DEVICE_CONTROL: u16 = 8;
    pub const PAYLOAD_SHIFT: u32 = 5;
    pub const NO_SNOOP: u32 = 1 << 11;
    pub const RESET: u32 = 1 << 15;
    pub const ROOT_PORT: u32 = 4;
    pub const DOWNSTREAM_PORT: u32 = 6;
}
