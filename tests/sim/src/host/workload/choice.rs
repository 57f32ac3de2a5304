//! Choosing a host's next command.

use super::{Effect, Mix, Sent, Workload};
use crate::Seen;
use crate::host::{Controller, queue::Data};
use crate::model::{AREA_SECTORS, AreaId, SECTOR, VOLUME_BYTES};
use crate::scenario::Mischief;
use gimbal_wire::tcp::flag;
use gimbal_wire::{ALL_NAMESPACES, Command, DsmRange, LatencyHint, Status, admin, io, log};
use std::ops::Range;
use zerocopy::IntoBytes;

impl Workload {
    pub(super) fn command(&self, opcode: u8, area: AreaId, sectors: &Range<usize>) -> Command {
        let (model, shift) = (self.stage.model.borrow(), self.disk.block_shift - 9);
        let area = model.area(area);
        let lba = (area.start + sectors.start as u64) >> shift;
        Command::blocks(opcode, area.nsid, lba, sectors.len() as u32 >> shift)
    }

    /// Whole blocks of the area, of up to `most` bytes.
    fn draw_sectors(&self, most: u64) -> Range<usize> {
        let (dice, shift) = (&self.stage.dice, self.disk.block_shift);
        let blocks = dice.scaled(1..(most >> shift).max(1) + 1) as usize;
        let start = dice.within(0..=(AREA_SECTORS >> (shift - 9)) - blocks);
        start << (shift - 9)..(start + blocks) << (shift - 9)
    }

    /// Sends one command, unless the one that it draws would race with another.
    pub(super) fn issue(&mut self, controller: &mut Controller, mix: Mix) {
        let (Some(area), stage) = (self.area(), self.stage.clone()) else { return };
        let (dice, longest) = (&stage.dice, u64::from(self.disk.max_transfer));
        let redo =
            self.abandoned.pop().filter(|sectors| (sectors.len() * SECTOR) as u64 <= longest);
        let opcode = match (mix, dice.within(0..40)) {
            (Mix::LongReads, _) => io::READ,
            _ if mix == Mix::Writes || redo.is_some() => io::WRITE,
            (_, 0..4) => return self.flush(controller, area),
            (_, 4) => return self.ask_admin(controller, area),
            (_, 5..7) if self.disk.erases => io::WRITE_ZEROES,
            (_, 7..9) if self.disk.erases => io::DSM,
            (_, 9..24) => io::READ,
            _ => io::WRITE,
        };
        let sectors = match opcode {
            _ if mix == Mix::LongReads => 0..longest as usize / SECTOR,
            io::READ | io::WRITE => {
                redo.unwrap_or_else(|| self.draw_sectors(self.spec.largest.min(longest)))
            }
            _ => self.draw_sectors(256 << 10),
        };
        let races = |sent: &Sent| {
            let overlaps = sent.sectors.start < sectors.end && sectors.start < sent.sectors.end;
            overlaps && !(opcode == io::READ && matches!(sent.effect, Effect::Read))
        };
        if self.sent.iter().any(races) {
            return;
        }
        let mut command = self.command(opcode, area, &sectors);
        command.set_latency_hint(dice.pick(&[
            LatencyHint::None,
            LatencyHint::None,
            LatencyHint::Idle,
            LatencyHint::Low,
        ]));
        if opcode == io::READ {
            return self.send(
                controller,
                command,
                Data::In(sectors.len() * SECTOR),
                area,
                sectors,
                Effect::Read,
            );
        }
        let change = stage.model.borrow_mut().draft(area, sectors.clone());
        let errs =
            stage.scenario.tenants[self.spec.tenant].mischief.contains(&Mischief::BadCommands);
        if errs && opcode == io::WRITE && dice.one_in(4) {
            let (data, status) = self.spoil(&mut command, stage.model.borrow().data(&change));
            return self.send(controller, command, data, area, sectors, Effect::Refusal(status));
        }
        stage.model.borrow_mut().send(&change, opcode != io::WRITE);
        let is_forced = opcode != io::DSM && dice.one_in(6);
        command.cdw12 |= if is_forced { io::FUA } else { 0 };
        stage.count_if(is_forced, Seen::Fua);
        let (data, seen) = match opcode {
            io::WRITE_ZEROES => (Data::None, Seen::Zeroes),
            io::DSM => (self.deallocate(&mut command), Seen::Deallocate),
            _ => {
                let fits = sectors.len() * SECTOR <= self.spec.in_capsule as usize;
                let seen = if fits { Seen::CapsuleWrite } else { Seen::RequestedWrite };
                (Data::Out(stage.model.borrow().data(&change)), seen)
            }
        };
        let is_durable = is_forced || !self.disk.volatile_cache;
        self.send(
            controller,
            command,
            data,
            area,
            sectors,
            Effect::Change { change, is_durable, seen },
        );
    }

    /// Turns a command's blocks into two ranges, the later first, in a whole page as Linux does.
    fn deallocate(&self, command: &mut Command) -> Data {
        let (lba, blocks) = (command.lba(), command.block_count());
        let cut = self.stage.dice.within(0..blocks);
        let mut ranges = [DsmRange::default(); 256];
        (ranges[0].lba, ranges[0].blocks) = (lba + u64::from(cut), blocks - cut);
        (ranges[1].lba, ranges[1].blocks) = (lba, cut);
        *command =
            Command { cdw10: 1, cdw11: io::DSM_DEALLOCATE, ..Command::new(io::DSM, command.nsid) };
        Data::Out(ranges.as_bytes().to_vec())
    }

    /// Makes a write wrong, and says how it must fail.
    fn spoil(&self, command: &mut Command, data: Vec<u8>) -> (Data, Status) {
        let (dice, blocks) = (&self.stage.dice, command.block_count());
        let status = match dice.within(0..8) {
            0..3 if self.spec.digests & flag::DATA_DIGEST != 0 => {
                return (Data::Damaged(data), Status::TRANSIENT_TRANSPORT);
            }
            3 => {
                command.opcode = 0x41;
                Status::INVALID_OPCODE
            }
            4 => {
                command.flags = 1;
                Status::INVALID_FIELD
            }
            5 => return (Data::Out(data[4..].to_vec()), Status::SGL_LENGTH),
            6 => {
                // Its neighbours are other tenants' volumes, or its own deleted ones.
                command.nsid = dice.pick(&[0, u32::MAX - 1, command.nsid - 1, command.nsid + 700]);
                Status::INVALID_NAMESPACE
            }
            _ => {
                let bytes =
                    if self.disk.labelled { VOLUME_BYTES } else { self.disk.mebibytes << 20 };
                let last = (bytes >> self.disk.block_shift) - u64::from(blocks);
                command.set_blocks(dice.pick(&[last + 1, u64::MAX]), blocks);
                Status::LBA_OUT_OF_RANGE
            }
        };
        (Data::Out(data), status)
    }

    fn flush(&mut self, controller: &mut Controller, area: AreaId) {
        let nsid =
            self.stage.dice.pick(&[self.stage.model.borrow().area(area).nsid, ALL_NAMESPACES]);
        let effect = Effect::Flush(std::mem::take(&mut self.unflushed));
        self.send(controller, Command::new(io::FLUSH, nsid), Data::None, area, 0..0, effect);
    }

    /// Aborts a command, or else reads the SMART log.
    fn ask_admin(&mut self, controller: &mut Controller, area: AreaId) {
        let (command, data) = match self.sent.iter_mut().rfind(|sent| sent.qid != 0) {
            Some(victim) => {
                victim.is_aborted = true;
                let cdw10 = victim.qid as u32 | u32::from(victim.cid) << 16;
                (Command { cdw10, ..Command::new(admin::ABORT, 0) }, Data::None)
            }
            None => (Command::get_log(log::SMART, ALL_NAMESPACES, 0, 512), Data::In(512)),
        };
        self.send(controller, command, data, area, 0..0, Effect::None);
    }
}
