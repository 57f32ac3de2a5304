//! What must exist before Gimbal can boot or be tested: system packages, the image and the Linux
//! guest. Test suites and benchmarks call this too, so that they never meet a stale image.

pub mod boards;
pub mod command;
pub mod demo;
pub mod dist;
mod fit;
pub mod guest;
pub mod image;
pub mod packages;
pub mod promtool;
