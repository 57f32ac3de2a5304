//! The NVMe/TCP engine and the target behind it, driven by scripted hosts over a drive in memory.

mod admin;
mod admission;
mod fence;
mod hosts;
mod io;
mod isolation;
mod rig;
mod stalls;
mod statuses;
mod stream;
mod volumes;
