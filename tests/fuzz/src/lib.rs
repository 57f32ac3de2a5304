//! What the fuzzers run: see `docs/fuzzing.md`. Each harness takes any bytes, and panics if the
//! code under it does or breaks a promise.

extern crate alloc;

pub mod auth;
pub mod commands;
pub mod config;
mod engine;
pub mod frames;
pub mod http;
pub mod label;
pub mod management;
mod manager;
pub mod pdus;
mod script;

// The rig of the network tests, whose parts look for each other at the root.
#[path = "../../../kernel/core/tests/network/devices.rs"]
mod devices;
mod fake;
#[path = "../../../kernel/core/tests/network/host.rs"]
#[expect(dead_code, reason = "the network tests use the rest")]
mod host;
#[path = "../../../kernel/core/tests/network/world.rs"]
#[expect(dead_code, reason = "the network tests use the rest")]
mod world;

/// One fuzz target.
pub struct Harness {
    /// The name of its module, and of its target in `fuzz/`.
    pub name: &'static str,
    /// Runs one input.
    pub run: fn(&[u8]),
    /// Inputs that already reach deep.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Pieces for the fuzzer to insert, between spaces.
    words: &'static str,
}

impl Harness {
    /// The entries of its dictionary.
    pub fn words(&self) -> impl Iterator<Item = &'static [u8]> {
        self.words.split_whitespace().map(str::as_bytes).chain([&script::SEPARATOR[..]])
    }
}

macro_rules! harnesses {
    ($($name:ident: $words:expr,)*) => {
        /// Every fuzz target.
        pub const ALL: &[Harness] = &[$(
            Harness { name: stringify!($name), run: $name::run, seeds: $name::seeds, words: $words },
        )*];
    };
}

const NAMES: &str = "nqn. nqn.2027-01.test: nqn.2014-08.org.nvmexpress.discovery locked ops";

harnesses! {
    pdus: NAMES,
    commands: NAMES,
    auth: "DHHC-1: 00: 01: 02: 03: ==:",
    management: r#""name": "hosts": "host": "tenant": "bytes": "drive": "force": "no_auth":
        "discard_unusable_label": "mutual": "policy": "weight": "class": "max_iops": "since":
        "max_bytes_per_sec": "latency" "ordinary" "a" "b" "gold" "v" "w" "nqn.a" "nqn.gold" true
        null [] {} ,"drive":1 1048576 18446744073709551615 \u001b \u0085 \u202e DHHC-1:"#,
    frames: "",
    label: "GIMBAL-LABEL DHHC-1:00: nqn. nqn.gold gold",
    http: "GET HEAD POST /metrics ? HTTP/1.1 HTTP/1.0 Host: Content-Length:",
    config: r#"[[tenant]] [admin] [network] [paper] allow_any_host= "dhcp" "off" true KiB MB/s
        18446744073709551615 0x """ ''' \u001b \u0085 {} [] 255.255.255.255 /0 /32 DHHC-1:"#,
}
