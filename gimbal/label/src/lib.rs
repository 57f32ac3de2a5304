//! The label at the start of a drive: where its volumes lie, and the tenants made at run time.
//!
//! `docs/label.md` defines the format, which drives in the field depend on. [`Store::open`] reads
//! a label and [`Store::commit`] replaces it atomically, both through a [`Disk`].

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod body;
mod header;
mod layout;
mod register;
mod store;

pub use layout::{DATA_START, Layout, MAX_EXTENTS, MAX_VOLUMES, Space};
pub use register::{Grant, MAX_GRANTS, MAX_RECORDS, MAX_REMOVALS, Record, Register, Removal};
pub use store::{CommitError, Disk, Found, Store, Unusable};

/// The version of the format that this crate reads and writes.
pub const VERSION: u32 = 1;

/// The longest name of a volume or tenant.
pub const MAX_NAME_BYTES: usize = 64;
