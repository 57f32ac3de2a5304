//! Calls that overlap.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use gimbal_blobstore::*;

use crate::rig::*;

/// Holds up the commands that `which` picks, apart from the lease's.
fn hold(rack: &Rack, which: fn(Seen) -> bool) {
    rack.hook(move |drive, io| match Seen::of(drive, io) {
        Some(seen) if seen.offset >= JOURNAL && which(seen) => Fate::Hold,
        _ => Fate::Run,
    });
}

#[test]
fn syncs_that_wait_together_are_one_commit() {
    let rack = Rack::new(&[16, 16]);
    let store = rack.open();
    let writes = || rack.find(0, b"GFSbatch").len();
    hold(&rack, |io| io.write);
    thread::scope(|scope| {
        scope.spawn(|| create(&store, "first").sync().unwrap());
        eventually(|| rack.held() == 2);
        for file in (0..8).map(|n| create(&store, &n.to_string())).collect::<Vec<_>>() {
            scope.spawn(move || file.sync().unwrap());
        }
        rack.release();
    });
    assert_eq!(writes(), 2);
}

#[test]
fn a_file_is_read_written_and_synced_while_its_blob_is_in_flight() {
    let rack = Rack::new(&[16, 16]);
    let store = rack.open();
    let file = create(&store, "log");
    file.write(0, b"one").unwrap();
    hold(&rack, |io| io.priority == Priority::Low);
    file.flush().unwrap();
    eventually(|| rack.held() == 2);
    file.write(3, b" two").and_then(|()| file.sync()).unwrap();
    assert_holds(&store, "log", b"one two");
    rack.release();
    // Resizing waits for the blob, which is then committed and has only the first word.
    let same = SetAttr { size: Some(7), ..SetAttr::default() };
    store.setattr(store.lookup(ROOT, b"log").unwrap().inode, same).unwrap();
    store.sync_metadata().unwrap();
    assert_holds(&rack.crash().open(), "log", b"one two");
}

#[test]
fn a_read_whose_blocks_are_reused_under_it_starts_again() {
    let rack = Rack::new(&[16, 16]);
    let (store, new) = (rack.open(), noise(2, 8 * KIB));
    put(&store, "file", &noise(1, 8 * KIB));
    hold(&rack, |io| !io.write);
    thread::scope(|scope| {
        scope.spawn(|| assert_holds(&store, "file", &new));
        eventually(|| rack.held() == 1);
        open(&store, "file").unwrap().write(0, &new).and_then(|()| store.sync()).unwrap();
        put(&store, "other", &noise(3, 8 * KIB));
        rack.release();
    });
    assert_holds(&store, "other", &noise(3, 8 * KIB));
    assert_eq!(store.status().single_copy_bytes, 0);
}

#[test]
fn a_repair_does_not_write_over_a_new_file() {
    let rack = Rack::new(&[16, 16]);
    let (store, data) = (rack.open(), noise(1, 4 * KIB));
    put(&store, "old", &data);
    rack.drives[0].overwrite(rack.find(0, &data[..16])[0], b"rot");
    rack.drives[0].set_credit(99);
    hold(&rack, |io| io.write && io.priority == Priority::Low);
    assert_holds(&store, "old", &data);
    eventually(|| rack.held() == 1);
    store.unlink(ROOT, b"old").and_then(|()| store.sync_metadata()).unwrap();
    let file = create(&store, "new");
    // Now it is a log, whose data is urgent and is not held up.
    file.sync().unwrap();
    file.write(0, &noise(2, 64 * KIB)).and_then(|()| file.sync()).unwrap();
    rack.release();
    assert_eq!(store.scrub().unwrap().repaired_blocks, 0);
}

#[test]
fn writers_that_share_blocks_lose_nothing() {
    let rack = Rack::new(&[32, 32]);
    let (store, done) = (rack.open(), AtomicBool::new(false));
    let (file, data) = (create(&store, "shared"), noise(1, 2 * MIB));
    file.write(0, &vec![0; data.len()]).unwrap();
    thread::scope(|scope| {
        let writer = |first: usize| {
            let (file, data) = (&file, &data);
            scope.spawn(move || {
                for (n, part) in data.chunks(1000).enumerate().skip(first).step_by(4) {
                    file.write(n as u64 * 1000, part).unwrap();
                    assert!(*file.read(n as u64 * 1000, 1000).unwrap() == *part);
                    if n % 7 == 0 { file.sync() } else { file.flush() }.unwrap();
                }
            })
        };
        scope.spawn(|| {
            while !done.load(Relaxed) {
                assert_eq!(store.scrub().unwrap().lost_blocks, 0);
            }
        });
        let outcomes = [0, 1, 2, 3].map(writer).map(|writer| writer.join());
        done.store(true, Relaxed);
        assert!(outcomes.iter().all(Result::is_ok));
    });
    file.sync().unwrap();
    assert_holds(&rack.crash().open(), "shared", &data);
}
