//! A network namespace for each run, where fixed ports cannot collide and no frame gets out.
//!
//! An unprivileged process gets one only along with a user namespace, and only while it has a
//! single thread. So the program starts itself again under `unshare`.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Write};
use std::net::Ipv4Addr;
use std::process::Command;
use std::{env, fs, thread};

use gimbal_qemu::{Network, die_with_parent};
use xtask::command::{Run, is_root, tool};

use crate::target::{IMAGE_VARIABLE, image};

/// Set for the inner process, to the identity of the namespace that it has left.
const OUTER_VARIABLE: &str = "GIMBAL_OUTER_NAMESPACE";
const MEASURED: &str = "measured: ";

/// Runs the calling test in a network namespace of its own. It must be the test's only statement.
pub fn isolated(test: impl FnOnce(&Lan)) {
    if let Some(lan) = Lan::create() {
        return test(&lan);
    }
    let name = thread::current().name().expect("libtest names a test's thread").to_owned();
    let (output, writer) = io::pipe().unwrap();
    let mut child = in_namespace()
        .args(["--exact", &name, "--nocapture", "--quiet"])
        .stdout(writer.try_clone().unwrap())
        .stderr(writer)
        .spawn()
        .expect("unshare runs");
    let mut passed = false;
    for line in BufReader::new(output).lines().map(Result::unwrap) {
        if let Some(summary) = line.strip_prefix("test result: ") {
            passed = summary.starts_with("ok. 1 passed");
        } else if line.starts_with(MEASURED) {
            #[expect(clippy::explicit_write, reason = "libtest would capture `eprintln!`")]
            writeln!(io::stderr(), "{line}").unwrap();
        } else {
            println!("{line}");
        }
    }
    assert!(child.wait().unwrap().success() && passed, "the test failed in its namespace");
}

/// Shows a figure from an [`isolated`] test even if it passes.
pub fn measured(figure: &str) {
    println!("{MEASURED}{figure}");
}

/// A command that runs this program again in a new namespace, where [`Lan::create`] succeeds.
///
/// It first builds the image and the guest, which may need the network that is left behind.
pub fn in_namespace() -> Command {
    xtask::guest::ensure().unwrap();
    let mut unshare = tool("unshare");
    if !is_root().unwrap() {
        unshare.arg("--map-root-user");
    }
    // Mounts are private too, so those of a run that is killed vanish with it.
    unshare.args(["--net", "--mount", "--"]).arg(env::current_exe().unwrap());
    unshare.env(IMAGE_VARIABLE, image()).env(OUTER_VARIABLE, namespace());
    die_with_parent(&mut unshare);
    unshare
}

fn namespace() -> std::path::PathBuf {
    fs::read_link("/proc/self/ns/net").unwrap()
}

/// A bridge on 192.0.2.0/24, on which this process is 192.0.2.1.
#[derive(Debug)]
pub struct Lan {
    taps: Cell<u8>,
}

impl Lan {
    /// Brings up loopback and the bridge, but only in a process that [`in_namespace`] started.
    pub fn create() -> Option<Self> {
        env::var_os(OUTER_VARIABLE).filter(|outer| *outer != namespace())?;
        ip("link set lo up");
        ip("link add name lan up type bridge");
        ip("address add 192.0.2.1/24 dev lan");
        Some(Self { taps: Cell::new(0) })
    }

    /// A new port of the bridge. Machines can use it one after another.
    pub fn tap(&self, queues: u8) -> Network {
        let index = self.taps.replace(self.taps.get() + 1);
        let name = format!("tap{index}");
        ip(&format!("tuntap add {name} mode tap {}", if queues > 1 { "multi_queue" } else { "" }));
        ip(&format!("link set {name} master lan up"));
        Network::Tap { name, queues, mac: [0x02, 0, 0, 0, 0, index] }
    }

    /// The address that is kept for the target.
    pub fn target_address(&self) -> Ipv4Addr {
        Ipv4Addr::new(192, 0, 2, 200)
    }

    /// The `[network]` table that gives the target its address.
    pub fn target_config(&self) -> String {
        format!("[network]\naddress = \"{}/24\"\n", self.target_address())
    }

    /// An address for the machine on the newest tap.
    pub(crate) fn newest_address(&self) -> Ipv4Addr {
        Ipv4Addr::new(192, 0, 2, 1 + self.taps.get())
    }
}

pub(crate) fn ip(words: &str) {
    tool("ip").args(words.split_whitespace()).run().unwrap();
}
