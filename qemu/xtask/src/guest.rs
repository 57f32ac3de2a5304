//! The Linux guest: Debian 13's stock arm64 kernel and tools, packed as an initramfs.
//!
//! It is the host in the end-to-end tests. It also carries nvmet and the NVMe PCI driver, so it
//! can stand in for the target. Packages are only unpacked, so building it runs no arm64 code and
//! needs no privileges. It is built once, in the user's cache folder.

use std::fs::{self, File, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result};

use crate::command::{Run, is_root, tool};
use crate::packages::Package;

/// What this machine needs in order to build the guest.
pub const TOOLS: [Package; 4] = [
    Package { name: "mmdebstrap", program: "mmdebstrap" },
    Package { name: "cpio", program: "cpio" },
    Package { name: "kmod", program: "depmod" },
    Package { name: "xz-utils", program: "xz" },
];

const SUITE: &str = "trixie";
const PACKAGES: &str = "linux-image-arm64,busybox-static,nvme-cli,fio,e2fsprogs";
const FILES: &[&str] = &[
    "etc/mke2fs.conf",
    "usr/bin/busybox",
    "usr/bin/fio",
    "usr/lib/aarch64-linux-gnu",
    "usr/lib/ld-linux-aarch64.so.1",
    "usr/sbin/e2fsck",
    "usr/sbin/mke2fs",
    "usr/sbin/nvme",
];
const MODULES: &[&str] = &["virtio_net", "nvme", "nvme-tcp", "nvmet-tcp", "ext4"];
const INIT: &str = include_str!("guest-init.sh");

/// The files that boot the guest. `guest-init.sh` says how to talk to it.
#[derive(Clone, Debug)]
pub struct Guest {
    /// For QEMU's `-kernel`.
    pub kernel: PathBuf,
    /// For QEMU's `-initrd`.
    pub initrd: PathBuf,
}

/// Returns the guest, first downloading and building it if the cache does not hold it.
pub fn ensure() -> Result<Guest> {
    let cache = cache_folder()?;
    let mut recipe = DefaultHasher::new();
    (SUITE, PACKAGES, FILES, MODULES, INIT).hash(&mut recipe);
    let folder = cache.join(format!("guest-{:016x}", recipe.finish()));
    let guest = Guest { kernel: folder.join("kernel"), initrd: folder.join("initrd") };

    fs::create_dir_all(&cache).with_context(|| format!("cannot create {cache:?}"))?;
    let lock = File::open(&cache)?;
    lock.lock()?;
    if !folder.exists() {
        eprintln!("Building the Linux guest from Debian {SUITE} in {}", folder.display());
        // A fixed name, so that the next build clears what an interrupted one left.
        let work = cache.join("building");
        if work.exists() {
            fs::remove_dir_all(&work)?;
        }
        fs::rename(build(&work).context("cannot build the Linux guest")?, &folder)?;
        fs::remove_dir_all(&work)?;
    }
    Ok(guest)
}

pub(crate) fn cache_folder() -> Result<PathBuf> {
    let xdg = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = xdg.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(base.context("set HOME or XDG_CACHE_HOME")?.join("gimbal"))
}

/// Unpacks into `folder` the packages that `options` give mmdebstrap, and all that they need.
pub(crate) fn unpack(options: &[&str], folder: &Path) -> Result<()> {
    let mode = if is_root()? { "--mode=root" } else { "--mode=chrootless" };
    tool("mmdebstrap").args([mode, "--variant=extract"]).args(options).arg(SUITE).arg(folder).run()
}

/// Returns a folder under `work` that holds the kernel and the initramfs.
fn build(work: &Path) -> Result<PathBuf> {
    let [debian, root, out] = ["debian", "root", "out"].map(|name| work.join(name));
    for folder in [&debian, &root, &out] {
        fs::create_dir_all(folder)?;
    }
    unpack(&["--architectures=arm64", "--include", PACKAGES], &debian)?;
    let kernels = fs::read_dir(debian.join("usr/lib/modules"))?.next();
    let version = kernels.context("Debian gave no kernel")??.file_name().display().to_string();
    fs::copy(debian.join(format!("boot/vmlinuz-{version}")), out.join("kernel"))?;

    copy(&debian, FILES, &root)?;
    for name in ["bin", "lib", "sbin"] {
        symlink(Path::new("usr").join(name), root.join(name))?;
    }
    add_modules(&debian, &version, &root)?;
    fs::write(root.join("init"), INIT)?;
    fs::set_permissions(root.join("init"), Permissions::from_mode(0o755))?;

    let names = work.join("names");
    fs::write(&names, tool("find").arg(".").current_dir(&root).read()?)?;
    tool("cpio")
        .args(["--create", "--quiet", "--format=newc", "--owner=0:0", "--file=../out/initrd"])
        .current_dir(&root)
        .stdin(File::open(names)?)
        .run()?;
    Ok(out)
}

/// Copies [`MODULES`] and all that they need. They are unpacked here, where it is not emulated.
fn add_modules(debian: &Path, version: &str, root: &Path) -> Result<()> {
    let index = |tree: &Path| tool("depmod").arg("--basedir").arg(tree).arg(version).run();
    match symlink("usr/lib", debian.join("lib")) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error.into()),
        _ => index(debian)?,
    }
    let plan = tool("modprobe")
        .args(["--config=/dev/null", "--show-depends", "--all", "--set-version", version])
        .arg("--dirname")
        .arg(debian)
        .args(MODULES)
        .read()?;
    let folder = format!("usr/lib/modules/{version}");
    let below = |line: &str| Some(format!("{folder}{}", line.rsplit_once(version)?.1.trim_end()));
    let mut modules: Vec<_> = plan.lines().filter_map(below).collect();
    modules.sort();
    modules.dedup();
    copy(debian, &modules, root)?;
    tool("xz").arg("--decompress").args(&modules).current_dir(root).run()?;
    let lists = ["order", "builtin", "builtin.modinfo"];
    copy(debian, &lists.map(|list| format!("{folder}/modules.{list}")), root)?;
    index(root)
}

fn copy(from: &Path, files: &[impl AsRef<std::ffi::OsStr>], to: &Path) -> Result<()> {
    tool("cp").args(["--archive", "--parents"]).args(files).arg(to).current_dir(from).run()
}
