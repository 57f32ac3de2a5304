//! Nothing that a drive holds or a host sends may cause a panic, or break the roster's promises.

use std::cell::Cell;

use gimbal_manage::api::{ErrorKind, Response};
use gimbal_manage::{Head, MAX_HEAD_BYTES, http_head_len};
use gimbal_roster::Use;
use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use serde_json::json;

use crate::rig::*;

#[test]
fn labels_with_good_checksums_and_any_contents() {
    let rig = Rig::ready(&[8]);
    for request in [create("v", "a", 1), create("w", "b", 1), grow("v", 2), add("c")] {
        rig.change(request);
    }
    rig.change(named("tenant_remove", "c"));
    let mut genuine = rig.images().remove(0);
    genuine.blocks.retain(|_, block| block[0] != 0);
    let end = genuine.block(0).iter().rposition(|&byte| byte != 0).unwrap() + 8;
    let mut usable = 0;
    for (at, (len, value)) in
        (16..end).flat_map(|at| [(1, 0), (1, 0x30), (8, 0xff)].map(|v| (at, v)))
    {
        let mut image = genuine.clone();
        image.forge(|label| label[at..at + len].fill(value));
        let rig = Rig::boot("", &[image]);
        assert_ne!(*rig.roster().use_of(0), Use::Whole);
        rig.assert_volumes_are_apart();
        if *rig.roster().use_of(0) != Use::Withheld {
            usable += 1;
            for request in [weigh("a", 2), create("x", "b", 1), json!("tenant_list")] {
                rig.ask(request);
            }
            assert_eq!(Rig::boot("", &rig.images()).roster(), rig.roster());
        }
    }
    assert!(usable > 100);
}

#[test]
fn a_label_cannot_pose_as_a_tenant_of_the_boot_file() {
    let rig = Rig::boot(&file_tenant("gold"), &Rig::ready(&[8]).images());
    let [gold, a] = ["nqn.gold", "nqn.a"].map(|host| rig.tenant_of(host).unwrap().id);
    let mut images = rig.images();
    images[0].forge(|label| {
        let at = label.windows(16).position(|bytes| bytes == a.as_bytes()).unwrap();
        label[at..at + 16].copy_from_slice(gold.as_bytes());
    });
    let rig = Rig::boot(&file_tenant("gold"), &images);
    assert!(rig.tenant_of("nqn.a").is_none() && rig.tenant_of("nqn.b").is_some());
}

#[test]
fn requests_in_any_order_and_with_any_typo() {
    let (rig, mut rng) = (Rig::ready(&[12]), SmallRng::seed_from_u64(1));
    let mut changes = 0;
    for _ in 0..2000 {
        let [name, other] = [(); 2].map(|()| *["a", "b", "c"].choose(&mut rng).unwrap());
        let (nqn, size) = (format!("nqn.{other}"), rng.random_range(0..6));
        let requests = [
            add(name),
            named("tenant_remove", name),
            host("tenant_add_host", name, &nqn),
            host("tenant_remove_host", name, &nqn),
            weigh(name, size as u16),
            create(name, other, size),
            grow(name, size),
            delete(name),
            json!({"logs": {"since": u64::MAX >> rng.random_range(0..64)}}),
        ];
        let mut bytes = requests.choose(&mut rng).unwrap().to_string().into_bytes();
        for _ in 0..rng.random_range(0..3) {
            let at = rng.random_range(0..bytes.len());
            bytes[at] = *b"\0\xff\"\\[{9-e.".choose(&mut rng).unwrap();
        }
        let response = run(rig.manager.handle(&bytes, &Cell::new(0)));
        if let Response::Changed(_) = serde_json::from_slice(&response).unwrap() {
            changes += 1;
            rig.assert_volumes_are_apart();
            assert_eq!(Rig::boot("", &rig.images()).roster(), rig.roster());
        }
    }
    assert!(changes > 100);
}

#[test]
fn requests_may_be_padded_but_not_deep_or_long() {
    let rig = Rig::boot("", &[]);
    let ask = |bytes: &[u8]| serde_json::from_slice(&run(rig.manager.handle(bytes, &Cell::new(0))));
    assert!(matches!(ask(b"\"status\" \0\0\0"), Ok(Response::Status(_))));
    let long = format!("\"status\"{:8192}", "");
    for bytes in [&b""[..], &[0; 8], &[b'['; 8192], long.as_bytes()] {
        assert!(matches!(ask(bytes), Ok(Response::Error(e)) if e.kind == ErrorKind::Invalid));
    }
}

#[test]
fn the_log_is_bounded_and_printable() {
    let rig = Rig::boot("", &[]);
    (0..600).for_each(|number| rig.manager.log(number));
    rig.manager.log(format_args!("\"é\"\x1b[2J\n{:x<9999}", ""));
    let Response::Logs(all) = rig.ask(json!({"logs": {}})) else { panic!() };
    assert_eq!((all.lines.len(), &*all.lines[0].text, all.next), (512, "89", 601));
    let Response::Logs(last) = rig.ask(json!({"logs": {"since": 600}})) else { panic!() };
    let [line] = &last.lines[..] else { panic!() };
    assert!(line.text.starts_with("\"é\"\\u{1b}[2J\\nxx") && line.text.len() < 512, "{line:?}");
}

#[test]
fn http_requests() {
    let head = b"GET /metrics?x=1 HTTP/1.1\r\nHost: box\r\n\r\n";
    assert!((0..head.len()).all(|len| http_head_len(&head[..len]) == Head::Incomplete));
    assert_eq!(http_head_len(&[&head[..], b"more"].concat()), Head::Complete(head.len()));
    assert_eq!(http_head_len(b"\x16\x03\x01"), Head::Bad);
    assert_eq!(http_head_len(&[b'G'; MAX_HEAD_BYTES]), Head::Bad);

    let rig = Rig::boot("", &[]);
    let get = |head: &[u8]| String::from_utf8(run(rig.manager.http(head))).unwrap();
    let cases: [(&[u8], _); 4] = [
        (head, "200"),
        (b"GET / HTTP/1.0\r\n\r\n", "404"),
        (b"POST /metrics HTTP/1.1\r\n\r\n", "405"),
        (b"\x16\x03\x01", "400"),
    ];
    for (request, status) in cases {
        let response = get(request);
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        assert_eq!(&head[9..12], status);
        assert_eq!(head.split_once("Content-Length:").unwrap().1.trim(), body.len().to_string());
    }
    assert!(get(b"HEAD /metrics HTTP/1.1\r\n\r\n").ends_with("\r\n\r\n"));
}
