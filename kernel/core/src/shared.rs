//! The little that cores share outside their rings.

use crate::{MAX_CORES, frame::Mac, mail::Mailbox};
use core::net::Ipv4Addr;
use core::sync::atomic::{AtomicU8, AtomicU64, Ordering, fence};
use smoltcp::wire::Ipv4Cidr;

/// What is worth waking a core for. Each level includes the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cargo {
    None,
    /// A frame to receive or to send.
    Frames,
    /// One of its own buffers, coming back.
    Buffers,
}

/// Alone on its cache line, so that a core going to sleep disturbs no other.
#[derive(Debug, Default)]
#[repr(align(64))]
struct Sleeper(AtomicU8);

#[derive(Default)]
pub(crate) struct Shared {
    pub mailboxes: [Mailbox; MAX_CORES],
    /// The address above its prefix length, or zero. Only the control core writes it.
    address: AtomicU64,
    /// The gateway's Ethernet address, or zero. Only the control core writes it.
    gateway: AtomicU64,
    sleepers: [Sleeper; MAX_CORES],
}

/// The box's address in a form that is quick to compare.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Address(u64);

impl Address {
    #[inline]
    pub fn ip(self) -> Ipv4Addr {
        Ipv4Addr::from_bits((self.0 >> 8) as u32)
    }

    #[inline]
    pub fn is_neighbour(self, other: Ipv4Addr) -> bool {
        u64::from(self.ip().to_bits() ^ other.to_bits()) >> (32 - self.0 as u8) == 0
    }

    pub fn cidr(self) -> Option<Ipv4Cidr> {
        (self.0 != 0).then(|| Ipv4Cidr::new(self.ip(), self.0 as u8))
    }
}

impl Shared {
    #[inline]
    pub fn address(&self) -> Address {
        Address(self.address.load(Ordering::Relaxed))
    }

    pub fn set_address(&self, cidr: Option<Ipv4Cidr>) {
        let word = cidr.map_or(0, |cidr| {
            u64::from(cidr.address().to_bits()) << 8 | u64::from(cidr.prefix_len())
        });
        self.address.store(word, Ordering::Relaxed);
    }

    pub fn gateway(&self) -> Option<Mac> {
        let word = self.gateway.load(Ordering::Relaxed);
        let [a, b, c, _] = bytemuck::cast(word);
        (word != 0).then_some([a, b, c])
    }

    pub fn set_gateway(&self, mac: Option<Mac>) {
        self.gateway
            .store(mac.map_or(0, |[a, b, c]| bytemuck::cast([a, b, c, 0])), Ordering::Relaxed);
    }

    /// Says what `core` wants to be woken for. It looks at its rings once more after this.
    #[inline]
    pub fn wake_for(&self, core: usize, cargo: Cargo) {
        self.sleepers[core].0.store(cargo as u8, Ordering::Relaxed);
        // With the fence in `should_wake`: either the sleeper sees the cargo, or its sender the sleeper.
        if cargo != Cargo::None {
            fence(Ordering::SeqCst);
        }
    }

    /// Whether `core` must be woken for the cargo just put in its ring.
    #[inline]
    pub fn should_wake(&self, core: usize, cargo: Cargo) -> bool {
        fence(Ordering::SeqCst);
        self.sleepers[core].0.load(Ordering::Relaxed) >= cargo as u8
    }
}
