//! Connect: who is admitted, and as which tenant.

use crate::cache::Loss;
use crate::controller::Controller;
use crate::directory::Admission;
use crate::events::Events;
use crate::management::Session;
use crate::queue::{ADMIN_DEPTH, Role};
use crate::request::RequestId;
use crate::tenants::VISITORS;
use crate::{Buffer, Ending, Notice, QUEUE_DEPTH, QueueId, Target, admin::Outcome};
use core::mem::offset_of;
use gimbal_auth::command::CONNECT_ATR;
use gimbal_base::Span;
use gimbal_wire::fabrics::{ANY_CONTROLLER, Connect, ConnectData};
use gimbal_wire::{Nqn, Status};
use tock_registers::LocalRegisterCopy;
use zerocopy::FromBytes;

/// How long a queue may take to authenticate, which allows for many doing so at once.
const AUTHENTICATION_TIMEOUT: Span = Span::from_secs(60);

/// Why a Connect failed: the status, and for a bad parameter its place.
struct Refusal(Status, u64);

const BUSY: Refusal = Refusal(Status::CONNECT_BUSY, 0);

impl Refusal {
    fn in_command(offset: u16) -> Self {
        Self(Status::CONNECT_PARAMETERS, offset.into())
    }

    fn in_data(offset: usize) -> Self {
        Self(Status::CONNECT_PARAMETERS, 1 << 16 | offset as u64)
    }
}

impl<B: Buffer> Target<B> {
    pub(crate) fn connect(&mut self, id: RequestId, data: &[u8]) -> Result<Outcome, Status> {
        let request = &self.requests[id];
        let (queue, connect) = (request.queue, Connect::parse(&request.command));
        let data = ConnectData::read_from_bytes(data).or(Err(Status::INTERNAL))?;
        let joined = match Nqn::from_field(&data.hostnqn) {
            Ok(host) => self
                .join(queue, connect, &data, &host)
                .inspect_err(|&Refusal(status, _)| self.notify(Notice::Refused(host, status))),
            Err(_) => Err(Refusal::in_data(offset_of!(ConnectData, hostnqn))),
        };
        joined.map(Outcome::Done).map_err(|Refusal(status, place)| {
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
    ) -> Result<u64, Refusal> {
        // A second Connect may have been on its way, and other commands wait under the wrong tenant.
        if self.queues[queue].role != Role::Unconnected || self.queues[queue].outstanding != 1 {
            return Err(Refusal(Status::SEQUENCE_ERROR, 0));
        }
        if connect.format != 0 {
            return Err(Refusal(Status::CONNECT_FORMAT, 0));
        }
        if connect.sqsize == 0
            || connect.sqsize >= if connect.qid == 0 { ADMIN_DEPTH } else { QUEUE_DEPTH }
        {
            return Err(Refusal::in_command(Connect::SQSIZE_AT));
        }
        let roster = self.roster.clone();
        let admission = match (Nqn::from_field(&data.subnqn), self.listing()) {
            (Ok(name), _) if name.as_str() == Nqn::DISCOVERY => None,
            (Ok(name), Some(listing)) if name == listing.nqn => {
                Some(listing.admit(&roster, host).ok_or(Refusal(Status::CONNECT_HOST, 0))?)
            }
            _ => return Err(Refusal::in_data(offset_of!(ConnectData, subnqn))),
        };
        let locked =
            admission.and_then(|admission| admission.0).is_some_and(|tenant| tenant.keys.is_some());
        let wrong_controller = Refusal::in_data(offset_of!(ConnectData, cntlid));
        let (role, id) = if connect.qid == 0 {
            if data.cntlid != ANY_CONTROLLER {
                return Err(wrong_controller);
            }
            let tenant =
                admission.map(|admission| self.enrol(host, admission).ok_or(BUSY)).transpose()?;
            let cntlid = self.controllers.next_cntlid();
            let id = self.controllers.insert(Controller {
                cntlid,
                host: host.clone(),
                hostid: data.hostid,
                tenant,
                admin: queue,
                io_queues: heapless::Vec::new(),
                granted: self
                    .controllers
                    .grant(&admission.map(Admission::policy).unwrap_or_default()),
                kato_ms: connect.kato_ms,
                last_heard: self.now,
                events: Events::default(),
                is_admin: false,
                loss: Loss::None,
                session: Session::Idle,
                cc: LocalRegisterCopy::new(0),
                csts: LocalRegisterCopy::new(0),
            });
            if tenant.is_some() && !locked {
                self.notify(Notice::Connected(host.clone()));
            }
            (Role::Admin(id), id)
        } else {
            if admission.is_none() {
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
            if connect.qid > self.controllers[id].granted {
                return Err(Refusal::in_command(Connect::QID_AT));
            }
            if self.controllers[id].tenant.is_some_and(|tenant| !self.has_queue_for(tenant)) {
                return Err(BUSY);
            }
            let controller = &mut self.controllers[id];
            let taken =
                controller.io_queues.iter().any(|&other| self.queues[other].qid == connect.qid);
            if taken || !controller.is_running() || controller.io_queues.push(queue).is_err() {
                return Err(Refusal(Status::SEQUENCE_ERROR, 0));
            }
            (Role::Io(id), id)
        };
        let (controller, queue) = (&self.controllers[id], &mut self.queues[queue]);
        queue.role = if locked { Role::Locked(id) } else { role };
        queue.expires =
            locked.then_some((self.now + AUTHENTICATION_TIMEOUT, Ending::Unauthenticated));
        queue.tenant = controller.tenant.unwrap_or(VISITORS);
        (queue.qid, queue.last_entry, queue.head) = (connect.qid, connect.sqsize, 1);
        Ok(u64::from(controller.cntlid) | if locked { CONNECT_ATR } else { 0 })
    }
}
