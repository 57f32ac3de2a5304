//! The defmt logger. A core encodes into a ring of its own and never waits for the UART; core 0
//! empties the rings from its loop. A frame that does not fit is dropped and counted.

#![allow(unsafe_code)]

use crate::cpu::{self, MAX_CORES};
use crate::{console, time};
use core::mem;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32};
use spin::mutex::SpinMutex;

/// The longest frame, encoded.
pub const MAX_FRAME: usize = 1024;
const RING_SIZE: usize = 8192;

/// The core that calls [`drain`].
const DRAINING_CORE: usize = 0;

/// An encoded frame, with the zero that ends it.
pub type Frame = heapless::Vec<u8, MAX_FRAME>;

/// The frame that a core is writing. Only that core takes the lock.
struct Draft {
    encoder: defmt::Encoder,
    frame: Frame,
    too_long: bool,
    /// Above one, a value is logging while it is being logged, and the inner frame is dropped.
    depth: u32,
}

static DRAFTS: [SpinMutex<Draft>; MAX_CORES] = [const {
    let encoder = defmt::Encoder::new();
    SpinMutex::new(Draft { encoder, frame: Frame::new(), too_long: false, depth: 0 })
}; MAX_CORES];

/// Whole frames. A lock is held for the copy of one frame at most.
static RINGS: [SpinMutex<heapless::Deque<u8, RING_SIZE>>; MAX_CORES] =
    [const { SpinMutex::new(heapless::Deque::new()) }; MAX_CORES];

/// Whether [`drain`] has anything to look at.
static WAITING: AtomicBool = AtomicBool::new(false);
static DROPPED: AtomicU32 = AtomicU32::new(0);

defmt::timestamp!("{=u64:us} core {=u8}", time::now().nanos() / 1000, cpu::current() as u8);

#[defmt::global_logger]
struct Logger;

// SAFETY: each core has a draft of its own, and nested frames are left out. No interrupt handler
// logs.
unsafe impl defmt::Logger for Logger {
    fn acquire() {
        let draft = &mut *DRAFTS[cpu::current()].lock();
        draft.depth += 1;
        if draft.depth == 1 {
            // All that this may write is a separator, which the framing on the wire makes needless.
            draft.encoder.start_frame(|_| ());
        }
    }

    unsafe fn write(bytes: &[u8]) {
        let Draft { encoder, frame, too_long, depth } = &mut *DRAFTS[cpu::current()].lock();
        if *depth == 1 {
            encoder.write(bytes, |encoded| *too_long |= frame.extend_from_slice(encoded).is_err());
        }
    }

    unsafe fn release() {
        let core = cpu::current();
        let Draft { encoder, frame, too_long, depth } = &mut *DRAFTS[core].lock();
        *depth -= 1;
        if *depth > 0 {
            DROPPED.fetch_add(1, Relaxed);
            return;
        }
        encoder.end_frame(|encoded| *too_long |= frame.extend_from_slice(encoded).is_err());
        let mut ring = RINGS[core].lock();
        if mem::take(too_long) || ring.len() + frame.len() > RING_SIZE {
            DROPPED.fetch_add(1, Relaxed);
        } else {
            ring.extend(frame.iter().copied());
        }
        drop(ring);
        frame.clear();
        WAITING.store(true, Release);
        if core != DRAINING_CORE {
            cpu::wake(DRAINING_CORE);
        }
    }

    unsafe fn flush() {}
}

/// The oldest frame of the first ring that has one. A ring in use is passed over: its core may
/// have failed, and otherwise announces the frame when it is done.
pub fn take_frame() -> Option<Frame> {
    RINGS.iter().find_map(|ring| {
        let mut ring = ring.try_lock()?;
        let len = ring.iter().position(|&byte| byte == 0)? + 1;
        Some((0..len).map_while(|_| ring.pop_front()).collect())
    })
}

/// Sends at most one frame, without waiting. Core 0 calls it in its loop, and sleeps only on `false`.
#[inline]
pub fn drain() -> bool {
    WAITING.load(Relaxed) && drain_waiting()
}

#[cold]
fn drain_waiting() -> bool {
    // Cleared before the rings are read, so that a frame added meanwhile sets it again.
    WAITING.swap(false, Acquire);
    if console::pump() {
        WAITING.store(true, Relaxed);
    } else if let dropped @ 1.. = DROPPED.swap(0, Relaxed) {
        defmt::warn!("{=u32} log messages were dropped", dropped);
    }
    WAITING.load(Relaxed)
}
