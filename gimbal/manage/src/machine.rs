//! What the manager needs from the machine that it runs on.

use alloc::{string::String, sync::Arc, vec::Vec};
use gimbal_base::Instant;
use gimbal_roster::{DriveStats, Roster};
use gimbal_wire::{Nqn, Status};

/// The drives, cores and clock. Offsets and lengths are bytes of a drive's first namespace, in
/// multiples of 4 KiB and at most [`DriveFacts::max_transfer`]; the label guard does not apply.
/// Several calls may be under way at once, and each is polled to its end.
#[expect(async_fn_in_trait, reason = "one core polls these futures")]
pub trait Machine {
    /// Reads exactly `len` bytes.
    async fn read(&self, drive: usize, offset: u64, len: u32) -> Result<Vec<u8>, Status>;

    /// Writes, perhaps only to the drive's volatile cache.
    async fn write(&self, drive: usize, offset: u64, data: Vec<u8>) -> Result<(), Status>;

    /// Really zeroes up to [`DriveFacts::max_zero`] bytes, scheduled like a tenant's IO.
    async fn zero(&self, drive: usize, offset: u64, len: u32) -> Result<(), Status>;

    /// Makes finished writes durable.
    async fn flush(&self, drive: usize) -> Result<(), Status>;

    /// The drive's SMART log page.
    async fn smart(&self, drive: usize) -> Result<Vec<u8>, Status>;

    /// The drive's counters.
    async fn stats(&self, drive: usize) -> DriveStats;

    /// What is left in the cores' pools, if the machine has any.
    async fn pools(&self) -> Vec<Pool> {
        Vec::new()
    }

    /// The bytes of the heap that are in use, if the machine counts them.
    fn heap_used(&self) -> Option<usize> {
        None
    }

    /// Returns once every core obeys the roster, and no command admitted under older rules is still
    /// in a drive. Hosts that lose admission are disconnected; the others get change events.
    async fn publish(&self, roster: Arc<Roster>);

    /// Fills `bytes` with randomness fit for secrets.
    fn random(&self, bytes: &mut [u8]) -> Result<(), NoEntropy>;

    /// The time since the machine started.
    fn now(&self) -> Instant;

    /// Lets other work run. The steps between calls are a few microseconds each, so it may return
    /// at once while a time slice lasts; but a request that waits for another calls it in a loop.
    async fn pause(&self);
}

/// One of a core's pools, which are sized at start-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool {
    /// The core.
    pub core: usize,
    /// What it holds.
    pub name: &'static str,
    /// How many of those are free.
    pub free: usize,
}

/// The machine has no source of entropy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the machine has no source of entropy; give it virtio-rng, or a loader that passes a seed")]
pub struct NoEntropy;

/// What never changes about a drive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DriveFacts {
    /// Its number.
    pub number: usize,
    /// Its TCP port.
    pub port: u16,
    /// Its serial number, safe to print.
    pub serial: String,
    /// Its model, safe to print.
    pub model: String,
    /// Its subsystem's name.
    pub nqn: Nqn,
    /// The size of its first namespace.
    pub bytes: u64,
    /// The block size of that namespace.
    pub block_size: u32,
    /// The longest transfer: a multiple of 4 KiB.
    pub max_transfer: u32,
    /// The longest range to [zero](Machine::zero) at once: a multiple of 4 KiB.
    pub max_zero: u32,
    /// How many namespaces it has.
    pub namespaces: usize,
}

/// One drive of a machine, as its label sees it.
pub(crate) struct Attached<'a, M> {
    pub machine: &'a M,
    pub facts: &'a DriveFacts,
}

impl<M: Machine> gimbal_label::Disk for Attached<'_, M> {
    fn bytes(&self) -> u64 {
        self.facts.bytes
    }

    fn max_transfer(&self) -> u32 {
        self.facts.max_transfer
    }

    async fn read(&self, offset: u64, len: u32) -> Result<Vec<u8>, Status> {
        self.machine.read(self.facts.number, offset, len).await
    }

    async fn write(&self, offset: u64, data: Vec<u8>) -> Result<(), Status> {
        self.machine.write(self.facts.number, offset, data).await
    }

    async fn flush(&self) -> Result<(), Status> {
        self.machine.flush(self.facts.number).await
    }

    async fn pause(&self) {
        self.machine.pause().await;
    }
}
