//! A load generator for any NVMe/TCP target: several tenants, each with a workload and a thread.
//!
//! [`Bench::connect`] checks a [`Plan`] and opens every connection, and [`Bench::run`] measures.

#![forbid(unsafe_code)]

mod bench;
mod plan;
mod report;
mod worker;

pub use bench::{Bench, Progress, TenantProgress};
pub use plan::{Error, Pattern, Plan, Workload};
pub use report::{Figures, Latency, Report, TenantReport};
