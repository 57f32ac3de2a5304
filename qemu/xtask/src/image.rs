//! Builds the unikernel and turns its ELF into the flat arm64 `Image` that loaders take.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use object::{Object, ObjectSegment, ObjectSymbol};
use tempfile::NamedTempFile;

use crate::command::{Run, cargo, tool};

/// The Rust target of the image.
pub const TARGET: &str = "aarch64-unknown-none";
/// The package of the image.
pub const PACKAGE: &str = "gimbal-image";

/// The room for a built-in configuration: a little-endian `u32` length, then the text.
const CONFIG_SYMBOL: &str = "GIMBAL_CONFIG";
/// The room for built-in words of the command line, in the same form.
const WORDS_SYMBOL: &str = "GIMBAL_COMMAND_LINE";
/// Far above any real image. It catches a segment that was linked at a stray address.
const MAX_IMAGE_BYTES: u64 = 256 << 20;

/// Adds the Rust target if it is missing. Needs no network when it is there.
pub fn ensure_target() -> Result<()> {
    let libraries = tool("rustc").args(["--print=target-libdir", "--target", TARGET]).read()?;
    if Path::new(libraries.trim_end()).is_dir() {
        return Ok(());
    }
    let added = tool("rustup").args(["target", "add", TARGET]).run();
    added.with_context(|| format!("the Rust target {TARGET} is missing"))
}

/// Builds the image into `folder` as `Image`, beside its `gimbal.elf`, and returns its path.
///
/// `config` is checked first, then built in.
pub fn build(folder: &Path, config: Option<&Path>) -> Result<PathBuf> {
    let config = config.map(read_config).transpose()?;
    pack(&compile()?, folder, config.as_deref())
}

/// Like [`build`], from an ELF that exists and with a configuration that is not checked.
pub fn pack(elf: &Path, folder: &Path, config: Option<&[u8]>) -> Result<PathBuf> {
    pack_with(elf, folder, config, "")
}

/// Like [`pack`], with `words` that join the loader's command line.
pub fn pack_with(elf: &Path, folder: &Path, config: Option<&[u8]>, words: &str) -> Result<PathBuf> {
    let elf = fs::read(elf).with_context(|| format!("cannot read {elf:?}"))?;
    let image = flatten(&elf, config, words)?;
    let path = folder.join("Image");
    // A configuration may hold secrets.
    let mode = if config.is_some() { 0o600 } else { 0o644 };
    fs::create_dir_all(folder)
        .and_then(|()| replace(folder, "gimbal.elf", &elf, 0o644))
        .and_then(|()| replace(folder, "Image", &image, mode))
        .with_context(|| format!("cannot write {path:?}"))?;
    Ok(path)
}

pub(crate) fn read_config(path: &Path) -> Result<Vec<u8>> {
    let text = fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
    gimbal_config::Config::parse(&text).map_err(|error| anyhow!("{path:?}: {error}"))?;
    Ok(text)
}

/// Builds the ELF and returns its path, which depends on the user's cargo settings.
pub fn compile() -> Result<PathBuf> {
    ensure_target()?;
    let mut build = cargo(["build", "--package", PACKAGE, "--profile=image", "--target", TARGET]);
    executables(&mut build)?.pop().context("cargo built no executable")
}

/// Runs a `cargo build`, and returns the programs that it made.
pub(crate) fn executables(build: &mut Command) -> Result<Vec<PathBuf>> {
    let messages = build.arg("--message-format=json-render-diagnostics").read()?;
    let executable = |line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        message["executable"].as_str().map(PathBuf::from)
    };
    Ok(messages.lines().filter_map(executable).collect())
}

fn flatten(elf: &[u8], config: Option<&[u8]>, words: &str) -> Result<Vec<u8>> {
    let elf = object::File::parse(elf)?;
    let loaded = || elf.segments().filter(|segment| segment.file_range().1 > 0);
    let base = loaded().map(|segment| segment.address()).min().context("the ELF loads nothing")?;
    let mut image = Vec::new();
    for segment in loaded() {
        let (offset, data) = (segment.address() - base, segment.data()?);
        ensure!(offset < MAX_IMAGE_BYTES, "the ELF has a stray segment at {:#x}", base + offset);
        let range = offset as usize..offset as usize + data.len();
        image.resize(image.len().max(range.end), 0);
        image[range].copy_from_slice(data);
    }
    ensure!(image.get(56..60) == Some(b"ARM\x64"), "the ELF does not open with an Image header");

    let texts = [(CONFIG_SYMBOL, config.unwrap_or_default()), (WORDS_SYMBOL, words.as_bytes())];
    for (name, text) in texts.into_iter().filter(|(_, text)| !text.is_empty()) {
        let room = elf.symbol_by_name(name).and_then(|symbol| {
            let offset = symbol.address().checked_sub(base)? as usize;
            image.get_mut(offset..offset + symbol.size() as usize)
        });
        embed(room.with_context(|| format!("the image holds no {name}"))?, text)?;
    }
    Ok(image)
}

fn embed(room: &mut [u8], config: &[u8]) -> Result<()> {
    let (length, text) = room.split_first_chunk_mut().context("no room for a configuration")?;
    let (size, limit) = (config.len(), text.len());
    ensure!(size <= limit, "the configuration has {size} bytes, and at most {limit} fit");
    *length = u32::try_from(size)?.to_le_bytes();
    text[..size].copy_from_slice(config);
    Ok(())
}

/// Writes by rename, so that a QEMU that is starting never reads half a file.
pub(crate) fn replace(folder: &Path, name: &str, bytes: &[u8], mode: u32) -> std::io::Result<()> {
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.persist(folder.join(name))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_configuration_follows_its_length() {
        let mut room = [0; 7];
        embed(&mut room, b"abc").unwrap();
        assert_eq!(&room, b"\x03\0\0\0abc");
    }

    #[test]
    fn a_configuration_that_does_not_fit_is_refused() {
        let error = embed(&mut [0; 7], b"abcd").unwrap_err();
        assert_eq!(error.to_string(), "the configuration has 4 bytes, and at most 3 fit");
    }
}
