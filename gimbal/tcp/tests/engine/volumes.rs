//! Volumes: each tenant reaches its own blocks and no others, while the roster changes.

use crate::rig::{MIB, Rig, deallocate, pattern, read, roster, tenant, volume, write};
use gimbal_roster::{Roster, Use, Volume};
use gimbal_wire::fabrics::ANY_CONTROLLER;
use gimbal_wire::{Command, Status, admin, feature, identify::cns, io, log, text};
use rand::{Rng, SeedableRng, rngs::SmallRng};

fn labelled(volumes: impl Into<Vec<Volume>>) -> Roster {
    roster(Use::Volumes(volumes.into()), true, [tenant("a"), tenant("b")])
}

#[test]
fn someone_elses_volume_is_the_same_as_none() {
    let mut rig = Rig::new(labelled([volume(1, "a", &[2]), volume(2, "b", &[3])]));
    assert_eq!(rig.join("stranger", 0, ANY_CONTROLLER), Err(Status::CONNECT_HOST));
    let (admin, io) = rig.host("b");
    let mut identify = |cns, nsid| rig.fetch(admin, Command::identify(cns, nsid), 4096);
    assert_eq!(identify(cns::ACTIVE_NAMESPACES, 0).unwrap(), text::padded::<4096>(&[2], 0));
    for cns in [cns::NAMESPACE, cns::DESCRIPTORS] {
        assert_eq!(identify(cns, 1), identify(cns, 3));
    }
    let (discard, ranges) = deallocate(1, &[(0, 8)]);
    for (command, data, len) in [
        (read(1, 0, 512), &[][..], 512),
        (write(1, 0, 512), &[1; 512], 0),
        (Command::blocks(io::WRITE_ZEROES, 1, 0, 1), &[], 0),
        (Command::new(io::FLUSH, 1), &[], 0),
        (discard, &ranges, 0),
    ] {
        assert_eq!(rig.run(io, command, data, len), Err(Status::INVALID_NAMESPACE));
    }
    assert_eq!(rig.read(io, 2, MIB - 512, 1024), Err(Status::LBA_OUT_OF_RANGE));
    assert_eq!(rig.seen, []);
}

#[test]
fn a_scattered_volume_behaves_like_a_plain_one_and_stays_in_its_extents() {
    let places = [6, 2, 4];
    let mut rig = Rig::new(labelled([volume(7, "a", &places)]));
    let (_, io) = rig.host("a");
    rig.media.fill(0xdd);
    let (mut rng, mut model) = (SmallRng::seed_from_u64(1), vec![0xdd; 3 * MIB]);
    for round in 0..200 {
        let mut near_a_seam = |most: usize| {
            let offset = MIB * rng.random_range(1..=2) - 512 * rng.random_range(0..256);
            offset..(offset + 512 * rng.random_range(1..=most)).min(3 * MIB)
        };
        let (short, long) = (near_a_seam(256), near_a_seam(4000));
        let blocks =
            |bytes: &std::ops::Range<usize>| (bytes.start as u64 / 512, bytes.len() as u32 / 512);
        match round % 10 {
            0 => {
                let (command, ranges) = deallocate(7, &[blocks(&long), blocks(&short)]);
                rig.run(io, command, &ranges, 0).unwrap();
                [long, short].into_iter().for_each(|bytes| model[bytes].fill(0));
            }
            5 => {
                rig.simple(
                    io,
                    Command::blocks(io::WRITE_ZEROES, 7, blocks(&long).0, blocks(&long).1),
                )
                .unwrap();
                model[long].fill(0);
            }
            1 | 2 | 6 | 7 => {
                model[short.clone()].copy_from_slice(&pattern(round, short.len()));
                rig.write(io, 7, short.start, &model[short.clone()]).unwrap();
            }
            _ => assert!(
                rig.read(io, 7, short.start, short.len()).unwrap() == model[short],
                "round {round}"
            ),
        }
    }
    for (place, found) in rig.media.chunks(MIB).enumerate() {
        let own = places.iter().position(|&own| own == place).map(|at| &model[at * MIB..][..MIB]);
        assert!(found == own.unwrap_or(&vec![0xdd; MIB]), "mebibyte {place}");
    }
}

#[test]
fn only_the_owner_hears_of_a_change_and_once_until_it_reads_the_log() {
    let mut rig = Rig::new(labelled([]));
    let ((owner, io), (other, _)) = (rig.host("a"), rig.host("b"));
    for admin in [owner, other] {
        rig.simple(admin, Command::set_feature(feature::ASYNC_EVENTS, log::NAMESPACE_EVENTS))
            .unwrap();
        rig.start(admin, Command::new(admin::ASYNC_EVENT, 0), &[], 0);
        rig.start(admin, Command::new(admin::ASYNC_EVENT, 0), &[], 0);
    }
    rig.publish(labelled([volume(3, "a", &[2])]));
    assert_eq!(rig.reply(owner).unwrap().0.result, 0x04_0002);
    assert_eq!(rig.read(io, 3, MIB, 512), Err(Status::LBA_OUT_OF_RANGE));
    rig.publish(labelled([volume(3, "a", &[2, 5])]));
    assert!(rig.read(io, 3, MIB, 512).is_ok() && rig.pdu(owner).is_none());
    let changed = rig.fetch(owner, Command::get_log(log::CHANGED_NAMESPACES, 0, 0, 8), 8);
    assert_eq!(changed.unwrap(), [3, 0, 0, 0, 0, 0, 0, 0]);
    rig.publish(labelled([]));
    assert!(rig.reply(owner).is_some() && rig.pdu(other).is_none() && rig.is_open(io));
}

#[test]
fn nothing_lands_in_a_deleted_volume_once_the_target_has_settled() {
    let mut rig = Rig::new(labelled([volume(1, "a", &[2])]));
    let (_, io) = rig.host("a");
    rig.start(io, write(1, 0, 512), &[], 512);
    let r2t = rig.r2t(io).unwrap();
    rig.paused = true;
    // Some reach the drive, some the switch, and one waits in the stream.
    for _ in 0..9 {
        rig.start(io, write(1, 0, 512), &[1; 512], 512);
    }
    rig.publish(labelled([]));
    assert!(!rig.target.is_settled());
    rig.paused = false;
    rig.send(io, &rig.data_pdu(io, &r2t, 0, &[1; 512]));
    assert!(rig.target.is_settled() && rig.all_buffers_are_free());
    assert_eq!(rig.seen.len(), 4);
    let failed = std::iter::from_fn(|| rig.reply(io))
        .filter(|(done, _)| done.status() == Status::INVALID_NAMESPACE);
    assert_eq!(failed.count(), 10);
}

#[test]
fn removing_a_tenant_or_labelling_the_drive_ends_connections() {
    let mut rig = Rig::new(roster(Use::Whole, true, [tenant("a")]));
    let (_, whole) = rig.host("a");
    rig.publish(labelled([]));
    let ((_, kept), (_, removed)) = (rig.host("a"), rig.host("b"));
    rig.publish(roster(Use::Volumes(Vec::new()), true, [tenant("a")]));
    assert_eq!([whole, kept, removed].map(|io| rig.is_open(io)), [false, true, false]);
}
