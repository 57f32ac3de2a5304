//! A NIC and a drive in memory, and a platform that records what it is asked.

use gimbal_base::Instant;
use gimbal_drivers::dma::{Arena, DmaBuf};
use gimbal_drivers::drive::{DriveQueue, Finished, Tag};
use gimbal_drivers::nic::{HEADROOM, Incoming, NicInfo, NicQueue, Offload, Outgoing};
use gimbal_kernel::{Event, Layout, Platform};
use gimbal_wire::{Command, PortableCrc, QueueKind, Status, io};
use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    rc::Rc,
};

pub const DRIVE_BYTES: usize = 4 << 20;

/// A NIC as the wire and the interrupt controller see it.
pub trait Card {
    type Queue: NicQueue;

    fn start(&mut self, layout: Layout, arena: &mut Arena) -> (NicInfo, Vec<Self::Queue>);
    /// Returns false if there is no buffer for the frame.
    fn deliver(&mut self, frame: &[u8], now: Instant) -> bool;
    fn collect(&mut self) -> Option<Vec<u8>>;
    fn take_interrupt(&mut self, queue: usize) -> bool;
}

/// A card without offloads. Frames go round its queues with no regard for their port.
pub struct Plain(pub Vec<Nic>);

impl Card for Plain {
    type Queue = Nic;

    fn start(&mut self, _: Layout, _: &mut Arena) -> (NicInfo, Vec<Nic>) {
        let info = NicInfo {
            mac: [2; 6],
            mtu: 1500,
            checksums: false,
            segments_up_to: None,
            receives_up_to: 1514,
            receive_slots: 32,
        };
        (info, self.0.clone())
    }

    fn deliver(&mut self, frame: &[u8], now: Instant) -> bool {
        const TURN_NANOS: u64 = 3_200_000;
        self.0[(now.nanos() / TURN_NANOS) as usize % self.0.len()].0.borrow_mut().deliver(frame)
    }

    fn collect(&mut self) -> Option<Vec<u8>> {
        self.0.iter().find_map(|nic| nic.0.borrow_mut().collect())
    }

    fn take_interrupt(&mut self, queue: usize) -> bool {
        self.0.get(queue).is_some_and(|nic| std::mem::take(&mut nic.0.borrow_mut().interrupt))
    }
}

/// The card's side of one queue pair.
#[derive(Default)]
struct Pair {
    posted: VecDeque<DmaBuf>,
    arrived: VecDeque<Incoming>,
    sending: VecDeque<Outgoing>,
    sent: VecDeque<DmaBuf>,
    /// Whether an interrupt is asked for on an arrival, and on a departure.
    armed: [bool; 2],
    interrupt: bool,
}

impl Pair {
    /// A small ring, so that it is often full.
    const SEND_SLOTS: usize = 4;

    fn deliver(&mut self, frame: &[u8]) -> bool {
        let Some(mut buffer) = self.posted.pop_front() else { return false };
        buffer[HEADROOM..][..frame.len()].copy_from_slice(frame);
        self.arrived.push_back(Incoming { buffer, len: frame.len() as u32, verified: false });
        self.interrupt |= std::mem::take(&mut self.armed[0]);
        true
    }

    fn collect(&mut self) -> Option<Vec<u8>> {
        let Outgoing { buffer, len, offload } = self.sending.pop_front()?;
        assert_eq!(offload, Offload::None);
        let frame = buffer[HEADROOM..][..len as usize].to_vec();
        self.sent.push_back(buffer);
        self.interrupt |= std::mem::take(&mut self.armed[1]);
        Some(frame)
    }
}

#[derive(Clone, Default)]
pub struct Nic(Rc<RefCell<Pair>>);

impl NicQueue for Nic {
    fn post(&mut self, buffer: DmaBuf) {
        self.0.borrow_mut().posted.push_back(buffer);
    }

    fn receive(&mut self) -> Option<Incoming> {
        self.0.borrow_mut().arrived.pop_front()
    }

    fn can_send(&self) -> bool {
        let card = self.0.borrow();
        card.sending.len() + card.sent.len() < Pair::SEND_SLOTS
    }

    fn send(&mut self, frame: Outgoing) {
        assert!(self.can_send());
        self.0.borrow_mut().sending.push_back(frame);
    }

    fn reclaim(&mut self) -> Option<DmaBuf> {
        self.0.borrow_mut().sent.pop_front()
    }

    fn flush(&mut self) {}

    fn arm(&mut self, on_reclaim: bool) -> bool {
        let mut card = self.0.borrow_mut();
        card.armed = [true, on_reclaim];
        card.arrived.is_empty() && (!on_reclaim || card.sent.is_empty())
    }
}

/// It finishes every command at once, unless it is held.
pub struct RamDrive {
    held: Rc<Cell<bool>>,
    media: Vec<u8>,
    finished: VecDeque<Finished>,
}

impl RamDrive {
    pub fn new(held: Rc<Cell<bool>>) -> Self {
        Self { held, media: vec![0; DRIVE_BYTES], finished: VecDeque::new() }
    }
}

impl DriveQueue for RamDrive {
    fn depth(&self, _: QueueKind) -> u16 {
        16
    }

    fn submit(
        &mut self,
        queue: QueueKind,
        tag: Tag,
        command: &Command,
        mut buffer: Option<DmaBuf>,
        len: u32,
    ) {
        let data = &mut buffer.as_deref_mut().unwrap_or_default()[..len as usize];
        let range = command.lba() as usize * 512..command.lba() as usize * 512 + len as usize;
        match (queue, command.opcode) {
            (QueueKind::Admin, _) => data.fill(0),
            (_, io::READ) => data.copy_from_slice(&self.media[range]),
            _ => self.media[range].copy_from_slice(data),
        }
        self.finished.push_back(Finished { tag, status: Status::SUCCESS, buffer });
    }

    fn complete(&mut self) -> Option<Finished> {
        self.finished.pop_front_if(|_| !self.held.get())
    }

    fn flush(&mut self) {}

    fn arm(&mut self) -> bool {
        self.finished.is_empty() || self.held.get()
    }
}

#[derive(Clone, Default)]
pub struct Recorder {
    /// The cores that have been woken, a bit each.
    pub woken: Rc<Cell<u8>>,
    pub events: Rc<RefCell<Vec<Event>>>,
}

impl Platform for Recorder {
    type Crc = PortableCrc;

    fn wake(&self, core: usize) {
        self.woken.update(|cores| cores | 1 << core);
    }

    fn report(&self, event: &Event) {
        self.events.borrow_mut().push(event.clone());
    }
}
