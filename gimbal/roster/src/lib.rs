//! The plain data between management and the data path. Management publishes a [`Roster`], which
//! every core obeys; each core keeps [`Counters`], which management reads.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod counters;
pub mod label_guard;
mod roster;

pub use counters::{Counters, DriveStats, Histogram, Tally, TenantStats, Who};
pub use roster::{Admin, EXTENT_UNIT, Extent, MAX_NSID, Roster, Tenant, Use, Volume};
