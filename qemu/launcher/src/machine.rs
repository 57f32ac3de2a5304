//! An emulated machine, and the QEMU command line that makes it.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::Qemu;

/// A `virt` machine with Cortex-A72 cores, NVMe drives and one virtio NIC.
#[derive(Clone, Debug)]
pub struct Machine {
    /// An arm64 `Image`.
    pub kernel: PathBuf,
    /// Whether QEMU is given the kernel and its command line. If not, firmware must find them.
    pub offer_kernel: bool,
    /// Gimbal's configuration, or Linux's root file system.
    pub initrd: Option<Initrd>,
    /// The kernel command line.
    pub command_line: String,
    /// The number of cores.
    pub cores: u8,
    /// The size of RAM, in MiB.
    pub memory_mib: u64,
    /// Whether the kernel is entered at EL2, not EL1.
    pub el2: bool,
    /// Whether a restart boots the kernel again. If not, it ends QEMU.
    pub restarts: bool,
    /// The drives, in the order of their slots.
    pub drives: Vec<Drive>,
    /// What the NIC is plugged into.
    pub network: Network,
    /// Further arguments, given to QEMU as they are.
    pub extra_args: Vec<OsString>,
}

/// What the loader offers as initrd.
#[derive(Clone, Debug)]
pub enum Initrd {
    /// A file.
    File(PathBuf),
    /// These bytes. They are never in a file with a name, as they may hold secrets.
    Bytes(Vec<u8>),
}

/// An NVMe controller with one namespace.
#[derive(Clone, Debug)]
pub struct Drive {
    /// Where the data is.
    pub backing: Backing,
    /// The serial number, of at most 20 characters. Gimbal derives identifiers from it.
    pub serial: String,
    /// The logical block size, in bytes.
    pub block_size: u32,
    /// The largest transfer is `4096 << mdts` bytes.
    pub mdts: u8,
    /// A cap on operations a second.
    pub iops_limit: Option<u64>,
    /// The offset of 512 bytes that give media errors. Only a file can have them.
    pub bad_sector: Option<u64>,
    /// Whether the drive sits behind a root port and a PCIe switch, not on the root bus.
    pub behind_switch: bool,
}

/// Where a drive's data is.
#[derive(Clone, Debug)]
pub enum Backing {
    /// A raw file. Deallocating blocks punches holes in it.
    File(PathBuf),
    /// Behind the Unix socket of an NBD server, such as a [`Flash`](crate::Flash) drive.
    Nbd(PathBuf),
    /// Nowhere: the drive reads as zeros. For measuring.
    Null {
        /// The capacity.
        bytes: u64,
    },
}

/// What a NIC is plugged into.
#[derive(Clone, Debug)]
pub enum Network {
    /// QEMU's own network. It needs no privileges, serves DHCP and has no offloads.
    /// The machine can start no connection through it.
    User {
        /// TCP ports of 127.0.0.1 that lead to the same port of [`Network::USER_ADDRESS`].
        forward: Vec<u16>,
    },
    /// QEMU's own network, for a client: its address 10.0.2.2 is this machine's loopback.
    Outbound,
    /// A tap device, with checksum and segmentation offloads.
    Tap {
        /// The device's name.
        name: String,
        /// Queue pairs. More than one needs a `multi_queue` tap, and turns on RSS.
        queues: u8,
        /// The NIC's address, which must be unique on the tap's network.
        mac: [u8; 6],
    },
}

impl Network {
    /// The machine's address on the user network, in a /24.
    pub const USER_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 15);

    fn add_to(&self, qemu: &mut Command) {
        let mut nic = String::from("virtio-net-pci,netdev=net,romfile=");
        let netdev = match self {
            Self::User { forward } => {
                let address = Self::USER_ADDRESS;
                let rule = |port| format!(",hostfwd=tcp:127.0.0.1:{port}-{address}:{port}");
                let rules: String = forward.iter().map(rule).collect();
                format!("user,id=net,restrict=on{rules}").into()
            }
            Self::Outbound => "user,id=net".into(),
            Self::Tap { name, queues, mac } => {
                nic += &format!(",mac={}", mac.map(|byte| format!("{byte:02x}")).join(":"));
                if *queues > 1 {
                    nic += ",mq=on,rss=on";
                }
                let options = format!("tap,id=net,script=no,downscript=no,queues={queues}");
                with_text(options, "ifname", name)
            }
        };
        qemu.arg("-netdev").arg(netdev).args(["-device", &nic]);
    }
}

impl Drive {
    /// A drive on the root bus, with 512-byte blocks and transfers of up to 512 KiB.
    pub fn new(backing: Backing, serial: impl Into<String>) -> Self {
        let serial = serial.into();
        Self {
            backing,
            serial,
            block_size: 512,
            mdts: 7,
            iops_limit: None,
            bad_sector: None,
            behind_switch: false,
        }
    }

    fn add_to(&self, qemu: &mut Command, index: usize) {
        let mut drive = format!("if=none,id=drive{index},discard=unmap");
        if let Some(limit) = self.iops_limit {
            drive += &format!(",throttling.iops-total={limit}");
        }
        qemu.arg("-drive").arg(match &self.backing {
            // Naming both drivers stops QEMU from guessing: a protocol from a colon in the path,
            // or a format from bytes that a tenant wrote.
            Backing::File(path) if let Some(offset) = self.bad_sector => {
                drive += ",driver=raw,file.driver=blkdebug,file.image.driver=file";
                for (index, event) in ["read_aio", "write_aio"].into_iter().enumerate() {
                    let rule = format!("file.inject-error.{index}");
                    drive += &format!(",{rule}.event={event},{rule}.sector={}", offset / 512);
                }
                with_text(drive, "file.image.filename", path)
            }
            Backing::File(path) => {
                with_text(drive + ",driver=raw,file.driver=file", "file.filename", path)
            }
            Backing::Nbd(socket) => {
                with_text(drive + ",driver=nbd,server.type=unix", "server.path", socket)
            }
            Backing::Null { bytes } => {
                format!("{drive},driver=null-co,read-zeroes=on,size={bytes}").into()
            }
        });

        let Self { block_size, mdts, .. } = self;
        let mut nvme = format!(
            "nvme,drive=drive{index},mdts={mdts},\
             logical_block_size={block_size},physical_block_size={block_size}"
        );
        if self.behind_switch {
            let port = format!("xio3130-downstream,id=port{index},bus=up,chassis=2,slot={index}");
            qemu.args(["-device", &port]);
            nvme += &format!(",bus=port{index}");
        } else {
            nvme += ",bus=pcie.0";
        }
        qemu.arg("-device").arg(with_text(nvme, "serial", &self.serial));
    }
}

impl Machine {
    /// One core and 1 GiB, with no drive, no initrd and no way in from the network.
    pub fn new(kernel: impl Into<PathBuf>) -> Self {
        Self {
            kernel: kernel.into(),
            offer_kernel: true,
            initrd: None,
            command_line: String::new(),
            cores: 1,
            memory_mib: 1024,
            el2: false,
            restarts: false,
            drives: Vec::new(),
            network: Network::User { forward: Vec::new() },
            extra_args: Vec::new(),
        }
    }

    /// Starts QEMU. It ends when the result is dropped, or when the calling thread ends.
    pub fn start(&self) -> Result<Qemu> {
        let mut qemu = self.command();
        let mut unnamed = None;
        match &self.initrd {
            None => {}
            Some(Initrd::File(path)) => _ = qemu.arg("-initrd").arg(path),
            Some(Initrd::Bytes(bytes)) => {
                let file = unnamed.insert(tempfile::tempfile()?);
                file.write_all(bytes)?;
                let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
                qemu.args(["-initrd", &path]);
            }
        }
        Qemu::spawn(qemu, unnamed)
            .context("cannot run qemu-system-aarch64, from the Debian package qemu-system-arm")
    }

    fn command(&self) -> Command {
        let el2 = if self.el2 { "on" } else { "off" };
        let mut qemu = Command::new("qemu-system-aarch64");
        qemu.args(["-nodefaults", "-display", "none", "-serial", "stdio"])
            .args(["-machine", &format!("virt,gic-version=3,virtualization={el2}")])
            .args(["-cpu", "cortex-a72", "-smp", &self.cores.to_string()])
            .args(["-m", &format!("{}M", self.memory_mib)]);
        if !self.restarts {
            qemu.arg("-no-reboot");
        }
        if self.offer_kernel {
            qemu.args(["-append", &self.command_line, "-kernel"]).arg(&self.kernel);
        }
        self.network.add_to(&mut qemu);
        let first_switched = self.drives.iter().position(|drive| drive.behind_switch);
        for (index, drive) in self.drives.iter().enumerate() {
            if first_switched == Some(index) {
                qemu.args(["-device", "pcie-root-port,id=root,bus=pcie.0,chassis=1"]);
                qemu.args(["-device", "x3130-upstream,id=up,bus=root"]);
            }
            drive.add_to(&mut qemu, index);
        }
        qemu.args(&self.extra_args);
        qemu
    }
}

/// Appends `key=text` to a list of options. Doubling its commas keeps the text a single value.
fn with_text(options: String, key: &str, text: impl AsRef<OsStr>) -> OsString {
    let pieces: Vec<_> = text.as_ref().as_bytes().split(|&byte| byte == b',').collect();
    OsString::from_vec([format!("{options},{key}=").into_bytes(), pieces.join(&b",,"[..])].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arguments(machine: &Machine) -> Vec<String> {
        machine.command().get_args().map(|arg| arg.display().to_string()).collect()
    }

    #[test]
    fn text_cannot_add_options() {
        let mut machine = Machine::new("Image");
        machine.drives = vec![Drive::new(Backing::File("a b,readonly=on".into()), "x,mdts=1")];
        machine.network = Network::Tap { name: "t,script=x".into(), queues: 1, mac: [2; 6] };
        let arguments = arguments(&machine);
        for end in ["filename=a b,,readonly=on", "serial=x,,mdts=1", "ifname=t,,script=x"] {
            assert!(arguments.iter().any(|arg| arg.ends_with(end)), "{end}: {arguments:?}");
        }
    }

    #[test]
    fn the_user_network_is_closed_but_for_loopback() {
        let mut machine = Machine::new("Image");
        machine.network = Network::User { forward: vec![8009] };
        let netdev = "user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:8009-10.0.2.15:8009";
        assert!(arguments(&machine).contains(&netdev.into()));
    }
}
