//! A relay that cuts a host off after any number of bytes, which no host does by itself.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

/// Longer than the target bears any silence, so that its own timeouts end these connections.
const SILENCE: Duration = Duration::from_secs(70);
/// For each cutter, which keeps them well within a tenant's share of a port.
const MAX_SILENT: usize = 32;

/// What the target sees of a cut.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Close,
    Reset,
    Silence,
}

#[derive(Default)]
pub struct Cutter {
    silent: VecDeque<(Instant, TcpStream)>,
}

impl Cutter {
    /// Gives `session` an address that leads to `target`, until it has sent `bytes` in all.
    pub fn cut<T>(
        &mut self,
        target: SocketAddr,
        bytes: usize,
        ending: Ending,
        session: impl FnOnce(SocketAddr) -> T,
    ) -> T {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let address = listener.local_addr().unwrap();
        let (left, over, streams) =
            (&AtomicUsize::new(bytes), &AtomicBool::new(false), &Mutex::new(Vec::new()));
        let result = thread::scope(|scope| {
            scope.spawn(|| {
                for near in
                    listener.incoming().map(Result::unwrap).take_while(|_| !over.load(SeqCst))
                {
                    let far = TcpStream::connect(target).unwrap();
                    [&near, &far].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
                    let [mut to_host, mut from_target, kept] =
                        [&near, &far, &far].map(|it| it.try_clone().unwrap());
                    streams.lock().unwrap().push(kept);
                    scope.spawn(move || {
                        _ = io::copy(&mut from_target, &mut to_host);
                        _ = to_host.shutdown(Shutdown::Both);
                    });
                    scope.spawn(move || {
                        forward(&near, &far, left);
                        // Ends the copy, and sends the target nothing.
                        _ = far.shutdown(Shutdown::Read);
                        _ = near.shutdown(Shutdown::Both);
                    });
                }
            });
            let _stop = Stop(address, over);
            session(address)
        });
        assert_eq!(left.load(SeqCst), 0, "the session ended before its cut");
        for stream in streams.lock().unwrap().drain(..) {
            match ending {
                Ending::Reset => {
                    rustix::net::sockopt::set_socket_linger(stream, Some(Duration::ZERO)).unwrap()
                }
                Ending::Silence if self.silent.len() < MAX_SILENT => {
                    self.silent.push_back((Instant::now(), stream))
                }
                _ => _ = stream.shutdown(Shutdown::Write),
            }
        }
        self.silent.retain(|(since, _)| since.elapsed() < SILENCE);
        result
    }
}

/// Ends the relay's wait for connections, even if the session panics.
struct Stop<'a>(SocketAddr, &'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.1.store(true, SeqCst);
        _ = TcpStream::connect(self.0);
    }
}

fn forward(mut from: &TcpStream, mut to: &TcpStream, left: &AtomicUsize) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(len @ 1..) = from.read(&mut buffer) {
        let allowed = left.update(SeqCst, SeqCst, |left| left.saturating_sub(len));
        if to.write_all(&buffer[..len.min(allowed)]).is_err() || allowed <= len {
            return;
        }
    }
}
