//! All that is kept about one tenant.

use gimbal_base::{Link, Linked};

use crate::{adaptive, caps::Caps, paper, queue::Queues, wheel::Round};

/// The lane of the list of tenants with an overdue IO, which they are in besides their [`Place`].
pub const OVERDUE: usize = 1;
/// The same for tenants with IO of high priority.
pub const URGENT: usize = 2;

/// What a tenant waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Place {
    /// An IO to arrive.
    #[default]
    Empty,
    /// Its turn: the paper's active list.
    Active(Round),
    /// One of its own IOs to complete: the paper's deferred list.
    Deferred,
    /// Its caps to allow another IO.
    Capped(Round),
    /// Whatever the scheduler keeps this line for.
    Line(bool),
}

#[derive(Clone, Debug, Default)]
pub struct Tenant {
    links: [Link; 3],
    pub place: Place,
    pub overdue: bool,
    pub urgent: bool,
    /// How many of its IOs count as overdue because one that is stands behind them.
    pub hurried: u32,
    pub queues: Queues,
    /// Its IOs, whether queued or in flight.
    pub outstanding: u32,
    /// The work that it has been given, on the round robin's clock.
    pub served: u64,
    pub caps: Caps,
    pub slots: paper::Holding,
    pub share: adaptive::Share,
}

impl<const LANE: usize> Linked<LANE> for Tenant {
    #[inline]
    fn link(&mut self) -> &mut Link {
        &mut self.links[LANE]
    }
}
