//! The NVMe/TCP transport: turns a byte stream into a [`Target`]'s commands, and its replies into
//! bytes.
//!
//! A [`Connection`] owns no socket. It is handed whatever bytes have arrived and whatever room
//! there is to send, cut anywhere, and copies data straight between those and the drive's buffers.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod challenge;
mod receive;
mod send;
mod transfers;

use alloc::string::ToString;
use core::marker::PhantomData;
use gimbal_target::{Buffer, Ending, QueueId, Target};
use gimbal_wire::tcp::{Framing, Violation};
use gimbal_wire::{Crc32c, fabrics::DiscoveryEntry, text};

/// The transport's part of the discovery entry for a subsystem on `port`.
pub fn route(port: u16) -> DiscoveryEntry {
    let mut entry = DiscoveryEntry::default();
    (entry.trtype, entry.adrfam, entry.portid) = (DiscoveryEntry::TCP, DiscoveryEntry::IPV4, port);
    entry.trsvcid = text::padded(port.to_string().as_bytes(), b' ');
    entry
}

/// One TCP connection, which is one queue. `C` computes its digests.
#[derive(Debug)]
pub struct Connection<C> {
    queue: QueueId,
    /// Set by the host's first PDU.
    framing: Option<Framing>,
    receiver: receive::Receiver,
    sender: send::Sender,
    transfers: transfers::Transfers,
    violation: Option<Violation>,
    crc: PhantomData<C>,
}

impl<C: Crc32c> Connection<C> {
    /// A connection for a queue that has just been [opened](Target::open).
    pub fn new(queue: QueueId) -> Self {
        Self {
            queue,
            framing: None,
            receiver: receive::Receiver::default(),
            sender: send::Sender::default(),
            transfers: transfers::Transfers::default(),
            violation: None,
            crc: PhantomData,
        }
    }

    /// Takes bytes from the host and returns how many. It takes fewer than all only while a
    /// capsule's data waits for a buffer; the target signals the queue when it has one.
    ///
    /// Once the queue is closed, [`Self::send`] once more and end the connection. After a breach of
    /// the protocol, it stays open until the PDU that is being sent has ended.
    #[inline]
    pub fn receive<B: Buffer>(&mut self, target: &mut Target<B>, input: &[u8]) -> usize {
        if !target.is_open(self.queue) || self.violation.is_some() {
            return input.len();
        }
        self.parse(target, input).unwrap_or_else(|violation| {
            self.violation = violation;
            match violation {
                Some(why) => _ = self.sender.terminate(target, self.queue, why, &self.receiver),
                None => target.close(self.queue, Ending::Disconnected),
            }
            input.len()
        })
    }

    /// Whether [`Self::send`] may have something.
    #[inline]
    pub fn has_output<B: Buffer>(&self, target: &Target<B>) -> bool {
        self.sender.has_staged() || target.has_output(self.queue)
    }

    /// Whether the host has sent part of a PDU, and so has more to send.
    #[inline]
    pub fn expects_more(&self) -> bool {
        self.receiver.is_mid_pdu()
    }

    /// The breach of the protocol that ended the connection, if one did.
    pub fn violation(&self) -> Option<Violation> {
        self.violation
    }
}

/// Copies a piece of a PDU's data, and runs it through `crc` if there is to be a digest.
#[inline]
fn copy<C: Crc32c>(crc: &mut Option<u32>, to: &mut [u8], from: &[u8]) {
    match crc {
        Some(state) => *state = C::copy(*state, to, from),
        None => to.copy_from_slice(from),
    }
}
