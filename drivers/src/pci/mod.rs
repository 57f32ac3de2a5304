//! PCI Express: finding the functions behind a host bridge, and giving them addresses.
//!
//! Nothing that firmware assigned is kept, since on some boards it assigns nothing.

mod config;
mod function;
mod scan;
mod space;

pub use config::{Address, ConfigSpace, Ecam};
pub use function::{Capability, Function, MsiMessage};
pub use scan::{Cause, Hierarchy, Problem, enumerate};
pub use space::Window;
