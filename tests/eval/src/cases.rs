//! The named scenarios that the targets, the sweeps and the experiments share.

use std::num::NonZeroU32;

use anyhow::Context;
use gimbal_base::{Instant, Span};
use gimbal_flash::Condition::{self, Clean, Fragmented};

use crate::lab::Lab;
use crate::scenario::{Group, Scenario, Workload};

/// A scenario and its name.
pub type Case = (&'static str, Scenario);

/// The paper's four workloads, each on the drive state that it uses for them.
pub const WORKLOADS: [(&str, Workload, Condition); 4] = [
    ("read-128k", Workload::LARGE_READ, Clean),
    ("write-128k", Workload::LARGE_WRITE, Clean),
    ("read-4k", Workload::SMALL_READ, Fragmented),
    ("write-4k", Workload::SMALL_WRITE, Fragmented),
];

/// Sixteen identical tenants.
pub fn identical(lab: &Lab) -> Vec<Case> {
    let case = |(name, workload, state)| (name, lab.scenario(state, [Group::new(16, workload)]));
    WORKLOADS.map(case).into()
}

/// Sixteen small readers beside four large ones.
pub fn mixed_sizes(lab: &Lab) -> Case {
    let groups = [Group::new(16, Workload::SMALL_READ), Group::new(4, Workload::LARGE_READ)];
    ("sizes", lab.scenario(Clean, groups))
}

/// Sixteen readers beside sixteen writers.
pub fn mixed_types(lab: &Lab) -> [Case; 2] {
    let mix = |state, workloads: [_; 2]| lab.scenario(state, workloads.map(|w| Group::new(16, w)));
    [
        ("types-128k", mix(Clean, [Workload::LARGE_READ, Workload::LARGE_WRITE])),
        ("types-4k", mix(Fragmented, [Workload::SMALL_READ, Workload::SMALL_WRITE])),
    ]
}

/// Every mix of unlike tenants: the paper's three, and three more.
pub fn mixes(lab: &Lab) -> Vec<Case> {
    let readers = Group::new(4, Workload::SMALL_READ);
    let pair = [Workload::SMALL_READ, Workload::SMALL_WRITE].map(|w| Group::new(1, w).depth(128));
    let medium = Workload { bytes: 16 << 10, write_percent: 0 };
    let three = [Workload::SMALL_READ, medium, Workload::SMALL_WRITE].map(|w| Group::new(4, w));
    let more = [
        ("depths", lab.scenario(Fragmented, [readers.clone(), readers.depth(192)])),
        ("pair-4k", lab.scenario(Fragmented, pair)),
        ("three-kinds", lab.scenario(Fragmented, three)),
    ];
    [mixed_sizes(lab)].into_iter().chain(mixed_types(lab)).chain(more).collect()
}

/// Two tenants with unlike weights, each deep enough to fill the drive alone.
pub fn weighted(lab: &Lab) -> Vec<Case> {
    let pair = |weight, workload, state| {
        let tenant = Group::new(1, workload);
        let tenant = tenant.clone().depth(8 * tenant.depth);
        lab.scenario(state, [tenant.clone().weight(weight), tenant])
    };
    vec![
        ("1:1-read-4k", pair(1, Workload::SMALL_READ, Fragmented)),
        ("2:1-write-128k", pair(2, Workload::LARGE_WRITE, Clean)),
        ("3:1-read-128k", pair(3, Workload::LARGE_READ, Clean)),
        ("4:1-write-4k", pair(4, Workload::SMALL_WRITE, Fragmented)),
        ("8:1-read-4k", pair(8, Workload::SMALL_READ, Fragmented)),
    ]
}

/// Open-loop tenants that together ask for a percentage of their workload's standalone rate.
fn offering(lab: &Lab, tenants: u16, workload: Workload, state: Condition, percent: f64) -> Group {
    let iops = lab.standalone_iops(workload, state) * percent / 100.0;
    Group::new(tenants, workload).arriving(iops / f64::from(tenants))
}

fn light(lab: &Lab, state: Condition, percent: f64) -> Group {
    offering(lab, 1, Workload::SMALL_READ, state, percent).sensitive()
}

/// A latency-sensitive reader, the first group, that asks for 2% of the drive's 4 KiB read rate
/// beside sixteen heavy tenants.
pub fn light_reader(lab: &Lab) -> Vec<Case> {
    let beside = |state, heavy: &[Workload]| {
        let heavy = heavy.iter().map(|&workload| Group::new(16 / heavy.len() as u16, workload));
        lab.scenario(state, [light(lab, state, 2.0)].into_iter().chain(heavy))
    };
    vec![
        ("beside-read-4k", beside(Fragmented, &[Workload::SMALL_READ])),
        ("beside-mixed-4k", beside(Fragmented, &[Workload::SMALL_READ, Workload::SMALL_WRITE])),
        ("beside-mixed-128k", beside(Clean, &[Workload::LARGE_READ, Workload::LARGE_WRITE])),
    ]
}

/// Sixteen tenants that all change direction when the warm-up ends.
pub fn flips(lab: &Lab) -> Vec<Case> {
    let flip = |from, to| {
        let flip = Some((Instant::ZERO + lab.warm_up(), to));
        let scenario = lab.scenario(Fragmented, [Group { flip, ..Group::new(16, from) }]);
        Scenario { measured: scenario.warm_up + scenario.measured, ..scenario }
    };
    vec![
        ("to-reads", flip(Workload::SMALL_WRITE, Workload::SMALL_READ)),
        ("to-writes", flip(Workload::SMALL_READ, Workload::SMALL_WRITE)),
    ]
}

/// A modest tenant, and then one of depth 1, beside one of depth 192.
fn bullied(lab: &Lab) -> Vec<Case> {
    let reader = |depth| Group::new(1, Workload::SMALL_READ).depth(depth);
    let beside = |depth| lab.scenario(Fragmented, [reader(depth), reader(192)]);
    vec![("8-beside-192", beside(8)), ("1-beside-192", beside(1))]
}

/// Eight readers and eight writers in open loops, offering these percentages of the drive.
pub fn loaded(lab: &Lab, reads: f64, writes: f64) -> Scenario {
    let loads = [(Workload::SMALL_READ, reads), (Workload::SMALL_WRITE, writes)];
    lab.scenario(
        Fragmented,
        loads.map(|(workload, load)| offering(lab, 8, workload, Fragmented, load)),
    )
}

/// Heavy readers beside one so light that it stays under its share among 256.
pub fn crowd(lab: &Lab, tenants: u16) -> Scenario {
    let heavy = Group::new(tenants, Workload::SMALL_READ).depth(128);
    lab.scenario(Fragmented, [light(lab, Fragmented, 0.2), heavy])
}

/// A reader beside a random writer, as measured on the real image.
fn behind_qemu(lab: &Lab) -> Scenario {
    let groups =
        [Group::new(1, Workload::SMALL_READ), Group::new(1, Workload::SMALL_WRITE).depth(64)];
    let (warm_up, measured) = (Span::from_secs(30), Span::from_secs(30));
    Scenario {
        behind_qemu: NonZeroU32::new(100),
        warm_up,
        measured,
        ..lab.scenario(Fragmented, groups)
    }
}

fn extremes(lab: &Lab) -> Vec<Case> {
    vec![
        ("load-80", loaded(lab, 40.0, 40.0)),
        ("write-overload", loaded(lab, 20.0, 125.0)),
        ("behind-qemu", behind_qemu(lab)),
        ("crowd-256", crowd(lab, 256)),
    ]
}

/// Any case above.
///
/// # Errors
/// If none has this name.
pub fn named(lab: &Lab, name: &str) -> anyhow::Result<Scenario> {
    let families = [identical, mixes, weighted, light_reader, flips, bullied, extremes];
    let all: Vec<_> = families.iter().flat_map(|family| family(lab)).collect();
    let names = all.iter().map(|case| case.0).collect::<Vec<_>>().join(", ");
    let found = all.into_iter().find(|case| case.0 == name);
    Ok(found.with_context(|| format!("there is no case {name:?}: try {names}"))?.1)
}
