//! Noticing that a drive has hung, failed or gone, and resetting it without waiting for it.
//!
//! Hosts give a command 30 seconds. One that the drive keeps for [`COMMAND_TIMEOUT`] has its answer
//! within [`RESET_TIMEOUT`] more. Others wait behind it, so a drive that its resets do not cure is
//! given up within those 30 seconds too.

use super::bring_up::{ADMIN_ENTRIES, ADMIN_TIMEOUT, creation};
use super::{Error, Nvme};
use crate::drive::{Finished, Health};
use crate::mmio::{Registers, barrier};
use gimbal_base::{Instant, Span};
use gimbal_wire::Status;

const CHECK_EVERY: Span = Span::from_secs(1);
/// After a reset: just long enough for the commands that have waited to be sent.
const FIRST_CHECK: Span = Span::from_millis(50);
/// How long a drive may keep a command, in checks, which are a second apart.
pub const COMMAND_TIMEOUT: u8 = 15;
/// For the commands that are sent right after a reset.
const TRIAL_TIMEOUT: u8 = 3;
/// How long a drive may take to stop. For starting again, it states its own limit.
pub const RESET_TIMEOUT: Span = Span::from_secs(10);
/// New commands wait for a reset until the oldest that it holds up may have seen this many checks.
/// After that they fail at once until it is over, which uses up a host's retries.
pub const HOLD: u8 = 25;
/// A drive that needs more resets than this, each within [`PROBATION`] of the last, is given up.
const MAX_RESETS: u8 = 3;
const PROBATION: Span = Span::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Running,
    Disabling,
    Enabling,
    /// This many of the commands that create the IO queue have been sent.
    Creating(usize),
    Failed,
}

#[derive(Debug, Default)]
pub(super) struct Recovery {
    /// Running, the time of the next check. Otherwise the phase's deadline.
    due: Instant,
    began: Instant,
    hold_until: Instant,
    resets: u8,
    /// How many more checks apply [`TRIAL_TIMEOUT`].
    trial: u8,
    /// Whether new commands are to wait.
    pub holding: bool,
}

impl<R: Registers> Nvme<R> {
    /// What a command gets that the drive will not carry out. Hosts retry unless it is for good.
    pub(super) fn refusal(&self) -> Status {
        if self.phase == Phase::Failed { Status::DRIVE_FAILED } else { Status::INTERNAL }
    }

    pub(super) fn watch(&mut self, now: Instant) -> Option<Health> {
        let health = self.advance(now).unwrap_or_else(|cause| {
            // Unless it has finished a reset, the drive may still write to the buffers that it has.
            self.phase = Phase::Failed;
            self.fail_commands(false);
            Some(Health::Failed(cause))
        });
        self.recovery.holding =
            !matches!(self.phase, Phase::Running | Phase::Failed) && now < self.recovery.hold_until;
        health
    }

    fn advance(&mut self, now: Instant) -> Result<Option<Health>, Error> {
        let late = now >= self.recovery.due;
        let waiting =
            |step, limit| if late { Err(Error::Timeout { step, limit }) } else { Ok(None) };
        match self.phase {
            Phase::Running if late => return self.check(now),
            Phase::Running | Phase::Failed => {}
            Phase::Disabling if !self.controller.has_stopped()? => {
                return waiting("its reset", RESET_TIMEOUT);
            }
            Phase::Disabling => {
                self.fail_commands(true);
                if self.recovery.resets > MAX_RESETS {
                    return Err(Error::Relapsing);
                }
                self.admin.clear();
                self.io.clear();
                barrier::stores();
                self.controller.enable(ADMIN_ENTRIES, self.admin.addresses());
                (self.phase, self.recovery.due) =
                    (Phase::Enabling, now + self.controller.patience());
            }
            Phase::Enabling if !self.controller.is_ready()? => {
                return waiting("starting", self.controller.patience());
            }
            Phase::Enabling => self.create(0, now),
            Phase::Creating(sent) => {
                let (step, ..) = creation(&self.io, self.interrupts)[sent - 1];
                match self.admin.complete().map(|finished| finished.status) {
                    None => return waiting(step, ADMIN_TIMEOUT),
                    Some(status) if status.is_ok() => self.create(sent, now),
                    Some(status) => return Err(Error::Refused { step, status }),
                }
                return Ok((self.phase == Phase::Running).then_some(Health::Recovered));
            }
        }
        Ok(None)
    }

    fn check(&mut self, now: Instant) -> Result<Option<Health>, Error> {
        self.recovery.due = now + CHECK_EVERY;
        let on_trial = self.recovery.trial > 0;
        let limit = if on_trial { TRIAL_TIMEOUT } else { COMMAND_TIMEOUT };
        self.recovery.trial = self.recovery.trial.saturating_sub(1);
        let age = self.admin.age().max(self.io.age());
        let cause = match self.controller.is_ready() {
            Err(Error::Gone) => return Err(Error::Gone),
            Err(_) | Ok(false) => Error::Fatal,
            _ if age <= limit => return Ok(None),
            _ => Error::Timeout { step: "a command", limit: Span::from_secs(limit.into()) },
        };
        let earlier = if now < self.recovery.began + PROBATION { self.recovery.resets } else { 0 };
        // During a trial, commands may still be waiting from before the last reset.
        let hold_until = match on_trial {
            true => self.recovery.hold_until,
            false => now + Span::from_secs(HOLD.saturating_sub(age).into()),
        };
        self.recovery = Recovery {
            due: now + RESET_TIMEOUT,
            began: now,
            hold_until,
            resets: earlier + 1,
            trial: TRIAL_TIMEOUT + 1,
            holding: true,
        };
        self.phase = Phase::Disabling;
        self.controller.disable();
        Ok(Some(Health::Resetting(cause)))
    }

    /// Sends the next command that creates the IO queue, or if none is left, runs again.
    fn create(&mut self, sent: usize, now: Instant) {
        self.admin.acknowledge();
        let Some(&(_, command, address)) = creation(&self.io, self.interrupts).get(sent) else {
            (self.phase, self.recovery.due) = (Phase::Running, now + FIRST_CHECK);
            return;
        };
        self.admin.submit_at(&command, address);
        self.admin.flush();
        (self.phase, self.recovery.due) = (Phase::Creating(sent + 1), now + ADMIN_TIMEOUT);
    }

    /// Ends the caller's commands. Their buffers go back only if the drive has `stopped`.
    fn fail_commands(&mut self, stopped: bool) {
        let status = self.refusal();
        for (tag, buffer) in self.admin.abandon().chain(self.io.abandon()) {
            self.refused.push_back(Finished { tag, status, buffer: buffer.filter(|_| stopped) });
        }
    }
}
