//! Hosts. Each runs one task, which is polled whenever a segment arrives or its alarm is due.

mod controller;
mod mischief;
mod operator;
mod queue;
mod tcp;
mod user;
mod workload;

pub(crate) use controller::{Controller, Terms};
pub(crate) use operator::Operator;
pub(crate) use queue::Lost;
pub(crate) use user::User;

use crate::segment::{Ends, Segment};
use crate::wire::{To, Wire};
use crate::{Seen, stage::Stage};
use gimbal_base::{Instant, Span};
use smoltcp::wire::TcpControl;
use std::cell::{Cell, RefCell};
use std::{future::poll_fn, rc::Rc, task::Poll};
use tcp::{Parting, Socket};

pub(crate) struct Host {
    pub stage: Rc<Stage>,
    pub number: usize,
    /// A socket that is held only here has been let go of.
    sockets: RefCell<Vec<Rc<RefCell<Socket>>>>,
    /// The ports on which it has vanished.
    silent: RefCell<Vec<u16>>,
    last_port: Cell<u16>,
    /// The first port of its latest controller that is ready.
    first_port: Cell<u16>,
    alarm: Cell<Instant>,
}

impl Host {
    pub fn new(stage: &Rc<Stage>, number: usize) -> Rc<Self> {
        Rc::new(Self {
            stage: stage.clone(),
            number,
            sockets: RefCell::default(),
            silent: RefCell::default(),
            last_port: Cell::new(10_000),
            first_port: Cell::new(0),
            alarm: Cell::new(Instant::NEVER),
        })
    }

    fn dial(&self, port: u16, window: usize) -> Rc<RefCell<Socket>> {
        self.last_port.update(|port| port + 1);
        let ends = Ends { host: self.number, host_port: self.last_port.get(), port };
        let socket = Rc::new(RefCell::new(Socket::new(&self.stage, ends, window)));
        self.sockets.borrow_mut().push(socket.clone());
        socket
    }

    /// Waits until `deadline` or the next segment, whichever comes first.
    async fn nap(&self, deadline: Instant) {
        self.alarm.set(deadline);
        let mut has_waited = false;
        poll_fn(|_| {
            if std::mem::replace(&mut has_waited, true) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    pub async fn sleep(&self, span: Span) {
        let deadline = self.stage.now() + span;
        while self.stage.now() < deadline {
            self.nap(deadline).await;
        }
    }

    pub fn receive(&self, segment: Segment, wire: &mut Wire) {
        let sockets = self.sockets.borrow();
        if let Some(socket) = sockets.iter().find(|socket| socket.borrow().ends == segment.ends) {
            let socket = &mut *socket.borrow_mut();
            if socket.receive(&self.stage, segment) {
                wire.send(To::Target, socket.acknowledgement(&self.stage), socket.detour);
            }
        } else if let Some(ack) = segment.ack
            && segment.control != TcpControl::Rst
            && !self.silent.borrow().contains(&segment.ends.host_port)
        {
            wire.send(To::Target, Segment::bare(segment.ends, TcpControl::Rst, ack), Span::ZERO);
        }
    }

    /// One of its segments has reached the target.
    pub fn note_arrival(&self, segment: &Segment) {
        let is_stale = segment.ends.host_port < self.first_port.get() && !segment.data.is_empty();
        self.stage.count_if(is_stale, Seen::Stale);
    }

    /// Sends what its sockets have, and returns when it next has something to do.
    pub fn transmit(&self, wire: &mut Wire) -> Instant {
        let mut due = self.alarm.replace(Instant::NEVER);
        self.sockets.borrow_mut().retain(|shared| {
            let socket = &mut *shared.borrow_mut();
            if Rc::strong_count(shared) == 1 {
                socket.part(&self.stage);
            }
            let detour = socket.detour;
            socket.transmit(&self.stage, |segment| wire.send(To::Target, segment, detour));
            if !socket.is_dead() {
                due = due.min(socket.due());
            } else if socket.parting == Parting::Vanish {
                self.silent.borrow_mut().push(socket.ends.host_port);
            }
            !socket.is_dead()
        });
        due
    }
}
