//! A volume of the virtual view, as a drive of the blobstore.

use std::sync::Arc;

use gimbal_blobstore::{self as store, Done, Drive, DriveError, DriveInfo, DriveState, Op};
use gimbal_initiator::view::{Io, IoError, Priority, Volume};

use crate::trace::Trace;

pub struct Remote {
    volume: Volume,
    trace: Option<Arc<Trace>>,
}

impl Remote {
    pub fn drive(volume: Volume, trace: &Option<Arc<Trace>>) -> Arc<dyn Drive> {
        Arc::new(Self { volume, trace: trace.clone() })
    }
}

impl Drive for Remote {
    fn info(&self) -> DriveInfo {
        // Ports follow slots, so over time two namespaces can be found at one address.
        let name = match self.volume.identifier() {
            Some([a, b, c, d, ..]) => {
                format!("{} ({:08x})", self.volume, u32::from_be_bytes([a, b, c, d]))
            }
            None => self.volume.to_string(),
        };
        let (target, namespace) = (self.volume.target().to_string(), self.volume.namespace());
        let device = self.volume.drive().to_string();
        DriveInfo {
            name,
            target,
            device,
            bytes: namespace.bytes,
            block_bytes: namespace.block_bytes,
        }
    }

    fn state(&self) -> DriveState {
        let load = self.volume.load();
        let (up, connection, credit) = (load.up, load.connection, load.credit);
        DriveState { up, connection, credit, in_flight: load.outstanding }
    }

    fn submit(&self, io: store::Io, done: Done) {
        let line = self.trace.as_ref().map(|trace| trace.begin(&self.volume, &io));
        let mut remote = match io.op {
            Op::Read { offset, buffer } => Io::read(offset, buffer),
            Op::Write { offset, data, durable: true } => Io::write_durably(offset, data),
            Op::Write { offset, data, durable: false } => Io::write(offset, data),
            Op::Flush => Io::flush(),
        };
        if let Some(permit) = io.permit {
            remote = remote.only_while(move || permit.holds());
        }
        let priority = match io.priority {
            store::Priority::High => Priority::High,
            store::Priority::Normal => Priority::Normal,
            store::Priority::Low => Priority::Low,
        };
        self.volume.submit(remote.priority(priority), move |outcome| {
            if let Some(line) = line {
                line.end(outcome.is_ok());
            }
            done(outcome.map_err(|error| match error {
                IoError::Down => DriveError::Down,
                IoError::Withheld => DriveError::Expired,
                IoError::Failed(_) | IoError::Invalid(_) => DriveError::Failed(error.to_string()),
            }));
        });
    }
}
