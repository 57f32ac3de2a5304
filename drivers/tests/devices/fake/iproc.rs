//! The registers of a PAXB or a PAXC, in front of a [`Fabric`] whose root bus holds one root port.

use super::fabric::{Block, Fabric, Node, ROOT_PORT};
use gimbal_base::Instant;
use gimbal_drivers::clock::Clock;
use gimbal_drivers::pci::{Address, ConfigSpace, Window};
use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;

pub const MILLISECOND: u64 = 1_000_000;
pub const NEVER: u64 = u64::MAX / 2;
const ROOT: Address = Address { bus: 0, device: 0, function: 0 };
const RETRY: u32 = 0xffff_0001;
/// Each outbound window's OARR, OMAP and largest size code.
const OUTBOUND: [(u64, u64, u64); 4] =
    [(0xd20, 0xd40, 1), (0xd28, 0xd48, 1), (0xd60, 0xd68, 3), (0xdf0, 0xdf8, 3)];
/// Each inbound region's IARR, smallest size, number of sizes, first IMAP and number of IMAPs.
const INBOUND: [(u64, u64, u32, u64, u64); 5] = [
    (0xd00, 32 << 10, 1, 0xc00, 8),
    (0xd08, 8 << 20, 1, 0xd70, 8),
    (0xd10, 64 << 20, 9, 0xcc0, 1),
    (0xe00, 1 << 30, 6, 0xe08, 8),
    (0xe68, 32 << 30, 5, 0xe70, 8),
];

pub struct Model {
    pub fabric: Fabric,
    is_paxb: bool,
    /// Every register that holds what was written. Touching any other is an error.
    pub registers: BTreeMap<u64, u32>,
    /// In nanoseconds.
    pub now: u64,
    /// How long after the end of a reset the PHY and the data link come up.
    pub phy_after: u64,
    pub data_link_after: u64,
    pub lanes: u32,
    /// Functions that ask for retries, until this long after the reset.
    pub slow: Vec<(Address, u64)>,
    /// How many more downstream accesses the link survives.
    pub lifetime: u32,
    pub writes: u32,
    /// A configuration write may still be on its way, as no read has come back since.
    is_posted: bool,
    reset_at: Option<u64>,
    released_at: Option<u64>,
    class_source: u32,
}

#[derive(Clone)]
pub struct Port(Rc<RefCell<Model>>);

impl Port {
    fn new(is_paxb: bool, root: Node, registers: BTreeMap<u64, u32>) -> Self {
        Self(Rc::new(RefCell::new(Model {
            fabric: Fabric::new(vec![root]),
            is_paxb,
            registers,
            now: 0,
            phy_after: 120 * MILLISECOND,
            data_link_after: 130 * MILLISECOND,
            lanes: 4,
            slow: Vec::new(),
            lifetime: u32::MAX,
            writes: 0,
            is_posted: false,
            reset_at: None,
            released_at: None,
            class_source: 0x5a02_0000,
        })))
    }

    /// A PAXB with firmware's cache attributes, and with every window left open by an earlier stage.
    pub fn paxb(root: Node) -> Self {
        let mut registers =
            BTreeMap::from([(0x000, 0x107), (0x120, 0), (0x1f8, 0), (0xee0, 0), (0xf40, 0x11)]);
        for (oarr, omap, _) in OUTBOUND {
            registers.extend([
                (oarr, 0x7000_0001),
                (oarr + 4, 4),
                (omap, 0x2000_0000),
                (omap + 4, 9),
            ]);
        }
        for (iarr, _, _, imap, parts) in INBOUND {
            registers.extend([(iarr, 1), (iarr + 4, 0)]);
            for (low, high) in (0..parts).map(|part| imap_words(imap, part)) {
                registers.extend([
                    (low, if imap == 0xc00 { 0x1234_5000 } else { 0x4000_0ff0 }),
                    (high, 7),
                ]);
            }
        }
        Self::new(true, root, registers)
    }

    /// A PAXC whose root port has this device id, claims to be a NIC, and hides its payload size.
    pub fn paxc(id: u16, functions: Vec<Node>) -> Self {
        let root = Node::bridge(ROOT_PORT, functions).with(|root| {
            (root.config[0], root.config[2]) = (u32::from(id) << 16 | 0x14e4, 0x0200_0000);
            root.config[6] = 0;
        });
        let registers = [0x050, 0x074, 0x078, 0x07c, 0x080, 0x09c, 0x1f0, 0x1f8];
        Self::new(false, root, registers.map(|offset| (offset, u32::from(offset == 0x09c))).into())
    }

    pub fn model(&self) -> RefMut<'_, Model> {
        self.0.borrow_mut()
    }

    /// A clock that gains 50 microseconds at each look.
    pub fn clock(&self) -> impl Clock + use<> {
        let port = self.clone();
        move || {
            port.model().now += 50_000;
            Instant::from_nanos(port.model().now)
        }
    }

    pub fn registers(&self) -> Block {
        let port = self.clone();
        Block::new(0, 0x1000, move |offset, width, write| {
            assert_eq!(width, 4, "the bridge takes only 32-bit accesses");
            port.model().access(offset, write.map(|value| value as u32)).into()
        })
    }

    /// A range of CPU addresses, which reach the bus only as the bridge translates them.
    pub fn window(&self, cpu: u64, bus_address: u64, len: u64) -> Window<Block> {
        let port = self.clone();
        let registers = Block::new(cpu, len, move |cpu, width, write| {
            let model = port.model();
            assert!(!model.is_posted, "an access that may overtake a configuration write");
            model.fabric.access(
                model.outbound(cpu).expect("no window has the address"),
                width,
                write,
            )
        });
        Window { registers, bus_address, len, prefetchable: false }
    }
}

fn imap_words(first: u64, part: u64) -> (u64, u64) {
    if first == 0xc00 {
        (first + 4 * part, first + 4 * part + 0x40)
    } else {
        (first + 8 * part, first + 8 * part + 4)
    }
}

fn at_most_one<T>(mut claims: impl Iterator<Item = T>) -> Option<T> {
    claims.next().inspect(|_| assert!(claims.next().is_none(), "two windows overlap"))
}

impl Model {
    fn pair(&self, low: u64, high: u64) -> u64 {
        u64::from(self.registers[&low]) | u64::from(self.registers[&high]) << 32
    }

    /// Where a CPU address comes out on the bus.
    pub fn outbound(&self, cpu: u64) -> Option<u64> {
        if !self.is_paxb {
            return Some(cpu);
        }
        at_most_one(OUTBOUND.iter().filter_map(|&(oarr, omap, largest)| {
            let (oarr, bus) = (self.pair(oarr, oarr + 4), self.pair(omap, omap + 4));
            let (start, code) = (oarr & !7, oarr >> 1 & 3);
            let size = 128 << 20 << code;
            assert!(oarr & 1 == 0 || code <= largest && (start | bus) % size == 0, "a bad window");
            (oarr & 1 != 0 && (start..start + size).contains(&cpu)).then(|| bus + (cpu - start))
        }))
    }

    /// Where a device's access lands, and whether it is coherent.
    pub fn inbound(&self, bus: u64) -> Option<(u64, bool)> {
        at_most_one(INBOUND.iter().filter_map(|&(iarr, smallest, sizes, imap, parts)| {
            let iarr = self.pair(iarr, iarr + 4);
            let (start, size) = (iarr & !0xfff, smallest * (iarr & 0xfff));
            assert!(
                size == 0
                    || size.is_power_of_two() && size < smallest << sizes && start % size == 0
            );
            let offset = bus.checked_sub(start).filter(|&offset| offset < size)?;
            let (low, high) = imap_words(imap, offset / (size / parts));
            let target = Some(self.pair(low, high)).filter(|target| target & 1 != 0)?;
            Some(((target & !0xfff) + offset % (size / parts), target & 0xff0 == 0xff0))
        }))
    }

    fn is_past(&self, delay: u64) -> bool {
        self.released_at.is_some_and(|at| self.now >= at + delay) && self.lifetime != 0
    }

    fn access(&mut self, offset: u64, write: Option<u32>) -> u32 {
        self.writes += u32::from(write.is_some() && ![0x120, 0x1f0, 0x1f8].contains(&offset));
        self.is_posted =
            write.is_some() && (self.is_posted || [0x124, 0x1f4, 0x1fc].contains(&offset));
        match (offset, write, self.is_paxb) {
            (0x124, _, true) | (0x1f4, _, false) => {
                return self.root(self.registers[&(offset - 4)], write);
            }
            (0x1fc, ..) => return self.downstream(write),
            (0xf0c, None, true) => {
                return u32::from(self.is_past(self.phy_after)) << 3
                    | u32::from(self.is_past(self.data_link_after)) << 2;
            }
            (0x000, Some(value), true) => self.drive_reset(value),
            (0xf40, Some(value), true) => assert_eq!(value & !1, 0x10, "other bits changed"),
            _ => {}
        }
        let register =
            self.registers.get_mut(&offset).unwrap_or_else(|| panic!("no register {offset:#x}"));
        *register = write.unwrap_or(*register);
        *register
    }

    fn drive_reset(&mut self, value: u32) {
        assert_eq!(value & !1, 0x100, "the pin is not ours to drive, or other bits changed");
        if value & 1 == 0 {
            (self.reset_at, self.released_at) = (Some(self.now), None);
        } else {
            assert!(self.now >= self.reset_at.expect("no reset") + 250_000, "too short a reset");
            self.released_at = Some(self.now);
        }
    }

    fn root(&mut self, offset: u32, write: Option<u32>) -> u32 {
        assert_eq!(offset & !0xffc, 0);
        let is_early = !self.is_paxb && self.fabric.read(ROOT, 0) >> 16 != 0xd750;
        match (offset, write) {
            (0x43c, Some(value)) if self.is_paxb => {
                assert_eq!(value, 0x5a06_0400);
                std::mem::replace(&mut self.class_source, value)
            }
            (0x43c, None) => self.class_source,
            (0x34, None) => 0x48,
            (0x48 | 0xac, None) if is_early => 0x5003,
            (0x48, None) => 0xac01,
            (0xbc, None) => self.lanes << 20,
            _ => self.function(ROOT, offset as u16, write),
        }
    }

    /// The fabric's PCI Express capability, moved to where Broadcom has it.
    fn function(&mut self, at: Address, offset: u16, write: Option<u32>) -> u32 {
        let is_ours = at == ROOT || !self.is_paxb;
        let moved = if is_ours && (0xac..0xb8).contains(&offset) { offset - 0x6c } else { offset };
        if let Some(value) = write {
            self.fabric.write(at, moved, value);
        }
        match (offset, self.fabric.read(at, moved)) {
            (0x34, 0x40) if is_ours => 0xac,
            (0x50, value) if is_ours && value >> 8 & 0xff == 0x40 => value & !0xff00 | 0xac00,
            (0xb0, value) if !self.is_paxb => value & !7,
            (_, value) => value,
        }
    }

    fn downstream(&mut self, write: Option<u32>) -> u32 {
        let address = self.registers[&0x1f8];
        let (bus, device, function) =
            ((address >> 20) as u8, (address >> 15) as u8 & 31, (address >> 12) as u8 & 7);
        let at = Address { bus, device, function };
        assert!(address & 0xf000_0003 == 1 && bus != 0, "a bad address {address:#x}");
        let buses = self.fabric.read(ROOT, 0x18).to_le_bytes();
        assert!((buses[1]..=buses[2]).contains(&bus), "an access to a bus that is not there");
        if self.is_paxb {
            assert!(self.is_past(self.data_link_after), "an access with the link down");
            assert!(self.is_past(self.data_link_after + 100 * MILLISECOND), "an access too soon");
            assert_eq!(
                self.registers[&0xf40] & 1,
                0,
                "an absent function would raise an exception"
            );
            self.lifetime -= 1;
            let waits = self.slow.iter().any(|&(slow, delay)| {
                (slow.bus, slow.device) == (bus, device) && !self.is_past(delay)
            });
            assert!(!waits || write.is_none(), "a write that nobody retries");
            self.registers.insert(0xee0, 2 * u32::from(waits));
            if waits {
                return RETRY;
            }
        } else {
            assert_eq!(device, 0, "an access to a virtual function");
            let is_unconfigured = self.fabric.read(at, 0) >> 16 == 0x168e;
            assert!(!is_unconfigured || write.is_none(), "a write has locked up the NIC's bus");
        }
        self.function(at, address as u16 & 0xffc, write)
    }
}
