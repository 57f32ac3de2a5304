//! What the machine says about itself: a flattened device tree in, a [`Board`] out.
//!
//! Every address here is a CPU address, translated through the `ranges` of the node's parents.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod clock;
mod discover;
mod memory;
mod pci;
mod peripherals;
mod stingray;
mod tree;
mod uefi;

use alloc::{string::String, vec::Vec};
use core::ops::Range;

pub use clock::Clock;
pub use memory::{PAGE, overlap};
pub use pci::{Bridge, BridgeKind, MsiRange, MsiSource, Window, WindowKind};
pub use peripherals::{Console, UartKind, Watchdog};
pub use stingray::SocWord;
pub use tree::Tree;
pub use uefi::{BootCount, Handover, MemoryRun};

/// The parts of a machine that the kernel uses. Disabled nodes are left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Board {
    /// The name that the machine gives itself, or empty.
    pub model: String,
    /// What kind of machine it is.
    pub family: Family,
    /// The banks of RAM. After UEFI, only what its memory map leaves free.
    pub memory: Vec<Range<u64>>,
    /// RAM that belongs to firmware or the loader.
    pub reserved: Vec<Range<u64>>,
    /// The affinity fields of each core's MPIDR, without repeats.
    pub cpus: Vec<u64>,
    /// The interrupt controller.
    pub gic: Gic,
    /// Each core's timers.
    pub timers: Timers,
    /// The file that the loader placed in RAM. It may be empty.
    pub initrd: Option<Range<u64>>,
    /// The loader's `rng-seed` and `kaslr-seed`, joined. It may be empty.
    pub entropy: Vec<u8>,
    /// The kernel command line.
    pub command_line: String,
    /// The PCIe host bridges.
    pub bridges: Vec<Bridge>,
    /// What is wrong with each bridge that is left out.
    pub unused: Vec<Error>,
    /// The registers of a Broadcom RNG200.
    pub rng200: Option<Range<u64>>,
    /// The watchdog.
    pub watchdog: Option<Watchdog>,
    /// UEFI's memory map, or empty after another loader.
    pub uefi_memory: Vec<MemoryRun>,
    /// The loader's boot counter.
    pub boot_count: Option<BootCount>,
}

impl Board {
    /// Whether `word` is on the command line.
    pub fn is_asked(&self, word: &str) -> bool {
        self.command_line.split_ascii_whitespace().any(|it| it == word)
    }
}

/// The register blocks of a GICv3.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gic {
    /// The distributor.
    pub distributor: Range<u64>,
    /// Runs of redistributors.
    pub redistributors: Vec<Range<u64>>,
    /// The first interrupt translation service, which turns MSIs into LPIs.
    pub its: Option<Range<u64>>,
}

/// The INTIDs of the generic timers, which are PPIs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timers {
    /// That of the non-secure physical timer.
    pub physical_interrupt: u32,
    /// That of the virtual timer.
    pub virtual_interrupt: u32,
}

/// The instruction that calls PSCI firmware.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conduit {
    /// A hypervisor call.
    Hvc,
    /// A secure monitor call.
    Smc,
}

/// The machines that the kernel knows more about than their trees say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// QEMU's `virt`.
    Virt,
    /// A Broadcom Stingray, which has the registers of [`SocWord`].
    Stingray,
    /// Any other.
    Other,
}

/// Why a device tree does not describe a usable machine.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The blob is not a flattened device tree.
    #[error("the device tree is malformed: {0}")]
    Malformed(#[from] dtoolkit::error::FdtParseError),
    /// Nodes nest further than those of any real machine.
    #[error("the device tree nests too deeply")]
    TooDeep,
    /// A property is absent, has the wrong length or holds an impossible value.
    #[error("device tree node `{node}` has no valid `{property}`")]
    Property {
        /// The name of the node.
        node: String,
        /// The name of the property.
        property: &'static str,
    },
    /// The kernel cannot run without this part.
    #[error("the device tree lists no {0}")]
    Missing(&'static str),
}
