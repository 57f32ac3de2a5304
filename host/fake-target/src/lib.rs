//! A small NVMe/TCP target on loopback for testing hosts: one disk in memory, behind every
//! namespace. A [`Script`] sets its limits and can corrupt its answers. It asserts that the host
//! keeps to those limits, and a breach fails the test when the [`Target`] is dropped.

#![forbid(unsafe_code)]

mod commands;
mod connection;

use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use gimbal_wire::{Command, Nqn};

/// The size of the namespace.
pub const DISK_BYTES: usize = 4 << 20;
/// The size of its blocks.
pub const BLOCK_BYTES: usize = 512;

/// Rewrites the bytes that answer a command on a queue.
pub type Tamper = Box<dyn Fn(u16, &Command, &mut Vec<u8>) + Send + Sync>;

/// How the target behaves.
pub struct Script {
    /// The largest transfer is 4 KiB shifted left by this.
    pub mdts: u8,
    /// The most in-capsule data on IO queues.
    pub capsule_bytes: u32,
    /// The most data in one R2T or one read PDU. MAXH2CDATA is 4 KiB.
    pub burst_bytes: usize,
    /// CPDA.
    pub alignment: u8,
    /// The most IO queues.
    pub queues: u16,
    /// The most commands on each.
    pub depth: u16,
    /// The credit in IO completions.
    pub credit: u16,
    /// How long each IO takes. IOs overlap.
    pub latency: Duration,
    /// The most bytes in one write to the socket.
    pub segment_bytes: usize,
    /// How many subsystems discovery lists. All lead to the same namespace.
    pub subsystems: u64,
    /// With these, every queue but discovery's must authenticate.
    pub keys: Option<gimbal_auth::Keys>,
    /// Sees every answer before it is sent.
    pub tamper: Tamper,
}

impl Default for Script {
    fn default() -> Self {
        Self {
            mdts: 5,
            capsule_bytes: 4096,
            burst_bytes: 20 * 1024,
            alignment: 0,
            queues: 64,
            depth: 127,
            credit: 0,
            latency: Duration::ZERO,
            segment_bytes: usize::MAX,
            subsystems: 1,
            keys: None,
            tamper: Box::new(|_, _, _| ()),
        }
    }
}

/// What the target has seen, and what a test may change while it runs.
#[derive(Default)]
pub struct State {
    /// The namespace.
    pub disk: Vec<u8>,
    /// Every command but Connect, with its queue and its host, in the order of arrival.
    pub commands: Vec<(u16, String, Command)>,
    /// The most IO commands that were ever unanswered together.
    pub peak_in_flight: u32,
    /// The connections accepted.
    pub connections: u32,
    /// The UUIDs of namespaces 1, 2 and so on. Zeros are none. At first there is one, without.
    pub namespaces: Vec<[u8; 16]>,
    /// Close each new connection at once.
    pub refuses: bool,
    /// Say, when asked to add an impossible queue to a controller, that the controller exists.
    pub keeps_controllers: bool,
    streams: Vec<Weak<TcpStream>>,
    in_flight: u32,
    configuration: u32,
    breached: bool,
}

struct Shared {
    script: Script,
    address: SocketAddr,
    state: Mutex<State>,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A running target. Its threads end with the process.
pub struct Target(Arc<Shared>);

impl Target {
    /// Listens on a free port.
    pub fn start(script: Script) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let address = listener.local_addr().unwrap();
        let (disk, namespaces) = (vec![0; DISK_BYTES], vec![[0; 16]]);
        let state = Mutex::new(State { disk, namespaces, ..State::default() });
        let shared = Arc::new(Shared { script, address, state });
        let target = Self(shared.clone());
        thread::spawn(move || {
            for stream in listener.incoming() {
                let (mut state, stream) = (shared.state(), Arc::new(stream.unwrap()));
                if !state.refuses {
                    state.connections += 1;
                    state.streams.push(Arc::downgrade(&stream));
                    let shared = shared.clone();
                    thread::spawn(move || connection::serve(&shared, &stream));
                }
            }
        });
        target
    }

    /// Where discovery and every subsystem listen.
    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    /// Closes every connection.
    pub fn hang_up(&self) {
        for stream in self.state().streams.drain(..).filter_map(|stream| stream.upgrade()) {
            _ = stream.shutdown(Shutdown::Both);
        }
    }

    /// What it has seen so far.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.state()
    }

    /// The commands that arrived on IO queues.
    pub fn ios(&self) -> Vec<Command> {
        let state = self.state();
        state.commands.iter().filter(|(qid, ..)| *qid != 0).map(|&(.., command)| command).collect()
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        assert!(thread::panicking() || !self.state().breached, "the host broke the protocol");
    }
}

/// The name of the subsystem at this place in the discovery log.
pub fn subsystem(index: u64) -> Nqn {
    format!("nqn.2027-01.example:drive{index}").parse().unwrap()
}
