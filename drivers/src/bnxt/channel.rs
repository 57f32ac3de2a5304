//! The command channel to the card's firmware. A request is written to registers, and its answer
//! comes by DMA. One command runs at a time.

use super::Error;
use crate::clock::Clock;
use crate::dma::Arena;
use crate::mmio::{Registers, barrier};
use crate::pci::Function;
use crate::shared::Shared;
use alloc::vec::Vec;
use core::fmt;
use gimbal_base::Span;
use zerocopy::{FromBytes, Immutable, IntoBytes};

const BAR: usize = 0;
/// The register that starts a command. The request's window lies before it.
const TRIGGER: usize = 0x100;
/// The window that every firmware has, and that holds each of our requests.
const WINDOW: usize = 128;
const ANSWER_BYTES: usize = 4096;
const ANSWER_HEADER: usize = 8;
/// In a request's header: no completion ring, and the firmware itself as the target.
const NONE: u16 = u16::MAX;
const SHORT_SIGNATURE: u16 = 0x4321;
const SHORT_WORDS: usize = 4;
/// Firmware usually names half a second. A reset takes longer.
const MIN_TIMEOUT: Span = Span::from_secs(2);

/// A kind of request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Command {
    pub name: &'static str,
    pub code: u16,
    pub len: usize,
    /// How much of the answer every firmware must give.
    pub answer_len: usize,
}

/// Firmware's reason for refusing a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u16);

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            1 => "it failed",
            2 => "bad parameters",
            3 => "access denied",
            4 => "out of resources",
            5 => "bad flags",
            6 => "bad enables",
            u16::MAX => "not supported",
            other => return write!(f, "error {other:#x}"),
        })
    }
}

/// A request. What is not set is zero.
pub(super) struct Request {
    command: Command,
    words: [u32; WINDOW / 4],
}

impl Command {
    pub fn request(self) -> Request {
        Request { command: self, words: [0; _] }
    }
}

impl Request {
    /// Sets the field at `offset`, which counts from the start of the header.
    pub fn set<T: IntoBytes + Immutable>(mut self, offset: usize, value: T) -> Self {
        let fields = &mut self.words.as_mut_bytes()[..self.command.len];
        fields[offset..][..size_of::<T>()].copy_from_slice(value.as_bytes());
        self
    }
}

/// An answer, header included, without the byte that marked it complete.
pub(super) struct Reply(pub Vec<u8>);

impl Reply {
    /// The field at `offset`. One that older firmware leaves out is zero.
    pub fn get<T: FromBytes>(&self, offset: usize) -> T {
        let field = self.0.get(offset..).and_then(|rest| T::read_from_prefix(rest).ok());
        field.map_or_else(T::new_zeroed, |(value, _)| value)
    }
}

pub(super) struct Channel<'a, R, C> {
    registers: R,
    pub clock: &'a C,
    /// Holds the request in the short form, where the window only points to it.
    request: Shared<u32>,
    answer: Shared<u8>,
    sequence: u16,
    /// Firmware reads the whole window, so what a request leaves of it must be cleared.
    window: usize,
    short_only: bool,
    timeout: Span,
}

impl<'a, R: Registers, C: Clock> Channel<'a, R, C> {
    pub fn new(function: &Function<R>, arena: &mut Arena, clock: &'a C) -> Result<Self, Error> {
        Ok(Self {
            registers: function.registers(BAR, 0, TRIGGER + 4).ok_or(Error::BadBar(BAR))?,
            clock,
            request: Shared::new(arena, ANSWER_BYTES / 4)?,
            answer: Shared::new(arena, ANSWER_BYTES)?,
            sequence: 0,
            window: WINDOW,
            short_only: false,
            timeout: MIN_TIMEOUT,
        })
    }

    /// Adopts what firmware says of its channel.
    pub fn adjust(&mut self, window: u16, short_only: bool, timeout: Span) {
        self.window = if window == 0 { WINDOW } else { usize::from(window).min(TRIGGER) };
        self.short_only = short_only;
        self.timeout = timeout.max(MIN_TIMEOUT);
    }

    /// Runs a command.
    pub fn ask(&mut self, request: Request) -> Result<Reply, Error> {
        let Command { name, code, answer_len, .. } = request.command;
        self.sequence = self.sequence.wrapping_add(1);
        (0..ANSWER_BYTES).for_each(|at| self.answer.write(at, 0));
        self.send(
            request.set(0, [code, NONE, self.sequence, NONE]).set(8, self.answer.bus_address(0)),
        );
        let reply = self.clock.wait(self.timeout, || self.reply()).ok_or(Error::Timeout(name))?;
        match reply.get::<[u16; 3]>(0) {
            [_, kind, sequence] if (kind, sequence) != (code, self.sequence) => {
                Err(Error::Malformed(name))
            }
            [0, ..] if reply.0.len() < answer_len => Err(Error::Malformed(name)),
            [0, ..] => Ok(reply),
            [status, ..] => Err(Error::Refused(name, Status(status))),
        }
    }

    /// Runs a command that the card works without, so that a refusal is no error.
    pub fn try_ask(&mut self, request: Request) -> Result<Option<Reply>, Error> {
        match self.ask(request) {
            Err(Error::Refused(..)) => Ok(None),
            other => other.map(Some),
        }
    }

    fn send(&mut self, Request { command, mut words }: Request) {
        let mut count = self.window / 4;
        if self.short_only || command.len > self.window {
            words.iter().enumerate().for_each(|(at, &word)| self.request.write(at, word));
            let short = Command { len: 4 * SHORT_WORDS, ..command }.request();
            let short = short.set(0, [command.code, SHORT_SIGNATURE, 0, command.len as u16]);
            (words, count) = (short.set(8, self.request.bus_address(0)).words, SHORT_WORDS);
        }
        // The cleared answer, and all that the request points to, come before the trigger.
        barrier::stores();
        for at in 0..count {
            self.registers.write32(4 * at, words.get(at).copied().unwrap_or(0));
        }
        self.registers.write32(TRIGGER, 1);
    }

    /// The answer, once its last byte is 1.
    fn reply(&self) -> Option<Reply> {
        let read_len = || usize::from(u16::from_le_bytes([6, 7].map(|at| self.answer.read(at))));
        let len = read_len();
        if !(ANSWER_HEADER + 1..=ANSWER_BYTES).contains(&len) || self.answer.read(len - 1) != 1 {
            return None;
        }
        barrier::loads();
        // The length's two bytes may have been read on either side of its arrival.
        (read_len() == len).then(|| Reply((0..len - 1).map(|at| self.answer.read(at)).collect()))
    }
}
