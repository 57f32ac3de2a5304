//! The metrics port: its sockets and its HTTP, for clients that send anything, in any pieces.
//!
//! A verdict on a head never changes as more bytes arrive. A client gets at most one response,
//! whose length is right, and after the deadline every socket serves again.

// The server is private to the kernel, and needs nothing else of it.
#[path = "../../../kernel/core/src/http.rs"]
mod server;

use crate::manager::{self, Rig};
use crate::script::{join, steps};
use gimbal_base::{Instant, Span};
use gimbal_manage::{Head, MAX_HEAD_BYTES, http_head_len};
use server::Server;
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{Loopback, Medium};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};
use smoltcp::wire::{HardwareAddress, IpAddress, IpCidr};

/// A step is one of these letters, a client's number, and bytes.
const SEND: u8 = b's';
/// Sends the bytes over and over, for nearly as long as a head may be.
const FLOOD: u8 = b'f';
const CLOSE: u8 = b'c';
const RESET: u8 = b'r';
const WAIT: u8 = b'w';
const PAUSE_MANAGER: u8 = b'p';

/// One more than the server takes at once.
const CLIENTS: usize = 5;
const ADDRESS: IpAddress = IpAddress::v4(127, 0, 0, 1);
const PORT: u16 = 9100;

struct Client {
    socket: SocketHandle,
    sent: Vec<u8>,
    received: Vec<u8>,
    /// The server has ended its side in good order.
    complete: bool,
}

struct World {
    rig: Rig,
    server: Server,
    paused: bool,
    clients: Vec<Client>,
    sockets: SocketSet<'static>,
    interface: Interface,
    wire: Loopback,
    now: Instant,
}

/// Runs one input.
pub fn run(input: &[u8]) {
    let mut world = World::new();
    for mut step in steps(input).1.take(24) {
        let (action, argument) = (step.byte(), step.byte());
        let at = usize::from(argument) % CLIENTS;
        while world.clients.len() <= at {
            world.dial();
        }
        let socket: &mut Socket<'_> = world.sockets.get_mut(world.clients[at].socket);
        match action {
            CLOSE => socket.close(),
            RESET => socket.abort(),
            WAIT => world.now += Span::from_secs(step.byte().into()),
            PAUSE_MANAGER => world.paused ^= true,
            FLOOD => world.send(at, &step.0.repeat(MAX_HEAD_BYTES / step.0.len().max(1))),
            _ => world.send(at, step.0),
        }
        world.settle();
    }
    world.paused = false;
    for _ in 0..4 {
        world.settle();
        world.now += Span::from_secs(16);
    }
    for client in world.clients.iter().filter(|client| client.complete) {
        let (head, is_head) = (http_head_len(&client.sent), client.received.ends_with(b"\r\n\r\n"));
        let status = manager::check_http(&client.received, !is_head);
        assert!(!is_head || client.sent.trim_ascii_start().starts_with(b"HEAD "));
        assert_eq!(status != 400, matches!(head, Head::Complete(_)));
    }

    let late: Vec<_> = (1..CLIENTS).map(|_| world.dial()).collect();
    late.iter().for_each(|&at| world.send(at, b"GET / HTTP/1.1\r\n\r\n"));
    world.settle();
    assert!(late.iter().all(|&at| manager::check_http(&world.clients[at].received, true) == 404));
}

impl World {
    fn new() -> Self {
        let (mut wire, mut sockets) = (Loopback::new(Medium::Ip), SocketSet::new(Vec::new()));
        let zero = smoltcp::time::Instant::ZERO;
        let mut interface = Interface::new(Config::new(HardwareAddress::Ip), &mut wire, zero);
        interface.update_ip_addrs(|all| all.push(IpCidr::new(ADDRESS, 8)).unwrap());
        let (rig, server) = (manager::start(&[]), Server::new(PORT, &mut sockets));
        let (clients, now) = (Vec::new(), Instant::ZERO);
        let mut world = Self { rig, server, paused: false, clients, sockets, interface, wire, now };
        world.settle();
        world
    }

    fn dial(&mut self) -> usize {
        let ring = || SocketBuffer::new(vec![0; 2 * MAX_HEAD_BYTES]);
        let (mut socket, at) = (Socket::new(ring(), ring()), self.clients.len());
        socket.set_nagle_enabled(false);
        socket.connect(self.interface.context(), (ADDRESS, PORT), 1024 + at as u16).unwrap();
        let (socket, (sent, received)) = (self.sockets.add(socket), Default::default());
        self.clients.push(Client { socket, sent, received, complete: false });
        self.settle();
        at
    }

    fn send(&mut self, at: usize, bytes: &[u8]) {
        let client = &mut self.clients[at];
        let before = http_head_len(&client.sent);
        let taken = self.sockets.get_mut::<Socket<'_>>(client.socket).send_slice(bytes);
        client.sent.extend(&bytes[..taken.unwrap_or(0)]);
        assert!(before == Head::Incomplete || before == http_head_len(&client.sent));
    }

    /// Enough passes for a response to cross, with time for delayed acknowledgements.
    fn settle(&mut self) {
        for _ in 0..4 {
            self.now += Span::from_millis(20);
            let now = smoltcp::time::Instant::from_micros(self.now.nanos() as i64 / 1000);
            self.interface.poll(now, &mut self.wire, &mut self.sockets);
            self.server.poll(&mut self.sockets, self.now);
            while !self.paused && self.server.has_request {
                if let Some((exchange, head)) = self.server.next_request() {
                    self.server.respond(exchange, manager::run(self.rig.manager.http(&head)));
                }
            }
            if self.server.has_response {
                self.server.poll(&mut self.sockets, self.now);
            }
            for client in &mut self.clients {
                let socket: &mut Socket<'_> = self.sockets.get_mut(client.socket);
                while socket.can_recv() {
                    socket.recv(|bytes| (bytes.len(), client.received.extend(&*bytes))).unwrap();
                }
                client.complete |= matches!(socket.state(), State::CloseWait | State::TimeWait);
            }
        }
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let step = |action, client, text: &str| [&[action, client], text.as_bytes()].concat();
    let get = |client| step(SEND, client, "GET /metrics?a=b HTTP/1.1\r\nHost: box\r\n\r\n");
    let scripts = [
        vec![get(0), get(4)],
        vec![step(SEND, 0, "HEAD /met"), step(SEND, 0, "rics HTTP/1.0\n"), step(SEND, 0, "\n")],
        vec![step(SEND, 0, "POST / HTTP/1.1\r\nContent-Length: 1\r\n\r\nx"), step(CLOSE, 0, "")],
        vec![step(SEND, 0, "GET / HTTP/1.1\r\n"), step(FLOOD, 0, "a: b\r\n")],
        vec![step(SEND, 0, "GET /"), step(FLOOD, 0, "a"), step(SEND, 1, "\x16\x03\x01")],
        vec![step(SEND, 0, "GET"), step(CLOSE, 0, ""), step(WAIT, 1, "\x10"), get(1)],
        vec![step(PAUSE_MANAGER, 0, ""), get(0), step(RESET, 0, ""), get(1), step(WAIT, 2, "\x10")],
    ];
    scripts.iter().map(|steps| join(&[], steps)).collect()
}
