//! The file that holds an export's data.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, fallocate};

use super::wire::{Action, Failure, MAX_PAYLOAD, Request};
use crate::Op;

/// A file whose size does not change.
pub struct Store {
    file: File,
    pub bytes: u64,
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::StorageFull { Self::NoSpace } else { Self::Io }
    }
}

impl Store {
    pub fn new(file: File) -> io::Result<Self> {
        Ok(Self { bytes: file.metadata()?.len(), file })
    }

    /// Carries out a request. Returns what it asks of the model, and any data read.
    pub fn execute(&self, request: &Request) -> Result<(Op, Vec<u8>), Failure> {
        let (mut file, offset, bytes) = (&self.file, request.offset, u64::from(request.bytes));
        let inside = offset.saturating_add(bytes) <= self.bytes;
        let mut read = Vec::new();
        let op = match &request.action {
            Action::Write(_) | Action::WriteZeroes { .. } if !inside => {
                return Err(Failure::NoSpace);
            }
            Action::Read if inside && request.bytes <= MAX_PAYLOAD => {
                read.resize(request.bytes as usize, 0);
                file.read_exact_at(&mut read, offset).map(|()| Op::Read)?
            }
            Action::Write(data) => file.write_all_at(data, offset).map(|()| Op::Write)?,
            Action::Flush => Op::Flush,
            Action::WriteZeroes { may_punch: false } => {
                file.seek(SeekFrom::Start(offset))?;
                io::copy(&mut io::repeat(0).take(bytes), &mut file).map(|_| Op::Trim)?
            }
            Action::Trim | Action::WriteZeroes { .. } if inside => {
                let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                fallocate(file, punch, offset, bytes).map(|()| Op::Trim).map_err(io::Error::from)?
            }
            _ => return Err(Failure::Invalid),
        };
        if op == Op::Flush || request.force_unit_access {
            file.sync_data()?;
        }
        Ok((op, read))
    }
}
