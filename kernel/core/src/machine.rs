//! The box as the manager sees it: each call becomes an errand to the core that owns the drive.
//!
//! Nothing here uses a waker. The control core polls every task when its bell rings, and once a
//! second besides.

use crate::mail::{DataSlot, Errand, Letter, Office, Slot};
use crate::{Layout, Platform, drive_port};
use alloc::{rc::Rc, sync::Arc, vec::Vec};
use core::cell::{Cell, RefCell};
use core::future::poll_fn;
use core::task::Poll;
use gimbal_auth::Random;
use gimbal_base::{Instant, Span};
use gimbal_manage::{Machine, NoEntropy, Pool};
use gimbal_roster::{DriveStats, Roster};
use gimbal_target::Order;
use gimbal_wire::{Status, tcp::DISCOVERY_PORT};

/// How long a drive may take over one of the manager's commands, its turn in the switch included.
const ORDER_TIMEOUT: Span = Span::from_secs(40);

/// A drive that hangs must not hold up the metrics of the others.
const SMART_TIMEOUT: Span = Span::from_secs(3);

/// How many of a task's steps, each of a few microseconds, run between two passes over the IO.
const STEPS_PER_PASS: u32 = 4;

/// What the tasks share with the loop that polls them.
#[derive(Default)]
pub(crate) struct Pulse {
    pub now: Cell<Instant>,
    /// When the task that is being polled began.
    pub began: Cell<Instant>,
    /// A task has paused, and wants to be polled in the next pass.
    pub again: Cell<bool>,
    pub steps: Cell<u32>,
}

pub(crate) struct Cores<P> {
    pub office: Office<P>,
    pub layout: Layout,
    /// The numbers of the drives that are up.
    pub drives: Vec<usize>,
    pub random: RefCell<Option<Random>>,
    pub pulse: Rc<Pulse>,
    /// Writes that were given up on, each with its drive. One might still land, over anything
    /// written since, so the drive is given nothing more until it has ended.
    pub late: RefCell<Vec<(usize, DataSlot)>>,
}

fn answered<T>(slot: &Slot<T>) -> Poll<T> {
    slot.lock().take().map_or(Poll::Pending, Poll::Ready)
}

impl<P: Platform> Cores<P> {
    fn send<T>(&self, port: u16, errand: impl FnOnce(Slot<T>) -> Errand) -> Slot<T> {
        let slot = Slot::default();
        let core =
            self.layout.core_of_port(port).expect("the manager knows only the drives that are up");
        self.office.send(core, Letter::Errand(port, errand(slot.clone())));
        slot
    }

    async fn order(&self, drive: usize, order: Order) -> Result<Vec<u8>, Status> {
        self.late.borrow_mut().retain(|(_, slot)| answered(slot).is_pending());
        if self.late.borrow().iter().any(|&(stuck, _)| stuck == drive) {
            return Err(Status::INTERNAL);
        }
        let writes = matches!(order, Order::Write { .. } | Order::Zero { .. });
        let deadline =
            self.now() + if matches!(order, Order::Smart) { SMART_TIMEOUT } else { ORDER_TIMEOUT };
        let began = self.pulse.began.get();
        let slot = self.send(drive_port(drive), |slot| Errand::Order(order, began, slot));
        poll_fn(|_| match answered(&slot) {
            Poll::Pending if self.now() >= deadline => {
                self.late.borrow_mut().extend(writes.then(|| (drive, slot.clone())));
                Poll::Ready(Err(Status::INTERNAL))
            }
            other => other,
        })
        .await
    }
}

impl<P: Platform> Machine for Cores<P> {
    async fn read(&self, drive: usize, offset: u64, len: u32) -> Result<Vec<u8>, Status> {
        self.order(drive, Order::Read { offset, len }).await
    }

    async fn write(&self, drive: usize, offset: u64, data: Vec<u8>) -> Result<(), Status> {
        self.order(drive, Order::Write { offset, data }).await.map(drop)
    }

    async fn zero(&self, drive: usize, offset: u64, len: u32) -> Result<(), Status> {
        self.order(drive, Order::Zero { offset, len }).await.map(drop)
    }

    async fn flush(&self, drive: usize) -> Result<(), Status> {
        self.order(drive, Order::Flush).await.map(drop)
    }

    async fn smart(&self, drive: usize) -> Result<Vec<u8>, Status> {
        self.order(drive, Order::Smart).await
    }

    async fn stats(&self, drive: usize) -> DriveStats {
        let slot = self.send(drive_port(drive), Errand::Survey);
        poll_fn(|_| answered(&slot)).await
    }

    async fn pools(&self) -> Vec<Pool> {
        let mut pools = Vec::new();
        for core in 0..self.layout.cores() {
            let slot = Slot::default();
            self.office.send(core, Letter::Count(slot.clone()));
            pools.extend(poll_fn(|_| answered(&slot)).await);
        }
        pools
    }

    fn heap_used(&self) -> Option<usize> {
        self.office.platform.heap_used()
    }

    async fn publish(&self, roster: Arc<Roster>) {
        // Discovery goes last, so that it never offers what a drive does not yet admit.
        let drives: Vec<u16> = self.drives.iter().copied().map(drive_port).collect();
        for ports in [&drives[..], &[DISCOVERY_PORT]] {
            let obey = |&port| self.send(port, |slot| Errand::Obey(roster.clone(), slot));
            for slot in ports.iter().map(obey).collect::<Vec<_>>() {
                poll_fn(|_| answered(&slot)).await;
            }
        }
    }

    fn random(&self, out: &mut [u8]) -> Result<(), NoEntropy> {
        self.random.borrow_mut().as_mut().map(|random| random.fill(out)).ok_or(NoEntropy)
    }

    fn now(&self) -> Instant {
        self.pulse.now.get()
    }

    async fn pause(&self) {
        self.pulse.steps.update(|steps| (steps + 1) % STEPS_PER_PASS);
        if self.pulse.steps.get() != 0 {
            return;
        }
        self.pulse.again.set(true);
        let mut paused = false;
        poll_fn(|_| {
            if core::mem::replace(&mut paused, true) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}
