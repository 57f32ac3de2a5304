//! Boots the Gimbal image, or any other arm64 kernel, on QEMU's `virt` machine.
//!
//! Describe a [`Machine`], [`start`](Machine::start) it, and read its [`Console`].

mod console;
mod drive_file;
mod flash;
mod machine;
mod process;
mod serial;

use gimbal_wire::tcp::{DISCOVERY_PORT, FIRST_IO_PORT};

pub use console::{Console, Line, Symbols};
pub use drive_file::DriveFile;
pub use flash::Flash;
pub use machine::{Backing, Drive, Initrd, Machine, Network};
pub use process::{Qemu, die_with_parent};
pub use serial::open_serial;

/// Every port that a target with this many drives listens on.
pub fn ports(drives: u16) -> Vec<u16> {
    [DISCOVERY_PORT].into_iter().chain(FIRST_IO_PORT..FIRST_IO_PORT + drives).collect()
}
