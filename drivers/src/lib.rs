//! PCIe, NVMe, NIC, GIC and UART drivers.
//!
//! The per-core loop sees devices only through [`nic::NicQueue`] and [`drive::DriveQueue`]. Both
//! move buffers: a [`dma::DmaBuf`] given to a device comes back with its completion.

#![no_std]

extern crate alloc;

pub mod bnxt;
pub mod clock;
pub mod dma;
pub mod drive;
pub mod gic;
pub mod iproc;
pub mod mmio;
pub mod nic;
pub mod nvme;
pub mod pci;
pub mod rng200;
mod shared;
pub mod sp805;
pub mod steering;
pub mod uart;
pub mod virtio;
