//! From an unknown state to a running IO queue (NVMe Base Specification 2.0, section 3.5.1).

use super::controller::Controller;
use super::queue::{MAX_ENTRIES, QueuePair};
use super::recovery::{Phase, Recovery};
use super::{DriveInfo, Error, MAX_NAMESPACES, Namespace, Nvme, PAGE};
use crate::clock::Clock;
use crate::dma::{Arena, DmaBuf};
use crate::drive::{MAX_TRANSFER, Tag};
use crate::mmio::{Registers, barrier};
use crate::pci::{ConfigSpace, Function, MsiMessage};
use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::task::{Context, Poll, Waker};
use gimbal_base::Span;
use gimbal_wire::identify::{self, IdentifyController, IdentifyNamespace, NvmLimits, cns};
use gimbal_wire::{ALL_NAMESPACES, Command, admin, feature};
use zerocopy::{FromBytes, IntoBytes};

pub(super) const ADMIN_ENTRIES: u16 = 32;
pub(super) const ADMIN_TIMEOUT: Span = Span::from_secs(10);
const IO_QUEUE: u16 = 1;
/// Dword 11 of the commands that create queues.
const CONTIGUOUS: u32 = 1;
const INTERRUPTS: u32 = 2;

/// A drive that is yet to be started.
pub struct Candidate<'a, R, C> {
    /// The way to it, which it shares with the other drives behind its host bridge.
    pub config: &'a RefCell<C>,
    /// The drive.
    pub function: &'a Function<R>,
    /// What both of its queues raise.
    pub interrupt: Option<MsiMessage>,
}

impl<R: Registers> Nvme<R> {
    /// Resets and starts drives side by side, so that their waits do not add up. The results are in
    /// the same order. A drive that fails is left without DMA.
    pub fn start_all<'a, C: ConfigSpace + 'a>(
        drives: impl IntoIterator<Item = Candidate<'a, R, C>>,
        arena: &mut Arena,
        clock: &impl Clock,
    ) -> Vec<Result<(Self, DriveInfo), Error>>
    where
        R: 'a,
    {
        let arena = RefCell::new(arena);
        let begin = |drive| (Box::pin(Self::start(drive, &arena, clock)), None);
        let mut tasks: Vec<_> = drives.into_iter().map(begin).collect();
        while tasks.iter().any(|(_, result)| result.is_none()) {
            for (task, result) in tasks.iter_mut().filter(|(_, result)| result.is_none()) {
                if let Poll::Ready(ended) =
                    task.as_mut().poll(&mut Context::from_waker(Waker::noop()))
                {
                    *result = Some(ended);
                }
            }
        }
        tasks.into_iter().filter_map(|(_, result)| result).collect()
    }

    async fn start(
        Candidate { config, function, interrupt }: Candidate<'_, R, impl ConfigSpace>,
        arena: &RefCell<&mut Arena>,
        clock: &impl Clock,
    ) -> Result<(Self, DriveInfo), Error> {
        let controller = Controller::new(function)?;
        let entries = controller.max_entries().min(MAX_ENTRIES.into()) as u16;
        let io = QueuePair::new(
            &mut arena.borrow_mut(),
            entries,
            controller.doorbells(function, IO_QUEUE)?,
        )?;
        let admin = QueuePair::new(
            &mut arena.borrow_mut(),
            ADMIN_ENTRIES,
            controller.doorbells(function, 0)?,
        )?;
        let page = Some(arena.borrow_mut().buffer(identify::LEN, PAGE as usize)?);
        let mut setup = Setup { controller, admin, page, clock };

        setup.controller.disable();
        setup.wait("its reset", Controller::is_disabled).await?;
        let interrupts = function.start(&mut *config.borrow_mut(), interrupt.as_slice()) != 0;
        let info = setup.run(&io, interrupts).await;
        let info = info.inspect_err(|_| function.stop(&mut *config.borrow_mut()))?;
        let Setup { controller, admin, .. } = setup;
        let refused = VecDeque::with_capacity(usize::from(admin.depth() + io.depth()));
        Ok((
            Self {
                controller,
                admin,
                io,
                interrupts,
                phase: Phase::Running,
                recovery: Recovery::default(),
                refused,
            },
            info,
        ))
    }
}

struct Setup<'a, R, C> {
    controller: Controller<R>,
    admin: QueuePair<R>,
    /// Holds what Identify returns. It stays with the drive if a command times out.
    page: Option<DmaBuf>,
    clock: &'a C,
}

impl<R: Registers, C: Clock> Setup<'_, R, C> {
    async fn run(&mut self, io: &QueuePair<R>, interrupts: bool) -> Result<DriveInfo, Error> {
        // The queues are zeroed before the drive learns of them.
        barrier::stores();
        self.controller.enable(ADMIN_ENTRIES, self.admin.addresses());
        self.wait("starting", Controller::is_ready).await?;

        let controller: Box<IdentifyController> =
            self.identify("Identify Controller", cns::CONTROLLER, 0).await?;
        // Before 1.2 the selector has too few bits, and this would be read as another.
        let limits = match self.controller.is_at_least(2) {
            true => {
                optional(self.identify::<NvmLimits>("Identify Limits", cns::NVM_LIMITS, 0).await)?
            }
            false => None,
        };
        let (namespaces, unusable) = self.namespaces(controller.nn).await?;
        for (step, command, address) in creation(io, interrupts) {
            self.admin.submit_at(&command, address);
            self.finish(step).await?;
        }

        let mut limits = limits.unwrap_or_default();
        // Drives that state no limit for Write Zeroes often apply their transfer limit.
        // No command can name more than 2^16 pages.
        limits.wzsl = if limits.wzsl == 0 { controller.mdts } else { limits.wzsl }.min(16);
        let transfer = size_limit(controller.mdts);
        Ok(DriveInfo {
            namespaces,
            unusable,
            max_transfer: transfer.min(MAX_TRANSFER.into()) as u32,
            limits,
            interrupts,
            controller,
        })
    }

    async fn namespaces(&mut self, highest: u32) -> Result<(Vec<Namespace>, Vec<u32>), Error> {
        let mut ids: Vec<u32> = if self.controller.is_at_least(1) {
            self.identify::<[u32; 1024]>("Identify Namespace List", cns::ACTIVE_NAMESPACES, 0)
                .await?
                .to_vec()
        } else {
            (1..=highest).take(MAX_NAMESPACES).collect()
        };
        ids.retain(|&nsid| nsid != 0 && nsid != ALL_NAMESPACES);
        ids.sort_unstable();
        ids.dedup();

        let (mut usable, mut unusable) = (Vec::new(), ids.split_off(ids.len().min(MAX_NAMESPACES)));
        for nsid in ids {
            let found =
                self.identify::<IdentifyNamespace>("Identify Namespace", cns::NAMESPACE, nsid);
            match optional(found.await)? {
                Some(inactive) if inactive.nsze == 0 => {}
                Some(identify) => usable.push(Namespace { nsid, identify }),
                None => unusable.push(nsid),
            }
        }
        unusable.sort_unstable();
        Ok((usable, unusable))
    }

    async fn identify<T: FromBytes + IntoBytes>(
        &mut self,
        step: &'static str,
        cns: u8,
        nsid: u32,
    ) -> Result<Box<T>, Error> {
        const { assert!(size_of::<T>() == identify::LEN) };
        let mut page = self.page.take().expect("a timeout ends bring-up");
        page.fill(0);
        self.admin.submit(Tag(0), &Command::identify(cns, nsid), Some(page), identify::LEN as u32);
        self.finish(step).await?;
        let mut value = Box::new(T::new_zeroed());
        value.as_mut_bytes().copy_from_slice(self.page.as_ref().expect("the command returned it"));
        Ok(value)
    }

    /// Sends the one command that is queued, and waits for it.
    async fn finish(&mut self, step: &'static str) -> Result<(), Error> {
        self.admin.flush();
        let poll =
            || self.admin.complete().map(Ok).or_else(|| self.controller.is_ready().err().map(Err));
        let finished = self.clock.until(ADMIN_TIMEOUT, poll).await;
        let finished = finished.ok_or(Error::Timeout { step, limit: ADMIN_TIMEOUT })??;
        self.admin.acknowledge();
        self.page = self.page.take().or(finished.buffer);
        if finished.status.is_ok() {
            Ok(())
        } else {
            Err(Error::Refused { step, status: finished.status })
        }
    }

    async fn wait(
        &self,
        step: &'static str,
        is_done: fn(&Controller<R>) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        let limit = self.controller.patience();
        let poll = || is_done(&self.controller).map(|done| done.then_some(())).transpose();
        self.clock.until(limit, poll).await.unwrap_or(Err(Error::Timeout { step, limit }))
    }
}

/// The commands that create the IO queue, each with its name and the address that it points to.
pub(super) fn creation<R: Registers>(
    io: &QueuePair<R>,
    interrupts: bool,
) -> [(&'static str, Command, u64); 3] {
    let [submissions, completions] = io.addresses();
    let cdw10 = u32::from(io.depth()) << 16 | u32::from(IO_QUEUE);
    let create =
        |opcode, flags| Command { cdw10, cdw11: CONTIGUOUS | flags, ..Command::new(opcode, 0) };
    let vector = if interrupts { INTERRUPTS } else { 0 };
    [
        // Counted from zero: one queue of each kind, which a drive always grants.
        ("Set Number of Queues", Command::set_feature(feature::NUMBER_OF_QUEUES, 0), 0),
        ("Create IO Completion Queue", create(admin::CREATE_IO_CQ, vector), completions),
        (
            "Create IO Submission Queue",
            create(admin::CREATE_IO_SQ, u32::from(IO_QUEUE) << 16),
            submissions,
        ),
    ]
}

/// Lets the drive refuse a command. Any other failure stays one.
fn optional<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::Refused { .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// Bytes in a limit that the drive states as a power of two of pages, with zero for none.
fn size_limit(exponent: u8) -> u64 {
    if (1..52).contains(&exponent) { u64::from(PAGE) << exponent } else { u64::MAX }
}
