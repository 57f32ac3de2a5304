//! Making volumes as an operator does, with `gimbalctl`.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Result, ensure};
use clap::Parser;
use gimbal_initiator::{Nqn, Secret};
use gimbalctl::{Cli, Exit};

const ADMIN: &str = "nqn.2027-01.gimbal:bench-admin";

/// It guards nothing: the target has null drives, and no one else can reach it.
fn secret() -> String {
    Secret::generate([1; 32]).expose()
}

/// What the image's configuration needs for [`create`].
pub fn admin_table() -> String {
    format!("[admin]\nhosts = [\"{ADMIN}\"]\nsecret = \"{}\"\n", secret())
}

/// Labels each drive, and gives `host` a volume on it.
pub fn create(target: Ipv4Addr, drives: u8, host: &Nqn, folder: &Path) -> Result<()> {
    let secret_file = folder.join("secret");
    fs::write(&secret_file, secret())?;
    let gimbalctl = |command: String| {
        let words =
            format!("gimbalctl {command} --target {target} --hostnqn {ADMIN} --secret-file");
        let words = words.split(' ').map(AsRef::as_ref).chain([secret_file.as_os_str()]);
        let output = Cli::try_parse_from(words)?.run();
        ensure!(output.exit == Exit::SUCCESS, "gimbalctl {command} failed: {}", output.json);
        Ok(())
    };
    (0..drives).try_for_each(|drive| gimbalctl(format!("drive init {drive}")))?;
    gimbalctl(format!("tenant add bench --host {host} --no-auth"))?;
    (0..drives).try_for_each(|drive| {
        gimbalctl(format!("volume create v{drive} --size 256MiB --tenant bench --drive {drive}"))
    })
}
