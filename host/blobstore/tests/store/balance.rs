//! Which drives are asked for what, how urgently and how often.

use gimbal_blobstore::*;

use crate::rig::*;

fn bytes_on(seen: &[Seen], drive: usize) -> usize {
    seen.iter().filter(|io| io.drive == drive).map(|io| io.bytes).sum()
}

fn used(store: &Store) -> Vec<u64> {
    store.status().drives.iter().map(|drive| drive.used_bytes / MIB as u64).collect()
}

#[test]
fn blobs_go_to_the_drives_with_most_credit_and_to_different_targets() {
    let rack = Rack::blank(&[("left", 32), ("left", 32), ("right", 32), ("right", 32)]);
    rack.format(false).unwrap();
    [90, 60, 1, 30].into_iter().zip(&rack.drives).for_each(|(credit, d)| d.set_credit(credit));
    let store = rack.open();
    put(&store, "file", &noise(1, 8 * MIB));
    assert_eq!(used(&store), [8, 0, 0, 8]);
    store.unlink(ROOT, b"file").unwrap();
    store.close().unwrap();

    let store = Store::open(rack.all(), Options { balance: false, ..rack.options() }).unwrap();
    put(&store, "file", &noise(1, 8 * MIB));
    assert_eq!(used(&store), [4; 4]);
}

#[test]
fn reads_go_to_the_copy_with_most_credit() {
    let rack = Rack::new(&[32, 32]);
    put(&rack.open(), "file", &noise(1, 4 * MIB));
    for (balance, rich) in [(true, 0), (true, 1), (false, 0)] {
        let store = Store::open(rack.all(), Options { balance, ..rack.options() }).unwrap();
        rack.drives[rich].set_credit(64);
        rack.drives[1 - rich].set_credit(2);
        let seen = rack.watch(|| drop(get(&store, "file").unwrap()));
        let poor = bytes_on(&seen, 1 - rich) / MIB;
        assert_eq!((bytes_on(&seen, rich) / MIB, poor), if balance { (4, 0) } else { (2, 2) });
    }
}

#[test]
fn reads_do_not_queue_at_a_drive_for_its_larger_credit() {
    let rack = Rack::new(&[32, 32]);
    let store = rack.open();
    put(&store, "file", &noise(1, MIB));
    rack.drives[0].set_credit(64);
    for (in_flight, chosen) in [(0, 0), (2, 1)] {
        rack.drives[0].set_in_flight(in_flight);
        let seen = rack.watch(|| drop(get(&store, "file").unwrap()));
        assert_eq!(bytes_on(&seen, chosen), MIB);
    }
}

#[test]
fn a_random_read_is_one_command_for_its_own_block() {
    let rack = Rack::new(&[32, 32]);
    let data = noise(1, 4 * MIB);
    put(&rack.open(), "file", &data);
    let store = rack.open();
    let file = open(&store, "file").unwrap();
    let seen = rack.watch(|| {
        for offset in (0..200).map(|n| n * 389 % 1024 * 4096) {
            assert!(*file.read(offset as u64, 4096).unwrap() == data[offset..][..4096]);
        }
    });
    // And once, the checksums of each blob.
    assert_eq!(seen.len(), 200 + 4);
    assert!(seen.iter().all(|io| io.bytes == 4096 && io.priority == Priority::High));
}

#[test]
fn sequential_readers_are_read_ahead_for_and_nothing_is_read_twice() {
    let rack = Rack::new(&[128, 128]);
    let (store, data) = (rack.open(), noise(1, 12 * MIB));
    let names = ["a", "b", "c", "d", "e", "f"];
    names.iter().for_each(|name| put(&store, name, &data));
    for readers in [1, 6] {
        let files: Vec<_> =
            names[..readers].iter().map(|name| open(&store, name).unwrap()).collect();
        let seen = rack.watch(|| {
            for (offset, part) in (0..).step_by(128 * KIB).zip(data.chunks(128 * KIB)) {
                assert!(files.iter().all(|file| *file.read(offset, 128 * KIB).unwrap() == *part));
            }
        });
        let waited_for = seen.iter().filter(|io| io.priority == Priority::High);
        assert!(waited_for.map(|io| io.bytes).sum::<usize>() <= readers * 512 * KIB);
        assert_eq!(bytes_on(&seen, 0) + bytes_on(&seen, 1), readers * data.len());
    }
}

#[test]
fn read_ahead_that_nobody_comes_for_is_bounded() {
    let rack = Rack::new(&[128, 128]);
    let store = rack.open();
    put(&store, "file", &noise(1, 64 * MIB));
    let file = open(&store, "file").unwrap();
    let skim = |start: usize| {
        for n in 0..2 {
            file.read((start + n * 256 * KIB) as u64, 256 * KIB).unwrap();
        }
    };
    rack.hook(|_, io| if io.priority == Priority::Normal { Fate::Hold } else { Fate::Run });
    // Each of these starts two chunks.
    (0..64).rev().for_each(|n| skim(n * MIB));
    put(&store, "other", &noise(2, MIB));
    let other = open(&store, "other").unwrap();
    (0..2).for_each(|n| drop(other.read(n << 18, 1 << 18).unwrap()));
    assert_eq!(rack.held(), 128);
    rack.release();
    let seen = rack.watch(|| drop(other.read(2 << 18, 4096).unwrap()));
    assert!(seen.iter().any(|io| io.priority == Priority::Normal));
}

#[test]
fn what_was_read_ahead_is_not_served_after_an_overwrite() {
    let store = Rack::new(&[32, 32]).open();
    put(&store, "file", &noise(1, 4 * MIB));
    let (file, new) = (open(&store, "file").unwrap(), noise(2, 4 * MIB));
    (0..8).for_each(|n| drop(file.read(n << 17, 1 << 17).unwrap()));
    file.write(0, &new).unwrap();
    file.sync().unwrap();
    assert!(*file.read(MIB as u64, MIB).unwrap() == new[MIB..2 * MIB]);
}

#[test]
fn a_log_sync_is_one_urgent_block_on_each_drive_and_bulk_data_is_not_urgent() {
    let rack = Rack::new(&[32, 32]);
    let store = rack.open();
    let log = create(&store, "log");
    for n in 0..20 {
        let seen =
            rack.watch(|| log.write(n * 1000, &[7; 1000]).and_then(|()| log.sync()).unwrap());
        let seen: Vec<_> =
            seen.iter().map(|io| (io.drive, io.write, io.bytes, io.priority)).collect();
        assert_eq!(seen, [0, 1].map(|drive| (drive, true, 4096, Priority::High)));
    }
    let seen = rack.watch(|| log.write(20_000, &[7; 99_000]).and_then(|()| log.sync()).unwrap());
    assert!(seen.iter().all(|io| io.priority == Priority::High));
    let table = create(&store, "table");
    let seen =
        rack.watch(|| table.write(0, &noise(1, 256 * KIB)).and_then(|()| table.sync()).unwrap());
    assert!(seen.iter().all(|io| io.bytes == 4096 || io.priority == Priority::Low));
}
