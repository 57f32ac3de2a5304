//! A receive ring and a transmit ring. Each frame lies in one buffer, behind its header.

use super::frame::{self, DATA_VALID, HEADER, HEADER_LEN, NEEDS_CHECKSUM};
use super::ring::{BufferRing, Ring, WRITE};
use crate::dma::DmaBuf;
use crate::mmio::{Registers, barrier};
use crate::nic::{HEADROOM, Incoming, NicQueue, Outgoing};

/// One queue pair of a virtio-net card.
#[derive(Debug)]
pub struct NetQueue<R> {
    receive: BufferRing<R>,
    transmit: BufferRing<R>,
    /// The header flags that vouch for a checksum.
    trusted: u8,
}

impl<R: Registers> NetQueue<R> {
    pub(super) fn new(receive: Ring<R>, transmit: Ring<R>, verifies: bool) -> Self {
        Self {
            receive: BufferRing::new(receive),
            transmit: BufferRing::new(transmit),
            trusted: if verifies { NEEDS_CHECKSUM | DATA_VALID } else { 0 },
        }
    }

    /// How many used entries named no buffer that the card held, and were ignored.
    pub fn stray_completions(&self) -> u64 {
        self.receive.strays + self.transmit.strays
    }
}

impl<R: Registers> NicQueue for NetQueue<R> {
    #[inline]
    fn post(&mut self, buffer: DmaBuf) {
        assert!(buffer.capacity() > HEADROOM, "a NIC buffer is tiny");
        let len = buffer.capacity() - HEADER;
        self.receive.lend(buffer, HEADER, len, WRITE);
    }

    #[inline]
    fn receive(&mut self) -> Option<Incoming> {
        let (buffer, written) = self.receive.recover()?;
        // Less than a header wraps round to a length that cannot fit.
        let len = written.wrapping_sub(HEADER_LEN as u32);
        let fits = HEADROOM + len as usize <= buffer.capacity();
        let verified = fits && buffer[HEADER] & self.trusted != 0;
        Some(Incoming { buffer, len: if fits { len } else { 0 }, verified })
    }

    #[inline]
    fn can_send(&self) -> bool {
        self.transmit.has_room()
    }

    #[inline]
    fn send(&mut self, Outgoing { mut buffer, len, offload }: Outgoing) {
        frame::prepare(&mut buffer, len, offload);
        self.transmit.lend(buffer, HEADER, HEADER_LEN + len as usize, 0);
    }

    #[inline]
    fn reclaim(&mut self) -> Option<DmaBuf> {
        self.transmit.recover().map(|(buffer, _)| buffer)
    }

    #[inline]
    fn flush(&mut self) {
        self.transmit.ring.flush();
        self.receive.ring.flush();
    }

    /// QEMU 7.2 leaves out barriers on a machine with one CPU, so [`Ring::flush`] can miss the card's
    /// request. With the event index the card never asks again, and the ring would stop for good.
    fn remind(&mut self) {
        self.transmit.ring.notify();
        self.receive.ring.notify();
    }

    #[inline]
    fn arm(&mut self, on_reclaim: bool) -> bool {
        self.receive.ring.arm();
        if on_reclaim {
            self.transmit.ring.arm();
        } else {
            self.transmit.ring.disarm();
        }
        // We ask and then look, the device publishes and then looks: one of us sees the other.
        barrier::full();
        self.receive.ring.is_drained() && (!on_reclaim || self.transmit.ring.is_drained())
    }
}
