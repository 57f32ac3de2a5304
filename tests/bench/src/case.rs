//! A load, and its name on the command line.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail, ensure};

pub const KIB: u64 = 1024;

/// The four cases by which the image is compared with its peers.
pub const STANDARD: [Case; 4] =
    [Case::read(4 * KIB), Case::write(4 * KIB), Case::read(128 * KIB), Case::write(128 * KIB)];

/// Random IO, the same from each tenant to each drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Case {
    pub read_percent: u8,
    pub size: u64,
    pub queues: u16,
    pub depth: u16,
    pub tenants: u16,
    /// Header and data digests.
    pub digests: bool,
    /// Further connections, which carry no IO.
    pub idle: u32,
}

impl Case {
    pub const fn read(size: u64) -> Self {
        Self::mix(100, size)
    }

    pub const fn write(size: u64) -> Self {
        Self::mix(0, size)
    }

    pub const fn mix(read_percent: u8, size: u64) -> Self {
        let (queues, depth) = if size < 64 * KIB { (4, 32) } else { (2, 8) };
        Self { read_percent, size, queues, depth, tenants: 1, digests: false, idle: 0 }
    }

    pub const fn shaped(self, queues: u16, depth: u16) -> Self {
        Self { queues, depth, ..self }
    }

    /// IOs outstanding at each drive.
    pub fn in_flight(self) -> u64 {
        [self.tenants, self.queues, self.depth].map(u64::from).iter().product()
    }
}

impl FromStr for Case {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (mode, size, shape) = match text.split('-').collect::<Vec<_>>()[..] {
            [mode, size] => (mode, size, None),
            [mode, size, shape] => (mode, size, Some(shape)),
            _ => bail!("give a case such as read-4k, write-128k or mix70-4k-1x16"),
        };
        let read_percent = match mode {
            "read" => 100,
            "write" => 0,
            _ => (mode.strip_prefix("mix").and_then(|percent| percent.parse().ok()))
                .filter(|&percent| percent <= 100)
                .context("a case starts with read, write, or mix and a percentage of reads")?,
        };
        let size = gimbal_config::units::size(size)?;
        ensure!(size > 0 && size.is_multiple_of(512), "the size must be a multiple of 512 bytes");
        let case = Self::mix(read_percent, size);
        let Some(shape) = shape else { return Ok(case) };
        let count = |text: &str| text.parse().ok().filter(|&count| count > 0);
        (shape.split_once('x'))
            .and_then(|(queues, depth)| Some(case.shaped(count(queues)?, count(depth)?)))
            .context("a case ends with queues and depth, such as 4x32")
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ", Size(self.size))?;
        match self.read_percent {
            100 => write!(f, "read")?,
            0 => write!(f, "write")?,
            percent => write!(f, "{percent}% read")?,
        }
        write!(f, ", {} x {}", self.queues, self.depth)?;
        if self.tenants > 1 {
            write!(f, ", {} tenants", self.tenants)?;
        }
        if self.idle > 0 {
            write!(f, ", {} idle", self.idle)?;
        }
        f.write_str(if self.digests { ", digests" } else { "" })
    }
}

/// Bytes, shown in the largest unit that divides them.
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            bytes if bytes.is_multiple_of(KIB * KIB) => write!(f, "{} MiB", bytes / KIB / KIB),
            bytes if bytes.is_multiple_of(KIB) => write!(f, "{} KiB", bytes / KIB),
            bytes => write!(f, "{bytes} B"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_give_mode_size_and_shape() {
        for (name, shown) in [
            ("read-4k", "4 KiB read, 4 x 32"),
            ("write-1M", "1 MiB write, 2 x 8"),
            ("mix70-512-1x16", "512 B 70% read, 1 x 16"),
        ] {
            assert_eq!(name.parse::<Case>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn bad_names_are_refused() {
        for name in ["", "read", "trim-4k", "mix101-4k", "read-4kB", "read-0", "read-4k-0x1"] {
            assert!(name.parse::<Case>().is_err(), "{name}");
        }
    }
}
