//! A directory to mount on, and what an earlier `gimbalfs` may have left there.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use gimbal_cli::text::say;
use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};

/// The file system's type is `fuse.` and this.
pub const SUBTYPE: &str = "gimbalfs";

pub struct MountPoint {
    pub path: PathBuf,
    /// Whether the topmost mount on it is one of ours.
    is_ours: bool,
}

impl MountPoint {
    pub fn find(dir: &Path) -> Result<Self> {
        // A mount whose daemon has gone cannot be looked at, but its parent can.
        let dir = path::absolute(dir)?;
        let path =
            fs::canonicalize(&dir).or_else(|error| match (dir.parent(), dir.file_name()) {
                (Some(parent), Some(name)) => Ok(fs::canonicalize(parent)?.join(name)),
                _ => Err(error),
            })?;
        let table = fs::read("/proc/self/mounts").context("/proc/self/mounts")?;
        let is_ours = top_type(&table, &path).and_then(|kind| kind.strip_prefix(b"fuse."))
            == Some(SUBTYPE.as_bytes());
        Ok(Self { path, is_ours })
    }

    /// Whether a running `gimbalfs` has it. The kernel keeps attributes, but never answers `statfs`.
    pub fn is_served(&self) -> bool {
        let is_dead = |error| matches!(error, Errno::NOTCONN | Errno::CONNABORTED);
        self.is_ours && !rustix::fs::statfs(&self.path).is_err_and(is_dead)
    }

    pub fn check(&self) -> Result<()> {
        ensure!(!self.is_served(), "another gimbalfs is serving this directory");
        ensure!(self.is_ours || fs::metadata(&self.path)?.is_dir(), "it is not a directory");
        Ok(())
    }

    /// Removes the mount of a `gimbalfs` that was killed. Until then it keeps programs from writing
    /// into the directory beneath, so this is left to the last moment.
    pub fn clear(&self) -> Result<()> {
        let now = Self::find(&self.path)?;
        now.check()?;
        if !now.is_ours {
            return Ok(());
        }
        say("removing the mount that a killed gimbalfs left");
        if unmount(&self.path, UnmountFlags::DETACH).is_err() {
            let status = Command::new("fusermount3").args(["-uz", "--"]).arg(&self.path).status();
            ensure!(status.context("fusermount3")?.success(), "cannot remove the old mount");
        }
        Ok(())
    }
}

/// The type of the last mount on `path` in a table like `/proc/self/mounts`.
fn top_type<'a>(table: &'a [u8], path: &Path) -> Option<&'a [u8]> {
    let escape = |&byte: &u8| match byte {
        b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![byte],
    };
    let escaped: Vec<u8> = path.as_os_str().as_bytes().iter().flat_map(escape).collect();
    table.rsplit(|&byte| byte == b'\n').find_map(|line| {
        let mut fields = line.split(|&byte| byte == b' ');
        (fields.nth(1)? == escaped).then(|| fields.next())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_topmost_mount_counts() {
        let table = b"a /mnt/my\\040db ext4 rw 0 0\nb /mnt/my\\040db fuse.gimbalfs rw 0 0\n";
        assert_eq!(top_type(table, "/mnt/my db".as_ref()), Some(&b"fuse.gimbalfs"[..]));
        assert_eq!(top_type(table, "/mnt/my".as_ref()), None);
    }
}
