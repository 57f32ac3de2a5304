//! The network card, of either kind.
//!
//! An enum and not a type parameter: a second copy of the per-core loop would give every function
//! in it two callers, and so cost more in lost inlining than this branch does.

use super::bridges::Bus;
use crate::console::stage;
use crate::{say, stop::stop, time};
use alloc::vec::Vec;
use core::fmt::Display;
use gimbal_drivers::dma::{Arena, DmaBuf};
use gimbal_drivers::nic::{Incoming, NicInfo, NicQueue, Options, Outgoing};
use gimbal_drivers::{bnxt, mmio::Mmio, pci::Function, virtio};

/// A running card.
pub struct Nic {
    pub info: NicInfo,
    pub queues: Vec<NetQueue>,
    /// Whether each queue raises its interrupt.
    pub interrupts: bool,
    /// Whether frames follow the routes.
    pub steered: bool,
}

/// Whether there is a driver for `function` as a network card.
pub fn is_nic(function: &Function<Mmio>) -> bool {
    virtio::is_net(function) || bnxt::is_net(function)
}

/// Starts a function of `bus` that [`is_nic`].
pub fn start(bus: &mut Bus, function: usize, options: &Options, arena: &mut Arena) -> Nic {
    fn failed<T>(error: impl Display) -> T {
        stop(format_args!("the network card failed: {error}"))
    }
    let (config, function) = (bus.config.get_mut(), &bus.functions[function]);
    stage!("starting the network card at {}", function.address);
    if virtio::is_net(function) {
        let virtio::Net { info, queues, interrupts, steered, .. } =
            virtio::Net::start(config, function, options, arena, &time::now).unwrap_or_else(failed);
        Nic {
            info,
            queues: queues.into_iter().map(NetQueue::Virtio).collect(),
            interrupts,
            steered,
        }
    } else {
        let bnxt::Net { info, queues, interrupts, steered, link, firmware: [a, b, c, d], .. } =
            bnxt::Net::start(config, function, options, arena, &time::now).unwrap_or_else(failed);
        say!("the network card has firmware {a}.{b}.{c}.{d}; {link}");
        Nic { info, queues: queues.into_iter().map(NetQueue::Bnxt).collect(), interrupts, steered }
    }
}

/// One core's rings.
#[allow(clippy::large_enum_variant, reason = "a box would cost a load for each call")]
#[repr(u8)]
pub enum NetQueue {
    Virtio(virtio::NetQueue<Mmio>),
    Bnxt(bnxt::NetQueue<Mmio>),
}

macro_rules! either {
    ($self:ident.$($call:tt)*) => {
        match $self {
            Self::Virtio(queue) => queue.$($call)*,
            Self::Bnxt(queue) => queue.$($call)*,
        }
    };
}

impl NicQueue for NetQueue {
    #[inline]
    fn post(&mut self, buffer: DmaBuf) {
        either!(self.post(buffer))
    }

    #[inline]
    fn receive(&mut self) -> Option<Incoming> {
        either!(self.receive())
    }

    #[inline]
    fn can_send(&self) -> bool {
        either!(self.can_send())
    }

    #[inline]
    fn send(&mut self, frame: Outgoing) {
        either!(self.send(frame))
    }

    #[inline]
    fn reclaim(&mut self) -> Option<DmaBuf> {
        either!(self.reclaim())
    }

    #[inline]
    fn flush(&mut self) {
        either!(self.flush())
    }

    fn remind(&mut self) {
        either!(self.remind())
    }

    #[inline]
    fn arm(&mut self, on_reclaim: bool) -> bool {
        either!(self.arm(on_reclaim))
    }

    #[inline]
    fn link_change(&mut self) -> Option<bool> {
        either!(self.link_change())
    }
}
