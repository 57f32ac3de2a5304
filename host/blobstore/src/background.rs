//! What the store's own threads do. Each sleeps until there is work, and ends when the store closes.

use std::mem::take;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use crate::engine::{Engine, Phase, State};
use crate::{Priority, Result};

/// Files that a writer takes on at once.
const BATCH: usize = 128;

impl Engine {
    /// Waits until `due` or `deadline`. Gives none when the store is closing.
    fn await_work(
        &self,
        deadline: Option<Instant>,
        due: fn(&State) -> bool,
    ) -> Option<MutexGuard<'_, State>> {
        let mut state = self.state.lock();
        let idle = |state: &mut State| state.phase == Phase::Open && !due(state);
        match deadline {
            Some(deadline) => _ = self.work.wait_while_until(&mut state, idle, deadline),
            None => self.work.wait_while(&mut state, idle),
        }
        (state.phase == Phase::Open && self.members.check().is_ok()).then_some(state)
    }

    fn next_tick(&self) -> Option<Instant> {
        Instant::now().checked_add(self.members.timing.commit)
    }

    /// Stores files that have been closed or have a whole blob buffered.
    pub fn write_behind(&self) {
        while let Some(mut state) = self.await_work(None, |state| !state.ripe.is_empty()) {
            let ripe: Vec<_> = std::iter::from_fn(|| state.ripe.pop_first()).take(BATCH).collect();
            let jobs = ripe.into_iter().filter_map(|(inode, growing)| state.job(inode, growing));
            let jobs = jobs.collect();
            drop(state);
            // The pages stay, for the next commit or sync to try again and to report.
            let _ = self.write_back(jobs, Priority::Low);
        }
    }

    /// Commits what nobody has synced, and takes back drives that have returned.
    pub fn keep_up(&self) {
        let mut last: Result<()> = Ok(());
        while let Some(mut state) = self.await_work(self.next_tick(), |state| state.rejoin_due) {
            state.rejoin_due = false;
            drop(state);
            let outcome = self.rejoin().and(self.sync());
            if let (Ok(()), Err(error)) = (&last, &outcome) {
                self.members.say(format!("changes cannot be saved for now: {error}"));
            }
            last = outcome;
        }
    }

    fn rejoin(&self) -> Result<()> {
        let holders = self.state.lock().holders;
        if self.members.writable().without(holders).is_empty() { Ok(()) } else { self.checkpoint() }
    }

    pub fn keep_mending(&self) {
        let mut retry = None;
        while let Some(mut state) = self.await_work(take(&mut retry), |state| state.mend_due) {
            state.mend_due = false;
            drop(state);
            retry = self.mend(Duration::MAX).then(|| self.next_tick()).flatten();
        }
    }

    pub fn keep_lease(&self, drive: usize) {
        self.members.keep_lease(drive, || {
            let mut state = self.state.lock();
            (state.rejoin_due, state.mend_due) = (true, true);
            self.work.notify_all();
        });
    }
}
