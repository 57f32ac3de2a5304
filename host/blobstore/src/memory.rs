//! A drive in memory, for tests and examples.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::layout::{BLOCK, BLOCK_BYTES};
use crate::{Done, Drive, DriveError, DriveInfo, DriveState, Io, Op};

type Blocks = BTreeMap<u64, Arc<[u8]>>;

/// A sparse drive with a volatile cache. It answers before [`Drive::submit`] returns.
pub struct MemoryDrive {
    info: DriveInfo,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    state: DriveState,
    medium: Blocks,
    cache: Blocks,
}

impl MemoryDrive {
    /// A blank drive, which is an SSD of its own.
    pub fn new(name: &str, target: &str, bytes: u64) -> Arc<Self> {
        let (device, target) = (name.to_owned(), target.to_owned());
        let info = DriveInfo { name: name.into(), target, device, bytes, block_bytes: 512 };
        Self::holding(info, Blocks::new())
    }

    fn holding(info: DriveInfo, medium: Blocks) -> Arc<Self> {
        let state = DriveState { up: true, connection: 0, credit: 32, in_flight: 0 };
        Arc::new(Self { info, inner: Mutex::new(Inner { state, medium, cache: Blocks::new() }) })
    }

    /// Another drive, with what this one would hold after a power cut.
    pub fn snapshot(&self) -> Arc<Self> {
        Self::holding(self.info.clone(), self.inner.lock().medium.clone())
    }

    /// Takes the drive away or brings it back. Either way its cache is lost.
    pub fn set_up(&self, up: bool) {
        let mut inner = self.inner.lock();
        inner.cache.clear();
        inner.state.connection += u64::from(up);
        inner.state.up = up;
    }

    /// Sets the credit that it reports.
    pub fn set_credit(&self, credit: u32) {
        self.inner.lock().state.credit = credit;
    }

    /// Sets how many commands it reports as in flight.
    pub fn set_in_flight(&self, commands: u32) {
        self.inner.lock().state.in_flight = commands;
    }

    /// The 4 KiB blocks that have been written, with their offsets.
    pub fn contents(&self) -> Vec<(u64, Arc<[u8]>)> {
        self.inner.lock().medium.iter().map(|(&offset, block)| (offset, block.clone())).collect()
    }

    /// Changes any bytes, as damage or another program would.
    pub fn overwrite(&self, mut offset: u64, mut bytes: &[u8]) {
        let medium = &mut self.inner.lock().medium;
        while !bytes.is_empty() {
            let skip = (offset % BLOCK_BYTES) as usize;
            let (part, rest) = bytes.split_at(bytes.len().min(BLOCK - skip));
            let block = medium.entry(offset - skip as u64).or_insert_with(|| [0; BLOCK].into());
            Arc::make_mut(block)[skip..][..part.len()].copy_from_slice(part);
            (offset, bytes) = (offset + part.len() as u64, rest);
        }
    }

    fn run(&self, io: Io) -> Result<Vec<u8>, DriveError> {
        let Inner { state, medium, cache } = &mut *self.inner.lock();
        if !state.up {
            return Err(DriveError::Down);
        }
        if io.permit.is_some_and(|permit| !permit.holds()) {
            return Err(DriveError::Expired);
        }
        let offsets = |offset: u64, bytes: usize| {
            let aligned = offset.is_multiple_of(BLOCK_BYTES) && bytes.is_multiple_of(BLOCK);
            let inside = offset.saturating_add(bytes as u64) <= self.info.bytes;
            let refusal = || DriveError::Failed("the IO is out of range".into());
            (aligned && inside).then(|| (offset..).step_by(BLOCK)).ok_or_else(refusal)
        };
        match io.op {
            Op::Read { offset, mut buffer } => {
                for (at, into) in offsets(offset, buffer.len())?.zip(buffer.chunks_mut(BLOCK)) {
                    let block = cache.get(&at).or_else(|| medium.get(&at));
                    into.copy_from_slice(block.map_or(&[0; BLOCK], |block| block));
                }
                return Ok(buffer);
            }
            Op::Write { offset, data, durable } => {
                for (at, block) in offsets(offset, data.len())?.zip(data.chunks(BLOCK)) {
                    cache.remove(&at);
                    if durable { &mut *medium } else { &mut *cache }.insert(at, block.into());
                }
            }
            Op::Flush => medium.append(cache),
        }
        Ok(Vec::new())
    }
}

impl Drive for MemoryDrive {
    fn info(&self) -> DriveInfo {
        self.info.clone()
    }

    fn state(&self) -> DriveState {
        self.inner.lock().state
    }

    fn submit(&self, io: Io, done: Done) {
        done(self.run(io));
    }
}
