//! How the machine's memory is divided. Every pool is sized here, once, from what there is.

use crate::frame::ETHERNET_HEADER;
use crate::port::MAX_CONNECTIONS;
use gimbal_drivers::dma::{DmaBuf, OutOfMemory};
use gimbal_drivers::nic::{HEADROOM, NicInfo};
use gimbal_target::{LARGE_BUFFER, SMALL_BUFFER, Target};

const KIB: usize = 1024;
pub(crate) const CACHE_LINE: usize = 64;
/// Heap for a port's tables and for a core's rings, apart from what grows with the connections.
const HEAP_PER_PORT: usize = 1024 * KIB;
const HEAP_PER_CORE: usize = 512 * KIB;
/// Heap for the manager: each drive's label, and its statistics as figures and as text, for every
/// request that can run at once.
const MANAGER_HEAP_PER_DRIVE: usize = 24 * 1024 * KIB;
const HEAP_PER_CONNECTION: usize = Target::<DmaBuf>::HEAP_PER_QUEUE + 2 * KIB;
/// Sockets get smaller rings rather than a drive fewer connections than this.
const ENOUGH_CONNECTIONS: usize = 256;
/// A port needs an admin queue and an IO queue for each of a few hosts.
const MIN_CONNECTIONS: usize = 8;

/// Receive and send rings, largest first. A receive ring is at most 65,535 bytes or that shifted
/// left: right after the handshake, smoltcp takes its unscaled window for a scaled one, and a ring
/// of any other size is smaller than what it then accepts.
const RINGS: [(usize, usize); 3] =
    [(65_535 << 2, 512 * KIB), (65_535 << 1, 256 * KIB), (65_535, 128 * KIB)];
const DISCOVERY_RINGS: (usize, usize) = (16 * KIB, 16 * KIB);

/// A number of buffers of one size.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Batch {
    pub count: usize,
    pub len: usize,
}

impl Batch {
    /// Buffers for frames of up to `frame` bytes: as many as fit in `bytes`, up to `most`.
    fn of_frames(frame: usize, bytes: usize, most: usize) -> Self {
        let len = (HEADROOM + frame).next_multiple_of(CACHE_LINE);
        Self { count: (bytes / len).max(16).min(most), len }
    }

    fn bytes(self) -> usize {
        self.count * self.len
    }
}

/// The memory of one port.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PortPlan {
    pub connections: usize,
    pub rings: (usize, usize),
    pub small: usize,
    pub large: usize,
}

impl PortPlan {
    fn per_connection((receive, send): (usize, usize)) -> usize {
        receive + send + 2 * CACHE_LINE + SMALL_BUFFER as usize + HEAP_PER_CONNECTION
    }

    fn buffer_bytes(small: usize, large: usize) -> usize {
        small * SMALL_BUFFER as usize + large * LARGE_BUFFER as usize
    }

    fn for_drive(bytes: usize) -> Self {
        let small = (bytes / 12 / SMALL_BUFFER as usize).min(2048);
        let large = (bytes / 4 / LARGE_BUFFER as usize).min(512);
        let left = bytes.saturating_sub(Self::buffer_bytes(small, large) + HEAP_PER_PORT);
        let fit = |rings| left / Self::per_connection(rings);
        let rings =
            RINGS.into_iter().find(|&rings| fit(rings) >= ENOUGH_CONNECTIONS).unwrap_or(RINGS[2]);
        Self { connections: fit(rings).min(MAX_CONNECTIONS), rings, small, large }
    }

    fn for_discovery(bytes: usize) -> Self {
        let connections =
            (bytes / Self::per_connection(DISCOVERY_RINGS)).clamp(MIN_CONNECTIONS, 256);
        Self { connections, rings: DISCOVERY_RINGS, small: 0, large: 4 }
    }

    fn heap(self) -> usize {
        HEAP_PER_PORT + self.connections * HEAP_PER_CONNECTION
    }

    fn bytes(self) -> usize {
        HEAP_PER_PORT
            + self.connections * Self::per_connection(self.rings)
            + Self::buffer_bytes(self.small, self.large)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    /// For each NIC queue.
    pub receive: Batch,
    /// For each core.
    pub transmit: Batch,
    pub discovery: PortPlan,
    /// For each drive.
    pub drive: PortPlan,
    /// What the heap must grow by.
    pub heap: usize,
}

impl Plan {
    pub fn new(
        bytes: usize,
        nic: &NicInfo,
        queues: usize,
        cores: usize,
        drives: usize,
    ) -> Result<Self, OutOfMemory> {
        // Alignment and the ends of banks waste a little.
        let bytes = bytes - bytes / 64;
        let wire_frame = ETHERNET_HEADER + usize::from(nic.mtu);
        let longest = nic.segments_up_to.map_or(wire_frame, |len| wire_frame.max(len as usize));
        let receive = Batch::of_frames(
            nic.receives_up_to as usize,
            bytes / 12 / queues,
            nic.receive_slots.into(),
        );
        let transmit = Batch::of_frames(longest, bytes / 24 / cores, 256);
        let discovery = PortPlan::for_discovery(bytes / 48);
        let manager = (drives * MANAGER_HEAP_PER_DRIVE).min(bytes / 8);
        let fixed = manager
            + queues * receive.bytes()
            + cores * (transmit.bytes() + HEAP_PER_CORE)
            + discovery.bytes();
        let drive =
            PortPlan::for_drive(bytes.checked_sub(fixed).ok_or(OutOfMemory)? / drives.max(1));
        if drives != 0 && (drive.connections < MIN_CONNECTIONS || drive.large < 2) {
            return Err(OutOfMemory);
        }
        let heap = manager + cores * HEAP_PER_CORE + discovery.heap() + drives * drive.heap();
        Ok(Self { receive, transmit, discovery, drive, heap })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NIC: NicInfo = NicInfo {
        mac: [2; 6],
        mtu: 1500,
        checksums: true,
        segments_up_to: Some(65_549),
        receives_up_to: 65_549,
        receive_slots: 256,
    };

    fn connections(mib: usize, cores: usize, drives: usize) -> Result<usize, OutOfMemory> {
        Plan::new(mib << 20, &NIC, cores, cores, drives).map(|plan| plan.drive.connections)
    }

    #[test]
    fn connections_follow_memory() {
        assert_eq!(connections(1500, 1, 1), Ok(MAX_CONNECTIONS));
        assert!(connections(2000, 4, 4).is_ok_and(|each| 4 * each >= 1024));
        assert!(connections(220, 1, 1).is_ok_and(|each| each >= ENOUGH_CONNECTIONS));
        assert_eq!(connections(40, 8, 32), Err(OutOfMemory));
    }
}
