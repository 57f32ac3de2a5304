//! A file on this machine that breaks the tie when exactly half of a store's drives are present.
//!
//! It has a vote only while the store's root names it, and it remembers the latest epoch that this
//! machine completed, so the half that was left behind is never taken for the half that went on.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::frame::Framed;
use crate::front::parse;
use crate::layout::{Epoch, Id};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Testimony {
    /// Set only once a root that names it is on a quorum.
    pub id: Option<Id>,
    /// The highest term begun here.
    pub term: u64,
    /// The latest epoch completed here.
    pub floor: Epoch,
}

impl Framed for Testimony {
    const MAGIC: [u8; 8] = *b"GFS seen";
}

pub struct Witness {
    store: Id,
    path: PathBuf,
    /// Keeps two processes from each lending the vote to a different half.
    _lock: File,
    pub testimony: Testimony,
}

impl Witness {
    /// Fails with [`io::ErrorKind::WouldBlock`] if another process keeps it for `patience`.
    pub fn open(dir: &Path, store: Id, patience: Duration) -> io::Result<Self> {
        fs::create_dir_all(dir)?;
        let path = dir.join(format!("{store:032x}.witness"));
        let lock = File::create(path.with_extension("lock"))?;
        // A mount that is on its way out has it for a moment longer.
        for _ in 0..20 {
            match lock.try_lock() {
                Err(TryLockError::WouldBlock) => sleep(patience / 20),
                _ => break,
            }
        }
        lock.try_lock()?;
        let testimony = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            bytes => parse(store, &bytes?),
        };
        Ok(Self { store, path, _lock: lock, testimony: testimony.unwrap_or_default() })
    }

    pub fn save(&mut self, testimony: Testimony) -> io::Result<()> {
        let dir = self.path.parent().ok_or(io::ErrorKind::NotFound)?;
        fs::create_dir_all(dir)?;
        let draft = self.path.with_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(&testimony.seal(self.store))?;
        file.sync_all()?;
        fs::rename(&draft, &self.path)?;
        File::open(dir)?.sync_all()?;
        self.testimony = testimony;
        Ok(())
    }
}
