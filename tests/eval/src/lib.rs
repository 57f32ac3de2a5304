//! A seeded simulator, in virtual time, around the image's own switch; the baselines that it is
//! compared with; and the measurements made with both.

pub mod calibration;
pub mod cases;
pub mod contender;
pub mod lab;
pub mod scenario;
pub mod sim;
pub mod table;
pub mod targets;
