//! Volumes, and requests that overlap.

use std::{cell::Cell, pin::pin};

use gimbal_manage::api::{ErrorKind::*, Response};
use gimbal_roster::Extent;
use serde_json::json;

use crate::rig::*;

#[test]
fn reused_space_reads_as_zeros() {
    let rig = Rig::ready(&[10]);
    for name in ["x", "y", "z"] {
        rig.change(create(name, "a", 2));
    }
    // Every block goes back to old data, as if its tenant had written it.
    rig.world.images.borrow_mut()[0].blocks.retain(|&offset, _| offset < 2 * MIB);
    rig.change(delete("x"));
    rig.change(delete("z"));
    rig.change(create("new", "b", 1));
    assert_eq!(rig.change(grow("new", 6)).volume.unwrap().bytes, 6 * MIB);
    let [y, new] = &rig.volumes(0)[..] else { panic!() };
    let extent = |start, len| Extent { start: start * MIB, len: len * MIB };
    assert_eq!(new.extents, [extent(2, 2), extent(6, 4)]);
    assert_eq!((new.nsid, new.tenant), (4, rig.tenant_of("nqn.b").unwrap().id));
    let image = &rig.images()[0];
    assert!(image.is_clear(new) && image.block(y.extents[0].start) != [0; BLOCK]);
    rig.refuses(grow("y", 3), Full, "0 MiB free");
}

#[test]
fn identifiers_follow_the_drive_to_another_slot() {
    let rig = Rig::ready(&[8, 16]);
    assert_eq!(rig.change(create("v", "a", 10)).volume.unwrap().drive, 1);
    assert_eq!(rig.change(create("w", "b", 1)).volume.unwrap().drive, 0);
    let mut images = rig.images();
    images.reverse();
    let moved = Rig::boot("", &images);
    assert_eq!((moved.volumes(0), moved.volumes(1)), (rig.volumes(1), rig.volumes(0)));
    assert_eq!(moved.roster().tenants(), rig.roster().tenants());
}

#[test]
fn mistakes_are_explained() {
    let rig = Rig::ready(&[16]);
    let sized = |bytes: u64| json!({"volume_create": {"name": "v", "tenant": "a", "bytes": bytes}});
    rig.refuses(sized(64), Invalid, "give a unit");
    rig.refuses(sized(u64::MAX), Full, "no drive holds");
    rig.refuses(create("v", "a", 15), Full, "14 MiB free");
    rig.refuses(create("v", "nobody", 1), NotFound, "no tenant \"nobody\"");
    for name in ["", "-v", "a b", "a/b", "a\n", "a\u{202e}", &"x".repeat(65)] {
        rig.refuses(create(name, "a", 1), Invalid, "cannot be a name");
    }
    assert_eq!(rig.change(sized(2_000_000)).volume.unwrap().bytes, 2 * MIB);
    rig.refuses(create("v", "b", 1), Exists, "already a volume");
    rig.refuses(grow("v", 1), Invalid, "cannot shrink");
    assert_eq!(rig.change(grow("v", 2)).volume.unwrap().bytes, 2 * MIB);
    rig.refuses(delete("w"), NotFound, "no volume \"w\"");
    rig.refuses(named("tenant_remove", "a"), Refused, "still has volumes");
    rig.world.no_entropy.set(true);
    rig.refuses(add("c"), Failed, "entropy");
}

#[test]
fn a_drive_holds_256_volumes() {
    let rig = Rig::ready(&[300]);
    for number in 0..256 {
        rig.change(create(&format!("v{number}"), "a", 1));
        rig.world.journal.take();
    }
    rig.refuses(create("more", "a", 1), Full, "256 volumes");
    rig.change(delete("v7"));
    assert_eq!(rig.change(create("more", "a", 1)).volume.unwrap().nsid, 257);
    let restarted = Rig::boot("", &rig.images());
    assert_eq!(restarted.roster(), rig.roster());

    let mut listing = pin!(restarted.send(json!("volume_list")));
    assert_eq!(poll(listing.as_mut(), 256), None, "it must pause after each volume");
    let Response::Volumes(volumes) = run(listing) else { panic!() };
    assert_eq!((volumes.len(), volumes[255].tenant.as_deref()), (256, Some("a")));
}

#[test]
fn nothing_waits_for_a_long_clear() {
    let rig = Rig::ready(&[64]);
    let (request, progress) = (create("big", "a", 60).to_string(), Cell::new(0));
    let mut clearing = pin!(rig.manager.handle(request.as_bytes(), &progress));
    assert_eq!(poll(clearing.as_mut(), 60), None);
    assert!((100..900).contains(&progress.get()), "{progress:?}");

    assert_eq!(rig.ask(json!("volume_list")), Response::Volumes(Vec::new()));
    assert!(run(rig.manager.http(b"GET /metrics HTTP/1.1\r\n\r\n")).starts_with(b"HTTP/1.1 200"));
    rig.change(host("tenant_remove_host", "b", "nqn.b"));
    rig.refuses(create("big", "b", 1), Busy, "being cleared");
    rig.refuses(init(0, true), Busy, "clearing");
    rig.refuses(create("small", "b", 3), Full, "2 MiB free");
    rig.change(create("small", "b", 2));

    run(clearing);
    assert_eq!((progress.get(), rig.volumes(0).len()), (1000, 2));
    assert_eq!(Rig::boot("", &rig.images()).roster(), rig.roster());
}

#[test]
fn a_clear_notices_what_changed_meanwhile() {
    let rig = Rig::ready(&[8]);
    rig.change(create("v", "a", 1));
    rig.world.stall_zeroing.set(true);
    let (mut growing, mut creating) =
        (pin!(rig.send(grow("v", 2))), pin!(rig.send(create("w", "b", 4))));
    assert_eq!((poll(growing.as_mut(), 99), poll(creating.as_mut(), 99)), (None, None));
    rig.refuses(delete("v"), Busy, "being cleared");
    rig.change(named("tenant_remove", "b"));
    rig.world.stall_zeroing.set(false);
    assert!(matches!(run(creating), Response::Error(error) if error.kind == NotFound));
    assert!(matches!(run(growing), Response::Changed(_)));
    rig.change(grow("v", 6));
}

#[test]
fn many_long_clears_leave_room_for_other_requests_and_share_the_drive() {
    let rig = Rig::ready(&[300, 8]);
    rig.world.stall_zeroing.set(true);
    let mut clears = Vec::new();
    while clears.len() < 256 {
        assert!(rig.manager.has_room(clears.len()), "beside {} clears", clears.len());
        let mut clear = Box::pin(rig.send(create(&format!("v{}", clears.len()), "a", 1)));
        assert_eq!(poll(clear.as_mut(), 9), None);
        clears.push(clear);
    }
    assert!(rig.manager.has_room(256 + 15) && !rig.manager.has_room(256 + 16));
    assert_eq!(rig.world.zeroings.get(), 8 + 4 + 2 + 2 + 252);
    rig.refuses(create("more", "a", 1), Busy, "256 volumes are being cleared");
    rig.change(weigh("b", 2));
    rig.world.stall_zeroing.set(false);
    assert!(matches!(run(clears.remove(0)), Response::Changed(_)));
    rig.change(create("more", "a", 1));
}

#[test]
fn a_clear_of_many_rounds_misses_nothing() {
    let rig = Rig::boot_with("", &Rig::ready(&[8]).images(), |_, facts| facts.max_zero = 4096);
    rig.change(create("v", "a", 5));
    assert_eq!(rig.world.zeroings.get(), 5 * 256);
    assert!(rig.images()[0].is_clear(&rig.volumes(0)[0]));
}

#[test]
fn deleted_space_is_not_touched_until_its_hosts_have_let_go() {
    let rig = Rig::ready(&[3]);
    rig.change(create("old", "a", 1));
    rig.world.stall_publishing.set(true);
    let (mut deleting, mut creating) =
        (pin!(rig.send(delete("old"))), pin!(rig.send(create("new", "b", 1))));
    assert_eq!(poll(deleting.as_mut(), 999), None);
    rig.world.journal.take();
    assert_eq!(poll(creating.as_mut(), 999), None);
    assert!(rig.world.journal.borrow().is_empty());
    assert!(matches!(rig.ask(json!("status")), Response::Status(_)));
    rig.world.stall_publishing.set(false);
    assert!(matches!((run(deleting), run(creating)), (Response::Changed(_), Response::Changed(_))));
}

#[test]
fn a_volume_whose_tenant_is_gone_can_be_given_to_another_and_no_other_can() {
    let rig = Rig::boot(&file_tenant("old"), &[Image::new(10)]);
    rig.change(init(0, false));
    rig.change(create("x", "old", 2));
    let assign = json!({"volume_assign": {"name": "x", "tenant": "new"}});
    rig.refuses(assign.clone(), Refused, "belongs to");
    let before = rig.volumes(0).remove(0);

    let renamed = Rig::boot(&file_tenant("new"), &rig.images());
    renamed.change(assign);
    let restarted = Rig::boot(&file_tenant("new"), &renamed.images());
    let tenant = restarted.tenant_of("nqn.new").unwrap().id;
    assert_eq!(restarted.volumes(0), [gimbal_roster::Volume { tenant, ..before }]);
}
