//! What many files and many extents cost in memory. It is alone in its process, which it measures.

use std::sync::Arc;

use gimbal_blobstore::memory::MemoryDrive;
use gimbal_blobstore::*;

const FILES: u64 = 100_000;
const EXTENTS: u64 = 30_000;

/// Keeps the metadata, which is urgent, and forgets the blobs, so that they are not counted.
struct Sieve(Arc<MemoryDrive>);

impl Drive for Sieve {
    fn info(&self) -> DriveInfo {
        self.0.info()
    }

    fn state(&self) -> DriveState {
        self.0.state()
    }

    fn submit(&self, io: Io, done: Done) {
        if io.priority == Priority::Low { done(Ok(Vec::new())) } else { self.0.submit(io, done) }
    }
}

fn peak_memory() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() << 10
}

#[test]
fn a_hundred_thousand_files_take_little_memory_and_little_space() {
    let drive = |name| Arc::new(Sieve(MemoryDrive::new(name, "box", 1 << 30))) as _;
    let drives: Drives = vec![drive("a"), drive("b")];
    let format = FormatOptions { force: true, witness_dir: None, ..FormatOptions::default() };
    Store::format(drives.clone(), &format).unwrap();
    let open = || Store::open(drives.clone(), Options { witness_dir: None, ..Options::default() });
    let (store, owner) = (open().unwrap(), Owner { mode: 0o644, uid: 0, gid: 0 });
    let create = |name: String| {
        store.open_file(store.create(ROOT, name.as_bytes(), owner).unwrap().inode).unwrap()
    };
    let empty = store.statfs().free_bytes;
    for n in 0..FILES {
        create(format!("{n:012}.sst")).write(0, b"a little").unwrap();
    }
    store.sync().unwrap();
    assert_eq!(empty - store.statfs().free_bytes, FILES * 4096);
    let files = peak_memory();

    // A large file has an extent for each MiB. This one has as many with less data.
    let sparse = create("sparse".into());
    (0..EXTENTS).for_each(|n| sparse.write(n << 20, b"x").unwrap());
    drop(sparse);
    drop(store);
    assert_eq!(open().unwrap().readdir(ROOT, 2 + FILES, 9).unwrap().len(), 1);
    let peak = peak_memory();
    println!("{} MiB with the files, {} MiB at most", files >> 20, peak >> 20);
    assert!(files < 128 << 20 && peak < 256 << 20);
}
