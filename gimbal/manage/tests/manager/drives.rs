//! Labelling drives, and drives that must be left alone.

use gimbal_manage::api::{DriveState, ErrorKind::*, Response};
use gimbal_roster::{Counters, Use, Who, label_guard};
use serde_json::json;

use crate::rig::*;

#[test]
fn an_unlabelled_drive_costs_three_reads_and_is_offered_whole() {
    let rig = Rig::boot("allow_any_host = true", &[Image::new(64), Image::new(1), Image::new(0)]);
    assert_eq!(rig.world.reads.get(), 3 + 1);
    assert!(rig.console.is_empty() && rig.roster().allow_any_host);
    assert!(rig.roster().drives.values().eq([&Use::Whole; 3]));
    rig.refuses(init(1, true), Full, "too small");
    rig.refuses(init(3, false), NotFound, "no drive 3");
    rig.refuses(add("a"), Refused, "drive init");

    let drive = rig.change(init(0, false)).drive.unwrap();
    assert_eq!((drive.state, drive.free_bytes), (DriveState::Labelled, 62 * MIB));
    rig.refuses(init(0, false), Refused, "already has a label");
}

#[test]
fn data_is_lost_only_by_force() {
    let cases: [(u64, &[u8], &str); 9] = [
        (0, b"GimbalFS", "gimbalfs"),
        (5 * 4096, b"GimbalFS", "gimbalfs"),
        (510, b"\x55\xaa", "partition table"),
        (4096, b"EFI PART", "GPT"),
        (8 * MIB - 512, b"EFI PART", "GPT"),
        (1080, b"\x53\xef", "ext4"),
        (65_600, b"_BHRfS_M", "Btrfs"),
        (200 * 1024, &0x00ba_b10c_u64.to_le_bytes(), "ZFS"),
        (8 * MIB - 8192, &0xa92b_4efc_u32.to_le_bytes(), "RAID"),
    ];
    for (at, magic, what) in cases {
        let (mut image, within) = (Image::new(8), at as usize % BLOCK);
        image.edit(at - within as u64, |block| {
            block[within..][..magic.len()].copy_from_slice(magic)
        });
        let rig = Rig::boot("", &[image]);
        rig.refuses(init(0, false), Refused, what);
        assert!(rig.world.journal.borrow().is_empty(), "its hosts were disturbed");
        rig.change(init(0, true));
        assert_eq!(rig.volumes(0), []);
    }
}

#[test]
fn a_file_system_made_at_the_last_moment_is_seen_and_the_drive_given_back() {
    let rig = Rig::boot("", &[Image::new(8)]);
    rig.world.last_writes.replace(Some(Box::new(|images| {
        images[0].edit(0, |block| block[..4].copy_from_slice(b"XFSB"));
    })));
    assert!(matches!(rig.ask(init(0, false)), Response::Error(e) if e.message.contains("XFS")));
    assert_eq!(*rig.roster().use_of(0), Use::Whole);
    assert_eq!(rig.images()[0].blocks.len(), 1);
}

#[test]
fn a_drive_that_others_depend_on_is_not_taken_unasked() {
    let images = [Image::new(8), Image::new(8), Image::new(8)];
    let config = file_tenant("gold") + "drives = ['S0']";
    let rig = Rig::boot_with(&config, &images, |_, facts| facts.namespaces = facts.number.max(1));
    let user = usage(Who::Stranger("nqn.x".parse().unwrap()), Counters::default());
    rig.world.stats.borrow_mut().tenants.push(user);
    rig.refuses(init(0, true), BootFile, "remove \"S0\" from `drives`");
    rig.refuses(init(1, false), Refused, "hosts are using");
    rig.refuses(init(2, false), Refused, "2 namespaces");
    rig.change(init(1, true));

    let moved = Rig::boot(&config, &rig.images()[1..2]);
    assert!(moved.volumes(0).is_empty() && moved.said("no effect on a labelled drive"));
}

#[test]
fn an_unusable_label_is_withheld_and_never_written() {
    let rig = Rig::ready(&[8, 8]);
    rig.change(create("v", "a", 5));
    type Harm = fn(&mut Image);
    let cases: [(Harm, &str); 5] = [
        (|image| COPIES.into_iter().for_each(|at| image.edit(at, |b| b[99] ^= 1)), "damaged"),
        (|image| COPIES.into_iter().for_each(|at| image.edit(at, |b| b.fill(0))), "damaged"),
        (|image| image.forge(|label| label[16] = 2), "version 2"),
        (|image| image.forge(|label| label[68] = 9), "contradicts"),
        (|image| image.bytes = 6 * MIB, "larger drive"),
    ];
    for (harm, words) in cases {
        let mut images = rig.images();
        harm(&mut images[0]);
        let rig = Rig::boot("allow_any_host = true", &images);
        assert!(*rig.roster().use_of(0) == Use::Withheld && rig.said(words), "{:?}", rig.console);
        rig.refuses(init(0, false), Refused, words);
        rig.refuses(init(0, true), Refused, words);
        let there =
            json!({"volume_create": {"name": "w", "tenant": "a", "bytes": MIB, "drive": 0}});
        rig.refuses(there, Refused, words);
        rig.change(named("tenant_remove", "b"));
        run(rig.manager.catch_up());
        assert!(rig.images()[0] == images[0]);
        rig.change(discard(0));
        assert_eq!(Rig::boot("", &rig.images()).volumes(0), []);
    }
}

#[test]
fn a_drive_that_cannot_be_read_is_withheld() {
    let rig = Rig::boot_with("", &[Image::new(8)], |world, _| world.failing.set(Some((0, 2))));
    assert!(*rig.roster().use_of(0) == Use::Withheld && rig.said("could not be read"));
    rig.refuses(delete("v"), Refused, "may be on drive 0");
}

#[test]
fn losing_one_copy_never_brings_back_the_last_owner_of_some_space() {
    let rig = Rig::ready(&[3]);
    rig.change(create("old", "a", 1));
    let earlier = rig.images().remove(0);
    rig.change(delete("old"));
    rig.change(create("new", "b", 1));
    for (lost, other) in [(0, MIB), (MIB, 0)] {
        let mut images = rig.images();
        images[0].edit(lost, |block| block[80] ^= 1);
        let restarted = Rig::boot("", &images);
        assert!(restarted.roster() == rig.roster() && restarted.said("two copies"));
        restarted.change(weigh("a", 2));
        assert!(!Rig::boot("", &restarted.images()).said("two copies"));

        // Not even if the drive has dropped the writes to the other.
        images[0].blocks.insert(other, earlier.blocks[&other].clone());
        assert_eq!(*Rig::boot("", &images).roster().use_of(0), Use::Withheld);
    }
}

#[test]
fn a_tenant_who_copies_a_label_onto_a_whole_drive_gains_nothing() {
    let (genuine, mut whole) = (Rig::ready(&[8]).images().remove(0), Image::new(8));
    for (&offset, block) in &genuine.blocks {
        whole.edit(offset, |stored| {
            *stored = **block;
            label_guard::disguise(offset, stored).unwrap();
        });
    }
    let rig = Rig::boot("", &[whole]);
    assert!(*rig.roster().use_of(0) == Use::Whole && rig.roster().tenants().is_empty());
    rig.refuses(init(0, false), Refused, "host's own");
    rig.change(init(0, true));
    assert_eq!(Rig::boot("", &rig.images()).roster().tenants(), []);
}
