//! YCSB's core workloads (Cooper et al., SoCC 2010): what is done next, and to which record.

use std::fmt;

use clap::ValueEnum;
use rand::Rng;
use rand_distr::Zipf;
use serde::{Deserialize, Serialize};

const SKEW: f64 = 0.99;
/// A prime above any number of records, so that multiplying by it permutes them.
const SCATTER: u64 = 4_294_967_291;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Mix {
    /// Half reads, half updates
    A,
    /// 95% reads, 5% updates
    B,
    /// Only reads
    C,
    /// 95% reads, mostly of the latest records, and 5% inserts
    D,
    /// Half reads, half read-modify-writes
    F,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Action {
    Read,
    Update,
    Insert,
    ReadModifyWrite,
}

impl fmt::Display for Mix {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl Mix {
    pub fn action(self, rng: &mut impl Rng) -> Action {
        let (percent, write) = match self {
            Self::A => (50, Action::Update),
            Self::B => (5, Action::Update),
            Self::C => (0, Action::Update),
            Self::D => (5, Action::Insert),
            Self::F => (50, Action::ReadModifyWrite),
        };
        if rng.random_ratio(percent, 100) { write } else { Action::Read }
    }

    /// One of `records`, which are numbered in the order in which they were inserted.
    pub fn record(self, records: u32, rng: &mut impl Rng) -> u32 {
        let zipf = Zipf::new(f64::from(records), SKEW).expect("there is a record");
        let rank = rng.sample(zipf) as u32;
        match self {
            Self::D => records - rank,
            _ => (u64::from(rank) * SCATTER % u64::from(records)) as u32,
        }
    }

    /// The relative length of a run. The more a mix writes, the longer the drives' write buffers
    /// take to settle, and the more its rate swings with compactions.
    pub fn length(self) -> u32 {
        match self {
            Self::C => 1,
            Self::B | Self::D => 2,
            Self::A | Self::F => 4,
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{SeedableRng, rngs::SmallRng};

    use super::*;

    const DRAWS: u32 = 100_000;
    const RECORDS: u32 = 200;

    fn counts(mix: Mix) -> Vec<f64> {
        let (mut rng, mut counts) = (SmallRng::seed_from_u64(1), vec![0.0; RECORDS as usize]);
        (0..DRAWS).for_each(|_| counts[mix.record(RECORDS, &mut rng) as usize] += 1.0);
        counts
    }

    /// Pearson's test of counts by rank. With 199 degrees of freedom, 1 in 1,000 exceeds 266.
    fn is_zipfian<'a>(counts: impl Iterator<Item = &'a f64>) -> bool {
        let weights = (1..=RECORDS).map(|rank| f64::from(rank).powf(-0.99));
        let scale = f64::from(DRAWS) / weights.clone().sum::<f64>();
        let term =
            |(count, weight): (&f64, f64)| (count - weight * scale).powi(2) / (weight * scale);
        counts.zip(weights).map(term).sum::<f64>() < 266.0
    }

    #[test]
    fn d_favours_the_latest_records_by_zipfs_law() {
        assert!(is_zipfian(counts(Mix::D).iter().rev()));
    }

    #[test]
    fn other_mixes_scatter_their_popular_records() {
        let mut counts = counts(Mix::A);
        assert!(!is_zipfian(counts.iter()) && !is_zipfian(counts.iter().rev()));
        counts.sort_by(f64::total_cmp);
        assert!(is_zipfian(counts.iter().rev()));
    }

    #[test]
    fn mixes_have_their_proportions() {
        use Action::*;
        let shares =
            [(Update, 0.5), (Update, 0.05), (Update, 0.0), (Insert, 0.05), (ReadModifyWrite, 0.5)];
        let mut rng = SmallRng::seed_from_u64(1);
        for (mix, (write, share)) in Mix::value_variants().iter().zip(shares) {
            let writes: Vec<_> =
                (0..DRAWS).map(|_| mix.action(&mut rng)).filter(|&a| a != Read).collect();
            assert!(writes.iter().all(|&action| action == write), "{mix}");
            assert!(
                (writes.len() as f64 / f64::from(DRAWS) - share).abs() <= share / 20.0,
                "{mix}"
            );
        }
    }
}
