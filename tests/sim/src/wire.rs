//! The network: segments in flight, and what befalls them.

use crate::scenario::Fault;
use crate::segment::Segment;
use crate::stage::Stage;
use crate::{Detail, Seen};
use gimbal_base::{Instant, Span};
use std::{collections::BTreeMap, rc::Rc};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum To {
    Host,
    Target,
    /// Likewise, with a bit flipped.
    TargetDamaged,
}

/// How many segments in a thousand meet each fate.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Weather {
    loss: u32,
    reordering: u32,
    duplication: u32,
}

impl Weather {
    /// No worse than TCP must ride out without any host noticing.
    pub fn draw(stage: &Stage) -> Self {
        let rate =
            |fault, most| if stage.scenario.has(fault) { stage.dice.scaled(1..most) } else { 0 };
        Self {
            loss: rate(Fault::Loss, 20) as u32,
            reordering: rate(Fault::Reordering, 100) as u32,
            duplication: rate(Fault::Duplication, 100) as u32,
        }
    }
}

pub(crate) struct Wire {
    stage: Rc<Stage>,
    pub weather: Weather,
    /// A heavier loss, and when it ends.
    pub storm: (u32, Instant),
    /// By time of arrival, and then in the order sent.
    flying: BTreeMap<(Instant, u64), (To, Segment)>,
    sent: u64,
}

impl Wire {
    pub fn new(stage: Rc<Stage>) -> Self {
        let (weather, storm) = Default::default();
        Self { stage, weather, storm, flying: BTreeMap::new(), sent: 0 }
    }

    /// Sends a segment by a way that is `detour` longer than the usual one.
    pub fn send(&mut self, mut to: To, segment: Segment, detour: Span) {
        let stage = self.stage.clone();
        let (dice, now) = (&stage.dice, stage.now());
        let loss = if now < self.storm.1 { self.storm.0 } else { self.weather.loss };
        if dice.per_mille(loss) {
            if stage.count_if(to == To::Host || loss == 1000 || !dice.one_in(4), Seen::Lost) {
                return self.show("lost", to, &segment);
            }
            stage.count(Seen::Damaged);
            to = To::TargetDamaged;
        }
        let mut at = now + stage.scenario.latency + detour;
        if stage.count_if(dice.per_mille(self.weather.duplication), Seen::Duplicated) {
            self.launch(at + dice.micros(1..500_000), to, segment.clone());
        }
        if stage.count_if(dice.per_mille(self.weather.reordering), Seen::Reordered) {
            at += dice.micros(1..5000);
        }
        self.launch(at, to, segment);
    }

    fn launch(&mut self, at: Instant, to: To, segment: Segment) {
        self.sent += 1;
        self.flying.insert((at, self.sent), (to, segment));
    }

    pub fn due(&self) -> Instant {
        self.flying.first_key_value().map_or(Instant::NEVER, |((at, _), _)| *at)
    }

    /// The next segment that has arrived.
    pub fn arrival(&mut self) -> Option<(To, Segment)> {
        let first = self.flying.first_entry().filter(|first| first.key().0 <= self.stage.now())?;
        let (to, segment) = first.remove();
        self.show("arrives", to, &segment);
        Some((to, segment))
    }

    fn show(&self, fate: &str, to: To, segment: &Segment) {
        if self.stage.detail == Detail::Segments {
            trace!(self.stage, "    to {to:?} {fate}: {segment}");
        }
    }
}
