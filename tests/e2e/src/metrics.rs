//! Reading a target's metrics.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{IpAddr, TcpStream};

use crate::PATIENCE;

const PORT: u16 = 9100;

/// The table of a boot file that makes [`scrape`] work.
pub fn metrics_table() -> String {
    format!("[metrics]\nport = {PORT}\n")
}

/// The page of metrics.
pub fn scrape(target: impl Into<IpAddr>) -> String {
    let mut stream = TcpStream::connect((target.into(), PORT)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
        .write_all(b"GET /metrics HTTP/1.1\r\nHost: gimbal\r\nConnection: close\r\n\r\n")
        .unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    assert!(head.starts_with("HTTP/1.1 200"), "{head}");
    body.into()
}

/// The whole parts of a family's values on a page, by their labels.
#[track_caller]
pub fn family(page: &str, name: &str) -> BTreeMap<String, i64> {
    let sample = |line: &str| {
        let (labels, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
        let whole = value.split('.').next()?.parse().ok()?;
        (labels.is_empty() || labels.starts_with('{')).then(|| (labels.into(), whole))
    };
    let samples: BTreeMap<_, _> = page.lines().filter_map(sample).collect();
    assert!(!samples.is_empty(), "there is no {name} in:\n{page}");
    samples
}
