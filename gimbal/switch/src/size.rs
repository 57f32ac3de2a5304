//! What a command is charged as, worked out once when it arrives.

use crate::{Io, Kind};

/// The drive's unit of work: nothing is charged less.
pub const PAGE_BYTES: u32 = 4096;
/// The largest read or write, 128 KiB, and the most that any command is charged in advance.
pub const MOST_PAGES: u32 = 32;

const WRITES: u8 = MOST_PAGES as u8;
const NO_DATA: u8 = 2 * WRITES;

/// A direction and a number of pages, and whether data really moves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size(u8);

impl Size {
    /// One more than the highest [`Self::index`].
    pub const COUNT: usize = NO_DATA as usize;

    #[inline]
    pub fn of(io: &Io) -> Self {
        let flags = match io.kind {
            Kind::Read => 0,
            Kind::Write => WRITES,
            Kind::Admin => NO_DATA,
            Kind::Flush | Kind::WriteZeroes | Kind::Deallocate => NO_DATA | WRITES,
        };
        // Deallocation rewrites the map, at four bytes a page, and not the data.
        let bytes = if io.kind == Kind::Deallocate { io.bytes / 1024 } else { io.bytes };
        Self(flags | (bytes.saturating_sub(1) / PAGE_BYTES).min(MOST_PAGES - 1) as u8)
    }

    /// The read or write with this [`Self::index`].
    pub fn at(index: usize) -> Self {
        Self((index % Self::COUNT) as u8)
    }

    /// Its place in a table of reads and writes.
    #[inline]
    pub fn index(self) -> usize {
        usize::from(self.0) % Self::COUNT
    }

    /// Whether it is a read or a write, whose latency says something about the drive's load.
    #[inline]
    pub fn moves_data(self) -> bool {
        self.0 & NO_DATA == 0
    }

    #[inline]
    pub fn writes(self) -> bool {
        self.0 & WRITES != 0
    }

    #[inline]
    pub fn pages(self) -> u32 {
        u32::from(self.0) % MOST_PAGES + 1
    }

    #[inline]
    pub fn bytes(self) -> u32 {
        self.pages() * PAGE_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_free_and_nothing_exceeds_the_largest_write() {
        let charge = |kind, bytes| {
            let (tenant, priority) = Default::default();
            let size = Size::of(&Io { tenant, kind, bytes, priority });
            (size.pages(), size.writes(), size.moves_data())
        };
        assert_eq!(charge(Kind::Read, 512), (1, false, true));
        assert_eq!(charge(Kind::Write, 4097), (2, true, true));
        assert_eq!(charge(Kind::Flush, 0), (1, true, false));
        assert_eq!(charge(Kind::Admin, 512), (1, false, false));
        assert_eq!(charge(Kind::WriteZeroes, u32::MAX), (32, true, false));
        assert_eq!(charge(Kind::Deallocate, 16 << 20), (4, true, false));
    }
}
