//! NVMe in-band authentication: DH-HMAC-CHAP.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod hash;
mod secret;

pub use hash::Hash;
pub use secret::{Keys, Secret, SecretError};
