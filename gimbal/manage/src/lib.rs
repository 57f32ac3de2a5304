//! Management: drives, tenants and volumes, the log and the metrics.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod api;
mod machine;

pub use machine::{DriveFacts, Machine, NoEntropy};
