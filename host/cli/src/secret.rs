//! Reading secrets. They are never arguments, which every user of a machine can see.

use std::env;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use gimbal_initiator::{Keys, Secret};

use crate::Refusal;

const MAX_FILE_BYTES: u64 = 4096;

/// The keys in a file.
pub fn from_file(path: &Path) -> Result<Keys> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES).read_to_string(&mut text))
        .map_err(|cause| unusable(path.display(), cause))?;
    parse(&text, path.display())
}

/// The keys in an environment variable.
pub fn from_variable(name: &str) -> Result<Keys> {
    let text = env::var_os(name).ok_or_else(|| unusable(name, "the variable is not set"))?;
    parse(&text.to_string_lossy(), name)
}

/// The host's secret and, for mutual authentication, the target's after it.
fn parse(text: &str, source: impl Display) -> Result<Keys> {
    // Some editors start a file with a byte order mark.
    let words = text.trim_start_matches('\u{feff}').split_whitespace();
    let secrets: Result<Vec<Secret>, _> = words.map(str::parse).collect();
    match &secrets.map_err(|cause| unusable(&source, cause))?[..] {
        [host] => Ok(Keys { host: host.clone(), controller: None }),
        [host, target] => Ok(Keys { host: host.clone(), controller: Some(target.clone()) }),
        _ => Err(unusable(source, "expected one secret, or the host's and then the target's")),
    }
}

fn unusable(source: impl Display, cause: impl Display) -> anyhow::Error {
    Refusal::Denied(format!("{source}: {cause}")).into()
}
