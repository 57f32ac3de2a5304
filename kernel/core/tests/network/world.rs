//! The cores, a wire and one host, in virtual time. A core runs only when it would on the real
//! machine, so a lost wake-up shows as a hang.

use crate::devices::{Card, DRIVE_BYTES, Nic, Plain, RamDrive, Recorder};
use crate::fake::memory;
use gimbal_base::{Instant, Span};
use gimbal_config::Config;
use gimbal_drivers::drive::MAX_TRANSFER;
use gimbal_kernel::{Attached, Core, Layout, Parts, assemble};
use gimbal_target::Export;
use gimbal_wire::identify::{IdentifyController, IdentifyNamespace};
use gimbal_wire::{Nqn, text};
use smoltcp::iface::{self, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{self, DeviceCapabilities, Medium};
use smoltcp::socket::tcp::{Socket, SocketBuffer};
use smoltcp::wire::{EthernetAddress, IpCidr};
use std::{cell::Cell, collections::VecDeque, net::Ipv4Addr, rc::Rc};

pub const TARGET: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
/// The host's addresses: on the target's subnet, and on another.
pub const HOST: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
pub const FAR_HOST: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 2);
const STATIC: &str = "address = \"192.0.2.1/24\"";
const ARENA: usize = 64 << 20;
const STEP: Span = Span::from_micros(50);

/// The host's end of the wire.
#[derive(Default)]
pub struct Wire {
    longest_frame: usize,
    to_host: VecDeque<Vec<u8>>,
    pub to_target: VecDeque<Vec<u8>>,
}

pub struct Frame(Vec<u8>);

impl phy::RxToken for Frame {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0)
    }
}

impl phy::TxToken for &mut Wire {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        write(self.to_target.push_back_mut(vec![0; len]))
    }
}

impl phy::Device for Wire {
    type RxToken<'a> = Frame;
    type TxToken<'a> = &'a mut Self;

    fn receive(&mut self, _: smoltcp::time::Instant) -> Option<(Frame, &mut Self)> {
        Some((Frame(self.to_host.pop_front()?), self))
    }

    fn transmit(&mut self, _: smoltcp::time::Instant) -> Option<&mut Self> {
        Some(self)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        (capabilities.medium, capabilities.max_transmission_unit) =
            (Medium::Ethernet, self.longest_frame);
        capabilities
    }
}

/// Decides a frame's fate, and may damage it. The flag is set if it goes to the host.
pub type Weather = Box<dyn FnMut(bool, &mut Vec<u8>) -> bool>;

type TestCore<Q> = Core<Q, RamDrive, Recorder>;

pub struct World<C: Card = Plain> {
    /// Each with the time until which it sleeps.
    pub cores: Vec<(TestCore<C::Queue>, Instant)>,
    pub subsystems: Vec<Nqn>,
    pub connections: usize,
    pub platform: Recorder,
    pub wire: Wire,
    pub weather: Weather,
    pub now: Instant,
    /// How many passes all cores have made.
    pub passes: u64,
    pub card: C,
    pub drives_held: Rc<Cell<bool>>,
    /// The addresses that the host dials from and to.
    pub ends: (Ipv4Addr, Ipv4Addr),
    host: Interface,
    sockets: SocketSet<'static>,
    next_port: u16,
}

impl World {
    pub fn new(cores: usize, queues: usize, drives: usize) -> Self {
        Self::over(Plain((0..queues).map(|_| Nic::default()).collect()), cores, drives)
    }

    /// Two cores and a drive, with these `[network]` settings and no address yet.
    pub fn offline(network: &str) -> Self {
        Self::boot(Plain(vec![Nic::default()]), 2, 1, ARENA, network)
    }

    /// One core and a drive, with memory enough for rings whose windows are scaled.
    pub fn roomy() -> Self {
        Self::boot(Plain(vec![Nic::default()]), 1, 1, 4 * ARENA, STATIC).online()
    }
}

impl<C: Card> World<C> {
    pub fn over(card: C, cores: usize, drives: usize) -> Self {
        Self::boot(card, cores, drives, ARENA, STATIC).online()
    }

    fn online(mut self) -> Self {
        self.until(|world| !world.platform.events.borrow().is_empty());
        self
    }

    fn boot(mut card: C, cores: usize, drives: usize, arena: usize, network: &str) -> Self {
        let config = format!("allow_any_host = true\n[metrics]\nport = 9100\n[network]\n{network}");
        let drives_held = Rc::new(Cell::new(false));
        let attach = |number| {
            let mut controller = IdentifyController::default();
            controller.sn = text::padded(format!("S{number}").as_bytes(), b' ');
            let mut namespace = IdentifyNamespace::default();
            (namespace.nsze, namespace.ncap, namespace.lbaf[0].lbads) =
                (DRIVE_BYTES as u64 / 512, 1, 9);
            let mut export = Export::new(&controller, &Default::default(), MAX_TRANSFER);
            export.add(1, &namespace).unwrap();
            Attached { number, export, queue: RamDrive::new(drives_held.clone()) }
        };
        let drives: Vec<_> = (0..drives).map(attach).collect();
        let subsystems = drives.iter().map(|drive| drive.export.nqn.clone()).collect();
        let (platform, layout) = (Recorder::default(), Layout::new(cores, drives.len()));
        let mut arena = memory::arena(arena);
        let (nic, nic_queues) = card.start(layout, &mut arena);
        let parts = Parts {
            config: Config::parse(config.as_bytes()).unwrap(),
            layout,
            nic,
            nic_queues,
            drives,
            platform: platform.clone(),
            seed: 1,
            random: None,
        };
        let assembled = assemble(parts, &mut arena, |_| (), Instant::ZERO).unwrap();

        let mut wire = Wire { longest_frame: 14 + usize::from(nic.mtu), ..Wire::default() };
        let config = iface::Config::new(EthernetAddress([6; 6]).into());
        let mut host = Interface::new(config, &mut wire, smoltcp::time::Instant::ZERO);
        host.update_ip_addrs(|addresses| {
            addresses.extend([HOST, FAR_HOST].map(|address| IpCidr::new(address.into(), 24)))
        });
        Self {
            cores: assembled.cores.into_iter().map(|core| (core.start(), Instant::ZERO)).collect(),
            subsystems,
            connections: assembled.connections,
            platform,
            wire,
            weather: Box::new(|_, _| true),
            now: Instant::ZERO,
            passes: 0,
            card,
            drives_held,
            ends: (HOST, TARGET),
            host,
            sockets: SocketSet::new(Vec::new()),
            next_port: 30_000,
        }
    }

    pub fn step(&mut self) {
        self.now += STEP;
        // The host's clock runs fast too, so that its retransmissions come as soon as Linux's.
        let host_time = smoltcp::time::Instant::from_micros((self.now.nanos() / 100) as i64);
        self.host.poll(host_time, &mut self.wire, &mut self.sockets);
        while let Some(mut frame) = self.wire.to_target.pop_front() {
            if (self.weather)(false, &mut frame) && !self.card.deliver(&frame, self.now) {
                self.wire.to_target.push_front(frame);
                break;
            }
        }
        for (index, (core, asleep_until)) in self.cores.iter_mut().enumerate() {
            let interrupt = self.card.take_interrupt(index);
            let woken =
                self.platform.woken.replace(self.platform.woken.get() & !(1 << index)) >> index & 1
                    != 0;
            if interrupt || woken || self.now >= *asleep_until {
                core.pass(self.now);
                *asleep_until = core.rest().unwrap_or(self.now);
                self.passes += 1;
            }
        }
        while let Some(mut frame) = self.card.collect() {
            if (self.weather)(true, &mut frame) {
                self.wire.to_host.push_back(frame);
            }
        }
    }

    /// Runs until `done`, and returns how long that took.
    pub fn until(&mut self, mut done: impl FnMut(&mut Self) -> bool) -> Span {
        let start = self.now;
        while !done(self) {
            assert!(self.now - start < Span::from_secs(20), "it hangs");
            self.step();
        }
        self.now - start
    }

    pub fn wait(&mut self, span: Span) {
        let end = self.now + span;
        self.until(|world| world.now >= end);
    }

    /// Starts a connection from the host.
    pub fn dial(&mut self, port: u16) -> SocketHandle {
        let mut socket =
            Socket::new(SocketBuffer::new(vec![0; 65_535]), SocketBuffer::new(vec![0; 1 << 18]));
        socket.set_nagle_enabled(false);
        self.next_port += 1;
        socket
            .connect(self.host.context(), (self.ends.1, port), (self.ends.0, self.next_port))
            .unwrap();
        self.sockets.add(socket)
    }

    pub fn socket(&mut self, handle: SocketHandle) -> &mut Socket<'static> {
        self.sockets.get_mut(handle)
    }

    pub fn send(&mut self, handle: SocketHandle, mut bytes: &[u8]) {
        self.until(|world| {
            bytes = &bytes[world.socket(handle).send_slice(bytes).unwrap_or(0)..];
            bytes.is_empty()
        });
    }

    /// The next `len` bytes, or those before the end of the stream.
    pub fn receive(&mut self, handle: SocketHandle, len: usize) -> Vec<u8> {
        let (mut bytes, mut have) = (vec![0; len], 0);
        self.until(|world| {
            world.socket(handle).recv_slice(&mut bytes[have..]).map(|got| have += got).is_err()
                || have == len
        });
        bytes.truncate(have);
        bytes
    }

    /// What is free on every core.
    pub fn spare(&self) -> Vec<[usize; 3]> {
        self.cores.iter().map(|(core, _)| core.spare()).collect()
    }
}
