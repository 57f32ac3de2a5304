//! Full stores, unequal drives and many files.

use gimbal_blobstore::*;

use crate::rig::*;

/// Appends until there is no space, and gives what was accepted.
fn fill(store: &Store, name: &str) -> Vec<u8> {
    let (file, mut data) = (create(store, name), Vec::new());
    for length in [300_000, 4096] {
        loop {
            let more = noise(data.len() as u64, length);
            match file.write(data.len() as u64, &more) {
                Ok(()) => data.extend_from_slice(&more),
                Err(Error::NoSpace) => break,
                Err(error) => panic!("{error}"),
            }
        }
    }
    file.sync().unwrap();
    data
}

#[test]
fn a_full_store_keeps_what_it_accepted_and_can_be_emptied() {
    for sizes in [&[16, 16][..], &[16, 16, 32], &[16, 24, 200]] {
        let rack = Rack::new(sizes);
        let store = rack.open();
        rack.drives[0].set_credit(99);
        rack.drives[1].set_credit(99);
        let empty = store.statfs();
        let data = fill(&store, "big");
        assert!(data.len() as f64 > 0.98 * empty.total_bytes as f64, "{sizes:?}");
        assert!(store.statfs().free_bytes <= 2 * 4096);
        assert_holds(&rack.crash().open(), "big", &data);

        let cut = SetAttr { size: Some(data.len() as u64 - 1), ..SetAttr::default() };
        store.setattr(store.lookup(ROOT, b"big").unwrap().inode, cut).unwrap();
        store.rename(ROOT, b"big", ROOT, b"bigger", false).unwrap();
        store.unlink(ROOT, b"bigger").unwrap();
        assert_eq!(store.statfs(), empty);
        assert!(fill(&store, "again").len() as f64 > 0.98 * empty.total_bytes as f64);
    }
}

#[test]
fn sizes_are_as_the_manual_gives_them() {
    let mib = |sizes: &[usize]| {
        let usage = Rack::new(sizes).open().statfs();
        (usage.total_bytes >> 20, usage.free_files / 1000)
    };
    assert_eq!(mib(&[64, 64]), (53, 24));
    assert_eq!(mib(&[1024, 1024]), (903, 297));
    assert_eq!(mib(&[4096; 4]), (7930, 322));
    assert_eq!(mib(&[8 << 20; 2]), (4_431_717, 1587));
}

#[test]
fn scattered_space_can_all_be_used() {
    let store = Rack::new(&[16, 16]).open();
    let mut count = 0;
    while create(&store, &count.to_string()).write(0, &[1; 2 * 4096]).is_ok() {
        count += 1;
    }
    (0..count).step_by(2).for_each(|n| store.unlink(ROOT, n.to_string().as_bytes()).unwrap());
    let free = store.statfs().free_bytes;
    let data = fill(&store, "big");
    assert!(data.len() as f64 > 0.98 * free as f64);
    assert_holds(&store, "big", &data);
}

#[test]
fn space_is_not_reused_before_its_release_is_durable() {
    let rack = Rack::new(&[16, 16]);
    let (store, data) = (rack.open(), noise(1, MIB));
    put(&store, "old", &data);
    store.unlink(ROOT, b"old").unwrap();
    create(&store, "new").write(0, &noise(2, MIB)).unwrap();
    // This stores the data, and commits nothing.
    store.rename(ROOT, b"new", ROOT, b"newer", false).unwrap();
    assert_holds(&rack.crash().open(), "old", &data);
}

#[test]
fn full_metadata_refuses_more_and_loses_nothing() {
    let rack = Rack::new(&[16, 16]);
    let store = rack.open();
    let name = |n: usize| format!("{n:0255}").into_bytes();
    let count = (0..).take_while(|&n| store.create(ROOT, &name(n), OWNER).is_ok()).count();
    assert_eq!(store.create(ROOT, &name(count), OWNER), Err(Error::NoSpace));
    assert!(store.statfs().free_files < 3);
    store.close().unwrap();
    let store = rack.open();
    assert_eq!(store.readdir(ROOT, 2, usize::MAX).unwrap().len(), count);
    store.unlink(ROOT, &name(0)).unwrap();
    store.create(ROOT, &name(count), OWNER).unwrap();
}
