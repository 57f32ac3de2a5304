//! A host's end of one NVMe/TCP connection. Whatever the target sends must be exactly right.

use super::{Host, tcp::Socket};
use crate::{Seen, stage::Stage, target::Crc};
use gimbal_base::{Instant, Span};
use gimbal_wire::tcp::{
    CommandCapsule, DIGEST_LEN, Framing, Header, Initialize, ResponseCapsule, Terminate, Transfer,
    flag, kind,
};
use gimbal_wire::{Command, Crc32c, Sgl, Status};
use std::{cell::RefCell, collections::VecDeque, rc::Rc};
use zerocopy::{FromBytes, IntoBytes};

/// How long Linux waits for a command.
pub(super) const TIMEOUT: Span = Span::from_secs(30);

/// Why a host has no controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lost {
    Closed,
    /// It has been waiting since this time.
    TimedOut(Instant),
    Refused(Status),
    /// With this status and information.
    Terminated(u16, u32),
    /// It gave the controller up.
    Left,
}

/// A command's data.
#[derive(Debug)]
pub(super) enum Data {
    None,
    In(usize),
    Out(Vec<u8>),
    /// A bit of it is flipped after its digest is taken.
    Damaged(Vec<u8>),
}

#[derive(Debug)]
pub(super) struct Reply {
    pub cid: u16,
    pub status: Status,
    pub result: u64,
    pub data: Vec<u8>,
    /// When the command was sent.
    pub since: Instant,
}

struct Pending {
    cid: u16,
    since: Instant,
    /// What the target has yet to ask for or to send.
    data: Data,
    arrived: Vec<u8>,
}

pub(super) struct Queue {
    stage: Rc<Stage>,
    pub socket: Rc<RefCell<Socket>>,
    pub framing: Framing,
    pub is_initialized: bool,
    pub in_capsule: usize,
    /// Whether it leaves what arrives in the socket.
    pub is_deaf: bool,
    /// Whether it ignores R2Ts, and since when one has been ignored.
    pub withholds: Option<Option<Instant>>,
    qid: u16,
    last_cid: u16,
    /// Oldest first.
    pending: VecDeque<Pending>,
    /// The start of the next PDU.
    partial: Vec<u8>,
    was_challenged: bool,
}

fn read<T: FromBytes>(bytes: &[u8]) -> T {
    T::read_from_prefix(bytes).expect("the header is whole").0
}

impl Queue {
    pub fn open(host: &Host, port: u16, qid: u16, digests: u8, window: usize) -> Self {
        Self {
            stage: host.stage.clone(),
            socket: host.dial(port, window),
            framing: Framing { digests, alignment: 0 },
            is_initialized: false,
            in_capsule: 8192,
            is_deaf: false,
            withholds: None,
            qid,
            last_cid: u16::from_le_bytes(host.stage.dice.bytes()),
            pending: VecDeque::new(),
            partial: Vec::new(),
            was_challenged: false,
        }
    }

    pub fn initialize(&mut self) {
        let mut request = Initialize::default();
        (request.header, request.digests) =
            (self.framing.header(kind::IC_REQ, 0, 0), self.framing.digests);
        self.socket.borrow_mut().write(request.as_bytes());
    }

    /// When the oldest command was sent.
    pub fn waiting_since(&self) -> Option<Instant> {
        self.pending.front().map(|pending| pending.since)
    }

    pub fn send_pdu(&self, header: &[u8], data: &[u8], damaged: bool) {
        let socket = &mut *self.socket.borrow_mut();
        socket.write(header);
        if self.framing.digests & flag::HEADER_DIGEST != 0 {
            socket.write(&Crc::digest(header));
        }
        let Some((first, rest)) = data.split_first() else { return };
        socket.write(&[first ^ u8::from(damaged)]);
        socket.write(rest);
        if self.framing.digests & flag::DATA_DIGEST != 0 {
            socket.write(&Crc::digest(data));
        }
    }

    /// Sends a command, and returns its id.
    pub fn submit(&mut self, mut command: Command, mut data: Data) -> u16 {
        self.last_cid = self.last_cid.wrapping_add(1);
        command.cid = self.last_cid;
        let (len, carried) = match &data {
            Data::None => (0, &[][..]),
            Data::In(len) => (*len, &[][..]),
            Data::Out(bytes) | Data::Damaged(bytes) => {
                (bytes.len(), if bytes.len() <= self.in_capsule { &bytes[..] } else { &[] })
            }
        };
        command
            .set_sgl(if carried.is_empty() { Sgl::TRANSPORT } else { Sgl::IN_CAPSULE }, len as u32);
        let header = self.framing.header(kind::COMMAND, 0, carried.len() as u32);
        self.send_pdu(
            CommandCapsule { header, command }.as_bytes(),
            carried,
            matches!(data, Data::Damaged(_)),
        );
        if !carried.is_empty() {
            data = Data::None;
        }
        let since = self.stage.now();
        self.pending.push_back(Pending { cid: command.cid, since, data, arrived: Vec::new() });
        command.cid
    }

    /// The next reply that has arrived.
    pub fn next(&mut self) -> Result<Option<Reply>, Lost> {
        while let Some(pdu) = self.next_pdu() {
            if let Some(reply) = self.obey(&pdu)? {
                return Ok(Some(reply));
            }
        }
        if self.socket.borrow().has_ended() { Err(Lost::Closed) } else { Ok(None) }
    }

    /// Takes a whole PDU from the socket. A long one is gathered aside, so that the window opens.
    fn next_pdu(&mut self) -> Option<Vec<u8>> {
        let inbox = &mut self.socket.borrow_mut().inbox;
        loop {
            let whole =
                Header::read_from_prefix(&self.partial).map(|(header, _)| header.plen as usize);
            let wanted = whole.unwrap_or(size_of::<Header>());
            if self.partial.len() == wanted {
                self.was_challenged = false;
                return Some(std::mem::take(&mut self.partial));
            }
            if inbox.is_empty() || self.is_deaf {
                // A response's common header, and then silence.
                let is_challenge =
                    self.partial.len() == size_of::<Header>() && self.partial[0] == kind::RESPONSE;
                self.stage.count_if(is_challenge && !self.was_challenged, Seen::Challenged);
                self.was_challenged = is_challenge;
                return None;
            }
            let len = inbox.len().min(wanted - self.partial.len());
            self.partial.extend_from_slice(&inbox[..len]);
            inbox.drain(..len);
        }
    }

    fn find(&self, cid: u16) -> usize {
        let at = self.pending.iter().position(|pending| pending.cid == cid);
        at.unwrap_or_else(|| panic!("the target answered command {cid}, which is not outstanding"))
    }

    fn obey(&mut self, pdu: &[u8]) -> Result<Option<Reply>, Lost> {
        let header: Header = read(pdu);
        let extent = self.framing.check(header).unwrap_or_else(|why| panic!("{why}: {header:?}"));
        let (head, rest) = pdu.split_at(extent.header_len.into());
        let (data, digest) = rest.split_at(extent.data_len as usize);
        let (covered, header_digest) = head.split_at(head.len() - DIGEST_LEN);
        assert!(
            !extent.header_digest || Crc::digest(covered) == header_digest,
            "a wrong header digest"
        );
        assert!(!extent.data_digest || Crc::digest(data) == digest, "a wrong data digest");
        match header.kind {
            kind::IC_RESP if !self.is_initialized => {
                assert_eq!(read::<Initialize>(pdu).digests, self.framing.digests);
                self.is_initialized = true;
            }
            kind::C2H_TERM => {
                let Terminate { status, information, .. } = read(pdu);
                return Err(Lost::Terminated(status, u32::from_le_bytes(information)));
            }
            kind::R2T => self.answer(read(pdu)),
            kind::C2H_DATA => {
                let transfer: Transfer = read(pdu);
                let at = self.find(transfer.cid);
                let pending = &mut self.pending[at];
                assert!(
                    transfer.offset as usize == pending.arrived.len()
                        && transfer.len == extent.data_len
                );
                pending.arrived.extend_from_slice(data);
            }
            kind::RESPONSE => {
                let completion = read::<ResponseCapsule>(pdu).completion;
                let Pending { cid, since, data, arrived } =
                    self.pending.remove(self.find(completion.cid)).expect("it was found");
                let (status, result) = (completion.status(), completion.result);
                let is_whole = match data {
                    Data::None => arrived.is_empty(),
                    Data::In(len) => arrived.len() == len,
                    Data::Out(_) | Data::Damaged(_) => false,
                };
                assert!(
                    !status.is_ok() || is_whole && completion.sq_id == self.qid,
                    "{completion:?} came early"
                );
                return Ok(Some(Reply { cid, status, result, data: arrived, since }));
            }
            _ => panic!("the target sent {header:?}"),
        }
        Ok(None)
    }

    fn answer(&mut self, r2t: Transfer) {
        if let Some(since) = &mut self.withholds {
            since.get_or_insert(self.stage.now());
            return;
        }
        let at = self.find(r2t.cid);
        let (bytes, damaged) = match std::mem::replace(&mut self.pending[at].data, Data::None) {
            Data::Out(bytes) => (bytes, false),
            Data::Damaged(bytes) => (bytes, true),
            _ => panic!("an R2T for a command that owes nothing: {r2t:?}"),
        };
        assert_eq!((r2t.offset, r2t.len as usize), (0, bytes.len()));
        let most = self.stage.dice.pick(&[4096, 128 << 10]);
        let spoiled = self.stage.dice.within(0..bytes.len()) / most;
        for (index, part) in bytes.chunks(most).enumerate() {
            let (offset, len) = ((index * most) as u32, part.len() as u32);
            let last = if offset + len == r2t.len { flag::LAST } else { 0 };
            let header = self.framing.header(kind::H2C_DATA, last, len);
            self.send_pdu(
                Transfer { header, offset, len, ..r2t }.as_bytes(),
                part,
                damaged && index == spoiled,
            );
        }
    }
}
