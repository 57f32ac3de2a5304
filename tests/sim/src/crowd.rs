//! Runs with hundreds of hosts, on the pools of a machine with 2 GiB.

use crate::host::{Controller, Lost, Terms, User};
use crate::scenario::{DriveSpec, Fault, HostSpec, Scenario, TenantSpec};
use crate::stage::Stage;
use crate::story::{self, dice};
use crate::world::World;
use crate::{Detail, Tally};
use gimbal_base::{Instant, Span};
use gimbal_wire::Status;
use std::{cell::Cell, rc::Rc};

const HOSTS: usize = 256;
/// What is left of 2 GiB after the image, its stacks and its first heap, with room to spare.
const MEMORY: usize = 1984 << 20;
const LIMIT: Span = Span::from_secs(60);
const SERVED: &str = "a host within the limits is served";

/// One drive, and tenants of one host with four connections each.
fn crowd(seed: u64, scheduler: &'static str) -> World {
    let dice = dice(seed);
    let drive = DriveSpec { mebibytes: 96, labelled: false, depth: 1023, ..DriveSpec::draw(&dice) };
    let host = |name| HostSpec {
        queues: 3,
        kato_ms: 5000,
        largest: 8192,
        in_capsule: 8192,
        dawdles: false,
        ..HostSpec::draw(&dice, name, name)
    };
    let mut scenario = Scenario {
        cores: 2,
        memory: MEMORY,
        scheduler,
        drives: vec![drive],
        tenants: vec![TenantSpec::default(); HOSTS],
        hosts: (0..HOSTS).map(host).collect(),
        faults: Vec::new(),
        patience: Span::from_secs(5),
        ..Scenario::draw(&dice)
    };
    (scenario.card.queues, scenario.card.info.receive_slots) = (1, 256);
    let mut world = World::new(Stage::new(scenario, dice, Detail::None));
    world.run_to(Instant::ZERO + Span::from_millis(100));
    world
}

/// 256 hosts desert their controllers at the same moment, with writes held up in the network, and
/// connect again at once. The old connections fill the port until the target finds them dead.
///
/// # Panics
///
/// If a host is not served again within 20 s, or the target breaks another promise.
pub fn reconnect_at_once(seed: u64) -> Tally {
    let world = &mut crowd(seed, "adaptive");
    let moment = world.stage.now() + Span::from_secs(10);
    for host in 0..HOSTS {
        world.start(host, async move |host| {
            let (stage, mut user) = (host.stage.clone(), User::new(host.clone()));
            let mut controller = user.connect().await.expect(SERVED);
            user.write(&mut controller, 4).await.expect(SERVED);
            controller.idle(moment - stage.now()).await.expect(SERVED);
            user.desert(controller, stage.dice.millis(1..3000)).await;
            let mut controller = loop {
                match user.connect().await {
                    Ok(controller) => break controller,
                    Err(_) => host.sleep(stage.dice.millis(200..2000)).await,
                }
            };
            user.write(&mut controller, 12).await.expect(SERVED);
            assert!(stage.now() < moment + Span::from_secs(20), "host {} is late", host.number);
            controller.idle(moment + Span::from_secs(25) - stage.now()).await.expect(SERVED);
            user.check(&mut controller, 0).await.expect(SERVED);
        });
    }
    world.finish(LIMIT, "every host is back");
    story::settle(world, LIMIT);
    world.stage.tally.take()
}

/// A drive disappears, and is given every large buffer before that is noticed.
///
/// # Panics
///
/// If a command does not fail within 5 s, or the target breaks another promise.
pub fn lose_a_whole_pool(seed: u64) -> Tally {
    let world = &mut crowd(seed, "off");
    let moment = world.stage.now() + Span::from_secs(10);
    for host in 0..HOSTS {
        // One after another, or the card would drop most of their frames.
        let turn = Span::from_micros(500 * host as u64);
        world.start(host, async move |host| {
            let (stage, mut user) = (host.stage.clone(), User::new(host));
            let mut controller = user.connect().await.expect(SERVED);
            controller.idle(moment + turn - stage.now()).await.expect(SERVED);
            for _ in 0..2 {
                assert!(user.flood(&mut controller).await.expect(SERVED) != 0);
            }
            assert!(stage.now() < moment + Span::from_secs(5), "the errors came late");
        });
    }
    world.run_to(moment);
    story::inflict(world, Fault::Removal);
    world.finish(LIMIT, "every command has failed");
    let left = world.machine.as_ref().map(|machine| machine.free_large_buffers(0));
    assert_eq!(left, Some(0), "the drive was given up before it had every buffer");
    story::settle(world, LIMIT);
    world.stage.tally.take()
}

/// What a target held at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capacity {
    /// Tenants with a controller.
    pub tenants: usize,
    /// Connections, all with a queue.
    pub connections: usize,
}

/// Connects 256 tenants, sees one more refused as busy, and then adds controllers until those are
/// too. All that were admitted must then still work.
///
/// # Panics
///
/// If a refusal is not a clean one, or the target breaks another promise.
pub fn fill_to_the_limits(seed: u64) -> Capacity {
    let world = &mut crowd(seed, "adaptive");
    let (is_full, capacity) = (Rc::new(Cell::new(false)), Rc::new(Cell::new(Capacity::default())));
    for host in 0..HOSTS {
        let (is_full, capacity) = (is_full.clone(), capacity.clone());
        world.start(host, async move |host| {
            let mut user = User::new(host);
            let mut controller = user.connect().await.expect(SERVED);
            capacity.update(|it| Capacity { tenants: it.tenants + 1, ..it });
            while !is_full.get() {
                controller.idle(Span::from_secs(1)).await.expect(SERVED);
            }
            user.write(&mut controller, 8).await.expect(SERVED);
            user.check(&mut controller, 0).await.expect(SERVED);
        });
    }
    world.run(LIMIT, "every tenant is connected", |_| capacity.get().tenants == HOSTS);

    let is_refused = Rc::new(Cell::new(false));
    let (refused, full) = (is_refused.clone(), is_full.clone());
    world.start(HOSTS, async move |host| {
        let (stage, busy) = (&host.stage, Some(Lost::Refused(Status::CONNECT_BUSY)));
        let bare = |spec| Terms::new(stage, HostSpec { queues: 0, kato_ms: 0, ..spec });
        let stranger = bare(HostSpec { name: HOSTS, ..stage.scenario.hosts[0] });
        assert_eq!(Controller::connect(&host, &stranger).await.err(), busy);
        let mut held = Vec::new();
        let refusal = loop {
            let terms = bare(stage.scenario.hosts[held.len() % HOSTS]);
            match Controller::connect(&host, &terms).await {
                Ok(controller) => held.push(controller),
                Err(lost) => break lost,
            }
        };
        assert_eq!(Some(refusal), busy);
        host.sleep(Span::from_millis(100)).await;
        refused.set(true);
        while !full.get() {
            host.sleep(Span::from_secs(1)).await;
        }
    });
    world.run(LIMIT, "the port is full", |_| is_refused.get());
    let [connections, _] = world.machine.as_ref().expect("the power is on").in_use();
    is_full.set(true);
    world.finish(LIMIT, "every host has worked");
    story::settle(world, Span::from_secs(200));
    Capacity { connections, ..capacity.get() }
}
