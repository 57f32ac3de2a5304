//! The unlisted files in a mount's root through which `status` and `scrub` reach its daemon.
//!
//! Extended attributes would do, but then the kernel asks for one before every write.

use std::ffi::OsStr;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::{io, thread};

use fuser::{Errno, FileAttr, FileType, INodeNo};
use gimbal_blobstore::{ROOT, Store};
use rustix::process::{getegid, geteuid};

use crate::report::Report;

/// A report that may still be in the making.
#[derive(Clone, Default)]
pub struct Page(Arc<OnceLock<String>>);

impl Page {
    /// A read never waits, since a process cannot be interrupted while it does.
    pub fn read(&self, offset: u64, len: u32) -> Result<&[u8], Errno> {
        let text = self.0.get().ok_or(Errno::EAGAIN)?.as_bytes();
        let rest = text.get(offset as usize..).unwrap_or_default();
        Ok(&rest[..rest.len().min(len as usize)])
    }
}

#[derive(Default)]
pub struct Control {
    /// The latest scrub, which all who ask while it runs share.
    scrub: Mutex<Option<Page>>,
}

impl Control {
    pub fn open(&self, report: Report, store: &Arc<Store>) -> io::Result<Page> {
        if report == Report::Status {
            return Ok(Page(Arc::new(report.make(store).into())));
        }
        let mut latest = self.scrub.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(running) = latest.as_ref().filter(|page| page.0.get().is_none()) {
            return Ok(running.clone());
        }
        let (page, store) = (Page::default(), store.clone());
        let text = page.0.clone();
        thread::Builder::new().name("scrub".into()).spawn(move || text.set(report.make(&store)))?;
        Ok(latest.insert(page).clone())
    }
}

pub fn by_name(parent: INodeNo, name: &OsStr) -> Option<Report> {
    Report::ALL.into_iter().find(|report| parent.0 == ROOT && name == report.file_name())
}

pub fn by_number(ino: INodeNo) -> Option<Report> {
    Report::ALL.into_iter().find(|&report| ino == number(report))
}

/// The store counts up from one, and never gets this far.
fn number(report: Report) -> INodeNo {
    INodeNo(u64::MAX / 2 - report as u64)
}

/// Only the daemon's user may read one.
pub fn attributes(report: Report, root: FileAttr) -> FileAttr {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    let (ino, kind) = (number(report), FileType::RegularFile);
    FileAttr { ino, kind, uid, gid, size: 0, blocks: 0, perm: 0o400, nlink: 1, ..root }
}
