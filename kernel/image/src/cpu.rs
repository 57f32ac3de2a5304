//! Starting cores, and sleeping and waking them.
//!
//! The interrupts that wake a core have no handlers. While it runs, the GIC holds them back. While
//! it sleeps they are masked, and a pending one still ends a WFI. It stays pending until the core
//! acknowledges it, which it does only between waking and polling. So whatever happens after a
//! core's last poll makes its next sleep return at once.

#![allow(unsafe_code)]

use crate::arch::psci::{self, Gate};
use crate::{arch, console::stage, gic, stop, time};
use aarch64_cpu::asm::barrier;
use aarch64_cpu::registers::{CNTP_CTL_EL0, CNTV_CTL_EL0, CNTV_CVAL_EL0, MPIDR_EL1, TPIDR_EL1};
use aarch64_cpu::registers::{Readable, Writeable};
use alloc::{boxed::Box, vec::Vec};
use core::marker::PhantomData;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use gimbal_base::{Instant, Span};
use gimbal_drivers::clock::Clock;
use spin::mutex::SpinMutex;

pub use crate::gic::wake;

/// The most cores that the kernel uses.
pub const MAX_CORES: usize = 8;

/// How long a core may take to start. Hardware needs milliseconds, and a starved emulator seconds.
const START_LIMIT: Span = Span::from_secs(20);

/// What a core runs.
pub type Task = Box<dyn FnOnce(Cpu) + Send>;

static TASKS: [SpinMutex<Option<Task>>; MAX_CORES] = [const { SpinMutex::new(None) }; MAX_CORES];

static BEGUN: [AtomicBool; MAX_CORES] = [const { AtomicBool::new(false) }; MAX_CORES];

/// The index of the calling core.
#[inline]
pub fn current() -> usize {
    TPIDR_EL1.get() as usize % MAX_CORES
}

/// A core's handle on itself.
pub struct Cpu {
    /// The deadline that the timer is set for.
    armed: Instant,
    timer: arm_gic::IntId,
    stays_on_its_core: PhantomData<*const ()>,
}

impl Cpu {
    /// Readies the calling core for sleep. The boot code calls it once on each.
    pub(crate) fn init() -> Result<Self, gic::Error> {
        CNTV_CVAL_EL0.set(u64::MAX);
        CNTV_CTL_EL0.write(CNTV_CTL_EL0::ENABLE::SET);
        // Firmware may have left the watchdog's timer running.
        CNTP_CTL_EL0.set(0);
        Ok(Self { armed: Instant::NEVER, timer: gic::init_core()?, stays_on_its_core: PhantomData })
    }

    /// The core's index, counted from the boot core's 0.
    #[inline]
    pub fn index(&self) -> usize {
        current()
    }

    /// Sleeps until `deadline`, a [`wake`] or an MSI. It may return early, so poll and sleep again.
    #[inline]
    pub fn sleep_until(&mut self, deadline: Instant) {
        if deadline != self.armed {
            self.armed = deadline;
            CNTV_CVAL_EL0.set(time::counter_at(deadline));
            barrier::isb(barrier::SY);
        }
        gic::sleep(|interrupt| {
            // The timer's is a level, which stays up until its deadline moves.
            if interrupt == self.timer {
                self.armed = Instant::NEVER;
                CNTV_CVAL_EL0.set(u64::MAX);
                barrier::isb(barrier::SY);
            }
        });
    }
}

/// Why a core did not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The index is past the last, or its core has been started.
    #[error("there is no core {0} left to start")]
    NoSuchCore(usize),
    /// PSCI returned an error.
    #[error("firmware did not start core {0}: {1}")]
    Refused(usize, smccc::psci::Error),
    /// PSCI returned success, and nothing happened.
    #[error("firmware agreed to start core {0}, but it has not come up")]
    Silent(usize),
}

/// The cores that the kernel can use.
pub struct Cores {
    /// By index, so the boot core's is first.
    affinities: Vec<u64>,
    /// Firmware cannot be relied on to refuse a core that it is still starting.
    started: [bool; MAX_CORES],
    gate: Gate,
}

impl Cores {
    /// Numbers the board's `cpus`, from the calling one.
    pub(crate) fn new(cpus: &[u64], gate: Gate) -> Self {
        const AFFINITY: u64 = 0xff_00ff_ffff;
        let own = MPIDR_EL1.get() & AFFINITY;
        let others = cpus.iter().copied().filter(|&cpu| cpu != own && psci::is_present());
        Self {
            affinities: [own].into_iter().chain(others).take(MAX_CORES).collect(),
            started: core::array::from_fn(|core| core == 0),
            gate,
        }
    }

    pub(crate) fn affinities(&self) -> &[u64] {
        &self.affinities
    }

    /// How many there are, the boot core included.
    pub fn count(&self) -> usize {
        self.affinities.len()
    }

    /// Runs `task` on `core`, and waits for it to begin. If it returns, the core halts.
    pub fn start(&mut self, core: usize, task: Task) -> Result<(), StartError> {
        let affinity = self.affinities.get(core).filter(|_| !self.started[core]);
        let &affinity = affinity.ok_or(StartError::NoSuchCore(core))?;
        self.started[core] = true;
        stage!("starting core {core}, MPIDR {affinity:#x}");
        *TASKS[core].lock() = Some(task);
        // SAFETY: the index is in range, and is used this once.
        let called = unsafe { psci::start(&self.gate, affinity, core) };
        called.map_err(|error| StartError::Refused(core, error))?;
        let begun = || BEGUN[core].load(Relaxed).then_some(());
        time::now.wait(START_LIMIT, begun).ok_or(StartError::Silent(core))
    }
}

/// Where `entry.s` leaves a core that [`Cores::start`] has started.
pub(crate) extern "C" fn secondary() -> ! {
    arch::report_bus_errors();
    let cpu = Cpu::init().unwrap_or_else(|error| stop::stop(error));
    let task = TASKS[current()].lock().take();
    BEGUN[current()].store(true, Relaxed);
    if let Some(task) = task {
        task(cpu);
    }
    stop::halt()
}
