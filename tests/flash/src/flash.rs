//! The timing of a flash drive.
//!
//! Every command passes the controller, one at a time. A read then queues at each die that holds
//! part of it, and its data crosses that die's channel and the host link. A write ends once it is
//! in the buffer, which idle dies drain a page at a time; a die that is short of erased blocks
//! collects garbage first. Programming and collecting pause at intervals for the reads that have
//! queued. Nothing else couples one command to another.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use gimbal_base::{Instant, Span};

use crate::ftl::Ftl;
use crate::{Command, Drive, Op, SECTOR};

/// What a flash drive is made of.
#[derive(Clone, Copy)]
pub struct Parts {
    /// A power of two.
    pub channels: usize,
    /// In all; at most 64.
    pub dies: usize,
    /// What a die reads or programs at once, over all its planes. A power of two.
    pub page_sectors: u32,
    /// The fraction of the flash that the host cannot address.
    pub spare: f64,
    pub buffer_sectors: u32,
    /// The controller's time for each command, during which it takes no other.
    pub command: Span,
    /// Firmware delay that overlaps between commands.
    pub firmware: Span,
    pub sense: Span,
    pub program: Span,
    /// Scaled down with the size of a block.
    pub erase: Span,
    /// How long a die programs or collects before it lets reads in.
    pub suspend_after: Span,
    /// One sector's time on a channel.
    pub channel_sector: Span,
    /// One sector's time on the host link, which is full duplex.
    pub link_sector: Span,
}

/// Something that does one thing at a time, in order of arrival.
#[derive(Clone, Copy, Default)]
struct Server {
    free_at: Instant,
}

impl Server {
    /// When work that arrives at `now` ends.
    fn serve(&mut self, now: Instant, work: Span) -> Instant {
        self.free_at = self.free_at.max(now) + work;
        self.free_at
    }
}

#[derive(Clone, Copy, Default)]
struct Die {
    server: Server,
    /// Nanoseconds of programming or collecting still to do.
    owed: u64,
    /// Buffer space that is freed when that is done.
    draining: u32,
}

#[derive(Clone, Copy, Default)]
struct Read {
    tag: u32,
    pages_left: u32,
    ends: Instant,
}

#[derive(Clone, Copy)]
enum Event {
    Sensed { read: u32, die: u8, sectors: u8 },
    Paused { die: u8 },
    Ended { tag: u32 },
}

/// An event and its time in one integer, which a heap orders far faster than it does a tuple.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Timed(u128);

impl Timed {
    fn new(at: Instant, event: Event) -> Self {
        let (kind, die, sectors, index) = match event {
            Event::Sensed { read, die, sectors } => (0, die, sectors, read),
            Event::Paused { die } => (1, die, 0, 0),
            Event::Ended { tag } => (2, 0, 0, tag),
        };
        let low = u64::from(u32::from_le_bytes([kind, die, sectors, 0])) << 32 | u64::from(index);
        Self(u128::from(at.nanos()) << 64 | u128::from(low))
    }

    fn at(self) -> Instant {
        Instant::from_nanos((self.0 >> 64) as u64)
    }

    fn event(self) -> Event {
        let index = self.0 as u32;
        match ((self.0 >> 32) as u32).to_le_bytes() {
            [0, die, sectors, _] => Event::Sensed { read: index, die, sectors },
            [1, die, ..] => Event::Paused { die },
            _ => Event::Ended { tag: index },
        }
    }
}

/// A flash drive.
pub struct Flash {
    parts: Parts,
    ftl: Ftl,
    events: BinaryHeap<Reverse<Timed>>,
    controller: Server,
    /// Commands in the controller, with the times at which they leave it.
    decoding: VecDeque<(Instant, Command)>,
    dies: Vec<Die>,
    /// A bit for each die that is neither programming nor collecting.
    idle_dies: u64,
    next_die: u32,
    channels: Vec<Server>,
    to_host: Server,
    from_host: Server,
    reads: Vec<Read>,
    free_reads: Vec<u32>,
    /// Writes that wait for room in the buffer.
    stalled: VecDeque<Command>,
    /// Buffered sectors that no die has taken yet.
    dirty: VecDeque<u32>,
    buffered: u32,
}

fn times(span: Span, count: u32) -> Span {
    Span::from_nanos(span.nanos() * u64::from(count))
}

impl Flash {
    /// An idle drive whose data lies as `ftl` says.
    pub fn new(parts: Parts, ftl: Ftl) -> Self {
        Self {
            parts,
            ftl,
            events: BinaryHeap::new(),
            controller: Server::default(),
            decoding: VecDeque::new(),
            dies: vec![Die::default(); parts.dies],
            idle_dies: u64::MAX >> (64 - parts.dies),
            next_die: 0,
            channels: vec![Server::default(); parts.channels],
            to_host: Server::default(),
            from_host: Server::default(),
            reads: Vec::new(),
            free_reads: Vec::new(),
            stalled: VecDeque::new(),
            dirty: VecDeque::new(),
            buffered: 0,
        }
    }

    fn schedule(&mut self, at: Instant, event: Event) {
        self.events.push(Reverse(Timed::new(at, event)));
    }

    fn end(&mut self, tag: u32, at: Instant) {
        self.schedule(at + self.parts.firmware, Event::Ended { tag });
    }

    /// The logical sectors that a command touches.
    fn sectors(&self, command: Command) -> impl ExactSizeIterator<Item = u32> + use<> {
        let (size, total) = (u64::from(SECTOR), self.ftl.sectors());
        let count = (command.offset % size + u64::from(command.bytes)).div_ceil(size) as u32;
        let first = (command.offset / size % u64::from(total)) as u32;
        (first..first + count).map(move |at| if at < total { at } else { at % total })
    }

    fn start(&mut self, command: Command, now: Instant) {
        match command.op {
            Op::Read => self.start_read(command, now),
            Op::Write => {
                self.stalled.push_back(command);
                self.drain(now);
            }
            Op::Trim => {
                self.sectors(command).for_each(|sector| self.ftl.unmap(sector));
                self.end(command.tag, now);
            }
            Op::Flush => self.end(command.tag, now),
        }
    }

    fn start_read(&mut self, command: Command, now: Instant) {
        let read = self.free_reads.pop().unwrap_or_else(|| {
            self.reads.push(Read::default());
            self.reads.len() as u32 - 1
        });
        let mut pages_left = 0;
        let mut unwritten = 0;
        let mut rest = self.sectors(command).peekable();
        while let Some(sector) = rest.next() {
            let Some(place @ (die, _)) = self.ftl.locate(sector) else {
                unwritten += 1;
                continue;
            };
            let mut sectors = 1;
            while rest.next_if(|&next| self.ftl.locate(next) == Some(place)).is_some() {
                sectors += 1;
            }
            // The die holds the page until it has been moved out.
            let server = &mut self.dies[die].server;
            let sensed = server.serve(now, self.parts.sense);
            server.serve(sensed, times(self.parts.channel_sector, sectors));
            self.schedule(sensed, Event::Sensed { read, die: die as u8, sectors: sectors as u8 });
            pages_left += 1;
        }
        let ends = self.to_host.serve(now, times(self.parts.link_sector, unwritten));
        self.reads[read as usize] = Read { tag: command.tag, pages_left, ends };
        self.end_read_if_whole(read);
    }

    fn channel(&mut self, die: usize, sectors: u32, now: Instant) -> Instant {
        let work = times(self.parts.channel_sector, sectors);
        self.channels[die & (self.parts.channels - 1)].serve(now, work)
    }

    fn sensed(&mut self, index: u32, die: usize, sectors: u32, now: Instant) {
        // Data streams from the channel to the link, so the slower of the two decides.
        let off_channel = self.channel(die, sectors, now) + self.parts.link_sector;
        let off_link = self.to_host.serve(now, times(self.parts.link_sector, sectors));
        let read = &mut self.reads[index as usize];
        read.ends = read.ends.max(off_channel).max(off_link);
        read.pages_left -= 1;
        self.end_read_if_whole(index);
    }

    fn end_read_if_whole(&mut self, index: u32) {
        if let Read { tag, pages_left: 0, ends } = self.reads[index as usize] {
            self.free_reads.push(index);
            self.end(tag, ends);
        }
    }

    /// Moves writes into the buffer, and pages from the buffer to idle dies.
    fn drain(&mut self, now: Instant) {
        let Parts { page_sectors, buffer_sectors, link_sector, .. } = self.parts;
        while let Some(&write) = self.stalled.front() {
            let sectors = self.sectors(write);
            let count = sectors.len() as u32;
            // A write larger than the buffer enters when nothing more can leave.
            if self.buffered + count > buffer_sectors && self.buffered >= page_sectors {
                break;
            }
            self.stalled.pop_front();
            self.buffered += count;
            self.dirty.extend(sectors);
            let received = self.from_host.serve(now, times(link_sector, count));
            self.end(write.tag, received);
        }
        let mut untried = self.idle_dies;
        while untried != 0 && self.dirty.len() >= page_sectors as usize {
            let die = (untried.rotate_right(self.next_die).trailing_zeros() + self.next_die) % 64;
            untried &= !(1 << die);
            self.next_die = die + 1;
            self.employ(die as usize, now);
        }
    }

    /// Has an idle die program the buffer's oldest page, or else make room for it.
    fn employ(&mut self, die: usize, now: Instant) {
        let Parts { page_sectors, sense, program, erase, .. } = self.parts;
        if self.ftl.has_room(die) {
            for sector in self.dirty.drain(..page_sectors as usize) {
                self.ftl.write(die, sector);
            }
            let loaded = self.channel(die, page_sectors, now);
            self.dies[die].owed = ((loaded - now) + program).nanos();
            self.dies[die].draining = page_sectors;
        } else if let Some(work) = self.ftl.collect(die) {
            let programs = times(program, work.sectors_moved).nanos() / u64::from(page_sectors);
            self.dies[die].owed = (times(sense, work.pages_read) + erase).nanos() + programs;
        } else {
            return;
        }
        self.idle_dies &= !(1 << die);
        self.resume(die, now);
    }

    /// Queues a die's next stretch of background work behind its waiting reads.
    fn resume(&mut self, index: usize, now: Instant) {
        let die = &mut self.dies[index];
        let stretch = die.owed.min(self.parts.suspend_after.nanos());
        die.owed -= stretch;
        let pause = die.server.serve(now, Span::from_nanos(stretch));
        self.schedule(pause, Event::Paused { die: index as u8 });
    }

    fn paused(&mut self, die: usize, now: Instant) {
        if self.dies[die].owed > 0 {
            return self.resume(die, now);
        }
        self.buffered -= std::mem::take(&mut self.dies[die].draining);
        self.idle_dies |= 1 << die;
        self.drain(now);
    }
}

impl Drive for Flash {
    fn capacity(&self) -> u64 {
        u64::from(self.ftl.sectors()) * u64::from(SECTOR)
    }

    fn submit(&mut self, command: Command, now: Instant) {
        self.decoding.push_back((self.controller.serve(now, self.parts.command), command));
    }

    fn advance(&mut self, limit: Instant) -> Option<(Instant, u32)> {
        loop {
            let now = self.next_event();
            if now > limit {
                return None;
            }
            if let Some((_, command)) = self.decoding.pop_front_if(|next| next.0 == now) {
                self.start(command, now);
                continue;
            }
            match self.events.pop()?.0.event() {
                Event::Sensed { read, die, sectors } => {
                    self.sensed(read, die.into(), sectors.into(), now);
                }
                Event::Paused { die } => self.paused(die.into(), now),
                Event::Ended { tag } => return Some((now, tag)),
            }
        }
    }

    fn next_event(&self) -> Instant {
        let decoded = self.decoding.front().map_or(Instant::NEVER, |next| next.0);
        self.events.peek().map_or(decoded, |next| next.0.at().min(decoded))
    }
}
