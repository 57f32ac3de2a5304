//! What must not be formatted or opened.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use gimbal_blobstore::memory::MemoryDrive;
use gimbal_blobstore::*;

use crate::rig::*;

/// Waits so long for a silent mount that only its beat can end the wait.
const WARY: Timing = Timing { takeover: Duration::from_secs(600), ..TIMING };

fn open_warily(rack: &Rack) -> Result<Store> {
    Store::open(rack.all(), Options { timing: WARY, ..rack.options() })
}

#[test]
fn format_needs_two_namespaces_of_some_size() {
    assert_eq!(Rack::blank(&[("box", 64)]).format(true), Err(Error::TooFewDrives(1)));
    let small = Rack::blank(&[("box", 64), ("box", 15)]).format(true);
    assert_eq!(small.unwrap_err().to_string(), "drive1 is smaller than 16 MiB");
    assert_eq!(Rack::blank(&[("box", 16); 2]).open_with(0..2).err(), Some(Error::NotFormatted));
}

#[test]
fn format_refuses_data_unless_forced() {
    for (size, offset) in [(64, 0), (64, 33_333_333), (64, (64 << 20) - 1), (1 << 20, 1 << 39)] {
        let rack = Rack::blank(&[("box", 16), ("box", size)]);
        rack.drives[1].overwrite(offset, b"x");
        assert_eq!(rack.format(false), Err(Error::HoldsData("drive1".into())));
        assert_eq!(rack.drives.iter().map(|drive| drive.contents().len()).sum::<usize>(), 1);
        rack.format(true).unwrap();
        put(&rack.open(), "file", b"data");
        assert!(matches!(rack.format(false), Err(Error::HoldsData(_))));
        rack.format(true).unwrap();
        assert_eq!(get(&rack.open(), "file"), Err(Error::NotFound));
    }
}

/// A drive under another name, perhaps said to be on another SSD.
struct Alias(Arc<MemoryDrive>, &'static str);

impl Drive for Alias {
    fn info(&self) -> DriveInfo {
        DriveInfo { name: "alias".into(), device: self.1.into(), ..self.0.info() }
    }

    fn state(&self) -> DriveState {
        self.0.state()
    }

    fn submit(&self, io: Io, done: Done) {
        self.0.submit(io, done);
    }
}

#[test]
fn two_copies_on_one_drive_are_refused() {
    let rack = Rack::blank(&[("box", 16); 2]);
    let options = FormatOptions { witness_dir: None, ..FormatOptions::default() };
    for (second, device, why) in [(1, "drive0", "all on one drive"), (0, "other", "offered twice")]
    {
        let drives: Drives =
            vec![rack.drives[0].clone(), Arc::new(Alias(rack.drives[second].clone(), device))];
        let refusal = Store::format(drives, &options).unwrap_err().to_string();
        assert!(refusal.contains(why), "{refusal}");
        assert_eq!(rack.open_with(0..2).err(), Some(Error::NotFormatted));
    }
}

#[test]
fn a_mixture_of_stores_or_a_clone_is_refused() {
    let (rack, other) = (Rack::new(&[16, 16]), Rack::new(&[16, 16]));
    for (extra, why) in
        [(other.drives[0].clone(), "different stores"), (rack.drives[0].snapshot(), "same member")]
    {
        let drives = [rack.all(), vec![extra as _]].concat();
        let refusal = Store::open(drives, rack.options()).err().unwrap().to_string();
        assert!(refusal.contains(why), "{refusal}");
    }
}

#[test]
fn a_newer_format_is_refused() {
    let rack = Rack::new(&[16, 16]);
    let mut header = rack.drives[1].contents()[0].1.to_vec();
    header[12] = 2;
    let end = 36 + usize::from(header[32]);
    let sum = twox_hash::XxHash3_64::oneshot(&header[12..end]) as u32;
    header[8..12].copy_from_slice(&sum.to_le_bytes());
    rack.drives[1].overwrite(0, &header);
    let newer = Error::NewerFormat { name: "drive1".into(), format: 2 };
    assert_eq!(rack.open_with(0..2).err(), Some(newer));
}

#[test]
fn a_store_in_use_is_neither_mounted_nor_formatted_until_it_is_closed() {
    let rack = Rack::new(&[16, 16]);
    let (store, elsewhere) = (rack.open(), Rack::of(rack.drives.clone()));
    assert_eq!(open_warily(&rack).err(), Some(Error::InUse));
    assert_eq!(open_warily(&elsewhere).err(), Some(Error::InUse));
    let force = FormatOptions { force: true, witness_dir: None, timing: WARY, owner: OWNER };
    assert_eq!(Store::format(elsewhere.all(), &force), Err(Error::InUse));
    put(&store, "file", b"data");
    store.close().unwrap();
    assert_holds(&open_warily(&elsewhere).unwrap(), "file", b"data");
}

#[test]
fn of_mounts_that_race_at_most_one_gets_in() {
    for _ in 0..20 {
        let rack = Rack::new(&[16, 16, 16]);
        let timing = Timing { takeover: Duration::from_secs(20), ..TIMING };
        let mount =
            || Store::open(rack.all(), Options { witness_dir: None, timing, ..rack.options() });
        let stores =
            thread::scope(|scope| [(); 2].map(|()| scope.spawn(mount)).map(|t| t.join().unwrap()));
        assert!(stores.iter().any(|store| store.as_ref().err() == Some(&Error::InUse)));
    }
}

#[test]
fn a_mount_that_was_paused_past_its_lease_writes_no_more() {
    let rack = Rack::new(&[16, 16]);
    let [lease, takeover] = [300, 400].map(Duration::from_millis);
    let timing = Timing { lease, takeover, ..TIMING };
    let old = Store::open(rack.all(), Options { timing, ..rack.options() }).unwrap();
    put(&old, "file", b"old");
    rack.hook(|_, _| Fate::Hold);
    thread::scope(|scope| {
        let late = scope.spawn(|| {
            let file = create(&old, "late");
            file.write(0, &noise(1, 256 * KIB)).and_then(|()| file.sync())
        });
        let (elsewhere, start) = (Rack::of(rack.drives.clone()), Instant::now());
        let timing = Timing { takeover, ..TIMING };
        let new = Store::open(elsewhere.all(), Options { timing, ..elsewhere.options() }).unwrap();
        assert!(start.elapsed() >= takeover);
        put(&new, "new", &noise(2, 256 * KIB));
        rack.release();
        assert_eq!(late.join().unwrap(), Err(Error::Fenced));
        assert_eq!(
            (old.getattr(ROOT).err(), old.close().err()),
            (Some(Error::Fenced), Some(Error::Fenced))
        );
        assert_eq!(open_warily(&Rack::of(rack.drives.clone())).err(), Some(Error::InUse));
        let scrub = new.scrub().unwrap();
        assert_eq!((scrub.repaired_blocks, scrub.lost_blocks), (0, 0));
        assert_holds(&new, "file", b"old");
    });
}

#[test]
fn a_mount_that_was_paused_goes_on_if_nobody_took_over() {
    let rack = Rack::new(&[16, 16]);
    let timing = Timing { lease: Duration::from_millis(300), ..TIMING };
    let store = Store::open(rack.all(), Options { timing, ..rack.options() }).unwrap();
    rack.hook(|_, _| Fate::Hold);
    thread::scope(|scope| {
        scope.spawn(|| put(&store, "file", b"data"));
        thread::sleep(Duration::from_millis(400));
        rack.release();
    });
    assert_holds(&rack.crash().open(), "file", b"data");
}
