//! The image to boot when none is named.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

/// The files that `build.rs` has built in.
const BUNDLED: &[(&str, &[u8])] = &[
    #[cfg(bundled)]
    ("Image", include_bytes!(concat!(env!("OUT_DIR"), "/Image"))),
    #[cfg(bundled)]
    ("gimbal.elf", include_bytes!(concat!(env!("OUT_DIR"), "/gimbal.elf"))),
];

/// The image that is built into this program, written into `folder`; or else the one beside it.
pub fn default(folder: &Path) -> Result<PathBuf> {
    for (name, bytes) in BUNDLED {
        let written = fs::create_dir_all(folder).and_then(|()| fs::write(folder.join(name), bytes));
        written.with_context(|| format!("cannot write {name} into {folder:?}"))?;
    }
    Ok(if cfg!(bundled) {
        folder.join("Image")
    } else {
        env::current_exe()?.with_file_name("Image")
    })
}
