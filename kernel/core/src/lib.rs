//! The network glue and the per-core loop, generic over NIC, drive and platform.
//!
//! [`assemble`] turns devices and memory into one [`Core`] for each processor that has work. Each
//! then runs on its own: [`Core::pass`] does a bounded amount of every stage, and [`Core::rest`]
//! says whether, and until when, the processor may sleep. Time is an argument, so the same code
//! runs in the image and in virtual time on a host.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod assemble;
mod checksum;
mod connection;
mod control;
mod frame;
mod layout;
mod link;
mod memory;
mod port;
mod run;
mod shared;
mod stack;

pub use assemble::{Assembled, Attached, Parts, assemble};
pub use layout::{Layout, MAX_CORES, MAX_DRIVES, drive_port};
pub use run::Core;

use core::net::Ipv4Addr;
use gimbal_target::Notice;
use gimbal_wire::{Crc32c, tcp::Violation};

/// What a core needs of the machine, apart from its devices.
pub trait Platform {
    /// Computes digests.
    type Crc: Crc32c;

    /// Ends another core's sleep, even one that is only about to begin.
    fn wake(&self, core: usize);

    /// Tells the operator of something rare.
    fn report(&self, event: Event);
}

/// Something rare that an operator would want to know.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "reporting must not allocate")]
pub enum Event {
    /// The box has an address, and serves on it.
    Online(Ipv4Addr),
    /// The DHCP lease is gone.
    Offline,
    /// The target on this TCP port has news.
    Target(u16, Notice),
    /// A host at this address broke the protocol, and lost its connection.
    Violation(Ipv4Addr, Violation),
    /// This TCP port has refused connections since the last such report, having no room.
    PortFull(u16),
}
