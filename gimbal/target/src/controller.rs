//! Controllers: their properties, reset, shutdown and keep-alive timer.

use crate::cache::Loss;
use crate::events::Events;
use crate::management::Session;
use crate::queue::Role;
use crate::request::Stage;
use crate::{Buffer, Ending, LARGE_BUFFER, Notice, QUEUE_DEPTH, QueueId, Target, admin::Outcome};
use alloc::vec::Vec;
use core::ops::{Index, IndexMut};
use gimbal_base::{Instant, Span};
use gimbal_switch::{Policy, TenantId};
use gimbal_wire::fabrics::{MAX_CONTROLLER, Property};
use gimbal_wire::register::{CAP, CC, CSTS, offset};
use gimbal_wire::{Nqn, Status};
use tock_registers::LocalRegisterCopy;

/// NVMe 1.4.
pub(crate) const VERSION: u32 = 0x0001_0400;
/// The most IO queues that a controller has.
pub(crate) const MAX_IO_QUEUES: usize = 64;
/// How long hosts should wait for a reset to drain, in units of 500 ms.
const READY_TIMEOUT: u64 = 60;
/// The longest that a discovery controller lives in silence, whatever its host asks for.
const DISCOVERY_TIMEOUT: Span = Span::from_secs(120);

/// A place in [`Controllers`], and not the id that hosts see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ControllerId(u16);

#[derive(Debug)]
pub(crate) struct Controller {
    pub cntlid: u16,
    pub host: Nqn,
    pub hostid: [u8; 16],
    /// A discovery controller has none.
    pub tenant: Option<TenantId>,
    pub admin: QueueId,
    pub io_queues: heapless::Vec<QueueId, MAX_IO_QUEUES>,
    /// How many IO queues it may have.
    pub granted: u16,
    pub kato_ms: u32,
    pub last_heard: Instant,
    pub events: Events,
    /// Its host has proved the admin secret.
    pub is_admin: bool,
    /// Whether the drive may have lost changes that its flushes should cover.
    pub loss: Loss,
    pub session: Session,
    pub cc: LocalRegisterCopy<u32, CC::Register>,
    pub csts: LocalRegisterCopy<u32, CSTS::Register>,
}

impl Controller {
    /// Whether it takes commands other than the fabrics ones.
    pub fn is_running(&self) -> bool {
        self.cc.is_set(CC::EN) && self.cc.read(CC::SHN) == 0 && !self.csts.is_set(CSTS::CFS)
    }
}

#[derive(Debug)]
pub(crate) struct Controllers {
    slots: Vec<Option<Controller>>,
    last_cntlid: u16,
    /// The most IO queues that each one is granted: few enough that one host cannot fill the port.
    io_queues: u16,
}

impl Controllers {
    pub fn new(queues: usize) -> Self {
        let io_queues = (queues / 4).clamp(1, MAX_IO_QUEUES) as u16;
        Self { slots: Vec::with_capacity(queues), last_cntlid: 0, io_queues }
    }

    pub fn iter(&self) -> impl Iterator<Item = (ControllerId, &Controller)> {
        let slots = self.slots.iter().enumerate();
        slots.filter_map(|(at, slot)| Some((ControllerId(at as u16), slot.as_ref()?)))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Controller> {
        self.slots.iter_mut().flatten()
    }

    /// The IO queues for a host under `policy`. The switch breaks a cap rather than let a command
    /// time out, so a host with a low cap gets no more queues than it can drain in time.
    pub fn grant(&self, policy: &Policy) -> u16 {
        const SECONDS: u64 = 8;
        const USUAL_DEPTH: u64 = 128;
        let by_bytes = policy.max_bytes_per_sec.map(|bytes| bytes.get() / u64::from(LARGE_BUFFER));
        let per_second =
            policy.max_iops.map(|iops| iops.get().into()).into_iter().chain(by_bytes).min();
        per_second
            .map_or(u64::MAX, |commands| commands * SECONDS / USUAL_DEPTH)
            .clamp(1, self.io_queues.into()) as u16
    }

    pub fn find(&self, cntlid: u16) -> Option<ControllerId> {
        self.iter().find(|(_, controller)| controller.cntlid == cntlid).map(|(id, _)| id)
    }

    /// Ids go round, so that a host does not meet its last one again. There are far more of them
    /// than there are queues.
    pub fn next_cntlid(&mut self) -> u16 {
        loop {
            self.last_cntlid = self.last_cntlid % MAX_CONTROLLER + 1;
            if self.find(self.last_cntlid).is_none() {
                return self.last_cntlid;
            }
        }
    }

    /// Each controller has an admin queue of its own, so there is always room.
    pub fn insert(&mut self, controller: Controller) -> ControllerId {
        let at = self.slots.iter().position(Option::is_none).unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        self.slots[at] = Some(controller);
        ControllerId(at as u16)
    }
}

impl Index<ControllerId> for Controllers {
    type Output = Controller;

    fn index(&self, id: ControllerId) -> &Controller {
        self.slots[usize::from(id.0)].as_ref().expect("queues close with their controller")
    }
}

impl IndexMut<ControllerId> for Controllers {
    fn index_mut(&mut self, id: ControllerId) -> &mut Controller {
        self.slots[usize::from(id.0)].as_mut().expect("queues close with their controller")
    }
}

impl<B: Buffer> Target<B> {
    pub(crate) fn get_property(
        &mut self,
        id: ControllerId,
        property: Property,
    ) -> Result<Outcome, Status> {
        let capabilities = CAP::MQES.val(u64::from(QUEUE_DEPTH) - 1)
            + CAP::CQR::SET
            + CAP::TO.val(READY_TIMEOUT)
            + CAP::CSS_NVM::SET;
        Ok(Outcome::Done(match (property.offset, property.wide) {
            (offset::CAP, true) => capabilities.value,
            (offset::VS, false) => VERSION.into(),
            (offset::CC, false) => self.controllers[id].cc.get().into(),
            (offset::CSTS, false) => self.status(id).into(),
            _ => return Err(Status::INVALID_FIELD),
        }))
    }

    /// CSTS moves only while the drive has nothing left from the tenant's closed queues. So a reset
    /// or shutdown is never reported early, and no old write lands after a host has reconnected.
    fn status(&mut self, id: ControllerId) -> u32 {
        let Controller { cc, csts, .. } = self.controllers[id];
        let awaits = cc.is_set(CC::EN) && !csts.is_set(CSTS::RDY) && self.awaits_siblings(id);
        let controller = &mut self.controllers[id];
        let drained = !awaits
            && controller
                .tenant
                .is_none_or(|tenant| self.tenants[usize::from(tenant.0)].orphans == 0);
        let mut csts = controller.csts;
        if drained && !csts.is_set(CSTS::CFS) {
            csts.modify(CSTS::RDY.val(controller.cc.read(CC::EN)));
            controller.csts = csts;
        } else if !drained && csts.matches_all(CSTS::SHST::Complete) {
            csts.modify(CSTS::SHST::Occurring);
        }
        csts.get()
    }

    pub(crate) fn set_property(
        &mut self,
        id: ControllerId,
        property: Property,
    ) -> Result<Outcome, Status> {
        if property.offset != offset::CC || property.wide {
            return Err(Status::INVALID_FIELD);
        }
        let controller = &mut self.controllers[id];
        let new = LocalRegisterCopy::<u32, CC::Register>::new(property.value as u32);
        let old = core::mem::replace(&mut controller.cc, new);
        if old.is_set(CC::EN) && !new.is_set(CC::EN) {
            controller.csts.modify(CSTS::CFS::CLEAR + CSTS::SHST::Running);
            controller.events = Events::default();
            let admin = controller.admin;
            self.discard_where(admin, |stage| stage == Stage::AwaitsEvent);
            self.close_io_queues(id);
        } else if old.read(CC::SHN) == 0 && new.read(CC::SHN) != 0 {
            let has_drive = controller.tenant.is_some();
            controller.csts.modify(if has_drive {
                CSTS::SHST::Occurring
            } else {
                CSTS::SHST::Complete
            });
            self.close_io_queues(id);
            if has_drive {
                return Ok(Outcome::FlushForShutdown);
            }
        } else if !old.is_set(CC::EN) && new.is_set(CC::EN) {
            let supported = new.matches_all(CC::CSS.val(0) + CC::MPS.val(0) + CC::AMS.val(0));
            controller.csts.modify(CSTS::CFS.val((!supported).into()) + CSTS::SHST::Running);
            self.inherit_loss(id);
            self.doubt_siblings(id);
        }
        Ok(Outcome::Done(0))
    }

    /// The drive's cache has been flushed for the shutdown that came on this admin queue.
    pub(crate) fn shutdown_flushed(&mut self, admin: QueueId, flush: Status) {
        if let Role::Admin(id) = self.queues[admin].role
            && let csts = &mut self.controllers[id].csts
            && csts.matches_all(CSTS::SHST::Occurring)
        {
            csts.modify(if flush.is_ok() { CSTS::SHST::Complete } else { CSTS::CFS::SET });
        }
    }

    fn close_io_queues(&mut self, id: ControllerId) {
        while let Some(queue) = self.controllers[id].io_queues.pop() {
            self.close(queue, Ending::Disconnected);
        }
    }

    pub(crate) fn end_controller(&mut self, id: ControllerId, why: Ending) {
        self.close_io_queues(id);
        self.keep_stake(id);
        if let Some(Controller { tenant: Some(tenant), host, .. }) =
            self.controllers.slots[usize::from(id.0)].take()
        {
            self.tenants[usize::from(tenant.0)].controllers -= 1;
            self.notify(Notice::Left(host, why));
        }
    }

    /// Any command on any queue counts as a keep-alive, because Linux 6.1 sends none until all of
    /// its queues are up.
    pub(crate) fn expire_controllers(&mut self) {
        for at in 0..self.controllers.slots.len() {
            let Some(controller) = &self.controllers.slots[at] else { continue };
            let timeout = match (controller.kato_ms, controller.tenant) {
                _ if self.queues[controller.admin].expires.is_some() => continue,
                (0, Some(_)) => continue,
                (0, None) => DISCOVERY_TIMEOUT,
                (kato_ms, None) => DISCOVERY_TIMEOUT.min(Span::from_millis(kato_ms.into())),
                (kato_ms, _) => Span::from_millis(kato_ms.into()),
            };
            if self.now - controller.last_heard > timeout {
                self.close(controller.admin, Ending::KeepAlive);
            }
        }
    }
}
