//! What the boot tests need from Debian: two loaders, and mainline's Stingray device trees.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::command::{Run, tool};
use crate::guest::cache_folder;
use crate::packages::Package;

/// EDK II for QEMU's `virt`.
pub const EDK2: &str = "/usr/share/qemu-efi-aarch64/QEMU_EFI.fd";
/// U-Boot for QEMU's `virt`.
pub const U_BOOT: &str = "/usr/lib/u-boot/qemu_arm64/u-boot.bin";

/// The packages behind this module.
pub const TOOLS: [Package; 5] = [
    Package { name: "qemu-efi-aarch64", program: EDK2 },
    Package { name: "u-boot-qemu", program: U_BOOT },
    Package { name: "linux-source", program: "/usr/share/doc/linux-source/copyright" },
    Package { name: "device-tree-compiler", program: "dtc" },
    Package { name: "cpp", program: "cpp" },
];

const STINGRAY: &str = "arch/arm64/boot/dts/broadcom/stingray";
const BINDINGS: &str = "include/dt-bindings";

/// The folder of Linux's Stingray trees, unpacked into the cache on first use.
pub fn stingray_sources() -> Result<PathBuf> {
    Ok(linux()?.join(STINGRAY))
}

/// Compiles a device tree, which may include Linux's Stingray files and bindings.
pub fn compile_tree(source: &Path) -> Result<Vec<u8>> {
    let (linux, work) = (linux()?, tempfile::tempdir()?);
    let [plain, blob] = ["tree.dts", "tree.dtb"].map(|name| work.path().join(name));
    tool("cpp")
        .args(["-nostdinc", "-undef", "-x", "assembler-with-cpp"])
        .args([Path::new("-I"), &linux.join(STINGRAY), Path::new("-I"), &linux.join("include")])
        .args([source, &plain])
        .run()?;
    tool("dtc").args(["--quiet", "--out"]).args([&blob, &plain]).run()?;
    Ok(fs::read(blob)?)
}

fn linux() -> Result<PathBuf> {
    let names = fs::read_dir("/usr/src")?.filter_map(|it| it.ok()?.file_name().into_string().ok());
    let name = names.filter(|it| it.starts_with("linux-source-") && it.ends_with(".tar.xz")).max();
    let name = name.context("the Debian package linux-source is missing")?;
    let cache = cache_folder()?;
    let folder = cache.join(name.trim_end_matches(".tar.xz"));

    fs::create_dir_all(&cache).with_context(|| format!("cannot create {cache:?}"))?;
    let lock = fs::File::open(&cache)?;
    lock.lock()?;
    if !folder.exists() {
        let work = tempfile::tempdir_in(&cache)?;
        tool("tar")
            .args(["--extract", "--strip-components=1", "--wildcards", "--file"])
            .arg(Path::new("/usr/src").join(name))
            .args([STINGRAY, BINDINGS].map(|path| format!("*/{path}")))
            .current_dir(&work)
            .run()?;
        fs::rename(work.keep(), &folder)?;
    }
    Ok(folder)
}
