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
mod event;
mod frame;
mod http;
mod intake;
mod layout;
mod link;
mod machine;
mod mail;
mod management;
mod memory;
mod merge;
mod port;
mod run;
mod shared;
mod stack;
mod steward;

pub use assemble::{Assembled, Attached, Parts, assemble};
pub use event::Event;
pub use layout::{Layout, MAX_CORES, MAX_DRIVES, drive_port};

pub use run::{Core, Unstarted};

use gimbal_wire::Crc32c;

/// What a core needs of the machine, apart from its devices.
pub trait Platform {
    /// Computes digests.
    type Crc: Crc32c;

    /// Ends a core's sleep, even one that is only about to begin. It may be the caller's own.
    fn wake(&self, core: usize);

    /// Tells the operator of something rare.
    fn report(&self, event: &Event);

    /// The bytes of the heap that are in use, if they are counted.
    fn heap_used(&self) -> Option<usize> {
        None
    }
}
