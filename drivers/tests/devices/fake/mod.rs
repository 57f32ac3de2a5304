//! Fake devices, and the machine that they sit in.

pub mod bnxt;
pub mod fabric;
pub mod iproc;
pub mod memory;
pub mod nvme;
pub mod packet;
pub mod virtio;

use gimbal_base::Instant;
use gimbal_drivers::clock::Clock;
use gimbal_drivers::pci::MsiMessage;
use std::cell::Cell;

/// A clock that gains a millisecond at each look, so that timeouts take no real time.
pub fn clock() -> impl Clock {
    let millis = Cell::new(0);
    move || Instant::from_nanos(millis.replace(millis.get() + 1) * 1_000_000)
}

pub fn message(data: u32) -> MsiMessage {
    MsiMessage { address: 0x1_0809_0040, data }
}
