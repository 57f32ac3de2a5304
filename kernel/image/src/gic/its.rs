//! The interrupt translation service, which turns a PCI function's MSI into an LPI for one core.
//!
//! Not every GIC snoops the caches. So all its tables are declared non-cacheable, and whatever the
//! CPU writes to them is cleaned to memory, which is right for both kinds.

use super::{Redistributor, RedistributorType};
use crate::{arch::clean, boot::mmio, time::now};
use alloc::{vec, vec::Vec};
use core::ops::Range;
use gimbal_base::Span;
use gimbal_board::MsiSource;
use gimbal_drivers::clock::Clock;
use gimbal_drivers::dma::{Arena, DmaBuf};
use gimbal_drivers::mmio::{Mmio, Registers};
use tock_registers::{LocalRegisterCopy, register_bitfields};

const GICR_CTLR: usize = 0x00;
const GICR_PROPBASER: usize = 0x70;
const GICR_PENDBASER: usize = 0x78;

const GITS_CTLR: usize = 0x00;
const GITS_TYPER: usize = 0x08;
const GITS_CBASER: usize = 0x80;
const GITS_CWRITER: usize = 0x88;
const GITS_CREADR: usize = 0x90;
const GITS_BASERS: Range<usize> = 0x100..0x140;
const GITS_TRANSLATER: u64 = 0x1_0040;

/// In both control registers.
const ENABLE: u32 = 1;
const QUIESCENT: u32 = 1 << 31;

const INT: u64 = 0x03;
const SYNC: u64 = 0x05;
const MAPD: u64 = 0x08;
const MAPC: u64 = 0x09;
const MAPTI: u64 = 0x0a;
const VALID: u64 = 1 << 63;

register_bitfields![u64,
    Type [
        EVENT_ENTRY_SIZE OFFSET(4) NUMBITS(4) [],
        EVENT_BITS OFFSET(8) NUMBITS(5) [],
        DEVICE_BITS OFFSET(13) NUMBITS(5) [],
        TARGETS_ARE_ADDRESSES OFFSET(19) NUMBITS(1) [],
    ],
    // GITS_BASER and GITS_CBASER.
    Table [
        PAGES OFFSET(0) NUMBITS(8) [],
        PAGE_SIZE OFFSET(8) NUMBITS(2) [Large = 2],
        ENTRY_SIZE OFFSET(48) NUMBITS(5) [],
        KIND OFFSET(56) NUMBITS(3) [Devices = 1, Collections = 4],
        CACHE OFFSET(59) NUMBITS(3) [Off = 1],
        VALID OFFSET(63) NUMBITS(1) [],
    ],
    // GICR_PROPBASER and GICR_PENDBASER.
    LpiTable [
        ID_BITS OFFSET(0) NUMBITS(5) [],
        CACHE OFFSET(7) NUMBITS(3) [Off = 1],
    ],
];

/// The fewest bits that leave room for LPIs. QEMU scans the pending table at each acknowledgement.
const LPI_BITS: u64 = 14;
const FIRST_LPI: usize = 8192;
const LPIS: usize = (1 << LPI_BITS) - FIRST_LPI;
/// The priority, a reserved one, and enabled.
const LPI_ENABLED: u8 = super::priority::WAKING | 0b11;

/// Suits every table but a device's own.
const TABLE_ALIGN: usize = 64 << 10;
const EVENT_TABLE_ALIGN: usize = 256;
const QUEUE_SIZE: usize = 4096;
const MAX_DEVICES: usize = 64;
const TIMEOUT: Span = Span::from_secs(1);

/// What a PCI function writes, and where, to raise an interrupt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MsiMessage {
    /// The bus address.
    pub address: u64,
    /// The value.
    pub data: u32,
}

/// A working ITS. Each core is a collection, numbered as the core is.
pub struct Its {
    registers: Mmio,
    kind: LocalRegisterCopy<u64, Type::Register>,
    doorbell: u64,
    queue: DmaBuf,
    /// The offset of the next command.
    tail: usize,
    /// How commands name each core's redistributor.
    targets: Vec<u64>,
    /// Device ids from here on are past the device table.
    device_limit: u64,
    /// Each mapped device, and how many events it has.
    devices: heapless::Vec<(MsiSource, u16), MAX_DEVICES>,
    /// The device, event and core of each LPI in use.
    routes: Vec<(MsiSource, u16, usize)>,
}

impl Its {
    /// Starts the ITS with room for ids below `devices`. Gives `None` if it cannot be used.
    ///
    /// # Safety
    ///
    /// `range` is a mapped ITS. Nothing else uses it, nor the redistributors during the call.
    pub(super) unsafe fn new(
        range: &Range<u64>,
        devices: u64,
        redistributors: &[Redistributor],
        arena: &mut Arena,
    ) -> Option<Self> {
        // SAFETY: the caller says so.
        let registers = unsafe { mmio(range) };
        registers.write32(GITS_CTLR, registers.read32(GITS_CTLR) & !ENABLE);
        wait(|| registers.read32(GITS_CTLR) & QUIESCENT != 0)?;
        // SAFETY: the caller says so.
        unsafe { enable_lpis(redistributors, arena) }?;

        let kind = LocalRegisterCopy::new(registers.read64(GITS_TYPER));
        let mut device_limit = devices.min(2 << kind.read(Type::DEVICE_BITS));
        for offset in GITS_BASERS.step_by(8) {
            let table = LocalRegisterCopy::<u64, _>::new(registers.read64(offset));
            if table.matches_all(Table::KIND::Devices) {
                device_limit = provide(registers, offset, device_limit, arena)?;
            } else if table.matches_all(Table::KIND::Collections) {
                provide(registers, offset, redistributors.len() as u64, arena)?;
            }
        }
        let queue = table(arena, QUEUE_SIZE, 0)?;
        let one_page = Table::VALID::SET + Table::CACHE::Off + Table::PAGES.val(0);
        registers.write64(GITS_CBASER, queue.bus_address() | one_page.value);
        registers.write64(GITS_CWRITER, 0);
        registers.write32(GITS_CTLR, registers.read32(GITS_CTLR) | ENABLE);

        let target = |redistributor: &Redistributor| {
            if kind.is_set(Type::TARGETS_ARE_ADDRESSES) {
                redistributor.registers.start
            } else {
                redistributor.kind.read(RedistributorType::PROCESSOR) << 16
            }
        };
        let mut its = Self {
            registers,
            kind,
            doorbell: range.start + GITS_TRANSLATER,
            queue,
            tail: 0,
            targets: redistributors.iter().map(target).collect(),
            device_limit,
            devices: heapless::Vec::new(),
            routes: Vec::new(),
        };
        for core in 0..redistributors.len() {
            its.run([MAPC, 0, VALID | its.targets[core] | core as u64, 0])?;
        }
        Some(its)
    }

    /// Where functions write their messages.
    pub fn doorbell(&self) -> u64 {
        self.doorbell
    }

    /// Sends `event`, one of the `events` of `source`, to `core`.
    pub fn route(
        &mut self,
        source: MsiSource,
        events: u16,
        event: u16,
        core: usize,
    ) -> Option<MsiMessage> {
        let message = MsiMessage { address: self.doorbell, data: event.into() };
        if let Some(routed) = self.core_of(source, event) {
            return (routed == core).then_some(message);
        }
        let &target = self.targets.get(core)?;
        if event >= self.add_device(source, events)? || self.routes.len() == LPIS {
            return None;
        }
        let lpi = (FIRST_LPI + self.routes.len()) as u64;
        self.run([command(MAPTI, source), lpi << 32 | u64::from(event), core as u64, 0])?;
        self.run([SYNC, 0, target, 0])?;
        self.routes.push((source, event, core));
        Some(message)
    }

    /// Raises a routed event, as its device would.
    pub fn raise(&mut self, source: MsiSource, event: u16) -> Option<()> {
        self.core_of(source, event)?;
        self.run([command(INT, source), event.into(), 0, 0])
    }

    fn core_of(&self, source: MsiSource, event: u16) -> Option<usize> {
        self.routes.iter().find(|it| (it.0, it.1) == (source, event)).map(|&(.., core)| core)
    }

    /// Maps `source` if it is new, and returns how many events it has.
    fn add_device(&mut self, source: MsiSource, events: u16) -> Option<u16> {
        if let Some(&(_, events)) = self.devices.iter().find(|it| it.0 == source) {
            return Some(events);
        }
        let bits = u64::from(usize::from(events).max(2).next_power_of_two().ilog2());
        let fits = bits <= self.kind.read(Type::EVENT_BITS) + 1;
        if !fits || u64::from(source.0) >= self.device_limit || self.devices.is_full() {
            return None;
        }
        // Whole aligned blocks, so that the table shares no cache line with the heap around it.
        let entry = self.kind.read(Type::EVENT_ENTRY_SIZE) as usize + 1;
        let size = (entry << bits).next_multiple_of(EVENT_TABLE_ALIGN);
        let mut memory = Arena::default();
        memory.add(vec![0; size + EVENT_TABLE_ALIGN].leak());
        let table = memory.buffer(size, EVENT_TABLE_ALIGN).ok()?;
        clean(&table);
        self.run([command(MAPD, source), bits - 1, VALID | table.bus_address(), 0])?;
        self.devices.push((source, events)).ok().map(|()| events)
    }

    /// Queues a command and waits until the ITS has taken it.
    fn run(&mut self, words: [u64; 4]) -> Option<()> {
        let bytes = words.map(u64::to_le_bytes);
        let slot = &mut self.queue[self.tail..][..size_of_val(&bytes)];
        slot.copy_from_slice(bytes.as_flattened());
        clean(slot);
        self.tail = (self.tail + slot.len()) % QUEUE_SIZE;
        self.registers.write64(GITS_CWRITER, self.tail as u64);
        wait(|| self.registers.read64(GITS_CREADR) == self.tail as u64)
    }
}

fn command(code: u64, source: MsiSource) -> u64 {
    u64::from(source.0) << 32 | code
}

/// Gives the redistributors their tables. All LPIs are enabled from the start, so that the table
/// never changes and nothing needs to be invalidated.
///
/// # Safety
///
/// Nothing else uses the redistributors during the call.
unsafe fn enable_lpis(redistributors: &[Redistributor], arena: &mut Arena) -> Option<()> {
    let properties = table(arena, LPIS, LPI_ENABLED)?.bus_address()
        | (LpiTable::CACHE::Off + LpiTable::ID_BITS.val(LPI_BITS - 1)).value;
    for redistributor in redistributors {
        // SAFETY: the caller says so.
        let registers = unsafe { mmio(&redistributor.registers) };
        let control = registers.read32(GICR_CTLR);
        // Once firmware has enabled LPIs, its tables cannot be replaced.
        if control & ENABLE != 0 || !redistributor.kind.is_set(RedistributorType::PHYSICAL_LPIS) {
            return None;
        }
        let pending = table(arena, (1 << LPI_BITS) / 8, 0)?;
        registers.write64(GICR_PROPBASER, properties);
        registers.write64(GICR_PENDBASER, pending.bus_address() | LpiTable::CACHE::Off.value);
        registers.write32(GICR_CTLR, control | ENABLE);
    }
    Some(())
}

/// Gives the GITS_BASER at `offset` a flat table, and returns how many of `entries` it holds.
fn provide(registers: Mmio, offset: usize, entries: u64, arena: &mut Arena) -> Option<u64> {
    const MAX_PAGES: u64 = 256;
    // An ITS with a fixed page size ignores the request, and reads back its own.
    registers.write64(offset, Table::PAGE_SIZE::Large.value);
    let mut value = LocalRegisterCopy::new(registers.read64(offset));
    let page = 4096 << (2 * value.read(Table::PAGE_SIZE).min(2));
    let entry = value.read(Table::ENTRY_SIZE) + 1;
    let pages = (entries * entry).div_ceil(page).clamp(1, MAX_PAGES);
    let memory = table(arena, (pages * page) as usize, 0)?;
    value.modify(Table::VALID::SET + Table::CACHE::Off + Table::PAGES.val(pages - 1));
    registers.write64(offset, value.get() | memory.bus_address());
    Some(entries.min(pages * page / entry))
}

fn table(arena: &mut Arena, size: usize, fill: u8) -> Option<DmaBuf> {
    let mut table = arena.buffer(size, TABLE_ALIGN).ok()?;
    table.fill(fill);
    clean(&table);
    Some(table)
}

fn wait(done: impl Fn() -> bool) -> Option<()> {
    let waited = now.wait(TIMEOUT, || done().then_some(()));
    if waited.is_none() {
        defmt::warn!("the ITS does not answer");
    }
    waited
}
