//! The sockets of the metrics port: one request and one response each, within a deadline.

use alloc::{vec, vec::Vec};
use gimbal_base::{Instant, Span};
use gimbal_manage::{Head, MAX_HEAD_BYTES, http_head_len};
use smoltcp::iface::{SocketHandle, SocketSet};
use smoltcp::socket::tcp::{Socket, SocketBuffer, State};

/// Scrapes at once. One more is refused with a reset.
const SOCKETS: usize = 4;

const SEND_RING: usize = 32 * 1024;
/// From the SYN to the last byte.
const DEADLINE: Span = Span::from_secs(15);

/// Names a request until it has its response.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Exchange(usize);

enum Stage {
    Reading,
    Asked(Vec<u8>),
    /// The socket is not used again until the manager has answered, even if its peer has gone.
    Working,
    Sending(Vec<u8>, usize),
}

struct Slot {
    handle: SocketHandle,
    stage: Stage,
    deadline: Instant,
}

#[derive(Default)]
pub(crate) struct Server {
    port: u16,
    slots: Vec<Slot>,
    /// There is a new request, or a new response, for the other side to pick up.
    pub has_request: bool,
    pub has_response: bool,
}

impl Server {
    pub fn new(port: u16, sockets: &mut SocketSet<'static>) -> Self {
        let slot = |_| {
            let mut socket = Socket::new(
                SocketBuffer::new(vec![0; MAX_HEAD_BYTES]),
                SocketBuffer::new(vec![0; SEND_RING]),
            );
            socket.set_nagle_enabled(false);
            Slot { handle: sockets.add(socket), stage: Stage::Reading, deadline: Instant::NEVER }
        };
        Self { port, slots: (0..SOCKETS).map(slot).collect(), ..Self::default() }
    }

    pub fn next_request(&mut self) -> Option<(Exchange, Vec<u8>)> {
        let asked = self.slots.iter().position(|slot| matches!(slot.stage, Stage::Asked(_)));
        self.has_request = asked.is_some();
        match core::mem::replace(&mut self.slots[asked?].stage, Stage::Working) {
            Stage::Asked(head) => Some((Exchange(asked?), head)),
            _ => None,
        }
    }

    pub fn respond(&mut self, Exchange(at): Exchange, response: Vec<u8>) {
        self.slots[at].stage = Stage::Sending(response, 0);
        self.has_response = true;
    }

    /// Moves every socket along, and returns the next deadline.
    pub fn poll(&mut self, sockets: &mut SocketSet<'static>, now: Instant) -> Instant {
        self.has_response = false;
        for slot in &mut self.slots {
            let socket: &mut Socket<'_> = sockets.get_mut(slot.handle);
            match (socket.state(), &mut slot.stage) {
                (State::Closed | State::TimeWait, Stage::Working) | (State::Listen, _) => {
                    slot.deadline = Instant::NEVER
                }
                // A socket that we have aborted keeps its peer until the reset is out.
                (State::Closed, _) if socket.remote_endpoint().is_some() && now < slot.deadline => {
                }
                (State::Closed | State::TimeWait, stage) => {
                    socket.listen(self.port).expect("a closed socket listens on any port but zero");
                    (*stage, slot.deadline) = (Stage::Reading, Instant::NEVER);
                }
                _ if now >= slot.deadline => {
                    socket.abort();
                    slot.deadline = now + Span::from_millis(10);
                }
                (state, stage) => {
                    slot.deadline = slot.deadline.min(now + DEADLINE);
                    match stage {
                        Stage::Reading => {
                            let head = socket.peek(MAX_HEAD_BYTES).unwrap_or_default();
                            let ended = head.len() == MAX_HEAD_BYTES || state == State::CloseWait;
                            if ended || http_head_len(head) != Head::Incomplete {
                                (*stage, self.has_request) = (Stage::Asked(head.to_vec()), true);
                            }
                        }
                        Stage::Sending(response, sent) => {
                            *sent += socket.send_slice(&response[*sent..]).unwrap_or(0);
                            if *sent == response.len() {
                                socket.close();
                            }
                        }
                        Stage::Asked(_) | Stage::Working => {}
                    }
                }
            }
        }
        self.slots.iter().map(|slot| slot.deadline).min().unwrap_or(Instant::NEVER)
    }
}
