//! An external root port: reset, link and the guards around a downstream access.

use super::bridge::{Bridge, EXPRESS, Kind, ROOT};
use super::{Error, Maps, windows};
use crate::clock::Clock;
use crate::mmio::Registers;
use crate::pci::ConfigSpace;
use gimbal_base::Span;

const RESET_CONTROL: usize = 0x000;
/// The level of the PERST pin, which is active low.
const RELEASED: u32 = 1 << 0;
/// Two bits that make PERST an input, as it is for an endpoint.
const AS_ENDPOINT: u32 = 3 << 1;

const READ_STATUS: usize = 0xee0;
const STATUS_RETRY: u32 = 2;

pub(super) const LINK_STATUS: usize = 0xf0c;
const DATA_LINK_UP: u32 = 1 << 2;
const PHY_UP: u32 = 1 << 3;

/// Its low bit turns a failed request into a CPU exception.
const ERROR_FORWARDING: usize = 0xf40;

/// The root port's word from which its class is read.
const CLASS_SOURCE: u16 = 0x43c;
const BRIDGE_CLASS: u32 = 0x0604 << 8;
const LINK_CONTROL_AND_STATUS: u16 = EXPRESS + 0x10;
const LINK_WIDTH: u32 = 0x3f << 20;

const RESET_HOLD: Span = Span::from_micros(250);
const LINK_WITHIN: Span = Span::from_secs(1);
/// Due after a reset, and again after a link has trained (PCI Express 3.0, section 6.6.1).
const SETTLE: Span = Span::from_millis(100);

impl<R: Registers, C: Clock> Bridge<R, C> {
    /// Resets whatever is behind a PAXB that [`super::power::paxb`] has passed, opens its windows and
    /// waits for its link.
    pub fn paxb(registers: R, clock: C, maps: &Maps<'_>) -> Result<Self, Error> {
        let mut bridge = Self::new(&registers, clock, Kind::Paxb)?;
        let Self { registers, clock, .. } = &bridge;
        let control = registers.read32(RESET_CONTROL) & !(RELEASED | AS_ENDPOINT);
        registers.write32(RESET_CONTROL, control);
        // The read makes sure that the pin is low before its time starts.
        registers.read32(RESET_CONTROL);
        clock.pause(RESET_HOLD);
        registers.write32(RESET_CONTROL, control | RELEASED);
        clock.pause(SETTLE);
        windows::program(registers, maps)?;
        if clock.wait(LINK_WITHIN, || is_up(registers).then_some(())).is_none() {
            let trained = registers.read32(LINK_STATUS) & PHY_UP != 0;
            return Err(if trained { Error::NoDataLink } else { Error::NoLink });
        }
        // The reset reached any switch too, and the links behind it may take as long as ours.
        clock.pause(LINK_WITHIN + SETTLE);

        bridge.check_root_port()?;
        let class = bridge.read(ROOT, CLASS_SOURCE) & !0x00ff_ff00 | BRIDGE_CLASS;
        bridge.write(ROOT, CLASS_SOURCE, class);
        if bridge.read(ROOT, LINK_CONTROL_AND_STATUS) & LINK_WIDTH == 0 {
            return Err(Error::NoLanes);
        }
        Ok(bridge)
    }
}

fn is_up(registers: &impl Registers) -> bool {
    !registers.read32(LINK_STATUS) & (PHY_UP | DATA_LINK_UP) == 0
}

/// Makes an `access` below the root port, where a function may be absent. With the link down it is
/// not made: firmware turns the bus timeout off, so it might never end.
pub(super) fn downstream<T>(registers: &impl Registers, access: impl FnOnce() -> T) -> Option<T> {
    is_up(registers).then(|| {
        let forwarding = registers.read32(ERROR_FORWARDING);
        registers.write32(ERROR_FORWARDING, forwarding & !1);
        let result = access();
        registers.write32(ERROR_FORWARDING, forwarding | 1);
        result
    })
}

/// Whether the last downstream read was answered with a request to retry.
pub(super) fn was_retry(registers: &impl Registers) -> bool {
    registers.read32(READ_STATUS) == STATUS_RETRY
}
