//! Drives that keep their data in a file, and answer at the pace of a flash model.

use std::fs::{File, Permissions};
use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
use std::num::NonZeroU32;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::{io, thread};

use anyhow::{Context, Result};
use gimbal_flash::{Condition, Model, nbd};

use crate::Backing;

/// How a drive behaves.
#[derive(Clone, Copy, Debug)]
pub struct Flash {
    /// The kind of drive.
    pub model: Model,
    /// Its state at the start. That decides its speed, never its data.
    pub condition: Condition,
    /// How many times slower than the model it runs, so that emulation is not the limit.
    pub slowdown: NonZeroU32,
}

impl Flash {
    /// Serves a file to one machine, from a thread that ends when the machine does.
    pub fn serve(self, path: &Path) -> Result<Backing> {
        let file = File::options().read(true).write(true).open(path);
        let file = file.with_context(|| format!("cannot open {path:?}"))?;
        // Whoever reaches the socket has the data, so its folder is closed to other users.
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().permissions(private).tempdir()?;
        let socket = folder.path().join("nbd");
        let listener =
            UnixListener::bind(&socket).with_context(|| format!("cannot listen on {socket:?}"))?;
        let path = path.to_owned();
        let serve = move || -> io::Result<()> {
            let (qemu, _) = listener.accept()?;
            drop((listener, folder));
            nbd::serve(&qemu, file, self.model.build(self.condition, 0), self.slowdown)
        };
        thread::spawn(move || match serve() {
            // That is how a machine ends when it is killed.
            Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset) => {}
            Err(error) => eprintln!("gimbal-qemu: the flash drive of {path:?} stopped: {error}"),
            Ok(()) => {}
        });
        Ok(Backing::Nbd(socket))
    }
}
