//! Messages between management and the cores. They are rare, so a short lock guards each core's
//! box, and the data path pays one load a pass to see that it is empty.

use crate::shared::Shared;
use crate::{Event, Platform};
use alloc::{collections::VecDeque, sync::Arc, vec::Vec};
use core::sync::atomic::{AtomicBool, Ordering};
use gimbal_base::Instant;
use gimbal_manage::Pool;
use gimbal_roster::{DriveStats, Roster};
use gimbal_target::Order;
use gimbal_wire::Status;
use spin::mutex::SpinMutex;

/// Events past this many unread letters miss the manager's log. They still reach the console's.
const MAX_UNREAD: usize = 64;

/// Where the answer to an errand is left.
pub(crate) type Slot<T> = Arc<SpinMutex<Option<T>>>;

pub(crate) type DataSlot = Slot<Result<Vec<u8>, Status>>;

/// What management wants of a port. Each task has few of them out at once, and tasks are bounded.
pub(crate) enum Errand {
    /// With the time at which its task began. A flush vouches for that task's changes alone.
    Order(Order, Instant, DataSlot),
    Survey(Slot<DriveStats>),
    /// Answered once the drive has nothing left that the roster forbids.
    Obey(Arc<Roster>, Slot<()>),
}

pub(crate) enum Letter {
    /// For the port with this number.
    Errand(u16, Errand),
    /// Asks what is left in the core's pools.
    Count(Slot<[Pool; 4]>),
    /// For the manager's log.
    Event(Event),
}

#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Mailbox {
    rung: AtomicBool,
    letters: SpinMutex<VecDeque<Letter>>,
}

impl Mailbox {
    #[inline]
    pub fn is_rung(&self) -> bool {
        self.rung.load(Ordering::Relaxed)
    }

    /// Silences the bell. Whatever was left before it last rang can now be seen.
    pub fn answer_bell(&self) {
        self.rung.swap(false, Ordering::Acquire);
    }

    pub fn take(&self) -> Option<Letter> {
        self.letters.lock().pop_front()
    }
}

/// The platform, with the means to write to other cores. What it reports is also logged.
#[derive(Clone)]
pub(crate) struct Office<P> {
    pub platform: P,
    pub shared: Arc<Shared>,
    pub control_core: usize,
}

impl<P: Platform> Office<P> {
    pub fn send(&self, core: usize, letter: Letter) {
        self.shared.mailboxes[core].letters.lock().push_back(letter);
        self.ring(core);
    }

    pub fn answer<T>(&self, slot: &Slot<T>, answer: T) {
        *slot.lock() = Some(answer);
        self.ring(self.control_core);
    }

    fn ring(&self, core: usize) {
        self.shared.mailboxes[core].rung.store(true, Ordering::Release);
        self.platform.wake(core);
    }
}

impl<P: Platform> Platform for Office<P> {
    type Crc = P::Crc;

    #[inline]
    fn wake(&self, core: usize) {
        self.platform.wake(core);
    }

    fn report(&self, event: &Event) {
        self.platform.report(event);
        if self.shared.mailboxes[self.control_core].letters.lock().len() < MAX_UNREAD {
            self.send(self.control_core, Letter::Event(event.clone()));
        }
    }
}
