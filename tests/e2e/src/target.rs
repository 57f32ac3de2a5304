//! The image, on a machine with blank drives.

use std::env;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use gimbal_initiator::{Controller, Namespace, Options, Subsystem, discover};
use gimbal_qemu::{DriveFile, Initrd, Machine, Network, Symbols, ports};
use gimbal_wire::tcp::DISCOVERY_PORT;
use tempfile::TempDir;

use crate::{PATIENCE, Running};

/// Names an image to use in place of one built from the checkout.
pub(crate) const IMAGE_VARIABLE: &str = "GIMBAL_IMAGE";

/// The image under test, with no configuration built in.
pub fn image() -> &'static Path {
    static IMAGE: LazyLock<PathBuf> = LazyLock::new(|| match env::var_os(IMAGE_VARIABLE) {
        Some(path) => path.into(),
        None => {
            let folder = env::current_exe().unwrap().with_extension("image");
            xtask::image::build(&folder, None).unwrap()
        }
    });
    &IMAGE
}

/// Connects to the first namespace of every drive that discovery at `address` offers to a host.
pub fn connect_all(address: Ipv4Addr, host: &str) -> Vec<(Controller, Namespace)> {
    let options = Options { timeout: PATIENCE, ..Options::new(host.parse().unwrap()) };
    let connect = |drive: Subsystem| {
        let mut controller = Controller::connect(drive.address, &drive.nqn, &options).unwrap();
        let namespace = controller.namespaces().unwrap()[0];
        (controller, namespace)
    };
    discover((address, DISCOVERY_PORT).into(), &options).unwrap().into_iter().map(connect).collect()
}

/// A target that can be booted many times. Its drives last as long as it does.
#[derive(Debug)]
pub struct Target {
    /// The machine of the next boot. At first it has one core and its ports are on 127.0.0.1.
    pub machine: Machine,
    /// The files behind its drives.
    pub files: Vec<DriveFile>,
    _folder: TempDir,
}

impl Target {
    /// The size of each drive.
    pub const DRIVE_BYTES: u64 = 256 << 20;

    /// A target that gets `config` as its initrd.
    pub fn new(config: &str, drives: u16) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let open = |index| DriveFile::open(folder.path(), index, Self::DRIVE_BYTES).unwrap();
        let files: Vec<_> = (0..drives).map(open).collect();
        let machine = Machine {
            initrd: Some(Initrd::Bytes(config.into())),
            drives: files.iter().map(DriveFile::drive).collect(),
            network: Network::User { forward: ports(drives) },
            ..Machine::new(image())
        };
        Self { machine, files, _folder: folder }
    }

    /// Powers on.
    pub fn boot(&self) -> Running {
        Running::start("target", &self.machine, Symbols::beside(&self.machine.kernel).unwrap())
    }

    /// Powers on, and waits until the target says that it serves.
    #[track_caller]
    pub fn serve(&self) -> Running {
        let mut running = self.boot();
        running.console.until("gimbal: ready on ");
        running
    }
}
