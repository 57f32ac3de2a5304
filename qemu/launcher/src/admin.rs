//! The admin of the default configuration, whose secret is kept beside the drives.

use std::fs;
use std::io::Write;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};
use gimbal_auth::Secret;
use rustix::rand::{GetRandomFlags, getrandom};
use tempfile::NamedTempFile;

const HOST: &str = "nqn.2027-01.gimbal:gimbalctl";

pub struct Admin {
    path: PathBuf,
    secret: Secret,
}

impl Admin {
    /// Reads the secret in `folder`, first making one if there is none.
    pub fn open(folder: &Path) -> Result<Self> {
        let path = path::absolute(folder.join("admin.secret"))?;
        let read = || -> Result<Secret> {
            if !path.try_exists()? {
                let mut random = [0; 32];
                getrandom(&mut random, GetRandomFlags::empty())?;
                // Such a file has mode 0600 from the start, and gets its name only when whole.
                let mut file = NamedTempFile::new_in(folder)?;
                writeln!(file, "{}", Secret::generate(random).expose())?;
                file.persist_noclobber(&path)?;
            }
            Ok(fs::read_to_string(&path)?.trim().parse()?)
        };
        let secret = read().with_context(|| format!("in {path:?} (delete it for a new secret)"))?;
        Ok(Self { path, secret })
    }

    /// The table for the configuration.
    pub fn table(&self) -> String {
        format!("[admin]\nhosts = [\"{HOST}\"]\nsecret = \"{}\"\n", self.secret.expose())
    }

    /// The options that make `gimbalctl` this admin, quoted for a shell.
    pub fn options(&self) -> Result<String> {
        Ok(shlex::try_join(["--hostnqn", HOST, "--secret-file", &self.path.to_string_lossy()])?)
    }
}
