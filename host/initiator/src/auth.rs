//! In-band authentication of a queue.

use gimbal_auth::{Initiator, Random, State, command};

use crate::{Controller, Error, Request};

impl Controller {
    /// Authenticates the admin queue with [`Options::keys`](crate::Options::keys).
    ///
    /// [`Self::connect`] does this for every queue on which the target asks for it. Gimbal's
    /// discovery controller never asks, and takes management commands only after this call.
    pub fn authenticate(&mut self) -> Result<(), Error> {
        self.authenticate_queue(0)
    }

    pub(crate) fn authenticate_queue(&mut self, queue: usize) -> Result<(), Error> {
        let keys = self.options.keys.clone().ok_or(Error::NoSecret)?;
        let mut seed = [0; Random::SEED_BYTES];
        getrandom::fill(&mut seed).map_err(std::io::Error::other)?;
        let mut random =
            Random::new(&[&seed]).ok_or(Error::Request("the system has no entropy"))?;

        let (host, subsystem) = (self.options.host.clone(), self.subsystem.clone());
        let (mut initiator, first) = Initiator::start(keys, host, subsystem, &mut random);
        let mut next = Some(first);
        let mut exchange = || {
            while let Some(message) = next.take() {
                self.carry(queue, command::SEND, message)?;
                if initiator.state() == State::InProgress {
                    let room = vec![0; command::MAX_BYTES as usize];
                    let answer = self.carry(queue, command::RECEIVE, room)?;
                    next = initiator.receive(&answer, &mut random);
                }
            }
            Ok(())
        };
        // Linux may close the connection before its refusal, or its answer to ours, has left.
        match (exchange(), initiator.state()) {
            (_, State::Failed(failure)) => Err(Error::Authentication(failure)),
            (Err(Error::Closed), _) => {
                Err(Error::Unusable("hung up during authentication: the secret may be wrong"))
            }
            (outcome, _) => outcome,
        }
    }

    /// Runs an Authentication Send or Receive.
    fn carry(&mut self, queue: usize, kind: u8, data: Vec<u8>) -> Result<Vec<u8>, Error> {
        let request = Request::raw(command::new(kind, data.len() as u32), data)?;
        Ok(self.call_on(queue, request)?.check("Authentication")?.data)
    }
}
