//! A drive addressed in blocks, with IO that a thread can start and later wait for.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, sync_channel};

use crate::layout::{BLOCK, BLOCK_BYTES, MIB};
use crate::{Drive, DriveError, DriveInfo, DriveState, Error, Io, Op, Permit, Priority, spares};

pub type Outcome = Result<Vec<u8>, DriveError>;

/// How many single blocks are asked for at once, after a longer read has failed.
const REREADS: usize = 32;

#[derive(Default)]
pub struct Counts {
    pub reads: AtomicU64,
    pub writes: AtomicU64,
    pub errors: AtomicU64,
    /// The reads at normal priority, which is that of read-ahead, that are yet to be answered.
    pub reading_ahead: AtomicU64,
}

#[derive(Clone)]
pub struct Link {
    drive: Arc<dyn Drive>,
    pub info: DriveInfo,
    pub counts: Arc<Counts>,
}

/// IO that is under way: each command's answer, and the bytes that it should bring.
#[must_use]
pub struct Pending(Vec<(Receiver<Outcome>, usize)>);

/// What could be read of a stretch of blocks, with zeros for the rest.
#[derive(Default)]
pub struct Salvage {
    pub bytes: Vec<u8>,
    pub readable: Vec<bool>,
}

impl Salvage {
    pub fn whole(bytes: Vec<u8>) -> Self {
        Self { readable: vec![true; bytes.len() / BLOCK], bytes }
    }

    /// Takes the blocks that it lacks from another copy of the stretch.
    pub fn patch(&mut self, other: &Self) {
        for n in 0..self.readable.len().min(other.readable.len()) {
            if !self.readable[n] && other.readable[n] {
                self.bytes[n * BLOCK..][..BLOCK]
                    .copy_from_slice(&other.bytes[n * BLOCK..][..BLOCK]);
                self.readable[n] = true;
            }
        }
    }
}

impl Link {
    pub fn new(drive: Arc<dyn Drive>) -> Self {
        Self { info: drive.info(), drive, counts: Arc::default() }
    }

    pub fn state(&self) -> DriveState {
        self.drive.state()
    }

    pub fn blocks(&self) -> u64 {
        self.info.bytes / BLOCK_BYTES
    }

    pub fn blame(&self, error: DriveError) -> Error {
        Error::Drive { name: self.info.name.clone(), error }
    }

    pub fn read(&self, block: u64, blocks: u64, priority: Priority) -> Pending {
        let commands = (0..blocks).step_by(MIB as usize).map(|done| {
            self.counts.reads.fetch_add(1, Relaxed);
            let bytes = (blocks - done).min(MIB) as usize * BLOCK;
            let op = Op::Read { offset: (block + done) * BLOCK_BYTES, buffer: spares::take(bytes) };
            (self.submit(Io { op, priority, permit: None }), bytes)
        });
        Pending(commands.collect())
    }

    /// Takes the outcome of a read of these blocks. One bad sector fails a whole command and must
    /// not hide its neighbours, so if the drive refused, each block is asked for alone.
    pub fn salvage(
        &self,
        outcome: Outcome,
        block: u64,
        blocks: u64,
        priority: Priority,
    ) -> Result<Salvage, DriveError> {
        if !matches!(outcome, Err(DriveError::Failed(_))) {
            return outcome.map(Salvage::whole);
        }
        let (mut salvage, end) = (Salvage::default(), block + blocks);
        for first in (block..end).step_by(REREADS) {
            let reads = (first..end).take(REREADS).map(|block| self.read(block, 1, priority));
            for read in reads.collect::<Vec<_>>() {
                let bytes = match read.wait() {
                    Err(DriveError::Failed(_)) => None,
                    outcome => Some(outcome?),
                };
                salvage.readable.push(bytes.is_some());
                salvage.bytes.extend_from_slice(bytes.as_deref().unwrap_or(&[0; BLOCK]));
            }
        }
        Ok(salvage)
    }

    /// Writes with forced unit access, padding with zeros to a whole block.
    pub fn write(
        &self,
        block: u64,
        data: &[u8],
        priority: Priority,
        permit: Option<&Permit>,
    ) -> Pending {
        let chunks = (block..).step_by(MIB as usize).zip(data.chunks(MIB as usize * BLOCK));
        let commands = chunks.map(|(block, chunk)| {
            self.counts.writes.fetch_add(1, Relaxed);
            let mut data = chunk.to_vec();
            data.resize(chunk.len().next_multiple_of(BLOCK), 0);
            let op = Op::Write { offset: block * BLOCK_BYTES, data, durable: true };
            (self.submit(Io { op, priority, permit: permit.cloned() }), 0)
        });
        Pending(commands.collect())
    }

    /// Writes a block of the front, which needs no lease, and waits.
    pub fn put(&self, block: u64, frame: &[u8]) -> Result<(), DriveError> {
        self.write(block, frame, Priority::High, None).wait().map(drop)
    }

    pub fn flush(&self, priority: Priority) -> Pending {
        Pending(vec![(self.submit(Io { op: Op::Flush, priority, permit: None }), 0)])
    }

    fn submit(&self, io: Io) -> Receiver<Outcome> {
        let (sender, receiver) = sync_channel(1);
        let counts = self.counts.clone();
        let ahead = u64::from(matches!(io.op, Op::Read { .. }) && io.priority == Priority::Normal);
        counts.reading_ahead.fetch_add(ahead, Relaxed);
        let done = move |outcome: Outcome| {
            counts.reading_ahead.fetch_sub(ahead, Relaxed);
            counts.errors.fetch_add(matches!(outcome, Err(DriveError::Failed(_))).into(), Relaxed);
            // Nobody waits for read-ahead that was dropped.
            let _ = sender.send(outcome);
        };
        self.drive.submit(io, Box::new(done));
        receiver
    }
}

impl Pending {
    /// IO for a drive that is not there.
    pub fn absent() -> Self {
        Self(vec![(sync_channel(0).1, 0)])
    }

    /// Waits for every command, even after one has failed, and gives what was read.
    pub fn wait(self) -> Outcome {
        let mut whole = Ok(Vec::new());
        for (receiver, bytes) in self.0 {
            whole = match (whole, receiver.recv().unwrap_or(Err(DriveError::Down))) {
                (Err(error), _) | (_, Err(error)) => Err(error),
                (Ok(so_far), Ok(_)) if bytes == 0 => Ok(so_far),
                (Ok(_), Ok(data)) if data.len() != bytes => {
                    Err(DriveError::Failed("a read gave the wrong amount".into()))
                }
                (Ok(so_far), Ok(data)) if so_far.is_empty() => Ok(data),
                (Ok(mut so_far), Ok(data)) => {
                    so_far.extend_from_slice(&data);
                    Ok(so_far)
                }
            };
        }
        whole
    }
}
