//! NVMe in-band authentication: DH-HMAC-CHAP, one-way and mutual.
//!
//! [`Responder`] is a controller's side and [`Initiator`] a host's. Neither does IO: they are
//! given the payloads of the commands that [`command`] describes.
//!
//! ```text
//! host                                               controller
//!   Negotiate  hashes and groups on offer      ->
//!                                              <-    Challenge  C1, g^x
//!   Reply      R1, g^y, and C2 if mutual       ->
//!                                              <-    Success1   R2 if mutual
//!   Success2   if mutual                       ->
//! ```

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod command;
mod exchange;
mod group;
mod hash;
mod initiator;
mod message;
mod power;
mod random;
mod responder;
mod secret;

pub use exchange::{Failure, Reason, State};
pub use group::Group;
pub use hash::Hash;
pub use initiator::Initiator;
pub use random::Random;
pub use responder::{Preference, Responder};
pub use secret::{Keys, Secret, SecretError};
