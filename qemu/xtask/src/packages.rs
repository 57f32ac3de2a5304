//! Debian packages that the commands need, installed only with the user's consent.

use std::env;
use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};

use crate::command::{Run, find, is_root, tool};

/// A Debian package, known to be installed by a program that it provides.
#[derive(Clone, Copy, Debug)]
pub struct Package {
    /// The name to give to apt.
    pub name: &'static str,
    /// A program in it, or the absolute path of one of its files.
    pub program: &'static str,
}

/// The emulator.
pub const QEMU: Package = Package { name: "qemu-system-arm", program: "qemu-system-aarch64" };

/// Makes a file system for a test to find.
pub const MKE2FS: Package = Package { name: "e2fsprogs", program: "mke2fs" };

/// Stock RocksDB, and what mounts the file system that it runs on.
pub const ROCKSDB: [Package; 2] = [
    Package { name: "fuse3", program: "fusermount3" },
    Package { name: "rocksdb-tools", program: "db_bench" },
];

/// What a private network of taps is made with, and made to lose packets.
pub const NETWORK: [Package; 3] = [
    Package { name: "iproute2", program: "ip" },
    Package { name: "nftables", program: "nft" },
    Package { name: "util-linux", program: "unshare" },
];

/// Installs those of `packages` that are missing.
///
/// Consent is `yes`, `CI=true` in the environment, or an answer at the terminal. Without it the
/// error gives the command to run.
pub fn ensure(packages: &[Package], yes: bool) -> Result<()> {
    let missing = packages.iter().filter(|package| find(package.program).is_none());
    let missing: Vec<_> = missing.map(|package| package.name).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.join(" ");
    let agreed = yes || env::var_os("CI").is_some_and(|ci| ci == "true") || ask(&names)?;
    ensure!(
        agreed,
        "missing Debian packages: {names}\n\
         Run `sudo apt-get install {names}`, or pass --yes to have that done."
    );
    apt_get(&["update"])?;
    apt_get(&[&["install", "--yes", "--no-install-recommends"], &missing[..]].concat())
}

fn ask(names: &str) -> Result<bool> {
    if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
        return Ok(false);
    }
    eprint!("Install these Debian packages: {names}? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

fn apt_get(args: &[&str]) -> Result<()> {
    // Both `env` and `sudo` take variables ahead of the command.
    let mut command = tool(if is_root()? { "env" } else { "sudo" });
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet"]).args(args).run()
}
