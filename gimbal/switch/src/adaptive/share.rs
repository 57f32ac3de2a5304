//! What the adaptive scheduler knows of one tenant.

use core::num::NonZeroU16;

use gimbal_base::Instant;

use super::prices::{DEAREST, Quote, Shape};
use crate::{Class, Policy};

/// Fraction bits of the round robin's clock, which counts nanoseconds of work per unit of weight.
pub const FRACTION: u32 = 10;
/// No tenant owes more than this on that clock. One that seems to has been away while it wrapped.
pub const MOST_DEBT: i64 = (4 * DEAREST as i64) << FRACTION;
/// How many IOs of another shape it takes, at most, to change a tenant's kind.
const HABIT: u32 = 16;

#[derive(Clone, Debug)]
pub struct Share {
    weight: NonZeroU16,
    pub sensitive: bool,
    /// It has been using less than its share, and has not caught up since.
    pub modest: bool,
    /// The shape that most of its work has had lately.
    pub kind: Shape,
    lead: u32,
    /// The price of its last IO.
    pub price: u32,
    /// Its commands at the drive that move no data.
    pub commands: u32,
    /// While a survey holds it back, when it may send again.
    pub trickle_at: Instant,
}

impl Default for Share {
    fn default() -> Self {
        Self {
            weight: Policy::default().weight,
            sensitive: false,
            modest: false,
            kind: Shape::default(),
            lead: 0,
            price: DEAREST,
            commands: 0,
            trickle_at: Instant::ZERO,
        }
    }
}

impl Share {
    pub fn set(&mut self, policy: &Policy) {
        self.weight = policy.weight;
        self.sensitive = policy.class == Class::LatencySensitive;
    }

    #[inline]
    pub fn weight(&self) -> u64 {
        self.weight.get().into()
    }

    /// How far work of this price moves the tenant along the round robin's clock.
    #[inline]
    pub fn step(&self, price: u32) -> u64 {
        (u64::from(price) << FRACTION) / self.weight()
    }

    /// Follows the tenant's kind by majority vote, weighted by price.
    #[inline]
    pub fn vote(&mut self, Quote { price, shape }: Quote) {
        self.price = price;
        if shape == self.kind {
            self.lead = self.lead.min(price * HABIT) + price;
        } else if self.lead > price {
            self.lead -= price;
        } else {
            (self.kind, self.lead) = (shape, price);
        }
    }
}
