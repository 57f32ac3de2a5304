//! What a powered bridge looks like, for the diagnostic boot. Nothing here changes a setting.

use super::bridge::{Bridge, ID, Kind, ROOT};
use super::paxb::LINK_STATUS;
use super::windows::{INBOUND, OUTBOUND};
use super::{REGISTERS_LEN, paxc};
use crate::clock::Clock;
use crate::mmio::Registers;
use crate::pci::Address;
use alloc::vec::Vec;
use core::fmt;

const BRIDGE_BUSES: u16 = 0x18;

/// One register of a PAXB, or one pair of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    /// What Broadcom's drivers call it.
    pub name: &'static str,
    /// Where its low word is.
    pub offset: usize,
    /// What it holds.
    pub value: u64,
}

impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {:#05x}: {:#x}", self.name, self.offset, self.value)
    }
}

/// A PAXB's link status and windows.
pub fn paxb<R: Registers>(registers: &R) -> impl Iterator<Item = Reading> + use<R> {
    let mut readings = Vec::new();
    if let Some(registers) = registers.window(0, REGISTERS_LEN) {
        let mut read = |name, offset, high: Option<usize>| {
            let high = high.map_or(0, |high| registers.read32(high));
            let value = u64::from(registers.read32(offset)) | u64::from(high) << 32;
            readings.push(Reading { name, offset, value });
        };
        read("link status", LINK_STATUS, None);
        for window in OUTBOUND.iter().rev() {
            read("OARR", window.oarr, Some(window.oarr + 4));
            read("OMAP", window.omap, Some(window.omap + 4));
        }
        for region in &INBOUND {
            read("IARR", region.iarr, Some(region.iarr + 4));
            region.parts().for_each(|(low, high)| read("IMAP", low, Some(high)));
        }
    }
    readings.into_iter()
}

/// A function behind PAXC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    /// Where it is.
    pub address: Address,
    /// Vendor id.
    pub vendor: u16,
    /// Device id.
    pub device: u16,
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_configured = paxc::is_configured(u32::from(self.device) << 16);
        let note = if is_configured { "" } else { " (unconfigured, left alone)" };
        write!(f, "{} {:04x}:{:04x}{note}", self.address, self.vendor, self.device)
    }
}

/// PAXC's root port and, once that has its bus number, every function of the NIC.
pub fn paxc<R: Registers>(registers: R, clock: impl Clock) -> Vec<Identity> {
    let Ok(mut bridge) = Bridge::new(&registers, clock, Kind::Paxc) else { return Vec::new() };
    let functions = if bridge.read_raw(ROOT, BRIDGE_BUSES) >> 8 & 0xff == 1 { 8 } else { 0 };
    let identify = |address| {
        let ids = bridge.read_raw(address, ID);
        (ids != u32::MAX).then_some(Identity {
            address,
            vendor: ids as u16,
            device: (ids >> 16) as u16,
        })
    };
    let nic = (0..functions).map(|function| Address { bus: 1, device: 0, function });
    [ROOT].into_iter().chain(nic).filter_map(identify).collect()
}
