//! A tenant's waiting IOs: a queue for each priority, served by weighted round robin (section 3.5
//! of the paper).

use gimbal_base::{Instant, Link, Linked, List};

use crate::{Io, Kind};

const LEVELS: usize = 4;
/// IOs that each priority may send in its turn, lowest first.
const QUOTAS: [u8; LEVELS] = [1, 2, 4, 16];

/// The drive's unit of work: nothing is charged less.
pub const PAGE_BYTES: u32 = 4096;
/// The largest read or write, and the most that any command is charged in advance.
pub const LARGEST_BYTES: u32 = 128 << 10;

/// Where an IO is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Unused,
    Queued,
    /// At the drive, by the scheduler's choice.
    Scheduled,
    /// At the drive, because it had waited too long.
    Rescued,
}

/// All that is kept about one IO.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    link: Link,
    /// When it reached its present stage.
    pub since: Instant,
    pub io: Io,
    pub stage: Stage,
    /// The scheduler's own note from dispatch to completion.
    pub note: u32,
}

impl Entry {
    #[inline]
    pub fn new(io: Io, stage: Stage, now: Instant) -> Self {
        Self { link: Link::default(), since: now, io, stage, note: 0 }
    }
}

impl Linked for Entry {
    #[inline]
    fn link(&mut self) -> &mut Link {
        &mut self.link
    }
}

impl Io {
    /// Whether its latency and size say something about the drive's load.
    #[inline]
    pub(crate) fn moves_data(&self) -> bool {
        matches!(self.kind, Kind::Read | Kind::Write)
    }

    /// Whether it is charged as a write.
    #[inline]
    pub(crate) fn writes(&self) -> bool {
        !matches!(self.kind, Kind::Read | Kind::Admin)
    }

    /// The size of the read or write that it is charged as.
    #[inline]
    pub(crate) fn charged_bytes(&self) -> u32 {
        // Deallocation rewrites the map, at four bytes a page, and not the data.
        let bytes = if self.kind == Kind::Deallocate { self.bytes / 1024 } else { self.bytes };
        bytes.clamp(PAGE_BYTES, LARGEST_BYTES)
    }
}

/// One tenant's queues.
#[derive(Clone, Debug, Default)]
pub struct Queues {
    levels: [List; LEVELS],
    len: u32,
    /// The priority whose turn it is, and how many more IOs it may send.
    level: u8,
    quota: u8,
}

impl Queues {
    #[inline]
    pub fn len(&self) -> u32 {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn push(&mut self, entries: &mut [Entry], id: u32) {
        let level = entries[id as usize].io.priority as usize;
        self.levels[level].push_back(entries, id);
        self.len += 1;
    }

    /// Counts IOs that wait in a queue shared by all tenants, as they do without a scheduler.
    #[inline]
    pub fn count(&mut self, change: i32) {
        self.len = self.len.wrapping_add_signed(change);
    }

    /// The IO that goes next. There must be one.
    #[inline]
    pub fn peek(&mut self) -> u32 {
        match self.levels[usize::from(self.level) % LEVELS].front() {
            Some(id) if self.quota > 0 => id,
            _ => self.pass_turn(),
        }
    }

    /// Gives the turn to the next lower priority that waits, and after the lowest to the highest.
    #[inline]
    fn pass_turn(&mut self) -> u32 {
        let turn = (1..=LEVELS).find_map(|step| {
            let level = (usize::from(self.level) + LEVELS - step) % LEVELS;
            Some((level, self.levels[level].front()?))
        });
        let (level, id) = turn.expect("a tenant with nothing queued was given a turn");
        (self.level, self.quota) = (level as u8, QUOTAS[level]);
        id
    }

    /// Takes the IO that [`Self::peek`] has just named.
    #[inline]
    pub fn pop(&mut self, entries: &mut [Entry]) {
        self.levels[usize::from(self.level) % LEVELS].pop_front(entries);
        self.quota -= 1;
        self.len -= 1;
    }

    pub fn remove(&mut self, entries: &mut [Entry], id: u32) {
        let level = entries[id as usize].io.priority as usize;
        self.levels[level].remove(entries, id);
        self.len -= 1;
    }

    /// The IO that has waited longest.
    pub fn oldest(&self, entries: &[Entry]) -> Option<u32> {
        self.levels.iter().filter_map(List::front).min_by_key(|&id| entries[id as usize].since)
    }
}
