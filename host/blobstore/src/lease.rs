//! Keeps a store to one mount, with nothing but reads and writes.
//!
//! Each drive has two blocks for it. A newcomer writes the *claim*, checks that the *beat* is as it
//! last saw it, writes the beat and checks that the claim is still its own (Lamport's splitter), so
//! at most one wins a drive. The holder writes the beat and then reads the claim: either a newcomer
//! sees that beat and gives up, or the holder sees the newcomer. Writing is allowed for a while
//! after a quorum of such renewals began, and a newcomer first waits through a longer silence.

use std::cmp::Reverse;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::drive::uptime;
use crate::frame::Framed;
use crate::front::{Found, Front, parse};
use crate::layout::{BEAT, Beat, CLAIM, Claim};
use crate::link::{Link, Pending};
use crate::members::{Members, RETRY, Standing};
use crate::{DriveError, Error, Priority, Result, Timing};

/// Returns once no mount can be alive on these drives, or fails if one is.
pub fn await_silence(found: &mut [Found], timing: &Timing, say: impl Fn(&str)) -> Result<()> {
    // A drive that was away still bears the claim of a mount that has since been succeeded.
    let all_left = |found: &[Found]| {
        found.iter().all(|(_, front)| {
            let later = |other: &Front| other.store == front.store && other.term() >= front.term();
            found.iter().any(|(_, other)| other.is_released() && later(other))
        })
    };
    if !all_left(found) {
        say("the store was not closed: watching for a mount that is still alive");
    }
    let (start, mut last_look) = (Instant::now(), false);
    while !last_look && !all_left(found) {
        sleep((timing.beat / 4).min(timing.takeover));
        last_look = start.elapsed() >= timing.takeover;
        let fronts = Front::read_all(found.iter().map(|(link, _)| link));
        for ((_, seen), now) in found.iter_mut().zip(fronts) {
            *seen = now?
                .filter(|now| now.header == seen.header && now.store == seen.store)
                .filter(|now| now.beat == seen.beat || now.is_released())
                .ok_or(Error::InUse)?;
        }
    }
    Ok(())
}

impl Members {
    /// Takes the lease on drives that have been silent. One that fails is left out.
    pub fn acquire(&self, found: &[Found]) -> Result<()> {
        for (link, seen) in found {
            let (start, connection) = (uptime(), link.state().connection);
            match self.contend(link, seen.beat) {
                Ok(true) => self.renewed(seen.index(), connection, start),
                Ok(false) => return Err(Error::InUse),
                Err(error) => self.say(link.blame(error).to_string()),
            }
        }
        Ok(())
    }

    fn contend(&self, link: &Link, seen: Option<Beat>) -> Result<bool, DriveError> {
        link.put(CLAIM, &self.claim.seal(self.store))?;
        Ok(self.fetch::<Beat>(link, BEAT)? == seen && self.beat(link, 0)?)
    }

    fn fetch<T: Framed>(&self, link: &Link, block: u64) -> Result<Option<T>, DriveError> {
        match link.read(block, 1, Priority::High).wait() {
            Err(DriveError::Failed(_)) => Ok(None),
            outcome => Ok(parse(self.store, &outcome?)),
        }
    }

    /// Writes a beat, and says whether the claim is still ours.
    fn beat(&self, link: &Link, count: u64) -> Result<bool, DriveError> {
        let beat = Beat { holder: self.claim.holder, count, released: false };
        link.put(BEAT, &beat.seal(self.store))?;
        Ok(self.fetch::<Claim>(link, CLAIM)? == Some(self.claim))
    }

    fn renewed(&self, drive: usize, connection: u64, start: Duration) {
        *self.each[drive].standing.lock() =
            Standing { admitted: Some(connection), renewed: Some(start) };
        // Under this lock no permit is given after the end.
        let ended = self.ended.lock();
        let renewals = self.each.iter().map(|member| member.standing.lock().renewed);
        let mut renewals: Vec<_> = (0..).zip(renewals).filter_map(|(d, t)| Some((d, t?))).collect();
        renewals.sort_by_key(|&(_, time)| Reverse(time));
        let latest = |count: usize| renewals[..=count].iter().map(|&(drive, _)| drive).collect();
        let enough = (0..renewals.len()).find(|&count| self.is_quorum(latest(count)));
        if let Some(count) = enough.filter(|_| ended.is_none()) {
            self.permit.set(renewals[count].1 + self.timing.lease);
        }
    }

    fn is_leased(&self, drive: usize) -> bool {
        self.renewed_within(drive, self.timing.lease)
    }

    /// Looks at a drive that we have lost sight of, or whose claim has changed, and says whether it
    /// is ours to write.
    fn inspect(&self, drive: usize, link: &Link) -> bool {
        let Some(front) = Front::read(link).ok().flatten().filter(|f| self.owns(drive, f)) else {
            return false;
        };
        let overtaken = front.root().is_some_and(|root| root.epoch.term > self.claim.term);
        // While our lease on the drive is unbroken, another claim is that of a newcomer who lost.
        let rival = |claim: Claim| claim.term >= self.claim.term && !self.is_leased(drive);
        match front.claim {
            Some(claim) if claim == self.claim && !overtaken => true,
            claim if overtaken || claim.is_some_and(rival) => {
                self.end(Error::Fenced);
                false
            }
            claim => {
                let permit = claim.map(|_| &self.permit);
                let frame = self.claim.seal(self.store);
                link.write(CLAIM, &frame, Priority::High, permit).wait().is_ok()
            }
        }
    }

    fn renew(&self, drive: usize, link: &Link, count: u64) -> bool {
        let (start, connection) = (uptime(), link.state().connection);
        let known = self.is_writable(drive) && self.is_leased(drive);
        let renewed = (known || self.inspect(drive, link))
            && match self.beat(link, 2 * count) {
                Ok(false) => {
                    self.inspect(drive, link) && self.beat(link, 2 * count + 1) == Ok(true)
                }
                outcome => outcome.is_ok(),
            };
        if renewed {
            self.renewed(drive, connection, start);
        } else {
            self.each[drive].standing.lock().admitted = None;
        }
        renewed
    }

    /// Renews the lease on one drive until the store ends. Calls `returned` when it is back.
    pub fn keep_lease(&self, drive: usize, returned: impl Fn()) {
        let (mut count, mut tried, mut was_good) = (0, Instant::now(), self.is_writable(drive));
        let mut connection = self.link(drive).map(|link| link.state().connection);
        while self.rest((self.timing.beat / 4).max(RETRY / 10)).is_ok() {
            let Some(link) = self.link(drive) else { continue };
            let now = Some(link.state().connection);
            if now == connection && tried.elapsed() < self.timing.beat {
                continue;
            }
            (count, tried, connection) = (count + 1, Instant::now(), now);
            let was_writable = self.is_writable(drive);
            let good = self.renew(drive, link, count);
            if good != was_good && self.check().is_ok() {
                let news = if good { "is back" } else { "is away or refuses writes" };
                self.say(format!("{} {news}", link.info.name));
            }
            if good && !was_writable {
                returned();
            }
            was_good = good;
        }
    }

    /// Lets the next mount in at once. Renewals must have stopped.
    pub fn release(&self) {
        let beat = Beat { holder: self.claim.holder, count: 0, released: true }.seal(self.store);
        let ours = self.those(|drive| self.is_writable(drive) && self.is_leased(drive));
        // If it fails, the next mount waits.
        self.write_each(ours, Priority::High, |drive| {
            let write = |link: &Link| link.write(BEAT, &beat, Priority::High, None);
            self.link(drive).map_or_else(Pending::absent, write)
        });
    }
}
