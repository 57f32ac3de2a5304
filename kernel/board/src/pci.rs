//! PCIe host bridges.

use crate::Error;
use crate::tree::{Node, Tree};
use alloc::vec::Vec;
use core::ops::{Range, RangeInclusive};

/// A PCIe host bridge.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bridge {
    /// How its configuration space is reached.
    pub kind: BridgeKind,
    /// Its registers. For ECAM they are the configuration space, starting at the first bus.
    pub registers: Range<u64>,
    /// The bus numbers that it decodes.
    pub buses: RangeInclusive<u8>,
    /// Where BARs may go.
    pub windows: Vec<Window>,
    /// The RAM that functions reach, from `dma-ranges`. Empty if the tree does not say.
    pub inbound: Vec<Window>,
    /// The requesters whose MSIs reach the board's ITS.
    pub msi_map: Vec<MsiRange>,
    /// The bits of a requester id that `msi_map` looks at.
    pub msi_mask: u16,
}

/// How a bridge's configuration space is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BridgeKind {
    /// Mapped into memory, as the PCIe specification lays out.
    Ecam,
    /// A Broadcom iProc external root port.
    IprocPaxb,
    /// The Broadcom iProc bridge to the on-chip NIC.
    IprocPaxc,
}

/// CPU addresses that a bridge forwards to its bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The address space on the bus.
    pub kind: WindowKind,
    /// Whether it is meant for prefetchable BARs.
    pub prefetchable: bool,
    /// Its start as BARs hold it.
    pub bus: u64,
    /// Its start as the CPU sees it.
    pub cpu: u64,
    /// Its length in bytes.
    pub size: u64,
}

/// A PCI address space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowKind {
    /// IO ports.
    Io,
    /// Memory with 32-bit addresses.
    Memory32,
    /// Memory with 64-bit addresses.
    Memory64,
}

/// A run of requester ids, and the run of ITS device ids that they become.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MsiRange {
    /// The first requester id.
    pub requester: u64,
    /// The device ids, in the order of the requesters.
    pub devices: Range<u64>,
}

/// The id by which the ITS knows a PCI function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MsiSource(pub u32);

impl Bridge {
    /// How the ITS knows the function at `requester` (bus, device and function), if it does.
    pub fn msi_source(&self, requester: u16) -> Option<MsiSource> {
        self.msi_map.iter().find_map(|range| {
            let offset = u64::from(requester & self.msi_mask).checked_sub(range.requester)?;
            range.devices.clone().nth(offset as usize)?.try_into().ok().map(MsiSource)
        })
    }

    /// The CPU addresses of its windows and its registers.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        let windows = self.windows.iter().map(|window| window.cpu..window.cpu + window.size);
        windows.chain([self.registers.clone()])
    }

    /// Whether `range` lies within one of [`Self::ranges`].
    pub fn decodes(&self, range: &Range<u64>) -> bool {
        self.ranges().any(|outer| crate::memory::contains(&outer, range))
    }
}

/// The usable bridges, and what is wrong with the others. A bad one costs only its own devices.
pub(crate) fn bridges(
    tree: &Tree,
    its: Option<Node>,
    memory: &[Range<u64>],
) -> Result<(Vec<Bridge>, Vec<Error>), Error> {
    const KINDS: [(&str, BridgeKind); 3] = [
        ("pci-host-ecam-generic", BridgeKind::Ecam),
        ("brcm,iproc-pcie-paxb-v2", BridgeKind::IprocPaxb),
        ("brcm,iproc-pcie-paxc-v2", BridgeKind::IprocPaxc),
    ];
    let its = its.map_or(Ok(None), |its| its.number("phandle"))?;
    let in_ram = |range: &Range<u64>| memory.iter().any(|bank| crate::overlap(bank, range));
    let (mut usable, mut unused) = (Vec::new(), Vec::new());
    for node in tree.nodes() {
        let Some(&(_, kind)) = KINDS.iter().find(|(name, _)| node.is(name)) else { continue };
        match bridge(node, kind, its) {
            Ok(bridge) if in_ram(&bridge.registers) => unused.push(node.invalid("reg")),
            Ok(bridge) if bridge.ranges().any(|range| in_ram(&range)) => {
                unused.push(node.invalid("ranges"))
            }
            Ok(bridge) => usable.push(bridge),
            Err(error) => unused.push(error),
        }
    }
    Ok((usable, unused))
}

fn bridge(node: Node, kind: BridgeKind, its: Option<u64>) -> Result<Bridge, Error> {
    const ECAM_BUS: u64 = 1 << 20;
    let (first, mut last) = match node.rows("bus-range", [1, 1])?[..] {
        [] => (0, 255),
        [[first, last]] if first <= last && last <= 255 => (first, last),
        _ => return Err(node.invalid("bus-range")),
    };
    let registers = node.registers(if kind == BridgeKind::Ecam { ECAM_BUS } else { 1 })?;
    if kind == BridgeKind::Ecam {
        last = last.min(first + (registers.end - registers.start) / ECAM_BUS - 1);
    }
    let msi_map = node
        .rows("msi-map", [1; 4])?
        .into_iter()
        .filter(|&[_, controller, ..]| Some(controller) == its)
        .map(|[requester, _, first, count]| MsiRange { requester, devices: first..first + count });
    Ok(Bridge {
        kind,
        registers,
        buses: first as u8..=last as u8,
        windows: windows(node, "ranges")?,
        // An ECAM bridge's are firmware's business.
        inbound: if kind == BridgeKind::Ecam { Vec::new() } else { windows(node, "dma-ranges")? },
        msi_map: msi_map.collect(),
        msi_mask: node.number("msi-map-mask")?.map_or(u16::MAX, |mask| mask as u16),
    })
}

fn windows(node: Node, property: &'static str) -> Result<Vec<Window>, Error> {
    let parent = node.parent().ok_or_else(|| node.invalid(property))?;
    // A PCI address is a cell of flags and two of address.
    let rows = node.rows(property, [1, 2, parent.cells()?[0], node.cells()?[1]])?;
    let window = |[flags, bus, address, size]: [u64; 4]| {
        let kind = match flags >> 24 & 3 {
            _ if bus.checked_add(size).is_none() => return Err(node.invalid(property)),
            1 => WindowKind::Io,
            2 => WindowKind::Memory32,
            3 => WindowKind::Memory64,
            _ => return Err(node.invalid(property)),
        };
        let cpu = node.translate(property, address, size)?.start;
        Ok(Window { kind, prefetchable: flags & 1 << 30 != 0, bus, cpu, size })
    };
    rows.into_iter().map(window).collect()
}
