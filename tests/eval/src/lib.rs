//! A seeded simulator, in virtual time, around the image's own switch; the baselines that it is
//! compared with; and the measurements made with both.

mod baselines;
pub mod calibration;
pub mod cases;
pub mod contender;
mod emulated;
pub mod experiments;
pub mod lab;
pub mod plot;
pub mod replay;
pub mod scenario;
pub mod sim;
pub mod table;
pub mod targets;
pub mod tune;
