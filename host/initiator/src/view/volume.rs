//! A namespace, as callers see it.

use std::fmt;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use gimbal_wire::Nqn;

use super::link::Link;
use super::{Io, IoError};
use crate::Namespace;

/// A namespace, through reconnections and wherever its drive moves in its target. Clones are cheap,
/// and any thread may use one.
#[derive(Clone)]
pub struct Volume(pub(super) Arc<Inner>);

pub(super) struct Inner {
    pub link: Arc<Link>,
    pub identifier: Option<[u8; 16]>,
    /// As it was first seen.
    pub namespace: Namespace,
    /// Its id on the link's latest connection, or zero if it is not there.
    pub nsid: AtomicU32,
}

/// How a volume's drive is doing for this host. The volumes of one drive share the figures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Load {
    /// Whether IO can be sent. While it cannot, it fails at once.
    pub up: bool,
    /// A count that rises before any IO goes on a new connection. When it has risen, the drive may
    /// have lost the writes that were answered and not flushed.
    pub connection: u64,
    /// The commands that this host may have at the drive: the latest credit, or the fixed window.
    pub credit: u32,
    /// Whether `credit` came from the target.
    pub credited: bool,
    /// The commands at the drive, and those that wait here. A large IO is several.
    pub outstanding: u32,
    /// A moving average over about eight reads, with their wait for credit. Zero before the first.
    pub read_latency: Duration,
    /// The same for writes.
    pub write_latency: Duration,
}

impl Load {
    /// The credit that is unused, or below zero the commands that wait. Least for a drive that is
    /// down, so the greatest is the one to choose.
    pub fn headroom(&self) -> i64 {
        if self.up { i64::from(self.credit) - i64::from(self.outstanding) } else { i64::MIN }
    }
}

impl Volume {
    /// Its UUID, NGUID or EUI-64. One that has none is known by its drive, its id and its size.
    pub fn identifier(&self) -> Option<[u8; 16]> {
        self.0.identifier
    }

    /// Its id and size, as first seen.
    pub fn namespace(&self) -> Namespace {
        self.0.namespace
    }

    /// The name of its drive.
    pub fn drive(&self) -> &Nqn {
        &self.0.link.nqn
    }

    /// Where its drive was first seen.
    pub fn address(&self) -> SocketAddr {
        self.0.link.first_address
    }

    /// The target that offers it, as given to [`View::open`](super::View::open).
    pub fn target(&self) -> SocketAddr {
        self.0.link.target
    }

    /// The figures of this moment. It takes no lock.
    pub fn load(&self) -> Load {
        let load = self.0.link.gauges.read();
        Load { up: load.up && self.0.nsid.load(SeqCst) != 0, ..load }
    }

    /// Starts `io` without waiting, and calls `done` exactly once, with its buffer or why it failed.
    ///
    /// `done` runs on the drive's thread, or on this one if nothing can be sent. It may submit more,
    /// and must not wait. Nothing is ever sent again on a later connection.
    pub fn submit(&self, io: Io, done: impl FnOnce(Result<Vec<u8>, IoError>) + Send + 'static) {
        self.0.link.submit(&self.0, io, Box::new(done));
    }

    /// Submits `io` and waits for its end.
    pub fn run(&self, io: Io) -> Result<Vec<u8>, IoError> {
        let (sender, receiver) = mpsc::sync_channel(1);
        self.submit(io, move |outcome| _ = sender.send(outcome));
        receiver.recv().unwrap_or(Err(IoError::Down))
    }

    /// Whether this is what a drive now describes so. It may have grown.
    pub(super) fn is(&self, drive: &Nqn, identifier: Option<[u8; 16]>, now: &Namespace) -> bool {
        let was = &self.0.namespace;
        let fits = now.block_bytes == was.block_bytes && now.bytes >= was.bytes;
        match identifier {
            _ if identifier != self.0.identifier => false,
            Some(_) => fits,
            None => drive == self.drive() && now == was,
        }
    }
}

/// Such as `192.0.2.1:4420/1`: the drive's address and the namespace's id.
impl fmt::Display for Volume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address(), self.0.namespace.id)
    }
}

impl fmt::Debug for Volume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
