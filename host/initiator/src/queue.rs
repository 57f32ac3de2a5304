//! The protocol of one queue, without IO: commands become bytes, and bytes become completions.
//!
//! Every PDU that is accepted advances a command in flight, so a target cannot keep us reading.

use std::mem::offset_of;
use std::time::Instant;

use gimbal_wire::tcp::{
    CommandCapsule, DIGEST_LEN, Extent, Fatal, Framing, Header, Initialize, ResponseCapsule,
    Terminate, Transfer, Violation, flag, kind,
};
use gimbal_wire::{Command, Completion, Crc32c, Sgl, Status};
use slab::Slab;
use zerocopy::FromBytes;

use crate::Error;
use crate::book::{Book, Piece};
use crate::pdu::{Crc, Outbox};
use crate::request::sends_data;
use crate::window::{Class, Window};

/// A command id is a slot and, above these bits, a count that exposes stale answers.
const SLOT_BITS: u32 = 12;
/// The deepest queue. It leaves out id 0xffff, which error logs reserve.
pub const MAX_DEPTH: u16 = (1 << SLOT_BITS) - 1;
/// The least MAXH2CDATA that a controller may announce.
const MIN_DATA_PDU: u32 = 4096;

/// What the queues of a controller share.
pub struct Shared {
    pub book: Book,
    pub window: Window,
    pub now: Instant,
}

/// A command in flight.
struct Slot {
    cid: u16,
    piece: Piece,
    sends_data: bool,
    /// The credit window that it counts against, if any.
    class: Option<Class>,
    /// Bytes of the piece received, or put in the outbox.
    moved: u32,
    bad_digest: bool,
    /// Where its capsule starts in the outgoing stream.
    position: u64,
    /// Where the data that it has put in the outbox ends.
    data_end: u64,
    since: Instant,
}

/// A data PDU whose header has been read.
struct Incoming {
    slot: usize,
    left: u32,
    /// The running digest, if one follows the data.
    crc: Option<u32>,
    ends_command: bool,
}

pub struct Queue {
    pub outbox: Outbox,
    slots: Slab<Slot>,
    generation: u16,
    /// MAXH2CDATA, once the controller has answered our first PDU.
    max_data_pdu: Option<u32>,
    incoming: Option<Incoming>,
}

impl Queue {
    pub fn new(digests: u8) -> Self {
        let mut outbox = Outbox::default();
        outbox.framing = Framing { digests, alignment: 0 };
        outbox.push(kind::IC_REQ, 0, &[], |header| {
            let mut request = Initialize::default();
            (request.header, request.digests) = (header, digests);
            request
        });
        Self { outbox, slots: Slab::new(), generation: 0, max_data_pdu: None, incoming: None }
    }

    pub fn is_initialized(&self) -> bool {
        self.max_data_pdu.is_some()
    }

    pub fn in_flight(&self) -> usize {
        self.slots.len()
    }

    /// When the oldest command in flight was sent.
    pub fn oldest(&self) -> Option<Instant> {
        self.slots.iter().map(|(_, slot)| slot.since).min()
    }

    /// Sends a command, with its data if that is at most `capsule_bytes`.
    pub fn send(
        &mut self,
        (mut command, piece): (Command, Piece),
        capsule_bytes: u32,
        class: Option<Class>,
        shared: &mut Shared,
    ) {
        let sends_data = sends_data(&command);
        let inline = if sends_data && piece.len <= capsule_bytes { piece.len } else { 0 };
        self.generation = self.generation.wrapping_add(1);
        command.cid = self.slots.vacant_key() as u16 | self.generation << SLOT_BITS;
        command.set_sgl(if inline > 0 { Sgl::IN_CAPSULE } else { Sgl::TRANSPORT }, piece.len);
        let index = self.slots.insert(Slot {
            cid: command.cid,
            piece,
            sends_data,
            class,
            moved: inline,
            bad_digest: false,
            position: self.outbox.position(),
            data_end: 0,
            since: shared.now,
        });
        if let Some(class) = class {
            shared.window.take(class);
        }
        let data = &shared.book.data(piece)[..inline as usize];
        self.outbox.push(kind::COMMAND, 0, data, |header| CommandCapsule { header, command });
        if inline > 0 {
            self.slots[index].data_end = self.outbox.position();
        }
    }

    /// Fails if the outbox holds data that may no longer be sent. Only the end of its connection
    /// takes back a write that has been announced.
    pub fn check_outbox(&self, book: &Book) -> Result<(), Error> {
        let is_barred =
            |slot: &Slot| slot.data_end > self.outbox.sent() && !book.allows(slot.piece);
        if self.slots.iter().any(|(_, slot)| is_barred(slot)) {
            Err(Error::Withheld)
        } else {
            Ok(())
        }
    }

    /// Consumes what it can of `bytes`, and returns the rest: under 256 bytes of a header or digest.
    pub fn receive<'a>(
        &mut self,
        mut bytes: &'a [u8],
        shared: &mut Shared,
    ) -> Result<&'a [u8], Error> {
        loop {
            let used = match self.incoming.take() {
                None => self.header(bytes, shared)?,
                Some(incoming) => self.data(incoming, bytes, shared)?,
            };
            if used == 0 {
                return Ok(bytes);
            }
            bytes = &bytes[used..];
        }
    }

    fn header(&mut self, bytes: &[u8], shared: &mut Shared) -> Result<usize, Error> {
        let Ok((header, _)) = Header::read_from_prefix(bytes) else { return Ok(0) };
        let extent = self.outbox.framing.check(header)?;
        let len = usize::from(extent.header_len) + usize::from(extent.padding);
        let Some(bytes) = bytes.get(..len) else { return Ok(0) };
        let (fields, rest) = bytes.split_at(header.hlen.into());
        if extent.header_digest && !rest.starts_with(&Crc::digest(fields)) {
            return Err(Violation::from(Fatal::HeaderDigest).into());
        }
        match (header.kind, self.max_data_pdu) {
            (kind::C2H_TERM, _) => {
                return Err(Error::Terminated(read::<Terminate>(fields)?.status));
            }
            (kind::IC_RESP, None) => self.initialize(read(fields)?)?,
            (kind::RESPONSE, Some(_)) => self.response(read(fields)?, shared)?,
            (kind::C2H_DATA, Some(_)) => self.start_data(read(fields)?, extent)?,
            (kind::R2T, Some(max)) => self.send_data(read(fields)?, max, shared)?,
            _ => return Err(Violation::from(Fatal::Sequence).into()),
        }
        Ok(len)
    }

    fn initialize(&mut self, response: Initialize) -> Result<(), Error> {
        require(response.version == 0, offset_of!(Initialize, version))?;
        require(response.alignment <= 31, offset_of!(Initialize, alignment))?;
        require(response.limit >= MIN_DATA_PDU, offset_of!(Initialize, limit))?;
        if response.digests != self.outbox.framing.digests {
            return Err(Error::Unusable("did not agree to the digests that were asked for"));
        }
        self.outbox.framing.alignment = response.alignment;
        self.max_data_pdu = Some(response.limit & !3);
        Ok(())
    }

    /// The slot of a command that the target can have seen. An answer to any other would let a
    /// target that never reads make the outbox grow without bound.
    fn find(&self, cid: u16, field: usize) -> Result<usize, Violation> {
        let index = usize::from(cid & MAX_DEPTH);
        let seen = |slot: &Slot| slot.cid == cid && slot.position < self.outbox.sent();
        require(self.slots.get(index).is_some_and(seen), field).map(|()| index)
    }

    /// The slot of a transfer that continues its command's data in the right direction.
    fn continued(&self, transfer: &Transfer, to_target: bool) -> Result<usize, Violation> {
        let index = self.find(transfer.cid, offset_of!(Transfer, cid))?;
        let slot = &self.slots[index];
        if slot.sends_data != to_target {
            return Err(Fatal::Sequence.into());
        }
        require(transfer.len > 0, offset_of!(Transfer, len))?;
        if transfer.offset != slot.moved || transfer.len > slot.piece.len - slot.moved {
            return Err(Fatal::OutOfRange.into());
        }
        Ok(index)
    }

    fn send_data(&mut self, r2t: Transfer, max: u32, shared: &mut Shared) -> Result<(), Violation> {
        let index = self.continued(&r2t, true)?;
        let slot = &mut self.slots[index];
        let end = r2t.offset + r2t.len;
        let wanted = &shared.book.data(slot.piece)[r2t.offset as usize..end as usize];
        for data in wanted.chunks(max as usize) {
            let (offset, len) = (slot.moved, data.len() as u32);
            slot.moved += len;
            let flags = if slot.moved == end { flag::LAST } else { 0 };
            let build = |header| Transfer { header, offset, len, reserved: 0, ..r2t };
            self.outbox.push(kind::H2C_DATA, flags, data, build);
        }
        slot.data_end = self.outbox.position();
        Ok(())
    }

    fn start_data(&mut self, transfer: Transfer, extent: Extent) -> Result<(), Violation> {
        let slot = self.continued(&transfer, false)?;
        require(transfer.len == extent.data_len, offset_of!(Transfer, len))?;
        let ends_command = transfer.header.flags & flag::SUCCESS != 0;
        let last = transfer.header.flags & flag::LAST != 0;
        require(last || !ends_command, offset_of!(Header, flags))?;
        let crc = extent.data_digest.then_some(Crc::START);
        self.incoming = Some(Incoming { slot, left: transfer.len, crc, ends_command });
        Ok(())
    }

    fn data(
        &mut self,
        mut pdu: Incoming,
        bytes: &[u8],
        shared: &mut Shared,
    ) -> Result<usize, Violation> {
        let slot = &mut self.slots[pdu.slot];
        let (data, rest) = bytes.split_at(bytes.len().min(pdu.left as usize));
        shared.book.data(slot.piece)[slot.moved as usize..][..data.len()].copy_from_slice(data);
        slot.moved += data.len() as u32;
        pdu.left -= data.len() as u32;
        pdu.crc = pdu.crc.map(|crc| Crc::update(crc, data));

        let trailer = if pdu.crc.is_some() { DIGEST_LEN } else { 0 };
        if pdu.left > 0 || rest.len() < trailer {
            self.incoming = Some(pdu);
            return Ok(data.len());
        }
        slot.bad_digest |= pdu.crc.is_some_and(|crc| !rest.starts_with(&(!crc).to_le_bytes()));
        if pdu.ends_command {
            let completion = Completion { cid: slot.cid, ..Completion::default() };
            self.complete(pdu.slot, completion, shared)?;
        }
        Ok(data.len() + trailer)
    }

    fn response(&mut self, capsule: ResponseCapsule, shared: &mut Shared) -> Result<(), Violation> {
        let completion = capsule.completion;
        let index = self.find(completion.cid, offset_of!(ResponseCapsule, completion.cid))?;
        // A failure carries no credit, which is no reason to open the window.
        if self.slots[index].class.is_some() && completion.status().is_ok() {
            shared.window.credit = completion.credit();
        }
        self.complete(index, completion, shared)
    }

    fn complete(
        &mut self,
        index: usize,
        mut completion: Completion,
        shared: &mut Shared,
    ) -> Result<(), Violation> {
        let slot = self.slots.remove(index);
        if completion.status().is_ok() {
            // Success without all the data would pass off stale bytes as read, or lose a write.
            if slot.moved != slot.piece.len {
                return Err(Fatal::Sequence.into());
            }
            if slot.bad_digest {
                completion.status_phase = Status::TRANSIENT_TRANSPORT.to_field();
            }
        }
        if let Some(class) = slot.class {
            shared.window.release(class);
        }
        shared.book.complete(slot.piece, completion, shared.now);
        Ok(())
    }
}

fn read<T: FromBytes>(fields: &[u8]) -> Result<T, Violation> {
    T::read_from_bytes(fields).map_err(|_| Violation::field(offset_of!(Header, hlen)))
}

fn require(valid: bool, field: usize) -> Result<(), Violation> {
    if valid { Ok(()) } else { Err(Violation::field(field)) }
}
