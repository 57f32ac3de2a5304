//! Builds the image into a release build of the launcher, since `cargo install` installs nothing else.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rustc-check-cfg=cfg(bundled)");
    println!("cargo::rerun-if-changed=build.rs");
    if !cfg!(feature = "bundled") || env::var("PROFILE").as_deref() != Ok("release") {
        return;
    }
    for source in ["Cargo.lock", "drivers", "gimbal", "kernel", "linker.ld"] {
        println!("cargo::rerun-if-changed=../../{source}");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let built = Command::new(env!("CARGO"))
        .args(["xtask", "image"])
        .current_dir("../..")
        .env("GIMBAL_OUT", &out)
        .env("CARGO_TARGET_DIR", out.join("target"))
        // These are for this machine, and the first would replace the image's own flags.
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status();
    assert!(built.is_ok_and(|status| status.success()), "`cargo xtask image` failed");
    println!("cargo::rustc-cfg=bundled");
}
