//! One drive model under study: how long to run on it, and what it can do unscheduled.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use gimbal_base::Span;
use gimbal_flash::{Condition, Model};

use crate::contender::{Contender, Knobs};
use crate::scenario::{Group, Scenario, Workload};
use crate::sim::Outcome;

/// The drives that the targets speak of.
pub const DRIVES: [Model; 4] = [Model::Dct983, Model::Qlc, Model::Fast, Model::Cloud];
/// The seed of every sweep. Seeds up to 100 are for development, and none of them is reported.
pub const TUNING_SEED: u64 = 1;
/// The seeds of every reported figure.
pub const REPORTING_SEEDS: [u64; 3] = [101, 102, 103];

/// Makes and runs scenarios on one drive model.
pub struct Lab {
    /// The drive.
    pub model: Model,
    /// Whether hosts keep within their credits.
    pub obey_credits: bool,
    /// The length of runs, in percent of the usual.
    pub length: u64,
    /// Runs already made, by a description of everything that decides them.
    runs: RefCell<HashMap<String, Rc<Outcome>>>,
}

impl Lab {
    /// Runs of the usual length, with stock hosts.
    pub fn new(model: Model) -> Self {
        Self { model, obey_credits: false, length: 100, runs: RefCell::default() }
    }

    /// The same with hosts that do or do not keep within their credits.
    pub fn obeying(self, obey_credits: bool) -> Self {
        Self { obey_credits, ..self }
    }

    /// The same with runs of this percentage of the usual length.
    pub fn shortened(self, length: u64) -> Self {
        Self { length, ..self }
    }

    /// The time measured in a run of the usual length: longer where IOs are fewer.
    fn period(&self) -> Span {
        Span::from_millis(match self.model {
            Model::Fast => 500,
            Model::Dct983 => 1000,
            Model::Qlc => 3000,
            Model::Cloud | Model::Throttle => 30_000,
        })
    }

    fn periods(&self, percent: u64) -> Span {
        Span::from_nanos(self.period().nanos() / 100 * percent)
    }

    /// The time before measuring. The paper's write cost needs 1.6 s to cross its range.
    pub fn warm_up(&self) -> Span {
        self.periods(2 * self.length)
    }

    /// A scenario on this drive.
    pub fn scenario(
        &self,
        condition: Condition,
        groups: impl IntoIterator<Item = Group>,
    ) -> Scenario {
        Scenario {
            model: self.model,
            condition,
            behind_qemu: None,
            groups: groups.into_iter().collect(),
            obey_credits: self.obey_credits,
            warm_up: self.warm_up(),
            measured: self.periods(self.length),
            sample: self.periods(1),
        }
    }

    /// Runs a scenario under a scheduler as tuned for this drive.
    pub fn run(&self, scenario: &Scenario, contender: Contender, seed: u64) -> Rc<Outcome> {
        let run = || Rc::new(contender.run(scenario, &Knobs::tuned(contender, self.model), seed));
        let key = format!("{scenario:?} {contender} {seed}");
        self.runs.borrow_mut().entry(key).or_insert_with(run).clone()
    }

    /// Runs tenants without a scheduler. Only the write buffer has to warm up.
    pub fn unscheduled(
        &self,
        condition: Condition,
        groups: impl IntoIterator<Item = Group>,
    ) -> Rc<Outcome> {
        let scenario = Scenario {
            obey_credits: false,
            warm_up: self.periods(25),
            measured: self.periods(self.length.min(50)),
            ..self.scenario(condition, groups)
        };
        self.run(&scenario, Contender::Fifo, TUNING_SEED)
    }

    /// The bytes a second that a workload gets from the whole drive: 16 tenants, unscheduled.
    pub fn standalone(&self, workload: Workload, condition: Condition) -> f64 {
        self.unscheduled(condition, [Group::new(16, workload)]).rate()
    }

    /// The same in IOs a second.
    pub fn standalone_iops(&self, workload: Workload, condition: Condition) -> f64 {
        self.standalone(workload, condition) / f64::from(workload.bytes)
    }

    /// The mean latency of a lone 4 KiB read, fabric included.
    pub fn unloaded_micros(&self) -> f64 {
        let reader = Group::new(1, Workload::SMALL_READ).depth(1);
        self.unscheduled(Condition::Clean, [reader]).groups[0].mean_micros()
    }

    /// Each tenant's f-Util, by group: its bandwidth over an equal share of its workload's
    /// standalone bandwidth.
    pub fn f_utils(&self, scenario: &Scenario, outcome: &Outcome) -> Vec<Vec<f64>> {
        let tenants = scenario.tenants().count() as f64;
        let groups = scenario.groups.iter().zip(&outcome.groups).map(|(group, got)| {
            let share = self.standalone(group.workload, scenario.condition) / tenants;
            got.rates.iter().map(|rate| rate / share).collect()
        });
        groups.collect()
    }

    /// The lowest f-Util of any tenant over the highest.
    pub fn fairness(&self, scenario: &Scenario, outcome: &Outcome) -> f64 {
        let all = self.f_utils(scenario, outcome).concat();
        lowest(all.iter().copied()) / highest(all)
    }

    /// The mean f-Util: how much of the drive is used, counting each workload at its own cost.
    pub fn utilisation(&self, scenario: &Scenario, outcome: &Outcome) -> f64 {
        mean(self.f_utils(scenario, outcome).concat())
    }
}

/// The least of some figures.
pub fn lowest(figures: impl IntoIterator<Item = f64>) -> f64 {
    figures.into_iter().fold(f64::INFINITY, f64::min)
}

/// The greatest of some figures.
pub fn highest(figures: impl IntoIterator<Item = f64>) -> f64 {
    figures.into_iter().fold(f64::NEG_INFINITY, f64::max)
}

/// The mean of some figures.
pub fn mean(figures: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = figures.into_iter().fold((0.0, 0.0), |(sum, n), x| (sum + x, n + 1.0));
    sum / count
}
