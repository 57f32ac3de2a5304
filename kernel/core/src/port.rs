//! One listening port: its connections, its target and its drive.
//!
//! Connections wait in lists by the work that they have, so a pass costs nothing for idle ones.

use crate::connection::{Connection, Phase, lane};
use crate::frame::{Flow, Mac, Segment};
use crate::mail::{Errand, Office};
use crate::stack::Stack;
use crate::steward::Steward;
use crate::{Event, Platform};
use alloc::{boxed::Box, vec::Vec};
use core::hash::{BuildHasherDefault, Hasher};
use gimbal_base::{Instant, List};
use gimbal_drivers::drive::{DriveQueue, Health, Tag};
use gimbal_drivers::{dma::DmaBuf, nic::NicQueue, nvme};
use gimbal_target::{QueueId, RequestId, Target};

/// The most connections that a port holds.
pub(crate) const MAX_CONNECTIONS: usize = 1280;
/// Connections that read, and that write, in one pass.
const CONNECTION_BUDGET: usize = 64;
/// Completions taken from the drive in one pass.
const COMPLETION_BUDGET: usize = 256;
/// Each sweep polls one idle connection in this many, for TCP's keep-alive.
const PROBE_ONE_IN: usize = 16;

/// Multiplicative hashing. A host that picks colliding ports slows only a table of bounded size.
#[derive(Default)]
struct FlowHasher(u64);

impl Hasher for FlowHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    #[inline]
    fn write_u64(&mut self, word: u64) {
        self.0 = (self.0 ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0 >> 48
    }
}

type Flows = heapless::IndexMap<
    Flow,
    u16,
    BuildHasherDefault<FlowHasher>,
    { MAX_CONNECTIONS.next_power_of_two() },
>;

/// A list of connections in which each stands at most once.
#[derive(Default)]
struct Lane<const LANE: usize>(List<LANE>);

impl<const LANE: usize> Lane<LANE> {
    #[inline]
    fn add<C>(&mut self, connections: &mut [Connection<C>], index: usize) {
        if !core::mem::replace(&mut connections[index].listed[LANE], true) {
            self.0.push_back(connections, index as u32);
        }
    }

    #[inline]
    fn take<C>(&mut self, connections: &mut [Connection<C>]) -> Option<usize> {
        let index = self.0.pop_front(connections)? as usize;
        connections[index].listed[LANE] = false;
        Some(index)
    }
}

pub(crate) struct Port<D, P: Platform> {
    pub number: u16,
    pub target: Target<DmaBuf>,
    drive: Option<D>,
    steward: Steward,
    connections: Vec<Connection<P::Crc>>,
    free: Vec<u16>,
    flows: Box<Flows>,
    input: Lane<{ lane::INPUT }>,
    output: Lane<{ lane::OUTPUT }>,
    timed: Lane<{ lane::TIMED }>,
    /// The next idle connection to probe.
    probe: usize,
    overflowed: bool,
}

impl<D: DriveQueue, P: Platform> Port<D, P> {
    /// `connections` are in the order of their queue ids.
    pub fn new(
        number: u16,
        target: Target<DmaBuf>,
        drive: Option<D>,
        connections: Vec<Connection<P::Crc>>,
    ) -> Self {
        Self {
            number,
            target,
            drive,
            free: (0..connections.len() as u16).rev().collect(),
            connections,
            steward: Steward::default(),
            flows: Box::default(),
            input: Lane::default(),
            output: Lane::default(),
            timed: Lane::default(),
            probe: 0,
            overflowed: false,
        }
    }

    /// Takes an intact segment for this port.
    #[inline]
    pub fn deliver<N: NicQueue>(
        &mut self,
        stack: &mut Stack<N>,
        office: &Office<P>,
        segment: &Segment<'_>,
        peer: Mac,
        now: Instant,
    ) {
        let known = self.flows.get(&segment.flow()).copied();
        let Some(index) =
            known.or_else(|| self.accept(stack, office, segment, now)).map(usize::from)
        else {
            return stack.refuse(peer, segment.packet);
        };
        let connection = &mut self.connections[index];
        connection.peer = peer;
        let [input, output] = connection.deliver(stack, &self.target, segment);
        if input {
            self.input.add(&mut self.connections, index);
        }
        if output {
            self.output.add(&mut self.connections, index);
        }
    }

    /// smoltcp has no backlog, so a socket starts to listen just as its SYN arrives.
    #[cold]
    fn accept<N: NicQueue>(
        &mut self,
        stack: &mut Stack<N>,
        office: &Office<P>,
        segment: &Segment<'_>,
        now: Instant,
    ) -> Option<u16> {
        if !segment.opens() {
            return None;
        }
        self.target.set_time(now);
        if self.free.is_empty()
            && let Some(QueueId(index)) = self.target.shed()
        {
            self.connections[usize::from(index)].evict(stack);
            self.wind_down(index.into(), office, now);
        }
        self.overflowed |= self.free.is_empty();
        let index = self.free.pop()?;
        self.flows.insert(segment.flow(), index).expect("the table holds every connection");
        self.connections[usize::from(index)].open(&mut self.target, self.number, segment.flow());
        Some(index)
    }

    /// Takes in completions and commands, and gives the drive what the switch lets through.
    #[inline]
    pub fn feed(&mut self, office: &Office<P>, now: Instant) {
        self.target.set_time(now);
        if let Some(drive) = &mut self.drive {
            for finished in core::iter::from_fn(|| drive.complete()).take(COMPLETION_BUDGET) {
                self.target.completed(RequestId(finished.tag.0), finished.status, finished.buffer);
            }
        }
        for _ in 0..CONNECTION_BUDGET {
            let Some(index) = self.input.take(&mut self.connections) else { break };
            if self.connections[index].read(&mut self.target) {
                self.output.add(&mut self.connections, index);
            } else {
                self.timed.add(&mut self.connections, index);
            }
        }
        if self.steward.has_errands() {
            self.steward.step(&mut self.target, office, self.flows.len());
        }
        if self.target.is_computing() {
            self.target.compute();
        }
        self.submit();
    }

    pub fn run_errand(&mut self, errand: Errand, now: Instant) {
        self.target.set_time(now);
        self.steward.take(&mut self.target, errand);
    }

    #[inline]
    pub fn submit(&mut self) {
        let Some(drive) = self.drive.as_mut().filter(|drive| !drive.is_recovering()) else {
            return;
        };
        while let Some(next) = self.target.next_submission() {
            drive.submit(next.queue, Tag(next.id.0), next.command, next.buffer, next.len);
        }
        drive.flush();
    }

    /// Sends replies, until the budget or the link's buffers run out.
    #[inline]
    pub fn answer<N: NicQueue>(&mut self, stack: &mut Stack<N>, office: &Office<P>, now: Instant) {
        while let Some(QueueId(index)) = self.target.next_signalled() {
            self.output.add(&mut self.connections, index.into());
            // It may have stopped reading for want of the buffer that it now has.
            if self.connections[usize::from(index)].has_input() {
                self.input.add(&mut self.connections, index.into());
            }
        }
        if self.output.0.is_empty() {
            return;
        }
        for _ in 0..CONNECTION_BUDGET {
            if !stack.link.can_send() {
                break;
            }
            let Some(index) = self.output.take(&mut self.connections) else { break };
            let connection = &mut self.connections[index];
            let has_socket = matches!(connection.phase, Phase::Open | Phase::Closing(_));
            if has_socket && connection.write(stack, &mut self.target).is_err() {
                self.output.add(&mut self.connections, index);
            } else if has_socket && connection.is_serving(&self.target) {
                self.timed.add(&mut self.connections, index);
            } else {
                self.wind_down(index, office, now);
            }
        }
        stack.link.flush(office);
        // Replies gave buffers back, for which commands may have been waiting.
        self.submit();
    }

    #[cold]
    fn wind_down(&mut self, index: usize, office: &Office<P>, now: Instant) {
        let connection = &mut self.connections[index];
        let was = connection.phase;
        if matches!(was, Phase::Open | Phase::Closing(_))
            && connection.wind_down(&mut self.target, now)
        {
            self.output.add(&mut self.connections, index);
        }
        let connection = &mut self.connections[index];
        if let (Phase::Open, Some(violation)) = (was, connection.violation()) {
            office.report(&Event::Violation(connection.flow.address(), violation));
        }
        match connection.phase {
            Phase::Free => {}
            Phase::Open | Phase::Closing(_) => self.timed.add(&mut self.connections, index),
            Phase::Draining => {
                if was != Phase::Draining {
                    self.flows.swap_remove(&connection.flow);
                }
                if self.target.is_drained(QueueId(index as u16)) {
                    connection.phase = Phase::Free;
                    self.free.push(index as u16);
                }
            }
        }
    }

    /// Looks after the drive, and has each connection with a timer running polled, unless it has since gone quiet.
    pub fn tick(&mut self, office: &Office<P>, now: Instant) {
        if let Some(health) = self.drive.as_mut().and_then(|drive| drive.supervise(now)) {
            if health == Health::Resetting(nvme::Error::Fatal) {
                self.target.lose_cache();
            }
            office.report(&Event::Drive(self.number, health));
        }
        while let Some(index) = self.timed.take(&mut self.connections) {
            if self.connections[index].tick(&self.target) {
                self.output.add(&mut self.connections, index);
            }
        }
        while let Some(notice) = self.target.next_notice() {
            office.report(&Event::Target(self.number, notice));
        }
    }

    /// The work of once a second.
    pub fn sweep(&mut self, office: &Office<P>) {
        self.target.sweep();
        self.probe = (self.probe + 1) % PROBE_ONE_IN;
        for &index in
            self.flows.values().filter(|&&index| usize::from(index) % PROBE_ONE_IN == self.probe)
        {
            self.output.add(&mut self.connections, index.into());
        }
        if core::mem::take(&mut self.overflowed) {
            office.report(&Event::PortFull(self.number));
        }
    }

    pub fn free_connections(&self) -> usize {
        self.free.len()
    }

    /// When the port next has work, if nothing arrives and the next tick is at `tick`.
    #[inline]
    pub fn wake_at(&self, tick: Instant) -> Instant {
        match self.drive.as_ref().is_some_and(D::is_recovering) {
            true => tick,
            false if self.timed.0.is_empty() => self.target.wake_at(),
            false => self.target.wake_at().min(tick),
        }
    }

    /// Whether connections wait for their turn to send.
    #[inline]
    pub fn has_output(&self) -> bool {
        !self.output.0.is_empty()
    }

    /// Asks the drive for an interrupt. Returns false if there is work, other than output, already.
    #[inline]
    pub fn arm(&mut self) -> bool {
        self.input.0.is_empty()
            && !self.target.has_signalled()
            && !self.target.is_computing()
            && !self.steward.can_step(&self.target)
            && self.drive.as_mut().is_none_or(D::arm)
    }
}
