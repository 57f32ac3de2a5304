//! The launcher's command line.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Parser, value_parser};
use gimbal_config::units;
use gimbal_flash::Model;

/// Boots Gimbal under QEMU, with drives in files that persist between runs.
#[derive(Parser)]
#[command(version, args_override_self = true)]
pub struct Options {
    /// The image, with its gimbal.elf beside it [default: the one that came with this program]
    #[arg(long, value_name = "FILE")]
    pub image: Option<PathBuf>,
    /// The configuration [default: admit any host that reaches 127.0.0.1, and have an admin]
    #[arg(long, value_name = "FILE", group = "configuration")]
    pub config: Option<PathBuf>,
    /// Use the configuration that is built into the image
    #[arg(long, group = "configuration")]
    pub built_in_config: bool,
    /// The number of cores
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u8).range(1..=8))]
    pub cores: u8,
    /// The size of RAM
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = size)]
    pub memory: u64,
    /// The number of drives
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u16).range(1..=16))]
    pub drives: u16,
    /// The size of new drives; those that exist keep theirs [default: 4GiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub drive_size: Option<u64>,
    /// The drives' logical block size
    #[arg(long, value_name = "BYTES", default_value = "512",
        value_parser = PossibleValuesParser::new(["512", "4096"]).try_map(|text| text.parse::<u32>()))]
    pub block_size: u32,
    /// Cap each drive at this many operations a second
    #[arg(long, value_name = "N", value_parser = units::count)]
    pub drive_iops: Option<u64>,
    /// Make the drives behave as this model does: dct983, qlc, fast, cloud or throttle
    #[arg(long, value_name = "MODEL")]
    pub flash: Option<Model>,
    /// Run the model this many times slower, so that emulation is not the limit
    #[arg(long, value_name = "N", default_value = "100", requires = "flash",
        value_parser = value_parser!(u32).range(1..=1000).try_map(NonZeroU32::try_from))]
    pub flash_slowdown: NonZeroU32,
    /// Start the model clean, not fragmented. The data is not touched
    #[arg(long, requires = "flash")]
    pub flash_clean: bool,
    /// The folder of the drive files
    #[arg(long, value_name = "FOLDER", default_value = "gimbal-drives")]
    pub dir: PathBuf,
    /// Use this tap device in place of ports on 127.0.0.1
    #[arg(long, value_name = "NAME", requires = "configuration")]
    pub tap: Option<String>,
    /// The tap's queue pairs; more than one needs a multi_queue tap
    #[arg(long, value_name = "N", default_value_t = 1, requires = "tap",
        value_parser = value_parser!(u8).range(1..=8))]
    pub queues: u8,
    /// The kernel command line
    #[arg(long, value_name = "WORDS")]
    pub append: Option<String>,
    /// Boot nothing: show and decode a board's console from this serial port, or from a capture
    #[arg(long, value_name = "PORT")]
    pub serial: Option<PathBuf>,
    /// How the line that is printed for management starts
    #[arg(long, hide = true, default_value = "gimbalctl")]
    pub gimbalctl: String,
    /// Further arguments for QEMU
    #[arg(last = true, value_name = "QEMU_ARGS")]
    pub extra_args: Vec<OsString>,
}

/// Rounds down to a whole number of blocks of either size.
fn size(text: &str) -> Result<u64> {
    let bytes = units::size(text)?;
    ensure!(bytes >= 1 << 20, "that is under 1 MiB; give a unit, as in 512MiB");
    Ok(bytes - bytes % 4096)
}
