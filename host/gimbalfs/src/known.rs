//! The files that the kernel knows by number.
//!
//! It may open one whose name has just gone, as when a rename replaces a file between a reader's
//! walk and its `open`. So each is kept in being until the kernel forgets it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Mutex, PoisonError};

use gimbal_blobstore::{Attr, Error, File, Inode, Kind, Store};

#[derive(Default)]
pub struct Known(Mutex<HashMap<Inode, Hold>>);

struct Hold {
    lookups: u64,
    _file: File,
}

impl Known {
    /// Counts a reply that is about to give the kernel `attr`.
    pub fn tell(&self, store: &Store, attr: Attr) -> Result<Attr, Error> {
        if attr.kind == Kind::File {
            match self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(attr.inode) {
                Entry::Occupied(mut hold) => hold.get_mut().lookups += 1,
                Entry::Vacant(place) => {
                    place.insert(Hold { lookups: 1, _file: store.open_file(attr.inode)? });
                }
            }
        }
        Ok(attr)
    }

    pub fn look_up(&self, store: &Store, dir: Inode, name: &[u8]) -> Result<Attr, Error> {
        loop {
            // It fails so only if the name has changed hands since it was looked up.
            match self.tell(store, store.lookup(dir, name)?) {
                Err(Error::NotFound) => {}
                outcome => return outcome,
            }
        }
    }

    pub fn forget(&self, inode: Inode, lookups: u64) {
        let mut holds = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(hold) = holds.get_mut(&inode) else { return };
        hold.lookups = hold.lookups.saturating_sub(lookups);
        let released = (hold.lookups == 0).then(|| holds.remove(&inode));
        // This may free a large file, which others need not wait for.
        drop(holds);
        drop(released);
    }
}
