//! Finds the machine's parts in its tree, by the bindings that Linux documents.

use crate::tree::{Node, Tree};
use crate::{Board, Conduit, Error, Family, Gic, MemoryRun, Timers, pci, stingray, uefi};
use alloc::vec::Vec;
use core::ops::Range;

/// Each of a GIC's register frames.
const GIC_FRAME: u64 = 0x1_0000;

impl Tree<'_> {
    /// How to call firmware that has PSCI 0.2 or later, where function numbers are fixed.
    pub fn psci(&self) -> Option<Conduit> {
        let node = self.compatible("arm,psci-0.2").or_else(|| self.compatible("arm,psci-1.0"))?;
        match node.text("method")? {
            "hvc" => Some(Conduit::Hvc),
            "smc" => Some(Conduit::Smc),
            _ => None,
        }
    }

    /// Describes the machine.
    pub fn board(&self) -> Result<Board, Error> {
        let chosen = self.find("/chosen");
        let seeds = ["rng-seed", "kaslr-seed"].map(|name| chosen?.bytes(name));
        let uefi_memory = chosen.map_or(Ok(Vec::new()), uefi::memory_map)?;
        let memory = match &uefi_memory[..] {
            [] => self.memory()?,
            runs => runs.iter().filter_map(MemoryRun::usable).collect(),
        };
        if memory.is_empty() {
            return Err(Error::Missing("memory"));
        }
        let gic = self
            .compatible("arm,gic-v3")
            .ok_or(Error::Missing("GICv3 (QEMU needs -M virt,gic-version=3)"))?;
        let its = gic.children().find(|node| node.is("arm,gic-v3-its"));
        let (bridges, unused) = pci::bridges(self, its, &memory)?;
        Ok(Board {
            model: self.root().text("model").unwrap_or_default().into(),
            family: self.family(),
            initrd: chosen.map_or(Ok(None), initrd)?,
            memory,
            reserved: self.reserved()?,
            cpus: self.cpus()?,
            gic: interrupt_controller(gic, its)?,
            timers: self.timers(gic)?,
            entropy: seeds.into_iter().flatten().flatten().copied().collect(),
            command_line: chosen.and_then(|it| it.text("bootargs")).unwrap_or_default().into(),
            bridges,
            unused,
            rng200: self.rng200(),
            watchdog: self.watchdog(),
            uefi_memory,
            boot_count: chosen.and_then(uefi::boot_count),
        })
    }

    fn family(&self) -> Family {
        let known = [("linux,dummy-virt", Family::Virt), ("brcm,stingray", Family::Stingray)];
        known.iter().find(|(name, _)| self.root().is(name)).map_or(Family::Other, |it| it.1)
    }

    pub(crate) fn memory(&self) -> Result<Vec<Range<u64>>, Error> {
        let nodes = self.root().children().filter(|it| it.text("device_type") == Some("memory"));
        all_regions(nodes)
    }

    fn reserved(&self) -> Result<Vec<Range<u64>>, Error> {
        // A child without `reg` asks for a pool on behalf of a Linux driver, and reserves nothing.
        let mut ranges =
            all_regions(self.find("/reserved-memory").into_iter().flat_map(Node::children))?;
        let listed = self.fdt.memory_reservations();
        ranges.extend(listed.map(|it| it.address()..it.address().saturating_add(it.size())));
        if self.family() == Family::Stingray {
            ranges.extend(stingray::HOLES);
        }
        Ok(ranges)
    }

    fn cpus(&self) -> Result<Vec<u64>, Error> {
        let nodes = self.find("/cpus").into_iter().flat_map(Node::children);
        let mut cpus = Vec::new();
        for node in nodes.filter(|node| node.text("device_type") == Some("cpu")) {
            let affinity = node.number("reg")?.filter(|affinity| !cpus.contains(affinity));
            cpus.push(affinity.ok_or_else(|| node.invalid("reg"))?);
        }
        if cpus.is_empty() { Err(Error::Missing("CPU")) } else { Ok(cpus) }
    }

    fn timers(&self, gic: Node) -> Result<Timers, Error> {
        const PPI: u64 = 1;
        const FIRST_PPI: u32 = 16;
        let timer = self.compatible("arm,armv8-timer").ok_or(Error::Missing("generic timer"))?;
        // A fourth cell, where there is one, names a subset of the cores.
        let extra = gic.number("#interrupt-cells")?.unwrap_or(3).saturating_sub(3);
        // The order is secure, physical, virtual, hypervisor.
        match timer.rows("interrupts", [1, 1, 1, extra])?[..] {
            [_, [PPI, second @ 0..16, ..], [PPI, third @ 0..16, ..], ..] if second != third => {
                Ok(Timers {
                    physical_interrupt: FIRST_PPI + second as u32,
                    virtual_interrupt: FIRST_PPI + third as u32,
                })
            }
            _ => Err(timer.invalid("interrupts")),
        }
    }
}

/// The regions of all `nodes`, less the empty ones that stand for absent banks.
fn all_regions<'t>(nodes: impl Iterator<Item = Node<'t>>) -> Result<Vec<Range<u64>>, Error> {
    let mut ranges = Vec::new();
    for node in nodes {
        ranges.extend(node.regions()?.into_iter().filter(|range| !range.is_empty()));
    }
    Ok(ranges)
}

fn initrd(chosen: Node) -> Result<Option<Range<u64>>, Error> {
    const END: &str = "linux,initrd-end";
    match (chosen.number("linux,initrd-start")?, chosen.number(END)?) {
        (None, None) => Ok(None),
        (Some(start), Some(end)) if start <= end => Ok(Some(start..end)),
        _ => Err(chosen.invalid(END)),
    }
}

fn interrupt_controller(gic: Node, its: Option<Node>) -> Result<Gic, Error> {
    let count = gic.number("#redistributor-regions")?.unwrap_or(1);
    let redistributors: Vec<_> = gic.regions()?.into_iter().skip(1).take(count as usize).collect();
    if redistributors.is_empty() {
        return Err(gic.invalid("reg"));
    }
    Ok(Gic {
        distributor: gic.registers(GIC_FRAME)?,
        redistributors,
        its: its.map(|its| its.registers(GIC_FRAME)).transpose()?,
    })
}
