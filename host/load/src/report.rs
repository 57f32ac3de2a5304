//! What was measured.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

/// The outcome of a benchmark.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// Whether it was stopped before its time.
    pub interrupted: bool,
    /// The idle connections that were opened.
    pub idle_connections: u32,
    /// Why some of those were lost.
    pub idle_error: Option<String>,
    /// One for each workload, in order.
    pub tenants: Vec<TenantReport>,
}

/// What one workload got.
#[derive(Clone, Debug, Serialize)]
pub struct TenantReport {
    /// The workload's name.
    pub name: String,
    /// Its host's NQN.
    pub host: String,
    /// Its subsystem's NQN.
    pub subsystem: String,
    /// Bytes in an IO.
    pub size: u64,
    /// IOs that it kept submitted.
    pub outstanding: u64,
    /// The IO queues that the target granted.
    pub queues: u16,
    /// The commands that each of those holds.
    pub queue_depth: u16,
    /// The target's last credit while measuring, if it sent any.
    pub credit: Option<u16>,
    /// The time measured.
    pub seconds: f64,
    /// Reads and writes together.
    pub total: Figures,
    /// Reads alone.
    pub read: Figures,
    /// Writes alone.
    pub write: Figures,
    /// Why it ended early. The figures cover the time until then.
    pub error: Option<String>,
}

/// Throughput and latency.
#[derive(Clone, Debug, Serialize)]
pub struct Figures {
    /// IOs completed in the time measured.
    pub ios: u64,
    /// IOs a second.
    pub iops: f64,
    /// Bytes a second.
    pub bytes_per_sec: f64,
    /// From submission to reply, so with any wait for credit. IOs that were in flight at the end
    /// count too, or a starved tenant's worst would be missed. Absent if no IO completed.
    pub latency_us: Option<Latency>,
}

/// Latencies in microseconds, to three significant digits.
#[derive(Clone, Debug, Serialize)]
#[expect(missing_docs, reason = "each is the statistic that it names")]
pub struct Latency {
    pub min: f64,
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p99_9: f64,
    pub max: f64,
}

impl Report {
    /// Whether any IO or connection failed.
    pub fn failed(&self) -> bool {
        self.idle_error.is_some() || self.tenants.iter().any(|tenant| tenant.error.is_some())
    }
}

/// The IOs of one direction.
#[derive(Clone)]
pub(crate) struct Tally {
    pub ios: u64,
    nanos: Histogram<u64>,
}

impl Tally {
    pub fn new() -> Self {
        const HOUR: u64 = 3600 * 1_000_000_000;
        Self { ios: 0, nanos: Histogram::new_with_max(HOUR, 3).expect("the bounds are valid") }
    }

    pub fn record_latency(&mut self, latency: Duration) {
        self.nanos.saturating_record(latency.as_nanos() as u64);
    }

    pub fn plus(&self, other: &Self) -> Self {
        Self { ios: self.ios + other.ios, nanos: self.nanos.clone() + &other.nanos }
    }

    pub fn figures(&self, size: u64, time: Duration) -> Figures {
        let iops = if time.is_zero() { 0.0 } else { self.ios as f64 / time.as_secs_f64() };
        let at = |quantile| self.nanos.value_at_quantile(quantile) as f64 / 1e3;
        let latency_us = (!self.nanos.is_empty()).then(|| Latency {
            min: at(0.0),
            mean: self.nanos.mean().round() / 1e3,
            p50: at(0.5),
            p90: at(0.9),
            p99: at(0.99),
            p99_9: at(0.999),
            max: at(1.0),
        });
        Figures { ios: self.ios, iops, bytes_per_sec: iops * size as f64, latency_us }
    }
}
