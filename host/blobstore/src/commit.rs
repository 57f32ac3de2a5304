//! Group commit: one caller writes the changes of all, and the others wait for it.

use std::mem::take;
use std::time::Instant;

use parking_lot::MutexGuard;

use crate::engine::{Backlog, Engine, Phase};
use crate::journal::{Journal, Survey};
use crate::layout::DriveSet;
use crate::{Error, Result};

impl Engine {
    /// Makes durable the changes that have been recorded so far.
    pub fn commit(&self) -> Result<()> {
        let mut state = self.state.lock();
        let wanted = state.backlog.sequence;
        self.progress.wait_while(&mut state, |state| state.committing && state.durable < wanted);
        if state.durable >= wanted {
            return Ok(());
        }
        state.committing = true;
        let (outcome, holders) = MutexGuard::unlocked(&mut state, || {
            let journal = &mut self.journal.lock();
            (self.lead(journal), journal.holders)
        });
        (state.committing, state.holders) = (false, holders);
        self.progress.notify_all();
        state.durable = outcome?;
        state.recycle();
        Ok(())
    }

    /// Begins an epoch with the drives that can be written now.
    pub fn checkpoint(&self) -> Result<()> {
        self.state.lock().backlog.demand_checkpoint();
        self.commit()
    }

    /// Commits, and gives the latest change that is durable.
    fn lead(&self, journal: &mut Journal) -> Result<u64> {
        let (members, before) = (&self.members, journal.holders);
        let mut state = self.state.lock();
        let Backlog { sequence, needs_checkpoint, .. } = state.backlog;
        let records = take(&mut state.backlog.records);
        drop(state);
        if !needs_checkpoint && journal.append(members, &records) {
            return Ok(sequence);
        }
        // The journal now lacks records, so it takes no more until a checkpoint succeeds.
        journal.holders = DriveSet::default();
        let (since, mut failed) = (Instant::now(), DriveSet::default());
        loop {
            let willing = members.writable().without(failed);
            if members.permit.holds() && members.is_quorum(willing) {
                match self.begin_epoch(journal, willing) {
                    Ok(sequence) => {
                        for drive in before.without(willing).iter() {
                            members.say(format!("going on without {}", members.name(drive)));
                        }
                        return Ok(sequence);
                    }
                    Err(more) if !more.is_empty() && members.permit.holds() => {
                        failed = failed.with(more);
                        continue;
                    }
                    Err(_) => {}
                }
            }
            let all = members.geometry.all();
            let wanted = if members.is_quorum(willing) { all } else { all.without(willing) };
            members.wait_for(wanted, since, Error::Unwritable)?;
            failed = DriveSet::default();
        }
    }

    fn begin_epoch(&self, journal: &mut Journal, drives: DriveSet) -> Result<u64, DriveSet> {
        let survey = Survey::take(&self.members, drives);
        if survey.drives() != drives {
            return Err(drives.without(survey.drives()));
        }
        let forgetful = journal.forgetful(&survey);
        for drive in forgetful.iter() {
            let name = self.members.name(drive);
            self.members.say(format!("{name} is behind where it was: checking all of its data"));
        }
        let mut state = self.state.lock();
        if !forgetful.is_empty() {
            state.tree.extents.doubt(forgetful);
            state.mend_due = true;
            self.work.notify_all();
        }
        let (checkpoint, sequence) = (state.tree.checkpoint(), state.backlog.sequence);
        let last = state.phase == Phase::Sealing;
        state.backlog = Backlog { sequence, ..Backlog::default() };
        drop(state);
        journal.publish(&self.members, &survey, &checkpoint, last).map(|()| sequence)
    }
}
