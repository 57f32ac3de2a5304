//! A power cut after every command of every kind of update.

use gimbal_roster::{Roster, Use};
use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use serde_json::{Value, json};

use crate::rig::*;

/// What becomes of each block that was written since its drive's last flush.
#[derive(Clone, Copy, Debug)]
enum Fate {
    Lost,
    Kept,
    /// Only the latest write is kept: the cache has reordered them.
    LatestKept,
    /// Each is lost or kept, but of one block of the latest write only these bytes arrive.
    Torn(usize, usize),
    /// Likewise, but that block holds neither the old data nor the new, which is worse than NVMe allows.
    Garbled,
}

/// The tears fall in the magic, the header, the first record and between sectors.
const GARBLED: &[Fate] = &[
    Fate::Garbled,
    Fate::Lost,
    Fate::Kept,
    Fate::LatestKept,
    Fate::Torn(0, 8),
    Fate::Torn(0, 40),
    Fate::Torn(0, 80),
    Fate::Torn(0, 512),
    Fate::Torn(64, BLOCK),
];
const TORN: &[Fate] = GARBLED.split_at(1).1;

fn after_cut(before: &[Image], journal: &[Event], fate: Fate, rng: &mut SmallRng) -> Vec<Image> {
    let mut images = before.to_vec();
    for (at, event) in journal.iter().enumerate() {
        let Event::Write(drive, blocks) = event else { continue };
        let flushed = journal[at..].iter().any(|e| matches!(e, Event::Flush(d) if d == drive));
        let latest = at + 1 == journal.len();
        let torn = blocks.choose(rng).filter(|_| latest).map(|block| block.0);
        let image = &mut images[*drive];
        for (offset, block) in blocks {
            let kept = match fate {
                _ if flushed => true,
                Fate::Lost => false,
                Fate::Kept => true,
                Fate::LatestKept => latest,
                Fate::Torn(..) | Fate::Garbled => rng.random(),
            };
            match fate {
                Fate::Torn(from, to) if torn == Some(*offset) => {
                    image.edit(*offset, |old| old[from..to].copy_from_slice(&block[from..to]));
                }
                Fate::Garbled if torn == Some(*offset) => {
                    image.edit(*offset, |old| old.fill(0x5a));
                }
                _ if kept => drop(image.blocks.insert(*offset, block.clone())),
                _ => {}
            }
        }
    }
    images
}

/// Makes a request, and restarts from a cut at each of its commands. Returns the drives as some of
/// those cuts left them.
fn cut_everywhere(rig: &Rig, request: Value, fates: &[Fate]) -> Vec<Vec<Image>> {
    let (before, old) = (rig.images(), rig.roster());
    rig.world.journal.take();
    rig.change(request.clone());
    let (journal, new) = (rig.world.journal.take(), rig.roster());
    assert_ne!(old, new);
    let (mut rng, mut outcomes, mut degraded) = (SmallRng::seed_from_u64(1), [0; 2], Vec::new());
    for done in 0..=journal.len() {
        let in_force = journal[..done].iter().any(|e| matches!(e, Event::Publish(r) if *r == new));
        let mut previous = Vec::new();
        for &fate in fates {
            let images = after_cut(&before, &journal[..done], fate, &mut rng);
            if images == previous {
                continue;
            }
            previous.clone_from(&images);
            let restarted = Rig::boot("", &images);
            let found = restarted.roster();
            let context = || format!("{request} cut after {done} of {}, {fate:?}", journal.len());
            assert!(found == new || found == old && !in_force, "{}: {found:?}", context());
            assert!(nothing_leaks(&found, &images), "{}", context());
            outcomes[usize::from(found == new)] += 1;
            if restarted.said("two copies") {
                degraded.push(images);
            }
        }
    }
    assert!(outcomes[0] > 0 && outcomes[1] > 0);
    degraded
}

/// No host writes in these tests, so every volume must be all zeros.
fn nothing_leaks(roster: &Roster, images: &[Image]) -> bool {
    images.iter().enumerate().all(|(drive, image)| match roster.use_of(drive) {
        Use::Volumes(volumes) => volumes.iter().all(|volume| image.is_clear(volume)),
        Use::Whole => COPIES.iter().all(|&at| !image.block(at).windows(4).any(|w| w == b"DHHC")),
        Use::Withheld => true,
    })
}

#[test]
fn labelling_a_drive() {
    let mut images = Rig::ready(&[8]).images();
    images.push(Image::new(8));
    cut_everywhere(&Rig::boot("", &images), init(1, false), TORN);
}

#[test]
fn labelling_a_drive_again() {
    let rig = Rig::ready(&[8]);
    rig.change(create("v", "a", 1));
    let healthy = rig.images();
    cut_everywhere(&rig, init(0, true), GARBLED);

    let mut newer = healthy.clone();
    newer[0].forge(|label| label[16] = 2);
    let (mut half_newer, mut wiped) = (healthy.clone(), healthy);
    half_newer[0].blocks.insert(MIB, newer[0].blocks[&MIB].clone());
    wiped[0].blocks.retain(|&offset, _| offset == 0);
    wiped[0].edit(0, |block| block[70] ^= 1);
    for images in [newer, half_newer, wiped] {
        cut_everywhere(&Rig::boot("", &images), discard(0), GARBLED);
    }
}

#[test]
fn changing_volumes() {
    let rig = Rig::ready(&[8]);
    for request in
        [create("v", "a", 1), create("w", "b", 1), grow("v", 2), delete("w"), grow("v", 4)]
    {
        cut_everywhere(&rig, request, GARBLED);
    }
}

#[test]
fn changing_tenants_in_labels_of_many_writes_on_two_drives() {
    let rig = Rig::boot_with("", &Rig::ready(&[8, 8]).images(), |_, facts| {
        (facts.max_transfer, facts.max_zero) = (4096, 4096)
    });
    let hosts: Vec<_> = (0..36).map(|number| format!("nqn.{number:0>210}")).collect();
    for request in [
        json!({"tenant_add": {"name": "c", "hosts": hosts, "mutual": true}}),
        weigh("a", 7),
        named("tenant_new_secret", "a"),
        host("tenant_add_host", "b", "nqn.b2"),
        host("tenant_remove_host", "b", "nqn.b"),
        named("tenant_remove", "c"),
    ] {
        cut_everywhere(&rig, request, GARBLED);
    }
}

#[test]
fn a_second_cut_while_one_copy_is_still_spoilt_or_behind() {
    let rig = Rig::ready(&[8]);
    rig.change(create("v", "a", 1));
    let once = cut_everywhere(&rig, delete("v"), GARBLED);
    assert!(once.len() > 5);
    for images in once {
        let twice = cut_everywhere(&Rig::boot("", &images), weigh("a", 2), GARBLED);
        for images in twice.iter().step_by(7) {
            cut_everywhere(&Rig::boot("", images), weigh("b", 2), GARBLED);
        }
    }
}

#[test]
fn a_failed_command_leaves_memory_and_drive_agreeing_or_the_drive_withheld() {
    let base = Rig::ready(&[8]);
    base.change(create("v", "a", 1));
    for request in [create("w", "b", 1), grow("v", 2), delete("v"), add("c"), init(0, true)] {
        for commands in 0.. {
            let rig = Rig::boot("", &base.images());
            rig.world.failing.set(Some((0, commands)));
            let response = rig.ask(request.clone());
            let restarted = Rig::boot("", &rig.images()).roster();
            assert!(matches!(restarted.use_of(0), Use::Volumes(_)));
            assert!(rig.roster() == restarted || *rig.roster().use_of(0) == Use::Withheld);
            if let gimbal_manage::api::Response::Changed(_) = response {
                assert!(commands > 4 && rig.roster() == restarted);
                break;
            }
        }
    }
}

#[test]
fn a_volume_that_a_restart_has_served_survives_the_loss_of_either_copy() {
    let rig = Rig::ready(&[8]);
    let before = rig.images().remove(0);
    rig.change(create("v", "a", 1));
    for behind in COPIES {
        let mut images = rig.images();
        images[0].blocks.insert(behind, before.blocks[&behind].clone());
        let restarted = Rig::boot("", &images);
        run(restarted.manager.catch_up());
        for lost in COPIES {
            let mut images = restarted.images();
            images[0].edit(lost, |block| block[80] ^= 1);
            assert_eq!(Rig::boot("", &images).volumes(0), rig.volumes(0));
        }
    }
}
