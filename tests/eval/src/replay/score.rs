//! What applications got, whether replayed or real.

use gimbal_base::Span;
use hdrhistogram::Histogram;

use crate::lab::{highest, lowest};
use crate::sim::{p99_micros, seconds};

/// The operations that ended in the measured time.
#[derive(Clone, Debug)]
pub struct Score {
    measured: Span,
    operations: Vec<u64>,
    reads: Histogram<u64>,
}

impl Score {
    /// No operations yet.
    pub fn new(tenants: usize, measured: Span) -> Self {
        let reads = Histogram::new(3).expect("three digits is a valid precision");
        Self { measured, operations: vec![0; tenants], reads }
    }

    /// Counts an operation.
    pub fn record(&mut self, tenant: usize, is_read: bool, latency: Span) {
        self.operations[tenant] += 1;
        if is_read {
            self.reads.record(latency.nanos()).expect("the histogram grows");
        }
    }

    /// Everyone's operations a second.
    pub fn rate(&self) -> f64 {
        self.operations.iter().sum::<u64>() as f64 / seconds(self.measured)
    }

    /// The slowest tenant's rate over the fastest's.
    pub fn evenness(&self) -> f64 {
        let counts = self.operations.iter().map(|&count| count as f64);
        lowest(counts.clone()) / highest(counts)
    }

    /// The mean latency of reads in microseconds.
    pub fn mean_micros(&self) -> f64 {
        self.reads.mean() / 1e3
    }

    /// Their 99th percentile. Infinite if there were none.
    pub fn p99_micros(&self) -> f64 {
        p99_micros(&self.reads)
    }
}
