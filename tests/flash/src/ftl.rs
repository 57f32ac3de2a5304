//! Page mapping and greedy garbage collection. This module knows where data lies, not how long
//! anything takes.

use rand::{Rng, SeedableRng, rngs::SmallRng};

const UNMAPPED: u32 = u32::MAX;
/// Blocks are far smaller and fewer than a real drive's, so that a drive ages in milliseconds.
/// Write amplification depends on the spare fraction, and hardly on either of these.
const BLOCK_SECTORS: u32 = 128;
const DIE_BLOCKS: u32 = 128;
/// The erased blocks that a die holds back as room to collect into.
const RESERVE: usize = 2;
/// In place of a count of valid sectors, for a block that is erased or still being filled.
const NOT_FULL: u16 = 1 << 15;

/// The work of collecting one block.
pub struct Collection {
    /// Pages read out of the block.
    pub pages_read: u32,
    /// Valid sectors written elsewhere on the same die.
    pub sectors_moved: u32,
}

#[derive(Clone)]
struct Die {
    erased: Vec<u32>,
    /// The next physical sector to program.
    cursor: u32,
}

/// The translation layer of a whole drive.
#[derive(Clone)]
pub struct Ftl {
    physical: Vec<u32>,
    logical: Vec<u32>,
    /// Valid sectors in each block, plus [`NOT_FULL`] where that applies.
    valid: Vec<u16>,
    dies: Vec<Die>,
    page_sectors: u32,
}

impl Ftl {
    /// A drive that has been written once from end to end.
    pub fn filled(dies: u32, page_sectors: u32, spare: f64) -> Self {
        let raw = dies * DIE_BLOCKS * BLOCK_SECTORS;
        let sectors = (f64::from(raw) * (1.0 - spare)) as u32 / BLOCK_SECTORS * BLOCK_SECTORS;
        let die = |first: u32| Die {
            erased: (first + 1..first + DIE_BLOCKS).rev().collect(),
            cursor: first * BLOCK_SECTORS,
        };
        let mut ftl = Self {
            physical: vec![UNMAPPED; sectors as usize],
            logical: vec![UNMAPPED; raw as usize],
            valid: vec![NOT_FULL; (dies * DIE_BLOCKS) as usize],
            dies: (0..dies).map(|index| die(index * DIE_BLOCKS)).collect(),
            page_sectors,
        };
        for sector in 0..sectors {
            ftl.write((sector / page_sectors % dies) as usize, sector);
        }
        ftl
    }

    /// Overwrites the drive twice at random, by when write amplification is steady.
    pub fn fragment(&mut self) {
        let mut rng = SmallRng::seed_from_u64(0);
        // Dies take turns at equal work, as they do in time, so a fuller die takes fewer writes.
        let mut work = vec![0; self.dies.len()];
        let mut left = 2 * self.sectors() / self.page_sectors;
        while left > 0 {
            let die = (0..work.len()).min_by_key(|&die| work[die]).expect("a drive has dies");
            if self.has_room(die) {
                for _ in 0..self.page_sectors {
                    self.write(die, rng.random_range(0..self.sectors()));
                }
                work[die] += self.page_sectors;
                left -= 1;
            } else {
                work[die] += self.collect(die).map_or(BLOCK_SECTORS, |done| done.sectors_moved);
            }
        }
    }

    /// The number of logical sectors.
    pub fn sectors(&self) -> u32 {
        self.physical.len() as u32
    }

    /// The die and the page that hold a sector, if it has been written.
    pub fn locate(&self, sector: u32) -> Option<(usize, u32)> {
        let at = self.physical[sector as usize];
        let die = at / (DIE_BLOCKS * BLOCK_SECTORS);
        (at != UNMAPPED).then_some((die as usize, at >> self.page_sectors.ilog2()))
    }

    /// Whether a die may take a page of new data without collecting first.
    pub fn has_room(&self, die: usize) -> bool {
        self.dies[die].erased.len() >= RESERVE
    }

    /// Puts a sector on a die.
    pub fn write(&mut self, die: usize, sector: u32) {
        self.unmap(sector);
        let Die { erased, cursor } = &mut self.dies[die];
        self.physical[sector as usize] = *cursor;
        self.logical[*cursor as usize] = sector;
        let valid = &mut self.valid[(*cursor / BLOCK_SECTORS) as usize];
        *valid += 1;
        *cursor += 1;
        if cursor.is_multiple_of(BLOCK_SECTORS) {
            *valid -= NOT_FULL;
            *cursor = erased.pop().expect("the reserve covers one collection") * BLOCK_SECTORS;
        }
    }

    /// Forgets a sector.
    pub fn unmap(&mut self, sector: u32) {
        let at = std::mem::replace(&mut self.physical[sector as usize], UNMAPPED);
        if at != UNMAPPED {
            self.logical[at as usize] = UNMAPPED;
            self.valid[(at / BLOCK_SECTORS) as usize] -= 1;
        }
    }

    /// Empties and erases the die's least valid block, unless the die holds no garbage.
    pub fn collect(&mut self, die: usize) -> Option<Collection> {
        let first = die as u32 * DIE_BLOCKS;
        let victim = (first..first + DIE_BLOCKS).min_by_key(|&block| self.valid[block as usize])?;
        let sectors_moved = u32::from(self.valid[victim as usize]);
        if sectors_moved >= BLOCK_SECTORS {
            return None;
        }
        self.dies[die].erased.insert(0, victim);
        let mut pages_read = 0;
        let start = victim * BLOCK_SECTORS;
        for page in (start..start + BLOCK_SECTORS).step_by(self.page_sectors as usize) {
            let before = self.valid[victim as usize];
            for at in page..page + self.page_sectors {
                match self.logical[at as usize] {
                    UNMAPPED => {}
                    sector => self.write(die, sector),
                }
            }
            pages_read += u32::from(self.valid[victim as usize] != before);
        }
        self.valid[victim as usize] = NOT_FULL;
        Some(Collection { pages_read, sectors_moved })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn collection_loses_no_sector() {
        let mut ftl = Ftl::filled(2, 8, 0.1);
        ftl.fragment();
        for (sector, &at) in ftl.physical.iter().enumerate() {
            assert_eq!(ftl.logical[at as usize], sector as u32);
        }
        for (block, sectors) in ftl.logical.chunks(BLOCK_SECTORS as usize).enumerate() {
            let valid = sectors.iter().filter(|&&sector| sector != UNMAPPED).count();
            assert_eq!(usize::from(ftl.valid[block] % NOT_FULL), valid);
        }
    }
}
