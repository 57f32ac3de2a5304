//! Management requests, alone and overlapping, on drives that may fail.
//!
//! Every request gets a printable answer, and a refusal changes nothing. Volumes stay apart, new
//! space is clear, no listing holds a secret, and a restart finds what was acknowledged.

use crate::manager::{
    self, BLOCK, Image, Rig, add, create, delete, discard, grow, host, init, named,
};
use crate::script::{Step, contains, join, steps};
use gimbal_manage::api::{ErrorKind, Response};
use gimbal_roster::{Roster, Use};
use serde_json::{Value, json};
use std::cell::Cell;

/// A step is a letter, and a request. With this one, the next request starts before it has ended.
const OVERLAP: u8 = b'&';
/// With a digit, the first drive fails after that many commands.
const FAIL_AFTER: std::ops::RangeInclusive<u8> = b'0'..=b'9';

/// Runs one input.
pub fn run(input: &[u8]) {
    let (mut scene, steps) = steps(input);
    let mut images = manager::furnished();
    match scene.byte() % 4 {
        1 => images[1] = Image::new(4),
        2 => images[1].forge(|label| label[64] = 0xff),
        _ => {}
    }
    let (rig, progress) = (manager::start(&images), Cell::new(0));
    let (mut running, mut has_failed) = (Vec::new(), false);
    // The last request lets those before it end.
    for mut step in steps.take(16).chain([Step::default()]) {
        let how = step.byte();
        if FAIL_AFTER.contains(&how) {
            rig.world.failing.set(Some((0, usize::from(how - b'0'))));
            has_failed = true;
        }
        let (before, was_alone) = (rig.roster(), running.is_empty());
        rig.world.journal.take();
        running.push(Box::pin(rig.manager.handle(step.0, &progress)));
        let mut answers = Vec::new();
        for _ in 0..if how == OVERLAP { 3 } else { 100_000 } {
            running.retain_mut(|request| {
                manager::poll(request.as_mut(), 1).map(|answer| answers.push(answer)).is_none()
            });
            if running.is_empty() {
                break;
            }
        }
        assert!(how == OVERLAP || running.is_empty(), "a request waits for ever");
        let refusals = answers.iter().filter(|answer| is_refusal(answer)).count();
        if was_alone && refusals == 1 && !has_failed {
            assert!(rig.roster() == before, "a refusal changed the roster");
        }
        rig.assert_volumes_are_apart();
        check_new_space(&rig, &before);
    }
    rig.world.failing.set(None);
    if has_failed {
        manager::start(&rig.images()).assert_volumes_are_apart();
    } else {
        manager::check_at_rest(&rig);
    }
}

fn is_refusal(answer: &[u8]) -> bool {
    match serde_json::from_slice(answer).unwrap() {
        Response::Error(error) => {
            manager::check_printable(&error.message);
            return error.kind != ErrorKind::Failed;
        }
        Response::Changed(changed) => manager::check_printable(&changed.message),
        Response::Tenants(_) => {}
        _ => assert!(!contains(answer, b"DHHC-1:0")),
    }
    false
}

/// The drives are full of old data, which no volume may show.
fn check_new_space(rig: &Rig, before: &Roster) {
    let places = |roster: &Roster, drive| -> Vec<u64> {
        let Use::Volumes(volumes) = roster.use_of(drive) else { return Vec::new() };
        let extents = volumes.iter().flat_map(|volume| &volume.extents);
        extents.flat_map(|extent| (extent.start..extent.end()).step_by(127 * BLOCK)).collect()
    };
    for (drive, image) in rig.world.images.borrow().iter().enumerate() {
        let old: Vec<_> = places(before, drive).iter().map(|at| at >> 20).collect();
        let mut new =
            places(&rig.roster(), drive).into_iter().filter(|at| !old.contains(&(at >> 20)));
        assert!(new.all(|at| image.block(at) == [0; BLOCK]), "a volume shows old data");
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let policy =
        json!({"weight": 2, "class": "latency", "max_iops": 9, "max_bytes_per_sec": 200_000});
    let scripts: [&[Value]; _] = [
        &["status", "drive_list", "tenant_list", "volume_list", "stats"].map(Value::from),
        &[json!({"logs": {"since": 1}}), init(1, false), init(0, true)],
        &[discard(1), create("x", "gold", 1), delete("x")],
        &[
            add("d"),
            host("tenant_add_host", "d", "nqn.e"),
            host("tenant_remove_host", "d", "nqn.d"),
        ],
        &[
            json!({"tenant_add": {"name": "e", "hosts": ["nqn.e"], "no_auth": true, "policy": policy}}),
        ],
        &[json!({"tenant_set": {"name": "a", "policy": policy}}), named("tenant_remove", "gold")],
        &[json!({"tenant_new_secret": {"name": "b", "mutual": true}})],
        &[grow("w", 2), delete("w"), named("tenant_remove", "b")],
        &[add("d"), create("x", "d", 1), named("tenant_remove", "d"), delete("v"), grow("x", 2)],
        &[json!({"volume_assign": {"name": "w", "tenant": "a", "drive": 1}})],
    ];
    let variants = |requests: &&[Value]| {
        [(0, ' '), (1, OVERLAP.into()), (2, ' '), (0, '5')].map(|(scene, how): (u8, char)| {
            let step = |request| format!("{how}{request}").into_bytes();
            join(&[scene], &requests.iter().map(step).collect::<Vec<_>>())
        })
    };
    scripts.iter().flat_map(variants).collect()
}
