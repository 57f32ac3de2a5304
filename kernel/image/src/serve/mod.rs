//! Runs the target on the machine: reads the configuration, starts the devices and then the cores.

pub mod bridges;
mod buses;
mod drives;
mod nic;
mod report;

use crate::arch::crc::HardwareCrc;
use crate::cpu::{self, Cpu};
use crate::stop::{self, stop};
use crate::{heap, log, machine::Machine, say, time, watchdog};
use alloc::boxed::Box;
use buses::Buses;
use gimbal_auth::Random;
use gimbal_base::Span;
use gimbal_config::{Address, Config};
use gimbal_drivers::{mmio::Mmio, nvme, nvme::Nvme};
use gimbal_kernel::{Assembled, Event, Layout, MAX_DRIVES, Parts, Platform, Unstarted, assemble};

/// The longest sleep where some device has no interrupt to end it.
const POLL_INTERVAL: Span = Span::from_micros(50);

#[derive(Clone)]
struct Board;

impl Platform for Board {
    type Crc = HardwareCrc;

    #[inline]
    fn wake(&self, core: usize) {
        cpu::wake(core);
    }

    fn report(&self, event: &Event) {
        report::event(event);
    }

    fn heap_used(&self) -> Option<usize> {
        Some(heap::used())
    }
}

/// Never returns.
pub fn run(mut machine: Machine) -> ! {
    // Before any device is touched, so that a mistake in the file costs nothing.
    let config = machine.config.map_or_else(|| Ok(Config::default()), Config::parse);
    let config = config.unwrap_or_else(|error| stop(format_args!("configuration error: {error}")));

    let mut buses = Buses::scan(&machine);
    let mut slots = buses.find(|function| function.class == nvme::CLASS);
    if slots.len() > MAX_DRIVES {
        say!("only the first {MAX_DRIVES} of {} drives are used", slots.len());
        slots.truncate(MAX_DRIVES);
    }
    let layout = Layout::new(machine.cores.count(), slots.len());
    let nic = buses.start_nic(&mut machine, &config.network, layout, slots.len());
    let (drives, drives_interrupt) = drives::start(&buses, &mut machine, layout, &slots);
    report::advice(&config, machine.config.is_some(), &drives);
    if config.network.address == Address::Dhcp {
        say!("asking DHCP for an address");
    }

    let polling = !(nic.interrupts && drives_interrupt);
    let random = Random::new(&[&buses.read_seed(&mut machine), &machine.entropy]);
    if random.is_none()
        && (config.admin.is_some() || config.tenants.iter().any(|tenant| tenant.keys.is_some()))
    {
        say!(
            "there is no entropy, so nobody can authenticate: add virtio-rng-pci, or use a loader that passes a seed"
        );
    }
    let parts = Parts {
        config,
        layout,
        nic: nic.info,
        nic_queues: nic.queues,
        drives,
        platform: Board,
        seed: machine.seed,
        random,
    };
    let Assembled { mut cores, connections } = assemble(
        parts,
        &mut machine.arena,
        heap::grow,
        time::now(),
    )
    .unwrap_or_else(|_| {
        stop("there is too little memory for this many drives; allow 32 MiB for each, and 64 more")
    });
    defmt::info!(
        "serving on {=usize} cores, {=usize} connections a drive, polling: {=bool}",
        cores.len(),
        connections,
        polling
    );

    for (index, core) in (1..).zip(cores.drain(1..)) {
        let started = machine.cores.start(index, Box::new(move |cpu| work(core, cpu, polling)));
        started.unwrap_or_else(|error| stop(error));
    }
    stop::restart_from_now_on();
    watchdog::start(&mut machine, layout.cores());
    work(cores.remove(0), machine.cpu, polling)
}

#[inline(never)]
fn work(core: Unstarted<nic::NetQueue, Nvme<Mmio>, Board>, mut cpu: Cpu, polling: bool) -> ! {
    let mut core = core.start();
    let has_console = cpu.index() == 0;
    let mut pulse = watchdog::Pulse::default();
    loop {
        let now = time::now();
        pulse.beat(now);
        core.pass(now);
        if !(has_console && log::drain())
            && let Some(until) = core.rest()
        {
            cpu.sleep_until(if polling { until.min(time::now() + POLL_INTERVAL) } else { until });
        }
    }
}
