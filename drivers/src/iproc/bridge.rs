//! Configuration space through a pair of address and data registers.

use super::{Error, REGISTERS_LEN, paxb, paxc};
use crate::clock::Clock;
use crate::mmio::{Registers, barrier};
use crate::pci::{Address, ConfigSpace};
use gimbal_base::{Instant, Span};

pub(super) const ROOT: Address = Address { bus: 0, device: 0, function: 0 };
/// Where the root ports and the on-chip NIC have their PCI Express capability.
pub(super) const EXPRESS: u16 = 0xac;
pub(super) const ID: u16 = 0x00;
const HEADER: u16 = 0x0c;

/// Address registers. Each has its data register right behind it.
const PAXB_ROOT_ADDRESS: usize = 0x120;
const PAXC_ROOT_ADDRESS: usize = 0x1f0;
const DOWNSTREAM_ADDRESS: usize = 0x1f8;
const TYPE_1: u32 = 1;

/// What any register reads as while its function asks for a retry. The bridge never retries.
const RETRY: u32 = 0xffff_0001;
/// How long after a reset a function may ask for retries. The specification allows one second.
const READY_WITHIN: Span = Span::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Paxb,
    Paxc,
}

/// A running bridge, whose root bus is bus 0.
#[derive(Debug)]
pub struct Bridge<R, C> {
    pub(super) registers: R,
    pub(super) clock: C,
    kind: Kind,
    /// One deadline for all functions, so that a dead one holds up the boot only once.
    ready_by: Instant,
}

impl<R: Registers, C: Clock> Bridge<R, C> {
    pub(super) fn new(registers: &R, clock: C, kind: Kind) -> Result<Self, Error> {
        let registers = registers.window(0, REGISTERS_LEN).ok_or(Error::ShortRegisters)?;
        Ok(Self { registers, kind, ready_by: clock.now() + READY_WITHIN, clock })
    }

    /// The class of a root port is not to be trusted, so this goes by its header type.
    pub(super) fn check_root_port(&mut self) -> Result<(), Error> {
        if self.read_raw(ROOT, HEADER) >> 16 & 0x7f == 1 { Ok(()) } else { Err(Error::NotRootPort) }
    }

    /// Selects a word, and gives `access` the offset of its data register if it can be reached.
    fn select<T>(
        &mut self,
        at: Address,
        offset: u16,
        access: impl FnOnce(&Self, usize) -> T,
    ) -> Option<T> {
        let offset = u32::from(offset & 0xffc);
        let through = |pair, address| {
            self.registers.write32(pair, address);
            access(self, pair + 4)
        };
        let downstream = u32::from(at.requester_id()) << 12 | offset | TYPE_1;
        match (self.kind, at.bus) {
            (Kind::Paxb, 0) => (at == ROOT).then(|| through(PAXB_ROOT_ADDRESS, offset)),
            (Kind::Paxc, 0) => (at == ROOT).then(|| through(PAXC_ROOT_ADDRESS, offset)),
            (Kind::Paxb, _) => {
                paxb::downstream(&self.registers, || through(DOWNSTREAM_ADDRESS, downstream))
            }
            // Other device numbers are the NIC's virtual functions.
            (Kind::Paxc, bus) => {
                (bus == 1 && at.device == 0).then(|| through(DOWNSTREAM_ADDRESS, downstream))
            }
        }
    }

    /// Reads a word as the hardware has it, with retries.
    pub(super) fn read_raw(&mut self, at: Address, offset: u16) -> u32 {
        loop {
            let late = self.clock.now() >= self.ready_by;
            let answer = self.select(at, offset, |bridge, data| {
                let value = bridge.registers.read32(data);
                // No vendor has id 1, but any other register may really hold this value.
                let retry = value == RETRY
                    && (offset == ID
                        || bridge.kind == Kind::Paxb && paxb::was_retry(&bridge.registers));
                (!retry).then_some(value)
            });
            match answer {
                None => return u32::MAX,
                Some(Some(value)) => return value,
                // Enumeration reports a device with this id as not ready.
                Some(None) if late && offset == ID && at.function == 0 => return RETRY,
                Some(None) if late => return u32::MAX,
                Some(None) => self.clock.pause(Span::from_micros(1)),
            }
        }
    }

    fn is_forbidden(&mut self, at: Address) -> bool {
        self.kind == Kind::Paxc && at != ROOT && !paxc::is_configured(self.read_raw(at, ID))
    }
}

impl<R: Registers, C: Clock> ConfigSpace for Bridge<R, C> {
    fn read(&mut self, function: Address, offset: u16) -> u32 {
        if self.is_forbidden(function) {
            return u32::MAX;
        }
        match self.kind {
            Kind::Paxb => self.read_raw(function, offset),
            Kind::Paxc => self.read_mended(function, offset),
        }
    }

    fn write(&mut self, function: Address, offset: u16, value: u32) {
        if !self.is_forbidden(function) {
            self.select(function, offset, |bridge, data| bridge.registers.write32(data, value));
            // The CPU posts the write, and BARs lie on another path, which might be the faster. The
            // write has arrived once a read of the bridge returns.
            self.select(ROOT, ID, |bridge, data| bridge.registers.read32(data));
            barrier::loads();
        }
    }
}
