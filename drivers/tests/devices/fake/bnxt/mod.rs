//! A NetXtreme NIC: its doorbells, rings and offloads. It moves frames when the test says.

mod firmware;

use super::fabric::{Device, Node, PREFETCHABLE, WIDE};
use super::memory::{bytes, load, store};
use super::packet;
pub use firmware::{Fault, Firmware};
use gimbal_base::Instant;
use gimbal_drivers::clock::Clock;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

pub const ADDRESS: [u8; 6] = [0x00, 0x10, 0x18, 1, 2, 3];

/// A transmit or receive ring.
struct Producer {
    address: u64,
    slots: u32,
    /// The number of the completion ring that it reports to.
    reports_to: u16,
    next: u32,
    /// The slots that are the card's, as they were when the doorbell rang.
    held: VecDeque<[u64; 2]>,
}

impl Producer {
    fn slot(&self, index: u32) -> [u64; 2] {
        load(self.address + 16 * u64::from(index % self.slots))
    }

    fn ring(&mut self, index: u32) {
        assert!(index < self.slots, "a doorbell beyond the ring");
        let count = (index + self.slots - self.next) % self.slots;
        assert!(count as usize > self.held.len(), "a ring overran, or a doorbell brought nothing");
        for at in self.held.len() as u32..count {
            self.held.push_back(self.slot(self.next + at));
        }
    }

    fn take(&mut self) -> Option<[u64; 2]> {
        let slot = self.held.pop_front()?;
        assert_eq!(slot, self.slot(self.next), "a descriptor changed after its doorbell");
        self.next = (self.next + 1) % self.slots;
        Some(slot)
    }
}

struct Completions {
    address: u64,
    slots: u32,
    written: u32,
    acknowledged: u32,
    armed: bool,
    interrupts: u32,
}

impl Completions {
    fn write(&mut self, [first, second]: [u64; 2]) {
        assert!(self.written - self.acknowledged < self.slots - 1, "a completion ring overran");
        let valid = u64::from(!(self.written / self.slots) & 1);
        store(
            self.address + 16 * u64::from(self.written % self.slots),
            &[first, second & !1 | valid],
        );
        self.written += 1;
        self.signal();
    }

    fn ring(&mut self, value: u32) {
        let index = value & 0xff_ffff;
        assert!(value & 1 << 26 != 0 && index < self.slots, "a doorbell without a slot");
        self.acknowledged += (index + self.slots - self.acknowledged % self.slots) % self.slots;
        assert!(self.acknowledged <= self.written, "completions acknowledged before their time");
        self.armed = value & 1 << 27 == 0;
        self.signal();
    }

    /// An interrupt masks itself.
    fn signal(&mut self) {
        if self.armed && self.written != self.acknowledged {
            (self.armed, self.interrupts) = (false, self.interrupts + 1);
        }
    }
}

/// What the driver has had firmware set up. Rings go by their doorbell's number.
#[derive(Default)]
struct Setup {
    completions: BTreeMap<u16, Completions>,
    transmit: BTreeMap<u16, Producer>,
    receive: BTreeMap<u16, Producer>,
    events_to: Option<u16>,
    default_ring: Option<u16>,
    /// The key, and the table of receive rings.
    scaling: Option<(Vec<u8>, Vec<u16>)>,
    mtu: usize,
    mru: usize,
    filter: Option<[u8; 6]>,
    broadcasts: bool,
}

#[derive(Default)]
pub struct Card {
    pub firmware: Firmware,
    setup: Setup,
    wire: VecDeque<Vec<u8>>,
    /// Hash as if the key's bytes went the other way, which no source rules out.
    pub reverses_key: bool,
    /// How many frames it has cut up, and how many it has vouched for.
    pub segmented: u32,
    pub verified: u32,
}

/// A card's PCI function.
pub fn node(card: &Rc<RefCell<Card>>, vectors: usize) -> Node {
    let node = Node::new(0x14e4, 0xd804, 0x02_00_00).bar(0, 64 << 10, WIDE | PREFETCHABLE);
    node.bar(2, 1 << 20, WIDE | PREFETCHABLE).msix_in(4, vectors).backed_by(card.clone())
}

/// A clock that gains a millisecond at each look, in which the card's firmware works.
pub fn clock(card: &Rc<RefCell<Card>>) -> impl Clock + use<> {
    let (card, millis) = (card.clone(), Cell::new(0));
    move || {
        card.borrow_mut().firmware.work();
        Instant::from_nanos(millis.replace(millis.get() + 1) * 1_000_000)
    }
}

impl Card {
    /// Writes one slot of any kind to a completion ring.
    pub fn complete(&mut self, queue: u16, slot: [u64; 2]) {
        self.setup.completions.get_mut(&queue).unwrap().write(slot);
    }

    /// How many interrupts a vector has raised since the last call.
    pub fn interrupts(&mut self, vector: u16) -> u32 {
        self.setup
            .completions
            .get_mut(&vector)
            .map_or(0, |ring| std::mem::take(&mut ring.interrupts))
    }

    pub fn set_link(&mut self, up: bool) {
        self.firmware.link = up;
        let ring = self.setup.events_to.expect("nowhere to send an event");
        self.complete(ring, [0x2e, (u64::from(firmware::PORT) << 4 | u64::from(up)) << 32]);
    }

    fn ring_for(&self, frame: &[u8]) -> Option<u16> {
        let Setup { filter, broadcasts, mru, scaling, default_ring, .. } = &self.setup;
        let is_wanted = frame[..6] == (*filter)? || *broadcasts && frame[..6] == [0xff; 6];
        let hashed = scaling.as_ref().filter(|_| packet::is_tcp(frame)).map(|(key, table)| {
            let key =
                if self.reverses_key { key.iter().rev().copied().collect() } else { key.clone() };
            table[packet::toeplitz(&key, packet::flow(frame)) as usize % table.len()]
        });
        // The limit counts the CRC.
        hashed
            .or(*default_ring)
            .filter(|_| self.firmware.link && is_wanted && frame.len() + 4 <= *mru)
    }

    /// Offers a frame from the wire. Returns false if it is wanted and there is no buffer for it.
    pub fn deliver(&mut self, frame: &[u8]) -> bool {
        self.deliver_with(frame, |_| ())
    }

    /// The same, with a chance to falsify the four words of its completion.
    pub fn deliver_with(&mut self, frame: &[u8], falsify: impl FnOnce(&mut [u64; 4])) -> bool {
        let Some(ring) = self.ring_for(frame) else { return true };
        let ring = self.setup.receive.get_mut(&ring).unwrap();
        let (Some([first, address]), queue) = (ring.take(), ring.reports_to) else { return false };
        assert_eq!(first as u16, 0x04, "not a plain receive descriptor");
        assert!(
            (first >> 16) as u16 as usize >= self.setup.mru,
            "a buffer below the largest frame"
        );
        store(address, frame);
        let (mut checked, mut errors) = (0, 0);
        if packet::is_tcp(frame) {
            checked = 3;
            errors = u64::from(packet::ip_checksum(frame) != 0) << 4
                | u64::from(packet::tcp_checksum(frame) != 0) << 5;
            self.verified += u32::from(errors == 0);
        }
        let kind = 0x11 | u64::from(errors != 0) << 6;
        let mut words = [kind | (frame.len() as u64) << 16 | first >> 32 << 32, 0, checked, errors];
        falsify(&mut words);
        self.complete(queue, [words[0], words[1]]);
        self.complete(queue, [words[2], words[3]]);
        true
    }

    /// The next frame onto the wire. With the link down, frames are completed and lost.
    pub fn collect(&mut self) -> Option<Vec<u8>> {
        while self.wire.is_empty() {
            let ring = self.setup.transmit.values_mut().find(|ring| !ring.held.is_empty())?;
            let ([first, address], queue) = (ring.take()?, ring.reports_to);
            let [work, action] = ring.take().expect("a doorbell in the middle of a descriptor");
            assert_eq!((first & 0x1fff, action), (0x250, 0), "not one long descriptor");
            let frames =
                self.offload(bytes(address, (first >> 16) as u16 as usize), first >> 13 & 3, work);
            assert!(frames.iter().all(|frame| frame.len() <= 14 + self.setup.mtu), "above the MTU");
            self.wire.extend(frames.into_iter().filter(|_| self.firmware.link));
            self.complete(queue, [first >> 32 << 32, 0]);
        }
        let mut frame = self.wire.pop_front()?;
        frame.resize(frame.len().max(60), 0);
        Some(frame)
    }

    fn offload(&mut self, mut frame: Vec<u8>, hint: u64, work: u64) -> Vec<Vec<u8>> {
        assert!(frame.len() >= 52, "a runt");
        assert_eq!(hint as usize, [512, 1024, 2048].partition_point(|&len| len <= frame.len()));
        assert!(work == 0 || packet::is_tcp(&frame));
        match (work as u16, usize::from((work >> 16) as u16), (work >> 32) as usize) {
            (0, 0, 0) => {}
            (0x01, 0, 0) => packet::fill_tcp_checksum(&mut frame),
            (0x20, header_words, mss @ 1..0x8000) => {
                assert_eq!(2 * header_words, packet::headers_len(&frame));
                assert!(frame.len() > 2 * header_words + mss, "nothing to cut");
                self.segmented += 1;
                return packet::segment(&frame, mss);
            }
            _ => panic!("unknown work {work:#x}"),
        }
        vec![frame]
    }

    fn doorbell(&mut self, number: u16, value: u32) {
        let Setup { completions, transmit, receive, .. } = &mut self.setup;
        let rings = match value >> 28 {
            0 => &mut *transmit,
            1 => &mut *receive,
            2 => return completions.get_mut(&number).expect("no such ring").ring(value),
            _ => panic!("unknown doorbell {value:#x}"),
        };
        rings.get_mut(&number).expect("no such ring").ring(value & 0xfff_ffff);
        for (&number, ring) in completions.iter() {
            let held = |rings: &BTreeMap<u16, Producer>| -> usize {
                rings
                    .values()
                    .filter(|ring| ring.reports_to == number)
                    .map(|ring| ring.held.len())
                    .sum()
            };
            let owed = (ring.written - ring.acknowledged) as usize
                + 2 * held(receive)
                + held(transmit) / 2;
            assert!(
                owed < ring.slots as usize,
                "more is lent than the completion ring has room for"
            );
        }
    }
}

impl Device for Card {
    fn read(&mut self, offset: usize, _: usize) -> u64 {
        panic!("a read of {offset:#x}")
    }

    fn write(&mut self, offset: usize, _: usize, value: u64, _: bool) {
        self.firmware.write(&mut self.setup, offset, value as u32);
    }

    fn write_bar(&mut self, bar: usize, offset: usize, width: usize, value: u64, dma: bool) {
        assert!(width == 4 && dma, "a write that is not 32 bits, or with DMA off");
        if bar == 0 {
            return self.write(offset, width, value, dma);
        }
        assert_eq!(offset % 0x80, 0, "not a doorbell");
        self.doorbell((offset / 0x80) as u16, value as u32);
    }
}
