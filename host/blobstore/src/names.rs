//! Directories and attributes. Each call checks everything first and then records its changes in one
//! hold of the lock, so that it happens whole or not at all.

use crate::engine::State;
use crate::record::{
    CREATE_BYTES, LINK_BYTES, MAX_FILE_BYTES, MAX_NAME, MAX_TARGET, Meta, Record, Time,
};
use crate::tree::{Body, DOT_COOKIES};
use crate::{Attr, DirEntry, Error, Inode, Kind, Owner, Result, SetAttr, Store};

const SET_GROUP: u16 = 0o2000;

impl State {
    fn find(&self, dir: Inode, name: &[u8]) -> Result<Option<Inode>> {
        let directory = self.tree.directory(dir)?;
        if name.len() > MAX_NAME {
            return Err(Error::NameTooLong);
        } else if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') || name.contains(&0) {
            return Err(Error::Invalid("that cannot be the name of a file"));
        }
        Ok(directory.by_name.get(name).map(|&(inode, _)| inode))
    }

    fn vacant(&self, dir: Inode, name: &[u8]) -> Result<()> {
        self.find(dir, name)?.map_or(Ok(()), |_| Err(Error::Exists))
    }

    /// Checks that `inode` may give up its name, to a directory or to something else.
    fn removable(&self, inode: Inode, as_directory: bool) -> Result<()> {
        match (self.tree.directory(inode), as_directory) {
            (Ok(directory), true) if !directory.by_name.is_empty() => Err(Error::NotEmpty),
            (Ok(_), false) => Err(Error::IsDirectory),
            (Err(error), true) => Err(error),
            _ => Ok(()),
        }
    }

    /// Records that `inode` has gained or lost a name in `dir`.
    fn rename_record(&mut self, record: Record, dir: Inode, inode: Inode) -> Result<()> {
        let now = Time::now();
        self.record(record)?;
        self.record(Record::Touch { inode: dir, meta: self.tree.node(dir)?.meta.modified(now) })?;
        self.record(Record::Touch {
            inode,
            meta: Meta { ctime: now, ..self.tree.node(inode)?.meta },
        })
    }

    fn add_name(&mut self, dir: Inode, name: &[u8], inode: Inode) -> Result<()> {
        self.rename_record(Record::Link { dir, inode, name }, dir, inode)
    }

    fn drop_name(&mut self, dir: Inode, name: &[u8], inode: Inode) -> Result<()> {
        self.rename_record(Record::Unlink { dir, name }, dir, inode)
    }
}

impl Store {
    /// What `name` is in `dir`.
    pub fn lookup(&self, dir: Inode, name: &[u8]) -> Result<Attr> {
        let state = self.engine.lock()?;
        state.tree.attr(match name {
            b"." => state.tree.directory(dir).map(|_| dir)?,
            b".." => state.tree.directory(dir)?.parent,
            _ => state.find(dir, name)?.ok_or(Error::NotFound)?,
        })
    }

    /// The attributes of an inode.
    pub fn getattr(&self, inode: Inode) -> Result<Attr> {
        self.engine.lock()?.tree.attr(inode)
    }

    /// Changes attributes. Truncating needs no space.
    pub fn setattr(&self, inode: Inode, set: SetAttr) -> Result<Attr> {
        if let Some(size) = set.size {
            if size > MAX_FILE_BYTES {
                return Err(Error::TooLarge);
            }
            // A size that is committed before the data would leave zeros in its place.
            self.engine.settle(inode, |node| size != node.size && size > node.recorded_size)?;
        }
        let mut state = self.engine.lock()?;
        let now = Time::now();
        if let Some(size) = set.size {
            // A blob in flight would bring back what is cut off.
            self.engine.progress.wait_while(&mut state, |state| state.storing.contains(&inode));
            let node = state.tree.file(inode)?;
            node.meta.mtime = now;
            if size != node.size {
                state.record(Record::Resize { inode, size })?;
            }
        }
        let old = state.tree.node(inode)?.meta;
        let meta = Meta {
            mode: set.mode.map_or(old.mode, |mode| mode & Meta::MODE_BITS),
            uid: set.uid.unwrap_or(old.uid),
            gid: set.gid.unwrap_or(old.gid),
            atime: set.atime.map_or(old.atime, Time::from),
            mtime: set.mtime.map_or(old.mtime, Time::from),
            ctime: now,
        };
        state.record(Record::Touch { inode, meta })?;
        state.tree.attr(inode)
    }

    /// Makes an empty file.
    pub fn create(&self, dir: Inode, name: &[u8], owner: Owner) -> Result<Attr> {
        self.make(dir, name, Kind::File, &[], owner)
    }

    /// Makes an empty directory.
    pub fn mkdir(&self, dir: Inode, name: &[u8], owner: Owner) -> Result<Attr> {
        self.make(dir, name, Kind::Directory, &[], owner)
    }

    /// Makes a symbolic link.
    pub fn symlink(&self, dir: Inode, name: &[u8], target: &[u8], owner: Owner) -> Result<Attr> {
        match target.len() {
            0 => Err(Error::NotFound),
            1..=MAX_TARGET => self.make(dir, name, Kind::Symlink, target, owner),
            _ => Err(Error::NameTooLong),
        }
    }

    fn make(
        &self,
        dir: Inode,
        name: &[u8],
        kind: Kind,
        target: &[u8],
        owner: Owner,
    ) -> Result<Attr> {
        let size = target.len() as u64;
        let bytes = CREATE_BYTES + LINK_BYTES + size + name.len().min(MAX_NAME) as u64;
        let mut state = self.engine.lock_with_room(0, bytes)?;
        state.vacant(dir, name)?;
        let (parent, mut meta) = (state.tree.node(dir)?.meta, Meta::new(owner, Time::now()));
        if parent.mode & SET_GROUP != 0 {
            meta.gid = parent.gid;
            meta.mode |= if kind == Kind::Directory { SET_GROUP } else { 0 };
        }
        let inode = state.tree.next_inode;
        state.record(Record::Create { inode, kind, meta, size, target })?;
        state.add_name(dir, name, inode)?;
        state.tree.attr(inode)
    }

    /// Where a symbolic link points.
    pub fn readlink(&self, inode: Inode) -> Result<Vec<u8>> {
        match &self.engine.lock()?.tree.node(inode)?.body {
            Body::Symlink(target) => Ok(target.to_vec()),
            _ => Err(Error::Invalid("it is not a symbolic link")),
        }
    }

    /// Gives a file another name.
    pub fn link(&self, inode: Inode, dir: Inode, name: &[u8]) -> Result<Attr> {
        let bytes = LINK_BYTES + name.len().min(MAX_NAME) as u64;
        let mut state = self.engine.lock_with_room(0, bytes)?;
        state.vacant(dir, name)?;
        state.removable(inode, false)?;
        if state.tree.node(inode)?.names == 0 {
            return Err(Error::NotFound);
        }
        state.add_name(dir, name, inode)?;
        state.tree.attr(inode)
    }

    /// Removes a name. A file goes when it has neither a name nor a handle.
    pub fn unlink(&self, dir: Inode, name: &[u8]) -> Result<()> {
        self.remove(dir, name, false)
    }

    /// Removes an empty directory.
    pub fn rmdir(&self, dir: Inode, name: &[u8]) -> Result<()> {
        self.remove(dir, name, true)
    }

    fn remove(&self, dir: Inode, name: &[u8], as_directory: bool) -> Result<()> {
        let mut state = self.engine.lock()?;
        let inode = state.find(dir, name)?.ok_or(Error::NotFound)?;
        state.removable(inode, as_directory)?;
        state.drop_name(dir, name, inode)?;
        state.collect(inode)
    }

    /// Moves a name, over what has the new one if `replace`. The file's data is stored first, so that
    /// a crash never leaves the new name on an empty file.
    pub fn rename(
        &self,
        dir: Inode,
        name: &[u8],
        new_dir: Inode,
        new_name: &[u8],
        replace: bool,
    ) -> Result<()> {
        let inode = self.engine.lock()?.find(dir, name)?.ok_or(Error::NotFound)?;
        self.engine.settle(inode, |_| true)?;

        let mut state =
            self.engine.lock_with_room(0, new_name.len().saturating_sub(name.len()) as u64)?;
        let inode = state.find(dir, name)?.ok_or(Error::NotFound)?;
        if state.tree.ancestry(new_dir).any(|above| above == inode) {
            return Err(Error::Invalid("a directory cannot be moved into itself"));
        }
        let place = state.tree.directory(new_dir)?.by_name.get(new_name).map(|&(_, cookie)| cookie);
        match state.find(new_dir, new_name)? {
            Some(_) if !replace => return Err(Error::Exists),
            Some(old) if old == inode => return Ok(()),
            Some(old) => {
                state.removable(old, state.tree.directory(inode).is_ok())?;
                state.drop_name(new_dir, new_name, old)?;
                state.collect(old)?;
            }
            None => {}
        }
        state.drop_name(dir, name, inode)?;
        state.add_name(new_dir, new_name, inode)?;
        // A name that is replaced is there throughout, so a listing must give it exactly once.
        place.map_or(Ok(()), |cookie| state.tree.set_cookie(new_dir, new_name, cookie))
    }

    /// The cookie at which a listing that begins now should stop. Names that are added later come
    /// after it, so one that goes on may never end.
    pub fn last_cookie(&self, dir: Inode) -> Result<u64> {
        Ok(self.engine.lock()?.tree.directory(dir)?.last_cookie())
    }

    /// Up to `limit` names that come after the cookie `after`. Zero is before `.` and `..`.
    pub fn readdir(&self, dir: Inode, after: u64, limit: usize) -> Result<Vec<DirEntry>> {
        let state = self.engine.lock()?;
        let directory = state.tree.directory(dir)?;
        let dots = DOT_COOKIES.into_iter().zip([(dir, &b"."[..]), (directory.parent, b"..")]);
        let names = directory.by_cookie.range(after..);
        let names = names.map(|(&cookie, name)| (cookie, (directory.by_name[name].0, &**name)));
        let entries = dots.chain(names).filter(|&(cookie, _)| cookie > after).take(limit);
        let entry = |(cookie, (inode, name)): (u64, (Inode, &[u8]))| {
            Ok(DirEntry {
                cookie,
                inode,
                kind: state.tree.node(inode)?.kind(),
                name: name.to_vec(),
            })
        };
        entries.map(entry).collect()
    }
}
