//! Links the bare-metal image as a position-independent executable.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=../../linker.ld");
    if env::var("CARGO_CFG_TARGET_OS").as_deref() == Ok("none") {
        let script = format!("-T{}/../../linker.ld", env::var("CARGO_MANIFEST_DIR").unwrap());
        // `notext`: the precompiled `core` keeps pointers in its read-only data. They are
        // relocated before the map that protects them is in use.
        for argument in [&script, "-Tdefmt.x", "--pie", "-znotext", "-znorelro"] {
            println!("cargo::rustc-link-arg-bins={argument}");
        }
    }
}
