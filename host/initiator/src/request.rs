//! Requests and their replies.

use std::fmt;
use std::time::Duration;

use gimbal_wire::{Command, Completion, DsmRange, LatencyHint, Status, fabrics, io};
use zerocopy::IntoBytes;

use crate::Error;

/// A range of blocks that a controller offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Namespace {
    /// Its id on this controller.
    pub id: u32,
    /// The size of a block.
    pub block_bytes: u32,
    /// The size of the whole.
    pub bytes: u64,
}

impl Namespace {
    /// The first block of a range of bytes, and the number of its blocks.
    fn blocks(&self, offset: u64, len: u64) -> Result<(u64, u64), Error> {
        let block = u64::from(self.block_bytes);
        if len == 0 || !len.is_multiple_of(block) || !offset.is_multiple_of(block) {
            return Err(Error::Request("an IO must cover one or more whole blocks"));
        }
        if offset.checked_add(len).is_none_or(|end| end > self.bytes) {
            return Err(Error::Request("an IO must lie inside its namespace"));
        }
        Ok((offset / block, len / block))
    }
}

/// One IO and its buffer.
#[derive(Debug)]
pub struct Request {
    pub(crate) tag: u64,
    pub(crate) command: Command,
    pub(crate) data: Vec<u8>,
    /// Known for a read or write, which may be split at any block.
    pub(crate) block_bytes: Option<u32>,
    pub(crate) hint: LatencyHint,
    condition: Option<Condition>,
}

struct Condition(Box<dyn Fn() -> bool + Send + Sync>);

impl fmt::Debug for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Condition")
    }
}

/// How a [`Request`] ended.
#[derive(Debug)]
pub struct Reply {
    /// The request's tag.
    pub tag: u64,
    /// The request's buffer. After a successful read it holds the data.
    pub data: Vec<u8>,
    /// The completion. For a split request it is the first that failed, or else the last.
    pub completion: Completion,
    /// The time since it was submitted, including any wait for credit.
    pub latency: Duration,
    /// Some or all of it was not sent, because of [`Request::only_while`]. It counts as aborted.
    pub withheld: bool,
}

impl Reply {
    /// The completion's status.
    pub fn status(&self) -> Status {
        self.completion.status()
    }

    /// The reply, or [`Error::Refused`] in the name of `command`.
    pub fn check(self, command: &'static str) -> Result<Self, Error> {
        match self.status() {
            status if status.is_ok() => Ok(self),
            status => Err(Error::Refused { command, status }),
        }
    }
}

impl Request {
    /// Fills `buffer` from byte `offset`. Both must be whole blocks, inside the namespace.
    pub fn read(namespace: &Namespace, offset: u64, buffer: Vec<u8>) -> Result<Self, Error> {
        Self::blocks(io::READ, namespace, offset, buffer)
    }

    /// Writes `data` at byte `offset`. Both must be whole blocks, inside the namespace.
    pub fn write(namespace: &Namespace, offset: u64, data: Vec<u8>) -> Result<Self, Error> {
        Self::blocks(io::WRITE, namespace, offset, data)
    }

    /// Makes durable the writes that have already been answered.
    pub fn flush(namespace: &Namespace) -> Self {
        Self::new(Command::new(io::FLUSH, namespace.id), Vec::new())
    }

    /// Says that `len` bytes from byte `offset` are unused. They must be whole blocks, fewer than
    /// 2^32, inside the namespace.
    pub fn deallocate(namespace: &Namespace, offset: u64, len: u64) -> Result<Self, Error> {
        let (lba, blocks) = namespace.blocks(offset, len)?;
        let blocks = blocks.try_into().or(Err(Error::Request("a range has too many blocks")))?;
        let command = Command { cdw11: io::DSM_DEALLOCATE, ..Command::new(io::DSM, namespace.id) };
        Ok(Self::new(command, DsmRange { attributes: 0, blocks, lba }.as_bytes().to_vec()))
    }

    /// Any command, sent unchecked and unsplit but for its id and data pointer. Bit 0 of the
    /// opcode says whether `data` is sent; otherwise the target must fill it.
    pub fn raw(command: Command, data: Vec<u8>) -> Result<Self, Error> {
        if data.len() > i32::MAX as usize {
            return Err(Error::Request("an IO must be smaller than 2 GiB"));
        }
        Ok(Self::new(command, data))
    }

    fn new(command: Command, data: Vec<u8>) -> Self {
        let hint = command.latency_hint();
        Self { tag: 0, command, data, block_bytes: None, hint, condition: None }
    }

    fn blocks(opcode: u8, ns: &Namespace, offset: u64, data: Vec<u8>) -> Result<Self, Error> {
        let (lba, _) = ns.blocks(offset, data.len() as u64)?;
        let request = Self::raw(Command::blocks(opcode, ns.id, lba, 1), data)?;
        Ok(Self { block_bytes: Some(ns.block_bytes), ..request })
    }

    /// Sets the number that the reply echoes.
    #[must_use]
    pub fn tag(self, tag: u64) -> Self {
        Self { tag, ..self }
    }

    /// Sets its priority among this tenant's requests. While they wait here for credit, the three
    /// priorities send 16, 4 and 2 commands in turn. A read or write takes it to the target too.
    #[must_use]
    pub fn priority(mut self, hint: LatencyHint) -> Self {
        if matches!(self.command.opcode, io::READ | io::WRITE) {
            self.command.set_latency_hint(hint);
        }
        Self { hint, ..self }
    }

    /// Sends nothing more of it once `condition` is false, as a lease requires. If the target is
    /// then still owed a write's data, the controller fails with [`Error::Withheld`].
    #[must_use]
    pub fn only_while(self, condition: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { condition: Some(Condition(Box::new(condition))), ..self }
    }

    pub(crate) fn is_allowed(&self) -> bool {
        self.condition.as_ref().is_none_or(|condition| condition.0())
    }

    /// Makes a write durable before its reply (force unit access).
    #[must_use]
    pub fn durable(mut self) -> Self {
        self.command.cdw12 |= io::FUA;
        self
    }
}

/// Whether the command's data goes to the controller.
pub(crate) fn sends_data(command: &Command) -> bool {
    let code = if command.opcode == fabrics::OPCODE { command.nsid as u8 } else { command.opcode };
    code & 1 != 0
}
