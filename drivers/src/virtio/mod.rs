//! virtio-net and the entropy device, over the modern PCI transport with split rings (Virtio 1.2,
//! sections 2.7, 4.1, 5.1).

mod frame;
mod net;
mod queue;
mod ring;
mod rng;
mod transport;

use crate::dma::OutOfMemory;
pub use crate::nic::Options;
pub use net::{Net, is_net};
pub use queue::NetQueue;
pub use rng::{is_rng, read_seed};

/// Why a card cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("the card has no modern virtio interface")]
    Legacy,
    #[error("the card did not finish {0} in time")]
    Timeout(&'static str),
    #[error("the card refused {0}")]
    Refused(&'static str),
    #[error("the card's queue {0} is missing or malformed")]
    BadQueue(u16),
    #[error("the card has no MAC address")]
    NoAddress,
    #[error("no memory is left for the card's rings")]
    OutOfMemory(#[from] OutOfMemory),
}
