//! The same file boots and serves IO, whoever loads it.

use std::fs;
use std::io::Write;
use std::net::Ipv4Addr;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use dtoolkit::memreserve::MemoryReservation;
use dtoolkit::{fdt::Fdt, model::DeviceTree};
use gimbal_e2e::{Running, Target, connect_all, image, isolated};
use tempfile::{TempDir, tempdir};
use xtask::boards::{EDK2, U_BOOT};
use xtask::command::{Run, tool};
use xtask::dist;

const OPEN: &str = "allow_any_host = true\nnetwork.advertise = \"127.0.0.1\"\n";

/// Waits for the target, moves data to and from each drive, and returns the console up to then.
fn serves(target: &Target, running: &mut Running) -> String {
    let console = running.console.until("gimbal: ready on ");
    let mut drives = connect_all(Ipv4Addr::LOCALHOST, "nqn.2027-01.example:test");
    assert_eq!(drives.len(), target.files.len());
    for (index, (controller, namespace)) in drives.iter_mut().enumerate() {
        let data: Vec<_> = (0..128 << 10).map(|at| (at / 511 + index) as u8).collect();
        controller.write(namespace, 8192, &data).unwrap();
        assert!(controller.read(namespace, 8192, data.len()).unwrap() == data, "drive {index}");
    }
    console
}

#[track_caller]
fn shows(console: &str, texts: &[&str]) {
    texts.iter().for_each(|text| assert!(console.contains(text), "no {text:?} on the console"));
}

fn add(target: &mut Target, arguments: &[&str]) {
    target.machine.extra_args.extend(arguments.iter().map(Into::into));
}

/// Two drives and two cores under `firmware`, which runs at EL2 as the card's does.
fn under(firmware: &str) -> Target {
    let mut target = Target::new(OPEN, 2);
    (target.machine.el2, target.machine.cores) = (true, 2);
    add(&mut target, &["-bios", firmware, "-machine", "acpi=off"]);
    add(&mut target, &["-boot", "menu=on,splash-time=0"]);
    target
}

/// Leaves the loading to firmware, from a FAT disk that shows what the returned folder holds.
fn from_disk(target: &mut Target) -> TempDir {
    let folder = tempdir().unwrap();
    (target.machine.offer_kernel, target.machine.initrd) = (false, None);
    let path = folder.path().display().to_string().replace(',', ",,");
    add(target, &["-drive", &format!("if=none,id=fat,driver=vvfat,dir={path},readonly=on")]);
    add(target, &["-device", "virtio-blk-pci,drive=fat,bus=pcie.0,bootindex=0"]);
    folder
}

/// The ELF of the image under test.
fn elf() -> PathBuf {
    image().with_file_name("gimbal.elf")
}

/// The device tree that QEMU makes for the target's machine.
fn qemu_tree(target: &Target) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut machine = target.machine.clone();
    machine
        .extra_args
        .extend(["-machine".into(), format!("dumpdtb={}", file.path().display()).into()]);
    assert!(machine.start().unwrap().wait().unwrap().success());
    DeviceTree::from_fdt(&Fdt::new(&trimmed(file.path())).unwrap()).to_dtb()
}

/// QEMU pads its dump.
fn trimmed(path: &Path) -> Vec<u8> {
    let mut blob = fs::read(path).unwrap();
    blob.truncate(u32::from_be_bytes(blob[4..8].try_into().unwrap()) as usize);
    blob
}

#[test]
fn qemu_enters_at_el1_with_drives_behind_a_switch() {
    isolated(|_| {
        let mut target = Target::new(OPEN, 3);
        target.machine.command_line = "verbose poll".into();
        target.machine.drives.iter_mut().for_each(|drive| drive.behind_switch = true);
        shows(
            &serves(&target, &mut target.boot()),
            &["entered at EL1", "starting drive 2 at 05:00.0", "polling: true"],
        );
    });
}

#[test]
fn qemu_enters_at_el2_with_eight_cores_and_buffers_above_4_gib() {
    isolated(|_| {
        let mut target = Target::new(OPEN, 8);
        let machine = &mut target.machine;
        (machine.el2, machine.cores, machine.memory_mib) = (true, 8, 4096);
        machine.command_line = "verbose".into();
        // With a secure world, the GIC shows its non-secure view, as on hardware.
        add(&mut target, &["-machine", "secure=on"]);
        // Of the RAM below 4 GiB, only the first 2 MiB are left.
        let mut tree = DeviceTree::from_fdt(&Fdt::new(&qemu_tree(&target)).unwrap());
        tree.memory_reservations.push(MemoryReservation::new(0x4020_0000, 0xbfe0_0000));
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, tree.to_dtb()).unwrap();
        add(&mut target, &["-dtb", file.path().to_str().unwrap()]);
        let console = serves(&target, &mut target.boot());
        shows(&console, &["entered at EL2", "starting core 7", "8 cores, 102"]);
    });
}

#[test]
fn edk2_offers_the_configuration_as_initrd() {
    isolated(|_| {
        let mut target = under(EDK2);
        // Firmware then loads the image above 4 GiB.
        target.machine.memory_mib = 5 << 10;
        target.machine.drives[1].behind_switch = true;
        target.machine.command_line = "verbose".into();
        let console = serves(&target, &mut target.boot());
        shows(&console, &["the configuration is the initrd", "entered at EL2, running at 0x17"]);
    });
}

#[test]
fn the_uefi_shell_starts_it_from_a_disk_as_the_card_does() {
    isolated(|_| {
        let mut target = under(EDK2);
        let disk = from_disk(&mut target);
        for (folder, config) in [("long", &"#".repeat(300 << 10)[..]), ("slot", OPEN)] {
            let folder = disk.path().join(folder);
            fs::create_dir(&folder).unwrap();
            fs::copy(image(), folder.join("Image.2")).unwrap();
            fs::write(folder.join("gimbal.toml"), config).unwrap();
        }
        let script = r"
            setvar bcm_boot_count -guid c075edd3-681a-4869-8a54-606751c46f4e -bs -rt =02
            setvar bcm_max_boot_count -guid c075edd3-681a-4869-8a54-606751c46f4e -bs -rt =05
            FS0:\long\Image.2
            FS0:\slot\Image.2 console=ttyS0,115200n8 root=/dev/mmcblk0p3 rw rootwait
        ";
        fs::write(disk.path().join("startup.nsh"), script.replace('\n', "\r\n")).unwrap();

        let mut running = target.boot();
        running.console.until("Mapping table");
        // Any key ends the countdown.
        running.qemu.input().write_all(b" ").unwrap();
        running.console.until("gimbal.toml is too long to be a configuration");
        let console = serves(&target, &mut running);
        shows(&console, &["the configuration is gimbal.toml", "this is boot 2 of 5"]);
    });
}

#[test]
fn the_diagnostic_bundle_reports_and_touches_no_drive() {
    isolated(|_| {
        let folder = tempdir().unwrap();
        dist::bundle(&elf(), folder.path(), None, "diagnose", None).unwrap();
        let mut target = under(EDK2);
        (target.machine.kernel, target.machine.el2) = (folder.path().join("Image"), false);
        add(&mut target, &["-device", "virtio-rng-pci"]);
        let report = target.boot().console.until_end();
        shows(&report, &["diagnostic boot: EL1", "UEFI memory: 0x0040000000", "arm,gic-v3"]);
        shows(&report, &["core 1 is up", "1b36:0010", "end of the diagnostic report"]);
        // The tree's seed alone is shorter.
        let entropy = report.split(" bytes of entropy").next().unwrap().rsplit(' ').next().unwrap();
        assert!(entropy.parse::<u32>().unwrap() >= 64);
        assert!(!report.contains("ready on") && !report.contains("allow_any_host"));
        assert!(target.files.iter().all(|file| fs::metadata(&file.path).unwrap().blocks() == 0));
    });
}

/// Stops U-Boot's countdown and types `commands`.
fn u_boot(target: &Target, commands: &str) -> Running {
    let mut running = target.boot();
    running.console.until("Net:");
    writeln!(running.qemu.input(), "    \nvirtio scan; {commands}").unwrap();
    running
}

#[test]
fn u_boot_starts_it_by_booti() {
    isolated(|_| {
        let mut target = under(U_BOOT);
        let disk = from_disk(&mut target);
        fs::copy(image(), disk.path().join("Image")).unwrap();
        fs::write(disk.path().join("gimbal.toml"), OPEN).unwrap();
        let commands = "load virtio 0:1 $kernel_addr_r Image; \
            load virtio 0:1 $ramdisk_addr_r gimbal.toml; \
            booti $kernel_addr_r $ramdisk_addr_r:$filesize $fdtcontroladdr";
        serves(&target, &mut u_boot(&target, commands));
    });
}

#[test]
fn u_boot_starts_the_bundles_fit_with_either_tree() {
    isolated(|_| {
        let mut target = under(U_BOOT);
        // So that RAM reaches the FIT's load address.
        target.machine.memory_mib = 2048;
        let trees = [None, Some(qemu_tree(&target))];
        let disk = from_disk(&mut target);
        for tree in trees {
            dist::bundle(&elf(), disk.path(), Some(OPEN.as_bytes()), "", tree.as_deref()).unwrap();
            let own = if tree.is_some() { "" } else { "#gimbal - $fdtcontroladdr" };
            let commands = format!("load virtio 0:1 90000000 gimbal.itb; bootm 90000000{own}");
            shows(&serves(&target, &mut u_boot(&target, &commands)), &["sha256+ OK"]);
        }
        tool("md5sum").args(["--check", "md5sum.txt"]).current_dir(&disk).run().unwrap();
        let fit = fs::metadata(disk.path().join("gimbal.itb")).unwrap();
        assert_eq!(fit.permissions().mode() & 0o777, 0o600, "it may hold secrets");
    });
}

#[test]
fn the_archive_holds_the_same_image_beside_its_files() {
    let folder = tempdir().unwrap();
    let licence = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../LICENSE-MIT");
    let archive = dist::archive(&elf(), folder.path(), &[licence]).unwrap();
    let mut tar = tool("tar");
    tar.args(["--extract", "--strip-components=1", "--file"]).arg(archive);
    tar.current_dir(&folder).run().unwrap();
    assert!(fs::read(folder.path().join("Image")).unwrap() == fs::read(image()).unwrap());
    assert!(["gimbal.elf", "LICENSE-MIT"].iter().all(|name| folder.path().join(name).is_file()));
}
