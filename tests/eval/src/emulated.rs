//! A drive as `gimbal-qemu --flash` presents it: slowed down, and behind QEMU's NBD client, which
//! queues in order of arrival whatever exceeds its 16 requests.

use std::collections::VecDeque;

use gimbal_base::Instant;
use gimbal_flash::{Command, Drive};

/// The launcher's default.
const SLOWDOWN: u64 = 100;
const REQUESTS: usize = 16;

/// A model behind QEMU.
pub struct Emulated {
    model: Box<dyn Drive>,
    waiting: VecDeque<Command>,
    /// Commands that have not ended, those waiting included.
    outstanding: usize,
}

fn to_model(time: Instant) -> Instant {
    Instant::from_nanos(time.nanos() / SLOWDOWN)
}

fn from_model(time: Instant) -> Instant {
    Instant::from_nanos(time.nanos().saturating_mul(SLOWDOWN))
}

impl Emulated {
    /// Wraps an idle drive.
    pub fn new(model: Box<dyn Drive>) -> Self {
        Self { model, waiting: VecDeque::new(), outstanding: 0 }
    }
}

impl Drive for Emulated {
    fn capacity(&self) -> u64 {
        self.model.capacity()
    }

    fn submit(&mut self, command: Command, now: Instant) {
        self.outstanding += 1;
        if self.outstanding > REQUESTS {
            self.waiting.push_back(command);
        } else {
            self.model.submit(command, to_model(now));
        }
    }

    fn advance(&mut self, limit: Instant) -> Option<(Instant, u32)> {
        let (ended, tag) = self.model.advance(to_model(limit))?;
        self.outstanding -= 1;
        if let Some(next) = self.waiting.pop_front() {
            self.model.submit(next, ended);
        }
        Some((from_model(ended), tag))
    }

    fn next_event(&self) -> Instant {
        from_model(self.model.next_event())
    }
}
