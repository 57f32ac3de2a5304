//! What all parts of one run share: the clock, the dice, the model and the excuses.

use crate::model::Model;
use crate::scenario::Scenario;
use crate::{Seen, Tally};
use gimbal_base::{Instant, Span};
use rand::distr::uniform::{SampleRange, SampleUniform};
use rand::{Rng, rngs::SmallRng};
use std::cell::{Cell, RefCell};
use std::{fmt, ops::Range};

/// How much of a run is printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// Nothing.
    None,
    /// Commands, faults and the target's reports.
    Events,
    /// Every TCP segment too.
    Segments,
}

/// The only source of chance.
pub(crate) struct Dice(pub RefCell<SmallRng>);

impl Dice {
    pub fn one_in(&self, times: u32) -> bool {
        self.0.borrow_mut().random_ratio(1, times)
    }

    pub fn per_mille(&self, rate: u32) -> bool {
        rate != 0 && self.0.borrow_mut().random_ratio(rate, 1000)
    }

    pub fn within<T: SampleUniform>(&self, range: impl SampleRange<T>) -> T {
        self.0.borrow_mut().random_range(range)
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.within(0..choices.len())]
    }

    /// A number from 1 or more, with each order of magnitude as likely as the next.
    pub fn scaled(&self, range: Range<u64>) -> u64 {
        let power = self.within(range.start.ilog2()..=(range.end - 1).ilog2());
        self.within(range.start.max(1 << power)..range.end.min(2 << power))
    }

    pub fn micros(&self, range: Range<u64>) -> Span {
        Span::from_micros(self.scaled(range))
    }

    pub fn millis(&self, range: Range<u64>) -> Span {
        self.micros(range.start * 1000..range.end * 1000)
    }

    pub fn bytes<const N: usize>(&self) -> [u8; N] {
        self.0.borrow_mut().random()
    }
}

/// The latest time at which something happened that may be blamed for a host's trouble.
#[derive(Default)]
pub(crate) struct Excuse(Cell<Option<Instant>>);

impl Excuse {
    pub fn extend(&self, until: Instant) {
        self.0.update(|before| before.max(Some(until)));
    }

    /// Whether it covers any time from `since` on. A host may take its keep-alive timeout and a
    /// half to notice.
    pub fn covers(&self, since: Instant) -> bool {
        self.0.get().is_some_and(|until| until + Span::from_secs(10) >= since)
    }
}

/// What has happened to one drive.
#[derive(Default)]
pub(crate) struct Record {
    /// Commands may fail, or be slow.
    pub errors: Excuse,
    /// Commands may time out, having met one stall after another.
    pub timeouts: Excuse,
    /// It has had a fault since the target started, so it may be withheld or given up.
    pub troubled: Cell<bool>,
    /// Since the target started it has been in a fatal state, with a volatile cache.
    pub crashed: Cell<bool>,
}

pub(crate) struct Stage {
    pub scenario: Scenario,
    pub detail: Detail,
    pub dice: Dice,
    pub clock: Cell<Instant>,
    pub model: RefCell<Model>,
    pub tally: RefCell<Tally>,
    /// The network or the whole target was out of order.
    pub outage: Excuse,
    /// The card dropped a frame for want of a buffer.
    pub overflow: Excuse,
    pub records: Vec<Record>,
}

impl Stage {
    pub fn new(scenario: Scenario, dice: Dice, detail: Detail) -> Self {
        Self {
            model: Model::new(&scenario, u16::from_le_bytes(dice.bytes())).into(),
            records: scenario.drives.iter().map(|_| Record::default()).collect(),
            scenario,
            detail,
            dice,
            clock: Cell::default(),
            tally: RefCell::default(),
            outage: Excuse::default(),
            overflow: Excuse::default(),
        }
    }

    pub fn now(&self) -> Instant {
        self.clock.get()
    }

    pub fn count(&self, seen: Seen) {
        self.tally.borrow_mut().add(seen);
    }

    /// Counts a situation if it `holds`, and returns that.
    pub fn count_if(&self, holds: bool, seen: Seen) -> bool {
        if holds {
            self.count(seen);
        }
        holds
    }

    pub fn print(&self, line: fmt::Arguments<'_>) {
        let micros = (self.now() - Instant::ZERO).micros();
        println!("{:>4}.{:06} {line}", micros / 1_000_000, micros % 1_000_000);
    }
}
