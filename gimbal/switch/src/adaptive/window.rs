//! How much work may be at the drive. Work is counted in nanoseconds at learned prices, so the
//! window is also about the latency that it causes.
//!
//! Among several tenants it is a few times the drive's unloaded latency: enough to keep the drive
//! full, while the rest of the queue stays in the switch, where it can be reordered. If that leaves
//! the drive short of what a survey saw it do, feedback widens it.

use gimbal_base::Span;

use super::{learner::Activity, period::Period, survey::Phase};
use crate::Congestion;

/// The window of a lone tenant, which only a newcomer's first IO has to wait for.
const ALONE: f32 = 200e6;
/// The longest unloaded latency that is believed, and that window until the drive has been heard.
const SLOWEST: f32 = 50e6;
/// The widest window among several tenants, unless the drive's own latency calls for more.
const WIDEST: f32 = 16e6;
/// In unloaded latencies: the narrowest window beside ordinary and latency-sensitive tenants, the
/// window while a write buffer drains, and the most that a survey takes beside a sensitive tenant.
const ORDINARY: f32 = 8.0;
const SENSITIVE: f32 = 4.4;
const DRAINING: f32 = 4.0;
const SURVEY: f32 = 32.0;
/// The share of the drive's capacity below which the window widens. It is lower while some tenant
/// is left short of its own share, since a wider window would take more from that tenant.
const AIM: f32 = 0.975;
const AIM_WHEN_PINCHED: f32 = 0.92;
/// Reads and writes get in each other's way, so this much less is expected of an even mix.
const INTERFERENCE: f32 = 0.1;
/// The time in which a shortfall of the whole capacity would widen the window e-fold.
const RESPONSE: f32 = 60e6;
/// The most shortfall or excess that counts, so that a stall does not throw the window open.
const MOST_ERROR: f32 = 0.25;
/// How far a squeezed tenant can narrow the window, and the error at which it then widens again.
const LEAST_WIDENING: f32 = 0.25;
const RECOVERY: f32 = 0.004;
/// The times over which the pace is averaged: for control, and the two whose difference is drift.
const HORIZONS: [f32; 3] = [64e6, 500e6, 8e9];
const DRIFT: f32 = 1.25;

/// Who uses the drive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Company {
    #[default]
    Alone,
    Ordinary,
    Sensitive,
}

impl Company {
    fn narrowest(self) -> f32 {
        if self == Self::Sensitive { SENSITIVE } else { ORDINARY }
    }
}

/// What the window is set by, besides the drive.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setting {
    pub company: Company,
    pub phase: Phase,
    /// Whether some tenant has lately been left short of its share.
    pub pinched: bool,
}

#[derive(Debug)]
pub struct Window {
    /// The pace of a full drive: 1 for one kind of tenant, once its price is right.
    capacity: f32,
    /// The unloaded latency of the present mix.
    unloaded: f32,
    /// The lowest latency of any IO so far.
    fastest: f32,
    /// How far feedback has widened the window.
    widening: f32,
    paces: [f32; 3],
    /// The time that those averages have seen.
    age: f32,
}

impl Window {
    /// Starts at about a hundred small IOs, in case the drive is slow.
    pub fn new() -> Self {
        Self {
            capacity: 0.05,
            unloaded: WIDEST / 10.0,
            fastest: SLOWEST,
            widening: 1.0,
            paces: [0.0; 3],
            age: 0.0,
        }
    }

    /// The latency above which the drive counts as congested.
    pub fn threshold(&self, Setting { company, phase, .. }: Setting) -> f32 {
        let latencies = match (company, phase) {
            (Company::Alone, _) => return if self.fastest < SLOWEST { ALONE } else { SLOWEST },
            (Company::Ordinary, Phase::Measuring) => return self.widest(),
            (Company::Sensitive, Phase::Measuring) => SURVEY,
            (_, Phase::Draining) => DRAINING,
            (_, Phase::Resting) => company.narrowest(),
        };
        self.widest().min(latencies * self.unloaded * self.widening)
    }

    fn widest(&self) -> f32 {
        // A size that has only ever been seen under load has too high an unloaded latency.
        let unloaded = self.unloaded.min(8.0 * self.fastest);
        (1.25 * ORDINARY * unloaded).clamp(WIDEST, 2.0 * SLOWEST)
    }

    /// How a period's latency compares with the threshold.
    pub fn congestion(&self, period: &Period, setting: Setting) -> Congestion {
        match period.total.mean_latency().nanos() as f32 / self.threshold(setting) {
            _ if !period.is_full() => Congestion::UnderUsed,
            ..1.25 => Congestion::Avoidance,
            ..2.0 => Congestion::Congested,
            _ => Congestion::Overloaded,
        }
    }

    pub fn limit(&self, setting: Setting) -> u64 {
        (self.threshold(setting) * self.capacity) as u64
    }

    /// Takes in a period, and tells whether the drive or the mix has changed since prices were set.
    pub fn observe(&mut self, period: &Period, activity: Activity, setting: Setting) -> bool {
        let Setting { company, phase, pinched } = setting;
        let length = period.length.min(Span::from_millis(100)).nanos() as f32;
        let (pace, fullness) = (period.pace(), period.fullness());
        self.fastest = self.fastest.min(period.fastest.nanos() as f32);
        let unloaded = period.unloaded_latency().clamp(1e3, SLOWEST);
        let weight = if unloaded * 4.0 < self.unloaded { 1.0 } else { weight(length, HORIZONS[0]) };
        self.unloaded += (unloaded - self.unloaded) * weight;

        // A narrow window can itself hold the pace down, so it cannot show that capacity has fallen.
        let slow = period.total.mean_latency().nanos() as f32 >= self.widest();
        let wide = slow || phase == Phase::Measuring || self.threshold(setting) >= self.widest();
        let floor = if wide { 0.0 } else { self.capacity.min(1.0) };
        let capacity = self.capacity.min(pace / fullness).max(pace).max(floor);
        let far = capacity > self.capacity * 4.0 || capacity * 8.0 < self.capacity;
        // A pace above 1 may be no more than a lull between waves of garbage collection.
        let horizon = HORIZONS[usize::from(!wide && self.capacity >= 1.0)];
        let weight = if far { 0.5 } else { self::weight(length, horizon) };
        self.capacity = (self.capacity + (capacity - self.capacity) * weight).clamp(1e-6, 1e6);

        if phase != Phase::Resting || !(activity.held_back || slow && period.is_full()) {
            return false;
        }
        self.age += length;
        for (average, horizon) in self.paces.iter_mut().zip(HORIZONS) {
            *average += (pace - *average) * self::weight(length, horizon.min(self.age - length));
        }
        let [pace, lately, usually] = self.paces;
        if company != Company::Alone && !slow {
            let writes = period.write_share();
            let expected = 1.0 - INTERFERENCE * 2.0 * writes.min(1.0 - writes);
            let error = if pinched { AIM_WHEN_PINCHED } else { AIM } * expected
                - pace / self.capacity.min(1.0);
            self.steer(error, activity.squeezed, length / RESPONSE, company);
        }
        lately > usually * DRIFT || usually > lately * DRIFT
    }

    /// Widens the window while the drive falls short of the aim by `error`. Otherwise it returns to
    /// its usual width, or goes below that for a tenant that it squeezes.
    fn steer(&mut self, error: f32, squeezed: bool, time: f32, company: Company) {
        let most = (self.widest() / (company.narrowest() * self.unloaded) * 1.01).max(1.0);
        let (push, least, most) = match error {
            0.0.. => (error.min(MOST_ERROR), LEAST_WIDENING, most),
            _ if squeezed => (-MOST_ERROR, LEAST_WIDENING, most),
            _ if self.widening < 1.0 => (RECOVERY, LEAST_WIDENING, 1.0),
            _ => (error.max(-MOST_ERROR), 1.0, most),
        };
        self.widening = (self.widening * (1.0 + push * time)).clamp(least, most);
    }

    /// Starts again from prices that a full drive has just confirmed.
    pub fn reprice(&mut self) {
        (self.capacity, self.age) = (1.0, 0.0);
    }
}

/// The weight of a sample of this length in an average over `horizon`.
fn weight(length: f32, horizon: f32) -> f32 {
    length / (length + horizon)
}
