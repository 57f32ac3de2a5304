//! The store, on drives in memory that fail in every way that real ones do.

mod balance;
mod crashes;
mod damage;
mod files;
mod outages;
mod refusals;
mod rig;
mod sample;
mod space;
mod threads;
