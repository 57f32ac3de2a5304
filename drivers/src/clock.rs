//! Time, for the waits of bring-up.

use gimbal_base::{Instant, Span};

/// A source of the current time.
pub trait Clock {
    /// The current time. It never goes back.
    fn now(&self) -> Instant;

    /// Spins until `poll` yields a value or `limit` has passed. The last poll comes after the
    /// deadline, so a core that was held up does not blame the device.
    fn wait<T>(&self, limit: Span, mut poll: impl FnMut() -> Option<T>) -> Option<T> {
        let deadline = self.now() + limit;
        loop {
            let late = self.now() >= deadline;
            let value = poll();
            if value.is_some() || late {
                return value;
            }
            core::hint::spin_loop();
        }
    }

    /// Spins until `span` has passed.
    fn pause(&self, span: Span) {
        self.wait(span, || None::<()>);
    }
}

impl<F: Fn() -> Instant> Clock for F {
    fn now(&self) -> Instant {
        self()
    }
}
