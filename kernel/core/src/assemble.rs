//! Start-up: from devices and memory to cores that are ready to run. Only management allocates afterwards.

use crate::connection::Connection;
use crate::control::Control;
use crate::link::{Crossing, Link, LinkParts, Purpose, Rings, home};
use crate::mail::Office;
use crate::management::Blueprint;
use crate::memory::{Batch, CACHE_LINE, Plan, PortPlan};
use crate::merge::Merger;
use crate::port::Port;
use crate::run::{Unstarted, Worker};
use crate::shared::Shared;
use crate::stack::Stack;
use crate::{Layout, Platform, drive_port};
use alloc::{boxed::Box, sync::Arc, vec::Vec};
use gimbal_auth::Random;
use gimbal_base::Instant;
use gimbal_config::Config;
use gimbal_drivers::dma::{Arena, DmaBuf, OutOfMemory};
use gimbal_drivers::drive::{DriveQueue, MAX_TRANSFER};
use gimbal_drivers::nic::{NicInfo, NicQueue};
use gimbal_manage::DriveFacts;
use gimbal_target::{
    Buffers, Directory, Drive, Export, LARGE_BUFFER, Listing, QueueId, SMALL_BUFFER, Target,
};
use gimbal_wire::{QueueKind, tcp::DISCOVERY_PORT};

/// What the drives need their buffers aligned to.
const PAGE: usize = 4096;

const _: () = assert!(LARGE_BUFFER <= MAX_TRANSFER);

/// A drive that is up.
#[derive(Debug)]
pub struct Attached<D> {
    /// Its number in the [`Layout`].
    pub number: usize,
    /// What hosts are told of it.
    pub export: Export,
    /// Its queues.
    pub queue: D,
}

/// What the cores are made from.
pub struct Parts<N, D, P> {
    /// The configuration.
    pub config: Config,
    /// Which core does what.
    pub layout: Layout,
    /// The network card.
    pub nic: NicInfo,
    /// Its queues, for core 0 onwards: at least one, and at most one a core.
    pub nic_queues: Vec<N>,
    /// The drives.
    pub drives: Vec<Attached<D>>,
    /// Each core gets a clone.
    pub platform: P,
    /// Stands in for `random`, if there is none, in TCP's sequence numbers and DHCP's ids.
    pub seed: u64,
    /// For secrets and challenges. Without it there is no authentication.
    pub random: Option<Random>,
}

/// The result of [`assemble`].
pub struct Assembled<N, D, P: Platform> {
    /// The cores, in order. Each is [started](Unstarted::start) on its own processor.
    pub cores: Vec<Unstarted<N, D, P>>,
    /// How many connections each drive takes.
    pub connections: usize,
}

/// Builds the cores, taking what they need from `arena`. Part of that goes to `grow_heap`.
pub fn assemble<N: NicQueue, D: DriveQueue, P: Platform + Clone>(
    parts: Parts<N, D, P>,
    arena: &mut Arena,
    grow_heap: impl FnOnce(&'static mut [u8]),
    now: Instant,
) -> Result<Assembled<N, D, P>, OutOfMemory> {
    let Parts { config, layout, nic: info, nic_queues, drives, platform, seed, mut random } = parts;
    let queues = nic_queues.len();
    assert!(
        (1..=layout.cores()).contains(&queues),
        "{queues} NIC queues for {} cores",
        layout.cores()
    );
    let plan = Plan::new(arena.remaining(), &info, queues, layout.cores(), drives.len())?;
    grow_heap(arena.take(plan.heap, PAGE)?);

    let listing = |drive: &Attached<D>| Listing {
        drive: drive.number,
        nqn: drive.export.nqn.clone(),
        serial: drive.export.serial.clone(),
        route: gimbal_tcp::route(drive_port(drive.number)),
    };
    let listings = drives.iter().map(listing).collect();
    let directory = Arc::new(Directory {
        listings,
        switch: config.switch.clone(),
        credits: config.credits,
        auth: config.auth,
    });
    let facts: Vec<_> = drives.iter().map(facts).collect();
    let shared = Arc::new(Shared::default());
    let office = Office { platform, shared: shared.clone(), control_core: layout.control_core() };
    let seed = random.as_mut().map_or(seed, |random| u64::from_le_bytes(random.bytes()));
    let mut fork = || random.as_mut().map(Random::fork);
    let mut nic_queues = nic_queues.into_iter();
    let mut cores = Vec::with_capacity(layout.cores());
    for (core, rings) in rings(layout.cores(), &plan).into_iter().enumerate() {
        let nic = nic_queues.next();
        let receive =
            Batch { count: if nic.is_some() { plan.receive.count } else { 0 }, ..plan.receive };
        let mut link = Link::new(LinkParts {
            core,
            info,
            shared: shared.clone(),
            nic,
            uplink: core % queues,
            receive: buffers(arena, receive, CACHE_LINE, home(core, Purpose::Receive))?,
            transmit: buffers(arena, plan.transmit, CACHE_LINE, home(core, Purpose::Transmit))?,
            rings,
        });
        let control = (core == layout.control_core())
            .then(|| Box::new(Control::new(&mut link, &config, drives.len(), !seed)));
        cores.push(Worker {
            office: office.clone(),
            layout,
            stack: Stack::new(link, seed.rotate_left(8 * core as u32)),
            merger: Some(Box::new(Merger::new())),
            ports: Vec::new(),
            control,

            metrics_port: config.metrics_port,
            advertise: config.network.advertise,
            first: 0,
            tick_at: now,
            sweep_at: now,
        });
    }

    for Attached { number, export, queue } in drives {
        let drive = Drive {
            export,
            io_depth: queue.depth(QueueKind::Io),
            admin_depth: queue.depth(QueueKind::Admin),
        };
        let port = port(
            drive_port(number),
            Some((drive, queue)),
            &directory,
            plan.drive,
            arena,
            fork(),
            now,
        )?;
        cores[layout.core_of_drive(number)].ports.push(port);
    }
    let control = &mut cores[layout.control_core()];
    control.ports.push(port(DISCOVERY_PORT, None, &directory, plan.discovery, arena, fork(), now)?);
    let mut blueprint = Some(Blueprint { config, drives: facts, random });
    let cores = cores
        .into_iter()
        .map(|worker| Unstarted {
            blueprint: blueprint.take_if(|_| worker.control.is_some()),
            worker,
        })
        .collect();
    Ok(Assembled { cores, connections: plan.drive.connections })
}

fn facts<D>(Attached { number, export, .. }: &Attached<D>) -> DriveFacts {
    let first = export.namespaces().first();
    let block_size = 1 << first.map_or(9, |namespace| namespace.block_shift);
    DriveFacts {
        number: *number,
        port: drive_port(*number),
        serial: export.serial.clone(),
        model: export.model.clone(),
        nqn: export.nqn.clone(),
        bytes: first.map_or(0, |namespace| namespace.blocks.saturating_mul(block_size.into())),
        block_size,
        max_transfer: export.max_transfer,
        max_zero: export.max_zero(),
        namespaces: export.namespaces().len(),
    }
}

/// Each core's ends of a ring to and from every other.
fn rings(cores: usize, plan: &Plan) -> Vec<Rings> {
    let mut ends: Vec<Rings> = (0..cores).map(|_| Rings::default()).collect();
    for (from, to) in (0..cores)
        .flat_map(|from| (0..cores).map(move |to| (from, to)))
        .filter(|(from, to)| from != to)
    {
        let (producer, consumer) =
            rtrb::RingBuffer::<Crossing>::new(2 * (plan.receive.count + plan.transmit.count));
        ends[from].to[to] = Some(producer);
        ends[to].from.push(consumer);
    }
    ends
}

fn buffers(
    arena: &mut Arena,
    batch: Batch,
    align: usize,
    home: u32,
) -> Result<Vec<DmaBuf>, OutOfMemory> {
    let mut buffers = Vec::with_capacity(batch.count);
    for _ in 0..batch.count {
        let mut buffer = arena.buffer(batch.len, align)?;
        buffer.home = home;
        buffers.push(buffer);
    }
    Ok(buffers)
}

fn port<D: DriveQueue, P: Platform>(
    number: u16,
    drive: Option<(Drive, D)>,
    directory: &Arc<Directory>,
    plan: PortPlan,
    arena: &mut Arena,
    random: Option<Random>,
    now: Instant,
) -> Result<Port<D, P>, OutOfMemory> {
    let mut pool = |count, len: u32| buffers(arena, Batch { count, len: len as usize }, PAGE, 0);
    let pools = Buffers {
        private: pool(plan.connections + 1, SMALL_BUFFER)?,
        small: pool(plan.small, SMALL_BUFFER)?,
        large: pool(plan.large, LARGE_BUFFER)?,
    };
    let mut connections = Vec::with_capacity(plan.connections);
    for queue in (0..plan.connections as u16).map(QueueId) {
        let (receive, send) =
            (arena.take(plan.rings.0, CACHE_LINE)?, arena.take(plan.rings.1, CACHE_LINE)?);
        connections.push(Connection::new(queue, receive, send));
    }
    let (drive, queue) = drive.unzip();
    Ok(Port::new(
        number,
        Target::new(directory.clone(), drive, pools, random, now),
        queue,
        connections,
    ))
}
