//! A drive as `gimbal-qemu --flash` presents it: slowed down, and behind QEMU's NBD client, which
//! queues in order of arrival whatever exceeds its 16 requests.

use std::collections::VecDeque;
use std::num::NonZeroU32;

use gimbal_base::Instant;
use gimbal_flash::{Command, Drive};

const REQUESTS: usize = 16;

/// A model behind QEMU.
pub struct Emulated {
    model: Box<dyn Drive>,
    slowdown: u64,
    waiting: VecDeque<Command>,
    /// Commands that have not ended, those waiting included.
    outstanding: usize,
}

impl Emulated {
    /// Wraps an idle drive.
    pub fn new(model: Box<dyn Drive>, slowdown: NonZeroU32) -> Self {
        Self { model, slowdown: slowdown.get().into(), waiting: VecDeque::new(), outstanding: 0 }
    }

    fn model_time(&self, time: Instant) -> Instant {
        Instant::from_nanos(time.nanos() / self.slowdown)
    }

    fn real_time(&self, time: Instant) -> Instant {
        Instant::from_nanos(time.nanos().saturating_mul(self.slowdown))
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
            self.model.submit(command, self.model_time(now));
        }
    }

    fn advance(&mut self, limit: Instant) -> Option<(Instant, u32)> {
        let (ended, tag) = self.model.advance(self.model_time(limit))?;
        self.outstanding -= 1;
        if let Some(next) = self.waiting.pop_front() {
            self.model.submit(next, ended);
        }
        Some((self.real_time(ended), tag))
    }

    fn next_event(&self) -> Instant {
        self.real_time(self.model.next_event())
    }
}
