//! A store that an earlier release wrote must open in this one.
//!
//! `format-1.sample` is what [`make`] left on two drives, cut off without a close. It is never made
//! again: for a new format, run this with `WRITE_SAMPLE=FILE` and add that file. `format-1.witness`
//! is the witness that goes with it, and a new one is written beside `FILE`.

use std::fs;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use gimbal_blobstore::*;

use crate::rig::*;

/// Each block's drive, offset, and bytes up to the last that is not zero.
type Sample = Vec<(u8, u64, Vec<u8>)>;

/// Six blocks that are mostly zeros, so that the sample is small.
fn large() -> Vec<u8> {
    (1..=6).flat_map(|n| [vec![n; 9], vec![0; 4087]].concat()).collect()
}

/// Leaves every kind of record in the checkpoint or in the journal.
fn make() -> Rack {
    let rack = Rack::new(&[16, 20]);
    let store = rack.open();
    put(&store, "large", &large());
    put(&store, "doomed", b"gone");
    store.mkdir(ROOT, b"dir", OWNER).unwrap();
    store.symlink(ROOT, b"link", b"dir/small", OWNER).unwrap();
    store.close().unwrap();
    let store = rack.open();
    put(&store, "small", b"small file");
    let [dir, small] = [&b"dir"[..], b"small"].map(|name| store.lookup(ROOT, name).unwrap().inode);
    store.link(small, dir, b"small").unwrap();
    store.unlink(ROOT, b"doomed").unwrap();
    let mtime = Some(UNIX_EPOCH + Duration::new(1_800_000_000, 5));
    store.setattr(small, SetAttr { size: Some(5), mtime, ..SetAttr::default() }).unwrap();
    open(&store, "large").unwrap().write(2 * 4096, b"x").and_then(|()| store.sync()).unwrap();
    let log = create(&store, "log");
    for (offset, word) in [(0, b"one "), (4, b"two ")] {
        log.write(offset, word).and_then(|()| log.sync()).unwrap();
    }
    rack.crash()
}

fn check(rack: &Rack) {
    for drive in [0, 1] {
        check_files(&rack.copy().open_with([drive]).unwrap());
    }
    let store = rack.open();
    check_files(&store);
    assert_eq!(store.scrub().unwrap(), Scrub { checked_bytes: 8 * 4096, ..Scrub::default() });
}

fn check_files(store: &Store) {
    let names: Vec<_> = store.readdir(ROOT, 2, 99).unwrap().into_iter().map(|e| e.name).collect();
    assert_eq!(names, [&b"dir"[..], b"large", b"link", b"small", b"log"]);
    let mut data = large();
    data[2 * 4096] = b'x';
    assert_holds(store, "large", &data);
    assert_holds(store, "small", b"small");
    assert_holds(store, "log", b"one two ");
    let inode = |name| store.lookup(ROOT, name).unwrap().inode;
    assert_eq!(store.readlink(inode(b"link")).unwrap(), b"dir/small");
    let small = store.lookup(inode(b"dir"), b"small").unwrap();
    assert_eq!((small.links, small.mode, small.uid, small.gid), (2, 0o644, 1000, 100));
    assert_eq!(small.mtime, UNIX_EPOCH + Duration::new(1_800_000_000, 5));
}

#[test]
fn the_present_format_holds_the_sample() {
    let rack = make();
    if let Some(path) = std::env::var_os("WRITE_SAMPLE") {
        let blocks = (0..).zip(&rack.drives).flat_map(|(n, drive)| {
            drive.contents().into_iter().filter_map(move |(offset, block)| {
                Some((n, offset, block[..=block.iter().rposition(|&byte| byte != 0)?].to_vec()))
            })
        });
        fs::write(&path, postcard::to_allocvec(&blocks.collect::<Sample>()).unwrap()).unwrap();
        let witness = fs::read_dir(rack.witness.path()).unwrap().next().unwrap().unwrap();
        fs::copy(witness.path(), Path::new(&path).with_file_name(witness.file_name())).unwrap();
    }
    check(&rack);
}

#[test]
fn format_1_opens() {
    let rack = Rack::blank(&[("box", 16), ("box", 20)]);
    let sample: Sample = postcard::from_bytes(include_bytes!("format-1.sample")).unwrap();
    for (drive, offset, bytes) in sample {
        rack.drives[usize::from(drive)].overwrite(offset, &bytes);
    }
    assert!(matches!(rack.copy().open_with([0]), Err(Error::NoQuorum { .. })));
    let witness = rack.witness.path().join("bf10cfdad19857abc15d02dcbffc0976.witness");
    fs::write(witness, include_bytes!("format-1.witness")).unwrap();
    check(&rack);
}
