//! From the host: one PDU after another.

use crate::Connection;
use core::mem::offset_of;
use gimbal_target::{Buffer, LARGE_BUFFER, RequestId, SMALL_BUFFER, Target};
use gimbal_wire::Crc32c;
use gimbal_wire::tcp::{
    CommandCapsule, DIGEST_LEN, Extent, Fatal, Framing, Header, Initialize, MAX_HEADER, Transfer,
    Violation, flag, kind,
};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Why a connection ends: what the host did wrong, or nothing if the host itself said so.
type End = Option<Violation>;

/// What follows a header.
#[derive(Debug)]
struct Body {
    /// Whose buffer takes the data. That of a refused command is discarded.
    request: Option<RequestId>,
    /// The R2T that the data answers, unless it is in a capsule.
    tag: Option<u16>,
    padding: usize,
    offset: usize,
    left: usize,
    crc: Option<u32>,
    digest: [u8; DIGEST_LEN],
    digest_left: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Receiver {
    /// Headers are gathered here, which also aligns them.
    staged: [u64; MAX_HEADER / 8],
    have: usize,
    body: Option<Body>,
}

impl Receiver {
    #[inline]
    pub fn is_mid_pdu(&self) -> bool {
        self.have != 0 || self.body.is_some()
    }

    /// As much of the latest header as has arrived.
    pub fn header(&self) -> &[u8] {
        let len = usize::from(self.view::<Header>().hlen).max(size_of::<Header>());
        &self.staged.as_bytes()[..len.min(self.have)]
    }

    #[inline]
    fn view<T: FromBytes + Immutable + KnownLayout>(&self) -> &T {
        T::ref_from_prefix(self.staged.as_bytes()).expect("every header fits, aligned").0
    }
}

/// Splits up to `len` bytes off the front.
#[inline]
fn take<'a>(input: &mut &'a [u8], len: usize) -> &'a [u8] {
    let (front, rest) = input.split_at(len.min(input.len()));
    *input = rest;
    front
}

impl<C: Crc32c> Connection<C> {
    #[inline]
    pub(crate) fn parse<B: Buffer>(
        &mut self,
        target: &mut Target<B>,
        all: &[u8],
    ) -> Result<usize, End> {
        let mut input = all;
        while !input.is_empty() {
            if self.receiver.body.is_none() {
                self.parse_header(target, &mut input)?;
            } else if !self.parse_body(target, &mut input) {
                break;
            }
        }
        Ok(all.len() - input.len())
    }

    #[inline]
    fn parse_header<B: Buffer>(
        &mut self,
        target: &mut Target<B>,
        input: &mut &[u8],
    ) -> Result<(), End> {
        // One copy of as much as any header could be is cheaper than one for each of its parts.
        let receiver = &mut self.receiver;
        let before = receiver.have;
        let ahead = take(&mut { *input }, MAX_HEADER - before);
        receiver.have += ahead.len();
        receiver.staged.as_mut_bytes()[before..receiver.have].copy_from_slice(ahead);
        if receiver.have < size_of::<Header>() {
            *input = &[];
            return Ok(());
        }
        let header = *receiver.view::<Header>();
        let extent = match (header.kind, self.framing) {
            (kind::COMMAND | kind::H2C_DATA, Some(framing)) => framing.check(header)?,
            (kind::IC_REQ, None) => Framing::default().check(header)?,
            (kind::H2C_TERM, _) => return Err(None),
            (kind::COMMAND | kind::H2C_DATA | kind::IC_REQ, _) => {
                return Err(Some(Fatal::Sequence.into()));
            }
            _ => return Err(Some(Violation::field(offset_of!(Header, kind)))),
        };
        if extent.data_len > if header.kind == kind::COMMAND { SMALL_BUFFER } else { LARGE_BUFFER }
        {
            return Err(Some(Fatal::LimitExceeded.into()));
        }
        let len = usize::from(extent.header_len);
        take(input, len - before);
        if receiver.have < len {
            return Ok(());
        }
        if extent.header_digest
            && let Some((covered, &digest)) = receiver.staged.as_bytes()[..len].split_last_chunk()
            && C::digest(covered) != digest
        {
            return Err(Some(Violation {
                status: Fatal::HeaderDigest,
                information: u32::from_le_bytes(digest),
            }));
        }
        self.obey(target, header.kind, extent)?;
        self.receiver.have = 0;
        Ok(())
    }

    /// Acts on a whole header.
    #[inline]
    fn obey<B: Buffer>(
        &mut self,
        target: &mut Target<B>,
        kind: u8,
        extent: Extent,
    ) -> Result<(), Violation> {
        let (request, tag, offset) = match kind {
            kind::COMMAND => {
                let command = &self.receiver.view::<CommandCapsule>().command;
                (
                    target
                        .receive(self.queue, command, extent.data_len)
                        .or(Err(Fatal::Sequence))?,
                    None,
                    0,
                )
            }
            kind::H2C_DATA => {
                let pdu = self.receiver.view::<Transfer>();
                (Some(self.transfers.accept(pdu, extent.data_len)?), Some(pdu.tag), pdu.offset)
            }
            _ => return self.initialize(),
        };
        if extent.data_len != 0 {
            self.receiver.body = Some(Body {
                request,
                tag,
                padding: extent.padding.into(),
                offset: offset as usize,
                left: extent.data_len as usize,
                crc: extent.data_digest.then_some(C::START),
                digest: [0; DIGEST_LEN],
                digest_left: if extent.data_digest { DIGEST_LEN } else { 0 },
            });
        }
        Ok(())
    }

    #[cold]
    fn initialize(&mut self) -> Result<(), Violation> {
        let request = self.receiver.view::<Initialize>();
        if request.version != 0 {
            return Err(Violation {
                status: Fatal::Unsupported,
                information: offset_of!(Initialize, version) as u32,
            });
        }
        if request.alignment > 31 {
            return Err(Violation::field(offset_of!(Initialize, alignment)));
        }
        let digests = request.digests & (flag::HEADER_DIGEST | flag::DATA_DIGEST);
        self.framing = Some(Framing { digests, alignment: request.alignment });
        self.sender.initialize(digests);
        Ok(())
    }

    /// Returns false if the data has nowhere to go yet.
    #[inline]
    fn parse_body<B: Buffer>(&mut self, target: &mut Target<B>, input: &mut &[u8]) -> bool {
        let Some(body) = &mut self.receiver.body else { return true };
        body.padding -= take(input, body.padding).len();
        let data = match body.request.map(|id| target.buffer(id)) {
            Some(None) => return false,
            Some(Some(buffer)) => {
                let data = take(input, body.left);
                crate::copy::<C>(&mut body.crc, &mut buffer[body.offset..][..data.len()], data);
                data
            }
            None => take(input, body.left),
        };
        body.offset += data.len();
        body.left -= data.len();
        for &byte in take(input, body.digest_left) {
            body.digest[DIGEST_LEN - body.digest_left] = byte;
            body.digest_left -= 1;
        }
        if body.left == 0 && body.digest_left == 0 {
            let intact = body.crc.is_none_or(|state| !state == u32::from_le_bytes(body.digest));
            let whole = body.tag.map_or(Some(intact), |tag| self.transfers.pdu_ended(tag, intact));
            if let (Some(id), Some(intact)) = (body.request, whole) {
                target.data_arrived(id, intact);
            }
            self.receiver.body = None;
        }
        true
    }
}
