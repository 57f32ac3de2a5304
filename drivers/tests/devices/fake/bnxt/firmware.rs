//! The card's firmware. Each kind of object has its own range of ids, so that a mix-up shows.

use super::super::memory::{bytes, load, store};
use super::{ADDRESS, Completions, Producer, Setup};
use std::collections::BTreeMap;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const PORT: u16 = 1;
const NONE: u16 = 0xffff;
/// The first id of each kind. A ring's id adds its doorbell's number.
const COMPLETION: u16 = 0x100;
const TRANSMIT: u16 = 0x200;
const RECEIVE: u16 = 0x300;
const GROUP: u16 = 0x400;
const STATISTICS: u16 = 0x500;
const VNIC: u16 = 0x600;
const CONTEXT: u16 = 0x700;
const LOSSLESS_CLASS: u8 = 4;
const LOSSY_CLASS: u8 = 6;

/// What becomes of one command.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Refuse(u16),
    Silence,
    /// The answer's last byte never comes.
    Unfinished,
    WrongSequence,
    /// The answer claims this length.
    Length(u16),
}

pub struct Firmware {
    pub interface: [u8; 3],
    pub mac: [u8; 6],
    pub window: usize,
    pub short_only: bool,
    /// How many more times it says that it is not ready.
    pub unready: u32,
    /// The queues that it claims to have, and those that it then grants.
    pub most: u16,
    pub grants: u16,
    pub multi_host: bool,
    pub link: bool,
    /// In units of 100 Mb/s. Zero is to negotiate.
    pub forced_speed: u16,
    /// The fault, and the place in `log` of the command that has it.
    pub fault: Option<(usize, Fault)>,
    pub unsupported: Vec<u16>,
    /// The code of every command so far.
    pub log: Vec<u16>,
    written: BTreeMap<usize, u32>,
    /// An answer's address and bytes, and the work left before it is whole.
    pending: Option<(u64, Vec<u8>, u32)>,
    reserved: u16,
    statistics: u16,
    /// The receive ring of each group.
    groups: Vec<u16>,
    uses_context: bool,
    wants_link_events: bool,
}

impl Default for Firmware {
    fn default() -> Self {
        Self {
            interface: [1, 10, 0],
            mac: ADDRESS,
            window: 128,
            short_only: false,
            unready: 0,
            most: 16,
            grants: 16,
            multi_host: false,
            link: true,
            forced_speed: 0,
            fault: None,
            unsupported: Vec::new(),
            log: Vec::new(),
            written: BTreeMap::new(),
            pending: None,
            reserved: 0,
            statistics: 0,
            groups: Vec::new(),
            uses_context: false,
            wants_link_events: false,
        }
    }
}

/// A request or an answer.
struct Message(Vec<u8>);

impl Message {
    /// Takes a field out, so that whatever is left at the end was set without a meaning.
    fn take<T: FromBytes>(&mut self, offset: usize) -> T {
        let field = &mut self.0[offset..][..size_of::<T>()];
        let value = T::read_from_bytes(field).unwrap();
        field.fill(0);
        value
    }

    fn with<T: IntoBytes + Immutable>(mut self, offset: usize, value: T) -> Self {
        self.0[offset..][..size_of::<T>()].copy_from_slice(value.as_bytes());
        self
    }
}

fn answer(len: usize) -> Message {
    Message(vec![0; len])
}

/// A command's length, and the one that must have come before it.
fn rules(code: u16) -> (usize, Option<u16>) {
    match code {
        0x00 => (24, None),
        0x11 | 0x15 | 0x16 | 0x27 | 0x30 | 0x190 => (24, Some(0x00)),
        0x1d => (112, Some(0x11)),
        0x17 => (88, Some(0x1d)),
        0x20 => (56, Some(0x27)),
        0xb0 => (32, Some(0x17)),
        0x50 => (88, Some(0x17)),
        0x53 => (40, Some(0x50)),
        0x60 => (24, Some(0x50)),
        0x40 => (24, Some(0x60)),
        0x70 => (16, Some(0x17)),
        0x42 => (40, Some(0x40)),
        0x46 => (48, Some(0x42)),
        0x90 => (96, Some(0x42)),
        0x93 => (56, Some(0x90)),
        _ => panic!("unknown command {code:#x}"),
    }
}

impl Firmware {
    /// Lets a moment pass.
    pub fn work(&mut self) {
        if let Some((_, _, left)) = &mut self.pending {
            *left -= 1;
        }
        if let Some((address, answer, _)) = self.pending.take_if(|(_, _, left)| *left == 0) {
            store(address, &answer[..]);
        }
    }

    pub(super) fn write(&mut self, setup: &mut Setup, offset: usize, value: u32) {
        assert!(self.pending.is_none(), "a command before the last was answered");
        // Until it has told the driver otherwise, its window is the usual one.
        let has_spoken = self.log.contains(&0x00);
        let window = if has_spoken { self.window } else { 128 };
        if offset != 0x100 {
            assert!(offset < window.max(128), "a write outside the window");
            self.written.insert(offset, value);
            return;
        }
        assert_eq!(value, 1);
        let mut request = self.request(window);
        let [code, ring, sequence, target] = request.take::<[u16; 4]>(0);
        let address = request.take(8);
        assert_eq!((ring, target), (NONE, NONE));
        assert_eq!(bytes(address, 1024), [0; 1024], "an old answer was not cleared");
        let before = rules(code).1;
        assert!(before.is_none_or(|before| self.log.contains(&before)), "{code:#x} came too soon");
        assert!(code == 0x00 || self.unready == 0, "a command while not ready");

        let fault = self.fault.filter(|(at, _)| *at == self.log.len()).map(|(_, fault)| fault);
        let fault = fault.or(self.unsupported.contains(&code).then_some(Fault::Refuse(NONE)));
        self.log.push(code);
        let reply = match fault {
            Some(Fault::Refuse(status)) => answer(16).with(0, status),
            _ => {
                let reply = self.run(setup, code, &mut request);
                assert!(request.0.iter().all(|&byte| byte == 0), "{code:#x} has stray fields");
                reply
            }
        };
        let (mut len, mut sequence, mut delay) = (reply.0.len() as u16, sequence, 4);
        match fault {
            Some(Fault::Silence) => (len, delay) = (0, u32::MAX),
            Some(Fault::Unfinished) => delay = u32::MAX,
            Some(Fault::WrongSequence) => sequence ^= 1,
            Some(Fault::Length(claimed)) => len = claimed,
            _ => {}
        }
        let last = usize::from(len).clamp(9, reply.0.len()) - 1;
        let reply = reply.with(2, [code, sequence, len]).with(last, 1u8);
        // The header comes first, and the rest a while later.
        store(address, &reply.0[..8]);
        self.pending = Some((address, reply.0, delay));
    }

    fn request(&mut self, window: usize) -> Message {
        let words = Vec::from_iter(std::mem::take(&mut self.written).into_values());
        let (code, is_short) = (words[0] as u16, words[0] >> 16 == 0x4321);
        let len = rules(code).0;
        if is_short {
            assert!(self.short_only || len > window, "the short form without need");
            assert_eq!((words.len(), words[1]), (4, (len as u32) << 16));
            let request = bytes(u64::from(words[2]) | u64::from(words[3]) << 32, 128);
            assert_eq!(request[..2], code.to_le_bytes());
            return Message(request);
        }
        assert!(code == 0x00 || !self.short_only, "the short form is required");
        assert!(len <= window && words.len() >= window / 4, "the window was not filled");
        Message(words.as_bytes().to_vec())
    }

    /// Returns the answer, whose header is filled in later.
    fn run(&mut self, setup: &mut Setup, code: u16, request: &mut Message) -> Message {
        if matches!(code, 0x15 | 0x16 | 0x17 | 0x190) {
            assert_eq!(request.take::<u16>(16), NONE, "a command for another function");
        }
        let (most, held) = (self.most, self.reserved);
        match code {
            0x00 => {
                assert_eq!(request.take::<[u8; 3]>(16), [1, 9, 2]);
                let is_unready = self.unready != 0;
                self.unready -= u32::from(is_unready);
                let reply = answer(176).with(8, self.interface).with(12, [216u8, 0, 33, 11]);
                let reply = reply.with(24, if self.short_only { 0xcu32 } else { 0x4 });
                return reply.with(118, [self.window as u16, 1024, 500]).with(124, is_unready);
            }
            0x11 => {
                assert_eq!(request.take::<u8>(22), 1, "a reset of other functions");
                *setup = Setup::default();
                (self.reserved, self.statistics, self.groups) = Default::default();
            }
            0x1d => {
                assert_eq!((request.take(20), request.take(24)), (0x13u32, 1u16));
                request.take::<[u8; 3]>(26);
                self.wants_link_events = request.take::<u32>(72) == 1;
            }
            0x15 => {
                let reply = answer(80).with(10, PORT).with(16, self.mac).with(22, [most; 6]);
                return reply.with(38, most).with(72, u32::from(most));
            }
            0x16 => {
                let reply = answer(80).with(14, u16::from(self.multi_host) << 5).with(16, self.mac);
                return reply.with(26, [held; 3]).with(64, u32::from(held));
            }
            0x190 => return answer(56).with(14, [[0, most]; 8]),
            0x30 => {
                assert_eq!(
                    (request.take(20), request.take(22)),
                    (PORT, u8::from(self.interface >= [1, 9, 1]))
                );
                return answer(32).with(8, 2u8).with(15, [LOSSLESS_CLASS, 1, LOSSY_CLASS, 0]);
            }
            0x17 => self.configure(setup, request),
            0xb0 => {
                bytes(request.take(16), 160);
                self.statistics += 1;
                assert!(self.statistics <= held, "more contexts than were reserved");
                return answer(16).with(8, STATISTICS + self.statistics - 1);
            }
            0x50 => return answer(16).with(8, self.ring(setup, request)),
            0x53 => {
                assert!(setup.completions.contains_key(&(request.take::<u16>(16) - COMPLETION)));
                let [batch, masked_batch, rest @ ..] = request.take::<[u16; 8]>(20);
                assert!([batch, masked_batch].iter().all(|batch| (1..64).contains(batch)));
                assert!(!rest.contains(&0) && rest[2] <= rest[3]);
            }
            0x60 => {
                let [completions, ring, aggregation, statistics] = request.take::<[u16; 4]>(16);
                assert_eq!(setup.receive[&(ring - RECEIVE)].reports_to, completions - COMPLETION);
                assert!(aggregation == NONE && statistics - STATISTICS < self.statistics);
                self.groups.push(ring - RECEIVE);
                return answer(16).with(8, GROUP + self.groups.len() as u16 - 1);
            }
            0x40 => {
                assert_eq!(request.take::<u32>(16), 1);
                return answer(16).with(8, VNIC);
            }
            0x70 => return answer(16).with(8, CONTEXT),
            0x42 => {
                let [vnic, group, context, class, balance, mru] = request.take::<[u16; 6]>(24);
                self.uses_context = context != NONE;
                assert_eq!(
                    request.take::<[u32; 2]>(16),
                    [1, 0x11 | u32::from(self.uses_context) << 1]
                );
                assert!(
                    (vnic, class, balance) == (VNIC, NONE, NONE)
                        && [CONTEXT, NONE].contains(&context)
                );
                assert_eq!(usize::from(mru), setup.mru);
                setup.default_ring = Some(self.groups[usize::from(group - GROUP)]);
            }
            0x46 => {
                assert!(self.uses_context);
                assert_eq!((request.take(16), request.take(40)), (0x3u32, CONTEXT));
                let table = load::<[u16; 128]>(request.take(24));
                let table = table.map(|group| self.groups[usize::from(group - GROUP)]);
                setup.scaling = Some((bytes(request.take(32), 40), table.to_vec()));
            }
            0x90 => {
                assert_eq!(request.take::<[u32; 2]>(16), [0x9, 0x8003]);
                assert_eq!((request.take(32), request.take(78)), ([0xffu8; 6], VNIC));
                setup.filter = Some(request.take(24));
                return answer(24);
            }
            0x93 => {
                assert_eq!(request.take::<u32>(16), u32::from(VNIC));
                setup.broadcasts = request.take::<u32>(20) == 0x8;
            }
            0x27 => {
                assert_eq!(request.take::<u16>(16), PORT);
                let reply = answer(96).with(8, 2 * u8::from(self.link)).with(10, 1000u16);
                let mode = if self.forced_speed == 0 { 4u8 } else { 0 };
                return reply
                    .with(14, [0xd40, self.forced_speed])
                    .with(18, mode)
                    .with(22, 0x900u16);
            }
            0x20 => {
                assert!(
                    !self.multi_host && !self.link,
                    "a link was reset that others may be using"
                );
                assert_eq!(request.take::<[u16; 2]>(24), [PORT, self.forced_speed]);
                let asked =
                    (request.take::<[u32; 2]>(16), request.take::<u8>(28), request.take::<u16>(34));
                let kept =
                    if self.forced_speed == 0 { ([0x1, 0x11], 4, 0x900) } else { ([0x5, 0], 0, 0) };
                assert_eq!(asked, kept, "the port's settings were changed");
            }
            _ => unreachable!(),
        }
        answer(16)
    }

    fn configure(&mut self, setup: &mut Setup, request: &mut Message) {
        match request.take::<u32>(24) {
            0x4000 => {
                let ring = request.take::<u16>(80) - COMPLETION;
                assert!(setup.completions.contains_key(&ring));
                setup.events_to = self.wants_link_events.then_some(ring);
            }
            0x8_01ff => {
                [setup.mtu, setup.mru] = request.take::<[u16; 2]>(28).map(usize::from);
                assert!(setup.mtu <= 9574 && setup.mru >= setup.mtu + 18);
                let counts = request.take::<[u16; 8]>(32);
                let queues = counts[1];
                assert_eq!(counts, [1, queues, queues, queues, 1, 1, queues, queues]);
                assert!(queues <= self.most, "more queues than there are");
                self.reserved = queues.min(self.grants);
            }
            enables => panic!("unknown settings {enables:#x}"),
        }
    }

    fn ring(&self, setup: &mut Setup, request: &mut Message) -> u16 {
        let (kind, address, slots) =
            (request.take::<u8>(20), request.take::<u64>(24), request.take::<u32>(40));
        let number = request.take::<u16>(44);
        assert!(slots.is_power_of_two() && (16..=4096).contains(&slots) && address % 4096 == 0);
        assert!(number < self.reserved, "more rings than were reserved");
        let memory = bytes(address, 16 * slots as usize);
        if kind == 0 {
            assert_eq!(request.take::<u8>(76), 2, "some firmware crashes in any other mode");
            assert!(memory.iter().all(|&byte| byte == 0), "a completion ring starts with rubbish");
            let ring = Completions {
                address,
                slots,
                written: 0,
                acknowledged: 0,
                armed: true,
                interrupts: 0,
            };
            assert!(setup.completions.insert(number, ring).is_none(), "a doorbell used twice");
            return COMPLETION + number;
        }
        let reports_to = request.take::<u16>(46) - COMPLETION;
        assert!(setup.completions.contains_key(&reports_to), "a ring before its completion ring");
        assert_eq!(request.take::<u32>(16), 0x8);
        assert!(request.take::<u32>(64) - u32::from(STATISTICS) < self.statistics.into());
        let (rings, first_id) = match kind {
            1 => {
                let class = if self.interface >= [1, 9, 1] { LOSSY_CLASS } else { LOSSLESS_CLASS };
                assert_eq!(request.take::<u16>(48), u16::from(class));
                (&mut setup.transmit, TRANSMIT)
            }
            2 => (&mut setup.receive, RECEIVE),
            _ => panic!("unknown kind of ring {kind}"),
        };
        let ring = Producer { address, slots, reports_to, next: 0, held: Default::default() };
        assert!(rings.insert(number, ring).is_none(), "a doorbell used twice");
        first_id + number
    }
}
