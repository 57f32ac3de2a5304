//! A core's way to the wire: its NIC queue if it has one, and a ring to and from each other core.
//!
//! Frames cross between cores by moving their buffer, never by copying it. A buffer always
//! returns to the core that it belongs to, and each ring has room for all that both ends own.

use crate::merge::WORTH_COPYING;
use crate::shared::{Cargo, Shared};
use crate::{MAX_CORES, Platform};
use alloc::{collections::VecDeque, sync::Arc, vec::Vec};
use gimbal_drivers::dma::DmaBuf;
use gimbal_drivers::nic::{Incoming, NicInfo, NicQueue, Outgoing};
use rtrb::{Consumer, Producer};

/// Transmit buffers that replies never take. They are for ARP and DHCP, and for the
/// acknowledgements and resets that arrivals provoke.
const RESERVED: usize = 4;

/// What a buffer is for. With its core, this makes its `home`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Receive,
    Transmit,
}

pub(crate) fn home(core: usize, purpose: Purpose) -> u32 {
    (core as u32) << 1 | purpose as u32
}

#[derive(Debug)]
pub(crate) enum Crossing {
    Arrived(Incoming),
    Send(Outgoing),
    Return(DmaBuf),
}

/// One core's ends of the rings, each with the number of the core at its other end.
#[derive(Debug, Default)]
pub(crate) struct Rings {
    pub to: [Option<Producer<Crossing>>; MAX_CORES],
    pub from: Vec<Consumer<Crossing>>,
}

pub(crate) struct Link<N> {
    pub core: usize,
    pub info: NicInfo,
    pub shared: Arc<Shared>,
    nic: Option<N>,
    /// The core that sends for us if we have no queue.
    uplink: usize,
    free: Vec<DmaBuf>,
    /// How many buffers one large segment may take, if it is cut here for a NIC that cannot.
    pub burst: usize,
    /// Frames that found the NIC's ring full.
    backlog: VecDeque<Outgoing>,
    rings: Rings,
    /// The ring in `rings.from` to read next.
    turn: usize,
    /// Cores that got a frame, and cores that got a buffer back, since the last flush.
    crossed: [u8; 2],
    /// Our receive buffers that other cores hold, and how many of those are too many.
    lent: usize,
    lent_limit: usize,
    /// Other cores' transmit buffers that we hold, and how many of those are too many.
    borrowed: usize,
    borrowed_limit: usize,
}

/// What a [`Link`] is made of.
pub(crate) struct LinkParts<N> {
    pub core: usize,
    pub info: NicInfo,
    pub shared: Arc<Shared>,
    pub nic: Option<N>,
    pub uplink: usize,
    pub receive: Vec<DmaBuf>,
    pub transmit: Vec<DmaBuf>,
    pub rings: Rings,
}

impl<N: NicQueue> Link<N> {
    pub fn new(parts: LinkParts<N>) -> Self {
        let LinkParts { core, info, shared, mut nic, uplink, receive, transmit, rings } = parts;
        let cuts = info.segments_up_to.is_none() && usize::from(info.mtu) <= WORTH_COPYING;
        let lent_limit = receive.len().div_ceil(2).max(1);
        if let Some(nic) = &mut nic {
            receive.into_iter().for_each(|buffer| nic.post(buffer));
            nic.flush();
        }
        Self {
            core,
            info,
            shared,
            nic,
            uplink,
            backlog: VecDeque::with_capacity(transmit.len() * (rings.from.len() + 1)),
            borrowed_limit: transmit.len() / 2,
            burst: if cuts { transmit.len() / 4 } else { 0 },
            free: transmit,
            rings,
            turn: 0,
            crossed: [0; 2],
            lent: 0,
            lent_limit,
            borrowed: 0,
        }
    }

    /// The next frame from our own NIC queue.
    #[inline]
    pub fn receive(&mut self) -> Option<Incoming> {
        self.nic.as_mut()?.receive()
    }

    /// Whether the link has come up or gone down since the last call.
    pub fn change(&mut self) -> Option<bool> {
        self.nic.as_mut()?.link_change()
    }

    /// The next frame that another core received for us. The rest is dealt with on the way, and
    /// there is no more of it than there are buffers.
    #[inline]
    pub fn receive_crossed(&mut self) -> Option<Incoming> {
        let mut empty = 0;
        while empty < self.rings.from.len() {
            match self.rings.from[self.turn].pop() {
                Ok(Crossing::Arrived(frame)) => return Some(frame),
                Ok(Crossing::Send(frame)) => {
                    self.borrowed += 1;
                    self.send(frame);
                }
                Ok(Crossing::Return(buffer)) => {
                    self.lent -= usize::from(buffer.home == home(self.core, Purpose::Receive));
                    self.recycle(buffer);
                }
                Err(_) => {
                    empty += 1;
                    self.next_ring();
                }
            }
        }
        None
    }

    /// Moves on to the next core's ring, so that a busy one does not shut out the rest.
    #[inline]
    pub fn next_ring(&mut self) {
        self.turn = if self.turn + 1 >= self.rings.from.len() { 0 } else { self.turn + 1 };
    }

    /// Hands a frame from our own queue to the core that it is for.
    #[inline]
    pub fn forward(&mut self, core: usize, frame: Incoming) {
        self.lent += 1;
        self.cross(core, Crossing::Arrived(frame));
    }

    /// Sends a buffer that has served home.
    #[inline]
    pub fn recycle(&mut self, buffer: DmaBuf) {
        match &mut self.nic {
            Some(nic) if buffer.home == home(self.core, Purpose::Receive) => nic.post(buffer),
            _ if buffer.home == home(self.core, Purpose::Transmit) => self.free.push(buffer),
            _ => self.cross(buffer.home as usize >> 1, Crossing::Return(buffer)),
        }
    }

    fn cross(&mut self, core: usize, crossing: Crossing) {
        self.crossed[usize::from(matches!(crossing, Crossing::Return(_)))] |= 1 << core;
        let pushed = self.rings.to[core].as_mut().is_some_and(|ring| ring.push(crossing).is_ok());
        assert!(pushed, "the ring to core {core} has room for every buffer");
    }

    /// Whether [`Self::buffer`] has one.
    pub fn has_buffer(&self) -> bool {
        !self.free.is_empty()
    }

    /// How many transmit buffers are free.
    pub fn free_buffers(&self) -> usize {
        self.free.len()
    }

    /// Whether there is a buffer for a connection's replies.
    #[inline]
    pub fn can_send(&self) -> bool {
        self.free.len() > RESERVED + self.burst
    }

    /// A transmit buffer, even one of the reserve.
    #[inline]
    pub fn buffer(&mut self) -> Option<DmaBuf> {
        self.free.pop()
    }

    #[inline]
    pub fn send(&mut self, frame: Outgoing) {
        match &mut self.nic {
            Some(nic) if self.backlog.is_empty() && nic.can_send() => nic.send(frame),
            Some(_) => self.backlog.push_back(frame),
            None => self.cross(self.uplink, Crossing::Send(frame)),
        }
    }

    /// Takes back the buffers of frames that have left, and sends those that waited for room.
    #[inline]
    pub fn reclaim(&mut self) {
        while let Some(buffer) = self.nic.as_mut().and_then(N::reclaim) {
            self.borrowed -= usize::from(buffer.home != home(self.core, Purpose::Transmit));
            self.recycle(buffer);
        }
        while let Some(nic) = &mut self.nic
            && let Some(frame) = self.backlog.pop_front_if(|_| nic.can_send())
        {
            nic.send(frame);
        }
    }

    /// Tells the NIC and the other cores of all that they have been given.
    #[inline]
    pub fn flush(&mut self, platform: &impl Platform) {
        if let Some(nic) = &mut self.nic {
            nic.flush();
        }
        let [frames, buffers] = core::mem::take(&mut self.crossed);
        let mut cores = frames | buffers;
        while cores != 0 {
            let core = cores.trailing_zeros() as usize;
            cores &= cores - 1;
            if self.shared.should_wake(
                core,
                if frames >> core & 1 != 0 { Cargo::Frames } else { Cargo::Buffers },
            ) {
                platform.wake(core);
            }
        }
    }

    /// Arranges to be woken for work, and for buffers if we are `starved` of them or someone may
    /// be. Returns false if there is something to do already.
    #[inline]
    pub fn arm(&mut self, starved: bool) -> bool {
        let on_reclaim =
            starved || !self.backlog.is_empty() || self.borrowed >= self.borrowed_limit;
        if !self.nic.as_mut().is_none_or(|nic| nic.arm(on_reclaim)) {
            return false;
        }
        if self.rings.from.is_empty() {
            return true;
        }
        let cargo =
            if starved || self.lent >= self.lent_limit { Cargo::Buffers } else { Cargo::Frames };
        self.shared.wake_for(self.core, cargo);
        self.rings.from.iter().all(Consumer::is_empty)
    }

    /// See [`NicQueue::remind`].
    pub fn remind(&mut self) {
        if let Some(nic) = &mut self.nic {
            nic.remind();
        }
    }

    /// The core is running again, and needs no waking.
    #[inline]
    pub fn awake(&self) {
        self.shared.wake_for(self.core, Cargo::None);
    }
}
