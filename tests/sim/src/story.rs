//! One run: set up, work through the faults, recover, give everything back, and lose power.

use crate::host::{Host, Operator, User};
use crate::scenario::{Fault, Scenario};
use crate::stage::{Dice, Stage};
use crate::wire::Weather;
use crate::world::World;
use crate::{Detail, Seen, Tally};
use gimbal_base::{Instant, Span};
use rand::{SeedableRng, rngs::SmallRng};
use std::{cell::Cell, rc::Rc};

/// The operator, between tasks.
type Desk = Rc<Cell<Option<Operator>>>;

pub(crate) fn dice(seed: u64) -> Dice {
    Dice(SmallRng::seed_from_u64(seed).into())
}

/// Runs one seed, and returns what it came across.
///
/// # Panics
///
/// If the target breaks a promise.
pub fn run(seed: u64, detail: Detail) -> Tally {
    let dice = dice(seed);
    let world = &mut World::new(Stage::new(Scenario::draw(&dice), dice, detail));
    let stage = world.stage.clone();
    let (scenario, dice) = (&stage.scenario, &stage.dice);
    stage.count(Seen::Run);
    stage.count_if(scenario.cores > 1, Seen::SeveralCores);
    stage.count_if(scenario.patience < Span::from_secs(1), Seen::DepthOne);
    let desk: Desk = Rc::new(Some(Operator::new(&stage)).into());
    operate(world, &desk, async |operator, host| operator.prepare(host).await);
    world.finish(Span::from_secs(20), "the volumes are made");

    // Hosts work in bursts, and faults strike during those, so that little time is spent on idle
    // IO.
    let longest = dice.pick(&[100, 3000, 20_000]);
    let mut beat = stage.now() + Span::from_millis(20);
    let beats = (0..dice.within(3..9)).map(|_| (beat, beat += dice.millis(2..longest)).0);
    let beats: Rc<[Instant]> = beats.collect();
    world.wire.weather = Weather::draw(&stage);
    for host in 0..scenario.hosts.len() {
        let (beats, end) = (beats.clone(), beat + Span::from_secs(10));
        world.start(host, async move |host| User::new(host).work(beats, end).await);
    }
    let times = beats.clone();
    operate(world, &desk, async move |operator, host| operator.churn(host, &times).await);
    for &beat in beats.iter().filter(|_| !scenario.faults.is_empty()) {
        world.run_to(beat + dice.micros(10..10_000));
        inflict(world, dice.pick(&scenario.faults));
    }
    world.finish(Span::from_secs(600), "the hosts have done their work");

    // A vanished host that asked for no keep-alives is found only by TCP's.
    let has_slow_timer = scenario.hosts.iter().any(|host| host.kato_ms == 0);
    let limit = Span::from_secs(if has_slow_timer { 200 } else { 60 });
    world.wire.weather = Weather::default();
    audit(world, limit, 4);
    settle(world, limit);
    operate(world, &desk, async |operator, host| operator.audit(host).await);
    world.finish(limit, "the operator has looked");

    world.cut_power(Span::ZERO);
    world.run_to(stage.now() + Span::from_millis(100));
    operate(world, &desk, async |operator, host| operator.audit(host).await);
    world.finish(limit, "the operator has looked again");
    audit(world, limit, 0);
    stage.tally.take()
}

fn operate(
    world: &mut World,
    desk: &Desk,
    task: impl AsyncFnOnce(&mut Operator, &Rc<Host>) + 'static,
) {
    let desk = desk.clone();
    world.start(world.stage.scenario.hosts.len(), async move |host| {
        let mut operator = desk.take().expect("the operator does one thing at a time");
        task(&mut operator, &host).await;
        desk.set(Some(operator));
    });
}

pub(crate) fn audit(world: &mut World, limit: Span, writes: u64) {
    for host in 0..world.stage.scenario.hosts.len() {
        world.start(host, async move |host| User::new(host).audit(writes).await);
    }
    world.finish(limit, "every host is served again");
}

pub(crate) fn settle(world: &mut World, limit: Span) {
    let is_idle = |world: &World| world.machine.as_ref().is_some_and(|it| it.in_use() == [0; 2]);
    world.run(limit, "every connection and buffer is back", is_idle);
}

pub(crate) fn inflict(world: &mut World, fault: Fault) {
    let stage = world.stage.clone();
    let (dice, now) = (&stage.dice, stage.now());
    let (span, drive) = (dice.millis(1..8000), dice.within(0..world.drives.len()));
    let until = now + span;
    trace!(stage, "fault: {fault:?}, for {} ms or of drive {drive}", span.millis());
    match fault {
        // These last throughout.
        Fault::Loss | Fault::Reordering | Fault::Duplication | Fault::Deletion => {}
        Fault::Storm => {
            world.wire.storm = (dice.within(50..400), until);
            stage.outage.extend(until + span);
        }
        Fault::LinkFlap => {
            stage.count(Seen::LinkFlap);
            world.cut_link(until);
            // TCP backs off, and so may wait as long again.
            stage.outage.extend(until + span);
        }
        Fault::RingStall => {
            let until = now + dice.millis(1..500);
            world.machine.iter_mut().for_each(|machine| machine.stall_card(until));
        }
        Fault::PowerCut => {
            stage.count(Seen::PowerCut);
            world.cut_power(dice.millis(1..2000));
        }
        Fault::MediaErrors | Fault::Slowness | Fault::Hang | Fault::Fatal | Fault::Removal => {
            let record = &stage.records[drive];
            if fault == Fault::Slowness || fault != Fault::MediaErrors && record.errors.covers(now)
            {
                record.timeouts.extend(until + Span::from_secs(30));
            }
            record.errors.extend(until);
            record.troubled.set(true);
            world.drives[drive].borrow_mut().inflict(fault, until);
        }
    }
}
