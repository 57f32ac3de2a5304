//! The management protocol, as `gimbal_manage::api` describes it.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gimbal_cli::Refusal;
use gimbal_initiator::{Controller, Error, Options};
use gimbal_manage::api::{ASK, FETCH, MAX_BYTES, PENDING, Request, Response};
use gimbal_wire::{Command, Nqn, Status};

use crate::Global;

/// Far more than the largest listing, so that a target cannot fill this machine's memory.
const MAX_RESPONSE_BYTES: u32 = 64 << 20;
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// An authenticated connection to a target's manager.
pub struct Client {
    controller: Controller,
    host: Nqn,
}

impl Client {
    /// Connects to the discovery service at `address`, and proves the secret in `options`.
    pub fn connect(address: SocketAddr, options: &Options) -> Result<Self> {
        let options = Options { queues: 0, ..options.clone() };
        let mut controller = Controller::connect(address, &Nqn::discovery(), &options)
            .with_context(|| format!("cannot reach the target at {address}"))?;
        controller.authenticate().map_err(|error| match error {
            Error::Io(_) | Error::Timeout(_) => error.into(),
            _ => denied(&options.host, &error),
        })?;
        Ok(Self { controller, host: options.host })
    }

    /// Runs a request. A refusal is an error that holds a [`gimbal_manage::api::Error`].
    pub fn ask(&mut self, request: &Request) -> Result<Response> {
        self.ask_watching(request, |_| ())
    }

    /// Like [`Self::ask`], and shows `watch` the thousandths done while the target is at work.
    pub fn ask_watching(
        &mut self,
        request: &Request,
        mut watch: impl FnMut(u32),
    ) -> Result<Response> {
        let mut text = serde_json::to_vec(request)?;
        text.resize(text.len().next_multiple_of(4), b' ');
        ensure!(
            text.len() <= MAX_BYTES as usize,
            Refusal::Usage(format!("a request holds at most {MAX_BYTES} bytes; give less at once"))
        );
        self.transfer(ASK, 0, text)?;

        let (start, mut answer) = (Instant::now(), Vec::new());
        loop {
            let room = vec![0; MAX_BYTES as usize];
            let (result, piece) = self.transfer(FETCH, answer.len() as u32, room)?;
            let len = result as u32;
            if len == PENDING {
                watch((result >> 32) as u32);
                // The answer is then never noticed more than an eighth late.
                self.wait((start.elapsed() / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))?;
                continue;
            }
            ensure!(len <= MAX_RESPONSE_BYTES, "the target's answer is impossibly long");
            answer.extend(piece);
            if let Some(whole) = answer.get(..len as usize) {
                return match serde_json::from_slice(whole).context(NOT_UNDERSTOOD)? {
                    Response::Error(error) => Err(error.into()),
                    response => Ok(response),
                };
            }
        }
    }

    /// Lets time pass, and keeps the connection alive.
    pub fn wait(&mut self, time: Duration) -> Result<()> {
        Ok(self.controller.poll(time, &mut Vec::new())?)
    }

    fn transfer(&mut self, opcode: u8, offset: u32, data: Vec<u8>) -> Result<(u64, Vec<u8>)> {
        let mut command = Command::new(opcode, 0);
        (command.cdw10, command.cdw12) = (data.len() as u32 / 4, offset);
        let lost = "lost the target; a change that was asked for may still take effect";
        let reply = self.controller.admin_command(command, data).context(lost)?;
        if let status @ (Status::ACCESS_DENIED | Status::AUTHENTICATION_REQUIRED) = reply.status() {
            return Err(denied(&self.host, &status));
        }
        let reply = reply.check("the management command")?;
        Ok((reply.completion.result, reply.data))
    }
}

/// The message for an answer that does not fit its request.
pub const NOT_UNDERSTOOD: &str =
    "the target's answer is not understood; use the gimbalctl of its release";

fn denied(host: &Nqn, cause: &dyn std::fmt::Display) -> anyhow::Error {
    Refusal::Denied(format!(
        "the target does not let {host} manage it ({cause}); under [admin] in its boot file, \
         `hosts` must list that name (see --hostnqn) and `secret` must be the secret given"
    ))
    .into()
}

impl Global {
    pub fn client(&self) -> Result<Client> {
        let missing = "management needs the admin secret; put it in the variable GIMBAL_SECRET, \
                       or name a file with --secret-file";
        let keys = self.host.keys()?.ok_or_else(|| Refusal::Denied(missing.into()))?;
        let options = Options { keys: Some(keys), ..self.options(self.host.name()?) };
        Client::connect(self.target.resolve()?, &options)
    }
}
