//! A host's commands: keeping track of them, and judging their replies.

mod choice;

use super::Host;
use super::controller::Controller;
use super::queue::{Data, Lost, Reply};
use crate::model::{AREA_SECTORS, AreaId, Change, Era, SECTOR, Standing};
use crate::scenario::{DriveSpec, HostSpec};
use crate::{Seen, stage::Stage};
use gimbal_base::{Instant, Span};
use gimbal_wire::{Command, Status, io};
use std::{ops::Range, rc::Rc};

/// What a command's success means.
#[derive(Debug)]
enum Effect {
    Read,
    Change {
        change: Change,
        is_durable: bool,
        seen: Seen,
    },
    Flush(Vec<Change>),
    /// It must fail, with this status.
    Refusal(Status),
    None,
}

#[derive(Debug)]
struct Sent {
    qid: usize,
    cid: u16,
    area: AreaId,
    sectors: Range<usize>,
    era: Era,
    effect: Effect,
    is_aborted: bool,
}

/// Which commands a burst has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mix {
    Any,
    Writes,
    LongReads,
}

pub(super) struct Workload {
    stage: Rc<Stage>,
    number: usize,
    spec: HostSpec,
    drive: usize,
    disk: DriveSpec,
    sent: Vec<Sent>,
    /// Changes that this controller has completed, and that no flush has been sent for.
    unflushed: Vec<Change>,
    /// Where the last controller had changes outstanding. They are written anew first.
    abandoned: Vec<Range<usize>>,
    /// How many commands have failed for a fault.
    pub failures: usize,
}

impl Workload {
    pub fn new(host: &Host) -> Self {
        let (stage, spec) = (host.stage.clone(), host.stage.scenario.hosts[host.number]);
        let drive = stage.scenario.tenants[spec.tenant].drive;
        Self {
            number: host.number,
            spec,
            drive,
            disk: stage.scenario.drives[drive],
            sent: Vec::new(),
            unflushed: Vec::new(),
            abandoned: Vec::new(),
            failures: 0,
            stage,
        }
    }

    /// Forgets a controller. Each of its outstanding changes may or may not have happened.
    pub fn start_afresh(&mut self) {
        for sent in self.sent.drain(..) {
            if self.stage.count_if(matches!(sent.effect, Effect::Change { .. }), Seen::Abandoned) {
                self.abandoned.push(sent.sectors);
            }
        }
        self.unflushed.clear();
    }

    /// The controller has vouched for all that it completed.
    pub fn vouch(&mut self) {
        self.unflushed.drain(..).for_each(|change| self.stage.model.borrow_mut().vouch(&change));
    }

    pub fn abandoned(&self) -> u64 {
        self.abandoned.len() as u64
    }

    pub fn area(&self) -> Option<AreaId> {
        self.stage.model.borrow().area_of(self.number)
    }

    /// Sends up to `count` commands, and waits only as far as the depth demands.
    pub async fn burst(
        &mut self,
        controller: &mut Controller,
        count: u64,
        mix: Mix,
    ) -> Result<(), Lost> {
        let stage = self.stage.clone();
        for _ in 0..count {
            self.drain_to(controller, self.spec.depth - 1).await?;
            if self.spec.dawdles && stage.dice.one_in(2) {
                self.drain_to(controller, 0).await?;
                controller.idle(stage.dice.micros(1..100_000)).await?;
            }
            self.issue(controller, mix);
        }
        Ok(())
    }

    /// Waits until at most `depth` commands are outstanding.
    pub async fn drain_to(
        &mut self,
        controller: &mut Controller,
        depth: usize,
    ) -> Result<(), Lost> {
        while self.sent.len() > depth {
            let (qid, reply) = controller.next().await?;
            self.judge(qid, reply);
        }
        Ok(())
    }

    /// Reads the whole area.
    pub async fn read_all(&mut self, controller: &mut Controller) -> Result<(), Lost> {
        let (Some(area), step) = (self.area(), self.disk.max_transfer as usize / SECTOR) else {
            return Ok(());
        };
        for start in (0..AREA_SECTORS).step_by(step) {
            let sectors = start..start + step;
            let read = self.command(io::READ, area, &sectors);
            self.send(controller, read, Data::In(step * SECTOR), area, sectors, Effect::Read);
            self.drain_to(controller, self.spec.depth - 1).await?;
        }
        self.drain_to(controller, 0).await
    }

    /// Sends up to `count` commands at once, whatever the depth.
    pub fn volley(&mut self, controller: &mut Controller, count: u64, mix: Mix) {
        (0..count).for_each(|_| self.issue(controller, mix));
    }

    fn send(
        &mut self,
        controller: &mut Controller,
        command: Command,
        data: Data,
        area: AreaId,
        sectors: Range<usize>,
        effect: Effect,
    ) {
        let is_admin = matches!(effect, Effect::None);
        let qid = if is_admin { 0 } else { self.stage.dice.within(1..controller.queues.len()) };
        let (cid, era) = (
            controller.queues[qid].submit(command, data),
            self.stage.model.borrow().era(self.drive),
        );
        let sent = Sent { qid, cid, area, sectors, era, effect, is_aborted: false };
        trace!(self.stage, "host {}: sends opcode {}: {sent:?}", self.number, command.opcode);
        self.sent.push(sent);
    }

    fn check_wait(&self, sent: &Sent, since: Instant) {
        let (stage, tenant) = (&self.stage, &self.stage.scenario.tenants[self.spec.tenant]);
        let is_excused =
            stage.records[self.drive].errors.covers(since) || stage.outage.covers(since);
        let limit = match () {
            () if is_excused || !tenant.mischief.is_empty() => return,
            () if tenant.policy.starts_with("max_") => Span::from_secs(15),
            () if stage.overflow.covers(since) => Span::from_secs(5),
            () => stage.scenario.patience,
        };
        let wait = stage.now() - since;
        assert!(wait <= limit, "host {} waited {} ms for {sent:?}", self.number, wait.millis());
    }

    fn judge(&mut self, qid: usize, Reply { cid, status, data, since, .. }: Reply) {
        let stage = self.stage.clone();
        trace!(stage, "host {}: command {cid} of queue {qid}: {status}", self.number);
        let at = self.sent.iter().position(|sent| (sent.qid, sent.cid) == (qid, cid));
        // An admin command may outlive a reset.
        let Some(sent) = at.map(|at| self.sent.remove(at)) else { return assert_eq!(qid, 0) };
        self.check_wait(&sent, since);
        let (record, model) = (&stage.records[self.drive], &mut *stage.model.borrow_mut());
        let standing = model.area(sent.area).standing;
        if let (Effect::Flush(changes), false) = (&sent.effect, status.is_ok()) {
            self.unflushed.extend_from_slice(changes);
        }
        match sent.effect {
            Effect::Refusal(expected) if status == expected => {
                stage.count(if status == Status::TRANSIENT_TRANSPORT {
                    Seen::BadDigest
                } else {
                    Seen::BadCommand
                })
            }
            Effect::Read if status.is_ok() => {
                model.check_read(sent.area, sent.sectors.start, &data, sent.era);
                stage.count(Seen::Read);
            }
            Effect::Change { change, is_durable, seen } if status.is_ok() => {
                model.acknowledge(&change, sent.era);
                stage.count(seen);
                if is_durable { model.vouch(&change) } else { self.unflushed.push(change) }
            }
            Effect::Flush(changes) if status.is_ok() => {
                changes.iter().for_each(|change| model.vouch(change));
                stage.count_if(!changes.is_empty(), Seen::Flush);
            }
            Effect::None if status.is_ok() => {}
            _ if status == Status::ABORTED && sent.is_aborted => stage.count(Seen::Aborted),
            _ if status == Status::INVALID_NAMESPACE && standing != Standing::Live => {
                stage.count(Seen::Revoked)
            }
            Effect::Flush(_) if status == Status::WRITE_FAULT && record.crashed.get() => {
                stage.count(Seen::FlushRefused);
                self.failures += 1;
            }
            effect => {
                let is_drives = [
                    Status::INTERNAL,
                    Status::DRIVE_FAILED,
                    Status::WRITE_FAULT,
                    Status::UNRECOVERED_READ,
                ];
                let is_excused = is_drives.contains(&status) && record.errors.covers(since);
                assert!(
                    is_excused && !matches!(effect, Effect::Refusal(_)),
                    "host {} got {status} for {effect:?}",
                    self.number
                );
                self.failures += 1;
            }
        }
    }
}
