//! The drives of an open store: which are there, which may be written, and which make a quorum.

use std::cmp::Ordering;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::drive::uptime;
use crate::extent::Place;
use crate::front::Front;
use crate::layout::{Claim, DriveSet, Geometry, Id};
use crate::link::{Link, Outcome, Pending, Salvage};
use crate::{DriveError, Error, Log, Permit, Priority, Result, Timing};

/// Between looks at drives that somebody is waiting for.
pub const RETRY: Duration = Duration::from_millis(50);

/// How the lease stands on one drive.
#[derive(Clone, Copy, Default)]
pub struct Standing {
    /// The connection on which the drive was found to be ours, while it takes our writes.
    pub admitted: Option<u64>,
    /// The uptime at which the latest renewal that succeeded began.
    pub renewed: Option<Duration>,
}

#[derive(Default)]
pub struct Member {
    pub link: OnceLock<Link>,
    pub standing: Mutex<Standing>,
}

pub struct Members {
    pub store: Id,
    pub geometry: Geometry,
    pub claim: Claim,
    pub timing: Timing,
    pub permit: Permit,
    /// Whether our witness has a vote.
    pub witnessed: AtomicBool,
    /// Drives that the user has accepted as enough.
    pub accepted: DriveSet,
    pub each: Vec<Member>,
    pub log: Option<Log>,
    /// Why all IO has stopped, once it has.
    pub ended: Mutex<Option<Error>>,
    pub ending: Condvar,
}

impl Members {
    pub fn say(&self, line: impl AsRef<str>) {
        if let Some(log) = &self.log {
            log(line.as_ref());
        }
    }

    pub fn link(&self, drive: usize) -> Option<&Link> {
        self.each[drive].link.get()
    }

    pub fn name(&self, drive: usize) -> String {
        self.link(drive).map_or_else(|| format!("member {drive}"), |link| link.info.name.clone())
    }

    pub fn those(&self, test: impl Fn(usize) -> bool) -> DriveSet {
        (0..self.each.len()).filter(|&drive| test(drive)).collect()
    }

    pub fn is_up(&self, drive: usize) -> bool {
        self.link(drive).is_some_and(|link| link.state().up)
    }

    pub fn is_writable(&self, drive: usize) -> bool {
        let admitted = self.each[drive].standing.lock().admitted;
        let state = self.link(drive).map(Link::state);
        state.is_some_and(|state| state.up && admitted == Some(state.connection))
    }

    pub fn writable(&self) -> DriveSet {
        self.those(|drive| self.is_writable(drive))
    }

    pub fn renewed_within(&self, drive: usize, span: Duration) -> bool {
        self.each[drive].standing.lock().renewed.is_some_and(|time| uptime() - time < span)
    }

    /// The credit that a drive has to spare, if it is up.
    pub fn headroom(&self, drive: usize) -> Option<i64> {
        let state = self.link(drive).map(Link::state).filter(|state| state.up)?;
        Some(i64::from(state.credit) - i64::from(state.in_flight))
    }

    /// The credit that each command would have at a drive that took one more, if it is up.
    ///
    /// Reads go by this and not by [`Self::headroom`]. Credits differ by more than most programs
    /// have in flight, so by headroom all hosts would queue at one drive and leave the other idle.
    pub fn credit_each(&self, drive: usize) -> Option<u64> {
        let state = self.link(drive).map(Link::state).filter(|state| state.up)?;
        Some((u64::from(state.credit) << 16) / (u64::from(state.in_flight) + 1))
    }

    /// Whether `set` shares a drive, or the witness, with every other quorum.
    pub fn is_quorum(&self, set: DriveSet) -> bool {
        let vote = self.geometry.vote(set);
        vote == Ordering::Greater
            || vote == Ordering::Equal && self.witnessed.load(SeqCst)
            || !self.accepted.is_empty() && self.accepted.without(set).is_empty()
    }

    /// Whether `front` is that of our member `drive`.
    pub fn owns(&self, drive: usize, front: &Front) -> bool {
        (front.store, front.index(), &front.header.geometry) == (self.store, drive, &self.geometry)
    }

    pub fn read(&self, at: Place, blocks: u64, priority: Priority) -> Pending {
        self.link(at.drive()).map_or_else(Pending::absent, |l| l.read(at.block(), blocks, priority))
    }

    /// As [`Link::salvage`].
    pub fn salvage(
        &self,
        outcome: Outcome,
        at: Place,
        blocks: u64,
        priority: Priority,
    ) -> Result<Salvage, DriveError> {
        self.link(at.drive()).ok_or(DriveError::Down)?.salvage(
            outcome,
            at.block(),
            blocks,
            priority,
        )
    }

    /// The commands of read-ahead that the drives have yet to answer.
    pub fn reading_ahead(&self) -> u64 {
        let links = self.each.iter().filter_map(|member| member.link.get());
        links.map(|link| link.counts.reading_ahead.load(Relaxed)).sum()
    }

    /// Writes under the lease.
    pub fn write(&self, at: Place, data: &[u8], priority: Priority) -> Pending {
        match self.link(at.drive()).filter(|_| self.is_writable(at.drive())) {
            Some(link) => link.write(at.block(), data, priority, Some(&self.permit)),
            None => Pending::absent(),
        }
    }

    /// The connection that each drive is on, for [`Members::flush`].
    pub fn connections(&self) -> Vec<Option<u64>> {
        self.each.iter().map(|member| Some(member.link.get()?.state().connection)).collect()
    }

    /// Gives the drives of `set` on which all that was written since `before` is now durable.
    ///
    /// Forced unit access should be enough, but some drives ignore it, and QEMU's are among them. A
    /// flush on a later connection says nothing of a cache that was lost with the earlier one.
    pub fn flush(&self, set: DriveSet, before: &[Option<u64>], priority: Priority) -> DriveSet {
        let flush = |d| self.link(d).map_or_else(Pending::absent, |link| link.flush(priority));
        let (flushed, now) = (on_each(set, flush), self.connections());
        flushed.iter().filter(|&drive| now[drive] == before[drive]).collect()
    }

    /// Starts a write on each drive of `set`, and gives those on which it became durable.
    pub fn write_each(
        &self,
        set: DriveSet,
        priority: Priority,
        start: impl Fn(usize) -> Pending,
    ) -> DriveSet {
        let before = self.connections();
        self.flush(on_each(set, start), &before, priority)
    }

    pub fn check(&self) -> Result<()> {
        self.ended.lock().clone().map_or(Ok(()), Err)
    }

    /// Stops all writing, for good.
    pub fn end(&self, why: Error) {
        let mut ended = self.ended.lock();
        let first = ended.is_none();
        let fenced = *ended.get_or_insert(why) == Error::Fenced;
        self.permit.set(Duration::ZERO);
        self.ending.notify_all();
        drop(ended);
        if first && fenced {
            self.say(Error::Fenced.to_string());
        }
    }

    /// Sleeps for `time`, or fails as soon as the store has ended.
    pub fn rest(&self, time: Duration) -> Result<()> {
        self.ending.wait_while_for(&mut self.ended.lock(), |ended| ended.is_none(), time);
        self.check()
    }

    /// Waits a moment before another try at something that needs one of `wanted`, and that was
    /// first tried at `since`. Fails with `failure` if it has been too long, or they are long gone.
    pub fn wait_for(&self, wanted: DriveSet, since: Instant, failure: Error) -> Result<()> {
        let hope = |drive| self.is_up(drive) || self.renewed_within(drive, self.timing.patience);
        self.check()?;
        if since.elapsed() >= self.timing.patience || !wanted.iter().any(hope) {
            return Err(failure);
        }
        self.rest(RETRY)
    }
}

/// Starts an IO on each drive of `set`, and gives those on which it succeeded.
fn on_each(set: DriveSet, start: impl Fn(usize) -> Pending) -> DriveSet {
    let started: Vec<_> = set.iter().map(|drive| (drive, start(drive))).collect();
    started.into_iter().filter_map(|(drive, io)| io.wait().is_ok().then_some(drive)).collect()
}
