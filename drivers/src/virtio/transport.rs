//! The modern PCI transport: where a device's registers are, and its steps from reset to running.

use super::Error;
use super::ring::Ring;
use crate::clock::Clock;
use crate::dma::Arena;
use crate::mmio::{Registers, barrier};
use crate::pci::{Capability, ConfigSpace, Function};
use gimbal_base::Span;

/// How long a reset or a control command may take.
pub(super) const TIMEOUT: Span = Span::from_secs(5);
const MAX_RING: u16 = 1024;
const NO_VECTOR: u16 = 0xffff;

const EVENT_INDEX: u64 = 1 << 29;
const VERSION_1: u64 = 1 << 32;
/// We always use bus addresses and a real device's barriers, which is all that these two ask.
const ACCESS_PLATFORM: u64 = 1 << 33;
const ORDER_PLATFORM: u64 = 1 << 36;

/// What a vendor capability points at.
mod block {
    pub const COMMON: u8 = 1;
    pub const NOTIFY: u8 = 2;
    pub const DEVICE: u8 = 4;
}

/// Offsets in the common block.
mod common {
    pub const DEVICE_FEATURE_SELECT: usize = 0;
    pub const DEVICE_FEATURE: usize = 4;
    pub const DRIVER_FEATURE_SELECT: usize = 8;
    pub const DRIVER_FEATURE: usize = 12;
    pub const STATUS: usize = 20;
    pub const QUEUE_SELECT: usize = 22;
    pub const QUEUE_SIZE: usize = 24;
    pub const QUEUE_VECTOR: usize = 26;
    pub const QUEUE_ENABLE: usize = 28;
    pub const QUEUE_NOTIFY_OFFSET: usize = 30;
    pub const QUEUE_ADDRESSES: [usize; 3] = [32, 40, 48];
    pub const LEN: usize = 56;
}

mod status {
    pub const ACKNOWLEDGE: u8 = 1;
    pub const DRIVER: u8 = 2;
    pub const DRIVER_OK: u8 = 4;
    pub const FEATURES_OK: u8 = 8;
    pub const FAILED: u8 = 128;
}

pub(super) struct Transport<R> {
    common: R,
    notify: R,
    notify_stride: usize,
    device: Option<R>,
    event_index: bool,
}

impl<R: Registers> Transport<R> {
    /// Finds the device's registers and resets it.
    pub fn new(
        config: &mut impl ConfigSpace,
        function: &Function<R>,
        clock: &impl Clock,
    ) -> Result<Self, Error> {
        // Of several blocks of a kind, the device prefers the first that we can reach.
        let mut find = |kind, least| {
            let mut vendors =
                function.capabilities.iter().filter(|found| found.id == Capability::VENDOR);
            vendors.find_map(|capability| {
                let [head, bar, offset, len, stride] = [0, 4, 8, 12, 16]
                    .map(|word| config.read(function.address, capability.offset + word) as usize);
                let suits = (head >> 24) as u8 == kind && len >= least;
                Some((function.registers(bar & 0xff, offset, len).filter(|_| suits)?, stride))
            })
        };
        let (common, _) = find(block::COMMON, common::LEN).ok_or(Error::Legacy)?;
        let (notify, notify_stride) = find(block::NOTIFY, 2).ok_or(Error::Legacy)?;
        let device = find(block::DEVICE, 0).map(|(device, _)| device);

        common.write8(common::STATUS, 0);
        let is_reset = || (common.read8(common::STATUS) == 0).then_some(());
        clock.wait(TIMEOUT, is_reset).ok_or(Error::Timeout("its reset"))?;
        let transport = Self { common, notify, notify_stride, device, event_index: false };
        transport.add_status(status::ACKNOWLEDGE);
        transport.add_status(status::DRIVER);
        Ok(transport)
    }

    /// The first `len` bytes of the device's own settings, if it has that many.
    pub fn settings(&self, len: usize) -> Option<R> {
        self.device.as_ref()?.window(0, len)
    }

    /// The features on offer.
    pub fn offered(&self) -> u64 {
        let half = |half| {
            self.common.write32(common::DEVICE_FEATURE_SELECT, half);
            u64::from(self.common.read32(common::DEVICE_FEATURE))
        };
        half(0) | half(1) << 32
    }

    /// Accepts these features of the device's type, and those of the transport that we know.
    pub fn accept(&mut self, features: u64) -> Result<(), Error> {
        let features = self.offered()
            & (features | VERSION_1 | EVENT_INDEX | ACCESS_PLATFORM | ORDER_PLATFORM);
        if features & VERSION_1 == 0 {
            return Err(Error::Legacy);
        }
        for half in 0..2 {
            self.common.write32(common::DRIVER_FEATURE_SELECT, half);
            self.common.write32(common::DRIVER_FEATURE, (features >> (32 * half)) as u32);
        }
        self.event_index = features & EVENT_INDEX != 0;
        self.add_status(status::FEATURES_OK);
        match self.common.read8(common::STATUS) & status::FEATURES_OK {
            0 => Err(Error::Refused("our choice of features")),
            _ => Ok(()),
        }
    }

    /// Sets up one queue, with at least two entries.
    pub fn ring(
        &self,
        queue: u16,
        vector: Option<u16>,
        arena: &mut Arena,
    ) -> Result<Ring<R>, Error> {
        self.common.write16(common::QUEUE_SELECT, queue);
        let size = self.common.read16(common::QUEUE_SIZE).min(MAX_RING);
        let at = usize::from(self.common.read16(common::QUEUE_NOTIFY_OFFSET)) * self.notify_stride;
        let doorbell = self.notify.window(at, 2).filter(|_| at.is_multiple_of(2) && size >= 2);
        let doorbell = doorbell.ok_or(Error::BadQueue(queue))?;
        let size = 1 << size.ilog2();
        let ring = Ring::new(arena, queue, size, doorbell, self.event_index)?;

        self.common.write16(common::QUEUE_SIZE, size);
        self.common.write16(common::QUEUE_VECTOR, vector.unwrap_or(NO_VECTOR));
        if vector.is_some_and(|vector| self.common.read16(common::QUEUE_VECTOR) != vector) {
            return Err(Error::Refused("an interrupt vector"));
        }
        for (offset, address) in common::QUEUE_ADDRESSES.into_iter().zip(ring.addresses()) {
            self.common.write_halves(offset, address);
        }
        barrier::stores();
        self.common.write16(common::QUEUE_ENABLE, 1);
        Ok(ring)
    }

    /// Lets the device use its queues.
    pub fn run(&self) {
        self.add_status(status::DRIVER_OK);
    }

    /// Tells the device that we have given up on it.
    pub fn abandon(&self) {
        self.add_status(status::FAILED);
    }

    fn add_status(&self, bit: u8) {
        self.common.write8(common::STATUS, self.common.read8(common::STATUS) | bit);
    }
}
