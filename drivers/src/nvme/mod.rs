//! NVMe drives on PCIe: an admin queue and one IO queue, both owned by one core.
//!
//! Bring-up blocks, and sends nothing that changes the media. After it nothing waits.

mod bring_up;
mod controller;
mod queue;
mod recovery;

use crate::dma::{DmaBuf, OutOfMemory};
use crate::drive::{DriveQueue, Finished, Health, Tag};
use crate::mmio::Registers;
use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use controller::Controller;
use gimbal_base::{Instant, Span};
use gimbal_wire::identify::{IdentifyController, IdentifyNamespace, NvmLimits};
use gimbal_wire::{Command, QueueKind, Status};
use queue::QueuePair;
use recovery::{Phase, Recovery};

pub use bring_up::Candidate;
pub use recovery::{COMMAND_TIMEOUT, HOLD, RESET_TIMEOUT};

/// The PCI class of an NVMe IO controller.
pub const CLASS: u32 = 0x01_08_02;

/// How many namespaces of one drive are used.
pub const MAX_NAMESPACES: usize = 64;

/// The memory page size that we give every controller.
const PAGE: u32 = 4096;

/// Why a drive cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("BAR 0 is too small for the registers and doorbells")]
    NoRegisters,
    #[error("the drive does not answer on the bus")]
    Gone,
    #[error("the drive lacks {0}")]
    Lacks(&'static str),
    #[error("the drive reports a fatal error")]
    Fatal,
    #[error("the drive did not finish {step} in {} ms", limit.millis())]
    Timeout { step: &'static str, limit: Span },
    #[error("the drive refused {step}: {status}")]
    Refused { step: &'static str, status: Status },
    #[error("the drive keeps needing resets")]
    Relapsing,
    #[error("no memory is left for the drive's queues")]
    OutOfMemory(#[from] OutOfMemory),
}

/// What a drive is and does.
#[derive(Clone, Debug)]
pub struct DriveInfo {
    /// The drive's own account of itself. Its text is as the drive sent it.
    pub controller: Box<IdentifyController>,
    /// The active namespaces, by rising id.
    pub namespaces: Vec<Namespace>,
    /// Active namespaces left out: those that cannot be identified, or past [`MAX_NAMESPACES`].
    pub unusable: Vec<u32>,
    /// The most bytes that one command may move: the drive's limit or
    /// [`crate::drive::MAX_TRANSFER`], whichever is less.
    pub max_transfer: u32,
    /// The limits of Write Zeroes and Dataset Management.
    pub limits: Box<NvmLimits>,
    /// Whether completions raise the interrupt. If not, the core must not sleep on them.
    pub interrupts: bool,
}

/// A namespace, in whatever format the drive says.
#[derive(Clone, Debug)]
pub struct Namespace {
    /// Its id on the drive.
    pub nsid: u32,
    /// Its size and format.
    pub identify: Box<IdentifyNamespace>,
}

/// A running drive.
#[derive(Debug)]
pub struct Nvme<R> {
    controller: Controller<R>,
    admin: QueuePair<R>,
    io: QueuePair<R>,
    interrupts: bool,
    phase: Phase,
    recovery: Recovery,
    /// Commands that end without the drive's word.
    refused: VecDeque<Finished>,
}

impl<R: Registers> Nvme<R> {
    /// How many completions named no command in flight, and were ignored.
    pub fn stray_completions(&self) -> u64 {
        self.admin.strays() + self.io.strays()
    }
}

impl<R: Registers> DriveQueue for Nvme<R> {
    #[inline]
    fn depth(&self, queue: QueueKind) -> u16 {
        match queue {
            QueueKind::Admin => self.admin.depth(),
            QueueKind::Io => self.io.depth(),
        }
    }

    #[inline]
    fn submit(
        &mut self,
        queue: QueueKind,
        tag: Tag,
        command: &Command,
        buffer: Option<DmaBuf>,
        len: u32,
    ) {
        if self.phase != Phase::Running {
            return self.refused.push_back(Finished { tag, status: self.refusal(), buffer });
        }
        let queue = match queue {
            QueueKind::Admin => &mut self.admin,
            QueueKind::Io => &mut self.io,
        };
        queue.submit(tag, command, buffer, len);
    }

    #[inline]
    fn complete(&mut self) -> Option<Finished> {
        if self.phase != Phase::Running || !self.refused.is_empty() {
            return self.refused.pop_front();
        }
        // Admin first, or a busy IO queue would starve it.
        let queue = if self.admin.is_due() { &mut self.admin } else { &mut self.io };
        queue.complete()
    }

    #[inline]
    fn flush(&mut self) {
        self.io.flush();
        self.admin.flush();
    }

    /// The vector is never masked, which would cost two register writes a sleep. So the caller
    /// clears its pending interrupts before this call, not after.
    #[inline]
    fn arm(&mut self) -> bool {
        if self.phase != Phase::Running || !self.refused.is_empty() {
            return self.refused.is_empty();
        }
        if self.admin.is_due() || self.io.has_completion() {
            return false;
        }
        // A drive may hold back its next interrupt until the last completions are acknowledged.
        self.io.acknowledge();
        self.admin.acknowledge();
        true
    }

    fn supervise(&mut self, now: Instant) -> Option<Health> {
        self.watch(now)
    }

    #[inline]
    fn is_recovering(&self) -> bool {
        self.recovery.holding
    }
}
