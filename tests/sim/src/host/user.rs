//! A tenant's host: it connects, works in bursts, and connects again when it loses its controller.

use super::controller::{Controller, Terms};
use super::workload::{Mix, Workload};
use super::{Host, Lost, mischief};
use crate::Seen;
use crate::model::Standing;
use crate::scenario::{HostSpec, TenantSpec};
use gimbal_base::{Instant, Span};
use gimbal_wire::Status;
use std::rc::Rc;

pub(crate) struct User {
    pub(super) host: Rc<Host>,
    pub(super) terms: Terms,
    pub(super) workload: Workload,
}

impl User {
    pub fn new(host: Rc<Host>) -> Self {
        let terms = Terms::new(&host.stage, host.stage.scenario.hosts[host.number]);
        Self { workload: Workload::new(&host), terms, host }
    }

    fn tenant(&self) -> &TenantSpec {
        &self.host.stage.scenario.tenants[self.terms.spec.tenant]
    }

    pub async fn connect(&mut self) -> Result<Controller, Lost> {
        self.workload.start_afresh();
        let (stage, number) = (&self.host.stage, self.host.number);
        let outcome = Controller::connect(&self.host, &self.terms).await;
        trace!(stage, "host {number}: connecting: {:?}", outcome.as_ref().map(drop));
        let hosts = stage.scenario.hosts.iter().enumerate();
        let mut twins =
            hosts.filter(|(other, spec)| *other != number && spec.name == self.terms.spec.name);
        stage.count_if(outcome.is_ok() && twins.next().is_some(), Seen::Twin);
        outcome
    }

    /// Makes a burst at each of the `beats`, or as soon after as it can. It gives up at `end`.
    pub async fn work(mut self, beats: Rc<[Instant]>, end: Instant) {
        let (stage, mut beats) = (self.host.stage.clone(), &beats[..]);
        while !beats.is_empty() && stage.now() < end {
            match self.connect().await {
                Ok(controller) => {
                    self.serve(controller, &mut beats).await.unwrap_or_else(|lost| self.judge(lost))
                }
                Err(lost) => {
                    // A full port refuses, but only its drive's trouble holds up a start or a fence.
                    if let Lost::TimedOut(since) = lost
                        && !stage.records[self.tenant().drive].errors.covers(since)
                    {
                        self.judge(lost);
                    }
                    self.host.sleep(stage.dice.millis(100..3000)).await;
                }
            }
        }
    }

    async fn serve(
        &mut self,
        mut controller: Controller,
        beats: &mut &[Instant],
    ) -> Result<(), Lost> {
        let stage = self.host.stage.clone();
        let (dice, burst) = (&stage.dice, self.terms.spec.burst);
        // Whatever the last controller left behind is overwritten at once.
        self.workload.burst(&mut controller, self.workload.abandoned(), Mix::Writes).await?;
        self.workload.drain_to(&mut controller, 0).await?;
        while let Some(&beat) = beats.first() {
            controller.idle(beat - stage.now() + dice.micros(1..500)).await?;
            *beats = &beats[1..];
            self.workload.burst(&mut controller, dice.within(1..=burst), Mix::Any).await?;
            if !self.tenant().mischief.is_empty() && dice.one_in(2) {
                let chosen = dice.pick(&self.tenant().mischief);
                trace!(stage, "host {}: {chosen:?}", self.host.number);
                mischief::commit(self, &mut controller, chosen).await?;
            }
            self.workload.drain_to(&mut controller, 0).await?;
            if dice.one_in(8) {
                break;
            }
        }
        self.leave(controller).await
    }

    async fn leave(&mut self, controller: Controller) -> Result<(), Lost> {
        let stage = self.host.stage.clone();
        let (record, since) = (&stage.records[self.tenant().drive], stage.now());
        if stage.count_if(controller.shut_down().await?, Seen::Shutdown) {
            self.workload.vouch();
        } else {
            assert!(record.crashed.get() || record.errors.covers(since), "a shutdown failed");
            self.workload.failures += 1;
        }
        Ok(())
    }

    /// Whether another controller of its tenant, dead or alive, may hold the tenant's buffers for
    /// long.
    fn may_starve_itself(&self) -> bool {
        let HostSpec { tenant, kato_ms, .. } = self.terms.spec;
        let hosts = self.host.stage.scenario.hosts.iter();
        kato_ms != 5000 || hosts.filter(|host| host.tenant == tenant).count() > 1
    }

    /// A well-behaved host loses its controller only for a reason.
    fn judge(&self, lost: Lost) {
        let (stage, number) = (&self.host.stage, self.host.number);
        trace!(stage, "host {number}: lost its controller: {lost:?}");
        let (drive, is_rogue) = (self.tenant().drive, !self.tenant().mischief.is_empty());
        let record = &stage.records[drive];
        let is_excused = match lost {
            Lost::Terminated(..) => false,
            Lost::TimedOut(_) if is_rogue && self.may_starve_itself() => true,
            Lost::TimedOut(since) => stage.outage.covers(since) || record.timeouts.covers(since),
            _ if is_rogue => true,
            // A drive whose label cannot be written is withheld.
            _ if stage.scenario.drives[drive].labelled && record.troubled.get() => true,
            // Without keep-alives, a host finds out only when it next sends.
            _ if self.terms.spec.kato_ms != 5000 => stage.outage.covers(Instant::ZERO),
            _ => stage.outage.covers(stage.now()),
        };
        assert!(is_excused, "host {number} lost its controller for no reason: {lost:?}");
    }

    /// Works a little, and reads its whole area. It tries until all of that succeeds, unless its
    /// drive may be out of service.
    pub async fn audit(mut self, writes: u64) {
        let (stage, drive) = (self.host.stage.clone(), self.tenant().drive);
        loop {
            self.workload.failures = 0;
            let outcome = match self.connect().await {
                Ok(controller) => self.inspect(controller, writes).await,
                Err(lost) => Err(lost),
            };
            let record = &stage.records[drive];
            match outcome {
                Ok(()) if self.workload.failures == 0 => return,
                Ok(()) if record.errors.covers(stage.now()) => return,
                // Even a drive with no label is withheld if that could not be found out.
                Err(Lost::Refused(Status::CONNECT_HOST)) if record.troubled.get() => return,
                Err(lost @ Lost::Terminated(..)) => self.judge(lost),
                _ => self.host.sleep(stage.dice.millis(100..2000)).await,
            }
        }
    }

    async fn inspect(&mut self, mut controller: Controller, writes: u64) -> Result<(), Lost> {
        self.check(&mut controller, writes).await?;
        self.leave(controller).await
    }

    /// Reads its whole area, and then makes some `writes`.
    pub async fn check(&mut self, controller: &mut Controller, writes: u64) -> Result<(), Lost> {
        let standing = |area| self.host.stage.model.borrow().area(area).standing;
        if self.workload.area().map(standing).is_some_and(|it| it != Standing::Deleted) {
            self.workload.read_all(controller).await?;
        }
        self.write(controller, writes).await
    }

    /// Makes some writes, and waits for them.
    pub async fn write(&mut self, controller: &mut Controller, count: u64) -> Result<(), Lost> {
        self.workload.burst(controller, count, Mix::Writes).await?;
        self.workload.drain_to(controller, 0).await
    }

    /// Sends long reads and a write at once, and returns how many of them failed.
    pub async fn flood(&mut self, controller: &mut Controller) -> Result<usize, Lost> {
        self.workload.volley(controller, 4, Mix::LongReads);
        self.workload.volley(controller, 1, Mix::Writes);
        self.workload.drain_to(controller, 0).await?;
        Ok(self.workload.failures)
    }

    /// Leaves writes on their way, to arrive `late`, and its sockets open as far as the target
    /// knows.
    pub async fn desert(&mut self, mut controller: Controller, late: Span) {
        mischief::detour(self, &mut controller, late).await;
    }
}
