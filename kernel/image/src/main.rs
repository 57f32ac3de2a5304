//! The unikernel. It brings the machine up and hands it to `serve::run`; see `docs/boot.md`.

#![cfg_attr(target_os = "none", no_std, no_main)]

#[cfg(target_os = "none")]
extern crate alloc;

#[cfg(any(test, target_os = "none"))]
mod framing;

#[cfg(target_os = "none")]
mod arch;
#[cfg(target_os = "none")]
mod boot;
#[cfg(target_os = "none")]
mod console;
#[cfg(target_os = "none")]
mod cpu;
#[cfg(target_os = "none")]
mod diagnose;
#[cfg(target_os = "none")]
mod efi;
#[cfg(target_os = "none")]
mod gic;
#[cfg(target_os = "none")]
mod heap;
#[cfg(target_os = "none")]
mod log;
#[cfg(target_os = "none")]
mod machine;
#[cfg(target_os = "none")]
mod selftest;
#[cfg(target_os = "none")]
mod serve;
#[cfg(target_os = "none")]
mod stop;
#[cfg(target_os = "none")]
mod time;
#[cfg(target_os = "none")]
mod watchdog;

#[cfg(target_os = "none")]
use console::say;

#[cfg(not(target_os = "none"))]
fn main() -> std::process::ExitCode {
    eprintln!("This program runs on bare metal. Build it with `cargo xtask image`.");
    std::process::ExitCode::FAILURE
}
