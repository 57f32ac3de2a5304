//! Tenants: their secrets, the boot file, and labels that disagree.

use gimbal_manage::api::{Class, ErrorKind::*, Origin, Response};
use gimbal_roster::Use;
use serde_json::json;

use crate::rig::*;

#[test]
fn a_secret_is_shown_once_and_kept() {
    let rig = Rig::ready(&[8]);
    let added =
        rig.change(json!({"tenant_add": {"name": "c", "hosts": ["nqn.c"], "mutual": true}}));
    let connect = added.connect.unwrap();
    assert_eq!((&*connect.subsystems[0].nqn, connect.subsystems[0].port), ("nqn.drive0", 4420));
    let keys = Rig::boot("", &rig.images()).tenant_of("nqn.c").unwrap().keys.unwrap();
    let secret = connect.secret.unwrap();
    assert_eq!(keys.host.expose(), secret);
    assert_eq!(Some(keys.controller.clone().unwrap().expose()), connect.controller_secret);
    assert_ne!(Some(&keys.host), keys.controller.as_ref());

    let mut shown = run(rig.manager.http(b"GET /metrics HTTP/1.1\r\n\r\n"));
    let pasted = [add(&secret), host("tenant_add_host", "a", &secret), json!(secret)];
    let listings =
        ["status", "drive_list", "tenant_list", "volume_list", "stats"].map(|r| json!(r));
    for request in pasted.into_iter().chain(listings).chain([weigh("c", 2), json!({"logs": {}})]) {
        shown.extend(serde_json::to_vec(&rig.ask(request)).unwrap());
    }
    assert!(!String::from_utf8(shown).unwrap().contains("DHHC"));

    let renewed = rig.change(named("tenant_new_secret", "c")).connect.unwrap();
    assert!(renewed.controller_secret.is_some() && renewed.secret.as_ref() != Some(&secret));
    assert_eq!(rig.tenant_of("nqn.c").unwrap().keys.map(|keys| keys.host.expose()), renewed.secret);
    rig.change(json!({"tenant_add": {"name": "open", "hosts": ["nqn.o"], "no_auth": true}}));
    assert_eq!(rig.tenant_of("nqn.o").unwrap().keys, None);
}

#[test]
fn policies_change_piecemeal_and_last() {
    let rig = Rig::ready(&[8]);
    let set = |policy| json!({"tenant_set": {"name": "a", "policy": policy}});
    rig.change(set(json!({"class": "latency", "max_iops": 500, "max_bytes_per_sec": MIB})));
    rig.change(set(json!({"weight": 3, "max_iops": 0})));
    rig.refuses(set(json!({"weight": 0})), Invalid, "from 1");
    rig.refuses(set(json!({"max_bytes_per_sec": 200})), Invalid, "give a unit");
    rig.refuses(set(json!({})), Invalid, "nothing to change");
    rig.refuses(set(json!({"wieght": 2})), Invalid, "wieght");

    let restarted = Rig::boot("scheduler = 'off'", &rig.images());
    let Response::Tenants(tenants) = restarted.ask(json!("tenant_list")) else { panic!() };
    let a = &tenants[0];
    assert_eq!((a.weight, a.class, a.max_iops), (3, Class::Latency, None));
    assert_eq!((a.max_bytes_per_sec, a.origin), (Some(MIB), Origin::Label));
    assert!(restarted.change(weigh("a", 2)).warnings[0].contains("ignores"));
}

#[test]
fn names_and_hosts_have_one_owner() {
    let rig = Rig::boot(&file_tenant("gold"), &Rig::ready(&[8]).images());
    for request in [
        add("gold"),
        weigh("gold", 2),
        named("tenant_remove", "gold"),
        named("tenant_new_secret", "gold"),
        host("tenant_add_host", "gold", "nqn.x"),
        host("tenant_remove_host", "gold", "nqn.gold"),
        host("tenant_add_host", "a", "nqn.gold"),
    ] {
        rig.refuses(request, BootFile, "[[tenant]]");
    }
    rig.refuses(add("a"), Exists, "already a tenant");
    rig.refuses(host("tenant_add_host", "a", "nqn.b"), Exists, "tenant \"b\"");
    rig.refuses(host("tenant_add_host", "a", "db1"), Invalid, "starts with");
    rig.refuses(host("tenant_add_host", "a", "nqn.b\u{200b}"), Invalid, "invisible");
    rig.refuses(host("tenant_remove_host", "a", "nqn.b"), NotFound, "no host");
    rig.refuses(json!({"tenant_add": {"name": "c", "hosts": []}}), Invalid, "needs a host");

    let full: String = (0..254).map(|number| file_tenant(&format!("t{number}"))).collect();
    Rig::boot(&full, &rig.images()).refuses(add("c"), Full, "256 tenants");
}

#[test]
fn a_volume_waits_for_its_tenant_to_return_to_the_boot_file() {
    let rig = Rig::boot(&file_tenant("gold"), &Rig::ready(&[8]).images());
    rig.change(create("v", "gold", 1));
    // Labels in the field hold ids that were derived in this way.
    assert_eq!(rig.volumes(0)[0].tenant.to_string(), "737e0038-22d1-5f09-8b4d-e164d6065306");

    let without = Rig::boot("", &rig.images());
    assert!(without.said("tenant of 1 of its volumes is gone"));
    without.change(add("gold"));
    assert_ne!(without.tenant_of("nqn.gold").unwrap().id, without.volumes(0)[0].tenant);

    let both = Rig::boot(&file_tenant("gold"), &without.images());
    assert_eq!(both.tenant_of("nqn.gold").unwrap().id, both.volumes(0)[0].tenant);
    assert!(both.said("the boot file lists it") && both.said("goes by \"gold~"));
    let alias = both.roster().tenants().last().unwrap().name.clone();
    both.change(named("tenant_remove", &alias));
    assert_eq!(Rig::boot(&file_tenant("gold"), &both.images()).console.len(), 1);
}

#[test]
fn what_was_revoked_while_a_drive_was_away_stays_revoked() {
    let rig = Rig::ready(&[8, 8]);
    rig.change(host("tenant_add_host", "a", "nqn.fired"));
    let images = rig.images();
    let first = Rig::boot("", &images[..1]);
    first.change(named("tenant_remove", "b"));
    first.change(host("tenant_remove_host", "a", "nqn.fired"));
    first.change(named("tenant_new_secret", "a"));
    // The other drive lives a longer life of its own.
    let second = Rig::boot("", &images[1..]);
    (2..9).for_each(|weight| {
        drop((second.change(weigh("a", weight)), second.change(weigh("b", weight))))
    });
    second.change(add("c"));

    for order in [[&first, &second], [&second, &first]] {
        let both = Rig::boot("", &order.map(|rig| rig.images().remove(0)));
        assert_eq!((both.tenant_of("nqn.b"), both.tenant_of("nqn.fired")), (None, None));
        let a = both.tenant_of("nqn.a").unwrap();
        assert_eq!((a.policy.weight.get(), a.keys), (8, first.tenant_of("nqn.a").unwrap().keys));
        assert!(both.tenant_of("nqn.c").is_some());

        assert_eq!(run(both.manager.catch_up()).len(), 1);
        assert_eq!(run(both.manager.catch_up()).len(), 0);
        for image in both.images() {
            assert_eq!(Rig::boot("", &[image]).tenant_of("nqn.fired"), None);
        }
        both.change(host("tenant_add_host", "c", "nqn.fired"));
        let again = Rig::boot("", &[both.images().remove(0), images[1].clone()]);
        assert_eq!(again.tenant_of("nqn.fired").unwrap().name, "c");
    }
}

#[test]
fn a_drive_from_another_box_brings_its_tenants_and_takes_nobodys_volumes() {
    let boxes = [Rig::ready(&[8]), Rig::ready(&[8])];
    boxes.iter().for_each(|rig| drop(rig.change(create("v", "a", 1))));
    boxes[1].change(add("c"));
    let rig = Rig::boot("", &boxes.each_ref().map(|rig| rig.images().remove(0)));
    assert_eq!(rig.tenant_of("nqn.c"), boxes[1].tenant_of("nqn.c"));
    assert!(rig.tenant_of("nqn.a").is_none() && rig.said("another tenant in the labels"));
    rig.refuses(delete("v"), Invalid, "--drive");

    let Response::Volumes(volumes) = rig.ask(json!("volume_list")) else { panic!() };
    rig.change(json!({"volume_delete": {"name": "v", "drive": 1}}));
    rig.change(named("tenant_remove", volumes[1].tenant.as_ref().unwrap()));
    assert_eq!(rig.tenant_of("nqn.a"), boxes[0].tenant_of("nqn.a"));
}

#[test]
fn a_failing_drive_does_not_block_a_removal() {
    let rig = Rig::ready(&[8, 8]);
    rig.world.failing.set(Some((0, 0)));
    assert!(rig.change(named("tenant_remove", "a")).warnings[0].contains("could not be written"));
    assert_eq!(rig.tenant_of("nqn.a"), None);
    assert_eq!(Rig::boot("", &rig.images()).tenant_of("nqn.a"), None);
}

#[test]
fn a_drive_that_takes_no_more_writes_can_still_be_read() {
    let rig = Rig::ready(&[16, 8]);
    rig.change(create("v", "a", 1));
    let volumes = rig.volumes(0);
    rig.world.read_only.set(Some(0));
    assert!(rig.change(named("tenant_remove", "b")).warnings[0].contains("still served"));
    assert_eq!(rig.volumes(0), volumes);

    let rig = Rig::boot("", &rig.images());
    rig.world.read_only.set(Some(0));
    assert!(run(rig.manager.catch_up())[0].contains("still served"));
    assert_eq!((rig.volumes(0), rig.tenant_of("nqn.b")), (volumes, None));

    // Which copy counts is no longer known, so it is not written even if it recovers.
    rig.world.read_only.set(None);
    let before = rig.images().remove(0);
    rig.refuses(delete("v"), Refused, "cannot change");
    rig.refuses(grow("v", 2), Refused, "cannot change");
    assert_eq!(rig.change(create("w", "a", 1)).volume.unwrap().drive, 1);
    assert_eq!(rig.change(weigh("a", 2)).warnings.len(), 1);
    assert!(rig.images()[0] == before);
}

#[test]
fn without_a_configuration_labels_admit_nobody_and_are_not_written() {
    let rig = Rig::ready(&[8, 8]);
    let away = rig.images().remove(1);
    rig.change(named("tenant_remove", "b"));
    let rig = Rig::boot(NO_CONFIGURATION, &[rig.images().remove(0), away]);
    assert!(rig.roster().tenants().is_empty() && rig.said("no configuration"));
    assert!(rig.roster().drives.values().eq([&Use::Withheld; 2]));
    run(rig.manager.catch_up());
    assert!(rig.world.journal.borrow().is_empty());
}
