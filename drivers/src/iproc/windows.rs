//! A PAXB's address translation: outbound from the CPU to BARs, and inbound from devices to RAM.

use super::Error;
use crate::mmio::Registers;
use core::fmt;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const VALID: u64 = 1;

/// A range as the bus and as the CPU address it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// Its start on the bus.
    pub bus: u64,
    /// Its start for the CPU.
    pub cpu: u64,
    /// Its length in bytes.
    pub size: u64,
}

impl Mapping {
    const fn identity(start: u64, size: u64) -> Self {
        Self { bus: start, cpu: start, size }
    }
}

impl fmt::Display for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x} bytes at {:#x} (bus address {:#x})", self.size, self.cpu, self.bus)
    }
}

/// What a PAXB is to translate.
#[derive(Clone, Copy, Debug, Default)]
pub struct Maps<'a> {
    /// Where BARs will go.
    pub outbound: &'a [Mapping],
    /// The RAM that devices may reach. Empty means every range in which the Stingray has RAM.
    pub inbound: &'a [Mapping],
    /// The address to which interrupts are written.
    pub msi: Option<u64>,
}

const ALL_RAM: [Mapping; 3] = [
    Mapping::identity(2 * GIB, 2 * GIB),
    Mapping::identity(32 * GIB, 32 * GIB),
    Mapping::identity(512 * GIB, 512 * GIB),
];

pub(super) struct Outbound {
    /// Holds the CPU address, the size's code and the valid bit.
    pub oarr: usize,
    /// Holds the bus address.
    pub omap: usize,
    largest: u64,
}

/// The size with code 0. Each further code doubles it.
const SMALLEST_OUTBOUND: u64 = 128 * MIB;

/// Largest first.
pub(super) const OUTBOUND: [Outbound; 4] = [
    Outbound { oarr: 0xdf0, omap: 0xdf8, largest: GIB },
    Outbound { oarr: 0xd60, omap: 0xd68, largest: GIB },
    Outbound { oarr: 0xd28, omap: 0xd48, largest: 256 * MIB },
    Outbound { oarr: 0xd20, omap: 0xd40, largest: 256 * MIB },
];

pub(super) struct Inbound {
    /// Holds the bus address and one bit for the size: the lowest for `smallest`, then doubling.
    pub iarr: usize,
    smallest: u64,
    largest: u64,
    /// The first of the registers that each hold the CPU address of an equal part of the region.
    imap: usize,
    parts: usize,
    stride: usize,
    /// From a part's low word to its high word.
    high: usize,
}

/// Region 0 is for interrupts.
#[rustfmt::skip]
pub(super) const INBOUND: [Inbound; 5] = [
    Inbound { iarr: 0xd00, smallest: 32 * KIB, largest: 32 * KIB, imap: 0xc00, parts: 8, stride: 4, high: 0x40 },
    Inbound { iarr: 0xd08, smallest: 8 * MIB, largest: 8 * MIB, imap: 0xd70, parts: 8, stride: 8, high: 4 },
    Inbound { iarr: 0xd10, smallest: 64 * MIB, largest: 16 * GIB, imap: 0xcc0, parts: 1, stride: 8, high: 4 },
    Inbound { iarr: 0xe00, smallest: GIB, largest: 32 * GIB, imap: 0xe08, parts: 8, stride: 8, high: 4 },
    Inbound { iarr: 0xe68, smallest: 32 * GIB, largest: 512 * GIB, imap: 0xe70, parts: 8, stride: 8, high: 4 },
];

/// The bits of a part's low word in which firmware has put the cache attributes that make DMA coherent.
const ATTRIBUTES: u32 = 0xffe;

impl Inbound {
    /// The offsets of each part's low and high word.
    pub fn parts(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.parts).map(|part| self.imap + part * self.stride).map(|low| (low, low + self.high))
    }

    fn open(&self, registers: &impl Registers, start: u64, size: u64) {
        for (part, (low, high)) in (0..).zip(self.parts()) {
            let address = start + part * (size / self.parts as u64);
            registers.write32(high, (address >> 32) as u32);
            registers.write32(low, registers.read32(low) & ATTRIBUTES | (address | VALID) as u32);
        }
        enable(registers, self.iarr, start | (size / self.smallest));
    }
}

/// Writes the low half last, because it brings the window to life.
fn enable(registers: &impl Registers, offset: usize, value: u64) {
    registers.write32(offset + 4, (value >> 32) as u32);
    registers.write32(offset, value as u32);
}

/// Closes what an earlier boot stage left open, and opens `maps`.
pub(super) fn program(registers: &impl Registers, maps: &Maps<'_>) -> Result<(), Error> {
    OUTBOUND.iter().for_each(|window| registers.write32(window.oarr, 0));
    INBOUND.iter().for_each(|region| registers.write32(region.iarr, 0));

    let mut windows = OUTBOUND.iter();
    for &mapping in maps.outbound {
        open_outbound(registers, &mut windows, mapping).ok_or(Error::Outbound(mapping))?;
    }

    let page = INBOUND[0].smallest;
    let ram = if maps.inbound.is_empty() { &ALL_RAM } else { maps.inbound };
    let msi =
        maps.msi.filter(|&msi| ram.iter().all(|range| msi.wrapping_sub(range.bus) >= range.size));
    let msi = msi.map(|address| Mapping::identity(address & !(page - 1), page));
    let mut free = INBOUND.each_ref().map(Some);
    for mapping in ram.iter().copied().chain(msi) {
        let Mapping { bus, cpu, size } = mapping;
        // Drivers give devices their pointers, so the two addresses must be the same.
        let is_sound = bus == cpu && size.is_power_of_two() && bus.is_multiple_of(size);
        let fits =
            |region: &mut &Inbound| is_sound && (region.smallest..=region.largest).contains(&size);
        let region = free.iter_mut().find_map(|region| region.take_if(fits));
        region.ok_or(Error::Inbound(mapping))?.open(registers, bus, size);
    }
    Ok(())
}

/// Covers `mapping`, widened to whole windows, with as many of `windows` as it takes.
fn open_outbound<'a>(
    registers: &impl Registers,
    windows: &mut impl Iterator<Item = &'a Outbound>,
    mapping: Mapping,
) -> Option<()> {
    let end = mapping.cpu.checked_add(mapping.size)?.checked_next_multiple_of(SMALLEST_OUTBOUND)?;
    let slack = mapping.cpu % SMALLEST_OUTBOUND;
    let (mut cpu, mut bus) = (mapping.cpu - slack, mapping.bus.checked_sub(slack)?);
    while cpu < end {
        let window = windows.next()?;
        let (code, size) =
            (0..4).rev().map(|code| (code, SMALLEST_OUTBOUND << code)).find(|&(_, size)| {
                size <= window.largest.min(end - cpu) && (cpu | bus).is_multiple_of(size)
            })?;
        registers.write_halves(window.omap, bus);
        enable(registers, window.oarr, cpu | code << 1 | VALID);
        (cpu, bus) = (cpu + size, bus.checked_add(size)?);
    }
    Some(())
}
