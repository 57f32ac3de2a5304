//! One TCP socket joined to one NVMe/TCP connection.

mod recovery;

use crate::frame::{self, Flow, HEADERS_LEN, Headers, Mac, Segment};
use crate::stack::{self, Sent, Stack, Starved};
use alloc::vec;
use gimbal_base::{Instant, Link, Linked, Span};
use gimbal_drivers::{dma::DmaBuf, nic::NicQueue};
use gimbal_target::{Ending, QueueId, Target};
use gimbal_wire::{Crc32c, tcp::Violation};
use recovery::Recovery;
use smoltcp::iface::{SocketHandle, SocketSet, SocketStorage};
use smoltcp::socket::tcp::{CongestionControl, Socket, SocketBuffer, State};
use smoltcp::wire::TcpSeqNumber;

/// How long a peer gets to take our last bytes and close, before it is reset.
const LINGER: Span = Span::from_secs(2);
/// TCP's own keep-alive, which finds a vanished host that asked for no NVMe one.
const PROBE_AFTER: Span = Span::from_secs(30);
const GIVE_UP_AFTER: Span = Span::from_secs(120);
/// Up to this many bytes of whole PDUs wait for their replies to acknowledge them.
const ACKNOWLEDGE_AFTER: usize = 32 * 1024;

/// The lists that a connection can be in.
pub(crate) mod lane {
    /// It has bytes to read.
    pub const INPUT: usize = 0;
    /// It may have something to send.
    pub const OUTPUT: usize = 1;
    /// It has a timer running.
    pub const TIMED: usize = 2;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Free,
    Open,
    /// Our FIN is queued. At this time we stop waiting for the peer's.
    Closing(Instant),
    /// The socket is done with, but the drive still has commands of the queue.
    Draining,
}

pub(crate) struct Connection<C> {
    pub phase: Phase,
    pub flow: Flow,
    pub peer: Mac,
    /// Whether it is in the list of each lane.
    pub listed: [bool; 3],
    links: [Link; 3],
    queue: QueueId,
    /// A set of one, since smoltcp's cost per poll grows with the set.
    sockets: SocketSet<'static>,
    handle: SocketHandle,
    engine: gimbal_tcp::Connection<C>,
    /// Bytes read since the socket was last polled.
    unacknowledged: usize,
    sent: Sent,
    recovery: Recovery,
    /// What the latest segment acknowledged.
    acknowledged: TcpSeqNumber,
    /// That segment, if it is a bare acknowledgement that the socket has not been given yet.
    deferred: Option<Headers>,
}

impl<C, const LANE: usize> Linked<LANE> for Connection<C> {
    #[inline]
    fn link(&mut self) -> &mut Link {
        &mut self.links[LANE]
    }
}

impl<C: Crc32c> Connection<C> {
    pub fn new(queue: QueueId, receive: &'static mut [u8], send: &'static mut [u8]) -> Self {
        let mut socket = Socket::new(SocketBuffer::new(receive), SocketBuffer::new(send));
        socket.set_nagle_enabled(false);
        // When to acknowledge is decided here, by when the socket is polled.
        socket.set_ack_delay(None);
        socket.set_timeout(Some(stack::duration(GIVE_UP_AFTER)));
        socket.set_keep_alive(Some(stack::duration(PROBE_AFTER)));
        let mut sockets = SocketSet::new(vec![SocketStorage::EMPTY]);
        Self {
            phase: Phase::Free,
            flow: Flow::default(),
            peer: Mac::default(),
            listed: [false; 3],
            links: [Link::default(); 3],
            queue,
            handle: sockets.add(socket),
            sockets,
            engine: gimbal_tcp::Connection::new(queue),
            unacknowledged: 0,
            sent: Sent::default(),
            recovery: Recovery::default(),
            acknowledged: TcpSeqNumber(0),
            deferred: None,
        }
    }

    #[inline]
    fn socket(&mut self) -> &mut Socket<'static> {
        self.sockets.get_mut(self.handle)
    }

    /// Gets ready for the SYN of `flow`.
    pub fn open(&mut self, target: &mut Target<DmaBuf>, port: u16, flow: Flow) {
        let socket = self.socket();
        socket.abort();
        // Listening clears all of the last connection but its congestion state.
        socket.set_congestion_control(CongestionControl::Reno);
        socket.listen(port).expect("a closed socket listens on any port but zero");
        (self.phase, self.flow, self.unacknowledged) = (Phase::Open, flow, 0);
        (self.sent, self.recovery, self.deferred) = Default::default();
        self.engine = gimbal_tcp::Connection::new(self.queue);
        target.open(self.queue);
    }

    /// Takes a segment of this connection, and says whether it now has input, and output.
    ///
    /// A bare acknowledgement that can release nothing waits until the socket is next polled, which
    /// its retransmission timer ensures. The host's next command usually makes it needless by then.
    #[inline]
    pub fn deliver<N: NicQueue>(
        &mut self,
        stack: &mut Stack<N>,
        target: &Target<DmaBuf>,
        segment: &Segment<'_>,
    ) -> [bool; 2] {
        let before = core::mem::replace(&mut self.acknowledged, segment.acknowledged());
        let (plain, has_output) = (segment.is_plain(), self.engine.has_output(target));
        if plain && segment.data().is_empty() {
            let is_timed = self.listed[lane::TIMED] && self.socket().send_queue() != 0;
            if self.acknowledged > before && is_timed && !self.sent.more && !has_output {
                self.deferred = Some(segment.headers());
                return [false; 2];
            }
        } else if plain && self.acknowledged >= before {
            self.deferred = None;
        }
        self.catch_up(stack);
        stack.deliver(&mut self.sockets, self.peer, segment.packet);
        if !plain {
            self.look_for_loss(stack, segment);
        }
        let socket = self.socket();
        [
            socket.can_recv(),
            has_output || socket.send_queue() != 0 || socket.state() != State::Established,
        ]
    }

    #[cold]
    fn look_for_loss<N: NicQueue>(&mut self, stack: &mut Stack<N>, segment: &Segment<'_>) {
        let mss = u32::from(stack.link.info.mtu) - HEADERS_LEN as u32;
        if let Some(blocks) = segment.blocks()
            && self.recovery.hear(segment.acknowledged(), &blocks, mss)
        {
            stack.resend(&mut self.sockets, self.peer, &segment.headers());
        }
    }

    #[cold]
    fn probe<N: NicQueue>(&mut self, stack: &mut Stack<N>) {
        let (state, queued) = (self.socket().state(), self.socket().send_queue());
        let byte = self.recovery.probe(frame::data_end(&self.sent.headers), queued);
        if state == State::Established && queued != 0 {
            stack.probe(self.peer, &self.sent.headers, byte);
        }
    }

    #[inline]
    fn catch_up<N: NicQueue>(&mut self, stack: &mut Stack<N>) {
        if let Some(headers) = self.deferred.take() {
            stack.deliver(&mut self.sockets, self.peer, bytemuck::bytes_of(&headers));
        }
    }

    /// Parses what has arrived, which the ring bounds. Returns whether to acknowledge it at once:
    /// a host in the middle of a PDU may be waiting for just that.
    #[inline]
    pub fn read(&mut self, target: &mut Target<DmaBuf>) -> bool {
        let socket: &mut Socket<'_> = self.sockets.get_mut(self.handle);
        while socket.can_recv() {
            let outcome = socket.recv(|input| {
                let taken = self.engine.receive(target, input);
                self.unacknowledged += taken;
                (taken, taken == input.len())
            });
            if outcome != Ok(true) {
                break;
            }
        }
        self.engine.expects_more()
            || self.unacknowledged > ACKNOWLEDGE_AFTER
            || self.engine.has_output(target)
    }

    /// Whether bytes wait to be read.
    #[inline]
    pub fn has_input(&mut self) -> bool {
        self.socket().can_recv()
    }

    /// Moves replies into the socket and segments onto the link, as far as the ring has room.
    #[inline]
    pub fn write<N: NicQueue>(
        &mut self,
        stack: &mut Stack<N>,
        target: &mut Target<DmaBuf>,
    ) -> Result<(), Starved> {
        self.catch_up(stack);
        let socket: &mut Socket<'_> = self.sockets.get_mut(self.handle);
        if self.engine.awaits_receipt() && socket.may_send() && socket.send_queue() == 0 {
            self.engine.all_received(target);
        }
        // The room may come in two pieces, where the ring wraps.
        while self.engine.has_output(target)
            && socket.send(|out| {
                let written = self.engine.send(target, out);
                self.sent.more |= written != 0;
                (written, written == out.len() && written != 0)
            }) == Ok(true)
        {}
        self.unacknowledged = 0;
        stack.transmit(&mut self.sockets, self.peer, &mut self.sent)?;
        if self.recovery.wants_probe {
            self.probe(stack);
        }
        Ok(())
    }

    /// Whether both the socket and the queue are fully open.
    #[inline]
    pub fn is_serving(&mut self, target: &Target<DmaBuf>) -> bool {
        self.socket().state() == State::Established && target.is_open(self.queue)
    }

    /// Follows a tick. Returns false if nothing will happen until a packet arrives or the target
    /// signals.
    #[inline]
    pub fn tick(&mut self, target: &Target<DmaBuf>) -> bool {
        let is_sending = self.socket().send_queue() != 0;
        if is_sending {
            self.recovery.tick(self.acknowledged);
        }
        is_sending || self.unacknowledged != 0 || !self.is_serving(target)
    }

    /// Takes a connection that is not serving one step towards its end, if that is where it is
    /// going. Returns whether the socket has something new to send.
    #[cold]
    pub fn wind_down(&mut self, target: &mut Target<DmaBuf>, now: Instant) -> bool {
        let (phase, queue) = (self.phase, self.queue);
        let socket = self.socket();
        // Nothing lingers in TIME-WAIT: a late segment draws a reset, which does no harm.
        let (next, sends) = match (phase, socket.state()) {
            (_, State::Closed | State::Listen | State::TimeWait) => (Phase::Draining, false),
            (Phase::Open, State::SynReceived) if target.is_open(queue) => return false,
            (Phase::Open, State::Established | State::CloseWait) => {
                socket.close();
                (Phase::Closing(now + LINGER), true)
            }
            (Phase::Closing(deadline), _) if now < deadline => return false,
            _ => {
                socket.abort();
                (Phase::Closing(now), true)
            }
        };
        target.close(queue, Ending::Disconnected);
        self.phase = next;
        sends
    }

    /// Resets a connection whose queue the target has closed, without waiting for anything.
    pub fn evict<N: NicQueue>(&mut self, stack: &mut Stack<N>) {
        self.socket().abort();
        // Without a buffer for the reset, the peer gets one when it next sends.
        let _ = stack.transmit(&mut self.sockets, self.peer, &mut self.sent);
    }

    pub fn violation(&self) -> Option<Violation> {
        self.engine.violation()
    }
}
