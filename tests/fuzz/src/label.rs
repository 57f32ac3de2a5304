//! The labels of two drives, with good checksums unless the input says otherwise.
//!
//! A label that is read is written back the same. The manager starts on any labels, never exports
//! a labelled drive whole, keeps volumes apart, and can change what it found.

use crate::manager::{self, BLOCK, COPIES, Image, create, delete, named, weigh};
use crate::script::{join, steps};
use gimbal_label::{Disk, Found, Store};
use gimbal_roster::Use;
use gimbal_wire::Status;
use serde_json::json;
use std::cell::RefCell;

/// A step is a copy: where it goes and how, and then its bytes. The low bits choose the drive, and
/// the copies that are left as they were.
const SECOND_DRIVE: u8 = 1;
const KEEP: [u8; 2] = [2, 4];
/// Its header keeps the input's length, and its checksums.
const OWN_LENGTH: u8 = 8;
const OWN_CHECKSUMS: u8 = 16;

const HEADER_BYTES: usize = 64;

/// Runs one input.
pub fn run(input: &[u8]) {
    let mut images = manager::furnished();
    for mut step in steps(input).1.take(4) {
        let (how, len) = (step.byte(), step.0.len().clamp(HEADER_BYTES, BLOCK));
        let mut block: [u8; BLOCK] = step.take();
        if how & OWN_LENGTH == 0 {
            block[20..24].copy_from_slice(&((len - HEADER_BYTES) as u32).to_le_bytes());
        }
        if how & OWN_CHECKSUMS == 0 {
            manager::seal(&mut block);
        }
        for (copy, _) in COPIES.into_iter().zip(KEEP).filter(|(_, keep)| how & keep == 0) {
            images[usize::from(how & SECOND_DRIVE)].edit(copy, |old| *old = block);
        }
    }
    images.iter().for_each(check_round_trip);

    let rig = manager::start(&images);
    assert!(rig.roster().drives.values().all(|used| *used != Use::Whole));
    rig.assert_volumes_are_apart();
    assert!(rig.console.iter().all(|line| !line.contains(char::is_control)));
    manager::run(rig.manager.catch_up());
    let (mut change, removal) = (steps(input).0, named("tenant_remove", "b"));
    let changes =
        [weigh("a", 2), named("tenant_new_secret", "a"), create("x", "b", 1), delete("w"), removal];
    let chosen = change.byte();
    let changes = changes.into_iter().enumerate().filter(|(bit, _)| chosen >> bit & 1 != 0);
    changes.for_each(|(_, request)| drop(rig.ask(request)));
    ["tenant_list", "volume_list"].into_iter().for_each(|list| drop(rig.ask(json!(list))));
    manager::check_at_rest(&rig);
}

fn check_round_trip(image: &Image) {
    let disk = Memory(RefCell::new(image.clone()));
    let (store, Found::Label { layout, register, .. }) = manager::run(Store::open(&disk)) else {
        return;
    };
    manager::run(store.commit(&disk, &layout, &register)).unwrap();
    let again = manager::run(Store::open(&disk)).1;
    assert_eq!(again, Found::Label { layout, register, degraded: false });
}

struct Memory(RefCell<Image>);

impl Disk for Memory {
    fn bytes(&self) -> u64 {
        self.0.borrow().bytes
    }

    fn max_transfer(&self) -> u32 {
        BLOCK as u32
    }

    async fn read(&self, offset: u64, _: u32) -> Result<Vec<u8>, Status> {
        Ok(self.0.borrow().block(offset).into())
    }

    async fn write(&self, offset: u64, data: Vec<u8>) -> Result<(), Status> {
        self.0.borrow_mut().edit(offset, |block| block.copy_from_slice(&data));
        Ok(())
    }

    async fn flush(&self) -> Result<(), Status> {
        Ok(())
    }

    async fn pause(&self) {}
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let images = manager::furnished();
    let copy = |how: u8, drive: usize| {
        let block = images[drive].block(0);
        let body = u32::from_le_bytes(block[20..24].try_into().unwrap());
        [&[how], &block[..HEADER_BYTES + body as usize]].concat()
    };
    let scripts = [
        vec![copy(0, 0)],
        vec![copy(SECOND_DRIVE, 1)],
        vec![copy(SECOND_DRIVE, 0)],
        vec![copy(KEEP[0], 1)],
        vec![copy(KEEP[1] | OWN_LENGTH, 0)],
        vec![copy(0, 0), copy(SECOND_DRIVE, 1)],
    ];
    scripts.iter().flat_map(|steps| [0, 3, 0x1c].map(|changes| join(&[changes], steps))).collect()
}
