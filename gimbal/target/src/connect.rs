//! Connect: who is admitted, and as which tenant.

use crate::controller::Controller;
use crate::directory::Admission;
use crate::queue::Role;
use crate::request::RequestId;
use crate::{Buffer, Notice, QUEUE_DEPTH, QueueId, Target, admin::Outcome};
use core::mem::offset_of;
use gimbal_switch::TenantId;
use gimbal_wire::fabrics::{ANY_CONTROLLER, Connect, ConnectData};
use gimbal_wire::{Nqn, Status};
use tock_registers::LocalRegisterCopy;
use zerocopy::FromBytes;

/// How many tenants may use a drive at once.
pub(crate) const TENANTS: u16 = gimbal_config::MAX_TENANTS as u16;
/// Stands for all queues that have no tenant. They never reach the switch.
pub(crate) const VISITORS: TenantId = TenantId(TENANTS);

/// One of the switch's tenant ids. It is free while both counts are zero.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tenant {
    who: Option<Who>,
    pub controllers: u16,
    /// Commands of closed queues that the drive still has.
    pub orphans: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "admitting a host must not allocate")]
enum Who {
    Configured(usize),
    Stranger(Nqn),
}

/// Why a Connect failed: the status, and for a bad parameter its place.
struct Refusal(Status, u64);

impl Refusal {
    fn in_command(offset: u16) -> Self {
        Self(Status::CONNECT_PARAMETERS, offset.into())
    }

    fn in_data(offset: usize) -> Self {
        Self(Status::CONNECT_PARAMETERS, 1 << 16 | offset as u64)
    }
}

impl<B: Buffer> Target<B> {
    pub(crate) fn connect(&mut self, id: RequestId) -> Result<Outcome, Status> {
        let request = &self.requests[id];
        let (queue, connect) = (request.queue, Connect::parse(&request.command));
        let data =
            request.buffer.as_deref().and_then(|buffer| ConnectData::read_from_prefix(buffer).ok());
        let (data, _) = data.ok_or(Status::INTERNAL)?;
        let joined = match Nqn::from_field(&data.hostnqn) {
            Ok(host) => self
                .join(queue, connect, &data, &host)
                .inspect_err(|&Refusal(status, _)| self.notify(Notice::Refused(host, status))),
            Err(_) => Err(Refusal::in_data(offset_of!(ConnectData, hostnqn))),
        };
        joined.map(|cntlid| Outcome::Done(cntlid.into())).map_err(|Refusal(status, place)| {
            self.requests[id].result = place;
            status
        })
    }

    fn join(
        &mut self,
        queue: QueueId,
        connect: Connect,
        data: &ConnectData,
        host: &Nqn,
    ) -> Result<u16, Refusal> {
        // A second Connect may have been on its way, and other commands wait under the wrong tenant.
        if self.queues[queue].role != Role::Unconnected || self.queues[queue].outstanding != 1 {
            return Err(Refusal(Status::SEQUENCE_ERROR, 0));
        }
        if connect.format != 0 {
            return Err(Refusal(Status::CONNECT_FORMAT, 0));
        }
        if connect.sqsize == 0 || connect.sqsize >= QUEUE_DEPTH {
            return Err(Refusal::in_command(Connect::SQSIZE_AT));
        }
        let admission = match (Nqn::from_field(&data.subnqn), &self.export) {
            (Ok(name), _) if name.as_str() == Nqn::DISCOVERY => None,
            (Ok(name), Some(export)) if name == export.nqn => Some(
                self.directory
                    .admit(host, &export.serial)
                    .ok_or(Refusal(Status::CONNECT_HOST, 0))?,
            ),
            _ => return Err(Refusal::in_data(offset_of!(ConnectData, subnqn))),
        };
        let wrong_controller = Refusal::in_data(offset_of!(ConnectData, cntlid));
        let (role, id) = if connect.qid == 0 {
            if data.cntlid != ANY_CONTROLLER {
                return Err(wrong_controller);
            }
            let tenant = admission.map(|admission| self.tenant_for(host, admission)).transpose()?;
            let cntlid = self.controllers.next_cntlid();
            let id = self.controllers.insert(Controller {
                cntlid,
                host: host.clone(),
                hostid: data.hostid,
                tenant,
                admin: queue,
                io_queues: heapless::Vec::new(),
                kato_ms: connect.kato_ms,
                last_heard: self.now,
                event_mask: 0,
                event_requests: 0,
                cc: LocalRegisterCopy::new(0),
                csts: LocalRegisterCopy::new(0),
            });
            if tenant.is_some() {
                self.notify(Notice::Connected(host.clone()));
            }
            (Role::Admin(id), id)
        } else {
            if admission.is_none() || connect.qid > self.controllers.io_queues {
                return Err(Refusal::in_command(Connect::QID_AT));
            }
            // Someone else's controller gets the same answer as none at all.
            let own = |id: &_| {
                let controller: &Controller = &self.controllers[*id];
                controller.tenant.is_some()
                    && controller.host == *host
                    && controller.hostid == data.hostid
            };
            let id = self.controllers.find(data.cntlid).filter(own).ok_or(wrong_controller)?;
            let controller = &mut self.controllers[id];
            let taken =
                controller.io_queues.iter().any(|&other| self.queues[other].qid == connect.qid);
            if taken || !controller.is_running() || controller.io_queues.push(queue).is_err() {
                return Err(Refusal(Status::SEQUENCE_ERROR, 0));
            }
            (Role::Io(id), id)
        };
        let (controller, queue) = (&self.controllers[id], &mut self.queues[queue]);
        (queue.role, queue.tenant) = (role, controller.tenant.unwrap_or(VISITORS));
        (queue.qid, queue.last_entry, queue.head) = (connect.qid, connect.sqsize, 1);
        Ok(controller.cntlid)
    }

    /// The id that the host's tenant has or had last, or else a free one. Keeping the id keeps its
    /// debts in the switch, so reconnecting buys nothing.
    fn tenant_for(&mut self, host: &Nqn, admission: Admission) -> Result<TenantId, Refusal> {
        let who =
            Some(admission.tenant.map_or_else(|| Who::Stranger(host.clone()), Who::Configured));
        let tenants = &mut self.tenants[..usize::from(TENANTS)];
        let at = match tenants.iter().position(|tenant| tenant.who == who) {
            Some(at) => at,
            None => {
                let unused = tenants.iter().position(|tenant| tenant.who.is_none());
                let idle = || {
                    tenants.iter().position(|tenant| tenant.controllers == 0 && tenant.orphans == 0)
                };
                let at = unused.or_else(idle).ok_or(Refusal(Status::CONNECT_BUSY, 0))?;
                tenants[at].who = who;
                self.switch.reset_tenant(TenantId(at as u16));
                self.switch.set_policy(TenantId(at as u16), admission.policy);
                at
            }
        };
        tenants[at].controllers += 1;
        Ok(TenantId(at as u16))
    }
}
