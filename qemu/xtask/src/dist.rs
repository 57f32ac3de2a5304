//! `cargo xtask dist`: the release archive, and the bundles for a Stingray.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::command::{Run, cargo, tool, workspace_root};
use crate::{fit, image};

/// The host programs. Each is also the name of its package.
const PROGRAMS: [&str; 2] = ["gimbal-qemu", "gimbalctl"];
const DOCUMENTS: [&str; 4] = ["LICENSE-APACHE", "LICENSE-MIT", "README.md", "docs"];

/// Writes everything into `folder`, and returns the paths. Only the bundle holds `config`.
pub fn build(folder: &Path, config: Option<&Path>, tree: Option<&Path>) -> Result<[PathBuf; 3]> {
    let config = config.map(image::read_config).transpose()?;
    let tree = tree.map(read_tree).transpose()?;
    let elf = image::compile()?;
    let [serving, diagnostic] = ["stingray", "stingray-diagnose"].map(|name| folder.join(name));
    bundle(&elf, &serving, config.as_deref(), "", tree.as_deref())?;
    bundle(&elf, &diagnostic, None, "diagnose", tree.as_deref())?;

    // The archive has the image as a file, so the launcher need not carry another.
    let mut release = cargo(["build", "--release", "--no-default-features"]);
    let mut files = image::executables(release.args(PROGRAMS.map(|it| format!("--package={it}"))))?;
    let root = workspace_root()?;
    files.extend(DOCUMENTS.map(|name| root.join(name)));
    Ok([archive(&elf, folder, &files)?, serving, diagnostic])
}

fn read_tree(path: &Path) -> Result<Vec<u8>> {
    let blob = fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
    gimbal_board::Tree::parse(&blob)
        .and_then(|tree| tree.board())
        .with_context(|| format!("cannot use {path:?}"))?;
    Ok(blob)
}

/// Fills `folder` with what the vendor's updater fetches, `Image` and `md5sum.txt`, and with the
/// same image as `gimbal.itb` for U-Boot. `words` join the command line at every boot.
pub fn bundle(
    elf: &Path,
    folder: &Path,
    config: Option<&[u8]>,
    words: &str,
    tree: Option<&[u8]>,
) -> Result<()> {
    let path = image::pack_with(elf, folder, config, words)?;
    // The FIT holds the same secrets.
    let mode = fs::metadata(&path)?.permissions().mode();
    image::replace(folder, "gimbal.itb", &fit::build(&fs::read(&path)?, tree), mode)?;
    let sums = tool("md5sum").arg("Image").current_dir(folder).read()?;
    Ok(image::replace(folder, "md5sum.txt", sums.as_bytes(), 0o644)?)
}

/// Packs the image, its ELF and `files` side by side, which is where `gimbal-qemu` looks.
pub fn archive(elf: &Path, folder: &Path, files: &[PathBuf]) -> Result<PathBuf> {
    let name = format!("gimbal-{}-{ARCH}-{OS}", env!("CARGO_PKG_VERSION"));
    let work = tempfile::tempdir()?;
    let top = work.path().join(&name);
    image::pack(elf, &top, None)?;
    tool("cp").args(["--recursive", "--"]).args(files).arg(&top).run()?;
    let path = std::path::absolute(folder.join(format!("{name}.tar.gz")))?;
    tool("tar")
        .args(["--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--file"])
        .args([path.as_os_str(), name.as_ref()])
        .current_dir(&work)
        .run()?;
    Ok(path)
}
