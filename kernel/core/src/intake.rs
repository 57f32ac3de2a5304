//! From an arriving frame to the core, the port and the socket that it is for.

use crate::frame::Segment;
use crate::merge::{Merger, is_mergeable};
use crate::shared::Address;
use crate::{Platform, run::Worker};
use core::fmt::Write;
use gimbal_base::Instant;
use gimbal_drivers::drive::DriveQueue;
use gimbal_drivers::nic::{Incoming, NicQueue};

/// Frames taken from the NIC, and from other cores, in one pass.
const FRAME_BUDGET: usize = 128;

impl<N: NicQueue, D: DriveQueue, P: Platform> Worker<N, D, P> {
    #[inline]
    pub(crate) fn take_frames(&mut self, now: Instant) {
        let address = self.stack.link.shared.address();
        if address != self.stack.address {
            self.readdress(address);
        }
        let Some(mut merger) = self.merger.take() else { return };
        for _ in 0..FRAME_BUDGET {
            let Some(frame) = self.stack.link.receive() else { break };
            self.take(&mut merger, frame, now);
        }
        self.stack.link.next_ring();
        for _ in 0..FRAME_BUDGET {
            let Some(frame) = self.stack.link.receive_crossed() else { break };
            self.take(&mut merger, frame, now);
        }
        self.drain(&mut merger, now);
        self.merger = Some(merger);
    }

    #[inline(never)]
    fn take(&mut self, merger: &mut Merger, frame: Incoming, now: Instant) {
        let segment = Segment::parse(&frame);
        let here = self.stack.link.core;
        let owner = segment.and_then(|segment| {
            let closed = || (self.metrics_port != Some(segment.port())).then_some(here);
            self.layout.core_of_port(segment.port()).or_else(closed)
        });
        let (owner, is_control) = (owner.unwrap_or(self.layout.control_core()), owner.is_none());
        if owner != here {
            return self.stack.link.forward(owner, frame);
        }
        match (segment, &mut self.control) {
            (Some(segment), _) if !segment.is_intact(frame.verified) => {}
            (Some(segment), _) if !is_control && !is_mergeable(&segment) => {
                self.drain(merger, now);
                self.deliver(&segment, now);
            }
            (Some(segment), _) if !is_control && merger.append(&segment) => {}
            (Some(_), _) if !is_control => {
                self.drain(merger, now);
                return merger.hold(frame);
            }
            (_, Some(control)) => control.receive(&mut self.stack.link, &frame, now),
            _ => {}
        }
        self.stack.link.recycle(frame.buffer);
    }

    #[inline(always)]
    fn drain(&mut self, merger: &mut Merger, now: Instant) {
        if merger.is_empty() {
            return;
        }
        if let Some(segment) = merger.waiting() {
            self.deliver(&segment, now);
        }
        if let Some(frame) = merger.clear() {
            self.stack.link.recycle(frame.buffer);
        }
    }

    #[inline(never)]
    fn deliver(&mut self, segment: &Segment<'_>, now: Instant) {
        let address = self.stack.address;
        if segment.destination() != address.ip() {
            return;
        }
        let gateway = if address.is_neighbour(segment.source()) {
            None
        } else {
            self.stack.link.shared.gateway()
        };
        let peer = gateway.unwrap_or(segment.sender);
        match self.ports.iter_mut().find(|port| port.number == segment.port()) {
            Some(port) => port.deliver(&mut self.stack, &self.office, segment, peer, now),
            None => self.stack.refuse(peer, segment.packet),
        }
    }

    #[cold]
    fn readdress(&mut self, address: Address) {
        self.stack.set_address(address);
        let mut text = heapless::String::<15>::new();
        write!(text, "{}", self.advertise.unwrap_or(address.ip()))
            .expect("an address has at most 15 characters");
        for port in &mut self.ports {
            port.target.advertise(&text);
        }
    }
}
