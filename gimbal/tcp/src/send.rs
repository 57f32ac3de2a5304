//! To the host: R2Ts, then each reply as its data in one PDU and a response.
//!
//! The response is always sent, never folded into the data's SUCCESS flag: some hosts mishandle
//! the flag, and the response carries the credit.

use crate::{Connection, challenge::Challenge, receive::Receiver};
use gimbal_target::{Buffer, Ending, LARGE_BUFFER, QueueId, Target};
use gimbal_wire::tcp::{
    DIGEST_LEN, Framing, Initialize, MAX_TERMINATE_DATA, ResponseCapsule, Terminate, Transfer,
    Violation, flag, kind,
};
use gimbal_wire::{Completion, Crc32c};
use zerocopy::{Immutable, IntoBytes};

/// Where headers are staged: aligned, and after room for the digest of the data before them.
const HEADER_AT: usize = 8;
const STAGING: usize = HEADER_AT + size_of::<Terminate>() + MAX_TERMINATE_DATA;

/// How far the oldest reply's data has been sent.
#[derive(Debug)]
struct Progress {
    sent: usize,
    crc: Option<u32>,
}

#[derive(Debug, Default)]
pub(crate) struct Sender {
    /// Everything but data is built here, and `from..to` is still to go.
    staged: [u64; STAGING / 8],
    from: usize,
    to: usize,
    data: Option<Progress>,
    pub challenge: Challenge,
}

impl Sender {
    #[inline]
    pub fn has_staged(&self) -> bool {
        self.from != self.to
    }

    pub fn initialize(&mut self, digests: u8) {
        let mut response = Initialize::default();
        response.header = Framing::default().header(kind::IC_RESP, 0, 0);
        (response.digests, response.limit) = (digests, LARGE_BUFFER);
        self.stage(&response);
    }

    /// Closes the queue and stages a termination request, unless that would land inside another
    /// PDU or the queue is closed already. Returns whether it did.
    #[cold]
    pub fn terminate<B: Buffer>(
        &mut self,
        target: &mut Target<B>,
        queue: QueueId,
        violation: Violation,
        receiver: &Receiver,
    ) -> bool {
        let is_mid_pdu =
            self.has_staged() || self.data.is_some() || self.challenge != Challenge::None;
        let is_due = !is_mid_pdu && target.is_open(queue);
        if is_due {
            target.close(queue, Ending::Disconnected);
            self.stage(&violation.terminate(kind::C2H_TERM, receiver.header().len() as u32));
            self.append(receiver.header());
        }
        is_due
    }

    /// Leaves out the first `len` bytes of what is staged.
    pub fn skip(&mut self, len: usize) {
        self.from += len;
    }

    #[inline]
    pub fn stage(&mut self, header: &(impl IntoBytes + Immutable)) {
        (self.from, self.to) = (HEADER_AT, HEADER_AT);
        self.append(header.as_bytes());
    }

    #[inline]
    fn append(&mut self, bytes: &[u8]) {
        self.staged.as_mut_bytes()[self.to..][..bytes.len()].copy_from_slice(bytes);
        self.to += bytes.len();
    }

    #[inline]
    fn stage_with_digest<C: Crc32c>(
        &mut self,
        framing: Framing,
        header: &(impl IntoBytes + Immutable),
    ) {
        self.stage(header);
        if framing.digests & flag::HEADER_DIGEST != 0 {
            self.append(&C::digest(&self.staged.as_bytes()[HEADER_AT..self.to]));
        }
    }

    #[inline]
    pub fn stage_response<C: Crc32c>(&mut self, framing: Framing, completion: Completion) {
        let header = framing.header(kind::RESPONSE, 0, 0);
        self.stage_with_digest::<C>(framing, &ResponseCapsule { header, completion });
    }

    #[inline]
    fn stage_data_header<C: Crc32c>(&mut self, framing: Framing, cid: u16, len: u32) {
        let header = framing.header(kind::C2H_DATA, flag::LAST, len);
        self.stage_with_digest::<C>(framing, &Transfer { header, cid, len, ..Transfer::default() });
        let data_at = HEADER_AT + usize::from(header.pdo);
        if data_at > self.to {
            self.staged.as_mut_bytes()[self.to..data_at].fill(0);
            self.to = data_at;
        }
        let crc = (framing.digests & flag::DATA_DIGEST != 0).then_some(C::START);
        self.data = Some(Progress { sent: 0, crc });
    }
}

impl<C: Crc32c> Connection<C> {
    /// Writes what is due to the host into `out`, and returns how much.
    #[inline]
    pub fn send<B: Buffer>(&mut self, target: &mut Target<B>, out: &mut [u8]) -> usize {
        let (framing, mut written) = (self.framing.unwrap_or_default(), 0);
        loop {
            let sender = &mut self.sender;
            if sender.has_staged() {
                let len = (sender.to - sender.from).min(out.len() - written);
                out[written..][..len]
                    .copy_from_slice(&sender.staged.as_bytes()[sender.from..][..len]);
                (sender.from, written) = (sender.from + len, written + len);
                if sender.has_staged() {
                    return written;
                }
            }
            if let Some(violation) = self.violation
                && sender.terminate(target, self.queue, violation, &self.receiver)
            {
                continue;
            }
            if sender.data.is_none()
                && (sender.challenge != Challenge::None || target.needs_proof(self.queue))
            {
                if self.stage_challenge(target) {
                    continue;
                }
                return written;
            }
            if sender.data.is_none()
                && self.transfers.has_room()
                && let Some(wanted) = target.next_wanted(self.queue)
            {
                let (header, tag) = (framing.header(kind::R2T, 0, 0), self.transfers.open(wanted));
                let r2t = Transfer {
                    header,
                    cid: wanted.cid,
                    tag,
                    len: wanted.len,
                    ..Transfer::default()
                };
                sender.stage_with_digest::<C>(framing, &r2t);
                continue;
            }
            let Some(reply) = target.reply(self.queue) else { return written };
            match &mut sender.data {
                None if reply.data.is_empty() => {
                    sender.stage_response::<C>(framing, reply.completion)
                }
                None => {
                    sender.stage_data_header::<C>(
                        framing,
                        reply.completion.cid,
                        reply.data.len() as u32,
                    );
                    continue;
                }
                Some(progress) => {
                    let rest = &reply.data[progress.sent..];
                    let len = rest.len().min(out.len() - written);
                    crate::copy::<C>(&mut progress.crc, &mut out[written..][..len], &rest[..len]);
                    (progress.sent, written) = (progress.sent + len, written + len);
                    if len < rest.len() {
                        return written;
                    }
                    let crc = progress.crc;
                    sender.data = None;
                    sender.stage_response::<C>(framing, reply.completion);
                    if let Some(state) = crc {
                        sender.from = HEADER_AT - DIGEST_LEN;
                        sender.staged.as_mut_bytes()[sender.from..HEADER_AT]
                            .copy_from_slice(&(!state).to_le_bytes());
                    }
                }
            }
            target.retire(self.queue);
        }
    }
}
