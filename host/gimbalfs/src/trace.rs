//! A CSV file with a line for each IO to a drive, for replay in the simulator.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Instant, SystemTime};

use gimbal_blobstore::{Io, Op, Priority};
use gimbal_cli::text::say;
use gimbal_initiator::view::Volume;

const HEADER: &str = "submitted_us,latency_us,port,nsid,op,priority,offset,bytes,ok,thread\n";

thread_local! {
    /// The application's thread that this one is working for, or zero.
    pub static CALLER: Cell<u32> = const { Cell::new(0) };
}

/// It is unbuffered, so that a kill loses nothing. The file is dropped at its first error.
pub struct Trace(Mutex<Option<File>>);

/// An IO under way.
pub struct Line {
    trace: Arc<Trace>,
    submitted: (SystemTime, Instant),
    /// The columns from `port` to `bytes`.
    what: String,
    thread: u32,
}

impl Trace {
    pub fn create(path: &Path) -> io::Result<Arc<Self>> {
        let mut file = File::create(path)?;
        file.write_all(HEADER.as_bytes())?;
        Ok(Arc::new(Self(Mutex::new(Some(file)))))
    }

    pub fn begin(self: &Arc<Self>, volume: &Volume, io: &Io) -> Line {
        let (op, offset, bytes) = match &io.op {
            Op::Read { offset, buffer } => ("read", *offset, buffer.len()),
            Op::Write { offset, data, .. } => ("write", *offset, data.len()),
            Op::Flush => ("flush", 0, 0),
        };
        let priority = match io.priority {
            Priority::High => "high",
            Priority::Normal => "normal",
            Priority::Low => "low",
        };
        let (port, nsid) = (volume.address().port(), volume.namespace().id);
        Line {
            trace: self.clone(),
            submitted: (SystemTime::now(), Instant::now()),
            what: format!("{port},{nsid},{op},{priority},{offset},{bytes}"),
            thread: CALLER.get(),
        }
    }
}

impl Line {
    pub fn end(self, ok: bool) {
        let Self { trace, submitted: (wall, start), what, thread } = self;
        let since_epoch = wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let [submitted, latency] = [since_epoch, start.elapsed()].map(|time| time.as_micros());
        let line = format!("{submitted},{latency},{what},{},{thread}\n", u8::from(ok));
        let mut file = trace.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(Err(error)) = file.as_mut().map(|file| file.write_all(line.as_bytes())) {
            say(format_args!("warning: the trace ends here: {error}"));
            *file = None;
        }
    }
}
