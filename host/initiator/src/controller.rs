//! The event loop of one controller: dispatch, sockets, keep-alive and timeouts.

use std::io::ErrorKind;
use std::mem;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use gimbal_wire::identify::IdentifyController;
use gimbal_wire::{Command, Nqn, admin, fabrics};
use mio::{Events, Poll, Token, Waker};

use crate::book::{Book, Owner};
use crate::connection::Connection;
use crate::queue::Shared;
use crate::window::{Class, Window};
use crate::{Error, Limits, Options, Reply, Request};

/// How often timeouts and the keep-alive are looked at.
const TICK: Duration = Duration::from_millis(50);
const READ_BUFFER_BYTES: usize = 256 * 1024;
const WAKER: Token = Token(usize::MAX);

/// One host's session with one subsystem: an admin queue and any number of IO queues.
///
/// Dropping it closes the connections; [`Controller::disconnect`] first shuts it down in order.
pub struct Controller {
    pub(crate) options: Options,
    pub(crate) subsystem: Nqn,
    pub(crate) identity: Box<IdentifyController>,
    pub(crate) limits: Limits,
    /// The id that the target gave it.
    pub(crate) id: u16,
    /// When the next keep-alive is due: never, while one is in flight or none is wanted.
    pub(crate) keep_alive_at: Option<Instant>,
    shared: Shared,
    /// Indexed by queue id.
    connections: Vec<Connection>,
    /// The IO queue that got the last command.
    last_queue: usize,
    poll: Poll,
    events: Events,
    buffer: Vec<u8>,
    next_tick: Instant,
    woken: bool,
    failure: Option<Error>,
}

impl Controller {
    pub(crate) fn new(subsystem: &Nqn, options: &Options) -> Result<Self, Error> {
        let now = Instant::now();
        Ok(Self {
            options: options.clone(),
            subsystem: subsystem.clone(),
            identity: Box::default(),
            limits: Limits::default(),
            id: fabrics::ANY_CONTROLLER,
            keep_alive_at: None,
            shared: Shared { book: Book::default(), window: Window::default(), now },
            connections: Vec::new(),
            last_queue: 0,
            poll: Poll::new()?,
            events: Events::with_capacity(256),
            buffer: vec![0; READ_BUFFER_BYTES],
            next_tick: now,
            woken: false,
            failure: None,
        })
    }

    /// Queues a request. It is sent by a later [`Self::poll`], when there is credit and room, and
    /// split if it is larger than the target takes. Requests may be carried out in any order.
    ///
    /// A controller with no IO queue fails at the next poll.
    pub fn submit(&mut self, request: Request) {
        if self.limits.queues == 0 {
            self.failure.get_or_insert(NO_IO_QUEUE);
        }
        self.shared.book.enqueue(request, Owner::Poll);
    }

    /// Sends what it may, and appends to `replies` those that are ready. If none is, it waits up
    /// to `patience` for one. After an error, every later call returns the same error.
    pub fn poll(&mut self, patience: Duration, replies: &mut Vec<Reply>) -> Result<(), Error> {
        let start = Instant::now();
        let mut left = if self.shared.book.replies.is_empty() { patience } else { Duration::ZERO };
        loop {
            let outcome = self.turn(left);
            // Replies that came before a failure are still good.
            if !self.shared.book.replies.is_empty() {
                replies.append(&mut self.shared.book.replies);
                self.woken = false;
                return Ok(());
            }
            left = patience.saturating_sub(start.elapsed());
            if outcome.is_err() || left.is_zero() || mem::take(&mut self.woken) {
                return outcome;
            }
        }
    }

    /// The credit on the latest completion, if it had one.
    pub fn credit(&self) -> Option<u16> {
        Some(self.shared.window.credit).filter(|&credit| credit > 0)
    }

    /// IO commands that have been sent and not yet completed.
    pub fn in_flight(&self) -> u32 {
        self.shared.window.in_flight()
    }

    /// Counts this controller's commands and `other`'s against one credit, which is right when
    /// they are the same tenant's on the same drive. Each can always have one in flight.
    pub fn share_credit_with(&mut self, other: &Self) {
        self.shared.window.join(&other.shared.window);
    }

    /// Closes the connections and hands back the requests that have no reply, so that they can be
    /// submitted elsewhere. Any of them may have been carried out. Poll first for those that have.
    pub fn abandon(self) -> Vec<Request> {
        self.shared.book.into_unanswered()
    }

    /// Lets another thread end the wait of [`Self::poll`]. There may be only one.
    pub(crate) fn waker(&self) -> Result<Waker, Error> {
        Ok(Waker::new(self.poll.registry(), WAKER)?)
    }

    /// How long the admin queue has been owed an answer.
    pub(crate) fn silence(&self) -> Duration {
        let since = self.connections[0].queue.oldest();
        since.map_or(Duration::ZERO, |since| self.shared.now.saturating_duration_since(since))
    }

    /// Opens the connection of the next queue, up to its first exchange of PDUs.
    pub(crate) fn open_connection(&mut self, address: SocketAddr) -> Result<(), Error> {
        let index = self.connections.len();
        let connection =
            Connection::open(address, &self.options, self.poll.registry(), Token(index))?;
        self.connections.push(connection);
        let start = Instant::now();
        while !self.connections[index].queue.is_initialized() {
            if start.elapsed() > self.options.timeout {
                return Err(Error::Timeout(self.options.timeout));
            }
            self.turn(TICK)?;
        }
        Ok(())
    }

    pub(crate) fn close_io_queues(&mut self) {
        self.connections.truncate(1);
        self.limits.queues = 0;
    }

    /// Runs an admin or fabrics command on the given queue, outside the credit window.
    pub(crate) fn call_on(&mut self, queue: usize, request: Request) -> Result<Reply, Error> {
        self.alive()?;
        self.send_on(queue, request, Owner::Call);
        self.await_call()
    }

    /// Runs an IO command on any IO queue.
    pub(crate) fn call(&mut self, request: Request) -> Result<Reply, Error> {
        self.alive()?;
        if self.limits.queues == 0 {
            return Err(NO_IO_QUEUE);
        }
        self.shared.book.enqueue(request, Owner::Call);
        self.await_call()
    }

    fn await_call(&mut self) -> Result<Reply, Error> {
        loop {
            let outcome = self.turn(TICK);
            if let Some(reply) = self.shared.book.call_reply.take() {
                return Ok(reply);
            }
            outcome?;
        }
    }

    fn send_on(&mut self, queue: usize, request: Request, owner: Owner) {
        self.shared.now = Instant::now();
        let key = self.shared.book.open(request, owner);
        let command = self.shared.book.cut(key, u32::MAX);
        let queue = &mut self.connections[queue].queue;
        queue.send(command, fabrics::ADMIN_CAPSULE_DATA, None, &mut self.shared);
    }

    fn alive(&self) -> Result<(), Error> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// One pass of the loop, which waits at most `patience` for the network.
    fn turn(&mut self, patience: Duration) -> Result<(), Error> {
        self.alive()?;
        self.try_turn(patience).inspect_err(|error| self.failure = Some(error.clone()))
    }

    fn try_turn(&mut self, mut patience: Duration) -> Result<(), Error> {
        let replies = self.shared.book.replies.len();
        self.dispatch();
        if self.shared.book.replies.len() > replies {
            patience = Duration::ZERO;
        }
        self.connections
            .iter_mut()
            .try_for_each(|connection| connection.flush(&self.shared.book))?;
        match self.poll.poll(&mut self.events, Some(patience.min(TICK))) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            outcome => outcome?,
        }
        for event in &self.events {
            if event.token() == WAKER {
                self.woken = true;
                continue;
            }
            let connection = &mut self.connections[event.token().0];
            if event.is_readable() || event.is_error() {
                self.shared.now = Instant::now();
                connection.drain(&mut self.buffer, &mut self.shared)?;
            }
            connection.flush(&self.shared.book)?;
        }
        self.tick()
    }

    /// Deals waiting requests to the IO queues in turn.
    fn dispatch(&mut self) {
        let Limits { queues, depth, transfer_bytes, capsule_bytes } = self.limits;
        let (queues, depth) = (usize::from(queues), usize::from(depth));
        self.shared.now = Instant::now();
        let Options { express, obey_credits, fixed_window, .. } = self.options;
        let classes = [
            if express { Class::Express } else { Class::Ordinary },
            Class::Ordinary,
            Class::Ordinary,
        ];
        let open =
            |window: &Window| classes.map(|c| !obey_credits || window.is_open(c, fixed_window));
        while (self.in_flight() as usize) < queues * depth
            && let Shared { book, window, now } = &mut self.shared
            && let Some((command, lane)) = book.next(open(window), transfer_bytes, *now)
        {
            let in_turn = (0..queues).map(|step| (self.last_queue + step) % queues + 1);
            let mut roomy = in_turn.filter(|&id| self.connections[id].queue.in_flight() < depth);
            let suits = |&id: &usize| !express || (id == 1) == (lane == 0);
            self.last_queue = (roomy.clone().find(suits).or_else(|| roomy.next()))
                .expect("fewer commands are in flight than the queues hold");
            let queue = &mut self.connections[self.last_queue].queue;
            queue.send(command, capsule_bytes, Some(classes[lane]), &mut self.shared);
        }
    }

    fn tick(&mut self) -> Result<(), Error> {
        let now = Instant::now();
        if now < self.next_tick {
            return Ok(());
        }
        self.next_tick = now + TICK;
        let oldest = self.connections.iter().filter_map(|c| c.queue.oldest()).min();
        if oldest.is_some_and(|since| now - since > self.options.timeout) {
            return Err(Error::Timeout(self.options.timeout));
        }
        if let Some(reply) = self.shared.book.keep_alive_reply.take() {
            if !reply.status().is_ok() {
                return Err(Error::Unusable("refused a keep-alive"));
            }
            self.keep_alive_at = now.checked_add(self.options.keep_alive / 4);
        }
        if self.keep_alive_at.take_if(|due| *due <= now).is_some() {
            let request = Request::raw(Command::new(admin::KEEP_ALIVE, 0), Vec::new())?;
            self.send_on(0, request, Owner::KeepAlive);
            self.connections[0].flush(&self.shared.book)?;
        }
        Ok(())
    }
}

const NO_IO_QUEUE: Error = Error::Request("the controller has no IO queue");
