//! Drives that return wrong data, or none.

use gimbal_blobstore::memory::MemoryDrive;
use gimbal_blobstore::*;

use crate::rig::*;

/// A rack that holds a file, and where on each drive a given block of it is.
fn stored(data: &[u8]) -> (Rack, impl Fn(usize, usize) -> u64) {
    let rack = Rack::new(&[16, 16]);
    put(&rack.open(), "file", data);
    let before = rack.copy();
    (rack, move |drive, block: usize| before.find(drive, &data[block * 4096..][..16])[0])
}

/// Fails every read that touches one of these blocks, each a drive and an offset, until it is written.
fn spoil(rack: &Rack, blocks: &[(usize, u64)]) {
    let mut blocks = blocks.to_vec();
    rack.hook(move |drive, io| {
        let Some(Seen { write, offset, bytes, .. }) = Seen::of(drive, io) else { return Fate::Run };
        let touched =
            |&(d, at): &(usize, u64)| d == drive && (offset..offset + bytes as u64).contains(&at);
        blocks.retain(|block| !(write && touched(block)));
        if blocks.iter().any(touched) {
            return Fate::Fail(DriveError::Failed("unrecovered read error".into()));
        }
        Fate::Run
    });
}

#[test]
fn a_bad_copy_is_served_from_the_other_and_repaired() {
    let data = noise(1, 64 * KIB);
    let (rack, place) = stored(&data);
    rack.drives[0].overwrite(place(0, 3) + 77, b"rot");
    rack.drives[1].overwrite(place(1, 9), b"rot");
    // The block of checksums.
    rack.drives[0].overwrite(place(0, 0) - 4096, b"rot");
    rack.drives[0].set_credit(99);
    let store = rack.open();
    assert_holds(&store, "file", &data);
    await_health(&store);
    assert_eq!(store.status().repaired_blocks, 3);
    store.close().unwrap();
    for drive in [0, 1] {
        assert_holds(&rack.copy().open_with([drive]).unwrap(), "file", &data);
    }
}

#[test]
fn damage_that_no_read_meets_is_repaired_once_some_is_found() {
    let rack = Rack::new(&[16, 16]);
    let (store, data) = (rack.open(), noise(1, MIB));
    ["read", "unread"].iter().for_each(|name| put(&store, name, &data));
    rack.drives[0].overwrite(4 * MIB as u64 - 1, &vec![1; 12 * MIB]);
    rack.drives[0].set_credit(99);
    assert_holds(&store, "read", &data);
    store.close().unwrap();
    assert_holds(&rack.open_with([0]).unwrap(), "unread", &data);
}

#[test]
fn a_read_error_is_served_from_the_other_copy() {
    let data = noise(1, 64 * KIB);
    let (rack, place) = stored(&data);
    let (store, bad) = (rack.open(), place(0, 0));
    rack.drives[0].set_credit(99);
    spoil(&rack, &[(0, bad)]);
    assert_holds(&store, "file", &data);
    eventually(|| store.status().repaired_blocks == 1);
}

#[test]
fn copies_that_are_unreadable_in_different_places_make_a_whole() {
    let mut data = noise(1, 64 * KIB);
    data[4 * 4096..][..4096].fill(0);
    for scrub_first in [true, false] {
        let (rack, place) = stored(&data);
        let store = rack.open();
        spoil(&rack, &[(0, place(0, 3) + 4096), (1, place(1, 9))]);
        if !scrub_first {
            assert_holds(&store, "file", &data);
        }
        assert_eq!(store.scrub().unwrap().lost_blocks, 0);
        assert_eq!(store.status().repaired_blocks, 2);
        store.close().unwrap();
        assert_holds(&rack.open_with([0]).unwrap(), "file", &data);
    }
}

#[test]
fn an_unreadable_block_of_metadata_hides_no_other() {
    let rack = Rack::new(&[16, 16]);
    let store = rack.open();
    (0..40).for_each(|n| drop(create(&store, &format!("{n:0200}"))));
    store.close().unwrap();
    let (store, data) = (rack.open(), noise(1, 10 * KIB));
    let log = create(&store, "log");
    // A batch of one block, and one of three.
    log.write(0, b"first").and_then(|()| log.sync()).unwrap();
    log.write(5, &data).and_then(|()| log.sync()).unwrap();
    let (crashed, all) = (rack.crash(), [b"first", &data[..]].concat());
    let open = |drives, bad: &[(usize, u64)], accept_stale| {
        let rack = crashed.copy();
        let bad: Vec<_> = bad.iter().map(|&(drive, n)| (drive, JOURNAL + n * 4096)).collect();
        spoil(&rack, &bad);
        let options = Options { accept_stale, ..rack.options() };
        get(&Store::open(rack.some(0..drives), options)?, "log")
    };
    assert!(open(1, &[(0, 5), (0, 99)], false).unwrap() == all);
    assert!(open(2, &[(0, 1), (1, 3)], false).unwrap() == all);
    // The journal has 128 blocks, and each slot 256.
    assert!(open(2, &[(0, 128), (1, 129), (0, 384), (1, 385)], false).unwrap() == all);
    // What cannot be read here is, or may be, a batch that was committed.
    for block in 1..=4 {
        assert!(matches!(open(1, &[(0, block)], false), Err(Error::Damaged(_))), "{block}");
    }
    assert_eq!(open(1, &[(0, 2)], true).unwrap(), b"first");
}

#[test]
fn a_block_that_is_bad_twice_is_an_error_and_spoils_nothing_else() {
    let data = noise(1, 64 * KIB);
    let (rack, place) = stored(&data);
    (0..2).for_each(|drive| rack.drives[drive].overwrite(place(drive, 5), b"rot"));
    let store = rack.open();
    let dir = store.mkdir(ROOT, b"dir", OWNER).unwrap().inode;
    let file = open(&store, "file").unwrap();
    store.rename(ROOT, b"file", dir, b"odd\x1b[2J", false).unwrap();
    assert_eq!(file.read(5 * 4096, 1).unwrap_err(), Error::Unreadable);
    assert!(*file.read(0, 5 * 4096).unwrap() == data[..5 * 4096]);
    let scrub = store.scrub().unwrap();
    assert_eq!(
        (scrub.lost_blocks, scrub.damaged_files),
        (1, vec![r"/dir/odd\u{1b}[2J".to_owned()])
    );
    assert_eq!(file.write(5 * 4096, b"part"), Err(Error::Unreadable));
    file.write(5 * 4096, &data[5 * 4096..][..4096]).unwrap();
    assert_eq!(store.scrub().unwrap().lost_blocks, 0);
    assert!(*file.read(0, MIB).unwrap() == data);
}

#[test]
fn any_one_block_of_a_drive_can_be_lost_and_a_scrub_brings_it_back() {
    let rack = Rack::new(&[16, 16]);
    let (store, data) = (rack.open(), noise(1, 30_000));
    put(&store, "file", &data);
    let log = create(&store, "log");
    (0..3).for_each(|n| log.write(n, b"x").and_then(|()| log.sync()).unwrap());
    let rack = rack.crash();
    for (offset, _) in rack.drives[0].contents() {
        let rack = rack.copy();
        rack.drives[0].overwrite(offset + 20, b"rot");
        let store = rack.open();
        assert_eq!(store.scrub().unwrap().lost_blocks, 0);
        store.close().unwrap();
        let store = rack.open_with([0]).unwrap();
        assert_holds(&store, "file", &data);
        assert_holds(&store, "log", b"xxx");
    }
}

#[test]
fn metadata_that_is_bad_everywhere_is_refused_and_left_as_it_is() {
    let rack = Rack::new(&[16, 16]);
    let store = rack.open();
    ["first", "second", "third"].iter().for_each(|name| put(&store, name, b"data"));
    let crashed = rack.crash();
    store.close().unwrap();
    for rack in [&rack, &crashed] {
        for (drive, offset) in
            (0..2).flat_map(|d| rack.find(d, b"second").into_iter().map(move |at| (d, at)))
        {
            rack.drives[drive].overwrite(offset + 50, b"rot");
        }
        for _ in 0..2 {
            assert!(matches!(rack.open_with(0..2), Err(Error::Damaged(_))));
        }
    }
    let store =
        Store::open(crashed.all(), Options { accept_stale: true, ..crashed.options() }).unwrap();
    assert_holds(&store, "first", b"data");
    assert_eq!(get(&store, "third"), Err(Error::NotFound));
}

#[test]
fn a_drive_that_has_gone_back_in_time_is_found_out_and_refilled() {
    let mut rack = Rack::new(&[16, 16]);
    put(&rack.open(), "file", &noise(1, MIB));
    let (old, new) = (rack.drives[1].snapshot(), noise(2, MIB));
    let store = rack.open();
    store.unlink(ROOT, b"file").and_then(|()| store.sync()).unwrap();
    put(&store, "file", &new);
    store.close().unwrap();
    rack.drives[1] = old;
    assert!(matches!(rack.open_with([1]), Err(Error::NoQuorum { .. })));
    await_health(&rack.open());
    assert_holds(&rack.open_with([1]).unwrap(), "file", &new);
}

#[test]
fn a_lost_drive_is_replaced() {
    let mut rack = Rack::new(&[16, 16]);
    let data = noise(1, 3 * MIB);
    put(&rack.open(), "file", &data);
    rack.drives[0] = MemoryDrive::new("new", "box", 20 << 20);
    rack.drives[0].overwrite(9 << 20, b"somebody's");
    let before = rack.drives[0].contents();
    let store = rack.open();
    assert_eq!(store.status().strangers, ["new"]);
    assert_eq!(
        store.replace(rack.drives[0].clone(), None, false),
        Err(Error::HoldsData("new".into()))
    );
    assert!(matches!(store.replace(rack.drives[1].clone(), None, true), Err(Error::Unsuitable(_))));
    assert_eq!(rack.drives[0].contents(), before);
    store.replace(rack.drives[0].clone(), None, true).unwrap();
    await_health(&store);
    store.close().unwrap();
    assert_holds(&rack.open_with([0]).unwrap(), "file", &data);
}

#[test]
fn a_replacement_takes_no_place_that_data_depends_on_and_keeps_targets_apart() {
    let rack = Rack::blank(&[("left", 16), ("left", 16), ("right", 16), ("right", 16)]);
    rack.format(true).unwrap();
    [0, 2].into_iter().for_each(|drive| rack.drives[drive].set_credit(99));
    put(&rack.open(), "file", b"data");
    let replace = |present: [usize; 2], target, member, force| {
        let store = rack.copy().open_with(present).unwrap();
        store
            .replace(MemoryDrive::new("new", target, 16 << 20), member, force)
            .map_err(|e| e.to_string())
    };
    assert!(
        replace([1, 3], "left", None, true).unwrap_err().contains("both copies on absent drives")
    );
    assert!(replace([2, 3], "right", None, false).unwrap_err().contains("same drive or target"));
    assert!(replace([2, 3], "third", None, true).unwrap_err().contains("member 0 or member 1"));
    assert!(replace([2, 3], "third", Some(2), true).unwrap_err().contains("no absent one"));
    assert_eq!(replace([2, 3], "third", Some(1), false), Ok(1));
}
