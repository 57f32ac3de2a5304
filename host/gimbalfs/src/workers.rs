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
/// The most extra threads. Beyond them, requests wait in the kernel.
const MAX_EXTRA: usize = 1024;

static WAITING_INLINE: AtomicUsize = AtomicUsize::new(0);
static EXTRA: AtomicUsize = AtomicUsize::new(0);

/// One of a limited number.
struct Place(&'static AtomicUsize);

impl Place {
    fn take(count: &'static AtomicUsize, limit: usize) -> Option<Self> {
        count.fetch_update(Relaxed, Relaxed, |n| (n < limit).then_some(n + 1)).ok()?;
        Some(Self(count))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// Runs `work`, which may wait for a drive, on the request's `data`.
pub fn run(request: &Request, data: &[u8], work: impl FnOnce(&[u8]) + Send + 'static) {
    let caller = request.pid();
    let work = move |data: &[u8]| {
        CALLER.set(caller);
        work(data);
        CALLER.set(0);
    };
    if let Some(_place) = Place::take(&WAITING_INLINE, INLINE) {
        return work(data);
    }
    let Some(place) = Place::take(&EXTRA, MAX_EXTRA) else { return work(data) };
    let data = data.to_vec();
    // If there is no thread to be had, the work is dropped, and its reply with it says EIO.
    _ = thread::Builder::new().spawn(move || {
        work(&data);
        drop(place);
    });
}
