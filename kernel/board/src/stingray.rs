//! What a Broadcom Stingray's device tree leaves out. The addresses are those of the platform's
//! port of Trusted Firmware-A (`plat/brcm/board/stingray`) and of U-Boot's `bcmns3` board.

use core::ops::Range;

/// RAM that firmware keeps without saying so. Part of it is secure, and must not even be mapped.
pub(crate) const HOLES: [Range<u64>; 2] = [
    // LPI tables, NIC firmware, OP-TEE, BL31, and firmware's logs and hand-off blocks.
    0x8ad7_0000..0x8f22_1000,
    // The SMMU's tables for the system controller and for the NIC.
    0x8_8000_0000..0x8_8040_0000,
];

/// A register of the chip that says how it is set up. The kernel only reads these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SocWord {
    /// The part number.
    ChipId = 0x6890_0000,
    /// The stepping, in bits 7:4.
    Revision = 0x6890_0004,
    /// The strap pins.
    Straps = 0x6641_d05c,
    /// Software's choice of how lanes are shared among the root ports.
    Pipemux = 0x4000_010c,
    /// The power state of the bridge to the NIC.
    PaxcPower = 0x6040_11c0,
    /// The SMMU's global configuration.
    Smmu = 0x6400_0000,
}

impl SocWord {
    /// Every one.
    pub const ALL: [Self; 6] =
        [Self::ChipId, Self::Revision, Self::Straps, Self::Pipemux, Self::PaxcPower, Self::Smmu];

    /// Its four bytes.
    pub fn range(self) -> Range<u64> {
        self as u64..self as u64 + 4
    }
}
