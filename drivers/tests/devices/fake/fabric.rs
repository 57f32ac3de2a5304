//! A PCIe hierarchy that routes each access as hardware does: by bus numbers, windows and BARs.

use gimbal_drivers::mmio::Registers;
use gimbal_drivers::pci::{self, Address, ConfigSpace, Hierarchy, Window};
use std::cell::RefCell;
use std::rc::Rc;

pub const ROOT_PORT: u32 = 4;
pub const UPSTREAM_PORT: u32 = 5;
pub const DOWNSTREAM_PORT: u32 = 6;
/// BAR flags.
pub const IO: u32 = 1;
pub const WIDE: u32 = 4;
pub const PREFETCHABLE: u32 = 8;
/// Where the capabilities are, in words.
pub const EXPRESS: usize = 0x40 / 4;
pub const MSIX: usize = 0x50 / 4;

/// What is behind a function's BARs. `dma` is whether the function may master the bus.
pub trait Device {
    fn read(&mut self, offset: usize, width: usize) -> u64;
    fn write(&mut self, offset: usize, width: usize, value: u64, dma: bool);

    /// For a device that tells its BARs apart.
    fn write_bar(&mut self, _bar: usize, offset: usize, width: usize, value: u64, dma: bool) {
        self.write(offset, width, value, dma);
    }
}

pub struct Node {
    slot: (u8, u8),
    pub config: [u32; 64],
    pub writable: [u32; 64],
    /// Index and size.
    bars: Vec<(usize, u64)>,
    children: Vec<Node>,
    device: Option<Rc<RefCell<dyn Device>>>,
    pub msix_table: Vec<u32>,
    /// Without a device, the BARs read as the last value written.
    latch: u64,
    /// It holds addresses from before the boot, until a function level reset.
    is_stale: bool,
}

impl Node {
    /// An endpoint that takes payloads of 512 bytes, left running by firmware.
    pub fn new(vendor: u16, device: u16, class: u32) -> Self {
        let (mut config, mut writable) = ([0; 64], [0; 64]);
        config[..3].copy_from_slice(&[
            u32::from(device) << 16 | u32::from(vendor),
            0x10_0006,
            class << 8,
        ]);
        config[0x34 / 4] = 0x40;
        config[EXPRESS..][..3].copy_from_slice(&[0x10, 2, 0x2810]);
        (writable[1], writable[EXPRESS + 2]) = (0x407, 0xffff);
        let (bars, children, msix_table) = Default::default();
        Self {
            slot: (0, 0),
            config,
            writable,
            bars,
            children,
            device: None,
            msix_table,
            latch: 0,
            is_stale: false,
        }
    }

    /// A bridge whose firmware-given bus numbers and windows clash with every other's.
    pub fn bridge(port: u32, children: Vec<Node>) -> Self {
        let mut node = Self { children, ..Self::new(0x1b36, 0xb, 0x06_04_00) };
        node.config[3] = 1 << 16;
        node.config[EXPRESS] |= port << 20;
        node.config[6..10].copy_from_slice(&[0x00ff_0100, 0, 0xfff0_0000, 0xfff1_0001]);
        node.writable[6..12].copy_from_slice(&[0xff_ffff, 0, 0xfff0_fff0, 0xfff0_fff0, !0, !0]);
        node
    }

    /// A switch with one node on each downstream port.
    pub fn switch(nodes: Vec<Node>) -> Self {
        let port = |(at, node)| Self::bridge(DOWNSTREAM_PORT, vec![node]).at(at, 0);
        Self::bridge(UPSTREAM_PORT, (0..).zip(nodes).map(port).collect())
    }

    pub fn at(self, device: u8, function: u8) -> Self {
        Self { slot: (device, function), ..self }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn backed_by(self, device: Rc<RefCell<dyn Device>>) -> Self {
        Self { device: Some(device), ..self }
    }

    pub fn bar(mut self, index: usize, size: u64, flags: u32) -> Self {
        (self.config[4 + index], self.writable[4 + index]) = (flags, !(size - 1) as u32);
        if flags & WIDE != 0 {
            self.writable[5 + index] = (!(size - 1) >> 32) as u32;
        }
        self.bars.extend((flags & IO == 0).then_some((index, size)));
        self
    }

    /// Puts a capability at the front of the list.
    pub fn capability(mut self, word: usize, words: &[u32]) -> Self {
        self.config[word..][..words.len()].copy_from_slice(words);
        self.config[word] |= self.config[0x34 / 4] << 8;
        self.config[0x34 / 4] = word as u32 * 4;
        self
    }

    pub fn msix(self, vectors: usize) -> Self {
        self.msix_in(2, vectors)
    }

    pub fn msix_in(mut self, bar: usize, vectors: usize) -> Self {
        if vectors == 0 {
            return self;
        }
        self.msix_table = [0, 0, 0, 1].repeat(vectors);
        self.writable[MSIX] = 0xc000_0000;
        let control = (vectors as u32 - 1) << 16;
        self.bar(bar, 4096, 0).capability(MSIX, &[0x11 | control, bar as u32])
    }

    /// Left with live rings, which only a function level reset takes away without DMA.
    pub fn stale(mut self) -> Self {
        self.config[EXPRESS + 1] |= 1 << 28;
        Self { is_stale: true, ..self }
    }

    pub fn may_dma(&self) -> bool {
        self.config[1] & 4 != 0
    }

    pub fn bar_address(&self, index: usize) -> u64 {
        let high = if self.config[4 + index] & WIDE != 0 { self.config[5 + index] } else { 0 };
        u64::from(self.config[4 + index] & !0xf) | u64::from(high) << 32
    }

    fn is_bridge(&self) -> bool {
        self.config[3] >> 16 & 0x7f == 1
    }

    fn decoding_bar(&self, address: u64) -> Option<(usize, usize)> {
        self.bars.iter().find_map(|&(index, size)| {
            let offset = address.wrapping_sub(self.bar_address(index));
            (offset < size).then_some((index, offset as usize))
        })
    }

    fn forwards(&self, address: u64) -> bool {
        let [memory, prefetch, base, limit] =
            [8, 9, 10, 11].map(|word| u64::from(self.config[word]));
        let inside = |word: u64, base: u64, limit: u64| {
            (base << 32 | (word & 0xfff0) << 16..=limit << 32 | word | 0xf_ffff).contains(&address)
        };
        self.is_bridge() && (inside(memory, 0, 0) || inside(prefetch, base, limit))
    }
}

fn only<T>(mut claims: impl Iterator<Item = T>) -> Option<T> {
    let first = claims.next();
    assert!(claims.next().is_none(), "two functions claim one access");
    first
}

/// A device on a link answers to every device number, and a single function to every function number.
fn find(nodes: &mut [Node], bus: u8, is_link: bool, at: Address) -> Option<&mut Node> {
    if at.bus == bus {
        return nodes.iter_mut().find(|node| {
            let is_single = node.slot.1 == 0 && node.config[3] & 1 << 23 == 0;
            (is_link || node.slot.0 == at.device) && (is_single || node.slot.1 == at.function)
        });
    }
    let bridge = only(nodes.iter_mut().filter(|node| {
        let [_, first, last, _] = node.config[6].to_le_bytes();
        node.is_bridge() && (first..=last).contains(&at.bus)
    }))?;
    let [primary, secondary, ..] = bridge.config[6].to_le_bytes();
    assert_eq!(primary, bus);
    let is_link = bridge.config[EXPRESS] >> 20 != UPSTREAM_PORT;
    find(&mut bridge.children, secondary, is_link, at)
}

fn access(nodes: &mut [Node], address: u64, width: usize, write: Option<u64>, dma: bool) -> u64 {
    let claims = |node: &&mut Node| {
        node.config[1] & 2 != 0 && (node.decoding_bar(address).is_some() || node.forwards(address))
    };
    let node = only(nodes.iter_mut().filter(claims)).expect("nothing claims the address");
    let dma = dma && node.may_dma();
    let Some((bar, offset)) = node.decoding_bar(address) else {
        return access(&mut node.children, address, width, write, dma);
    };
    if bar == node.config[MSIX + 1] as usize && !node.msix_table.is_empty() {
        assert_eq!(width, 4);
        let word = &mut node.msix_table[offset / 4];
        *word = write.map_or(*word, |value| value as u32);
        return (*word).into();
    }
    match (&node.device, write) {
        (Some(device), Some(value)) => {
            device.borrow_mut().write_bar(bar, offset, width, value, dma)
        }
        (Some(device), None) => return device.borrow_mut().read(offset, width),
        (None, _) => node.latch = write.unwrap_or(node.latch),
    }
    node.latch
}

/// The root bus.
#[derive(Clone)]
pub struct Fabric(Rc<RefCell<Vec<Node>>>);

impl Fabric {
    pub fn new(nodes: Vec<Node>) -> Self {
        Self(Rc::new(RefCell::new(nodes)))
    }

    pub fn window(&self, bus_address: u64, len: u64, prefetchable: bool) -> Window<Block> {
        let fabric = self.clone();
        let registers =
            Block::new(bus_address, len, move |at, width, write| fabric.access(at, width, write));
        Window { registers, bus_address, len, prefetchable }
    }

    pub fn access(&self, address: u64, width: usize, write: Option<u64>) -> u64 {
        access(&mut self.0.borrow_mut(), address, width, write, true)
    }

    /// Enumerates with 256 MiB below 4 GiB and 1 GiB above.
    pub fn enumerate(&mut self) -> Hierarchy<Block> {
        let windows =
            [self.window(4 << 32, 1 << 30, true), self.window(0x4000_0000, 256 << 20, false)];
        pci::enumerate(self, 0..=255, &windows)
    }

    /// A hierarchy of `node` behind a root port, and the node's function.
    pub fn plug(node: Node) -> (Self, pci::Function<Block>) {
        let mut fabric = Self::new(vec![Node::bridge(ROOT_PORT, vec![node])]);
        let function = fabric.enumerate().functions.remove(1);
        (fabric, function)
    }

    pub fn look<T>(&self, at: Address, look: impl FnOnce(&Node) -> T) -> T {
        look(find(&mut self.0.borrow_mut(), 0, false, at).unwrap())
    }
}

impl ConfigSpace for Fabric {
    fn read(&mut self, at: Address, offset: u16) -> u32 {
        assert_eq!(offset % 4, 0);
        let word = |node: &mut Node| node.config.get(usize::from(offset / 4)).copied().unwrap_or(0);
        find(&mut self.0.borrow_mut(), 0, false, at).map_or(u32::MAX, word)
    }

    fn write(&mut self, at: Address, offset: u16, value: u32) {
        let (mut nodes, word) = (self.0.borrow_mut(), usize::from(offset / 4));
        let node = find(&mut nodes, 0, false, at).expect("a write to an absent function");
        assert!(node.config[2] >> 8 != 0x06_00_00, "a write to the host bridge");
        assert!(word != 1 && word != EXPRESS + 2 || value >> 16 == 0, "status bits cleared");
        let is_bar = (4..if node.is_bridge() { 6 } else { 10 }).contains(&word);
        assert!(!is_bar || node.config[1] & 3 == 0, "a BAR moved while it decodes");
        node.config[word] = node.config[word] & !node.writable[word] | value & node.writable[word];
        assert!(!(word == 1 && node.may_dma() && node.is_stale), "DMA to stale addresses");
        if word == EXPRESS + 2 && value & 1 << 15 != 0 {
            node.is_stale = false;
            node.config.iter_mut().zip(node.writable).for_each(|(word, mask)| *word &= !mask);
        }
    }
}

/// Makes an access, given its address, its width and any value to write.
type Bus = dyn Fn(u64, usize, Option<u64>) -> u64;

/// A range of addresses.
#[derive(Clone)]
pub struct Block {
    bus: Rc<Bus>,
    start: u64,
    len: usize,
}

impl Block {
    pub fn new(
        start: u64,
        len: u64,
        bus: impl Fn(u64, usize, Option<u64>) -> u64 + 'static,
    ) -> Self {
        Self { bus: Rc::new(bus), start, len: len as usize }
    }

    fn access(&self, offset: usize, width: usize, write: Option<u64>) -> u64 {
        let address = self.start + offset as u64;
        assert!(offset + width <= self.len && address.is_multiple_of(width as u64));
        (self.bus)(address, width, write)
    }
}

macro_rules! widths {
    ($($int:ty, $read:ident, $write:ident;)*) => {$(
        fn $read(&self, offset: usize) -> $int {
            self.access(offset, size_of::<$int>(), None) as $int
        }

        fn $write(&self, offset: usize, value: $int) {
            self.access(offset, size_of::<$int>(), Some(value.into()));
        }
    )*};
}

impl Registers for Block {
    fn window(&self, offset: usize, len: usize) -> Option<Self> {
        let start = self.start + offset as u64;
        (offset + len <= self.len).then(|| Self { bus: self.bus.clone(), start, len })
    }

    widths! { u8, read8, write8; u16, read16, write16; u32, read32, write32; u64, read64, write64; }
}
