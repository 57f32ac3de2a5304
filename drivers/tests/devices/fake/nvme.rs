//! An NVMe controller. It answers admin commands at once, and IO commands when the test says.

use super::fabric::Device;
use super::memory::{bytes, load, store};
use gimbal_wire::identify::{IdentifyController, IdentifyNamespace, LbaFormat, NvmLimits};
use gimbal_wire::{Command, Completion, Status};
use std::collections::BTreeMap;
use zerocopy::IntoBytes;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Absent,
    NeverResets,
    NeverStarts,
    FailsToStart,
    /// Until the next reset.
    Fatal,
    /// Fatal and not ready, whatever is done.
    StaysFatal,
    /// An admin opcode.
    Ignores(u8),
    Refuses(u8),
}

#[derive(Clone, Copy, Default)]
struct Queue {
    address: u64,
    entries: u64,
    /// Entries passed, without wrapping.
    head: u64,
    tail: u64,
}

#[derive(Default)]
pub struct Drive {
    pub capabilities: u64,
    pub version: u32,
    pub identity: IdentifyController,
    pub limits: Option<NvmLimits>,
    pub namespaces: BTreeMap<u32, IdentifyNamespace>,
    pub fault: Option<Fault>,
    /// One image, whichever the namespace.
    pub media: Vec<u8>,
    /// IO commands fetched and not yet done.
    pub pending: Vec<Command>,
    pub interrupts: bool,
    pub accesses: usize,
    configuration: u32,
    ready: bool,
    /// Reads of the status before RDY follows EN.
    delay: u32,
    admin_registers: [u32; 5],
    submissions: [Queue; 2],
    completions: [Queue; 2],
}

pub fn namespace(lbads: u8, ms: u16) -> IdentifyNamespace {
    let mut namespace = IdentifyNamespace::default();
    (namespace.nsze, namespace.ncap, namespace.nlbaf, namespace.flbas) = (2048, 2048, 1, 1);
    namespace.lbaf[1] = LbaFormat { ms, lbads, rp: 0 };
    namespace
}

impl Drive {
    /// A drive with one namespace, left running by firmware.
    pub fn new(entries: u64, stride: u64, lbads: u8) -> Self {
        Self {
            capabilities: (entries - 1) | 1 << 16 | 1 << 24 | stride << 32 | 1 << 37,
            version: 0x1_0400,
            namespaces: [(1, namespace(lbads, 0))].into(),
            media: vec![0; 2048 << lbads],
            configuration: 1,
            ready: true,
            ..Self::default()
        }
    }

    /// Carries out a pending command.
    pub fn finish(&mut self, index: usize) -> u16 {
        let command = self.pending.swap_remove(index);
        let shift = self.namespaces[&command.nsid].format().lbads;
        let (mut at, len) =
            ((command.lba() as usize) << shift, (command.block_count() as usize) << shift);
        let mut status = Status::SUCCESS;
        match command.opcode {
            0 => assert_eq!(command.dptr, [0, 0]),
            1 | 2 if at + len > self.media.len() => status = Status::LBA_OUT_OF_RANGE,
            1 | 2 => {
                assert!(self.identity.mdts == 0 || len <= 4096 << self.identity.mdts);
                for (page, len) in pages(&command, len) {
                    let media = &mut self.media[at..][..len];
                    match command.opcode {
                        1 => media.copy_from_slice(&bytes(page, len)),
                        _ => store(page, media),
                    }
                    at += len;
                }
            }
            other => panic!("IO opcode {other}"),
        }
        self.post(1, command.cid, status);
        command.cid
    }

    pub fn post(&mut self, id: usize, cid: u16, status: Status) {
        let queue = &mut self.completions[id];
        assert!(queue.tail - queue.head < queue.entries - 1, "the completion queue is full");
        let status_phase =
            status.to_field() | u16::from((queue.tail / queue.entries).is_multiple_of(2));
        let entry = Completion { cid, status_phase, sq_id: id as u16, ..Completion::default() };
        store(queue.address + queue.tail % queue.entries * 16, &entry);
        queue.tail += 1;
    }

    pub fn unacknowledged(&self) -> u64 {
        self.completions.iter().map(|queue| queue.tail - queue.head).sum()
    }

    fn admin(&mut self, command: &Command) -> Status {
        let entries = u64::from(command.cdw10 >> 16) + 1;
        let queue = Queue { address: command.dptr[0], entries, ..Queue::default() };
        if matches!(command.opcode, 1 | 5) {
            assert!((2..=(self.capabilities & 0xffff) + 1).contains(&entries));
            assert_eq!((command.cdw10 as u16, queue.address % 4096), (1, 0));
        }
        match command.opcode {
            1 => {
                assert!(command.cdw11 == 0x1_0001 && self.completions[1].entries != 0);
                self.submissions[1] = queue;
            }
            5 => {
                assert_eq!(command.cdw11 & !2, 1);
                (self.completions[1], self.interrupts) = (queue, command.cdw11 & 2 != 0);
            }
            6 => return self.identify(command),
            9 => assert_eq!((command.cdw10, self.completions[1].entries), (7, 0)),
            other => panic!("admin opcode {other}"),
        }
        Status::SUCCESS
    }

    fn identify(&self, command: &Command) -> Status {
        let page = pages(command, 4096)[0].0;
        assert!(command.cdw10 < 2 || self.version >= 0x1_0100, "a selector that is too new");
        match (command.cdw10, &self.limits) {
            (0, _) => store(page, &self.namespaces.get(&command.nsid).copied().unwrap_or_default()),
            (1, _) => store(page, &self.identity),
            (2, _) => store(page, Vec::from_iter(self.namespaces.keys().copied()).as_bytes()),
            (6, Some(limits)) => store(page, limits),
            _ => return Status::INVALID_FIELD,
        }
        Status::SUCCESS
    }

    fn configure(&mut self, value: u32, dma: bool) {
        if value & 1 != 0 {
            assert!(dma && !self.ready && value == 0x46_0001);
            let [sizes, addresses @ ..] = self.admin_registers.map(u64::from);
            let queue = |size: u64, low: usize| {
                let address = addresses[low] | addresses[low + 1] << 32;
                assert_eq!(address % 4096, 0);
                [Queue { address, entries: size + 1, ..Queue::default() }, Queue::default()]
            };
            (self.submissions, self.completions) = (queue(sizes & 0xfff, 0), queue(sizes >> 16, 2));
        } else {
            let is_firmwares = self.ready && self.submissions[0].entries == 0;
            assert!(!(dma && is_firmwares), "DMA was allowed before the reset");
            self.pending.clear();
            self.fault.take_if(|fault| *fault == Fault::Fatal);
        }
        (self.configuration, self.delay) = (value, 3);
    }

    fn doorbell(&mut self, number: usize, value: u64) {
        let id = number / 2;
        if number % 2 == 1 {
            let queue = &mut self.completions[id];
            assert!(value < queue.entries);
            queue.head += (value + queue.entries - queue.head % queue.entries) % queue.entries;
            return assert!(queue.head <= queue.tail, "the head passed the tail");
        }
        let Queue { address, entries, .. } = self.submissions[id];
        assert!(value < entries && value != self.submissions[id].head % entries);
        while self.submissions[id].head % entries != value {
            let command: Command = load(address + self.submissions[id].head % entries * 64);
            self.submissions[id].head += 1;
            assert!(command.flags == 0 && command.mptr == 0 && command.cid != 0xffff);
            if id == 1 {
                assert!(self.pending.iter().all(|other| other.cid != command.cid));
                self.pending.push(command);
            } else if self.fault == Some(Fault::Refuses(command.opcode)) {
                self.post(0, command.cid, Status::INTERNAL);
            } else if self.fault != Some(Fault::Ignores(command.opcode)) {
                let status = self.admin(&command);
                self.post(0, command.cid, status);
            }
        }
    }
}

/// The address and length of each page of a transfer.
fn pages(command: &Command, len: usize) -> Vec<(u64, usize)> {
    let ([first, second], count) = (command.dptr, len.div_ceil(4096) as u64);
    assert!(count <= 2 || second % 8 == 0 && second % 4096 + (count - 1) * 8 <= 4096);
    let page = |index| {
        let address = match index {
            0 => first,
            _ if count == 2 => second,
            _ => load(second + (index - 1) * 8),
        };
        assert_eq!(address % 4096, 0);
        (address, (len - index as usize * 4096).min(4096))
    };
    (0..count).map(page).collect()
}

impl Device for Drive {
    fn read(&mut self, offset: usize, width: usize) -> u64 {
        assert_eq!(width, 4);
        self.accesses += 1;
        let enabled = self.configuration & 1 != 0;
        match (offset, self.fault) {
            (_, Some(Fault::Absent)) => u64::MAX,
            (0 | 4, _) => self.capabilities >> (8 * offset),
            (8, _) => self.version.into(),
            (0x1c, Some(Fault::NeverResets)) => 1,
            (0x1c, Some(Fault::Fatal)) => 3,
            (0x1c, Some(Fault::StaysFatal)) => 2,
            (0x1c, Some(Fault::NeverStarts)) if enabled => 0,
            (0x1c, Some(Fault::FailsToStart)) if enabled => 2,
            (0x1c, _) => {
                self.delay = self.delay.saturating_sub(1);
                self.ready = if self.delay == 0 { enabled } else { self.ready };
                self.ready.into()
            }
            _ => panic!("read of register {offset:#x}"),
        }
    }

    fn write(&mut self, offset: usize, width: usize, value: u64, dma: bool) {
        assert_eq!(width, 4);
        self.accesses += 1;
        let stride = 4 << (self.capabilities >> 32 & 0xf);
        match offset {
            0x14 => self.configure(value as u32, dma),
            0x24..0x38 if !self.ready => self.admin_registers[(offset - 0x24) / 4] = value as u32,
            0x1000.. if self.ready && dma && (offset - 0x1000).is_multiple_of(stride) => {
                self.doorbell((offset - 0x1000) / stride, value);
            }
            _ => panic!("write to register {offset:#x}"),
        }
    }
}
