//! Debian's `promtool`, which checks the metrics page. It is only unpacked, into the user's cache
//! folder, so it needs no privileges and starts no service.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::guest::{cache_folder, unpack};

/// Returns the program, first downloading it if the cache does not hold it.
pub fn ensure() -> Result<PathBuf> {
    let cache = cache_folder()?;
    let program = cache.join("promtool");
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {cache:?}"))?;
    let lock = File::open(&cache)?;
    lock.lock()?;
    if !program.exists() {
        let work = tempfile::tempdir_in(&cache)?;
        unpack(&["--include=promtool"], work.path()).context("cannot get promtool")?;
        fs::rename(work.path().join("usr/bin/promtool"), &program)?;
    }
    Ok(program)
}
