//! The schedulers that are compared, and the constants that each is tuned by.

use std::fmt;

use gimbal_base::{Instant, Span};
use gimbal_flash::Model;
use gimbal_switch::{PaperConstants, Scheduler, Settings, Switch, TenantId};

use crate::baselines::{FlashFq, Parda, Reflex};
use crate::scenario::Scenario;
use crate::sim::{Arbiter, Outcome};

/// A scheduler under test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum Contender {
    /// No scheduling: the switch with `scheduler = "off"`.
    #[value(alias = "off")]
    Fifo,
    /// ReFlex: tokens at a fixed rate.
    Reflex,
    /// PARDA: windows at the hosts, sized by latency.
    Parda,
    /// FlashFQ: start-time fair queueing.
    Flashfq,
    /// The switch with `scheduler = "paper"`, tuned for each drive.
    Paper,
    /// The switch with `scheduler = "adaptive"`, which has nothing to tune.
    Adaptive,
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(clap::ValueEnum::to_possible_value(self).expect("none is hidden").get_name())
    }
}

/// Named constants of one scheduler on one drive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Knobs(pub Vec<(&'static str, u64)>);

impl Knobs {
    /// What the last sweep chose.
    pub fn tuned(contender: Contender, model: Model) -> Self {
        let key = format!("{contender} {model} ");
        let line = include_str!("../tuned.txt").lines().find_map(|line| line.strip_prefix(&key));
        let knob = |word: &'static str| {
            let (name, value) = word.split_once('=')?;
            Some((name, value.parse().ok()?))
        };
        Self(line.unwrap_or_default().split_whitespace().filter_map(knob).collect())
    }

    pub(crate) fn get(&self, name: &str) -> u64 {
        let knob = self.0.iter().find(|knob| knob.0 == name);
        knob.unwrap_or_else(|| panic!("tuned.txt lacks {name}: run `cargo xtask eval tune`")).1
    }

    pub(crate) fn micros(&self, name: &str) -> Span {
        Span::from_micros(self.get(name))
    }
}

impl fmt::Display for Knobs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(name, value)| write!(f, " {name}={value}"))
    }
}

impl Contender {
    /// Every scheduler.
    pub const ALL: [Self; 6] =
        [Self::Fifo, Self::Reflex, Self::Parda, Self::Flashfq, Self::Paper, Self::Adaptive];

    /// Its name in tables and plots.
    pub fn title(self) -> &'static str {
        match self {
            Self::Fifo => "FIFO (off)",
            Self::Reflex => "ReFlex",
            Self::Parda => "PARDA",
            Self::Flashfq => "FlashFQ",
            Self::Paper => "Gimbal paper",
            Self::Adaptive => "Gimbal adaptive",
        }
    }

    /// Simulates a scenario under this scheduler.
    pub fn run(self, scenario: &Scenario, knobs: &Knobs, seed: u64) -> Outcome {
        let obey_credits = scenario.obey_credits || self == Self::Parda;
        Scenario { obey_credits, ..scenario.clone() }.run(&mut *self.build(scenario, knobs), seed)
    }

    pub(crate) fn build(self, scenario: &Scenario, knobs: &Knobs) -> Box<dyn Arbiter> {
        let switch = |scheduler, paper| {
            let settings = Settings { scheduler, paper };
            let mut switch = Switch::new(&settings, scenario.limits(), Instant::ZERO);
            for (tenant, group) in (0..).zip(scenario.tenants()) {
                switch.set_policy(TenantId(tenant), group.policy);
            }
            Box::new(switch)
        };
        let slowdown = scenario.behind_qemu.map_or(1, |slowdown| slowdown.get().into());
        match self {
            Self::Fifo => switch(Scheduler::Off, PaperConstants::default()),
            Self::Reflex => Box::new(Reflex::new(scenario, knobs)),
            Self::Parda => Box::new(Parda::new(scenario, knobs)),
            Self::Flashfq => Box::new(FlashFq::new(scenario, knobs)),
            Self::Paper => switch(Scheduler::Paper, paper_constants(knobs, slowdown)),
            Self::Adaptive => switch(Scheduler::Adaptive, PaperConstants::default()),
        }
    }
}

/// The paper's constants for a drive that runs `slowdown` times slower than the one that `knobs`
/// are for, as far as their ranges allow.
pub fn paper_constants(knobs: &Knobs, slowdown: u64) -> PaperConstants {
    let time = |span: Span| Span::from_nanos(span.nanos() * slowdown);
    let rate = |name| ((knobs.get(name) << 20) / slowdown).max(1 << 20);
    let threshold = |name| time(knobs.micros(name)).min(Span::from_millis(1000));
    let (min_threshold, max_bytes_per_sec) =
        (threshold("min_threshold_us"), rate("max_mib_per_sec"));
    let published = PaperConstants::default();
    PaperConstants {
        min_threshold,
        max_threshold: threshold("max_threshold_us").max(min_threshold),
        worst_write_cost: knobs.get("worst_write_cost") as u16,
        slots: knobs.get("slots") as u16,
        min_bytes_per_sec: rate("min_mib_per_sec"),
        write_cost_period: time(published.write_cost_period).min(Span::from_millis(10_000)),
        start_bytes_per_sec: (max_bytes_per_sec / 4).max(1 << 20),
        max_bytes_per_sec,
        ..published
    }
}
