//! Counters, as `stats` and a scrape show them.

use std::{collections::BTreeSet, pin::pin};

use gimbal_base::Span;
use gimbal_manage::api::{Response, Tally};
use gimbal_roster::{Counters, Who};
use serde_json::{Value, json};

use crate::rig::*;

/// Two drives, of which the second has failed, with a tenant and a stranger at work.
fn busy() -> Rig {
    let config = "[[tenant]]\nname = 'g\"o\\ld'\nhosts = ['nqn.gold']\nno_auth = true";
    let rig = Rig::boot(config, &Rig::ready(&[8, 8]).images());
    rig.change(create("v", "g\"o\\ld", 2));
    rig.world.failing.set(Some((1, 0)));
    let mut counters = Counters { errors: 1, ..Counters::default() };
    for micros in (1..=100).map(|step| 10 * step) {
        counters.read.record(4096, Span::from_micros(5), Span::from_micros(micros - 5));
    }
    counters.write.record(512, Span::from_secs(40), Span::from_millis(1));
    let mut stats = rig.world.stats.borrow_mut();
    stats.switch.write_cost_milli = 2050;
    stats.total = counters.clone();
    stats.tenants = vec![
        usage(Who::Tenant(rig.tenant_of("nqn.gold").unwrap().id), counters.clone()),
        usage(Who::Stranger("nqn.\"},x=\"\\".parse().unwrap()), counters.clone()),
        usage(Who::Tenant(uuid::Uuid::max()), counters),
    ];
    drop(stats);
    rig
}

fn scrape(rig: &Rig) -> String {
    let response = run(rig.manager.http(b"GET /metrics HTTP/1.1\r\n\r\n"));
    String::from_utf8(response).unwrap().split_once("\r\n\r\n").unwrap().1.into()
}

/// The words of a text that name metrics.
fn names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("gimbal_")).collect()
}

#[test]
fn a_scrape_says_what_was_counted() {
    let text = scrape(&busy());
    for line in [
        r#"gimbal_omitted_series 0"#,
        r#"gimbal_uptime_seconds 90.500000000"#,
        r#"gimbal_volume_size_bytes{drive="0",tenant="g\"o\\ld",volume="v"} 2097152"#,
        r#"gimbal_drive_info{drive="0",serial="S0",model="Model \"X\" \\ 1"} 1"#,
        r#"gimbal_drive_free_bytes{drive="0"} 4194304"#,
        r#"gimbal_drive_up{drive="1"} 0"#,
        r#"gimbal_drive_critical_warning{drive="0"} 4"#,
        r#"gimbal_drive_temperature_celsius{drive="0"} 50"#,
        r#"gimbal_drive_spare_ratio{drive="0"} 0.97"#,
        r#"gimbal_drive_wear_ratio{drive="0"} 1.03"#,
        r#"gimbal_drive_lifetime_written_bytes_total{drive="0"} 1024000"#,
        r#"gimbal_drive_power_on_seconds_total{drive="0"} 10800"#,
        r#"gimbal_drive_unsafe_shutdowns_total{drive="0"} 5"#,
        r#"gimbal_drive_media_errors_total{drive="0"} 7"#,
        r#"gimbal_drive_write_cost_ratio{drive="0"} 2.050"#,
        r#"gimbal_drive_queued_seconds_total{drive="0",op="read"} 0.000500000"#,
        r#"gimbal_drive_latency_seconds_bucket{drive="0",op="read",le="0.000524288"} 52"#,
        r#"gimbal_drive_latency_seconds_sum{drive="0",op="read"} 0.050500000"#,
        r#"gimbal_drive_latency_seconds_bucket{drive="0",op="write",le="17.179869184"} 0"#,
        r#"gimbal_drive_latency_seconds_bucket{drive="0",op="write",le="+Inf"} 1"#,
        r#"gimbal_tenant_bytes_total{drive="0",tenant="g\"o\\ld",op="read"} 409600"#,
        r#"gimbal_tenant_credit{drive="1",tenant="nqn.\"},x=\"\\"} 16"#,
    ] {
        assert!(text.lines().any(|other| other == line), "{line} is not in:\n{text}");
    }
    let samples = text.lines().filter(|line| !line.starts_with('#'));
    let mut series = BTreeSet::new();
    assert!(samples.map(|line| line.rsplit_once(' ').unwrap().0).all(|name| series.insert(name)));
    assert!(!series.contains(r#"gimbal_drive_spare_ratio{drive="1"}"#));
    // For `promtool check metrics`, as docs/metrics.md shows.
    std::fs::write(concat!(env!("CARGO_TARGET_TMPDIR"), "/metrics.txt"), text).unwrap();
}

#[test]
fn the_dashboard_and_the_docs_name_real_metrics() {
    let text = scrape(&busy());
    let dashboard: Value =
        serde_json::from_str(include_str!("../../../../docs/grafana.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    for target in panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap()) {
        assert!(!names(target["expr"].as_str().unwrap()).is_empty(), "{target}");
    }
    let (dashboard, docs) = (dashboard.to_string(), include_str!("../../../../docs/metrics.md"));
    assert_eq!(&names(&dashboard) - &names(&text), BTreeSet::new());
    for family in text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        let short = family.trim_start_matches("gimbal_drive").trim_start_matches("gimbal_tenant");
        assert!(docs.contains(&format!("{short}`")), "{family} is not documented");
    }
}

#[test]
fn two_readings_give_rates_and_percentiles() {
    let rig = busy();
    let read = || match rig.ask(json!("stats")) {
        Response::Stats(stats) => stats,
        other => panic!("{other:?}"),
    };
    let first = read();
    assert_eq!((first.drives.len(), first.tenants.len(), first.tenants[0].credit), (2, 4, 16));
    let before = &first.tenants[0].counters.read;
    let [p50, p99] = [500, 990].map(|part| Tally::quantile(&[before], part).unwrap() / 1000);
    assert!((500..625).contains(&p50) && (990..1238).contains(&p99), "{p50} {p99}");

    let slow = Span::from_millis(20);
    rig.world.stats.borrow_mut().tenants[0].counters.read.record(8192, slow, Span::ZERO);
    let after = &read().tenants[0].counters.read;
    let new = after.since(before);
    assert_eq!((new.commands, new.bytes, new.queued_nanos), (1, 8192, slow.nanos()));
    assert_eq!(Tally::quantile(&[&new], 500), Some(5 << 22));
    assert_eq!(Tally::quantile(&[&before.since(before)], 500), None);
    assert_eq!(new.since(after), new);
}

#[test]
fn a_scrape_is_bounded_whatever_hosts_call_themselves() {
    let rig = Rig::boot("allow_any_host = true", &[Image::new(8)]);
    let mut counters = Counters::default();
    for tally in [&mut counters.read, &mut counters.write, &mut counters.other] {
        tally.record(4096, Span::ZERO, Span::from_micros(80));
    }
    for name in ["x".repeat(64), "\"".repeat(216)] {
        let host = |at| Who::Stranger(format!("nqn.{at:03}{name}").parse().unwrap());
        let tenants = (0..256).map(|at| usage(host(at), counters.clone()));
        rig.world.stats.borrow_mut().tenants = tenants.collect();
        let response = run(rig.manager.http(b"GET /metrics HTTP/1.1\r\n\r\n"));
        assert!(response.capacity() <= 2 << 20, "{}", response.capacity());
        let text = String::from_utf8(response).unwrap();
        assert!(text.contains("gimbal_drive_up{") && text.contains("gimbal_tenant_bytes_total{"));
        assert!(text.lines().last().unwrap().starts_with("gimbal_omitted_series "));
        assert!(!text.ends_with(" 0\n"));
        assert_eq!(text.matches("+Inf").count(), text.matches("_seconds_count{").count());
    }
}

#[test]
fn readers_of_the_counters_take_turns() {
    let rig = busy();
    let mut scrape = pin!(rig.manager.http(b"GET /metrics HTTP/1.1\r\n\r\n"));
    let mut stats = pin!(rig.send(json!("stats")));
    assert!(poll(scrape.as_mut(), 10).is_none() && poll(stats.as_mut(), 1000).is_none());
    run(scrape);
    assert!(matches!(run(stats), Response::Stats(_)));
}
