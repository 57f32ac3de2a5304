//! The schedulers that the Gimbal paper compares itself with, written from their published
//! descriptions. They exist only in the simulator.

mod flashfq;
mod parda;
mod reflex;

pub use flashfq::FlashFq;
pub use parda::Parda;
pub use reflex::Reflex;
