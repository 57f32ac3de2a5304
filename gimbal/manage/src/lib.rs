//! Management: drives, tenants and volumes, the log and the metrics.
//!
//! The [`Manager`] owns the drives' labels, answers the requests of [`api`], and publishes the
//! roster that the data path obeys. It is async Rust without an executor or IO of its own: one core
//! polls its futures, each to its end, and lends it a [`Machine`].

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod api;
mod drives;
mod http;
mod listings;
mod log;
mod machine;
mod manager;
mod metrics;
mod names;
mod signatures;
mod state;
mod tasks;
mod tenants;
mod volumes;

pub use http::{Head, MAX_HEAD_BYTES, http_head_len};
pub use machine::{DriveFacts, Machine, NoEntropy, Pool};
pub use manager::Manager;

/// Returns early with an [`api::Error`] of a kind, and a formatted message.
macro_rules! refuse {
    ($kind:ident, $($message:tt)*) => {
        return Err($crate::api::Error::new($crate::api::ErrorKind::$kind, format_args!($($message)*)))
    };
}
use refuse;
