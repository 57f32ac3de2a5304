//! Which bridges firmware has powered. The device tree lists them all, and touching a dead one may
//! hang the core, so ask here first.

use super::Error;

const FIRST_PAXB: u64 = 0x4800_0000;
const PAXB_STRIDE: u64 = 0x4000;
/// The setting that leaves the choice to the straps.
const BY_STRAPS: u32 = 0xf;
/// For each setting, the root ports, a bit each.
const ROOT_PORTS: [u8; 14] =
    [0x00, 0x80, 0x00, 0x81, 0xc3, 0xff, 0xcd, 0xfd, 0xf0, 0xc0, 0x42, 0x3c, 0xfc, 0x4c];

/// Checks the PAXB whose registers are at `address`, given the word that shares the lanes out among
/// the ports, and the word of strap pins.
pub fn paxb(address: u64, pipemux: u32, straps: u32) -> Result<(), Error> {
    let port = (0..8).find(|port| address == FIRST_PAXB + port * PAXB_STRIDE);
    let port = port.ok_or(Error::UnknownPort(address))?;
    let setting = match pipemux & 0xf {
        BY_STRAPS => straps >> 19 & 0xf,
        setting => setting,
    };
    let ports = ROOT_PORTS.get(setting as usize).ok_or(Error::UnknownLanes(setting as u8))?;
    if ports >> port & 1 != 0 { Ok(()) } else { Err(Error::Unpowered) }
}

/// Checks PAXC, given the word that shows its four power switches.
pub fn paxc(power: u32) -> Result<(), Error> {
    if power & 0xf == 0xf { Ok(()) } else { Err(Error::Unpowered) }
}
