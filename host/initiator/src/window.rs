//! The credit window.
//!
//! A credit is the number of commands that a tenant may have at a drive, over all its queues and
//! controllers. Each completion replaces it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The window that a command counts against.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Ordinary,
    /// See [`Options::express`](crate::Options::express).
    Express,
}

/// One controller's part in its tenant's window.
#[derive(Default)]
pub struct Window {
    /// The latest credit. Zero is none.
    pub credit: u16,
    own: u32,
    express: u32,
    tenant: Arc<AtomicU32>,
}

impl Window {
    /// One command is always allowed, since only our own completions wake us to look again.
    pub fn is_open(&self, class: Class, fixed: u16) -> bool {
        let size = if self.credit == 0 { fixed.max(1) } else { self.credit }.into();
        match class {
            Class::Ordinary => self.own == 0 || self.tenant.load(Relaxed) < size,
            // A credit is priced by the tenant's last IO, and after a large write may be only 2.
            Class::Express => self.express < size.max(fixed.into()),
        }
    }

    pub fn in_flight(&self) -> u32 {
        self.own + self.express
    }

    pub fn take(&mut self, class: Class) {
        if class == Class::Express {
            self.express += 1;
        } else {
            self.own += 1;
            self.tenant.fetch_add(1, Relaxed);
        }
    }

    pub fn release(&mut self, class: Class) {
        if class == Class::Express {
            self.express -= 1;
        } else {
            self.own -= 1;
            self.tenant.fetch_sub(1, Relaxed);
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_low_credit_binds_only_ordinary_commands() {
        for (credit, sizes) in [(0, [8, 8]), (2, [2, 8]), (20, [20, 20])] {
            let mut window = Window::default();
            window.credit = credit;
            let fill = |class| {
                let take = || window.is_open(class, 8).then(|| window.take(class));
                std::iter::from_fn(take).count()
            };
            assert_eq!([Class::Ordinary, Class::Express].map(fill), sizes);
        }
    }
}
