//! Seeded runs of random calls against a model, with outages, lost answers and power cuts.
//!
//! A cut is a copy of the drives and the witness, taken at some write, which may itself be torn.
//! Each is opened, perhaps with a drive gone or with another cut during recovery, and must hold what
//! had been synced and nothing that was never written. `SEEDS=12..500` runs more. Threads
//! order some of the IO, so a seed that failed may need a few tries to fail again.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use gimbal_blobstore::*;
use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};

use crate::rig::*;

type Names = BTreeMap<String, Inode>;

/// Every state that a crash may leave: the last synced one, and all since.
struct Model {
    names: Vec<Names>,
    files: BTreeMap<Inode, Vec<Vec<u8>>>,
}

impl Model {
    fn names(&self) -> Names {
        self.names.last().unwrap().clone()
    }

    fn data(&self, inode: Inode) -> &Vec<u8> {
        self.files[&inode].last().unwrap()
    }

    fn change(&mut self, inode: Inode, change: impl FnOnce(&mut Vec<u8>)) {
        let mut data = self.data(inode).clone();
        change(&mut data);
        self.files.get_mut(&inode).unwrap().push(data);
    }

    fn synced(&mut self, files: impl Fn(Inode) -> bool) {
        self.names.drain(..self.names.len() - 1);
        for (_, versions) in self.files.iter_mut().filter(|&(&inode, _)| files(inode)) {
            versions.drain(..versions.len() - 1);
        }
    }

    fn check(&self, store: &Store, may_lack_copies: bool) {
        let entries = store.readdir(ROOT, 0, usize::MAX).unwrap().into_iter().skip(2);
        let names: Names = entries.map(|e| (String::from_utf8(e.name).unwrap(), e.inode)).collect();
        assert!(self.names.contains(&names), "{names:?} is not in {:?}", self.names);
        for (name, inode) in &names {
            let data = match get(store, name) {
                Err(Error::Unreadable) if may_lack_copies => continue,
                data => data.unwrap(),
            };
            let versions = &self.files[inode];
            let sizes = || versions.iter().map(Vec::len);
            let allowed = sizes().min().unwrap()..=sizes().max().unwrap();
            assert!(allowed.contains(&data.len()), "{name}: {} not in {allowed:?}", data.len());
            let appended = versions.windows(2).all(|pair| pair[1].starts_with(&pair[0]));
            assert!(!appended || self.data(*inode).starts_with(&data), "{name} has a gap");
            for (start, block) in (0..).step_by(4096).zip(data.chunks(4096)) {
                let same = |v: &Vec<u8>| v.get(start..start + block.len()) == Some(block);
                let known =
                    |(at, &byte)| versions.iter().any(|v| v.get(at).map_or(0, |&b| b) == byte);
                let explained = versions.iter().any(same) || (start..).zip(block).all(known);
                assert!(explained, "{name} has strange data in the block at {start}");
            }
        }
    }
}

/// Takes cuts at random writes. With `unreliable`, that drive also loses some answers.
fn sabotage(rack: &Rack, seed: u64, odds: f64, unreliable: Option<usize>) -> Arc<Mutex<Vec<Rack>>> {
    let (cuts, mut rng) = (Arc::new(Mutex::new(Vec::new())), SmallRng::seed_from_u64(seed));
    let (list, source) = (cuts.clone(), rack.clone());
    rack.hook(move |drive, io| {
        let Op::Write { offset, data, .. } = &io.op else { return Fate::Run };
        // Renewals come by the clock, so their number depends on the machine.
        if io.permit.is_none() {
            return Fate::Run;
        }
        if rng.random_bool(odds) {
            let cut = source.copy();
            let sectors = (*offset..).step_by(512).zip(data.chunks(512));
            let (reach, garbled) = (rng.random_range(0.0..1.0), rng.random_bool(0.2));
            for (at, sector) in sectors.filter(|_| rng.random_bool(reach)) {
                cut.drives[drive].overwrite(at, if garbled { &[0x5a; 512] } else { sector });
            }
            list.lock().push(cut);
        }
        match rng.random_range(0..60) {
            0 if unreliable == Some(drive) => Fate::RunAndFail,
            1 if unreliable == Some(drive) => Fate::Fail(DriveError::Failed("bad block".into())),
            _ => Fate::Run,
        }
    });
    cuts
}

/// Opens a cut and checks it, and likewise the cuts that are taken while it recovers.
fn examine(cut: &Rack, model: &Model, rng: &mut SmallRng, degraded: bool, depth: u32) -> usize {
    let drives = cut.drives.len();
    let gone = rng.random_bool(0.5).then(|| rng.random_range(0..drives));
    let cuts = sabotage(cut, rng.random(), if depth < 2 { 0.08 } else { 0.0 }, None);
    match cut.open_with((0..drives).filter(|&drive| Some(drive) != gone)) {
        Err(Error::NoQuorum { .. }) if gone.is_some() && degraded => cut.release(),
        store => {
            let store = store.unwrap();
            cut.release();
            model.check(&store, gone.is_some() && degraded);
        }
    }
    let (cuts, degraded) = (take(&mut *cuts.lock()), degraded || gone.is_some());
    1 + cuts.iter().map(|cut| examine(cut, model, rng, degraded, depth + 1)).sum::<usize>()
}

/// Makes one call, and gives the files that it has synced, if it is a sync.
fn step(store: &Store, model: &mut Model, rng: &mut SmallRng) -> Option<Option<Inode>> {
    let (mut names, name) = (model.names(), format!("f{}", rng.random_range(0..5)));
    let Some(&inode) = names.get(&name) else {
        let inode = store.create(ROOT, name.as_bytes(), OWNER).unwrap().inode;
        names.insert(name, inode);
        model.names.push(names);
        model.files.insert(inode, vec![Vec::new()]);
        return None;
    };
    let (file, size) = (store.open_file(inode).unwrap(), model.data(inode).len());
    let scale = [100, 100, 5000, 5000, 40_000, 40_000, 200_000, 1_300_000][rng.random_range(0..8)];
    let length = rng.random_range(1..scale);
    let place = rng.random_range(0..size + 9000) & if rng.random() { !4095 } else { !0 };
    match rng.random_range(0..40) {
        kind @ 0..18 => {
            let offset = if kind < 10 && size < MIB { size } else { place.min(2 * MIB) };
            let bytes = noise(rng.random(), length);
            file.write(offset as u64, &bytes).unwrap();
            model.change(inode, |data| {
                data.extend_from_slice(&vec![0; (offset + length).saturating_sub(size)]);
                data[offset..][..length].copy_from_slice(&bytes);
            });
        }
        18..26 => return file.sync().map(|()| Some(Some(inode))).unwrap(),
        26 => return store.sync().map(|()| Some(None)).unwrap(),
        27..29 => file.flush().unwrap(),
        29..32 => {
            store
                .setattr(inode, SetAttr { size: Some(place as u64), ..SetAttr::default() })
                .unwrap();
            model.change(inode, |data| data.resize(place, 0));
        }
        32 => {
            store.unlink(ROOT, name.as_bytes()).unwrap();
            names.remove(&name);
            model.names.push(names);
        }
        33 => {
            let new = names.keys().choose(rng).unwrap().clone();
            store.rename(ROOT, name.as_bytes(), ROOT, new.as_bytes(), true).unwrap();
            names.remove(&name);
            names.insert(new, inode);
            model.names.push(names);
        }
        _ => {
            let expected = &model.data(inode)[place.min(size)..(place + length).min(size)];
            assert!(*file.read(place as u64, length).unwrap() == *expected, "{name} reads wrongly");
        }
    }
    None
}

fn run(seed: u64) -> usize {
    println!("seed {seed}");
    let rng = &mut SmallRng::seed_from_u64(seed);
    let rack = Rack::new([&[32, 32][..], &[32, 40, 48], &[32, 32, 32, 32]][seed as usize % 3]);
    let stormy = !seed.is_multiple_of(4);
    if rng.random() {
        rack.ignore_forced_access();
    }
    let weak = rng.random_range(0..rack.drives.len());
    let timing = Timing { commit: Duration::from_millis(100), ..TIMING };
    let open = || Store::open(rack.all(), Options { timing, ..rack.options() }).unwrap();
    let (mut store, mut examined) = (open(), 0);
    let empty = store.statfs();
    let cuts = sabotage(&rack, seed, 0.05, stormy.then_some(weak));
    let mut restarted = false;
    let mut model = Model { names: vec![Names::new()], files: BTreeMap::new() };
    for _ in 0..150 {
        let synced = match rng.random_range(0..100) {
            0..6 if stormy => {
                // After a restart the weak drive may have been back first, and have the only copy.
                if take(&mut restarted) {
                    await_health(&store);
                }
                rack.drives[weak].set_up(!rack.drives[weak].state().up);
                None
            }
            // The target restarts, and its caches are lost.
            6 if stormy => {
                rack.drives.iter().for_each(|drive| drive.set_up(true));
                restarted = true;
                None
            }
            7 => {
                store.close().unwrap();
                store = open();
                Some(None)
            }
            _ => step(&store, &mut model, rng),
        };
        if rack.drives[weak].state().up {
            // It may have been away when the store was opened.
            store.add_drive(rack.some([weak]).remove(0)).unwrap();
        }
        let cuts = take(&mut *cuts.lock());
        examined += cuts.iter().map(|cut| examine(cut, &model, rng, stormy, 0)).sum::<usize>();
        if let Some(file) = synced {
            model.synced(|inode| file.is_none_or(|file| file == inode));
        }
    }

    // When the weather clears, every block has two good copies again, and no space has leaked.
    rack.release();
    rack.drives[weak].set_up(true);
    store.close().unwrap();
    model.synced(|_| true);
    let store = open();
    await_health(&store);
    let scrub = store.scrub().unwrap();
    assert_eq!((scrub.repaired_blocks, scrub.lost_blocks, scrub.unprotected_bytes), (0, 0, 0));
    model.check(&store, false);
    model.names().keys().for_each(|name| store.unlink(ROOT, name.as_bytes()).unwrap());
    store.sync().unwrap();
    assert_eq!(store.statfs(), empty);
    examined
}

#[test]
fn what_was_synced_survives_any_crash() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..12".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS is a range");
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    let examined: usize = seeds.clone().map(run).sum();
    println!("{examined} crashes");
    assert!(examined > seeds.count());
}

#[test]
fn a_log_is_whole_up_to_its_last_sync_through_many_checkpoints() {
    let rack = Rack::new(&[16, 16]);
    let (store, data) = (rack.open(), noise(1, 1500 * 999));
    let file = create(&store, "log");
    for (n, entry) in data.chunks(999).enumerate() {
        file.write(n as u64 * 999, entry).unwrap();
        file.sync().unwrap();
        if n % 97 == 0 {
            assert_holds(&rack.crash().open(), "log", &data[..(n + 1) * 999]);
        }
    }
}

#[test]
fn a_file_renamed_without_a_sync_has_its_data_if_it_has_the_name() {
    let rack = Rack::new(&[16, 16]);
    let store = rack.open();
    put(&store, "current", b"old");
    create(&store, "draft").write(0, b"new").unwrap();
    store.rename(ROOT, b"draft", ROOT, b"current", true).unwrap();
    assert_holds(&rack.crash().open(), "current", b"old");
    store.sync_metadata().unwrap();
    assert_holds(&rack.crash().open(), "current", b"new");
}

#[test]
fn a_size_is_not_committed_before_the_data_below_it() {
    let rack = Rack::new(&[16, 16]);
    let store = rack.open();
    create(&store, "file").write(0, b"one two").unwrap();
    let cut = SetAttr { size: Some(3), ..SetAttr::default() };
    store.setattr(store.lookup(ROOT, b"file").unwrap().inode, cut).unwrap();
    store.sync_metadata().unwrap();
    assert_holds(&rack.crash().open(), "file", b"one");
}

#[test]
fn what_nobody_syncs_is_committed_by_the_clock() {
    let rack = Rack::new(&[16, 16]);
    let timing = Timing { commit: Duration::from_millis(10), ..TIMING };
    let store = Store::open(rack.all(), Options { timing, ..rack.options() }).unwrap();
    create(&store, "lazy").write(0, b"words").unwrap();
    eventually(|| get(&rack.crash().open(), "lazy").is_ok_and(|data| data == b"words"));
}
