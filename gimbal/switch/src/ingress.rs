//! The half of the pipeline that both schedulers share: the IOs, the tenants, and the lists in which
//! tenants wait. A tenant with something queued is in exactly one [`Place`].

use alloc::{boxed::Box, vec, vec::Vec};

use gimbal_base::{Instant, List, Span};

use crate::queue::{Entry, Stage};
use crate::tenant::{Place, Tenant};
use crate::{Io, Limits, wheel::Wheel};

/// How finely capped tenants are woken.
const CAP_TICK: Span = Span::from_micros(250);

#[derive(Debug)]
pub struct Ingress {
    pub entries: Vec<Entry>,
    pub tenants: Box<[Tenant]>,
    pub rounds: Wheel,
    pub lines: [List; 2],
    capped: Wheel,
    /// No capped tenant is ready, and no IO is found overdue, before this.
    pub chores_at: Instant,
    pub queued: u32,
    pub in_flight: u32,
    pub drive_depth: u32,
    /// Tenants with an IO queued or in flight.
    pub busy: u32,
}

impl Ingress {
    pub fn new(limits: Limits, quantum: u64) -> Self {
        Self {
            entries: Vec::with_capacity(limits.ios as usize),
            tenants: vec![Tenant::default(); limits.tenants.into()].into(),
            rounds: Wheel::new(0, quantum),
            lines: Default::default(),
            capped: Wheel::new(0, CAP_TICK.nanos()),
            chores_at: Instant::ZERO,
            queued: 0,
            in_flight: 0,
            drive_depth: limits.drive_depth.max(1).into(),
            busy: 0,
        }
    }

    /// Records a new IO, and gives its tenant and all the IOs, for the caller to queue it.
    #[inline]
    pub fn admit(&mut self, id: u32, io: Io, now: Instant) -> (&mut Tenant, &mut [Entry]) {
        while id as usize >= self.entries.len() {
            self.grow(id);
        }
        let entry = &mut self.entries[id as usize];
        debug_assert_eq!(entry.stage, Stage::Unused);
        entry.renew(io, now);
        self.queued += 1;
        let tenant = &mut self.tenants[usize::from(io.tenant.0)];
        self.busy += u32::from(tenant.outstanding == 0);
        tenant.outstanding += 1;
        (tenant, &mut self.entries)
    }

    /// Forgets an IO that has completed or left its queue, and gives what was known of it.
    #[inline]
    pub fn retire(&mut self, id: u32) -> (Entry, &Tenant) {
        let entry = self.entries[id as usize];
        self.entries[id as usize].stage = Stage::Unused;
        let tenant = &mut self.tenants[usize::from(entry.tenant.0)];
        tenant.outstanding -= 1;
        self.busy -= u32::from(tenant.outstanding == 0);
        (entry, tenant)
    }

    /// Reaches into memory that was reserved at the start, but not touched.
    #[cold]
    fn grow(&mut self, id: u32) {
        assert!((id as usize) < self.entries.capacity(), "an IO's id is beyond the limit");
        self.entries.resize(id as usize + 1, Entry::default());
    }

    /// Sends the IO that the tenant's queues have just named to the drive.
    #[inline(always)]
    pub fn issue(&mut self, index: u32, id: u32, note: u32, now: Instant) {
        self.entries[id as usize].note = note;
        self.launch(id, Stage::Scheduled, now);
        self.tenants[index as usize].queues.pop(&mut self.entries);
        self.queued -= 1;
    }

    /// Marks an IO as at the drive.
    #[inline]
    pub fn launch(&mut self, id: u32, stage: Stage, now: Instant) {
        let entry = &mut self.entries[id as usize];
        (entry.stage, entry.since) = (stage, now);
        self.in_flight += 1;
    }

    /// Puts a tenant that is in no list into the round in which `due` comes.
    #[inline(always)]
    pub fn activate(&mut self, index: u32, due: u64) {
        let round = self.rounds.file(&mut self.tenants, index, due);
        self.tenants[index as usize].place = Place::Active(round);
    }

    /// Puts a tenant that is in no list first in the current round.
    #[inline]
    pub fn activate_first(&mut self, index: u32) {
        let round = self.rounds.file_first(&mut self.tenants, index);
        self.tenants[index as usize].place = Place::Active(round);
    }

    /// Sets a tenant aside until one of its own IOs completes.
    pub fn defer(&mut self, index: u32) {
        self.withdraw(index);
        self.tenants[index as usize].place = Place::Deferred;
    }

    /// Puts a tenant that is in no list at the end of a line.
    #[inline]
    pub fn line_up(&mut self, index: u32, line: bool) {
        self.lines[usize::from(line)].push_back(&mut self.tenants, index);
        self.tenants[index as usize].place = Place::Line(line);
    }

    /// Sets aside a tenant that is in no list. It may come back early, and is then checked again.
    pub fn cap(&mut self, index: u32, until: Instant, now: Instant) {
        if self.capped.next_clock().is_none() {
            self.capped.clock = now.nanos();
        }
        let round = self.capped.file(&mut self.tenants, index, until.nanos());
        self.tenants[index as usize].place = Place::Capped(round);
        self.chores_at = self.chores_at.min(self.uncap_at());
    }

    /// Takes out a capped tenant whose time may have come.
    pub fn uncap(&mut self, now: Instant) -> Option<u32> {
        if self.uncap_at() > now {
            return None;
        }
        self.capped.advance()?;
        self.capped.pop(&mut self.tenants)
    }

    /// When the first capped tenant may be ready.
    #[inline]
    pub fn uncap_at(&self) -> Instant {
        self.capped.next_clock().map_or(Instant::NEVER, Instant::from_nanos)
    }

    /// Takes a tenant out of whichever list it is in.
    pub fn withdraw(&mut self, index: u32) {
        let tenants = &mut self.tenants;
        match core::mem::take(&mut tenants[index as usize].place) {
            Place::Empty | Place::Deferred => {}
            Place::Active(round) => self.rounds.remove(tenants, index, round),
            Place::Line(line) => self.lines[usize::from(line)].remove(tenants, index),
            Place::Capped(round) => self.capped.remove(tenants, index, round),
        }
    }

    /// Takes a queued IO away from its tenant, wherever it stands.
    pub fn extract(&mut self, id: u32) {
        let index = self.entries[id as usize].tenant.0;
        let queues = &mut self.tenants[usize::from(index)].queues;
        queues.remove(&mut self.entries, id);
        self.queued -= 1;
        if queues.is_empty() {
            self.withdraw(index.into());
        }
    }
}
