//! One RocksDB instance and its YCSB clients, in a process of their own.
//!
//! It says "ready", runs from one line of its input to the next, and prints its [`Log`].

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{fs, process, thread};

use anyhow::Result;
use clap::Args;
use rand::{SeedableRng, rngs::SmallRng};
use serde::{Deserialize, Serialize};

use crate::mix::{Action, Mix};
use crate::records::Records;

/// A thread's id, as the kernel and so FUSE know it.
pub type ThreadId = u32;

/// Microseconds of the Unix epoch, which is the clock of `gimbalfs --trace`.
pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_micros() as u64)
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Done {
    pub thread: ThreadId,
    pub action: Action,
    pub began: u64,
    pub ended: u64,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Log {
    pub operations: Vec<Done>,
    /// RocksDB's compaction threads.
    pub compactors: Vec<ThreadId>,
}

#[derive(Args)]
pub struct Client {
    folder: PathBuf,
    mix: Mix,
    tenant: u8,
    records: u32,
    threads: u8,
}

impl Client {
    /// Ends the process, without waiting for operations that are stalled.
    pub fn run(&self) -> Result<()> {
        let records = Records::open(&self.folder, self.tenant, self.records, true)?;
        let done = Mutex::new(Vec::new());
        // RocksDB has just listed its options there, which would be written out during the run.
        fs::File::open(self.folder.join("LOG"))?.sync_all()?;
        println!("ready");
        io::stdin().read_line(&mut String::new())?;
        thread::scope(|scope| {
            for index in 0..self.threads {
                let (records, done) = (&records, &done);
                scope.spawn(move || exit(self.work(index, records, done)));
            }
            exit(report(&done))
        })
    }

    fn work(&self, index: u8, records: &Records, done: &Mutex<Vec<Done>>) -> Result<()> {
        let mut rng = SmallRng::seed_from_u64(u16::from_le_bytes([index, self.tenant]).into());
        let thread = rustix::thread::gettid().as_raw_pid().unsigned_abs();
        loop {
            let action = self.mix.action(&mut rng);
            let record = self.mix.record(records.count(), &mut rng);
            let began = now();
            match action {
                Action::Read => records.read(record),
                Action::Update => records.update(record),
                Action::Insert => records.insert(),
                Action::ReadModifyWrite => {
                    records.read(record).and_then(|()| records.update(record))
                }
            }?;
            let ended = now();
            done.lock().unwrap().push(Done { thread, action, began, ended });
        }
    }
}

fn report(done: &Mutex<Vec<Done>>) -> Result<()> {
    io::stdin().read_line(&mut String::new())?;
    let mut compactors = Vec::new();
    for task in fs::read_dir("/proc/self/task")? {
        let task = task?;
        if fs::read_to_string(task.path().join("comm"))?.starts_with("rocksdb:low") {
            compactors.push(task.file_name().to_string_lossy().parse()?);
        }
    }
    let log = Log { operations: done.lock().unwrap().clone(), compactors };
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(&log)?)?)
}

/// Ends the process at once. RocksDB's exit handlers would race with its threads.
fn exit(result: Result<()>) -> ! {
    if let Err(error) = result {
        eprintln!("a RocksDB client failed: {error:#}");
    }
    _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    process::abort()
}
