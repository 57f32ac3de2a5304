//! Where callers' threads meet a drive's: a mailbox of IO, and gauges.

use std::mem;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use gimbal_wire::identify::IdentifyController;
use gimbal_wire::{Nqn, io};
use mio::Waker;

use super::{Io, IoError, Load, volume};
use crate::{Controller, Error, Namespace, Request, Subsystem};

pub type Done = Box<dyn FnOnce(Result<Vec<u8>, IoError>) + Send>;

pub struct Link {
    pub target: SocketAddr,
    pub nqn: Nqn,
    pub first_address: SocketAddr,
    pub gauges: Gauges,
    /// Where discovery last listed the drive.
    ways: Mutex<Vec<SocketAddr>>,
    mailbox: Mutex<Mailbox>,
}

#[derive(Default)]
struct Mailbox {
    /// Present while IO is taken.
    door: Option<Door>,
    jobs: Vec<(Request, Job)>,
    closed: bool,
}

struct Door {
    waker: Arc<Waker>,
    transfer_bytes: usize,
    deallocates: bool,
}

/// An IO that has been taken.
pub struct Job {
    pub opcode: u8,
    commands: u32,
    done: Done,
}

#[derive(Default)]
pub struct Gauges {
    up: AtomicBool,
    connection: AtomicU64,
    /// Zero is none.
    pub credit: AtomicU16,
    fixed_window: u16,
    outstanding: AtomicU32,
    read_nanos: AtomicU64,
    write_nanos: AtomicU64,
}

impl Gauges {
    pub fn read(&self) -> Load {
        let credit = self.credit.load(SeqCst);
        Load {
            up: self.up.load(SeqCst),
            connection: self.connection.load(SeqCst),
            credit: if credit == 0 { self.fixed_window } else { credit }.into(),
            credited: credit != 0,
            outstanding: self.outstanding.load(SeqCst),
            read_latency: Duration::from_nanos(self.read_nanos.load(SeqCst)),
            write_latency: Duration::from_nanos(self.write_nanos.load(SeqCst)),
        }
    }

    /// Only the drive's thread calls this.
    pub fn record(&self, opcode: u8, latency: Duration) {
        let average = match opcode {
            io::READ => &self.read_nanos,
            io::WRITE => &self.write_nanos,
            _ => return,
        };
        let (old, sample) = (average.load(SeqCst), latency.as_nanos() as u64);
        average.store(if old == 0 { sample } else { old - old / 8 + sample / 8 }, SeqCst);
    }
}

impl Link {
    pub fn new(target: SocketAddr, drive: &Subsystem, fixed_window: u16) -> Self {
        Self {
            target,
            nqn: drive.nqn.clone(),
            first_address: drive.address,
            gauges: Gauges { fixed_window, ..Gauges::default() },
            ways: Mutex::default(),
            mailbox: Mutex::default(),
        }
    }

    pub fn offer(&self, ways: Vec<SocketAddr>) {
        *lock(&self.ways) = ways;
    }

    /// Where to look for the drive after this many failures, if it is listed.
    pub fn way(&self, failures: usize) -> Option<SocketAddr> {
        let ways = lock(&self.ways);
        failures.checked_rem(ways.len()).map(|index| ways[index])
    }

    pub fn submit(&self, volume: &volume::Inner, io: Io, done: Done) {
        let mut mailbox = lock(&self.mailbox);
        // Under the lock, so that the id is that of the connection which gets the IO.
        let namespace = Namespace { id: volume.nsid.load(SeqCst), ..volume.namespace };
        let Mailbox { door, jobs, .. } = &mut *mailbox;
        let outcome = match (door.as_ref(), io.into_request(&namespace)) {
            (_, Err(error)) => Err(IoError::Invalid(error)),
            (None, _) => Err(IoError::Down),
            _ if namespace.id == 0 => Err(IoError::Down),
            (Some(door), Ok(request)) if request.command.opcode == io::DSM && !door.deallocates => {
                Ok(Vec::new())
            }
            (Some(door), Ok(request)) => {
                let commands = request.data.len().div_ceil(door.transfer_bytes).max(1) as u32;
                self.gauges.outstanding.fetch_add(commands, SeqCst);
                let waker = jobs.is_empty().then(|| door.waker.clone());
                let job = Job { opcode: request.command.opcode, commands, done };
                jobs.push((request, job));
                drop(mailbox);
                // Were this to fail, the thread would still look when its poll ends.
                _ = waker.map(|waker| waker.wake());
                return;
            }
        };
        drop(mailbox);
        done(outcome);
    }

    pub fn finish(&self, job: Job, outcome: Result<Vec<u8>, IoError>) {
        self.gauges.outstanding.fetch_sub(job.commands, SeqCst);
        (job.done)(outcome);
    }

    /// Starts to take IO for a new connection.
    pub fn open(&self, controller: &Controller) -> Result<(), Error> {
        let door = Door {
            waker: Arc::new(controller.waker()?),
            transfer_bytes: controller.limits().transfer_bytes as usize,
            deallocates: controller.identity().oncs & IdentifyController::ONCS_DSM != 0,
        };
        let mut mailbox = lock(&self.mailbox);
        if !mailbox.closed {
            self.gauges.connection.fetch_add(1, SeqCst);
            self.gauges.credit.store(0, SeqCst);
            self.gauges.up.store(true, SeqCst);
            mailbox.door = Some(door);
        }
        Ok(())
    }

    /// Swaps the waiting IO into `jobs`, which is empty. Returns whether more may come.
    pub fn collect(&self, jobs: &mut Vec<(Request, Job)>) -> bool {
        let mut mailbox = lock(&self.mailbox);
        mem::swap(&mut mailbox.jobs, jobs);
        mailbox.door.is_some()
    }

    /// Takes no more IO for this connection.
    pub fn shut(&self) {
        let mut mailbox = lock(&self.mailbox);
        self.gauges.up.store(false, SeqCst);
        _ = mailbox.door.take().map(|door| door.waker.wake());
    }

    /// Takes no more IO ever.
    pub fn close(&self) {
        lock(&self.mailbox).closed = true;
        self.shut();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
