//! The two vendor commands that carry management requests and their responses.
//!
//! They work only on a discovery controller whose host has proved the admin secret. What the
//! messages mean is the manager's affair.

use crate::controller::ControllerId;
use crate::{Buffer, Target, admin::Outcome};
use alloc::vec::Vec;
use gimbal_wire::{Command, Status, vendor};

/// Names one request of one controller, and never another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(u64);

/// Where a controller's latest request stands.
#[derive(Debug, Default)]
pub(crate) enum Session {
    #[default]
    Idle,
    Asked(Vec<u8>),
    Working {
        ticket: Ticket,
        thousandths: u16,
    },
    Answered(Vec<u8>),
}

impl<B: Buffer> Target<B> {
    pub(crate) fn manage(
        &mut self,
        id: ControllerId,
        command: &Command,
        data: &mut [u8],
    ) -> Result<Outcome, Status> {
        let controller = &mut self.controllers[id];
        if !controller.is_admin {
            return Err(Status::AUTHENTICATION_REQUIRED);
        }
        Ok(Outcome::Done(match (command.opcode, &controller.session) {
            (vendor::ASK, Session::Idle | Session::Answered(_)) => {
                controller.session = Session::Asked(data.to_vec());
                self.requests_waiting = true;
                0
            }
            (vendor::ASK, _) | (_, Session::Idle) => return Err(Status::SEQUENCE_ERROR),
            (_, Session::Asked(_)) => vendor::PENDING.into(),
            (_, Session::Working { thousandths, .. }) => {
                u64::from(*thousandths) << 32 | u64::from(vendor::PENDING)
            }
            (_, Session::Answered(response)) => {
                let rest = response.get(command.cdw12 as usize..).ok_or(Status::INVALID_FIELD)?;
                let len = rest.len().min(data.len());
                data[..len].copy_from_slice(&rest[..len]);
                let total = response.len() as u64;
                // A response can be large, so it is kept only until its end has been read.
                if len == rest.len() {
                    controller.session = Session::Idle;
                }
                total
            }
        }))
    }

    /// Whether [`Self::next_request`] may have one.
    #[inline]
    pub fn has_requests(&self) -> bool {
        self.requests_waiting
    }

    /// A management request that has not been taken yet.
    pub fn next_request(&mut self) -> Option<(Ticket, Vec<u8>)> {
        let asked = self
            .controllers
            .iter()
            .find(|(_, controller)| matches!(controller.session, Session::Asked(_)));
        self.requests_waiting = asked.is_some();
        let (id, ticket) = (asked?.0, Ticket(self.tickets));
        self.tickets += 1;
        match core::mem::replace(
            &mut self.controllers[id].session,
            Session::Working { ticket, thousandths: 0 },
        ) {
            Session::Asked(request) => Some((ticket, request)),
            _ => None,
        }
    }

    /// Says how far a request has come.
    pub fn set_progress(&mut self, ticket: Ticket, thousandths: u16) {
        self.update(ticket, Session::Working { ticket, thousandths });
    }

    /// Gives a request its response. If its host has left, the response is dropped.
    pub fn answer(&mut self, ticket: Ticket, response: Vec<u8>) {
        self.update(ticket, Session::Answered(response));
    }

    fn update(&mut self, wanted: Ticket, session: Session) {
        let holds = |session: &Session| matches!(session, Session::Working { ticket, .. } if *ticket == wanted);
        let found = self
            .controllers
            .iter()
            .find(|(_, controller)| holds(&controller.session))
            .map(|(id, _)| id);
        if let Some(id) = found {
            self.controllers[id].session = session;
        }
    }
}
