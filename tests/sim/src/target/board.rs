//! The platform: interrupts, digests and the console.

use crate::{Seen, stage::Stage};
use gimbal_kernel::{Event, Platform};
use gimbal_target::{Ending, Notice};
use gimbal_wire::Crc32c;
use std::{cell::Cell, rc::Rc};

pub(crate) struct Crc;

impl Crc32c for Crc {
    fn update(state: u32, bytes: &[u8]) -> u32 {
        !crc32c::crc32c_append(!state, bytes)
    }
}

/// The lines between the cores and their devices.
#[derive(Default)]
pub(crate) struct Bus {
    /// The cores that have an interrupt pending, a bit each.
    pending: Cell<u8>,
    /// Counts frames and commands that cores have taken from devices or given to them.
    pub traffic: Cell<u64>,
}

impl Bus {
    pub fn interrupt(&self, core: usize) {
        self.pending.update(|cores| cores | 1 << core);
    }

    pub fn is_pending(&self, core: usize) -> bool {
        self.pending.get() >> core & 1 != 0
    }

    pub fn acknowledge(&self, core: usize) {
        self.pending.update(|cores| cores & !(1 << core));
    }

    /// Counts an item of traffic, if there is one.
    pub fn carry<T>(&self, item: Option<T>) -> Option<T> {
        item.inspect(|_| self.traffic.update(|count| count + 1))
    }
}

#[derive(Clone)]
pub(super) struct Board {
    pub stage: Rc<Stage>,
    pub bus: Rc<Bus>,
}

impl Platform for Board {
    type Crc = Crc;

    fn wake(&self, core: usize) {
        self.bus.interrupt(core);
    }

    fn report(&self, event: &Event) {
        trace!(self.stage, "target: {event}");
        match event {
            Event::PortFull(_) => self.stage.count(Seen::PortFull),
            Event::Target(_, Notice::Left(_, Ending::KeepAlive)) => {
                self.stage.count(Seen::KeepAliveExpired)
            }
            _ => {}
        }
    }
}
