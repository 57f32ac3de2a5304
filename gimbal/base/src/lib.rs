//! What every data-path crate needs: time as a value, and lists that never allocate.

#![no_std]
#![forbid(unsafe_code)]

mod list;
mod time;

pub use list::{Link, Linked, List};
pub use time::{Instant, Span};
