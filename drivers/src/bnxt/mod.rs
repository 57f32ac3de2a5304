//! Broadcom NetXtreme NICs with ring groups and 32-bit doorbells: the Stingray's on-chip one, and
//! the plug-in BCM5741x. The driver has run against a model only, never on hardware.
//!
//! Layouts and names are those of version 1.9.2 of the firmware interface (HWRM), as Broadcom
//! publishes it in DPDK's `hsi_struct_def_dpdk.h`.

mod channel;
mod commands;
mod net;
mod queue;
mod ring;
mod survey;

use crate::dma::OutOfMemory;
pub use crate::nic::Options;
pub use channel::Status;
pub use commands::Link;
pub use net::{Net, is_net};
pub use queue::NetQueue;
pub use survey::{Answer, survey};

/// Why a card cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("the card's BAR {0} is missing or too small")]
    BadBar(usize),
    #[error("the card's firmware did not answer {0} in time")]
    Timeout(&'static str),
    #[error("the card's firmware refused {0}: {1}")]
    Refused(&'static str, Status),
    #[error("the card's firmware gave a malformed answer to {0}")]
    Malformed(&'static str),
    #[error("the card's firmware did not become ready")]
    NotReady,
    #[error("the card's firmware is too old: it has interface {0}.{1}")]
    TooOld(u8, u8),
    #[error("the card's firmware grants no {0}")]
    NoResource(&'static str),
    #[error("the card has no MAC address")]
    NoAddress,
    #[error("no memory is left for the card's rings")]
    OutOfMemory(#[from] OutOfMemory),
}
