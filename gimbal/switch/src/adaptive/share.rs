//! What the adaptive scheduler knows of one tenant.

use core::num::NonZeroU16;

use gimbal_base::{Instant, Span};

use super::prices::{DEAREST, Quote, Shape};
use crate::{Class, Policy};

/// Fraction bits of the round robin's clock, which counts nanoseconds of work per unit of weight.
pub const FRACTION: u32 = 10;
/// No tenant owes more than this on that clock. One that seems to has been away while it wrapped.
pub const MOST_DEBT: i64 = (4 * DEAREST as i64) << FRACTION;
/// How many IOs of another shape it takes, at most, to change a tenant's kind.
const HABIT: u32 = 16;
/// A tenant's kind may change once in this long, with two changes in hand. One that changes faster
/// is fickle, until at most the second time after it has stopped.
const CHANGES: (Span, Span) = (Span::from_millis(500), Span::from_secs(2));

#[derive(Clone, Debug)]
pub struct Share {
    weight: NonZeroU16,
    pub sensitive: bool,
    /// It has been using less than its share, and has not caught up since.
    pub modest: bool,
    /// The shape that most of its work has had lately.
    pub kind: Shape,
    lead: u32,
    /// Until then it changes kind too often for a survey to catch it at one.
    pub fickle_until: Instant,
    /// When its changes of kind will have been forgotten.
    calm_at: Instant,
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
            fickle_until: Instant::ZERO,
            calm_at: Instant::ZERO,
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
    pub fn vote(&mut self, Quote { price, shape }: Quote, now: Instant) {
        self.price = price;
        if shape == self.kind {
            self.lead = self.lead.min(price * HABIT) + price;
        } else if self.lead > price {
            self.lead -= price;
        } else {
            (self.kind, self.lead) = (shape, price);
            if self.calm_at > now + CHANGES.0 {
                self.fickle_until = self.calm_at;
            }
            self.calm_at = (self.calm_at.max(now) + CHANGES.0).min(now + CHANGES.1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_repeated_changes_of_kind_make_a_tenant_fickle_and_not_for_long() {
        let fickle_until = |changes: u64, millis: u64| {
            let mut share = Share::default();
            for (index, shape) in (0..changes).zip(Shape::all().skip(1).cycle()) {
                let now = Instant::ZERO + Span::from_millis(index * millis);
                share.vote(Quote { price: 1, shape }, now);
            }
            share.fickle_until - Instant::ZERO
        };
        assert_eq!(fickle_until(2, 1), Span::ZERO);
        assert_eq!(fickle_until(100, 500), Span::ZERO);
        assert!((Span::from_secs(2)..=Span::from_secs(3)).contains(&fickle_until(100, 10)));
    }
}
