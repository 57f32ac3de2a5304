//! The PCIe host bridges of the Broadcom Stingray: PAXB for each external port, and PAXC for the
//! on-chip NIC. They have run against models only, never on hardware.
//!
//! Firmware has powered the bridges and made their DMA coherent. The rest is done here.

mod bridge;
mod paxb;
mod paxc;
pub mod power;
pub mod survey;
mod windows;

pub use bridge::Bridge;
pub use windows::{Mapping, Maps};

/// Bytes of a bridge's registers that the driver uses.
const REGISTERS_LEN: usize = 0x1000;

/// Why a bridge cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("firmware has not powered it")]
    Unpowered,
    #[error("the lane setting (PIPEMUX {0}) is unknown")]
    UnknownLanes(u8),
    #[error("the Stingray has no port at {0:#x}")]
    UnknownPort(u64),
    #[error("its registers are cut short")]
    ShortRegisters,
    #[error("no outbound window can map {0}")]
    Outbound(Mapping),
    #[error("no inbound window can map {0}")]
    Inbound(Mapping),
    #[error("nothing is plugged in, or its link did not train")]
    NoLink,
    #[error("its link trained, but the data link layer stayed down")]
    NoDataLink,
    #[error("its link has no lanes")]
    NoLanes,
    #[error("it is not a root port")]
    NotRootPort,
}
