//! A replicated, checksummed file store over remote drives. `docs/blobstore.md` has its promises
//! and its format.
//!
//! ```
//! use gimbal_blobstore::memory::MemoryDrive;
//! use gimbal_blobstore::{Drives, FormatOptions, Options, Owner, ROOT, Store};
//!
//! # fn main() -> Result<(), gimbal_blobstore::Error> {
//! let drives: Drives =
//!     vec![MemoryDrive::new("a", "left", 64 << 20), MemoryDrive::new("b", "right", 64 << 20)];
//! Store::format(drives.clone(), &FormatOptions { witness_dir: None, ..Default::default() })?;
//! let store = Store::open(drives, Options { witness_dir: None, ..Default::default() })?;
//!
//! let made = store.create(ROOT, b"log", Owner { mode: 0o644, uid: 0, gid: 0 })?;
//! let file = store.open_file(made.inode)?;
//! file.write(0, b"first entry")?;
//! file.sync()?;
//! assert_eq!(&*file.read(6, 100)?, b"entry");
//! store.close()
//! # }
//! ```
//!
//! The metadata (`tree`) and the allocator (`space`) do no IO, and sit behind one lock that is never
//! held during IO. Callers do their own IO and wait for it. The store's threads renew the lease,
//! write behind and repair.

#![forbid(unsafe_code)]

mod attr;
mod background;
mod buffer;
mod commit;
mod drive;
mod engine;
mod error;
mod extent;
mod fetch;
mod file;
mod format;
mod frame;
mod front;
mod journal;
mod layout;
mod lease;
mod link;
mod members;
pub mod memory;
mod mend;
mod names;
mod open;
mod options;
mod read;
mod record;
mod recover;
mod space;
mod spares;
mod status;
mod store;
mod tree;
mod witness;
mod write_back;

pub use attr::{Attr, DirEntry, Inode, Kind, Owner, ROOT, SetAttr};
pub use drive::{Done, Drive, DriveError, DriveInfo, DriveState, Io, Op, Permit, Priority};
pub use error::{Error, Result};
pub use file::File;
pub use options::{FormatOptions, Log, Options, Timing};
pub use read::Data;
pub use status::{DriveStatus, Scrub, Status, Usage};
pub use store::{Drives, Store};
