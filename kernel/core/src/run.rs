//! The loop that each core runs.

use crate::control::Control;
use crate::mail::{Letter, Office};
use crate::merge::Merger;
use crate::port::Port;

use crate::stack::Stack;
use crate::{Blueprint, Event, Layout, Management, Platform};
use alloc::{boxed::Box, vec::Vec};
use core::net::Ipv4Addr;
use gimbal_base::{Instant, Span};
use gimbal_drivers::drive::DriveQueue;
use gimbal_drivers::nic::NicQueue;

/// The resolution of TCP's timers, and the longest that an acknowledgement waits for a reply.
const TICK: Span = Span::from_millis(5);
const SWEEP: Span = Span::from_secs(1);

/// All that one processor owns. `M` is its manager, if it is the control core.
pub struct Core<N, D, P: Platform, M = Management<P>> {
    pub(crate) office: Office<P>,
    pub(crate) layout: Layout,
    pub(crate) stack: Stack<N>,
    /// Absent only while it is in use.
    pub(crate) merger: Option<Box<Merger>>,
    /// On the control core, the last is the discovery port.
    pub(crate) ports: Vec<Port<D, P>>,
    pub(crate) control: Option<Box<Control>>,
    pub(crate) management: Option<Box<M>>,
    pub(crate) metrics_port: Option<u16>,
    /// The address for discovery entries, if it is not our own.
    pub(crate) advertise: Option<Ipv4Addr>,
    /// The port that sends first, which goes round in case the link's buffers run out.
    pub(crate) first: usize,
    pub(crate) tick_at: Instant,
    pub(crate) sweep_at: Instant,
}

impl<N, D, P: Platform + Clone + 'static> Core<N, D, P, Blueprint> {
    /// Makes the core ready to run, after which it cannot move to another processor.
    pub fn start(self) -> Core<N, D, P> {
        let Self {
            office,
            layout,
            stack,
            merger,
            ports,
            control,
            management,
            metrics_port,
            advertise,
            first,
            tick_at,
            sweep_at,
        } = self;
        let management =
            management.map(|blueprint| Box::new(Management::new(*blueprint, &office, layout)));
        Core {
            office,
            layout,
            stack,
            merger,
            ports,
            control,
            management,
            metrics_port,
            advertise,
            first,
            tick_at,
            sweep_at,
        }
    }
}

impl<N: NicQueue, D: DriveQueue, P: Platform + Clone + 'static> Core<N, D, P> {
    /// Does a bounded amount of every kind of work.
    #[inline]
    pub fn pass(&mut self, now: Instant) {
        self.stack.link.awake();
        self.stack.set_time(now);
        self.stack.link.reclaim();
        self.take_frames(now);
        let mut stirred = self.office.shared.mailboxes[self.stack.link.core].is_rung();
        if stirred {
            self.read_mail(now);
        }
        for port in &mut self.ports {
            port.feed(&self.office, now);
        }
        if now >= self.tick_at {
            stirred |= now >= self.sweep_at;
            self.run_timers(now);
        }
        if let (Some(control), Some(management), Some(discovery)) =
            (&mut self.control, &mut self.management, self.ports.last_mut())
        {
            if now >= control.wake_at {
                control.poll(&mut self.stack.link, &self.office, now);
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
        self.first = if self.first + 1 >= self.ports.len() { 0 } else { self.first + 1 };
        let (later, sooner) = self.ports.split_at_mut(self.first);
        for port in sooner.iter_mut().chain(later) {
            port.answer(&mut self.stack, &self.office, now);
        }
        self.stack.link.flush(&self.office);
    }

    /// Arms the devices' interrupts, and returns the time until which the processor may sleep if
    /// none comes. `None` means that there is work now.
    #[inline]
    pub fn rest(&mut self) -> Option<Instant> {
        let mut until = self
            .control
            .as_ref()
            .map_or(Instant::NEVER, |control| control.wake_at)
            .min(self.sweep_at);
        if self.management.as_ref().is_some_and(|management| management.is_busy()) {
            return None;
        }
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

    /// How many connections, small buffers and large buffers are free, over all of the ports.
    pub fn spare(&self) -> [usize; 3] {
        self.ports.iter().fold([0; 3], |[connections, small, large], port| {
            let buffers = port.target.free_buffers();
            [connections + port.free_connections(), small + buffers[0], large + buffers[1]]
        })
    }

    #[cold]
    fn read_mail(&mut self, now: Instant) {
        let mailbox = &self.office.shared.mailboxes[self.stack.link.core];
        mailbox.answer_bell();
        while let Some(letter) = mailbox.take() {
            match letter {
                Letter::Errand(number, errand) => {
                    let port = self.ports.iter_mut().find(|port| port.number == number);
                    port.expect("errands go to the core of their port").run_errand(errand, now);
                }
                Letter::Event(event) => {
                    self.management.iter().for_each(|management| management.log(&event, now))
                }
            }
        }
    }

    #[inline(never)]
    fn run_timers(&mut self, now: Instant) {
        if let Some(up) = self.stack.link.change() {
            self.office.report(&Event::Link(up));
        }
        let sweep = now >= self.sweep_at;
        if sweep {
            self.sweep_at = now + SWEEP;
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
