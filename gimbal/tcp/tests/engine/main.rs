//! The NVMe/TCP engine and the target behind it, driven by scripted hosts over a drive in memory.

mod admin;
mod admission;
mod io;
mod isolation;
mod rig;
mod stream;
mod volumes;
