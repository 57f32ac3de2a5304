//! The network card. It does nothing before its doorbell, and interrupts only when it is armed.

use super::board::Bus;
use crate::Seen;
use crate::segment::Segment;
use crate::stage::Stage;
use crate::wire::{To, Wire};
use gimbal_base::{Instant, Span};
use gimbal_drivers::dma::DmaBuf;
use gimbal_drivers::nic::{HEADROOM, Incoming, NicQueue, Offload, Outgoing};
use std::{cell::RefCell, collections::VecDeque, mem::take, rc::Rc};

const ETHERNET_HEADER: usize = 14;
const HEADERS: usize = ETHERNET_HEADER + 40;

/// One queue pair, which belongs to the core of the same number.
pub(super) struct Pair {
    stage: Rc<Stage>,
    bus: Rc<Bus>,
    core: usize,
    posted: VecDeque<DmaBuf>,
    arrived: VecDeque<Incoming>,
    sending: VecDeque<Outgoing>,
    sent: VecDeque<DmaBuf>,
    /// How many at the ends of `posted` and `sending` the card has not been told of.
    untold: [usize; 2],
    /// Whether an interrupt is asked for on an arrival, and on a departure.
    armed: [bool; 2],
    /// When it next sends.
    pub due: Instant,
    pub stalled_until: Instant,
    pub link_change: Option<bool>,
}

#[derive(Clone)]
pub(super) struct Nic(pub Rc<RefCell<Pair>>);

impl Nic {
    pub fn new(stage: &Rc<Stage>, bus: &Rc<Bus>, core: usize) -> Self {
        Self(Rc::new(RefCell::new(Pair {
            stage: stage.clone(),
            bus: bus.clone(),
            core,
            posted: VecDeque::new(),
            arrived: VecDeque::new(),
            sending: VecDeque::new(),
            sent: VecDeque::new(),
            untold: [0; 2],
            armed: [false; 2],
            due: Instant::NEVER,
            stalled_until: Instant::ZERO,
            link_change: None,
        })))
    }
}

impl Pair {
    fn interrupt(&mut self, cause: usize) {
        if take(&mut self.armed[cause]) {
            self.bus.interrupt(self.core);
        }
    }

    /// Returns false if there is no buffer for the segment.
    pub fn deliver(&mut self, segment: &Segment, damaged: bool) -> bool {
        let has_buffer = self.posted.len() > self.untold[0];
        let Some(mut buffer) = self.posted.pop_front_if(|_| has_buffer) else { return false };
        let (info, dice) = (self.stage.scenario.card.info, &self.stage.dice);
        let verified = info.checksums && !damaged;
        let frame = &mut buffer[HEADROOM..][..info.receives_up_to as usize];
        let len = segment.emit(info.mac, !verified, frame);
        if damaged {
            frame[dice.within(ETHERNET_HEADER..len)] ^= 1 << dice.within(0..8);
        }
        self.arrived.push_back(Incoming { buffer, len: len as u32, verified });
        self.interrupt(0);
        true
    }

    /// Puts the frames that it has been told of on the wire.
    pub fn transmit(&mut self, wire: &mut Wire) {
        if self.stage.now() < self.stalled_until {
            self.due = self.stalled_until;
            return;
        }
        self.due = Instant::NEVER;
        let info = self.stage.scenario.card.info;
        while self.sending.len() > self.untold[1]
            && let Some(Outgoing { buffer, len, offload }) = self.sending.pop_front()
        {
            let on_wire = ETHERNET_HEADER + usize::from(info.mtu);
            let (longest, mss) = match offload {
                Offload::Segment { mss } => (info.segments_up_to.unwrap_or(0) as usize, mss.into()),
                _ => (on_wire, on_wire - HEADERS),
            };
            let is_offered = offload == Offload::None || info.checksums;
            assert!(
                is_offered && len as usize <= longest && HEADERS + mss <= on_wire,
                "{len} bytes, {offload:?}"
            );
            let frame = &buffer[HEADROOM..][..len as usize];
            Segment::parse(frame, offload == Offload::None, mss, |segment| {
                wire.send(To::Host, segment, Span::ZERO)
            });
            self.sent.push_back(buffer);
            self.interrupt(1);
        }
    }

    pub fn has_been_told_all(&self) -> bool {
        self.untold == [0; 2]
    }
}

impl NicQueue for Nic {
    fn post(&mut self, buffer: DmaBuf) {
        let pair = &mut *self.0.borrow_mut();
        pair.posted.push_back(buffer);
        pair.untold[0] += 1;
        assert!(pair.posted.len() <= pair.stage.scenario.card.info.receive_slots.into());
    }

    fn receive(&mut self) -> Option<Incoming> {
        let pair = &mut *self.0.borrow_mut();
        pair.bus.carry(pair.arrived.pop_front())
    }

    fn can_send(&self) -> bool {
        let pair = self.0.borrow();
        pair.sending.len() + pair.sent.len() < pair.stage.scenario.card.send_slots
    }

    fn send(&mut self, frame: Outgoing) {
        assert!(self.can_send(), "the transmit ring is full");
        {
            let pair = &mut *self.0.borrow_mut();
            pair.sending.extend(pair.bus.carry(Some(frame)));
            pair.untold[1] += 1;
        }
        self.0.borrow().stage.count_if(!self.can_send(), Seen::RingFull);
    }

    fn reclaim(&mut self) -> Option<DmaBuf> {
        self.0.borrow_mut().sent.pop_front()
    }

    fn flush(&mut self) {
        let pair = &mut *self.0.borrow_mut();
        if take(&mut pair.untold)[1] != 0 {
            pair.due = pair.due.min(pair.stage.now() + pair.stage.dice.micros(1..16));
        }
    }

    fn arm(&mut self, on_reclaim: bool) -> bool {
        let pair = &mut *self.0.borrow_mut();
        pair.armed = [true, on_reclaim];
        pair.arrived.is_empty() && (!on_reclaim || pair.sent.is_empty())
    }

    fn link_change(&mut self) -> Option<bool> {
        self.0.borrow_mut().link_change.take()
    }
}
