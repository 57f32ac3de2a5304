//! The virtio entropy device (Virtio 1.2, section 5.4), read once at boot.

use super::Error;
use super::ring::WRITE;
use super::transport::{TIMEOUT, Transport};
use crate::clock::Clock;
use crate::dma::Arena;
use crate::mmio::Registers;
use crate::pci::{ConfigSpace, Function};
use crate::shared::Shared;

const SEED_BYTES: usize = 32;

/// Whether `function` is a virtio entropy device, transitional or modern.
pub fn is_rng<R>(function: &Function<R>) -> bool {
    function.vendor == 0x1af4 && matches!(function.device, 0x1005 | 0x1044)
}

/// Starts the device at `function`, waits up to five seconds for a seed, and leaves it without DMA.
/// The four pages that this takes from `arena` are not returned.
pub fn read_seed<R: Registers>(
    config: &mut impl ConfigSpace,
    function: &Function<R>,
    arena: &mut Arena,
    clock: &impl Clock,
) -> Result<[u8; SEED_BYTES], Error> {
    let mut transport = Transport::new(config, function, clock)?;
    function.start(config, &[]);
    let seed = collect(&mut transport, arena, clock).inspect_err(|_| transport.abandon());
    function.stop(config);
    seed
}

fn collect<R: Registers>(
    transport: &mut Transport<R>,
    arena: &mut Arena,
    clock: &impl Clock,
) -> Result<[u8; SEED_BYTES], Error> {
    transport.accept(0)?;
    let mut ring = transport.ring(0, None, arena)?;
    let mut memory = Shared::<u8>::new(arena, SEED_BYTES)?;
    transport.run();

    // The device may fill less than it is offered, so the rest is offered again.
    let (mut filled, mut is_lent) = (0, false);
    let poll = || {
        let wanted = (SEED_BYTES - filled) as u32;
        if !is_lent {
            ring.describe(0, memory.bus_address(filled), wanted, WRITE);
            ring.offer(0);
            ring.flush();
            is_lent = true;
        }
        let (id, len) = ring.take()?;
        if id != 0 || len > wanted {
            return Some(Err(Error::BadQueue(0)));
        }
        (filled, is_lent) = (filled + len as usize, false);
        (filled == SEED_BYTES).then_some(Ok(()))
    };
    clock.wait(TIMEOUT, poll).ok_or(Error::Timeout("making random bytes"))??;

    let seed = core::array::from_fn(|at| memory.read(at));
    (0..SEED_BYTES).for_each(|at| memory.write(at, 0));
    Ok(seed)
}
