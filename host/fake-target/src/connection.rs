//! One connection: a thread that reads commands, and one that sends each answer when it is due.

use std::collections::HashMap;
use std::io::{self, BufReader, Read, Write};
use std::mem::offset_of;
use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Instant;

use gimbal_auth::command::{CONNECT_ATR, RECEIVE, SEND};
use gimbal_auth::{Preference, Responder, State};
use gimbal_wire::fabrics::{self, Connect, ConnectData};
use gimbal_wire::tcp::{
    CommandCapsule, Framing, Header, Initialize, ResponseCapsule, Transfer, flag, kind,
};
use gimbal_wire::{Command, Completion, Crc32c, Nqn, PortableCrc, Sgl, Status};
use zerocopy::{FromBytes, IntoBytes};

use crate::Shared;
use crate::commands::{self, Outcome};

const MAX_DATA_PDU: usize = 4096;

struct Answer {
    due: Instant,
    bytes: Vec<u8>,
    ends_io: bool,
}

struct Connection<'a> {
    shared: &'a Shared,
    answers: Sender<Answer>,
    framing: Framing,
    qid: u16,
    host: String,
    flow_control: bool,
    responder: Option<Responder>,
    must_authenticate: bool,
    /// Writes that wait for data, with what has come.
    writes: HashMap<u16, (Command, Vec<u8>)>,
}

pub fn serve(shared: &Shared, stream: &TcpStream) {
    stream.set_nodelay(true).unwrap();
    let (answers, due) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(|| send(shared, stream, due));
        let (framing, host, writes, responder, must_authenticate) = Default::default();
        let mut connection = Connection {
            shared,
            answers,
            framing,
            qid: 0,
            host,
            flow_control: true,
            responder,
            must_authenticate,
            writes,
        };
        let mut reader = BufReader::new(stream);
        while connection.next_pdu(&mut reader).is_ok() {}
    });
}

fn send(shared: &Shared, mut stream: &TcpStream, answers: Receiver<Answer>) -> io::Result<()> {
    for Answer { due, bytes, ends_io } in answers {
        thread::sleep(due - Instant::now());
        shared.state().in_flight -= u32::from(ends_io);
        bytes.chunks(shared.script.segment_bytes).try_for_each(|part| stream.write_all(part))?;
    }
    Ok(())
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        self.shared.state().breached |= thread::panicking();
    }
}

impl Connection<'_> {
    fn next_pdu(&mut self, reader: &mut impl Read) -> io::Result<()> {
        let mut header = Header::default();
        reader.read_exact(header.as_mut_bytes())?;
        let extent = self.framing.check(header).unwrap();
        let mut pdu = header.as_bytes().to_vec();
        pdu.resize(header.plen as usize, 0);
        reader.read_exact(&mut pdu[size_of::<Header>()..])?;

        let (fields, rest) = pdu.split_at(header.hlen.into());
        let start = usize::from(extent.header_len + extent.padding);
        let (data, trailer) = pdu[start..].split_at(extent.data_len as usize);
        assert!(!extent.header_digest || rest.starts_with(&PortableCrc::digest(fields)));
        assert!(!extent.data_digest || trailer == PortableCrc::digest(data));
        assert!(
            data.is_empty() || start % (4 * (usize::from(self.shared.script.alignment) + 1)) == 0
        );
        match header.kind {
            kind::IC_REQ => self.initialize(FromBytes::read_from_bytes(fields).unwrap()),
            kind::COMMAND => {
                self.command(CommandCapsule::read_from_bytes(fields).unwrap().command, data)
            }
            kind::H2C_DATA => self.write_data(FromBytes::read_from_bytes(fields).unwrap(), data),
            kind::H2C_TERM => return Err(io::ErrorKind::ConnectionAborted.into()),
            other => panic!("unexpected PDU type {other}"),
        }
        Ok(())
    }

    fn initialize(&mut self, mut pdu: Initialize) {
        self.framing.digests = pdu.digests;
        pdu.header = self.framing.header(kind::IC_RESP, 0, 0);
        (pdu.alignment, pdu.limit) = (self.shared.script.alignment, MAX_DATA_PDU as u32);
        let _ = self.answers.send(Answer {
            due: Instant::now(),
            bytes: pdu.as_bytes().to_vec(),
            ends_io: false,
        });
    }

    fn command(&mut self, command: Command, data: &[u8]) {
        if (command.opcode, command.nsid) == (fabrics::OPCODE, fabrics::CONNECT.into()) {
            let (connect, names) =
                (Connect::parse(&command), ConnectData::read_from_bytes(data).unwrap());
            if connect.qid == u16::MAX {
                let place = match self.shared.state().keeps_controllers {
                    true => Connect::QID_AT.into(),
                    false => 1 << 16 | offset_of!(ConnectData, cntlid) as u64,
                };
                return self.reply(&command, Status::CONNECT_PARAMETERS, place, &[]);
            }
            assert!(connect.qid <= self.shared.script.queues);
            assert!(
                connect.qid == 0
                    || (connect.sqsize <= self.shared.script.depth && names.cntlid == 7)
            );
            self.flow_control = command.cdw11 & 1 << 18 == 0;
            let [host, subsystem] =
                [names.hostnqn, names.subnqn].map(|name| Nqn::from_field(&name).unwrap());
            self.host = host.to_string();
            let keys = self.shared.script.keys.clone();
            self.must_authenticate = keys.is_some() && subsystem != Nqn::discovery();
            self.responder =
                keys.map(|keys| Responder::new(keys, host, subsystem, Preference::default()));
            let result = 7 | if self.must_authenticate { CONNECT_ATR } else { 0 };
            self.answer(&command, Ok((result, Vec::new())));
            self.qid = connect.qid;
            return;
        }
        let mut state = self.shared.state();
        state.commands.push((self.qid, self.host.clone(), command));
        state.in_flight += u32::from(self.qid != 0);
        state.peak_in_flight = state.peak_in_flight.max(state.in_flight);
        drop(state);
        if let Some(responder) = &mut self.responder {
            if command.opcode == fabrics::OPCODE && matches!(command.nsid as u8, SEND | RECEIVE) {
                let outcome = commands::authenticate(responder, &command, data);
                return self.answer(&command, outcome);
            }
            assert!(!self.must_authenticate || responder.state() == State::Authenticated);
        }
        if self.qid == 0 {
            return self.answer(&command, commands::admin(self.shared, &command));
        }
        assert!(data.len() <= self.shared.script.capsule_bytes as usize);
        assert_eq!(
            command.sgl().kind,
            if data.is_empty() { Sgl::TRANSPORT } else { Sgl::IN_CAPSULE }
        );
        self.proceed(command, data.to_vec());
    }

    /// Asks for the next burst of a write's data, or carries out a command that has it all.
    fn proceed(&mut self, command: Command, data: Vec<u8>) {
        let missing = command.sgl().len as usize - data.len();
        if command.opcode & 1 == 0 || missing == 0 {
            return self.answer(&command, commands::io(self.shared, &command, &data));
        }
        let r2t = Transfer {
            header: self.framing.header(kind::R2T, 0, 0),
            cid: command.cid,
            tag: !command.cid,
            offset: data.len() as u32,
            len: missing.min(self.shared.script.burst_bytes) as u32,
            reserved: 0,
        };
        self.writes.insert(command.cid, (command, data));
        self.post(&command, frame(r2t.as_bytes(), &[]), false);
    }

    fn write_data(&mut self, pdu: Transfer, data: &[u8]) {
        let (_, so_far) = self.writes.get_mut(&pdu.cid).unwrap();
        assert_eq!(
            (pdu.tag, pdu.offset as usize, pdu.len as usize),
            (!pdu.cid, so_far.len(), data.len())
        );
        assert!(data.len() <= MAX_DATA_PDU);
        so_far.extend(data);
        if pdu.header.flags & flag::LAST != 0 {
            let (command, data) = self.writes.remove(&pdu.cid).unwrap();
            self.proceed(command, data);
        }
    }

    fn answer(&self, command: &Command, outcome: Outcome) {
        let status = outcome.as_ref().err().copied().unwrap_or(Status::SUCCESS);
        let (result, data) = outcome.unwrap_or_default();
        self.reply(command, status, result, &data);
    }

    fn reply(&self, command: &Command, status: Status, result: u64, data: &[u8]) {
        let shortcut = !self.flow_control && !data.is_empty();
        let (mut bytes, mut offset) = (Vec::new(), 0);
        for part in data.chunks(self.shared.script.burst_bytes) {
            let len = part.len() as u32;
            let last = flag::LAST | if shortcut { flag::SUCCESS } else { 0 };
            let flags = if (offset + len) as usize == data.len() { last } else { 0 };
            let header = self.framing.header(kind::C2H_DATA, flags, len);
            let pdu = Transfer { header, cid: command.cid, offset, len, ..Transfer::default() };
            bytes.extend(frame(pdu.as_bytes(), part));
            offset += len;
        }
        if !shortcut {
            let (cid, status_phase) = (command.cid, status.to_field());
            let completion = Completion { result, sq_head: 0, sq_id: self.qid, cid, status_phase };
            let header = self.framing.header(kind::RESPONSE, 0, 0);
            bytes.extend(frame(ResponseCapsule { header, completion }.as_bytes(), &[]));
        }
        self.post(command, bytes, self.qid != 0);
    }

    fn post(&self, command: &Command, mut bytes: Vec<u8>, ends_io: bool) {
        (self.shared.script.tamper)(self.qid, command, &mut bytes);
        let due = Instant::now() + self.shared.script.latency * u32::from(ends_io);
        // The sender has gone if the host has.
        let _ = self.answers.send(Answer { due, bytes, ends_io });
    }
}

/// A PDU with the digests that its flags promise.
fn frame(fields: &[u8], data: &[u8]) -> Vec<u8> {
    let mut pdu = Vec::new();
    for (part, digest) in [(fields, flag::HEADER_DIGEST), (data, flag::DATA_DIGEST)] {
        pdu.extend(part);
        if fields[1] & digest != 0 {
            pdu.extend(PortableCrc::digest(part));
        }
    }
    pdu
}
