//! What an operator does on a Linux host, with the checks for each step.

use std::net::Ipv4Addr;

use gimbal_e2e::{Guest, eventually};
use gimbal_wire::tcp::{DISCOVERY_PORT, FIRST_IO_PORT};

/// A guest and the target that it uses.
pub struct Host {
    pub guest: Guest,
    pub target: Ipv4Addr,
    pub drives: u16,
}

/// One of the target's drives, as the host sees it.
#[derive(Debug)]
pub struct Disk {
    /// Such as `nvme1n1`.
    pub name: String,
    /// Such as `nvme1`.
    pub controller: String,
}

impl Host {
    fn fabrics(&mut self, verb: &str, options: &str) -> String {
        let target = self.target;
        self.guest.run(&format!("nvme {verb} -t tcp -a {target} -s {DISCOVERY_PORT} {options}"))
    }

    /// Checks that discovery lists each drive once, at its own port.
    pub fn discover(&mut self, options: &str) {
        let log = self.fabrics("discover", options);
        let entries = log.split("=====Discovery Log Entry");
        let drives: Vec<_> = entries.filter(|entry| entry.contains("nvme subsystem")).collect();
        assert_eq!(drives.len(), usize::from(self.drives));
        for (entry, port) in drives.iter().zip(FIRST_IO_PORT..) {
            assert_eq!(field(entry, "trsvcid"), port.to_string());
            assert_eq!(field(entry, "traddr"), self.target.to_string());
        }
    }

    /// Connects to every drive, and returns them in the order of their ports.
    pub fn connect_all(&mut self, options: &str) -> Vec<Disk> {
        // An emulated guest on a busy machine can itself miss the default keep-alive time. A
        // queue for writes gives each controller two IO queues, even from a single core.
        let always = "--keep-alive-tmo=30 --reconnect-delay=1 --nr-write-queues=1";
        self.fabrics("connect-all", &format!("{always} {options}"));
        (FIRST_IO_PORT..).take(self.drives.into()).map(|port| self.disk_at(port)).collect()
    }

    fn disk_at(&mut self, port: u16) -> Disk {
        let controller = self
            .guest
            .run(&format!("cd /sys/class/nvme; dirname $(grep -l -w trsvcid={port} */address)"));
        // The namespace is scanned after the connect has returned.
        let find = format!(
            "cd $(dirname /sys/class/nvme-subsystem/*/{controller})
            test -b /dev/$(echo nvme*n1)
            echo nvme*n1"
        );
        let mut name = Err(String::new());
        eventually("the namespace appears", || {
            name = self.guest.try_run(&find);
            name.is_ok()
        });
        Disk { name: name.unwrap(), controller }
    }

    /// Reads one of a disk's attributes in sysfs.
    pub fn attribute(&mut self, disk: &Disk, name: &str) -> String {
        self.guest.run(&format!("cat /sys/block/{}/{name}", disk.name))
    }

    /// Writes and reads back blocks of 512 B to 1 MiB on all disks at once, in 32 MiB at `start`.
    pub fn verify_with_fio(&mut self, disks: &[Disk], start_mib: u32) {
        // The sizes fall on both sides of a capsule, a PRP list and the largest transfer.
        // Each job has its sizes, MiB and depth. Large blocks are kept shallow, or a busy machine's
        // guest would take most of the 30 s timeout just to work through its own queue.
        const JOBS: [(&str, u32, u32); 7] = [
            ("bs=512", 1, 32),
            ("bs=4k", 1, 64),
            ("bs=12k", 1, 16),
            ("bs=68k", 2, 4),
            ("bs=128k", 2, 4),
            ("bs=1m", 4, 1),
            ("bsrange=BLOCK-1m", 4, 2),
        ];
        let mut script = String::from(
            "fio --output-format=terse --thread --group_reporting --ioengine=libaio --direct=1 \
             --rw=randwrite --verify=crc32c --verify_fatal=1 --verify_state_save=0 --number_ios=256",
        );
        for disk in disks {
            let block = self.attribute(disk, "queue/logical_block_size");
            let mut offset = start_mib;
            for (sizes, mib, depth) in &JOBS[usize::from(block != "512")..] {
                let (name, sizes) = (&disk.name, sizes.replace("BLOCK", &block));
                script += &format!(
                    " \\\n--name={name}@{offset} --filename=/dev/{name} --{sizes} \
                     --offset={offset}m --size={mib}m --iodepth={depth}"
                );
                offset += mib;
            }
        }
        let report = self.guest.run(&script);
        // Terse format 3: field 5 is the error, 6 the KiB read, 47 the KiB written.
        let fields: Vec<_> = report.lines().last().unwrap().split(';').collect();
        let [error, read, written] =
            [4, 5, 46].map(|index| fields[index].parse::<usize>().unwrap());
        assert_eq!((error, read), (0, written));
        assert!(written >= disks.len() * 12 * 1024, "fio wrote only {written} KiB");
    }

    /// The MD5 of `mib` MiB of a disk, read from the target and not from a cache.
    pub fn digest(&mut self, disk: &Disk, start_mib: u32, mib: u32) -> String {
        let name = &disk.name;
        self.guest.run(&format!(
            "dd if=/dev/{name} bs=1M skip={start_mib} count={mib} iflag=direct status=none | md5sum"
        ))
    }

    /// Disconnects, and checks that no controller is left.
    pub fn disconnect_all(&mut self) {
        self.guest.run("nvme disconnect-all");
        assert_eq!(self.guest.run("ls /sys/class/nvme"), "");
    }

    /// Checks that the kernel has logged no trouble with NVMe or with a file system.
    pub fn assert_clean_log(&mut self) {
        let log = self.guest.run("dmesg -r | grep -i -E 'nvme|ext4|I/O error'");
        assert!(log.contains("new ctrl"), "the log shows no connection");
        let trouble = |line: &&str| {
            let serious = ["<0>", "<1>", "<2>", "<3>", "<4>"].iter().any(|at| line.starts_with(at));
            let words = ["error", "fail", "timeout", "invalid", "reconnect"];
            // Linux logs a reset as a warning even when the operator asked for it.
            (serious && !line.ends_with("resetting controller"))
                || words.iter().any(|word| line.to_lowercase().contains(word))
        };
        assert_eq!(log.lines().filter(trouble).collect::<Vec<_>>(), [""; 0]);
    }
}

/// The value of the line `name : value` in nvme-cli's output.
#[track_caller]
pub fn field<'a>(text: &'a str, name: &str) -> &'a str {
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    let pair = pairs.find(|(key, _)| key.trim() == name);
    pair.unwrap_or_else(|| panic!("no {name} in:\n{text}")).1.trim()
}
