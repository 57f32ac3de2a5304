//! The allocator. Each drive is handed out in large *regions*, which are cut into blobs, and a
//! region whose blobs are all gone is whole again. None of this is stored: it follows from the
//! extents.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::extent::{Place, Run};
use crate::layout::{Geometry, MIB};

/// The free space of one drive.
struct Pool {
    data: Range<u64>,
    domain: usize,
    region_blocks: u64,
    /// The first blocks of the regions that are unused.
    whole: BTreeSet<u64>,
    /// The free stretches of the other regions, as start to length, and as length and start.
    gaps: BTreeMap<u64, u64>,
    by_length: BTreeSet<(u64, u64)>,
    free: u64,
}

impl Pool {
    fn new(data: Range<u64>, domain: usize) -> Self {
        let free = data.end - data.start;
        let region_blocks = (free / 64).next_power_of_two().clamp(16 * MIB, 4096 * MIB);
        let whole = data.clone().step_by(region_blocks as usize).collect();
        let (gaps, by_length) = Default::default();
        Self { data, domain, region_blocks, whole, gaps, by_length, free }
    }

    fn region(&self, block: u64) -> Range<u64> {
        let start = block - (block - self.data.start) % self.region_blocks;
        start..self.data.end.min(start + self.region_blocks)
    }

    fn add_gap(&mut self, gap: Range<u64>) {
        if !gap.is_empty() {
            self.gaps.insert(gap.start, gap.end - gap.start);
            self.by_length.insert((gap.end - gap.start, gap.start));
        }
    }

    /// Removes the gap that `block` is in.
    fn take_gap(&mut self, block: u64) -> Option<Range<u64>> {
        let (&start, &length) = self.gaps.range(..=block).next_back()?;
        (block < start + length).then(|| {
            self.gaps.remove(&start);
            self.by_length.remove(&(length, start));
            start..start + length
        })
    }

    /// The start and length of the best place for `wanted` blocks: the smallest gap that has room,
    /// or else a new region, or else the largest gap.
    fn find(&self, wanted: u64) -> Option<(u64, u64)> {
        let gap = |&(length, start): &(u64, u64)| (start, length.min(wanted));
        let region = |&start: &u64| (start, (self.region(start).end - start).min(wanted));
        let fitting = self.by_length.range((wanted, 0)..).next().map(gap);
        fitting
            .or_else(|| self.whole.first().map(region))
            .or_else(|| self.by_length.last().map(gap))
    }

    /// Marks blocks as used, unless some already are or do not exist.
    fn take(&mut self, mut blocks: Range<u64>) -> Option<()> {
        (self.data.start <= blocks.start && blocks.end <= self.data.end).then_some(())?;
        while !blocks.is_empty() {
            let region = self.region(blocks.start);
            let gap = match self.whole.remove(&region.start) {
                true => region,
                false => self.take_gap(blocks.start)?,
            };
            let end = blocks.end.min(gap.end);
            self.add_gap(gap.start..blocks.start);
            self.add_gap(end..gap.end);
            self.free -= end - blocks.start;
            blocks.start = end;
        }
        Some(())
    }

    fn give(&mut self, mut blocks: Range<u64>) {
        while !blocks.is_empty() {
            let region = self.region(blocks.start);
            let mut gap = blocks.start..blocks.end.min(region.end);
            self.free += gap.end - gap.start;
            blocks.start = gap.end;
            if gap.start > region.start {
                gap.start = self.take_gap(gap.start - 1).map_or(gap.start, |before| before.start);
            }
            if gap.end < region.end {
                gap.end = self.take_gap(gap.end).map_or(gap.end, |after| after.end);
            }
            if gap == region {
                self.whole.insert(region.start);
            } else {
                self.add_gap(gap);
            }
        }
    }
}

pub struct Space {
    pools: Vec<Pool>,
    /// The blocks that an empty store holds, counting one copy.
    pub total: u64,
    turn: bool,
}

/// How many pairs of blocks, each in two domains, can be made of these free blocks.
fn pairs(domains: &[u64]) -> u64 {
    let total: u64 = domains.iter().sum();
    (total / 2).min(total - domains.iter().max().unwrap_or(&0))
}

impl Space {
    pub fn new(geometry: &Geometry) -> Self {
        let pool = |drive| Pool::new(geometry.data(drive), geometry.seats[drive].domain.into());
        let pools = geometry.all().iter().map(pool).collect();
        let space = Self { pools, total: 0, turn: false };
        Self { total: space.free(), ..space }
    }

    fn domains(&self) -> Vec<u64> {
        let mut domains = vec![0; self.pools.len()];
        self.pools.iter().for_each(|pool| domains[pool.domain] += pool.free);
        domains
    }

    /// The blocks that can still be stored twice.
    pub fn free(&self) -> u64 {
        pairs(&self.domains())
    }

    pub fn used(&self, drive: usize) -> u64 {
        let pool = &self.pools[drive];
        pool.data.end - pool.data.start - pool.free
    }

    /// Marks a run as used, unless part of it already is or does not exist.
    pub fn take(&mut self, run: Run) -> Option<()> {
        run.at.iter().try_for_each(|at| {
            self.pools.get_mut(at.drive())?.take(at.block()..at.block() + run.blocks)
        })
    }

    pub fn give(&mut self, run: Run) {
        for at in run.at {
            self.pools[at.drive()].give(at.block()..at.block() + run.blocks);
        }
    }

    /// Finds up to `wanted` blocks in each of two domains. `merit` is each drive's spare credit, or
    /// none if it cannot be written now: such a drive is a last resort, and gets its copy later.
    ///
    /// A choice that leaves one domain with more than the others can match wastes space. That is
    /// done only for the sake of two live copies, and never eats into the `promised` blocks.
    pub fn allocate(&mut self, wanted: u64, promised: u64, merit: &[Option<i64>]) -> Option<Run> {
        let domains = self.domains();
        let (total, free) = (domains.iter().sum::<u64>(), pairs(&domains));
        let found: Vec<_> = self.pools.iter().map(|pool| pool.find(wanted)).collect();
        let rate = |drives: [usize; 2]| {
            let [(first, room_a), (second, room_b)] = [found[drives[0]]?, found[drives[1]]?];
            let [a, b] = drives.map(|drive| &self.pools[drive]);
            let others = (0..domains.len()).filter(|&d| d != a.domain && d != b.domain);
            let thrifty = total - others.map(|domain| domains[domain]).max().unwrap_or(0) - free;
            let live = drives.iter().filter_map(|&drive| merit[drive]).count();
            let affordable = if live == 2 { free.saturating_sub(promised) } else { 0 };
            let blocks = room_a.min(room_b).min(thrifty + affordable);
            let credit: i64 = drives.iter().filter_map(|&drive| merit[drive]).sum();
            let rank = (live, blocks, blocks <= thrifty, credit, a.free + b.free);
            let at = [Place::new(drives[0], first), Place::new(drives[1], second)];
            (a.domain != b.domain && blocks > 0).then_some((rank, Run { at, blocks }))
        };
        let choices = (0..self.pools.len()).flat_map(|b| (0..b).map(move |a| [a, b]));
        let (_, mut run) = choices.filter_map(rate).max_by_key(|&(rank, _)| rank)?;
        // Each drive gets its share of first copies.
        self.turn ^= true;
        run.at.rotate_left(self.turn.into());
        self.take(run).map(|()| run)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::layout::Seat;

    #[test]
    fn all_that_is_said_to_be_free_can_be_had_and_comes_back_whole() {
        for seed in 0..40 {
            let rng = &mut SmallRng::seed_from_u64(seed);
            let drives = rng.random_range(2..6u8);
            let domains = rng.random_range(2..=drives);
            let seat =
                |n| Seat { blocks: rng.random_range(16 * MIB..99 * MIB), domain: n % domains };
            let geometry = Geometry::new((0..drives).map(seat).collect(), false);
            let mut space = Space::new(&geometry);
            let mut runs = Vec::new();
            while let free @ 1.. = space.free() {
                let merit = |_| rng.random_bool(0.8).then(|| rng.random_range(0..32));
                let merit: Vec<_> = (0..drives).map(merit).collect();
                let run = space.allocate(rng.random_range(1..258), free, &merit).unwrap();
                let [a, b] = run.at.map(|at| geometry.seats[at.drive()].domain);
                assert!(a != b && space.free() == free - run.blocks, "seed {seed}");
                runs.push(run);
                if rng.random_bool(0.3) {
                    space.give(runs.swap_remove(rng.random_range(0..runs.len())));
                }
            }
            assert!(runs.iter().all(|&run| space.take(run).is_none()));
            runs.into_iter().for_each(|run| space.give(run));
            assert_eq!(space.free(), space.total);
            assert!(space.pools.iter().all(|pool| pool.gaps.is_empty()));
        }
    }
}
