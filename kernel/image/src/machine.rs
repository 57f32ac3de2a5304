//! What the boot code hands to the target.

#![allow(unsafe_code)]

use crate::boot::mmio;
use crate::cpu::{Cores, Cpu};
use crate::gic::{Its, MsiMessage};
use alloc::vec::Vec;
use core::ops::Range;
use gimbal_board::{Board, Bridge, Family, SocWord};
use gimbal_drivers::dma::Arena;
use gimbal_drivers::mmio::{Mmio, Registers};

/// A booted machine, with only its first core running.
pub struct Machine {
    /// What it consists of.
    pub board: Board,
    /// The loader's initrd, or else the built-in configuration, if there is either.
    pub config: Option<&'static [u8]>,
    /// Differs from boot to boot. It is too short for keys.
    pub seed: u64,
    /// Secret random bytes from the loader and the board's generator. Empty if neither has any.
    pub entropy: Vec<u8>,
    /// All free RAM.
    pub arena: Arena,
    /// The boot core, which is core 0.
    pub cpu: Cpu,
    /// The other cores.
    pub cores: Cores,
    /// The way to PCIe devices.
    pub devices: Devices,
    /// The registers of the watchdog, which is stopped.
    pub watchdog: Option<Mmio>,
}

impl Machine {
    /// Reads a register of a Stingray. Gives `None` on any other machine.
    pub fn soc_word(&self, word: SocWord) -> Option<u32> {
        // SAFETY: on a Stingray the word is mapped, and reading it changes nothing.
        (self.board.family == Family::Stingray).then(|| unsafe { mmio(&word.range()) }.read32(0))
    }
}

/// Registers and interrupts behind the host bridges, which are numbered as in [`Board::bridges`].
pub struct Devices {
    bridges: Vec<Bridge>,
    its: Option<Its>,
}

impl Devices {
    /// # Safety
    ///
    /// The bridges' registers and windows are mapped as device memory.
    pub unsafe fn new(bridges: Vec<Bridge>, its: Option<Its>) -> Self {
        Self { bridges, its }
    }

    /// The CPU addresses in `range`, if they lie in the bridge's registers or in one of its windows.
    pub fn registers(&self, bridge: usize, range: Range<u64>) -> Option<Mmio> {
        // SAFETY: the range belongs to the bridge.
        self.bridges.get(bridge)?.decodes(&range).then(|| unsafe { mmio(&range) })
    }

    /// The address of every message that [`Self::msi`] gives.
    pub fn msi_address(&self) -> Option<u64> {
        self.its.as_ref().map(Its::doorbell)
    }

    /// The message by which the function at `requester` wakes `core`.
    ///
    /// The first call for a function fixes how many `events` it has, and the first for an `event`
    /// fixes its core. `None` means that there is no such interrupt, and the core must poll.
    pub fn msi(
        &mut self,
        bridge: usize,
        requester: u16,
        events: u16,
        event: u16,
        core: usize,
    ) -> Option<MsiMessage> {
        let source = self.bridges.get(bridge)?.msi_source(requester)?;
        self.its.as_mut()?.route(source, events, event, core)
    }

    /// Acts as if the function had sent the message that [`Self::msi`] gave for `event`.
    pub fn raise(&mut self, bridge: usize, requester: u16, event: u16) -> Option<()> {
        let source = self.bridges.get(bridge)?.msi_source(requester)?;
        self.its.as_mut()?.raise(source, event)
    }
}
