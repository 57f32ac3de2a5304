//! Proof that a queue's host is still there, for a target that is in doubt of it.
//!
//! The proof is TCP's acknowledgement of new bytes. A target has no PDU that it may send unasked,
//! so it sends the start of one that it owes: the common header of a response, which is always the
//! same. The rest follows when a command without data ends, and until then nothing else is sent.

use crate::Connection;
use gimbal_target::{Buffer, Target};
use gimbal_wire::Crc32c;
use gimbal_wire::tcp::{Header, kind};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Challenge {
    #[default]
    None,
    Sent,
    Received,
}

impl<C: Crc32c> Connection<C> {
    /// Whether the target waits for [`Self::all_received`].
    #[inline]
    pub fn awaits_receipt(&self) -> bool {
        self.sender.challenge == Challenge::Sent
    }

    /// The host has acknowledged every byte that [`Self::send`] has given.
    #[cold]
    pub fn all_received<B: Buffer>(&mut self, target: &mut Target<B>) {
        if self.awaits_receipt() && !self.sender.has_staged() {
            self.sender.challenge = Challenge::Received;
            target.prove(self.queue);
        }
    }

    /// Between two replies, stages the next part of a challenge. Returns false if it has to wait.
    #[cold]
    pub(crate) fn stage_challenge<B: Buffer>(&mut self, target: &mut Target<B>) -> bool {
        let (sender, framing) = (&mut self.sender, self.framing.unwrap_or_default());
        if sender.challenge == Challenge::None {
            sender.stage(&framing.header(kind::RESPONSE, 0, 0));
            sender.challenge = Challenge::Sent;
            target.challenge(self.queue);
            return true;
        }
        if sender.challenge == Challenge::Received
            && target.hasten_bare_reply(self.queue)
            && let Some(reply) = target.reply(self.queue)
        {
            sender.stage_response::<C>(framing, reply.completion);
            sender.skip(size_of::<Header>());
            sender.challenge = Challenge::None;
            target.retire(self.queue);
            return true;
        }
        false
    }
}
