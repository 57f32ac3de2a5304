//! Time, for the waits of bring-up.

use core::future::poll_fn;
use core::task::Poll;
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
            if let Poll::Ready(value) = attempt(self.now() >= deadline, &mut poll) {
                return value;
            }
            core::hint::spin_loop();
        }
    }

    /// Like [`Self::wait`], for a task that is polled in turn with others and needs no waker.
    fn until<T>(
        &self,
        limit: Span,
        mut poll: impl FnMut() -> Option<T>,
    ) -> impl Future<Output = Option<T>> {
        let deadline = self.now() + limit;
        poll_fn(move |_| attempt(self.now() >= deadline, &mut poll))
    }

    /// Spins until `span` has passed.
    fn pause(&self, span: Span) {
        self.wait(span, || None::<()>);
    }
}

fn attempt<T>(is_last: bool, poll: impl FnOnce() -> Option<T>) -> Poll<Option<T>> {
    let value = poll();
    if value.is_some() || is_last { Poll::Ready(value) } else { Poll::Pending }
}

impl<F: Fn() -> Instant> Clock for F {
    fn now(&self) -> Instant {
        self()
    }
}
