//! A tenant's waiting IOs: a queue for each priority, served by weighted round robin (section 3.5
//! of the paper).

use gimbal_base::{Instant, Link, Linked, List};

use crate::{Io, Priority, TenantId, size::Size};

const LEVELS: usize = 4;
/// IOs that each priority may send in its turn, lowest first.
const QUOTAS: [u8; LEVELS] = [1, 2, 4, 16];

/// Where an IO is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Unused,
    Queued,
    /// At the drive, by the scheduler's choice.
    Scheduled,
    /// At the drive, because it had waited too long.
    Rescued,
}

/// All that is kept about one IO.
#[derive(Clone, Copy, Debug, Default)]
pub struct Entry {
    link: Link,
    /// When its host began to wait for it, or once it is at the drive, when it went there.
    pub since: Instant,
    pub tenant: TenantId,
    priority: Priority,
    pub bytes: u32,
    pub size: Size,
    pub stage: Stage,
    /// The scheduler's own note from dispatch to completion.
    pub note: u32,
}

impl Entry {
    /// Whether it is a write that urgent IO may pass.
    #[inline]
    pub fn is_bulk(&self) -> bool {
        self.size.writes() && self.priority != Priority::High
    }

    #[inline]
    pub fn renew(&mut self, io: Io, now: Instant) {
        (self.tenant, self.priority, self.bytes) = (io.tenant, io.priority, io.bytes);
        (self.size, self.stage, self.since) = (Size::of(&io), Stage::Queued, now);
    }
}

impl Linked for Entry {
    #[inline]
    fn link(&mut self) -> &mut Link {
        &mut self.link
    }
}

/// One tenant's queues.
#[derive(Clone, Debug)]
pub struct Queues {
    levels: [List; LEVELS],
    len: u32,
    /// The priority whose turn it is, and how many more IOs it may send.
    level: u8,
    quota: u8,
    /// Not zero once the tenant has used a priority whose turn it was not.
    mixed: u8,
}

impl Default for Queues {
    fn default() -> Self {
        let level = Priority::default() as u8;
        Self { levels: Default::default(), len: 0, level, quota: 0, mixed: 0 }
    }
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
        let level = entries[id as usize].priority as usize;
        self.levels[level].push_back(entries, id);
        self.mixed |= self.level ^ level as u8;
        self.len += 1;
    }

    /// Counts IOs that wait in a queue shared by all tenants, as they do without a scheduler.
    #[inline]
    pub fn count(&mut self, change: i32) {
        self.len = self.len.wrapping_add_signed(change);
    }

    /// The IO that goes next. There must be one.
    #[inline(always)]
    pub fn peek(&mut self) -> u32 {
        match self.levels[usize::from(self.level) % LEVELS].front() {
            // Most tenants use one priority, whose turn simply goes on.
            Some(id) if self.mixed == 0 || self.quota > 0 => id,
            _ => self.pass_turn(),
        }
    }

    /// Gives the turn to the next lower priority that waits, and after the lowest to the highest.
    #[inline(never)]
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
        self.quota = self.quota.saturating_sub(1);
        self.len -= 1;
    }

    pub fn remove(&mut self, entries: &mut [Entry], id: u32) {
        let level = entries[id as usize].priority as usize;
        self.levels[level].remove(entries, id);
        self.len -= 1;
    }

    /// The first IO of high priority.
    pub fn most_urgent(&self) -> Option<u32> {
        self.levels[Priority::High as usize].front()
    }

    /// The IO that has waited longest.
    pub fn oldest(&self, entries: &[Entry]) -> Option<u32> {
        self.levels.iter().filter_map(List::front).min_by_key(|&id| entries[id as usize].since)
    }
}
