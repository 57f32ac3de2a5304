//! Keeps glibc from clearing the request buffers of `fuser`.
//!
//! Each thread has one of 16 MiB and uses at most 1 MiB of it. Mapped afresh, the rest costs
//! nothing. But once such a block has been freed, as the handshake's is, glibc takes the next from
//! its heaps, and may write zeros to all of it.

#![allow(unsafe_code)]

/// Larger blocks are always mapped afresh. Smaller ones, such as a blob, are used again.
const MAPPED_BYTES: i32 = 4 << 20;

/// Call it before any thread is started.
pub fn configure() {
    // Fixing the first also stops the second from growing by itself.
    let limits = [(libc::M_MMAP_THRESHOLD, 1), (libc::M_TRIM_THRESHOLD, 2)];
    for (limit, times) in limits {
        // SAFETY: it takes no pointer, and changes only where later blocks are placed.
        unsafe { libc::mallopt(limit, times * MAPPED_BYTES) };
    }
}
