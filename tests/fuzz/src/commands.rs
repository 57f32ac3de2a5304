//! Admin, fabrics and IO commands from several hosts at once, while the drive pauses and fails and
//! the roster changes.
//!
//! Each command is answered exactly once. A host reaches only its own volumes, reads only what was
//! written there, sees no stale buffer, and cannot label a whole drive. No buffer is lost.

use crate::engine::{self, ENABLE, MIB, QUEUES, Rig, SHUT_DOWN, STALE_BYTE};
use crate::engine::{
    connect_data, deallocate, keys, nqn, pattern, read, roster, tenant, volume, write,
};
use crate::script::{Step, join, steps};
use gimbal_auth::{Initiator, Random, command as auth};
use gimbal_roster::label_guard::{MAGIC, OFFSETS};
use gimbal_roster::{Admin, Roster, Tenant, Use};
use gimbal_wire::fabrics::{self, ANY_CONTROLLER, Connect, ConnectData, Property};
use gimbal_wire::tcp::{Framing, ResponseCapsule, Transfer, kind};
use gimbal_wire::{Command, Nqn, Status, admin, feature, io, log, register, vendor};
use std::collections::BTreeMap;
use zerocopy::{FromBytes, IntoBytes};

/// A step is a command: its queue, how its data is described, its 64 bytes and its first data.
const COMMAND: u8 = 0;
const SEND_DATA: u8 = 1;
const PAUSE_DRIVE: u8 = 2;
const FAIL_DRIVE: u8 = 3;
const STOP_READING: u8 = 4;
const WAIT: u8 = 5;
const HANG_UP: u8 = 6;
const DIAL: u8 = 7;
const PUBLISH: u8 = 8;
const MANAGE: u8 = 9;
const RECONNECT: u8 = 10;
const ACKNOWLEDGE: u8 = 11;
const LOSE_CACHE: u8 = 12;

/// The data is in the capsule.
const INLINE: u8 = 1;
/// The descriptor's length is the input's, where it would be the one that the command implies.
const OWN_LENGTH: u8 = 2;
/// And so is all of the descriptor.
const OWN_DESCRIPTOR: u8 = 4;
/// The opcode is that of an IO command, which may be an admin command's too.
const AS_IO: u8 = 8;

/// The scenes.
const WHOLE: u8 = 0;
const VOLUMES: u8 = 1;
const DISCOVERY_PORT: u8 = 2;

/// Each volume's owner and its mebibytes of the drive. The first has namespace id 1.
const LAYOUT: [(&str, &[usize]); 3] = [("a", &[6, 2]), ("b", &[4]), ("a", &[7])];

/// The roster of a scene, less the parts that the bits of `without` name.
fn rules(scene: u8, without: u8) -> Roster {
    let kept = |bit: &usize| without >> bit & 1 == 0;
    let volumes = (0..3).filter(kept).map(|at| volume(at as u32 + 1, LAYOUT[at].0, LAYOUT[at].1));
    let used = if scene == WHOLE { Use::Whole } else { Use::Volumes(volumes.collect()) };
    let tenants = [tenant("a"), tenant("b"), Tenant { keys: Some(keys(1)), ..tenant("locked") }];
    let tenants = (3..).zip(tenants).filter(|(bit, _)| kept(bit)).map(|(_, tenant)| tenant);
    let mut roster = roster(used, kept(&6), tenants);
    roster.admin =
        Some(Admin { hosts: vec![nqn("ops")], secret: keys(2).host, controller_secret: None });
    roster
}

/// What the hosts are waiting for.
struct Hosts {
    rig: Rig,
    scene: u8,
    /// The hosts of the IO queues that the scene began with.
    names: BTreeMap<usize, &'static str>,
    /// By queue and id, with the data that each would send.
    open: BTreeMap<(usize, u16), (Command, Vec<u8>)>,
    asked: Vec<(usize, Transfer)>,
}

/// Runs one input.
pub fn run(input: &[u8]) {
    let (mut first, steps) = steps(input);
    let mut hosts = Hosts::connect(first.byte() % 3);
    steps.for_each(|step| hosts.step(step));

    hosts.rig.paused = false;
    hosts.rig.peers.iter_mut().for_each(|peer| peer.window = usize::MAX);
    loop {
        engine::acknowledge(&mut hosts.rig);
        hosts.listen();
        if hosts.asked.is_empty() {
            break;
        }
        hosts.send_data(0);
    }
    for (&(peer, _), (command, _)) in &hosts.open {
        let held = command.opcode == admin::ASYNC_EVENT;
        assert!(held || !hosts.rig.is_open(peer), "no answer to {command:?}");
    }
    hosts.check_drive();
    engine::finish(hosts.rig);
}

impl Hosts {
    fn connect(scene: u8) -> Self {
        let mut rig = engine::start(rules(scene, 0), scene != DISCOVERY_PORT);
        let mut names = BTreeMap::new();
        if scene == DISCOVERY_PORT {
            let ops = rig.discovery("ops");
            assert_eq!(rig.authenticate(ops, "ops", Nqn::discovery(), keys(2)), Ok(true));
        } else {
            names.extend(["a", "b"].map(|name| (rig.host(name).1, name)));
            rig.join("locked", 0, ANY_CONTROLLER).unwrap();
        }
        rig.discovery("a");
        rig.greet(Framing::default());
        Self { rig, scene, names, open: BTreeMap::new(), asked: Vec::new() }
    }

    fn step(&mut self, mut step: Step<'_>) {
        let (action, argument) = (step.byte() % 16, step.byte());
        let peer = usize::from(argument) % self.rig.peers.len();
        match action {
            SEND_DATA => self.send_data(argument.into()),
            PAUSE_DRIVE => self.rig.paused ^= true,
            FAIL_DRIVE => {
                self.rig.verdict = [Status::SUCCESS, Status::WRITE_FAULT][usize::from(argument % 2)]
            }
            STOP_READING => engine::toggle_reading(&mut self.rig, peer, step.byte()),
            WAIT => self.rig.wait((argument % 64).into()),
            HANG_UP => self.rig.hang_up(peer),
            DIAL if self.rig.peers.len() < QUEUES => drop(self.rig.greet(Framing::default())),
            DIAL => drop(self.rig.target.shed()),
            PUBLISH => self.rig.publish(rules(self.scene, argument)),
            RECONNECT => engine::reconnect(&mut self.rig, "a"),
            ACKNOWLEDGE => engine::acknowledge(&mut self.rig),
            LOSE_CACHE => self.rig.target.lose_cache(),
            MANAGE => {
                if let Some((ticket, request)) = self.rig.target.next_request() {
                    self.rig.target.answer(ticket, request.repeat(usize::from(argument % 4)));
                }
            }
            _ => self.command(peer, step),
        }
        self.listen();
    }

    fn command(&mut self, peer: usize, mut step: Step<'_>) {
        let (how, command) = (step.byte(), step.take::<Command>());
        let own = command.sgl().len;
        let len = if how & OWN_LENGTH != 0 { own } else { implied_len(&command, how & AS_IO != 0) };
        let len = len as usize % (1 << 18);
        let mut data = step.0.to_vec();
        if self.scene == VOLUMES && command.opcode == io::WRITE {
            data = vec![command.nsid as u8; len];
        }
        data.resize(len, 0);
        // A host's own data must not be taken for a stale buffer when it comes back.
        data.iter_mut().take(step.0.len()).for_each(|byte| *byte -= u8::from(*byte == STALE_BYTE));
        let inline = if how & INLINE != 0 && len <= 8192 { &data[..] } else { &[] };
        let (cid, mut capsule) = self.rig.capsule(peer, command, inline, len);
        if how & OWN_DESCRIPTOR != 0 {
            capsule[32..48].copy_from_slice(command.dptr.as_bytes());
        }
        self.open.insert((peer, cid), (command, data));
        self.rig.send(peer, &capsule);
    }

    fn send_data(&mut self, which: usize) {
        let Some(at) = which.checked_rem(self.asked.len()) else { return };
        let (peer, r2t) = self.asked.remove(at);
        let (command, data) = &self.open[&(peer, r2t.cid)];
        let mut data = data.clone();
        data.resize(r2t.len as usize, command.nsid as u8 & 3);
        self.rig.send(peer, &self.rig.data_pdu(peer, &r2t, 0, &data));
    }

    fn listen(&mut self) {
        self.rig.settle();
        for peer in 0..self.rig.peers.len() {
            while let Some((head, data)) = self.rig.pdu(peer) {
                match head[0] {
                    kind::R2T => self.asked.push((peer, Transfer::read_from_bytes(&head).unwrap())),
                    kind::C2H_DATA => {
                        let cid = Transfer::read_from_bytes(&head).unwrap().cid;
                        self.check_data(&self.open[&(peer, cid)].0, peer, &data);
                    }
                    kind::RESPONSE => {
                        let done = ResponseCapsule::read_from_bytes(&head).unwrap().completion;
                        let (command, _) = self.open.remove(&(peer, done.cid)).expect("one answer");
                        if done.status().is_ok() {
                            self.check_success(&command, peer);
                        }
                    }
                    other => assert_eq!(other, kind::C2H_TERM),
                }
            }
        }
    }

    fn check_data(&self, command: &Command, peer: usize, data: &[u8]) {
        let is_read = self.names.contains_key(&peer) && command.opcode == io::READ;
        if self.scene == VOLUMES && is_read {
            let own = |byte: &u8| [0, command.nsid as u8].contains(byte);
            assert!(data.iter().step_by(512).all(own), "another volume's data");
        }
        let samples = data.as_chunks().0.iter().step_by(8).chain(data.last_chunk());
        assert!(samples.into_iter().all(|word| *word != [STALE_BYTE; 8]), "a stale buffer");
    }

    fn check_success(&self, command: &Command, peer: usize) {
        let names_blocks = !matches!(command.opcode, io::FLUSH | fabrics::OPCODE);
        if let Some(&host) = self.names.get(&peer).filter(|_| self.scene == VOLUMES && names_blocks)
        {
            assert_eq!(LAYOUT[command.nsid as usize - 1].0, host);
        }
    }

    fn check_drive(&self) {
        let media = &self.rig.media;
        assert!(OFFSETS.iter().all(|&at| !media[at as usize..].starts_with(&MAGIC)));
        assert!(self.rig.seen.iter().all(|command| command.nsid == 1 || command.nsid == u32::MAX));
        for bytes in self.rig.touched.iter().filter(|_| self.scene == VOLUMES) {
            let place = bytes.start / MIB;
            let at = LAYOUT.iter().position(|(_, places)| places.contains(&place));
            let own = [0, at.expect("the command is in a volume") as u8 + 1];
            assert!(bytes.end <= (place + 1) * MIB, "the command leaves its extent");
            assert!(media[bytes.clone()].iter().step_by(512).all(|byte| own.contains(byte)));
        }
    }
}

/// The bytes that a command moves.
fn implied_len(command: &Command, as_io: bool) -> u32 {
    match (command.opcode, command.nsid as u8) {
        (io::READ | io::WRITE, _) if as_io => command.block_count() * 512,
        (io::DSM, _) if as_io => (command.cdw10 % 256 + 1) * 16,
        (admin::GET_LOG_PAGE, _) => command.log_range().1 as u32,
        (admin::IDENTIFY, _) => 4096,
        (fabrics::OPCODE, fabrics::CONNECT) => size_of::<ConnectData>() as u32,
        (fabrics::OPCODE, auth::SEND | auth::RECEIVE) => command.cdw11,
        (vendor::ASK | vendor::FETCH, _) => 64,
        _ => 0,
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    // The queues of a scene with a drive, and then the first that is dialled.
    let [admin, io, _, other, locked, discovery, fresh, dialled] = [0, 1, 2, 3, 4, 5, 6, 7];
    let send = |peer, command: Command, data: &[u8]| {
        let how =
            INLINE * u8::from(!data.is_empty()) + AS_IO * u8::from([io, other].contains(&peer));
        [&[COMMAND, peer, how], command.as_bytes(), data].concat()
    };
    let ask = |peer, command| send(peer, command, &[]);
    let property = |peer, kind, offset, value: u32| {
        ask(peer, Property { offset, wide: offset == 0, value: value.into() }.command(kind))
    };
    let configure = |peer, cc| property(peer, fabrics::PROPERTY_SET, register::offset::CC, cc);
    let get = |offset| property(admin, fabrics::PROPERTY_GET, offset, 0);
    let subsystem = Rig::open().subsystem;
    let connect = |peer, qid, cntlid, host| {
        let command = Connect { qid, sqsize: 31, kato_ms: 5000, format: 0 }.command();
        send(peer, command, &connect_data(&subsystem, host, cntlid).as_bytes()[..600])
    };
    let page = |peer, page, len| ask(peer, Command::get_log(page, 0, 0, len));
    let event = |peer| ask(peer, Command::new(admin::ASYNC_EVENT, 0));
    let events = |peer| ask(peer, Command::set_feature(feature::ASYNC_EVENTS, u32::MAX));
    let abort =
        |cid: u32| ask(admin, Command { cdw10: cid << 16 | 1, ..Command::new(admin::ABORT, 0) });
    let (discard, ranges) = deallocate(1, &[(2040, 16), (0, 8)]);
    let mut random = Random::new(&[&pattern(9, 32)]).unwrap();
    let offer = Initiator::start(keys(1), nqn("locked"), subsystem.clone(), &mut random).1;
    let receive = |peer| ask(peer, auth::new(auth::RECEIVE, 4096));
    let pause = || vec![PAUSE_DRIVE];

    let scripts = [
        [0, 1, 2, 3, 6].map(|cns| ask(admin, Command::identify(cns, 1))).into(),
        (1..=5)
            .map(|id| page(admin, id, 4096))
            .chain([page(discovery, log::DISCOVERY, 2048)])
            .collect(),
        (1..16).map(|id| ask(admin, Command::set_feature(id, 1))).collect(),
        vec![get(0), get(8), pause(), ask(io, read(1, 0, 512)), configure(admin, 0), get(0x1c)],
        vec![configure(admin, SHUT_DOWN), get(0x1c), configure(admin, 0), configure(admin, ENABLE)],
        vec![
            connect(fresh, 2, 1, "a"),
            vec![DIAL],
            connect(dialled, 0, ANY_CONTROLLER, "b"),
            vec![WAIT, 9],
        ],
        vec![send(locked, auth::new(auth::SEND, 72), &offer), receive(locked), receive(locked)],
        vec![
            events(admin),
            event(admin),
            events(discovery),
            event(discovery),
            vec![PUBLISH, 1],
            page(admin, 4, 8),
            vec![PUBLISH, 0x48],
        ],
        vec![
            send(io, write(1, 0, 512), &MAGIC),
            ask(io, read(1, 0, 4096)),
            ask(other, read(2, 0, 512)),
        ],
        vec![
            ask(io, write(1, MIB - 8192, 16_384)),
            vec![SEND_DATA],
            ask(io, read(1, MIB - 512, 1024)),
        ],
        vec![
            send(io, discard, &ranges[..32]),
            ask(io, Command::blocks(io::WRITE_ZEROES, 1, 8, 3000)),
        ],
        vec![vec![FAIL_DRIVE, 1], ask(io, Command::new(io::FLUSH, u32::MAX)), page(admin, 2, 512)],
        [
            vec![pause()],
            vec![send(io, write(3, 0, 512), &[1]); 8],
            vec![abort(0x6006), vec![PUBLISH, 4]],
        ]
        .concat(),
        [
            vec![vec![STOP_READING, io]],
            vec![ask(io, write(1, 0, 512)); 5],
            vec![abort(0x3003), vec![HANG_UP, admin]],
        ]
        .concat(),
        vec![
            vec![RECONNECT],
            send(io, write(1, 0, 512), &[1]),
            ask(io, read(1, 0, 512)),
            vec![RECONNECT],
            vec![ACKNOWLEDGE],
        ],
        vec![
            send(io, write(1, 0, 512), &[1]),
            vec![LOSE_CACHE],
            ask(io, Command::new(io::FLUSH, 1)),
        ],
    ];
    let fetch = || ask(0, Command::new(vendor::FETCH, 0));
    let manage =
        [send(0, Command::new(vendor::ASK, 0), b"\"status\""), fetch(), vec![MANAGE, 2], fetch()];
    let again =
        [send(0, auth::new(auth::SEND, 72), &offer), receive(0), page(0, log::DISCOVERY, 2048)];
    let with_drive =
        scripts.iter().flat_map(|steps| [WHOLE, VOLUMES].map(|scene| join(&[scene], steps)));
    with_drive.chain([&manage[..], &again].map(|steps| join(&[DISCOVERY_PORT], steps))).collect()
}
