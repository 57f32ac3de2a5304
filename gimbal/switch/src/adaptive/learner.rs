//! The slow path: once a period, turns what the drive did into terms for the data path.

use gimbal_base::{Instant, Span};

use super::markup::Markup;
use super::period::{Period, Tally};
use super::prices::{Prices, SIZES, Shape};
use super::share::{FRACTION, MOST_DEBT, Share};
use super::survey::{Demand, Phase, Survey};
use super::window::{Company, Setting, Window};
use crate::{Congestion, Latency, Snapshot, size::PAGE_BYTES, wheel::Wheel};

/// The IOs that the average tenant sends in its turn: in company, and alone.
const TURN: (u64, u64) = (2, 16);
/// A tenant keeps the share that it missed over this long, and over at least this many IOs.
const BANK: (Span, u64) = (Span::from_millis(32), 16);
/// How long the window stays narrow after an ordinary and a latency-sensitive tenant had company.
const LINGER: [Span; 2] = [Span::from_secs(2), Span::from_secs(10)];
/// How long the window favours a tenant that was left short of its share.
const PINCH: Span = Span::from_secs(1);
/// A tenant's commands in flight that move no data: in company, and alone.
const COMMANDS: (u32, u32) = (4, 32);
/// A survey lapses if no period ends for this long, as when its tenants have left.
const SURVEY_LAPSE: Span = Span::from_millis(100);

/// What the data path noticed in a period, besides completions.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    /// The sum of the steps that tenants took on the round robin's clock.
    pub steps: u64,
    /// A bit for each kind of heavy tenant that was served, but for fickle ones in company.
    pub kinds: u16,
    /// Whether the window is what stopped the last dispatch.
    pub held_back: bool,
    /// Whether a tenant was left short of its share.
    pub pinched: bool,
    /// Whether such a tenant was deep enough that a somewhat narrower window would cure that.
    pub squeezed: bool,
    /// The most demanding company that a tenant arrived in.
    pub company: Company,
}

/// What the data path goes by.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// The work in flight at which tenants wait, and at which latency-sensitive ones do.
    pub limit: u64,
    pub express_limit: u64,
    /// The deficit that a tenant may keep.
    pub bank: u64,
    /// The work that a tenant should keep outstanding for each unit of its weight.
    pub credit_per_weight: u32,
    /// The commands that move no data that a tenant may have in flight.
    pub commands: u32,
    /// Whether there is one tenant, whom a survey only watches.
    pub alone: bool,
    /// The kind of tenant for which a survey holds the others back, and until when.
    pub subject: Shape,
    pub survey_until: Instant,
    /// The least that their IOs are taken to cost, since their own prices may be guesses.
    pub trickle_price: u32,
}

impl Terms {
    /// Whether a survey holds a tenant back.
    #[inline]
    pub fn holds(&self, share: &Share, now: Instant) -> bool {
        now < self.survey_until && !(share.kind == self.subject || share.modest || share.sensitive)
    }
}

#[derive(Debug)]
pub struct Learner {
    pub prices: Prices,
    survey: Survey,
    markup: Markup,
    window: Window,
    setting: Setting,
    company_until: [Instant; 2],
    pinched_until: Instant,
    bank: u64,
    /// The round robin's clock when the period began.
    clock: u64,
    /// The part of the work that one unit of weight was entitled to.
    part: f32,
    congestion: Congestion,
    last: Period,
}

impl Learner {
    pub fn new() -> Self {
        let (window, setting) = (Window::new(), Setting::default());
        Self {
            prices: Prices::new(),
            survey: Survey::default(),
            markup: Markup::default(),
            bank: window.limit(setting) << FRACTION,
            window,
            setting,
            company_until: [Instant::ZERO; 2],
            pinched_until: Instant::ZERO,
            clock: 0,
            part: 1.0,
            congestion: Congestion::UnderUsed,
            last: Period::default(),
        }
    }

    /// Notes who uses the drive, and tells whether that changes the terms.
    pub fn meet(&mut self, company: Company, now: Instant) -> bool {
        if company > Company::Alone {
            let sensitive = usize::from(company == Company::Sensitive);
            self.company_until[sensitive] = now + LINGER[sensitive];
        }
        let company = match self.company_until.map(|until| now < until) {
            [_, true] => Company::Sensitive,
            [true, _] => Company::Ordinary,
            _ => Company::Alone,
        };
        core::mem::replace(&mut self.setting.company, company) != company
    }

    pub fn observe(
        &mut self,
        period: Period,
        activity: Activity,
        rounds: &mut Wheel,
        now: Instant,
    ) {
        self.congestion = self.window.congestion(&period, self.setting);
        if self.window.observe(&period, activity, self.setting) {
            self.survey.doubt();
        }
        if self.setting.phase == Phase::Resting
            && let Some(factor) = self.markup.observe(&period)
        {
            self.prices.mark_up(factor);
        }
        let demand = Demand {
            kinds: activity.kinds,
            alone: self.setting.company == Company::Alone,
            strained: activity.held_back || self.congestion == Congestion::Overloaded,
        };
        if self.survey.observe(&period, demand, &mut self.prices, now) {
            self.window.reprice();
        }

        if activity.pinched {
            self.pinched_until = now + PINCH;
        }
        self.setting.pinched = now < self.pinched_until;
        self.setting.phase = self.survey.subject().map_or(Phase::Resting, |(_, phase)| phase);
        self.meet(activity.company, now);

        let most = MOST_DEBT.cast_unsigned();
        let step = (activity.steps / period.total.ios).clamp(1, most);
        rounds.quantum = step * if self.setting.company > Company::Alone { TURN.0 } else { TURN.1 };
        let moved = rounds.clock.wrapping_sub(self.clock) as f32;
        self.clock = rounds.clock;
        let missed = moved / period.length.nanos() as f32 * BANK.0.nanos() as f32;
        self.bank = (3 * self.bank + (missed as u64).max(BANK.1 * step).min(most)) / 4;
        let part = (moved / (1 << FRACTION) as f32 / period.total.work as f32).min(1.0);
        self.part += (part - self.part) / 2.0;
        self.last = period;
    }

    pub fn terms(&self, now: Instant) -> Terms {
        let Tally { ios, work, .. } = self.last.total;
        // Room for two IOs, so that the drive has one while the other is replaced.
        let limit = self.window.limit(self.setting).max(work / ios.max(1) + 1);
        let subject = self.survey.subject();
        Terms {
            limit,
            express_limit: 2 * limit + u64::from(self.last.dearest),
            bank: self.bank,
            credit_per_weight: (2.0 * self.part * limit as f32) as u32,
            commands: if self.setting.company > Company::Alone { COMMANDS.0 } else { COMMANDS.1 },
            alone: self.setting.company == Company::Alone,
            subject: subject.map_or_else(Shape::default, |(shape, _)| shape),
            survey_until: subject.map_or(Instant::ZERO, |_| now + SURVEY_LAPSE),
            trickle_price: (self.last.length.nanos() / ios.max(1)).try_into().unwrap_or(u32::MAX),
        }
    }

    pub fn mean_latency(&self) -> Span {
        self.last.total.mean_latency()
    }

    pub fn snapshot(&self) -> Snapshot {
        let last = &self.last;
        let threshold = Span::from_nanos(self.window.threshold(self.setting) as u64);
        let latency = |shapes| Latency { average: Tally::sum(shapes).mean_latency(), threshold };
        let (read, write) = (self.prices.of(false, 1.0), self.prices.of(true, 1.0));
        let bytes = last.total.pages as f32 * PAGE_BYTES as f32;
        Snapshot {
            congestion: self.congestion,
            bytes_per_sec: (bytes * 1e9 / last.length.nanos() as f32) as u64,
            write_cost_milli: (1000.0 * write / read) as u32,
            read: latency(&last.shapes[..SIZES]),
            write: latency(&last.shapes[SIZES..]),
            budget_bytes: (self.window.limit(self.setting) as f32 / read * PAGE_BYTES as f32)
                as u64,
            ..Snapshot::default()
        }
    }
}
