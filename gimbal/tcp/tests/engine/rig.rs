//! A target, a drive that finishes commands when told to, and hosts that send what a test says.

use gimbal_auth::{Group, Initiator, Keys, Preference, Random, Secret, State, command as auth};
use gimbal_base::{Instant, Span};
use gimbal_roster::{Extent, Roster, Tenant, Use, Volume};
use gimbal_switch::{Scheduler, Settings};
use gimbal_target::{
    Buffers, Directory, Drive, Ending, Export, LARGE_BUFFER, Listing, QueueId, RequestId,
    SMALL_BUFFER, Target,
};
use gimbal_tcp::Connection;
use gimbal_wire::fabrics::{self, ANY_CONTROLLER, Connect, ConnectData, Property};
use gimbal_wire::identify::{IdentifyController, IdentifyNamespace, NvmLimits};
use gimbal_wire::tcp::{
    CommandCapsule, Framing, Header, Initialize, ResponseCapsule, Transfer, flag, kind,
};
use gimbal_wire::{
    Command, Completion, Crc32c, DsmRange, Nqn, PortableCrc, QueueKind, Sgl, Status, io, register,
    text,
};
use std::{collections::VecDeque, ops::Range, sync::Arc};
use uuid::Uuid;
use zerocopy::{FromBytes, IntoBytes};

pub const DRIVE_BYTES: usize = 8 << 20;
pub const SMALL_BUFFERS: usize = 16;
pub const LARGE_BUFFERS: usize = 8;
pub const SMART_BYTE: u8 = 0x5a;
pub const QUEUES: usize = 32;
/// What buffers hold at first, as if it were another tenant's data.
pub const STALE_BYTE: u8 = 0xee;

pub fn nqn(name: &str) -> Nqn {
    format!("nqn.2027-01.test:{name}").parse().unwrap()
}

/// A tenant of one host, both of this name.
pub fn tenant(name: &str) -> Tenant {
    let id = Uuid::from_bytes(text::padded(name.as_bytes(), 0));
    Tenant {
        id,
        name: name.into(),
        hosts: vec![nqn(name)],
        policy: Default::default(),
        keys: None,
        drives: Vec::new(),
    }
}

pub fn keys(seed: u8) -> Keys {
    Keys { host: Secret::generate([seed; 32]), controller: None }
}

pub const MIB: usize = 1 << 20;

/// A volume of these mebibytes of the drive.
pub fn volume(nsid: u32, owner: &str, places: &[usize]) -> Volume {
    let extents = places
        .iter()
        .map(|place| Extent { start: (place * MIB) as u64, len: MIB as u64 })
        .collect();
    let (id, bytes) = (Uuid::from_u128(nsid.into()), (places.len() * MIB) as u64);
    Volume { id, name: format!("v{nsid}"), nsid, tenant: tenant(owner).id, bytes, extents }
}

pub fn roster(
    used: Use,
    allow_any_host: bool,
    tenants: impl IntoIterator<Item = Tenant>,
) -> Roster {
    let mut roster = Roster::default();
    roster.allow_any_host = allow_any_host;
    roster.drives.insert(0, used);
    tenants.into_iter().for_each(|tenant| roster.add_tenant(tenant));
    roster
}

pub fn pattern(seed: u8, len: usize) -> Vec<u8> {
    (0..len).map(|at| (at % 251) as u8 ^ (at >> 9) as u8 ^ seed).collect()
}

pub fn read(nsid: u32, offset: usize, len: usize) -> Command {
    Command::blocks(io::READ, nsid, offset as u64 / 512, len as u32 / 512)
}

pub fn write(nsid: u32, offset: usize, len: usize) -> Command {
    Command { opcode: io::WRITE, ..read(nsid, offset, len) }
}

pub fn deallocate(nsid: u32, ranges: &[(u64, u32)]) -> (Command, Vec<u8>) {
    let command = Command {
        cdw10: ranges.len() as u32 - 1,
        cdw11: io::DSM_DEALLOCATE,
        ..Command::new(io::DSM, nsid)
    };
    let ranges: Vec<_> =
        ranges.iter().map(|&(lba, blocks)| DsmRange { attributes: 0, blocks, lba }).collect();
    (command, text::padded::<4096>(ranges.as_bytes(), 0).into())
}

pub fn connect_data(subsystem: &Nqn, host: &str, cntlid: u16) -> ConnectData {
    let mut data = ConnectData::default();
    (data.cntlid, data.subnqn, data.hostnqn) = (cntlid, subsystem.to_field(), nqn(host).to_field());
    data
}

/// One host's end of a connection.
pub struct Peer {
    pub engine: Connection<PortableCrc>,
    pub framing: Framing,
    /// Bytes that the target has not taken, and bytes that the host has not parsed.
    pub sent: VecDeque<u8>,
    received: Vec<u8>,
    /// How many more bytes the host reads.
    pub window: usize,
    next_cid: u16,
}

/// A command that the drive has not finished.
struct InDrive {
    id: RequestId,
    queue: QueueKind,
    command: Command,
    buffer: Option<Vec<u8>>,
    len: usize,
}

pub struct Rig {
    pub target: Target<Vec<u8>>,
    pub subsystem: Nqn,
    pub peers: Vec<Peer>,
    pub media: Vec<u8>,
    /// Every command that has reached the drive.
    pub seen: Vec<Command>,
    /// The bytes of the drive that they have read or changed.
    pub touched: Vec<Range<usize>>,
    /// While it is set, the drive finishes nothing.
    pub paused: bool,
    /// How the drive ends each command.
    pub verdict: Status,
    /// The most bytes that cross the wire in one piece.
    pub piece: usize,
    in_drive: Vec<InDrive>,
    now: Instant,
}

impl Rig {
    /// Any host may use the whole drive.
    pub fn open() -> Self {
        Self::new(roster(Use::Whole, true, []))
    }

    pub fn new(roster: Roster) -> Self {
        Self::with(roster, true, Random::new(&[&pattern(1, 32)]))
    }

    /// Without `exports`, it is the discovery port.
    pub fn with(roster: Roster, exports: bool, random: Option<Random>) -> Self {
        Self::on(vec![0; DRIVE_BYTES], Group::default(), roster, exports, random)
    }

    /// With these contents of the drive, and this group preferred in authentication.
    pub fn on(
        media: Vec<u8>,
        group: Group,
        roster: Roster,
        exports: bool,
        random: Option<Random>,
    ) -> Self {
        let mut controller = IdentifyController::default();
        controller.sn = text::padded(b"S1", b' ');
        (controller.vwc, controller.oncs) = (1, u16::MAX);
        let mut export = Export::new(&controller, &NvmLimits::default(), LARGE_BUFFER);
        let mut namespace = IdentifyNamespace::default();
        (namespace.nsze, namespace.ncap, namespace.lbaf[0].lbads) =
            (DRIVE_BYTES as u64 / 512, 1, 9);
        export.add(1, &namespace).unwrap();
        let subsystem = export.nqn.clone();
        let listing = Listing {
            drive: 0,
            nqn: subsystem.clone(),
            serial: "S1".into(),
            route: gimbal_tcp::route(4420),
        };
        let switch = Settings { scheduler: Scheduler::Off, ..Settings::default() };
        let auth = Preference { group, ..Preference::default() };
        let directory = Directory { listings: vec![listing], switch, credits: true, auth };
        let pool = |count, len: u32| vec![vec![STALE_BYTE; len as usize]; count];
        let buffers = Buffers {
            private: pool(QUEUES + 1, SMALL_BUFFER),
            small: pool(SMALL_BUFFERS, SMALL_BUFFER),
            large: pool(LARGE_BUFFERS, LARGE_BUFFER),
        };
        let drive = exports.then_some(Drive { export, io_depth: 4, admin_depth: 1 });
        let mut target = Target::new(Arc::new(directory), drive, buffers, random, Instant::ZERO);
        target.set_roster(Arc::new(roster));
        target.advertise("192.0.2.1");
        Self {
            target,
            subsystem,
            peers: Vec::new(),
            media,
            seen: Vec::new(),
            touched: Vec::new(),
            paused: false,
            verdict: Status::SUCCESS,
            piece: usize::MAX,
            in_drive: Vec::new(),
            now: Instant::ZERO,
        }
    }

    /// Runs everything until nothing moves.
    pub fn settle(&mut self) {
        let mut out = vec![0; self.piece.min(1 << 16)];
        loop {
            let mut moved = self.target.is_computing();
            self.target.compute();
            while self.target.next_signalled().is_some() {}
            for peer in &mut self.peers {
                let input = peer.sent.as_slices().0;
                let taken =
                    peer.engine.receive(&mut self.target, &input[..input.len().min(self.piece)]);
                peer.sent.drain(..taken);
                let room = out.len().min(peer.window);
                let written = peer.engine.send(&mut self.target, &mut out[..room]);
                peer.window -= written;
                peer.received.extend(&out[..written]);
                moved |= taken + written != 0;
            }
            while let Some(next) = self.target.next_submission() {
                self.seen.push(*next.command);
                self.in_drive.push(InDrive {
                    id: next.id,
                    queue: next.queue,
                    command: *next.command,
                    buffer: next.buffer,
                    len: next.len as usize,
                });
            }
            assert!(
                self.in_drive.iter().filter(|command| command.queue == QueueKind::Admin).count()
                    <= 1
            );
            assert!(self.in_drive.len() <= 4);
            while let Some(InDrive { id, queue, command, mut buffer, len }) =
                self.in_drive.pop_if(|_| !self.paused)
            {
                self.execute(
                    queue,
                    &command,
                    &mut buffer.as_deref_mut().unwrap_or_default()[..len],
                );
                self.target.completed(id, self.verdict, buffer);
                moved = true;
            }
            if !moved && !self.target.has_signalled() {
                return;
            }
        }
    }

    fn execute(&mut self, queue: QueueKind, command: &Command, data: &mut [u8]) {
        let mut touch = |lba: u64, blocks: u32| {
            let bytes = lba as usize * 512..(lba as usize + blocks as usize) * 512;
            self.touched.push(bytes.clone());
            bytes
        };
        let (lba, blocks) = (command.lba(), command.block_count());
        match (queue, command.opcode) {
            (QueueKind::Admin, _) => data.fill(SMART_BYTE),
            (_, io::READ) => data.copy_from_slice(&self.media[touch(lba, blocks)]),
            (_, io::WRITE) => self.media[touch(lba, blocks)].copy_from_slice(data),
            (_, io::WRITE_ZEROES) => self.media[touch(lba, blocks)].fill(0),
            (_, io::DSM) => {
                for range in data.chunks(16).map(|entry| DsmRange::read_from_bytes(entry).unwrap())
                {
                    self.media[touch(range.lba, range.blocks)].fill(0);
                }
            }
            (_, opcode) => assert_eq!(opcode, io::FLUSH),
        }
    }

    /// Lets time pass, with a sweep each second.
    pub fn wait(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.now += Span::from_secs(1);
            self.target.set_time(self.now);
            self.target.sweep();
            self.settle();
        }
    }

    pub fn publish(&mut self, roster: Roster) {
        self.target.set_roster(Arc::new(roster));
        self.settle();
    }

    pub fn is_open(&self, peer: usize) -> bool {
        self.target.is_open(QueueId(peer as u16))
    }

    pub fn hang_up(&mut self, peer: usize) {
        self.target.close(QueueId(peer as u16), Ending::Disconnected);
        self.settle();
    }

    /// A connection on which nothing has been said.
    pub fn dial(&mut self) -> usize {
        let queue = QueueId(self.peers.len() as u16);
        self.target.open(queue);
        let (sent, received) = Default::default();
        let engine = Connection::new(queue);
        self.peers.push(Peer {
            engine,
            framing: Framing::default(),
            sent,
            received,
            window: usize::MAX,
            next_cid: 0,
        });
        queue.0.into()
    }

    /// A connection past its first exchange.
    pub fn greet(&mut self, framing: Framing) -> usize {
        let peer = self.dial();
        let mut request = Initialize::default();
        request.header = framing.header(kind::IC_REQ, 0, 0);
        (request.digests, request.alignment) = (framing.digests, framing.alignment);
        self.send(peer, request.as_bytes());
        let response = Initialize::read_from_bytes(&self.pdu(peer).unwrap().0).unwrap();
        assert_eq!(
            (response.header.kind, response.digests, response.alignment),
            (kind::IC_RESP, framing.digests, 0)
        );
        self.peers[peer].framing = framing;
        peer
    }

    pub fn send(&mut self, peer: usize, bytes: &[u8]) {
        self.peers[peer].sent.extend(bytes);
        self.settle();
    }

    /// A whole PDU, from what follows its common header.
    pub fn frame(&self, peer: usize, kind: u8, rest: &[u8], data: &[u8]) -> Vec<u8> {
        let header = self.peers[peer].framing.header(kind, 0, data.len() as u32);
        let mut pdu = [header.as_bytes(), rest].concat();
        if header.flags & flag::HEADER_DIGEST != 0 {
            pdu.extend(PortableCrc::digest(&pdu));
        }
        pdu.resize(pdu.len().max(header.pdo.into()), 0);
        pdu.extend(data);
        if header.flags & flag::DATA_DIGEST != 0 {
            pdu.extend(PortableCrc::digest(data));
        }
        pdu
    }

    /// A command's id and capsule. It moves `len` bytes, of which `inline` are in the capsule.
    pub fn capsule(
        &mut self,
        peer: usize,
        mut command: Command,
        inline: &[u8],
        len: usize,
    ) -> (u16, Vec<u8>) {
        let cid = &mut self.peers[peer].next_cid;
        *cid = cid.wrapping_add(0x1001);
        command.cid = *cid;
        command
            .set_sgl(if inline.is_empty() { Sgl::TRANSPORT } else { Sgl::IN_CAPSULE }, len as u32);
        let capsule = CommandCapsule { header: Header::default(), command };
        (command.cid, self.frame(peer, kind::COMMAND, &capsule.as_bytes()[8..], inline))
    }

    /// Sends a command without waiting, and returns its id.
    pub fn start(&mut self, peer: usize, command: Command, inline: &[u8], len: usize) -> u16 {
        let (cid, capsule) = self.capsule(peer, command, inline, len);
        self.send(peer, &capsule);
        cid
    }

    pub fn data_pdu(&self, peer: usize, r2t: &Transfer, offset: usize, data: &[u8]) -> Vec<u8> {
        let header = Transfer { offset: offset as u32, len: data.len() as u32, ..*r2t };
        self.frame(peer, kind::H2C_DATA, &header.as_bytes()[8..], data)
    }

    /// The header and data of the next whole PDU from the target, with their digests checked.
    pub fn pdu(&mut self, peer: usize) -> Option<(Vec<u8>, Vec<u8>)> {
        let Peer { framing, received, .. } = &mut self.peers[peer];
        let header = Header::read_from_prefix(received).ok()?.0;
        let extent = framing.check(header).unwrap();
        let len = received.get(..header.plen as usize)?.len();
        let pdu: Vec<u8> = received.drain(..len).collect();
        let (head, rest) = pdu.split_at(header.hlen.into());
        assert!(!extent.header_digest || rest[..4] == PortableCrc::digest(head));
        let (data, digest) = pdu[usize::from(extent.header_len + extent.padding)..]
            .split_at(extent.data_len as usize);
        assert!(!extent.data_digest || digest == PortableCrc::digest(data));
        assert_eq!(header.pdo % (4 * (framing.alignment + 1)), 0);
        Some((head.into(), data.into()))
    }

    pub fn r2t(&mut self, peer: usize) -> Option<Transfer> {
        let r2t = Transfer::read_from_bytes(&self.pdu(peer)?.0).unwrap();
        assert_eq!(r2t.header.kind, kind::R2T);
        Some(r2t)
    }

    /// The next completion, and the data before it.
    pub fn reply(&mut self, peer: usize) -> Option<(Completion, Vec<u8>)> {
        let (mut head, data) = self.pdu(peer)?;
        if head[0] == kind::C2H_DATA {
            assert_eq!(head[1] & (flag::LAST | flag::SUCCESS), flag::LAST);
            head = self.pdu(peer).unwrap().0;
        }
        assert_eq!(head[0], kind::RESPONSE);
        Some((ResponseCapsule::read_from_bytes(&head).unwrap().completion, data))
    }

    /// Runs a command that sends `data`, or else reads `len` bytes.
    pub fn run(
        &mut self,
        peer: usize,
        command: Command,
        data: &[u8],
        len: usize,
    ) -> Result<(u64, Vec<u8>), Status> {
        let inline = if data.len() <= SMALL_BUFFER as usize { data } else { &[] };
        let cid = self.start(peer, command, inline, len.max(data.len()));
        if self.peers[peer].received.first() == Some(&kind::R2T) {
            let r2t = self.r2t(peer).unwrap();
            assert_eq!((r2t.cid, r2t.offset, r2t.len as usize), (cid, 0, data.len()));
            for (at, part) in data.chunks(20_000).enumerate() {
                self.send(peer, &self.data_pdu(peer, &r2t, at * 20_000, part));
            }
        }
        let (completion, data) = self.reply(peer).expect("the command is answered");
        assert_eq!(completion.cid, cid);
        if completion.status().is_ok() {
            Ok((completion.result, data))
        } else {
            Err(completion.status())
        }
    }

    pub fn simple(&mut self, peer: usize, command: Command) -> Result<u64, Status> {
        self.run(peer, command, &[], 0).map(|(result, _)| result)
    }

    pub fn fetch(&mut self, peer: usize, command: Command, len: usize) -> Result<Vec<u8>, Status> {
        self.run(peer, command, &[], len).map(|(_, data)| data)
    }

    pub fn read(
        &mut self,
        peer: usize,
        nsid: u32,
        offset: usize,
        len: usize,
    ) -> Result<Vec<u8>, Status> {
        self.fetch(peer, read(nsid, offset, len), len)
    }

    pub fn write(
        &mut self,
        peer: usize,
        nsid: u32,
        offset: usize,
        data: &[u8],
    ) -> Result<(), Status> {
        self.run(peer, write(nsid, offset, data.len()), data, 0).map(drop)
    }

    /// Connects a new queue, and returns it with the command's result.
    pub fn connect(
        &mut self,
        framing: Framing,
        subsystem: &Nqn,
        host: &str,
        qid: u16,
        cntlid: u16,
    ) -> Result<(usize, u64), Status> {
        let peer = self.greet(framing);
        let connect = Connect { qid, sqsize: 31, ..Connect::default() };
        let names = connect_data(subsystem, host, cntlid);
        self.run(peer, connect.command(), names.as_bytes(), 0).map(|(result, _)| (peer, result))
    }

    /// Connects a queue to the drive's subsystem.
    pub fn join(&mut self, host: &str, qid: u16, cntlid: u16) -> Result<(usize, u64), Status> {
        self.connect(Framing::default(), &self.subsystem.clone(), host, qid, cntlid)
    }

    pub fn configure(&mut self, admin: usize, cc: u32) -> Result<u64, Status> {
        let property = Property { offset: register::offset::CC, wide: false, value: cc.into() };
        self.simple(admin, property.command(fabrics::PROPERTY_SET))
    }

    pub fn csts(&mut self, admin: usize) -> u64 {
        let property = Property { offset: register::offset::CSTS, ..Property::default() };
        self.simple(admin, property.command(fabrics::PROPERTY_GET)).unwrap()
    }

    /// Whether the exchange ends well.
    pub fn authenticate(
        &mut self,
        peer: usize,
        host: &str,
        subsystem: Nqn,
        keys: Keys,
    ) -> Result<bool, Status> {
        let mut random = Random::new(&[&pattern(9, 32)]).unwrap();
        let (mut initiator, first) = Initiator::start(keys, nqn(host), subsystem, &mut random);
        let mut next = Some(first);
        while let Some(message) = next.take() {
            self.run(peer, auth::new(auth::SEND, message.len() as u32), &message, 0)?;
            if initiator.state() == State::InProgress {
                let answer = self.fetch(peer, auth::new(auth::RECEIVE, 4096), 4096)?;
                next = initiator.receive(&answer, &mut random);
            }
        }
        Ok(initiator.state() == State::Authenticated)
    }

    /// An enabled discovery controller.
    pub fn discovery(&mut self, host: &str) -> usize {
        let (admin, _) =
            self.connect(Framing::default(), &Nqn::discovery(), host, 0, ANY_CONTROLLER).unwrap();
        self.configure(admin, ENABLE).unwrap();
        admin
    }

    /// An enabled controller's admin queue and first IO queue.
    pub fn host_with(&mut self, host: &str, framing: Framing) -> (usize, usize) {
        let subsystem = self.subsystem.clone();
        let (admin, cntlid) = self.connect(framing, &subsystem, host, 0, ANY_CONTROLLER).unwrap();
        self.configure(admin, ENABLE).unwrap();
        (admin, self.connect(framing, &subsystem, host, 1, cntlid as u16).unwrap().0)
    }

    pub fn host(&mut self, host: &str) -> (usize, usize) {
        self.host_with(host, Framing::default())
    }

    pub fn all_buffers_are_free(&self) -> bool {
        self.target.free_buffers() == [SMALL_BUFFERS, LARGE_BUFFERS]
    }
}

/// Values of CC.
pub const ENABLE: u32 = 0x46_0001;
pub const SHUT_DOWN: u32 = ENABLE | 1 << 14;
