//! Drives that go away and come back.

use std::thread;
use std::time::Duration;

use gimbal_blobstore::*;

use crate::rig::*;

fn overwrite(store: &Store, name: &str, data: &[u8]) {
    let file = open(store, name).unwrap();
    file.write(0, data).and_then(|()| file.sync()).unwrap();
}

#[test]
fn a_drive_that_returns_serves_nothing_stale_and_catches_up() {
    let rack = Rack::new(&[16, 16]);
    let (store, new) = (rack.open(), noise(3, 2 * MIB));
    put(&store, "file", &noise(1, 2 * MIB));
    rack.drives[1].set_up(false);
    overwrite(&store, "file", &noise(2, 2 * MIB));
    // This lands on the blocks of the first version, which the absent drive still has.
    overwrite(&store, "file", &new);
    assert_eq!(store.status().single_copy_bytes, new.len() as u64);
    rack.drives[1].set_credit(999);
    rack.drives[1].set_up(true);
    assert_holds(&store, "file", &new);
    await_health(&store);
    rack.drives[0].set_up(false);
    assert_holds(&store, "file", &new);
    store.close().unwrap();
    assert_holds(&rack.open(), "file", &new);
}

#[test]
fn blocks_that_carry_their_own_crc_are_told_from_stale_ones() {
    let pages = |seed| {
        let seal = |body: &[u8]| [body, &crc32c::crc32c(body).to_le_bytes()].concat();
        noise(seed, 16 * 4092).chunks(4092).flat_map(seal).collect::<Vec<_>>()
    };
    let rack = Rack::new(&[16, 16]);
    let store = rack.open();
    put(&store, "old", &pages(1));
    store.unlink(ROOT, b"old").and_then(|()| store.sync()).unwrap();
    rack.drives[1].set_up(false);
    put(&store, "new", &pages(2));
    rack.drives[1].set_up(true);
    await_health(&store);
    rack.drives[0].set_up(false);
    assert_holds(&store, "new", &pages(2));
}

#[test]
fn data_does_not_wait_for_drives_that_are_gone_when_others_return() {
    let rack = Rack::new(&[16, 16, 16, 32, 32]);
    let store = rack.open_with(0..3).unwrap();
    rack.drives.iter().for_each(|drive| drive.set_up(false));
    thread::scope(|scope| {
        scope.spawn(|| put(&store, "file", &noise(1, MIB)));
        thread::sleep(Duration::from_millis(100));
        rack.drives.iter().for_each(|drive| drive.set_up(true));
    });
    assert_holds(&rack.crash().open(), "file", &noise(1, MIB));
}

#[test]
fn the_drive_that_was_left_behind_is_not_believed_alone() {
    let rack = Rack::new(&[16, 16]);
    put(&rack.open(), "file", b"old");
    overwrite(&rack.open_with([0]).unwrap(), "file", b"new");
    let before = rack.drives[1].contents();
    let refusal = rack.open_with([1]).err().unwrap().to_string();
    assert!(
        refusal.contains("1 of the store's 2 drives") && refusal.contains("stale"),
        "{refusal}"
    );
    assert_eq!(rack.drives[1].contents(), before);
    // Another machine cannot tell which of the two it is.
    let elsewhere = Rack::of(rack.drives.clone());
    assert!(
        (0..2).all(|drive| matches!(elsewhere.open_with([drive]), Err(Error::NoQuorum { .. })))
    );
    assert_holds(&rack.copy().open(), "file", b"new");

    let options = Options { accept_stale: true, ..rack.options() };
    let store = Store::open(rack.some([1]), options).unwrap();
    assert_holds(&store, "file", b"old");
    put(&store, "since", &noise(1, MIB));
    store.close().unwrap();
    // The choice stands when the other drive turns up after all.
    await_health(&rack.open());
    let store = rack.open_with([0]).unwrap();
    assert_holds(&store, "file", b"old");
    assert_holds(&store, "since", &noise(1, MIB));
}

#[test]
fn a_witness_loses_its_vote_when_another_machine_mounts() {
    let rack = Rack::new(&[16, 16]);
    let elsewhere = Rack::of(rack.drives.clone());
    put(&rack.open(), "file", b"old");
    drop(elsewhere.open());
    overwrite(&elsewhere.open_with([0]).unwrap(), "file", b"new");
    assert!(matches!(rack.open_with([1]), Err(Error::NoQuorum { .. })));
}

#[test]
fn either_target_can_be_lost_however_many_drives_it_has() {
    let rack = Rack::blank(&[("big", 16), ("big", 16), ("big", 16), ("small", 48)]);
    rack.format(false).unwrap();
    let data = noise(1, 5 * MIB);
    put(&rack.open(), "file", &data);
    for left in [0..3, 3..4] {
        let store = rack.copy().open_with(left).unwrap();
        assert_holds(&store, "file", &data);
        put(&store, "more", &data);
    }
}

#[test]
fn with_three_drives_and_one_away_new_data_has_two_copies() {
    let rack = Rack::new(&[16, 16, 16]);
    assert!(matches!(rack.open_with([0]), Err(Error::NoQuorum { present: 1, total: 3, .. })));
    let store = Rack::of(rack.drives.clone()).open_with([0, 2]).unwrap();
    put(&store, "file", &noise(1, 3 * MIB));
    assert_eq!(store.status().single_copy_bytes, 0);
}

#[test]
fn a_member_that_turns_up_after_the_mount_joins() {
    let rack = Rack::new(&[16, 16]);
    let store = rack.open_with([1]).unwrap();
    put(&store, "file", b"data");
    let stranger = Rack::new(&[16, 16]).drives[0].clone();
    assert!(matches!(store.add_drive(stranger), Err(Error::Unsuitable(_))));
    store.add_drive(rack.drives[0].clone()).unwrap();
    await_health(&store);
    store.close().unwrap();
    assert_holds(&rack.open_with([0]).unwrap(), "file", b"data");
}

#[test]
fn calls_wait_while_the_only_target_restarts() {
    let rack = Rack::new(&[16, 16]);
    let (store, data) = (rack.open(), noise(1, 2 * MIB));
    put(&store, "old", &data);
    rack.drives.iter().for_each(|drive| drive.set_up(false));
    thread::scope(|scope| {
        scope.spawn(|| assert_holds(&store, "old", &data));
        scope.spawn(|| put(&store, "new", &data));
        thread::sleep(Duration::from_millis(100));
        rack.drives.iter().for_each(|drive| drive.set_up(true));
    });
    assert_holds(&rack.crash().open(), "new", &data);
}

#[test]
fn a_flush_after_a_restart_does_not_vouch_for_the_writes_before_it() {
    for length in [99, MIB] {
        let rack = Rack::new(&[16, 16]);
        rack.ignore_forced_access();
        let (store, data) = (rack.open(), noise(1, length));
        let mut restart = Some(rack.drives.clone());
        rack.hook(move |_, io| {
            let drives = restart.take_if(|_| matches!(io.op, Op::Flush));
            drives.iter().flatten().for_each(|drive| drive.set_up(true));
            Fate::Run
        });
        let file = create(&store, "file");
        file.write(0, &data).and_then(|()| file.sync()).unwrap();
        assert_holds(&rack.crash().open(), "file", &data);
    }
}

#[test]
fn a_sync_that_fails_loses_nothing_and_can_be_tried_again() {
    let rack = Rack::new(&[16, 16]);
    let timing = Timing { patience: Duration::from_millis(50), ..TIMING };
    let store = Store::open(rack.all(), Options { timing, ..rack.options() }).unwrap();
    let files = [("small", noise(1, 99)), ("large", noise(2, MIB))];
    rack.drives.iter().for_each(|drive| drive.set_up(false));
    for (name, data) in &files {
        let file = create(&store, name);
        file.write(0, data).unwrap();
        assert_eq!([file.sync(), file.sync()], [Err(Error::Unwritable), Err(Error::Unwritable)]);
    }
    rack.drives.iter().for_each(|drive| drive.set_up(true));
    eventually(|| files.iter().all(|(name, _)| open(&store, name).unwrap().sync().is_ok()));
    let store = rack.crash().open();
    files.iter().for_each(|(name, data)| assert_holds(&store, name, data));
}

#[test]
fn a_namespace_that_comes_back_as_something_else_is_not_written() {
    let rack = Rack::new(&[16, 16]);
    let store = rack.open();
    rack.drives[1].set_up(false);
    put(&store, "file", b"data");
    rack.drives[1].overwrite(0, &noise(1, 20 * KIB));
    let (before, reads) = (rack.drives[1].contents(), store.status().drives[1].reads);
    rack.drives[1].set_up(true);
    eventually(|| store.status().drives[1].reads > reads + 3);
    put(&store, "more", b"data");
    store.close().unwrap();
    drop(rack.open());
    assert!(rack.drives[1].contents() == before);
}
