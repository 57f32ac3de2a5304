//! A host's end of a TCP connection. It is not smoltcp, which would only agree with itself, and it
//! has Linux's habits: delayed and selective acknowledgements, window probes, and a reset for data
//! that comes after a close.

use crate::segment::{Ends, Segment};
use crate::{Seen, stage::Stage};
use gimbal_base::{Instant, Span};
use smoltcp::wire::{TcpControl, TcpSeqNumber};
use std::collections::{BTreeMap, VecDeque};

const SHIFT: u8 = 5;
const DELAYED_ACK: Span = Span::from_millis(40);
/// It never backs off, so that mild loss cannot add up to a keep-alive timeout.
const RETRY: Span = Span::from_millis(200);
const LINGER: Span = Span::from_secs(5);

/// How a socket ends once its owner has let go of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Parting {
    /// At once, as Linux's initiator does.
    Reset,
    /// After all that was written has been sent.
    Close,
    /// Without a word, though whatever arrives draws a reset.
    Forget,
    /// Without a word, ever.
    Vanish,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Opening,
    Open,
    Dead,
}

pub(super) struct Socket {
    pub ends: Ends,
    pub parting: Parting,
    /// How much longer than usual its segments take.
    pub detour: Span,
    /// The bytes that have not been acknowledged.
    outbox: VecDeque<u8>,
    /// How many more bytes may be written. The rest are dropped.
    pub allowance: usize,
    pub inbox: Vec<u8>,
    state: State,
    /// When it stops waiting for its FIN to be acknowledged.
    closing: Option<Instant>,
    is_finished: bool,
    /// The number of the first byte of `outbox`, and how many bytes from there are in flight.
    acknowledged: TcpSeqNumber,
    in_flight: usize,
    highest: TcpSeqNumber,
    peer_window: usize,
    peer_shift: u8,
    /// The most data in a segment, which the card's coalescing may make more than the link's.
    longest: usize,
    congestion_window: usize,
    duplicates: u8,
    retry_at: Instant,
    capacity: usize,
    first: TcpSeqNumber,
    /// How many bytes have arrived in order, and those that are past a gap, by their place.
    received: usize,
    early: BTreeMap<usize, Vec<u8>>,
    /// How many bytes have been acknowledged, and where the window then ended.
    told: (usize, usize),
    ack_at: Instant,
}

impl Socket {
    pub fn new(stage: &Stage, ends: Ends, capacity: usize) -> Self {
        let info = stage.scenario.card.info;
        let first = TcpSeqNumber(i32::from_le_bytes(stage.dice.bytes()));
        let longest =
            stage.dice.pick(&[14 + u32::from(info.mtu), info.receives_up_to]) as usize - 54;
        Self {
            ends,
            parting: Parting::Reset,
            detour: Span::ZERO,
            outbox: VecDeque::new(),
            allowance: usize::MAX,
            inbox: Vec::new(),
            state: State::Opening,
            closing: None,
            is_finished: false,
            acknowledged: first + 1,
            in_flight: 0,
            highest: first + 1,
            peer_window: 0,
            peer_shift: 0,
            longest,
            congestion_window: 10 * longest,
            duplicates: 0,
            retry_at: stage.now(),
            capacity,
            first,
            received: 0,
            early: BTreeMap::new(),
            told: (0, 0),
            ack_at: Instant::NEVER,
        }
    }

    pub fn write(&mut self, bytes: &[u8]) {
        let len = bytes.len().min(self.allowance);
        self.allowance -= len;
        self.outbox.extend(&bytes[..len]);
    }

    /// Whether nothing more will arrive.
    pub fn has_ended(&self) -> bool {
        self.is_finished || self.is_dead()
    }

    pub fn is_dead(&self) -> bool {
        self.state == State::Dead
    }

    pub fn due(&self) -> Instant {
        self.retry_at.min(self.ack_at).min(self.closing.unwrap_or(Instant::NEVER))
    }

    fn expected(&self) -> TcpSeqNumber {
        self.first + self.received + usize::from(self.is_finished)
    }

    /// Where the window ends.
    fn edge(&self) -> usize {
        self.told
            .1
            .max(self.received + (self.capacity.saturating_sub(self.inbox.len()) >> SHIFT << SHIFT))
    }

    /// Returns whether to acknowledge the segment before looking at the next.
    pub fn receive(&mut self, stage: &Stage, segment: Segment) -> bool {
        let place = segment.seq.0.wrapping_sub(self.expected().0);
        let answers = segment.ack == Some(self.acknowledged);
        match (self.state, segment.control, segment.offer) {
            (State::Opening, TcpControl::Rst, _) if answers => self.state = State::Dead,
            (State::Opening, TcpControl::Syn, Some((_, shift))) if answers => {
                (self.state, self.first, self.retry_at) =
                    (State::Open, segment.seq + 1, Instant::NEVER);
                (self.peer_window, self.peer_shift) = (segment.window.into(), shift);
                return true;
            }
            (State::Opening | State::Dead, ..) => {}
            (_, TcpControl::Rst, _) if place == 0 => self.state = State::Dead,
            (_, TcpControl::Rst, _) => return place > 0,
            (_, TcpControl::Syn, _) => return true,
            _ if self.closing.is_some() && place >= 0 && !segment.data.is_empty() => {
                self.closing = Some(stage.now())
            }
            _ => {
                self.take_acknowledgement(stage, &segment);
                return self.take_data(stage, segment, place as isize);
            }
        }
        false
    }

    fn take_acknowledgement(&mut self, stage: &Stage, segment: &Segment) {
        let ack = segment.ack.expect("the target acknowledges");
        assert!(ack <= self.highest, "the target acknowledged what was never sent");
        if ack < self.acknowledged {
            return;
        }
        let (count, window) =
            (ack - self.acknowledged, usize::from(segment.window) << self.peer_shift);
        stage.count_if(window == 0 && self.peer_window != 0, Seen::TargetWindowShut);
        if count != 0 || self.peer_window == 0 && window != 0 {
            if count > self.outbox.len() {
                self.state = State::Dead;
            }
            self.outbox.drain(..count.min(self.outbox.len()));
            self.in_flight =
                if self.peer_window == 0 { 0 } else { self.in_flight.saturating_sub(count) };
            (self.acknowledged, self.duplicates, self.retry_at) = (ack, 0, Instant::NEVER);
            self.congestion_window += count;
        } else if self.in_flight != 0 && segment.data.is_empty() && window == self.peer_window {
            self.duplicates = self.duplicates.saturating_add(1);
            if self.duplicates == 3 {
                (self.in_flight, self.congestion_window) = (0, 2 * self.longest);
            }
        }
        self.peer_window = window;
    }

    fn take_data(&mut self, stage: &Stage, mut segment: Segment, place: isize) -> bool {
        let Some(start) = self.received.checked_add_signed(place).filter(|_| !self.is_finished)
        else {
            return place < 0 || !segment.data.is_empty();
        };
        let (end, had_gap) = (start + segment.data.len(), !self.early.is_empty());
        segment.data.truncate(self.edge().saturating_sub(start));
        if segment.data.len() > self.early.get(&start).map_or(0, Vec::len) {
            self.early.insert(start, segment.data);
        }
        while let Some(first) =
            self.early.first_entry().filter(|first| *first.key() <= self.received)
        {
            let (start, data) = first.remove_entry();
            let fresh = data.get(self.received - start..).unwrap_or_default();
            self.inbox.extend_from_slice(fresh);
            self.received += fresh.len();
            self.ack_at = self.ack_at.min(stage.now() + DELAYED_ACK);
        }
        self.is_finished = segment.control == TcpControl::Fin && end == self.received;
        let is_unusual = start != end && (had_gap || end != self.received);
        let two_segments = 2 * (usize::from(stage.scenario.card.info.mtu) - 40);
        place < 0 || is_unusual || self.is_finished || self.received - self.told.0 >= two_segments
    }

    /// A segment without data, for the byte this far into `outbox`.
    fn segment(&mut self, control: TcpControl, offset: usize) -> Segment {
        (self.told, self.ack_at) = ((self.received, self.edge()), Instant::NEVER);
        let mut segment = Segment::bare(self.ends, control, self.acknowledged + offset);
        segment.ack = Some(self.expected());
        segment.window = ((self.told.1 - self.received).div_ceil(1 << SHIFT)) as u16;
        segment
    }

    pub fn acknowledgement(&mut self, stage: &Stage) -> Segment {
        let mut segment = self
            .segment(TcpControl::None, (self.highest - self.acknowledged).min(self.peer_window));
        stage.count_if(segment.window == 0, Seen::HostWindowShut);
        let mut runs: Vec<(usize, usize)> = Vec::new();
        for (&start, data) in &self.early {
            match runs.last_mut() {
                Some(last) if start <= last.1 => last.1 = last.1.max(start + data.len()),
                _ => runs.push((start, start + data.len())),
            }
        }
        let number = |place| (self.first + place).0 as u32;
        for (held, &(start, end)) in segment.held.iter_mut().zip(runs.iter().rev()) {
            *held = Some((number(start), number(end)));
        }
        segment
    }

    /// Its owner has let go of it.
    pub fn part(&mut self, stage: &Stage) {
        match (self.parting, self.state) {
            (Parting::Close, State::Open) => _ = self.closing.get_or_insert(stage.now() + LINGER),
            (Parting::Reset, State::Open) => self.closing = Some(stage.now()),
            _ => self.state = State::Dead,
        }
    }

    pub fn transmit(&mut self, stage: &Stage, mut send: impl FnMut(Segment)) {
        let now = stage.now();
        if self.state == State::Opening && now >= self.retry_at {
            self.retry_at = now + Span::from_secs(1);
            let syn = Segment::bare(self.ends, TcpControl::Syn, self.first);
            let offer = Some((stage.scenario.card.info.mtu - 40, SHIFT));
            self.told.1 = self.capacity.min(u16::MAX.into());
            send(Segment { offer, window: self.told.1 as u16, ..syn });
        }
        if self.state != State::Open {
            return;
        }
        if self.closing.is_some_and(|deadline| now >= deadline) {
            self.state = State::Dead;
            return send(self.segment(TcpControl::Rst, self.highest - self.acknowledged));
        }
        if now >= self.retry_at {
            (self.in_flight, self.congestion_window, self.retry_at) =
                (0, self.longest, Instant::NEVER);
            if self.peer_window == 0 {
                send(Segment { seq: self.acknowledged - 1, ..self.segment(TcpControl::None, 0) });
            }
        }
        let (len, limit) = (self.outbox.len(), self.peer_window.min(self.congestion_window));
        while self.in_flight < len.min(limit) {
            let part = self.in_flight..len.min(limit).min(self.in_flight + self.longest);
            let control = if part.end == len { TcpControl::Psh } else { TcpControl::None };
            let data = self.outbox.make_contiguous()[part.clone()].to_vec();
            send(Segment { data, ..self.segment(control, part.start) });
            self.in_flight = part.end;
        }
        if self.closing.is_some() && self.in_flight == len {
            send(self.segment(TcpControl::Fin, len));
            self.in_flight += 1;
        }
        self.highest = self.highest.max(self.acknowledged + self.in_flight);
        if len != 0 || self.closing.is_some() {
            self.retry_at = self.retry_at.min(now + RETRY);
        }
        let (offered, room) =
            (self.told.1.saturating_sub(self.received), self.edge() - self.received);
        if now >= self.ack_at || offered < self.capacity / 4 && room >= self.capacity / 2 {
            send(self.acknowledgement(stage));
        }
    }
}
