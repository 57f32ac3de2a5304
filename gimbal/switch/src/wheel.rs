//! Tenants in order of when they are due, in constant time: a ring of rounds, each a queue.
//!
//! On a clock of work done this is deficit round robin that skips the rounds in which nobody can
//! send. A tenant's deficit is the clock less the work it has been given, so handing every tenant
//! its quantum is one addition. On a clock of nanoseconds it is a timer wheel.

use gimbal_base::{Linked, List};

const ROUNDS: u32 = u64::BITS;

/// Which queue of a [`Wheel`] an element is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Round(u8);

/// The ring. Clock values wrap, and are compared by their difference.
#[derive(Debug)]
pub struct Wheel {
    queues: [List; ROUNDS as usize],
    /// Bit `n` is set if somebody is due `n` rounds from now.
    occupied: u64,
    current: u32,
    /// Whoever is due by this value belongs to the current round.
    pub clock: u64,
    /// How far a round moves the clock. Never zero.
    pub quantum: u64,
}

impl Wheel {
    pub fn new(clock: u64, quantum: u64) -> Self {
        Self { queues: [const { List::new() }; _], occupied: 0, current: 0, clock, quantum }
    }

    /// How far `due` lies beyond the clock: zero or less once it has come.
    #[inline]
    pub fn until(&self, due: u64) -> i64 {
        due.wrapping_sub(self.clock).cast_signed()
    }

    /// Appends `index` to the round in which `due` comes. If that is beyond the ring it comes up
    /// early, and the caller files it again.
    #[inline(always)]
    pub fn file<T: Linked>(&mut self, items: &mut [T], index: u32, due: u64) -> Round {
        let ahead = match self.until(due) {
            ..=0 => 0,
            wait => {
                ((wait.cast_unsigned() - 1) / self.quantum).min(u64::from(ROUNDS) - 2) as u32 + 1
            }
        };
        let round = (self.current + ahead) % ROUNDS;
        self.occupied |= 1 << ahead;
        self.queues[round as usize].push_back(items, index);
        Round(round as u8)
    }

    /// Doubles the quantum if `due` lies beyond the ring, so that nobody comes up early for long.
    #[inline]
    pub fn widen_for(&mut self, due: u64) {
        if self.until(due) / i64::from(ROUNDS) >= self.quantum.cast_signed() {
            self.quantum *= 2;
        }
    }

    /// Puts `index` first in the current round.
    #[inline]
    pub fn file_first<T: Linked>(&mut self, items: &mut [T], index: u32) -> Round {
        self.occupied |= 1;
        self.queues[(self.current % ROUNDS) as usize].push_front(items, index);
        Round(self.current as u8)
    }

    /// The first element of the current round.
    #[inline]
    pub fn front(&self) -> Option<u32> {
        self.queues[(self.current % ROUNDS) as usize].front()
    }

    /// The first element of the first round that has one, which becomes the current round.
    #[inline]
    pub fn next(&mut self) -> Option<u32> {
        if self.occupied & 1 == 0 {
            self.advance()?;
        }
        self.front()
    }

    /// Takes the first element of the current round.
    #[inline]
    pub fn pop<T: Linked>(&mut self, items: &mut [T]) -> Option<u32> {
        let queue = &mut self.queues[(self.current % ROUNDS) as usize];
        let index = queue.pop_front(items);
        if queue.is_empty() {
            self.occupied &= !1;
        }
        index
    }

    pub fn remove<T: Linked>(&mut self, items: &mut [T], index: u32, Round(round): Round) {
        let queue = &mut self.queues[usize::from(round)];
        queue.remove(items, index);
        if queue.is_empty() {
            self.occupied &= !(1 << ((u32::from(round) + ROUNDS - self.current) % ROUNDS));
        }
    }

    /// The clock of the first round that has somebody in it.
    #[inline]
    pub fn next_clock(&self) -> Option<u64> {
        let ahead = u64::from(self.occupied.trailing_zeros());
        (self.occupied != 0).then(|| self.clock.wrapping_add(ahead * self.quantum))
    }

    /// Moves on to the first round that has somebody in it, if there is one.
    #[inline]
    pub fn advance(&mut self) -> Option<()> {
        self.clock = self.next_clock()?;
        let ahead = self.occupied.trailing_zeros();
        self.current = (self.current + ahead) % ROUNDS;
        self.occupied >>= ahead;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tenant::Tenant;

    #[test]
    fn serves_in_order_across_the_clock_wrapping() {
        let mut items: [Tenant; 4] = Default::default();
        let start = u64::MAX - 15;
        let mut wheel = Wheel::new(start, 10);
        let rounds = [(0, 25), (1, 1_000_000), (2, 0), (3, 11)]
            .map(|(index, wait)| wheel.file(&mut items, index, start.wrapping_add(wait)));
        wheel.remove(&mut items, 3, rounds[3]);
        for (index, waited) in [(2, 0), (0, 30), (1, 630)] {
            wheel.advance().unwrap();
            assert_eq!(wheel.pop(&mut items), Some(index));
            assert_eq!(wheel.clock.wrapping_sub(start), waited);
        }
        assert_eq!(wheel.advance(), None);
    }
}
