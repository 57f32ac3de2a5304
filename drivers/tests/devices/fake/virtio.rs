//! A virtio-net card. It answers control commands at once, and moves frames when the test says.

use super::fabric::{Device, IO, Node, PREFETCHABLE, WIDE};
use super::memory::{bytes, load, store};

pub const CSUM: u64 = 1;
pub const GUEST_CSUM: u64 = 1 << 1;
pub const MTU: u64 = 1 << 3;
pub const MAC: u64 = 1 << 5;
pub const GUEST_TSO4: u64 = 1 << 7;
pub const HOST_TSO4: u64 = 1 << 11;
pub const CTRL_VQ: u64 = 1 << 17;
pub const MQ: u64 = 1 << 22;
pub const EVENT_IDX: u64 = 1 << 29;
pub const VERSION_1: u64 = 1 << 32;
pub const PLATFORM: u64 = 1 << 33 | 1 << 36;
pub const RSS: u64 = 1 << 60;
pub const ADDRESS: [u8; 6] = [0x52, 0x54, 0, 1, 2, 3];
/// Where the vendor capabilities are in configuration space, in words.
pub const COMMON_CAPABILITY: usize = 24;
pub const NOTIFY_CAPABILITY: usize = 28;
pub const DEVICE_CAPABILITY: usize = 33;

const DRIVER_OK: u8 = 4;
const FEATURES_OK: u8 = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    NeverResets,
    RefusesFeatures,
    RefusesVectors,
    RefusesCommands,
    IgnoresCommands,
}

#[derive(Clone, Copy, Default)]
pub struct Queue {
    pub vector: u16,
    pub notifications: u32,
    pub interrupts: u32,
    size: u16,
    enabled: bool,
    /// Descriptors, available ring, used ring.
    addresses: [u64; 3],
    taken: u16,
    used: u16,
}

/// One descriptor: address, length, and whether the card writes it.
type Piece = (u64, usize, bool);

#[derive(Default)]
pub struct Card {
    pub offered: u64,
    pub accepted: u64,
    pub settings: [u8; 24],
    pub fault: Option<Fault>,
    pub queues: Vec<Queue>,
    pub live_pairs: u16,
    pub key: Vec<u8>,
    pub table: Vec<u16>,
    pub status: u8,
    selectors: [usize; 3],
}

pub fn node(vectors: usize) -> Node {
    let vendor = |kind: u32| 0x09 | 20 << 16 | kind << 24;
    let node =
        Node::new(0x1af4, 0x1000, 0x02_00_00).bar(0, 32, IO).bar(4, 16 << 10, WIDE | PREFETCHABLE);
    node.msix(vectors)
        .capability(COMMON_CAPABILITY, &[vendor(1), 4, 0, 0x1000])
        .capability(NOTIFY_CAPABILITY, &[vendor(2), 4, 0x3000, 0x1000, 4])
        .capability(DEVICE_CAPABILITY, &[vendor(4), 4, 0x2000, 24])
        // A doorbell in IO space comes first in the list, and must be passed over.
        .capability(37, &[vendor(2), 0, 0, 4, 0])
}

impl Card {
    /// A card with an MTU of 9,000, left running by firmware.
    pub fn new(offered: u64, pairs: u8, size: u16) -> Self {
        let rest = [1, 0, pairs, 0, 0x28, 0x23, 0, 0, 0, 0, 0, 40, 128, 0, 0xff, 1, 0, 0];
        Self {
            offered,
            settings: [&ADDRESS[..], &rest].concat().try_into().unwrap(),
            queues: vec![
                Queue { size, vector: 0xffff, ..Queue::default() };
                2 * usize::from(pairs) + 1
            ],
            live_pairs: 1,
            status: 0xf,
            ..Self::default()
        }
    }

    /// Takes a chain. Finding none, the card asks to be notified; while busy, it asks not to be.
    pub fn take(&mut self, number: usize) -> Option<(u16, Vec<Piece>)> {
        let queue = &mut self.queues[number];
        assert!(queue.enabled && self.status & DRIVER_OK != 0);
        let [descriptors, available, used] = queue.addresses;
        let waiting = load::<u16>(available + 2).wrapping_sub(queue.taken);
        assert!(waiting <= queue.size);
        if self.accepted & EVENT_IDX == 0 {
            store(used, &u16::from(waiting != 0));
        } else if waiting == 0 {
            store(used + 4 + 8 * u64::from(queue.size), &queue.taken);
        }
        if waiting == 0 {
            return None;
        }
        let head: u16 = load(available + 4 + 2 * u64::from(queue.taken % queue.size));
        queue.taken = queue.taken.wrapping_add(1);
        let (mut next, mut chain) = (Some(head), Vec::new());
        while let Some(id) = next {
            assert!(id < queue.size && chain.len() < 2);
            let at = descriptors + 16 * u64::from(id);
            let flags: u16 = load(at + 12);
            assert!(flags < 4);
            chain.push((load(at), load::<u32>(at + 8) as usize, flags & 2 != 0));
            next = (flags & 1 != 0).then(|| load(at + 14));
            // The driver must not rely on what it wrote here.
            store(at, &[u64::MAX; 2]);
        }
        Some((head, chain))
    }

    pub fn give_back(&mut self, number: usize, id: u32, len: u32) {
        let queue = &mut self.queues[number];
        let [_, available, used] = queue.addresses;
        store(used + 4 + 8 * u64::from(queue.used % queue.size), &[id, len]);
        let flags: u16 = load(available);
        let wanted = if self.accepted & EVENT_IDX == 0 {
            flags == 0
        } else {
            assert_eq!(flags, 0);
            load::<u16>(available + 4 + 2 * u64::from(queue.size)) == queue.used
        };
        queue.interrupts += u32::from(wanted);
        queue.used = queue.used.wrapping_add(1);
        store(used + 2, &queue.used);
    }

    pub fn deliver(&mut self, pair: usize, flags: u8, frame: &[u8]) {
        let (id, chain) = self.take(2 * pair).expect("a receive buffer");
        let [(address, len, true)] = chain[..] else { panic!("not one writable buffer") };
        let whole = [&[flags], &[0; 11][..], frame].concat();
        assert!(whole.len() <= len);
        store(address, &whole[..]);
        self.give_back(2 * pair, id.into(), whole.len() as u32);
    }

    /// The next frame to leave, behind its header.
    pub fn transmit(&mut self, pair: usize) -> Option<Vec<u8>> {
        assert!(pair < self.live_pairs.into());
        let (id, chain) = self.take(2 * pair + 1)?;
        let [(address, len, false)] = chain[..] else { panic!("not one readable buffer") };
        self.give_back(2 * pair + 1, id.into(), 0);
        Some(bytes(address, len))
    }

    fn control(&mut self, number: usize) {
        let (id, chain) = self.take(number).unwrap();
        let [(address, len, false), (verdict, 1, true)] = chain[..] else {
            panic!("a bad command")
        };
        let request = bytes(address, len);
        let word = |at: usize| u16::from_le_bytes([request[at], request[at + 1]]);
        match request[..2] {
            [4, 0] if self.accepted & MQ != 0 && len == 4 => self.live_pairs = word(2),
            [4, 1] if self.accepted & RSS != 0 => {
                assert_eq!([2, 4, 8].map(word), [2, 0, 0]);
                self.table = (0..=usize::from(word(6))).map(|entry| word(10 + 2 * entry)).collect();
                let end = 10 + 2 * self.table.len();
                (self.live_pairs, self.key) = (word(end), request[end + 3..].to_vec());
                assert_eq!(self.key.len(), usize::from(request[end + 2]));
            }
            _ => panic!("command {request:?}"),
        }
        assert!(self.queues[..2 * usize::from(self.live_pairs)].iter().all(|queue| queue.enabled));
        store(verdict, &u8::from(self.fault == Some(Fault::RefusesCommands)));
        self.give_back(number, id.into(), 1);
    }

    fn set_status(&mut self, mut status: u8) {
        assert!(status == 0 || status & self.status == self.status, "a status bit was cleared");
        assert!([0, 1, 3, 11, 15].contains(&(status & 0x7f)), "steps out of order");
        if status & FEATURES_OK != 0 {
            assert_eq!(self.accepted & !self.offered, 0);
            for (feature, needs) in
                [(HOST_TSO4, CSUM), (GUEST_TSO4, GUEST_CSUM), (MQ | RSS, CTRL_VQ)]
            {
                assert!(self.accepted & feature == 0 || self.accepted & needs != 0);
            }
        }
        match self.fault {
            Some(Fault::NeverResets) => return,
            Some(Fault::RefusesFeatures) => status &= !FEATURES_OK,
            _ => {}
        }
        self.status = status;
    }

    fn set_up_queue(&mut self, offset: usize, width: usize, value: u64) {
        let queue = &mut self.queues[self.selectors[2]];
        assert!(self.status == 11 && !queue.enabled);
        match (offset, width) {
            (24, 2) if value.is_power_of_two() && value <= queue.size.into() => {
                queue.size = value as u16
            }
            (26, 2) if self.fault == Some(Fault::RefusesVectors) => {}
            (26, 2) => queue.vector = value as u16,
            (28, 2) if value == 1 => queue.enabled = true,
            (32.., 4) => queue.addresses[(offset - 32) / 8] |= value << (offset % 8 * 8),
            _ => panic!("write of {value} to {offset}"),
        }
    }
}

impl Device for Card {
    fn read(&mut self, offset: usize, width: usize) -> u64 {
        let [half, _, queue] = self.selectors;
        match (offset, width) {
            (4, 4) => self.offered >> (32 * half),
            (20, 1) => self.status.into(),
            (24, 2) => self.queues[queue].size.into(),
            (26, 2) => self.queues[queue].vector.into(),
            (30, 2) => queue as u64 + 5,
            (0x2000.., _) => {
                let field = &self.settings[offset - 0x2000..][..width];
                field.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
            }
            _ => panic!("read of {width} bytes at {offset}"),
        }
    }

    fn write(&mut self, offset: usize, width: usize, value: u64, dma: bool) {
        match (offset, width) {
            (0, 4) | (8, 4) => self.selectors[offset / 8] = value as usize,
            (12, 4) if self.status == 3 => self.accepted |= value << (32 * self.selectors[1]),
            (20, 1) => self.set_status(value as u8),
            (22, 2) => self.selectors[2] = value as usize,
            (24..56, _) => self.set_up_queue(offset, width, value),
            (0x3000.., 2) => {
                let number = value as usize;
                assert!(dma && self.status == 15 && offset == 0x3000 + 4 * (number + 5));
                self.queues[number].notifications += 1;
                if number == self.queues.len() - 1 && self.fault != Some(Fault::IgnoresCommands) {
                    self.control(number);
                }
            }
            _ => panic!("write of {width} bytes at {offset}"),
        }
    }
}
