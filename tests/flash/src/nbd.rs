//! A file served by the Network Block Device protocol, at a model's pace.
//!
//! Data moves as each request arrives. Only the reply waits, until the model says that the
//! command has ended. See `doc/proto.md` in github.com/NetworkBlockDevice/nbd.

mod store;
mod wire;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::num::NonZeroU32;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{self, Duration};
use std::{panic, thread};

use gimbal_base::Instant;

use crate::{Command, Drive};

/// Requests beyond this many stay in the socket. QEMU itself sends at most 16 at once.
const MAX_PENDING: usize = 128;

/// A request that has been carried out: what it cost, unless it was refused, and its reply.
type Done = (Option<Command>, Vec<u8>);

/// Serves one client until it disconnects. The model's time runs `slowdown` times slower than
/// real time.
///
/// # Errors
/// If the socket fails or the client breaks the protocol. A failure of the file only fails
/// the request.
pub fn serve(
    socket: &UnixStream,
    file: File,
    drive: Box<dyn Drive>,
    slowdown: NonZeroU32,
) -> io::Result<()> {
    let store = store::Store::new(file)?;
    if !wire::negotiate(socket, store.bytes)? {
        return Ok(());
    }
    let (done, arrivals) = mpsc::sync_channel(0);
    thread::scope(|scope| {
        let replies = scope.spawn(move || reply(socket, &arrivals, drive, slowdown.get()));
        let received = receive(socket, &store, done);
        received.and(replies.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
    })
}

fn receive(socket: &UnixStream, store: &store::Store, done: SyncSender<Done>) -> io::Result<()> {
    let mut socket = BufReader::new(socket);
    while let Some(request) = wire::Request::read(&mut socket)? {
        let outcome = match store.execute(&request) {
            Ok((op, data)) => {
                let command = Command { tag: 0, op, offset: request.offset, bytes: request.bytes };
                (Some(command), request.reply(Ok(&data)))
            }
            Err(error) => (None, request.reply(Err(error))),
        };
        if done.send(outcome).is_err() {
            break;
        }
    }
    Ok(())
}

fn reply(
    mut socket: &UnixStream,
    arrivals: &Receiver<Done>,
    mut drive: Box<dyn Drive>,
    slowdown: u32,
) -> io::Result<()> {
    let start = time::Instant::now();
    let mut pending = HashMap::<u32, Vec<u8>>::new();
    let (mut arrived, mut open, mut tag) = (None, true, 0_u32);
    loop {
        let now = Instant::from_nanos((start.elapsed() / slowdown).as_nanos() as u64);
        while let Some((_, ended)) = drive.advance(now) {
            socket.write_all(&pending.remove(&ended).expect("a command ends once"))?;
        }
        match arrived.take() {
            Some((Some(command), reply)) => {
                tag = tag.wrapping_add(1);
                pending.insert(tag, reply);
                drive.submit(Command { tag, ..command }, now);
            }
            Some((None, refusal)) => socket.write_all(&refusal)?,
            None if !open && pending.is_empty() => return Ok(()),
            None => {}
        }
        let due = Duration::from_nanos(drive.next_event().nanos()).saturating_mul(slowdown);
        let wait = due.saturating_sub(start.elapsed());
        if !open || pending.len() >= MAX_PENDING {
            thread::sleep(wait);
            continue;
        }
        match arrivals.recv_timeout(wait) {
            Ok(done) => arrived = Some(done),
            Err(error) => open = error == RecvTimeoutError::Timeout,
        }
    }
}
