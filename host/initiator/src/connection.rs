//! A queue joined to its non-blocking socket.

use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;

use gimbal_wire::tcp::kind;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

use crate::book::Book;
use crate::queue::{Queue, Shared};
use crate::{Error, Options};

pub struct Connection {
    pub queue: Queue,
    stream: TcpStream,
    /// The start of a header whose end has not arrived. All else is read into one shared buffer.
    carry: Vec<u8>,
}

impl Connection {
    pub fn open(
        address: SocketAddr,
        options: &Options,
        registry: &Registry,
        token: Token,
    ) -> Result<Self, Error> {
        let stream = std::net::TcpStream::connect_timeout(&address, options.timeout)?;
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        let mut stream = TcpStream::from_std(stream);
        registry.register(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Self { queue: Queue::new(options.digests()), stream, carry: Vec::new() })
    }

    /// Writes until the outbox is empty or the socket is full. An event tells when it has room.
    pub fn flush(&mut self, book: &Book) -> Result<(), Error> {
        while !self.queue.outbox.pending().is_empty() {
            self.queue.check_outbox(book)?;
            let outbox = &mut self.queue.outbox;
            match self.stream.write(outbox.pending()) {
                Ok(count) => outbox.advance(count),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Reads until the socket is empty, as edge-triggered events require.
    pub fn drain(&mut self, buffer: &mut [u8], shared: &mut Shared) -> Result<(), Error> {
        loop {
            let (carried, space) = buffer.split_at_mut(self.carry.len());
            let len = match self.stream.read(space) {
                Ok(0) => return Err(Error::Closed),
                Ok(count) => carried.len() + count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error.into()),
            };
            carried.copy_from_slice(&self.carry);
            let rest = self
                .queue
                .receive(&buffer[..len], shared)
                .inspect_err(|e| self.tell(e, &shared.book))?;
            rest.clone_into(&mut self.carry);
        }
    }

    /// Tells the target of its violation, if the socket takes it at once.
    fn tell(&mut self, error: &Error, book: &Book) {
        if let Error::Protocol(violation) = error {
            self.queue
                .outbox
                .push(kind::H2C_TERM, 0, &[], |_| violation.terminate(kind::H2C_TERM, 0));
            // The violation is the error to report, whatever becomes of this.
            let _ = self.flush(book);
        }
    }
}
