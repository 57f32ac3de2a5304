//! Which thread waits for a drive.
//!
//! A request is cheapest on the thread that read it from the kernel. But if all of those waited,
//! say in slow syncs, nothing else would be read. So the last few hand their work to a new thread.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use fuser::Request;

use crate::trace::CALLER;

/// The threads that read requests.
pub const THREADS: usize = 24;
/// How many of them may wait for a drive.
const INLINE: usize = THREADS - 4;
/// The most data that extra threads hold between them. Beyond it, requests wait in the kernel.
const EXTRA_BYTES: usize = 32 << 20;
/// What a thread counts as at least, so there are at most 1,024.
const THREAD_BYTES: usize = 32 << 10;

static WAITING_INLINE: AtomicUsize = AtomicUsize::new(0);
static EXTRA: AtomicUsize = AtomicUsize::new(0);

/// A part of something limited.
struct Share(&'static AtomicUsize, usize);

impl Share {
    fn take(used: &'static AtomicUsize, size: usize, limit: usize) -> Option<Self> {
        used.fetch_update(Relaxed, Relaxed, |n| Some(n + size).filter(|&n| n <= limit)).ok()?;
        Some(Self(used, size))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

/// Runs `work`, which may wait for a drive, on the request's `data`.
pub fn run(request: &Request, data: &[u8], work: impl FnOnce(&[u8]) + Send + 'static) {
    place(request, data, data.len(), work);
}

/// Runs `work`, which waits for a drive to send `len` bytes.
pub fn fetch(request: &Request, len: usize, work: impl FnOnce() + Send + 'static) {
    place(request, &[], len, |_| work());
}

fn place(request: &Request, data: &[u8], bytes: usize, work: impl FnOnce(&[u8]) + Send + 'static) {
    let caller = request.pid();
    let work = move |data: &[u8]| {
        CALLER.set(caller);
        work(data);
        CALLER.set(0);
    };
    if let Some(_share) = Share::take(&WAITING_INLINE, 1, INLINE) {
        return work(data);
    }
    let Some(share) = Share::take(&EXTRA, bytes.max(THREAD_BYTES), EXTRA_BYTES) else {
        return work(data);
    };
    let data = data.to_vec();
    // If there is no thread to be had, the work is dropped, and its reply with it says EIO.
    _ = thread::Builder::new().spawn(move || {
        work(&data);
        drop(share);
    });
}
