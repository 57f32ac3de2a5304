//! Drives that persist in a folder: `driveN.img` holds the data and `driveN.serial` the identity.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::{Backing, Drive};

/// The length of NVMe's serial number field.
const MAX_SERIAL_BYTES: usize = 20;

/// A drive's file, reserved for this process until it is dropped.
#[derive(Debug)]
pub struct DriveFile {
    /// The file of data.
    pub path: PathBuf,
    /// The capacity.
    pub bytes: u64,
    serial: String,
    _lock: File,
}

impl DriveFile {
    /// Opens drive `index` of `folder`. If it is new, it is a sparse file of `bytes`; otherwise it
    /// keeps its size.
    pub fn open(folder: &Path, index: u16, bytes: u64) -> Result<Self> {
        let path = folder.join(format!("drive{index}.img"));
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600);
        let file = fs::create_dir_all(folder).and_then(|()| options.open(&path));
        let file = file.with_context(|| format!("cannot open {path:?}"))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("{path:?} is in use by another launcher; stop it, or choose another --dir")
            }
            locked => locked.with_context(|| format!("cannot lock {path:?}"))?,
        }

        let metadata = file.metadata()?;
        ensure!(metadata.is_file(), "{path:?} is not a regular file");
        let new = metadata.len() == 0;
        let serial_path = path.with_extension("serial");
        let serial = serial(&serial_path, new).with_context(|| format!("in {serial_path:?}"))?;
        if new {
            file.set_len(bytes).with_context(|| format!("cannot grow {path:?}"))?;
        }
        Ok(Self { bytes: file.metadata()?.len(), path, serial, _lock: file })
    }

    /// The drive to plug into a machine.
    pub fn drive(&self) -> Drive {
        Drive::new(Backing::File(self.path.clone()), &self.serial)
    }
}

/// Hosts take drives with one serial for paths to the same data, so every new drive gets a random
/// one, even where it replaces a deleted file.
fn serial(path: &Path, new: bool) -> Result<String> {
    let text = match fs::read_to_string(path) {
        Ok(text) if !new => text,
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
        _ => {
            let mut random = [0; 8];
            getrandom(&mut random, GetRandomFlags::empty())?;
            let text = format!("{:016X}\n", u64::from_ne_bytes(random));
            fs::write(path, &text)?;
            text
        }
    };
    let serial = text.trim();
    ensure!(
        (1..=MAX_SERIAL_BYTES).contains(&serial.len())
            && serial.bytes().all(|byte| byte.is_ascii_graphic()),
        "a serial number is 1 to {MAX_SERIAL_BYTES} ASCII characters with no spaces"
    );
    Ok(serial.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_and_serial_last_as_long_as_the_data() {
        let folder = tempfile::tempdir().unwrap();
        let open = |index, bytes| {
            let DriveFile { serial, bytes, .. } =
                DriveFile::open(folder.path(), index, bytes).unwrap();
            (serial, bytes)
        };
        let first = open(0, 8192);
        assert_eq!(first.1, 8192);
        assert_eq!(open(0, 4096), first);
        assert_ne!(open(1, 8192), first);
        fs::remove_file(folder.path().join("drive0.img")).unwrap();
        assert_ne!(open(0, 8192), first);
    }

    #[test]
    fn a_file_has_one_user() {
        let folder = tempfile::tempdir().unwrap();
        let _first = DriveFile::open(folder.path(), 0, 4096).unwrap();
        let error = DriveFile::open(folder.path(), 0, 4096).unwrap_err();
        assert!(error.to_string().contains("in use by another launcher"), "{error}");
    }

    #[test]
    fn a_damaged_serial_is_reported_and_kept() {
        let folder = tempfile::tempdir().unwrap();
        let serial = folder.path().join("drive0.serial");
        fs::write(folder.path().join("drive0.img"), [1; 512]).unwrap();
        fs::write(&serial, "two words").unwrap();
        let error = DriveFile::open(folder.path(), 0, 4096).unwrap_err();
        assert!(format!("{error:#}").contains("no spaces"), "{error:#}");
        assert_eq!(fs::read_to_string(serial).unwrap(), "two words");
    }
}
