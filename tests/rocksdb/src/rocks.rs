//! RocksDB's C interface (`rocksdb/c.h`), loaded at run time so that building needs no RocksDB.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{ptr, slice};

use anyhow::{Context, Result, bail, ensure};
use libloading::Library;
use xtask::command::{Run, find, tool};

type Handle = *mut c_void;
/// Where a call leaves a message, from `malloc`, if it fails.
type Failure = *mut *mut c_char;

macro_rules! interface {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        struct Interface {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Interface {
            fn load(path: &str) -> Result<Self> {
                // SAFETY: RocksDB's initialisers ask nothing of their caller, and each type is
                // that in its header. The library is never unloaded, so the pointers stay valid.
                unsafe {
                    let library = ManuallyDrop::new(Library::new(path)?);
                    Ok(Self {
                        $($name: *library.get(concat!("rocksdb_", stringify!($name)).as_bytes())?,)*
                    })
                }
            }
        }
    };
}

interface! {
    options_create() -> Handle;
    readoptions_create() -> Handle;
    writeoptions_create() -> Handle;
    get_options_from_string(Handle, *const c_char, Handle, Failure);
    open(Handle, *const c_char, Failure) -> Handle;
    close(Handle);
    put(Handle, Handle, *const u8, usize, *const u8, usize, Failure);
    get(Handle, Handle, *const u8, usize, *mut usize, Failure) -> *mut u8;
    property_int(Handle, *const c_char, *mut u64) -> c_int;
    free(*mut c_void);
}

impl Interface {
    /// Makes a call that may fail.
    ///
    /// # Safety
    /// `call` may do nothing with its argument but pass it to RocksDB as an `errptr`.
    unsafe fn checked<T>(&self, call: impl FnOnce(Failure) -> T) -> Result<T> {
        let mut message = ptr::null_mut();
        let result = call(&raw mut message);
        if message.is_null() {
            return Ok(result);
        }
        // SAFETY: RocksDB left a string there, which is ours to free.
        unsafe {
            let text = CStr::from_ptr(message).to_string_lossy().into_owned();
            (self.free)(message.cast());
            bail!("RocksDB: {text}")
        }
    }
}

/// The library that `db_bench` uses. Its name has the version in it.
fn library_path() -> Result<String> {
    let program = find("db_bench").context("the Debian package rocksdb-tools is missing")?;
    let libraries = tool("ldd").arg(program).read()?;
    let path = libraries.split_whitespace().find(|word| word.contains("/librocksdb.so"));
    Ok(path.context("db_bench uses no shared RocksDB library")?.into())
}

/// An open database. Its few small option objects are never freed.
pub struct Database {
    interface: Interface,
    handle: Handle,
    reading: Handle,
    writing: Handle,
}

// SAFETY: RocksDB lets any number of threads use a database at once, and only reads the options.
unsafe impl Sync for Database {}

impl Database {
    /// Opens the database in `folder`. `options` is in RocksDB's `name=value;` form.
    pub fn open(folder: &Path, options: &str) -> Result<Self> {
        let interface = Interface::load(&library_path()?).context("cannot load RocksDB")?;
        let (name, text) = (CString::new(folder.as_os_str().as_bytes())?, CString::new(options)?);
        // SAFETY: each handle is of the kind that its function takes, and the strings outlive the
        // calls.
        unsafe {
            let [base, parsed] = [(); 2].map(|()| (interface.options_create)());
            interface.checked(|failure| {
                (interface.get_options_from_string)(base, text.as_ptr(), parsed, failure);
            })?;
            let handle =
                interface.checked(|failure| (interface.open)(parsed, name.as_ptr(), failure))?;
            let reading = (interface.readoptions_create)();
            let writing = (interface.writeoptions_create)();
            Ok(Self { interface, handle, reading, writing })
        }
    }

    /// Writes to the log, without syncing it, and to the memtable.
    pub fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let Self { interface, handle, writing, .. } = self;
        // SAFETY: the database is open, and RocksDB copies both slices.
        unsafe {
            interface.checked(|failure| {
                let (bytes, length) = (value.as_ptr(), value.len());
                (interface.put)(*handle, *writing, key.as_ptr(), key.len(), bytes, length, failure);
            })
        }
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let Self { interface, handle, reading, .. } = self;
        let mut length = 0;
        // SAFETY: the database is open. A result that is not null is `length` bytes from `malloc`.
        unsafe {
            let bytes = interface.checked(|failure| {
                (interface.get)(
                    *handle,
                    *reading,
                    key.as_ptr(),
                    key.len(),
                    &raw mut length,
                    failure,
                )
            })?;
            let value = (!bytes.is_null()).then(|| slice::from_raw_parts(bytes, length).to_vec());
            (interface.free)(bytes.cast());
            Ok(value)
        }
    }

    /// One of RocksDB's numeric properties.
    pub fn property(&self, name: &CStr) -> Result<u64> {
        let mut value = 0;
        // SAFETY: the database is open, and both pointers outlive the call.
        let status =
            unsafe { (self.interface.property_int)(self.handle, name.as_ptr(), &raw mut value) };
        ensure!(status == 0, "RocksDB has no property {name:?}");
        Ok(value)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // SAFETY: it is open, and nothing can use it after this.
        unsafe { (self.interface.close)(self.handle) }
    }
}
