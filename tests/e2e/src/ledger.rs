//! Random IO whose every read is checked against what was written.
//!
//! Each write has a new generation. A block's bytes follow from its owner, its address and that
//! generation, so stale, misplaced and foreign data all show.

use std::time::Duration;

use gimbal_initiator::{Controller, Error, Namespace, Request};
use rand::{Rng, SeedableRng, rngs::SmallRng, seq::SliceRandom};

const BLOCK: usize = 4096;
/// No two commands of a batch share a slot, since they may be carried out in any order.
const SLOT_BLOCKS: usize = 32;

/// What the start of a namespace must hold. It is all zeros at first.
#[derive(Debug)]
pub struct Ledger {
    owner: u64,
    random: SmallRng,
    /// Blocks are cut from it.
    noise: Vec<u8>,
    generation: u64,
    blocks: Vec<Block>,
    /// How many commands have been answered.
    pub commands: u64,
    /// The longest that one took.
    pub worst: Duration,
}

#[derive(Clone, Debug, Default)]
struct Block {
    /// The generation of the last write that was answered.
    written: u64,
    /// Later writes that were not. An earlier one must never land over it.
    doubts: Vec<u64>,
}

impl Ledger {
    /// The size of what it covers.
    pub const BYTES: u64 = 2 << 20;
    /// The most commands in a batch.
    pub const DEPTH: usize = Self::BYTES as usize / BLOCK / SLOT_BLOCKS;

    /// `owner` tells its data from that of other ledgers, and seeds its choices.
    pub fn new(owner: u64) -> Self {
        let (mut random, mut noise) = (SmallRng::seed_from_u64(owner), vec![0; 3 * BLOCK]);
        random.fill(&mut noise[..]);
        let blocks = vec![Block::default(); Self::DEPTH * SLOT_BLOCKS];
        Self { owner, random, noise, generation: 0, blocks, commands: 0, worst: Duration::ZERO }
    }

    /// Runs `depth` reads and writes at once, each of up to `most` blocks of 4 KiB.
    pub fn batch(
        &mut self,
        controller: &mut Controller,
        namespace: &Namespace,
        depth: usize,
        most: usize,
    ) -> Result<(), Error> {
        let mut plans = Vec::new();
        let mut slots = Vec::from_iter(0..Self::DEPTH);
        slots.shuffle(&mut self.random);
        for (tag, slot) in (0..).zip(&slots[..depth]) {
            let len = self.random.random_range(1..=most.min(SLOT_BLOCKS));
            let first = slot * SLOT_BLOCKS + self.random.random_range(0..=SLOT_BLOCKS - len);
            let (offset, mut data) = ((first * BLOCK) as u64, vec![0; len * BLOCK]);
            self.generation += 1;
            let generation = self.random.random_bool(0.5).then_some(self.generation);
            let request = if let Some(generation) = generation {
                for (at, block) in (first..).zip(data.chunks_mut(BLOCK)) {
                    self.fill(block, at, generation);
                    self.blocks[at].doubts.push(generation);
                }
                Request::write(namespace, offset, data)
            } else {
                Request::read(namespace, offset, data)
            };
            controller.submit(request?.tag(tag));
            plans.push((first..first + len, generation));
        }
        let (mut replies, goal) = (Vec::new(), self.commands + depth as u64);
        while self.commands < goal {
            controller.poll(Duration::from_secs(1), &mut replies)?;
            for reply in replies.drain(..) {
                let reply = reply.check("IO")?;
                (self.commands, self.worst) = (self.commands + 1, self.worst.max(reply.latency));
                match plans[reply.tag as usize].clone() {
                    (blocks, None) => self.check(blocks.start, &reply.data),
                    (blocks, Some(generation)) => self.blocks[blocks].iter_mut().for_each(|it| {
                        it.written = generation;
                        it.doubts.clear();
                    }),
                }
            }
        }
        Ok(())
    }

    /// Reads and checks everything.
    pub fn audit(&self, controller: &mut Controller, namespace: &Namespace) {
        self.check(0, &controller.read(namespace, 0, Self::BYTES as usize).unwrap());
    }

    fn check(&self, first: usize, data: &[u8]) {
        let mut expected = [0; BLOCK];
        for (at, found) in (first..).zip(data.chunks(BLOCK)) {
            let Block { written, doubts } = &self.blocks[at];
            let is_right = doubts.iter().copied().chain([*written]).any(|generation| {
                self.fill(&mut expected, at, generation);
                found == expected
            });
            let (owner, stamp) = (self.owner, &found[..24]);
            assert!(is_right, "owner {owner}, block {at}: not generation {written}: {stamp:?}");
        }
    }

    fn fill(&self, block: &mut [u8], at: usize, generation: u64) {
        if generation == 0 {
            return block.copy_from_slice(&[0; BLOCK]);
        }
        let start = (at * 257 + generation as usize) % (2 * BLOCK);
        block.copy_from_slice(&self.noise[start..][..BLOCK]);
        let stamp = [self.owner, at as u64, generation].map(u64::to_le_bytes);
        block[..24].copy_from_slice(stamp.as_flattened());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_right_block_passes() {
        let mut ledger = Ledger::new(1);
        ledger.blocks[5] = Block { written: 7, doubts: vec![9] };
        let passes = |owner, at, generation, flip| {
            let mut block = [0; BLOCK];
            Ledger::new(owner).fill(&mut block, at, generation);
            block[BLOCK - 1] ^= flip;
            std::panic::catch_unwind(|| ledger.check(5, &block)).is_ok()
        };
        assert!(passes(1, 5, 7, 0) && passes(1, 5, 9, 0));
        for (owner, at, generation, flip) in
            [(2, 5, 7, 0), (1, 4, 7, 0), (1, 5, 6, 0), (1, 5, 0, 0), (1, 5, 7, 1)]
        {
            assert!(!passes(owner, at, generation, flip));
        }
    }
}
