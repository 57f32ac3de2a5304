//! What an IO costs: the nanoseconds that the drive spends on each when it does nothing else.
//!
//! Charging this gives every tenant the same fraction of what its workload could get from the whole
//! drive, which is the paper's measure of fairness, f-Util.

use super::period::{Period, Tally};
use crate::size::{MOST_PAGES, Size};

/// Sizes that are learned apart: up to 1, 2, 4, 8, 16 and 32 pages.
pub const SIZES: usize = MOST_PAGES.ilog2() as usize + 1;
/// Each size of read, then each size of write.
pub const SHAPES: usize = 2 * SIZES;

/// Guesses, which matter only until a shape has been measured: what a page costs, how many pages'
/// worth a command adds, and how many reads a write is worth.
const PAGE_NANOS: f32 = 10_000.0;
const COMMAND_PAGES: f32 = 1.0;
const WRITE_COST: f32 = 3.0;
const MOST_MARKUP: f32 = 32.0;
/// The range of a price.
const CHEAPEST: f32 = 64.0;
pub const DEAREST: u32 = 250_000_000;

/// A direction and a range of sizes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shape(u8);

impl Shape {
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (0..SHAPES as u8).map(Self)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    #[inline]
    pub fn bit(self) -> u16 {
        1 << self.0
    }

    pub fn writes(self) -> bool {
        self.index() >= SIZES
    }
}

/// An IO as it is priced.
#[derive(Clone, Copy, Debug)]
pub struct Quote {
    pub price: u32,
    pub shape: Shape,
}

/// A measured price, at the mean size that it was measured at.
#[derive(Clone, Copy, Debug)]
struct Point {
    pages: f32,
    nanos: f32,
}

#[derive(Debug)]
pub struct Prices {
    /// By size: all that the data path looks at.
    table: [Quote; Size::COUNT],
    points: [Option<Point>; SHAPES],
    /// The factor on the measured prices of writes.
    markup: f32,
}

impl Prices {
    pub fn new() -> Self {
        let table = core::array::from_fn(|index| {
            let size = Size::at(index);
            let first = if size.writes() { SIZES as u8 } else { 0 };
            Quote { price: 0, shape: Shape(first + size.pages().next_power_of_two().ilog2() as u8) }
        });
        let mut prices = Self { table, points: [None; _], markup: 1.0 };
        prices.tabulate();
        prices
    }

    #[inline]
    pub fn quote(&self, size: Size) -> Quote {
        self.table[size.index()]
    }

    /// The price of a read or write of any size.
    pub fn of(&self, writes: bool, pages: f32) -> f32 {
        let markup = if writes { self.markup } else { 1.0 };
        (self.measured(writes, pages) * markup).min(DEAREST as f32)
    }

    /// Multiplies the markup on writes.
    pub fn mark_up(&mut self, factor: f32) {
        let markup = (self.markup * factor).clamp(1.0, MOST_MARKUP);
        if core::mem::replace(&mut self.markup, markup) != markup {
            self.tabulate();
        }
    }

    /// Its price without the markup: between measured sizes, or else by the guesses.
    fn measured(&self, writes: bool, pages: f32) -> f32 {
        let guess = |pages| COMMAND_PAGES + pages;
        let cost = if writes { WRITE_COST } else { 1.0 };
        let across = if writes { WRITE_COST } else { 1.0 / WRITE_COST };
        let between = |writes| {
            let mut points = self.points[usize::from(writes) * SIZES..][..SIZES].iter().flatten();
            let below = points.clone().rfind(|point| point.pages <= pages);
            match (below, points.find(|point| point.pages > pages)) {
                (Some(a), Some(b)) => {
                    Some(a.nanos + (b.nanos - a.nanos) * (pages - a.pages) / (b.pages - a.pages))
                }
                (a, b) => a.or(b).map(|only| only.nanos * guess(pages) / guess(only.pages)),
            }
        };
        let price = between(writes).or_else(|| between(!writes).map(|other| other * across));
        price.unwrap_or(PAGE_NANOS * guess(pages) * cost).clamp(CHEAPEST, DEAREST as f32)
    }

    /// The most that writing a page has been seen to cost.
    pub fn per_written_page(&self) -> f32 {
        let measured = self.points[SIZES..].iter().flatten().map(|point| point.nanos / point.pages);
        measured.reduce(f32::max).unwrap_or_else(|| self.of(true, 1.0))
    }

    /// The price of the mean IO of a tally.
    fn of_mean(&self, shape: Shape, tally: &Tally) -> Point {
        let pages = tally.pages as f32 / tally.ios as f32;
        Point { pages, nanos: self.measured(shape.writes(), pages) }
    }

    /// Fits prices to periods, in each of which the drive served mostly one kind of tenant.
    pub fn learn<'a>(&mut self, periods: impl Iterator<Item = &'a Period>) {
        periods.for_each(|period| self.fit(period));
        self.tabulate();
    }

    /// Fits prices to a period in which the write buffer may still have been filling, which makes
    /// writes look cheap, or draining, which makes reads look dear.
    pub fn learn_warily(&mut self, subject: Shape, period: &Period) {
        let tally = &period.shapes[subject.index()];
        let pages = tally.pages as f32 / tally.ios.max(1) as f32;
        let (before, write) = (self.of(subject.writes(), pages), self.measured(true, pages));
        let mut points = self.points;
        self.fit(period);
        // Such a period says nothing that can be trusted of the other shapes in it.
        points[subject.index()] = self.points[subject.index()];
        self.points = points;
        if subject.writes() && self.markup > 1.0 {
            self.markup = (before / self.measured(true, pages)).clamp(1.0, MOST_MARKUP);
        } else if let (false, Some(read)) = (subject.writes(), &mut self.points[subject.index()]) {
            read.nanos = read.nanos.min(write.max(before));
        }
        self.tabulate();
    }

    /// A full drive does a second's work each second. Each shape answers for the error by its part
    /// of the work (Kaczmarz's method), so tenants that mix shapes still teach us about each. A
    /// drive that was not full only bounds the prices.
    fn fit(&mut self, period: &Period) {
        let mut points = [None; SHAPES];
        let (mut sum, mut squares) = (0.0, 0.0);
        for (shape, tally) in Shape::all().zip(&period.shapes).filter(|(_, tally)| tally.ios > 0) {
            let point = self.of_mean(shape, tally);
            let work = point.nanos * tally.ios as f32;
            points[shape.index()] = Some((point, work));
            sum += work;
            squares += work * work;
        }
        let length = period.length.nanos() as f32;
        let error = sum.max(length * period.fullness()).min(length) - sum;
        for (known, seen) in self.points.iter_mut().zip(points) {
            // A shape that was a small part of the work was not measured.
            if let Some((point, work)) = seen.filter(|&(_, work)| work > sum / 8.0) {
                let factor = (1.0 + error * work / squares).max((sum + error) / sum / 2.0);
                *known = Some(Point { nanos: point.nanos * factor, ..point });
            }
        }
    }

    fn tabulate(&mut self) {
        for size in (0..Size::COUNT).map(Size::at) {
            self.table[size.index()].price = self.of(size.writes(), size.pages() as f32) as u32;
        }
    }
}
