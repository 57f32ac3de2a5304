//! The depth-first walk that numbers buses, places BARs and opens bridge windows.

use super::config::{Address, ConfigSpace, command, express, offset};
use super::function::{Capability, Function};
use super::space::{Space, Window};
use crate::mmio::Registers;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::ops::{Range, RangeInclusive};

/// The walk recurses, so this bounds its stack. A switch takes two levels.
const MAX_DEPTH: u8 = 16;
const HOST_BRIDGE_CLASS: u32 = 0x06_00_00;
/// The vendor id of a function that asks for the read to be retried.
const RETRY_VENDOR: u16 = 0x0001;
const MULTI_FUNCTION: u32 = 1 << 23;

const BAR_IO: u32 = 1;
const BAR_64_BIT: u32 = 1 << 2;
const BAR_PREFETCHABLE: u32 = 1 << 3;

/// Everything behind one host bridge.
#[derive(Debug)]
pub struct Hierarchy<R> {
    /// The usable functions, bridges included, depth first. The order follows the wiring alone.
    pub functions: Vec<Function<R>>,
    /// The functions left switched off.
    pub problems: Vec<Problem>,
}

/// A function that could not be set up. Whatever is behind it is not reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("PCI function {address} ({vendor:04x}:{device:04x}) is unused: {cause}")]
pub struct Problem {
    /// Where it is.
    pub address: Address,
    /// Vendor id.
    pub vendor: u16,
    /// Device id.
    pub device: u16,
    /// What is wrong.
    pub cause: Cause,
}

/// Why a function could not be set up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Cause {
    #[error("it is not ready")]
    NotReady,
    #[error("header type {0} is unknown")]
    UnknownHeader(u8),
    #[error("BAR {0} is malformed")]
    BadBar(usize),
    #[error("the host bridge's windows have no room for the {size} bytes of BAR {bar}")]
    NoRoom { bar: usize, size: u64 },
    #[error("no bus number is left for it")]
    NoBus,
    #[error("it is behind more than {MAX_DEPTH} bridges")]
    TooDeep,
}

/// Sets up everything on `buses`, the first of which is the root. Of the `windows`, the largest
/// plain one below 4 GiB is used, and the largest other one for 64-bit prefetchable BARs.
pub fn enumerate<R: Registers>(
    config: &mut impl ConfigSpace,
    buses: RangeInclusive<u8>,
    windows: &[Window<R>],
) -> Hierarchy<R> {
    let (root, last_bus) = buses.into_inner();
    let [low, high] = Space::pair(windows);
    let found = Hierarchy { functions: Vec::new(), problems: Vec::new() };
    let mut walk = Walk { config, low, high, used_bus: root, last_bus, found };
    walk.bus(Bus { number: root, devices: 32, depth: 0, reaches_high: true });
    walk.found
}

#[derive(Clone, Copy)]
struct Bus {
    number: u8,
    devices: u8,
    depth: u8,
    /// Every bridge above has a 64-bit prefetchable window.
    reaches_high: bool,
}

struct Bar {
    index: usize,
    size: u64,
    flags: u32,
}

struct Walk<'a, C, R> {
    config: &'a mut C,
    low: Space<'a, R>,
    high: Space<'a, R>,
    used_bus: u8,
    last_bus: u8,
    found: Hierarchy<R>,
}

impl<C: ConfigSpace, R: Registers> Walk<'_, C, R> {
    fn bus(&mut self, bus: Bus) {
        let present = self.probe(bus);
        // All go off before any is set up: what firmware gave a later one may overlap what we give
        // an earlier one.
        for &address in &present {
            self.switch_off(address);
        }
        for address in present {
            let first = self.found.functions.len();
            let (vendor, device) = self.ids(address);
            if let Err(cause) = self.function(address, bus) {
                self.found.problems.push(Problem { address, vendor, device, cause });
            }
            if bus.depth == 0 {
                self.agree_on_payload(first);
            }
        }
    }

    fn probe(&mut self, bus: Bus) -> Vec<Address> {
        let mut present = Vec::new();
        for device in 0..bus.devices {
            for function in 0..8 {
                let address = Address { bus: bus.number, device, function };
                let there = !matches!(self.ids(address).0, 0 | u16::MAX);
                present.extend(there.then_some(address));
                // A single-function device may answer to every function number.
                if function == 0
                    && !(there && self.config.read(address, offset::HEADER) & MULTI_FUNCTION != 0)
                {
                    break;
                }
            }
        }
        present
    }

    fn ids(&mut self, address: Address) -> (u16, u16) {
        let word = self.config.read(address, offset::ID);
        (word as u16, (word >> 16) as u16)
    }

    fn role(&mut self, address: Address) -> Result<Role, Cause> {
        if self.ids(address).0 == RETRY_VENDOR {
            return Err(Cause::NotReady);
        }
        let class = self.config.read(address, offset::CLASS) >> 8;
        match (self.config.read(address, offset::HEADER) >> 16) as u8 & 0x7f {
            0 if class == HOST_BRIDGE_CLASS => Ok(Role::Host),
            0 => Ok(Role::Endpoint),
            1 => Ok(Role::Bridge),
            other => Err(Cause::UnknownHeader(other)),
        }
    }

    fn switch_off(&mut self, address: Address) {
        let rom = match self.role(address) {
            Ok(Role::Endpoint) => offset::ROM,
            Ok(Role::Bridge) => {
                self.config.write(address, offset::BRIDGE_BUSES, 0);
                offset::BRIDGE_ROM
            }
            Ok(Role::Host) | Err(_) => return,
        };
        self.config.write(address, offset::COMMAND, command::OFF);
        self.config.write(address, rom, 0);
    }

    fn function(&mut self, address: Address, bus: Bus) -> Result<(), Cause> {
        let role = self.role(address)?;
        let bar_count = match role {
            Role::Host => return Ok(()),
            Role::Bridge if bus.depth == MAX_DEPTH => return Err(Cause::TooDeep),
            Role::Bridge if self.used_bus >= self.last_bus => return Err(Cause::NoBus),
            Role::Bridge => 2,
            Role::Endpoint => 6,
        };
        let before = (self.low.next, self.high.next);
        let bars = self.place_bars(address, bar_count, bus);
        let bars = bars.inspect_err(|_| (self.low.next, self.high.next) = before)?;
        let (vendor, device) = self.ids(address);
        let class = self.config.read(address, offset::CLASS) >> 8;
        let capabilities = Capability::list(self.config, address);
        let function = Function { address, vendor, device, class, bars, capabilities };
        function.silence(self.config);
        let express = function.capability(Capability::EXPRESS);
        self.found.functions.push(function);
        if role == Role::Bridge {
            self.bridge(address, express, bus);
        } else {
            self.config.write(address, offset::COMMAND, command::MEMORY);
        }
        Ok(())
    }

    fn bridge(&mut self, address: Address, express: Option<u16>, above: Bus) {
        self.used_bus += 1;
        let number = self.used_bus;
        let buses = |last| u32::from_le_bytes([above.number, number, last, 0]);
        self.config.write(address, offset::BRIDGE_BUSES, buses(self.last_bus));

        // A link has one device, which may answer to every device number.
        let port = express.map(|at| self.config.read(address, at) >> 20 & 0xf);
        let is_link = matches!(port, Some(express::ROOT_PORT | express::DOWNSTREAM_PORT));
        let is_wide = self.config.read(address, offset::BRIDGE_PREFETCH) & 0xf == 1;
        let (low, high) = (self.low.boundary(), self.high.boundary());
        self.bus(Bus {
            number,
            devices: if is_link { 1 } else { 32 },
            depth: above.depth + 1,
            reaches_high: above.reaches_high && is_wide,
        });

        let [memory, ..] = window_words(low..self.low.boundary());
        let [prefetch, base, limit] = window_words(high..self.high.boundary());
        for (offset, value) in [
            (offset::BRIDGE_BUSES, buses(self.used_bus)),
            (offset::BRIDGE_MEMORY, memory),
            (offset::BRIDGE_PREFETCH, prefetch),
            (offset::BRIDGE_PREFETCH_BASE_HIGH, base),
            (offset::BRIDGE_PREFETCH_LIMIT_HIGH, limit),
            (offset::COMMAND, command::MEMORY_AND_DMA),
        ] {
            self.config.write(address, offset, value);
        }
    }

    fn place_bars(&mut self, at: Address, count: usize, bus: Bus) -> Result<[Option<R>; 6], Cause> {
        let mut bars = self.size_bars(at, count)?;
        // Largest first, so that alignment leaves no gaps between them.
        bars.sort_unstable_by_key(|bar| (Reverse(bar.size), bar.index));
        let mut mapped = [const { None }; 6];
        for Bar { index, size, flags } in bars {
            let is_wide = flags & BAR_64_BIT != 0;
            let high = bus.reaches_high && is_wide && flags & BAR_PREFETCHABLE != 0;
            let place =
                high.then(|| self.high.take(size)).flatten().or_else(|| self.low.take(size));
            let (start, registers) = place.ok_or(Cause::NoRoom { bar: index, size })?;
            self.config.write(at, bar_offset(index), start as u32);
            if is_wide {
                self.config.write(at, bar_offset(index + 1), (start >> 32) as u32);
            }
            mapped[index] = Some(registers);
        }
        Ok(mapped)
    }

    /// A BAR's size is the lowest address bit that can be set.
    fn size_bars(&mut self, address: Address, count: usize) -> Result<Vec<Bar>, Cause> {
        let mut settable = |index| {
            self.config.write(address, bar_offset(index), u32::MAX);
            self.config.read(address, bar_offset(index))
        };
        let (mut bars, mut indexes) = (Vec::new(), 0..count);
        while let Some(index) = indexes.next() {
            let flags = settable(index);
            if flags & BAR_IO != 0 {
                continue;
            }
            let mut bits = u64::from(flags & !0xf);
            if flags & BAR_64_BIT != 0 {
                bits |= u64::from(settable(indexes.next().ok_or(Cause::BadBar(index))?)) << 32;
            }
            if bits != 0 {
                bars.push(Bar { index, size: 1 << bits.trailing_zeros(), flags });
            }
        }
        Ok(bars)
    }

    /// Gives the functions from `first` on, which are all behind one root port, the largest payload
    /// size that they all take. No Snoop goes off with it, because DMA must stay coherent.
    fn agree_on_payload(&mut self, first: usize) {
        let members = self.found.functions[first..]
            .iter()
            .filter_map(|member| Some((member.address, member.capability(Capability::EXPRESS)?)));
        let largest =
            |(address, at)| self.config.read(address, at + express::DEVICE_CAPABILITIES) & 7;
        // Codes above 4,096 bytes are reserved.
        let size = members.clone().map(largest).fold(5, u32::min);
        for (address, at) in members {
            let control = self.config.read(address, at + express::DEVICE_CONTROL) & 0xffff;
            let kept = control & !(7 << express::PAYLOAD_SHIFT | express::NO_SNOOP);
            let control = kept | size << express::PAYLOAD_SHIFT;
            self.config.write(address, at + express::DEVICE_CONTROL, control);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// The host bridge's own function. Switching it off can cut the CPU from the bus.
    Host,
    Bridge,
    Endpoint,
}

fn bar_offset(index: usize) -> u16 {
    offset::BARS + 4 * index as u16
}

/// A bridge window's base-and-limit word, and the upper halves of each. A base above the limit
/// closes the window.
fn window_words(range: Range<u64>) -> [u32; 3] {
    let (base, limit) =
        if range.is_empty() { (0xfff0_0000, 0) } else { (range.start, range.end - 1) };
    [
        (base as u32 >> 16) & 0xfff0 | limit as u32 & 0xfff0_0000,
        (base >> 32) as u32,
        (limit >> 32) as u32,
    ]
}
