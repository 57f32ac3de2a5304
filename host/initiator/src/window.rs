//! The credit window.
//!
//! A credit is the number of commands that a tenant may have at a drive, over all its queues and
//! controllers. Each completion replaces it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// One controller's part in its tenant's window.
#[derive(Default)]
pub struct Window {
    /// The latest credit. Zero is none.
    pub credit: u16,
    own: u32,
    tenant: Arc<AtomicU32>,
}

impl Window {
    /// One command is always allowed, since only our own completions wake us to look again.
    pub fn is_open(&self, fixed: u16) -> bool {
        let size = if self.credit == 0 { fixed } else { self.credit };
        self.own == 0 || self.tenant.load(Relaxed) < size.into()
    }

    pub fn in_flight(&self) -> u32 {
        self.own
    }

    pub fn take(&mut self) {
        self.own += 1;
        self.tenant.fetch_add(1, Relaxed);
    }

    pub fn release(&mut self) {
        self.own -= 1;
        self.tenant.fetch_sub(1, Relaxed);
    }

    pub fn join(&mut self, other: &Self) {
        other.tenant.fetch_add(self.own, Relaxed);
        *self = Self { tenant: other.tenant.clone(), ..*self };
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.tenant.fetch_sub(self.own, Relaxed);
    }
}
