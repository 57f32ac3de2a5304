//! FUSE's requests, as calls to the store.
//!
//! The kernel checks permissions and keeps locks, which is enough for a store that has one mount.
//! Writes pass through its cache at once, so that `write` itself reports a lack of space. What is
//! not here is refused as unsupported: `fallocate`, extended attributes and special files.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock};

use fuser::{
    Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, INodeNo, InitFlags,
    KernelConfig, LockOwner, Mode, OpenAccMode, OpenFlags, Owner, RenameFlags, ReplyAttr,
    ReplyCreate, ReplyData, ReplyDirectory, ReplyEmpty, ReplyEntry, ReplyOpen, ReplyStatfs,
    ReplyWrite, Request, SecurityContext, SetAttr, WriteFlags,
};
use gimbal_blobstore::{Attr, Error, File, ROOT, Store};
use rustix::fs::OFlags;
use slab::Slab;

use crate::attributes::{
    self, Answer, GENERATION, TTL, errno, file_attr, file_type, inode_errno, owner,
};
use crate::control::{self, Control, Page};
use crate::known::Known;
use crate::report::Report;
use crate::workers;

/// The largest read or write that the kernel sends.
const REQUEST_BYTES: u32 = 1 << 20;
/// The most reads ahead and asynchronous direct IOs that it has here at once.
const BACKGROUND_REQUESTS: u16 = 64;
/// The entries that are listed at once. A page of the shortest holds this many.
const LISTING: usize = 128;

#[derive(Clone)]
pub struct Gimbalfs {
    store: Arc<Store>,
    /// Keep all file data out of the kernel's cache.
    direct: bool,
    known: Arc<Known>,
    handles: Arc<RwLock<Slab<Handle>>>,
    control: Arc<Control>,
}

#[derive(Clone)]
enum Handle {
    File(Arc<File>),
    Report(Page),
    /// A directory, and the cookie at which its listing ends.
    Listing(Arc<AtomicU64>),
}

impl Gimbalfs {
    pub fn new(store: Arc<Store>, direct: bool) -> Self {
        Self {
            store,
            direct,
            known: Arc::default(),
            handles: Arc::default(),
            control: Arc::default(),
        }
    }

    fn keep(&self, handle: Handle) -> FileHandle {
        let mut handles = self.handles.write().unwrap_or_else(PoisonError::into_inner);
        FileHandle(handles.insert(handle) as u64)
    }

    fn discard(&self, fh: FileHandle) {
        let mut handles = self.handles.write().unwrap_or_else(PoisonError::into_inner);
        let handle = handles.try_remove(fh.0 as usize);
        // The last use of an unlinked file frees it, which other files need not wait for.
        drop(handles);
        drop(handle);
    }

    /// Where a listing that begins now ends. A directory that has been removed lists nothing.
    fn listing_end(&self, dir: INodeNo) -> u64 {
        self.store.last_cookie(dir.0).unwrap_or(0)
    }

    fn handle(&self, fh: FileHandle) -> Option<Handle> {
        self.handles.read().unwrap_or_else(PoisonError::into_inner).get(fh.0 as usize).cloned()
    }

    fn open_file(&self, inode: u64, flags: OpenFlags) -> Result<(FileHandle, FopenFlags), Error> {
        let file = Arc::new(self.store.open_file(inode)?);
        let mut how = FopenFlags::FOPEN_KEEP_CACHE;
        how.set(FopenFlags::FOPEN_DIRECT_IO, self.direct);
        how.set(FopenFlags::FOPEN_NOFLUSH, flags.acc_mode() == OpenAccMode::O_RDONLY);
        Ok((self.keep(Handle::File(file)), how))
    }

    fn report_attr(&self, report: Report) -> Result<FileAttr, Errno> {
        Ok(control::attributes(report, file_attr(&self.store.getattr(ROOT).map_err(errno)?)))
    }

    /// Answers with what `make` adds to a directory as `name`. It may wait for a drive to make room.
    fn add(
        &self,
        req: &Request,
        name: &OsStr,
        reply: ReplyEntry,
        make: impl FnOnce(&Store, &[u8]) -> Result<Attr, Error> + Send + 'static,
    ) {
        let this = self.clone();
        workers::run(req, name.as_bytes(), move |name| {
            reply.answer(
                make(&this.store, name).and_then(|attr| this.known.tell(&this.store, attr)),
            );
        });
    }

    /// Answers with the outcome of `work` on an open file, which may wait for a drive.
    fn finish(
        &self,
        req: &Request,
        fh: FileHandle,
        reply: ReplyEmpty,
        work: fn(&File) -> Result<(), Error>,
    ) {
        match self.handle(fh) {
            Some(Handle::File(file)) => workers::run(req, &[], move |_| reply.answer(work(&file))),
            _ => reply.ok(),
        }
    }
}

// The signatures are fuser's, and one parameter a line would hide the few lines that matter.
#[rustfmt::skip]
impl Filesystem for Gimbalfs {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        // Each is a gain, and a kernel that lacks one works without it.
        _ = config.set_max_write(REQUEST_BYTES);
        _ = config.set_max_background(BACKGROUND_REQUESTS);
        for capability in [
            InitFlags::FUSE_PARALLEL_DIROPS,
            InitFlags::FUSE_CACHE_SYMLINKS,
            InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP,
            InitFlags::FUSE_HAS_SYNCFS,
        ] {
            _ = config.add_capabilities(capability);
        }
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        match control::by_name(parent, name).map(|report| self.report_attr(report)) {
            Some(Ok(attr)) => reply.entry(&TTL, &attr, GENERATION),
            Some(Err(errno)) => reply.error(errno),
            None => reply.answer(self.known.look_up(&self.store, parent.0, name.as_bytes())),
        }
    }

    fn forget(&self, _: &Request, ino: INodeNo, lookups: u64) {
        self.known.forget(ino.0, lookups);
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        match control::by_number(ino).map(|report| self.report_attr(report)) {
            Some(Ok(attr)) => reply.attr(&TTL, &attr),
            Some(Err(errno)) => reply.error(errno),
            None => reply.answer(self.store.getattr(ino.0)),
        }
    }

    fn setattr(
        &self, req: &Request, ino: INodeNo, changes: SetAttr, _: Option<FileHandle>, _: bool,
        reply: ReplyAttr,
    ) {
        let (store, changes) = (self.store.clone(), attributes::changes(changes));
        workers::run(req, &[], move |_| reply.answer(store.setattr(ino.0, changes)));
    }

    fn readlink(&self, _: &Request, ino: INodeNo, reply: ReplyData) {
        match self.store.readlink(ino.0) {
            Ok(target) => reply.data(&target),
            Err(error) => reply.error(inode_errno(error)),
        }
    }

    fn mknod(
        &self, req: &Request, parent: INodeNo, name: &OsStr, kind: FileType, mode: Mode, _: Mode,
        _: u32, by: Owner, _: &[SecurityContext<'_>], reply: ReplyEntry,
    ) {
        if kind != FileType::RegularFile {
            return reply.error(Errno::EPERM);
        }
        self.add(req, name, reply, move |store, name| store.create(parent.0, name, owner(mode, by)));
    }

    fn mkdir(
        &self, req: &Request, parent: INodeNo, name: &OsStr, mode: Mode, _: Mode, by: Owner,
        _: &[SecurityContext<'_>], reply: ReplyEntry,
    ) {
        self.add(req, name, reply, move |store, name| store.mkdir(parent.0, name, owner(mode, by)));
    }

    fn symlink(
        &self, req: &Request, parent: INodeNo, name: &OsStr, target: &Path, by: Owner,
        _: &[SecurityContext<'_>], reply: ReplyEntry,
    ) {
        let target = target.as_os_str().as_bytes().to_vec();
        let by = owner(Mode::from_bits_retain(0o777), by);
        self.add(req, name, reply, move |store, name| store.symlink(parent.0, name, &target, by));
    }

    fn link(&self, req: &Request, ino: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.add(req, name, reply, move |store, name| store.link(ino.0, parent.0, name));
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        reply.answer(self.store.unlink(parent.0, name.as_bytes()));
    }

    fn rmdir(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        reply.answer(self.store.rmdir(parent.0, name.as_bytes()));
    }

    fn rename(
        &self, req: &Request, parent: INodeNo, name: &OsStr, to: INodeNo, new_name: &OsStr,
        flags: RenameFlags, _: Option<Owner>, reply: ReplyEmpty,
    ) {
        if !RenameFlags::RENAME_NOREPLACE.contains(flags) {
            return reply.error(Errno::EINVAL);
        }
        // A file of that name would be hidden for ever.
        if control::by_name(to, new_name).is_some() {
            return reply.error(Errno::EPERM);
        }
        let (store, new_name) = (self.store.clone(), new_name.as_bytes().to_vec());
        workers::run(req, name.as_bytes(), move |name| {
            reply.answer(store.rename(parent.0, name, to.0, &new_name, flags.is_empty()));
        });
    }

    fn create(
        &self, req: &Request, parent: INodeNo, name: &OsStr, mode: Mode, _: Mode, flags: OpenFlags,
        _: bool, by: Owner, _: &[SecurityContext<'_>], reply: ReplyCreate,
    ) {
        let this = self.clone();
        workers::run(req, name.as_bytes(), move |name| {
            let created = this.store.create(parent.0, name, owner(mode, by)).and_then(|attr| {
                Ok((this.open_file(attr.inode, flags)?, this.known.tell(&this.store, attr)?))
            });
            match created {
                Ok(((fh, how), attr)) => reply.created(&TTL, &file_attr(&attr), GENERATION, fh, how),
                Err(error) => reply.error(errno(error)),
            }
        });
    }

    fn open(&self, _: &Request, ino: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let opened = match control::by_number(ino) {
            Some(_) if flags.acc_mode() != OpenAccMode::O_RDONLY => Err(Errno::EPERM),
            Some(report) => (self.control.open(report, &self.store).map_err(Errno::from))
                .map(|page| (self.keep(Handle::Report(page)), FopenFlags::FOPEN_DIRECT_IO)),
            None => self.open_file(ino.0, flags).map_err(inode_errno),
        };
        match opened {
            Ok((fh, how)) => reply.opened(fh, how),
            Err(errno) => reply.error(errno),
        }
    }

    fn read(
        &self, req: &Request, _: INodeNo, fh: FileHandle, offset: u64, len: u32, _: OpenFlags,
        _: Option<LockOwner>, reply: ReplyData,
    ) {
        match self.handle(fh) {
            Some(Handle::File(file)) => {
                workers::fetch(req, len as usize, move || match file.read(offset, len as usize) {
                    Ok(data) => reply.data_vectored(&Vec::from_iter(data.parts().map(io::IoSlice::new))),
                    Err(error) => reply.error(errno(error)),
                });
            }
            Some(Handle::Report(page)) => match page.read(offset, len) {
                Ok(text) => reply.data(text),
                Err(errno) => reply.error(errno),
            },
            Some(Handle::Listing(_)) | None => reply.error(Errno::EBADF),
        }
    }

    fn write(
        &self, req: &Request, _: INodeNo, fh: FileHandle, offset: u64, data: &[u8], _: WriteFlags,
        flags: OpenFlags, _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        let Some(Handle::File(file)) = self.handle(fh) else { return reply.error(Errno::EBADF) };
        // The kernel follows a synchronous write with a sync only if it went through its cache.
        let flags = OFlags::from_bits_retain(flags.0 as u32);
        let is_direct = self.direct || flags.contains(OFlags::DIRECT);
        let must_sync = is_direct && flags.intersects(OFlags::SYNC);
        workers::run(req, data, move |data| {
            match file.write(offset, data).and_then(|()| if must_sync { file.sync() } else { Ok(()) }) {
                Ok(()) => reply.written(data.len() as u32),
                Err(error) => reply.error(errno(error)),
            }
        });
    }

    fn flush(&self, req: &Request, _: INodeNo, fh: FileHandle, _: LockOwner, reply: ReplyEmpty) {
        self.finish(req, fh, reply, File::flush);
    }

    fn fsync(&self, req: &Request, _: INodeNo, fh: FileHandle, _: bool, reply: ReplyEmpty) {
        self.finish(req, fh, reply, File::sync);
    }

    fn release(
        &self, _: &Request, _: INodeNo, fh: FileHandle, _: OpenFlags, _: Option<LockOwner>,
        _: bool, reply: ReplyEmpty,
    ) {
        self.discard(fh);
        reply.ok();
    }

    fn opendir(&self, _: &Request, ino: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        let end = Arc::new(self.listing_end(ino).into());
        reply.opened(self.keep(Handle::Listing(end)), FopenFlags::empty());
    }

    fn releasedir(&self, _: &Request, _: INodeNo, fh: FileHandle, _: OpenFlags, reply: ReplyEmpty) {
        self.discard(fh);
        reply.ok();
    }

    fn readdir(&self, _: &Request, ino: INodeNo, fh: FileHandle, after: u64, mut reply: ReplyDirectory) {
        let Some(Handle::Listing(end)) = self.handle(fh) else { return reply.error(Errno::EBADF) };
        // A rewind begins a new listing.
        if after == 0 {
            end.store(self.listing_end(ino), Relaxed);
        }
        let entries = match self.store.readdir(ino.0, after, LISTING) {
            Ok(entries) => entries,
            Err(error) => return reply.error(errno(error)),
        };
        for entry in entries.iter().take_while(|entry| entry.cookie <= end.load(Relaxed)) {
            let name = OsStr::from_bytes(&entry.name);
            if reply.add(INodeNo(entry.inode), entry.cookie, file_type(entry.kind), name) {
                break;
            }
        }
        reply.ok();
    }

    fn fsyncdir(&self, req: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        let store = self.store.clone();
        workers::run(req, &[], move |_| reply.answer(store.sync_metadata()));
    }

    fn syncfs(&self, req: &Request, _: INodeNo, reply: ReplyEmpty) {
        let store = self.store.clone();
        workers::run(req, &[], move |_| reply.answer(store.sync()));
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        let usage = self.store.statfs();
        let block = usage.block_bytes;
        let [total, free] = [usage.total_bytes, usage.free_bytes].map(|n| n / u64::from(block));
        reply.statfs(total, free, free, usage.files, usage.free_files, block, usage.name_max, block);
    }
}
