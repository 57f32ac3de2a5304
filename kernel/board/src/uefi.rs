//! What UEFI firmware knows, carried in the device tree.
//!
//! The EFI stub writes it under `/chosen` and enters the kernel as any other loader would. So the
//! kernel has one way to start, and a dump of the tree holds all that it was told.

use crate::tree::{ADDRESS_LIMIT, Node, Tree};
use crate::{Error, PAGE};
use alloc::{string::String, vec::Vec};
use core::ops::Range;
use dtoolkit::model::{DeviceTree, DeviceTreeNode, DeviceTreeProperty};

const MEMORY_MAP: &str = "gimbal,uefi-memory-map";
const BOOT_COUNT: &str = "gimbal,boot-count";

/// An entry of the UEFI memory map.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryRun {
    /// Its `EFI_MEMORY_TYPE`.
    pub kind: u32,
    /// Its physical address.
    pub start: u64,
    /// Its length in 4 KiB pages.
    pub pages: u64,
    /// Its `EFI_MEMORY_*` bits.
    pub attributes: u64,
}

impl MemoryRun {
    /// Its addresses, if it is cacheable RAM that is free once boot services have ended.
    pub(crate) fn usable(&self) -> Option<Range<u64>> {
        const LOADER_AND_BOOT_SERVICES: Range<u32> = 1..5;
        const CONVENTIONAL: u32 = 7;
        const WRITE_BACK: u64 = 1 << 3;
        const SPECIAL_PURPOSE: u64 = 1 << 18;
        const RUNTIME: u64 = 1 << 63;
        let free = LOADER_AND_BOOT_SERVICES.contains(&self.kind) || self.kind == CONVENTIONAL;
        let plain = self.attributes & (WRITE_BACK | SPECIAL_PURPOSE | RUNTIME) == WRITE_BACK;
        let end = self.start.checked_add(self.pages.checked_mul(PAGE)?)?;
        (free && plain && self.pages > 0 && end <= ADDRESS_LIMIT).then_some(self.start..end)
    }
}

/// The Stingray loader's count of boots that no system has confirmed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BootCount {
    /// `bcm_boot_count`.
    pub count: u32,
    /// `bcm_max_boot_count`. Past it, unless it is zero, the loader starts its recovery system.
    pub limit: u32,
}

/// What the stub has gathered from firmware.
#[derive(Clone, Debug, Default)]
pub struct Handover {
    /// The load options. If there are none, the tree's `bootargs` stand.
    pub command_line: String,
    /// Where the configuration is.
    pub initrd: Option<Range<u64>>,
    /// Random bytes, added to the tree's own.
    pub entropy: Vec<u8>,
    /// The memory map, which replaces the tree's memory nodes.
    pub memory: Vec<MemoryRun>,
    /// The boot counter, where firmware keeps one.
    pub boot_count: Option<BootCount>,
}

impl Tree<'_> {
    /// A new blob: this tree with `handover` written into it.
    pub fn amended(&self, handover: &Handover) -> Vec<u8> {
        let mut tree = DeviceTree::from_fdt(&self.fdt);
        let chosen = tree.root.remove_child("chosen");
        let mut chosen = chosen.unwrap_or_else(|| DeviceTreeNode::new_unchecked("chosen"));
        let mut set = |name: &str, value: Option<Vec<u8>>| match value {
            Some(value) => chosen.add_property(DeviceTreeProperty::new_unchecked(name, &value[..])),
            None => drop(chosen.remove_property(name)),
        };
        let numbers = |values: &[u64]| values.iter().flat_map(|it| it.to_be_bytes()).collect();

        let Handover { command_line, initrd, entropy, memory, boot_count } = handover;
        if !command_line.is_empty() {
            set("bootargs", Some([command_line.as_bytes(), b"\0"].concat()));
        }
        set("linux,initrd-start", initrd.as_ref().map(|range| numbers(&[range.start])));
        set("linux,initrd-end", initrd.as_ref().map(|range| numbers(&[range.end])));
        let seed = self.find("/chosen").and_then(|it| it.bytes("rng-seed")).unwrap_or_default();
        set("rng-seed", Some([seed, entropy].concat()));
        let rows = memory.iter().flat_map(|it| [it.kind.into(), it.start, it.pages, it.attributes]);
        set(MEMORY_MAP, Some(numbers(&rows.collect::<Vec<_>>())));
        set(BOOT_COUNT, boot_count.map(|it| numbers(&[it.count.into(), it.limit.into()])));
        tree.root.add_child(chosen);
        tree.to_dtb()
    }
}

pub(crate) fn memory_map(chosen: Node) -> Result<Vec<MemoryRun>, Error> {
    let run = |[kind, start, pages, attributes]: [u64; 4]| MemoryRun {
        kind: kind.try_into().unwrap_or(u32::MAX),
        start,
        pages,
        attributes,
    };
    Ok(chosen.rows(MEMORY_MAP, [2; 4])?.into_iter().map(run).collect())
}

pub(crate) fn boot_count(chosen: Node) -> Option<BootCount> {
    let &[count, limit] = chosen.rows(BOOT_COUNT, [2; 2]).ok()?.first()?;
    Some(BootCount { count: count as u32, limit: limit as u32 })
}
