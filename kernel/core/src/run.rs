//! The loop that each core runs.

use crate::control::Control;
use crate::mail::{Letter, Office};
use crate::merge::Merger;
use crate::port::Port;

use crate::management::{Blueprint, Management};
use crate::stack::Stack;
use crate::{Event, Layout, Platform};
use alloc::{boxed::Box, vec::Vec};
use core::net::Ipv4Addr;
use gimbal_base::{Instant, Span};
use gimbal_drivers::drive::DriveQueue;
use gimbal_drivers::nic::NicQueue;
use gimbal_manage::Pool;

/// The resolution of TCP's timers, and the longest that an acknowledgement waits for a reply.
const TICK: Span = Span::from_millis(5);
const SWEEP: Span = Span::from_secs(1);

/// All that one processor owns.
pub struct Core<N, D, P: Platform> {
    worker: Worker<N, D, P>,
    /// Only the control core has it.
    management: Option<Box<Management<P>>>,
}

/// A core that can still move to the processor that will run it, which the manager's tasks cannot.
pub struct Unstarted<N, D, P: Platform> {
    pub(crate) worker: Worker<N, D, P>,
    pub(crate) blueprint: Option<Blueprint>,
}

/// A core's share of the network and the drives.
pub(crate) struct Worker<N, D, P: Platform> {
    pub office: Office<P>,
    pub layout: Layout,
    pub stack: Stack<N>,
    /// Absent only while it is in use.
    pub merger: Option<Box<Merger>>,
    /// On the control core, the last is the discovery port.
    pub ports: Vec<Port<D, P>>,
    pub control: Option<Box<Control>>,

    pub metrics_port: Option<u16>,
    /// The address for discovery entries, if it is not our own.
    pub advertise: Option<Ipv4Addr>,
    /// The port that sends first, which goes round in case the link's buffers run out.
    pub first: usize,
    pub tick_at: Instant,
    pub sweep_at: Instant,
}

impl<N, D, P: Platform + Clone + 'static> Unstarted<N, D, P> {
    /// Makes the core ready to run on the calling processor.
    pub fn start(self) -> Core<N, D, P> {
        let Self { worker, blueprint } = self;
        let manage =
            |blueprint| Box::new(Management::new(blueprint, &worker.office, worker.layout));
        Core { management: blueprint.map(manage), worker }
    }
}

impl<N: NicQueue, D: DriveQueue, P: Platform + Clone + 'static> Core<N, D, P> {
    /// Does a bounded amount of every kind of work.
    #[inline]
    pub fn pass(&mut self, now: Instant) {
        let link = &mut self.worker.stack.link;
        link.awake();
        link.reclaim();
        let has_mail = link.shared.mailboxes[link.core].is_rung();
        if has_mail {
            self.read_mail(now);
        }
        let worker = &mut self.worker;
        let stirred = has_mail || now >= worker.sweep_at;
        worker.feed(now);
        if let (Some(control), Some(management), Some(discovery)) =
            (&mut worker.control, &mut self.management, worker.ports.last_mut())
        {
            if now >= control.wake_at {
                control.poll(&mut worker.stack.link, &worker.office, now);
            }
            if stirred
                || management.is_busy()
                || control.http.has_request
                || discovery.target.has_requests()
            {
                management.step(&mut discovery.target, &mut control.http, now);
                if management.has_started() {
                    control.resume(now);
                }
            }
        }
        worker.answer(now);
    }

    /// Arms the devices' interrupts, and returns the time until which the processor may sleep if
    /// none comes. `None` means that there is work now.
    #[inline]
    pub fn rest(&mut self) -> Option<Instant> {
        if self.management.as_ref().is_some_and(|management| management.is_busy()) {
            return None;
        }
        self.worker.rest()
    }

    /// How many connections, small buffers and large buffers are free, over all of the ports.
    pub fn spare(&self) -> [usize; 3] {
        self.worker.ports.iter().fold([0; 3], |[connections, small, large], port| {
            let buffers = port.target.free_buffers();
            [connections + port.free_connections(), small + buffers[0], large + buffers[1]]
        })
    }

    fn pools(&self) -> [Pool; 4] {
        let (link, [connections, small, large]) = (&self.worker.stack.link, self.spare());
        [
            ("connections", connections),
            ("small_buffers", small),
            ("large_buffers", large),
            ("transmit_buffers", link.free_buffers()),
        ]
        .map(|(name, free)| Pool { core: link.core, name, free })
    }

    #[cold]
    fn read_mail(&mut self, now: Instant) {
        let pools = self.pools();
        let Worker { office, stack, ports, .. } = &mut self.worker;
        let mailbox = &office.shared.mailboxes[stack.link.core];
        mailbox.answer_bell();
        while let Some(letter) = mailbox.take() {
            match letter {
                Letter::Errand(number, errand) => {
                    let port = ports.iter_mut().find(|port| port.number == number);
                    port.expect("errands go to the core of their port").run_errand(errand, now);
                }
                Letter::Count(slot) => office.answer(&slot, pools),
                Letter::Event(event) => {
                    self.management.iter().for_each(|management| management.log(&event, now))
                }
            }
        }
    }
}

impl<N: NicQueue, D: DriveQueue, P: Platform> Worker<N, D, P> {
    /// Everything inward: frames, completions, commands to the drives, and timers.
    #[inline]
    fn feed(&mut self, now: Instant) {
        self.stack.set_time(now);
        self.take_frames(now);
        for port in &mut self.ports {
            port.feed(&self.office, now);
        }
        if now >= self.tick_at {
            self.run_timers(now);
        }
    }

    /// Everything outward.
    #[inline]
    fn answer(&mut self, now: Instant) {
        self.first = if self.first + 1 >= self.ports.len() { 0 } else { self.first + 1 };
        let (later, sooner) = self.ports.split_at_mut(self.first);
        for port in sooner.iter_mut().chain(later) {
            port.answer(&mut self.stack, &self.office, now);
        }
        self.stack.link.flush(&self.office);
    }

    #[inline]
    fn rest(&mut self) -> Option<Instant> {
        let mut until = self
            .control
            .as_ref()
            .map_or(Instant::NEVER, |control| control.wake_at)
            .min(self.sweep_at);
        let mut starved = false;
        for port in &mut self.ports {
            starved |= port.has_output();
            if starved && self.stack.link.can_send() || !port.arm() {
                return None;
            }
            until = until.min(port.wake_at(self.tick_at));
        }
        self.stack.link.arm(starved).then_some(until)
    }

    #[inline(never)]
    fn run_timers(&mut self, now: Instant) {
        if let Some(up) = self.stack.link.change() {
            self.office.report(&Event::Link(up));
        }
        let sweep = now >= self.sweep_at;
        if sweep {
            self.sweep_at = now + SWEEP;
            self.stack.link.remind();
        }
        self.tick_at = self.sweep_at.min(now + TICK);
        for port in &mut self.ports {
            if sweep {
                port.sweep(&self.office);
            }
            port.tick(&self.office, now);
            // A sweep or a reset may have left work for the drive.
            port.submit();
        }
    }
}
