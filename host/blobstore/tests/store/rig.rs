//! Drives whose every command a test can see, fail or hold up, and short ways to use a store.

use std::fs;
use std::sync::Arc;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use gimbal_blobstore::memory::MemoryDrive;
use gimbal_blobstore::*;
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};
use tempfile::TempDir;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const OWNER: Owner = Owner { mode: 0o644, uid: 1000, gid: 100 };
/// The lease, the headers and the roots lie before this, and the journal starts here.
pub const JOURNAL: u64 = 1 << 20;

/// Nothing happens by the clock but renewals, and a dead mount is not waited for.
pub const TIMING: Timing = Timing {
    beat: Duration::from_millis(20),
    lease: Duration::from_secs(60),
    takeover: Duration::ZERO,
    commit: Duration::from_secs(3600),
    patience: Duration::from_secs(60),
};

pub enum Fate {
    Run,
    Fail(DriveError),
    /// It happens, but its answer is lost.
    RunAndFail,
    /// It waits for [`Rack::release`].
    Hold,
}

type Hook = Box<dyn FnMut(usize, &Io) -> Fate + Send>;

/// One command runs at a time, so a hook sees all drives at one instant.
#[derive(Default)]
struct Switch {
    /// Whether the drives ignore forced unit access.
    careless: bool,
    hook: Option<Hook>,
    held: Vec<(usize, Io, Done)>,
}

#[derive(Clone)]
pub struct Rack {
    pub drives: Vec<Arc<MemoryDrive>>,
    pub witness: Arc<TempDir>,
    switch: Arc<Mutex<Switch>>,
}

struct Tap(usize, Rack);

impl Drive for Tap {
    fn info(&self) -> DriveInfo {
        self.1.drives[self.0].info()
    }

    fn state(&self) -> DriveState {
        self.1.drives[self.0].state()
    }

    fn submit(&self, mut io: Io, done: Done) {
        let mut switch = self.1.switch.lock();
        if let Op::Write { durable, .. } = &mut io.op {
            *durable &= !switch.careless;
        }
        match switch.hook.as_mut().map_or(Fate::Run, |hook| hook(self.0, &io)) {
            Fate::Run => self.1.drives[self.0].submit(io, done),
            Fate::Fail(error) => done(Err(error)),
            Fate::RunAndFail => {
                self.1.drives[self.0].submit(io, Box::new(|_| done(Err(DriveError::Down))))
            }
            Fate::Hold => {
                switch.held.push((self.0, io, done));
                // A test that fails meanwhile must not hang.
                let rack = Arc::downgrade(&self.1.switch);
                spawn(move || {
                    sleep(Duration::from_secs(90));
                    rack.upgrade().inspect(|switch| *switch.lock() = Switch::default());
                });
            }
        }
    }
}

impl Rack {
    /// A formatted store on drives of these sizes in MiB, all in one target.
    pub fn new(sizes: &[usize]) -> Self {
        let rack = Self::blank(&sizes.iter().map(|&size| ("box", size)).collect::<Vec<_>>());
        rack.format(true).unwrap();
        rack
    }

    pub fn blank(drives: &[(&str, usize)]) -> Self {
        let drive = |(n, &(target, size)): (usize, &(&str, usize))| {
            MemoryDrive::new(&format!("drive{n}"), target, (size * MIB) as u64)
        };
        Self::of(drives.iter().enumerate().map(drive).collect())
    }

    /// The drives, as a machine with no witness yet sees them.
    pub fn of(drives: Vec<Arc<MemoryDrive>>) -> Self {
        // The witness is synced often, which is quicker in memory.
        let witness = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        Self { drives, witness: witness.into(), switch: Arc::default() }
    }

    /// What would be left if the power went now.
    pub fn crash(&self) -> Self {
        let _still = self.switch.lock();
        self.copy()
    }

    /// The same, for a hook or when no store is open.
    pub fn copy(&self) -> Self {
        let copy = Self::of(self.drives.iter().map(|drive| drive.snapshot()).collect());
        for path in fs::read_dir(self.witness.path()).unwrap().map(|entry| entry.unwrap().path()) {
            if path.extension().unwrap() == "witness" {
                fs::copy(&path, copy.witness.path().join(path.file_name().unwrap())).unwrap();
            }
        }
        copy
    }

    pub fn ignore_forced_access(&self) {
        self.switch.lock().careless = true;
    }

    pub fn hook(&self, hook: impl FnMut(usize, &Io) -> Fate + Send + 'static) {
        self.switch.lock().hook = Some(Box::new(hook));
    }

    /// Removes the hook, and lets held commands go.
    pub fn release(&self) {
        let mut switch = self.switch.lock();
        switch.hook = None;
        switch.held.drain(..).for_each(|(drive, io, done)| self.drives[drive].submit(io, done));
    }

    pub fn held(&self) -> usize {
        self.switch.lock().held.len()
    }

    /// The commands, other than the lease's, that are sent during `action`.
    pub fn watch(&self, action: impl FnOnce()) -> Vec<Seen> {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let list = seen.clone();
        self.hook(move |drive, io| {
            list.lock().extend(Seen::of(drive, io).filter(|seen| seen.offset >= JOURNAL));
            Fate::Run
        });
        action();
        self.release();
        std::mem::take(&mut seen.lock())
    }

    pub fn some(&self, which: impl IntoIterator<Item = usize>) -> Drives {
        let tap = |n: usize| Arc::new(Tap(n, self.clone())) as _;
        which.into_iter().map(tap).collect()
    }

    pub fn all(&self) -> Drives {
        self.some(0..self.drives.len())
    }

    pub fn options(&self) -> Options {
        Options {
            witness_dir: Some(self.witness.path().into()),
            timing: TIMING,
            ..Options::default()
        }
    }

    pub fn format(&self, force: bool) -> Result<()> {
        let Options { witness_dir, timing, .. } = self.options();
        Store::format(self.all(), &FormatOptions { force, witness_dir, timing, owner: OWNER })
    }

    pub fn open(&self) -> Store {
        Store::open(self.all(), self.options()).unwrap()
    }

    pub fn open_with(&self, which: impl IntoIterator<Item = usize>) -> Result<Store> {
        Store::open(self.some(which), self.options())
    }

    /// The offsets of the blocks of a drive that have `needle` in them.
    pub fn find(&self, drive: usize, needle: &[u8]) -> Vec<u64> {
        let has = |block: &[u8]| {
            block.starts_with(needle) || block[..512].windows(needle.len()).any(|w| w == needle)
        };
        self.drives[drive]
            .contents()
            .into_iter()
            .filter(|(_, b)| has(b))
            .map(|(at, _)| at)
            .collect()
    }
}

/// A read or a write.
#[derive(Clone, Copy, Debug)]
pub struct Seen {
    pub drive: usize,
    pub write: bool,
    pub offset: u64,
    pub bytes: usize,
    pub priority: Priority,
}

impl Seen {
    pub fn of(drive: usize, io: &Io) -> Option<Self> {
        let (write, offset, bytes) = match &io.op {
            Op::Read { offset, buffer } => (false, *offset, buffer.len()),
            Op::Write { offset, data, .. } => (true, *offset, data.len()),
            Op::Flush => return None,
        };
        Some(Self { drive, write, offset, bytes, priority: io.priority })
    }
}

/// Bytes in which no block is like another.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    // The generator is slow without optimisation, so it gives only a piece that is then repeated.
    let mut piece = vec![0; length.min(4099)];
    SmallRng::seed_from_u64(seed).fill_bytes(&mut piece);
    let mut bytes = piece.repeat(length.div_ceil(4099));
    bytes.truncate(length);
    bytes
}

pub fn create(store: &Store, name: &str) -> File {
    store.open_file(store.create(ROOT, name.as_bytes(), OWNER).unwrap().inode).unwrap()
}

pub fn open(store: &Store, name: &str) -> Result<File> {
    store.open_file(store.lookup(ROOT, name.as_bytes())?.inode)
}

/// Makes a file whose data is in blobs, and durable.
pub fn put(store: &Store, name: &str, data: &[u8]) {
    create(store, name).write(0, data).unwrap();
    store.sync().unwrap();
}

pub fn get(store: &Store, name: &str) -> Result<Vec<u8>> {
    Ok(open(store, name)?.read(0, usize::MAX)?.to_vec())
}

#[track_caller]
pub fn assert_holds(store: &Store, name: &str, data: &[u8]) {
    assert!(get(store, name).unwrap() == data, "{name} has other data");
}

#[track_caller]
pub fn eventually(mut test: impl FnMut() -> bool) {
    let start = Instant::now();
    while !test() {
        assert!(start.elapsed() < Duration::from_secs(60), "it did not come about");
        sleep(Duration::from_millis(2));
    }
}

#[track_caller]
pub fn await_health(store: &Store) {
    eventually(|| {
        let status = store.status();
        status.single_copy_bytes == 0 && status.drives.iter().all(|drive| drive.current)
    });
}
