//! Which core does what. A TCP port names a drive, and so the core that owns it.

use gimbal_wire::tcp::{DISCOVERY_PORT, FIRST_IO_PORT};

/// The most cores that are used.
pub const MAX_CORES: usize = 8;
/// The most drives that are exported.
pub const MAX_DRIVES: usize = 32;

/// The TCP port of a drive.
pub fn drive_port(drive: usize) -> u16 {
    FIRST_IO_PORT + drive as u16
}

/// Drives go round the cores from core 0, which always has a NIC queue. Discovery, ARP and DHCP
/// take the last core: a spare one if there is one, and otherwise one with the fewest drives.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    cores: u8,
    drives: u8,
}

impl Layout {
    /// The layout for a machine with this many cores and drives.
    pub fn new(cores: usize, drives: usize) -> Self {
        let drives = drives.min(MAX_DRIVES);
        Self { cores: cores.min(drives + 1).clamp(1, MAX_CORES) as u8, drives: drives as u8 }
    }

    /// How many cores have work.
    pub fn cores(self) -> usize {
        self.cores.into()
    }

    /// The core that owns a drive.
    #[inline]
    pub fn core_of_drive(self, drive: usize) -> usize {
        drive % self.cores()
    }

    /// The core that does what no drive owns.
    #[inline]
    pub fn control_core(self) -> usize {
        self.cores() - 1
    }

    /// The core that owns a TCP port, if we may listen on it.
    #[inline]
    pub fn core_of_port(self, port: u16) -> Option<usize> {
        match usize::from(port.wrapping_sub(FIRST_IO_PORT)) {
            drive if drive < self.drives.into() => Some(self.core_of_drive(drive)),
            _ => (port == DISCOVERY_PORT).then(|| self.control_core()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn discovery_takes_a_spare_core_or_the_least_loaded() {
        let cores =
            |layout: Layout| [4420, 4421, 4422, 4423, 8009].map(|port| layout.core_of_port(port));
        assert_eq!(cores(Layout::new(8, 2)), [Some(0), Some(1), None, None, Some(2)]);
        assert_eq!(cores(Layout::new(2, 3)), [Some(0), Some(1), Some(0), None, Some(1)]);
        assert_eq!(cores(Layout::new(4, 0)), [None, None, None, None, Some(0)]);
    }
}
