//! The thread that keeps one drive connected.
//!
//! A write that a lost connection left unanswered may still be on its way, and must not land after
//! a newer one. So the next connection waits until the target says that the old controller has
//! ended, or for three times the keep-alive time, by when it must have. What such a controller had
//! already given the drive is the target's affair: Gimbal enables no controller of that tenant until
//! it is done, and Linux keeps the old controller until then.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::link::Link;
use super::session::Session;
use super::{Event, Volume, Watch, volume};
use crate::{Controller, Error, Namespace};

/// The pause after a failure doubles from the first of these to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(1)];
/// The time between looks for a namespace that has gone.
const RESCAN: Duration = Duration::from_secs(5);

const UNLISTED: Error = Error::Unusable("no longer lists the drive that was there");

struct Keeper<'a> {
    watch: &'a Watch,
    link: Arc<Link>,
    volumes: Vec<Volume>,
    /// The namespaces of the latest scan that are none of `volumes`, with their identifiers.
    fresh: Vec<(Option<[u8; 16]>, Namespace)>,
    /// The id of a controller that may still write, and when it was left.
    writer: Option<(u16, Instant)>,
    failures: usize,
}

pub(super) fn run(watch: &Watch, link: Arc<Link>) {
    let mut keeper =
        Keeper { watch, link, volumes: Vec::new(), fresh: Vec::new(), writer: None, failures: 0 };
    while !watch.shared.state().closed {
        let way = keeper.link.way(keeper.failures);
        let address = way.unwrap_or(keeper.link.first_address);
        let connected = way.ok_or(UNLISTED).and_then(|address| keeper.connect(address));
        let Err(error) = connected.and_then(|controller| keeper.serve(controller, address)) else {
            return;
        };
        watch.report(address, Err(error));
        keeper.doubt_discovery();
        let pause = (PAUSES[0] * (1 << keeper.failures.min(8))).min(PAUSES[1]);
        keeper.failures += 1;
        watch.shared.wait(pause, |state| state.closed);
    }
}

impl Keeper<'_> {
    /// A target that has restarted may have other drives, or the same on other ports.
    fn doubt_discovery(&self) {
        self.watch.shared.change(|state| {
            if !state.doubted.contains(&self.link.target) {
                state.doubted.push(self.link.target);
            }
        });
    }

    fn connect(&mut self, address: SocketAddr) -> Result<Controller, Error> {
        let (shared, nqn) = (&self.watch.shared, &self.link.nqn);
        let options = shared.impatient();
        // Linux rounds the time up to seconds, and may take two periods to notice silence.
        let period = options.keep_alive.saturating_add(Duration::from_secs(1));
        if let Some((id, left)) = self.writer
            && left.elapsed() < period.saturating_mul(3)
            && !Controller::has_ended(id, address, nqn, &options)?
        {
            return Err(Error::Unusable("may still be writing for the connection that was lost"));
        }
        self.writer = None;
        let mut controller = Controller::connect(address, nqn, &options)?;
        self.scan(&mut controller)?;
        controller.options.timeout = shared.options.timeout;
        Ok(controller)
    }

    /// Returns when the view has closed, or with the error that ended the connection.
    fn serve(&mut self, mut controller: Controller, address: SocketAddr) -> Result<(), Error> {
        let link = self.link.clone();
        let mut session = Session::open(&self.watch.shared, &link, &controller)?;
        if self.failures > 0 {
            self.doubt_discovery();
        }
        self.publish();
        self.watch.report(address, Ok(()));
        let start = Instant::now();
        let outcome = self.carry(&mut session, &mut controller);
        // A connection that fails at once is a failure to connect, and no reason to hurry.
        if start.elapsed() > PAUSES[1] {
            self.failures = 0;
        }
        self.writer = session.may_be_writing().then(|| (controller.id, Instant::now()));
        if outcome.is_ok() {
            // Everything has been answered, so nothing depends on this.
            _ = controller.disconnect();
        }
        if session.has_failed_flush { Err(Error::Unusable("failed a flush")) } else { outcome }
    }

    fn carry(&mut self, session: &mut Session, controller: &mut Controller) -> Result<(), Error> {
        let mut scanned = Instant::now();
        while session.turn(controller)? {
            let is_gone = |volume: &Volume| volume.0.nsid.load(SeqCst) == 0;
            if (self.volumes.is_empty() || self.volumes.iter().any(is_gone))
                && scanned.elapsed() > RESCAN
            {
                self.scan(controller)?;
                self.publish();
                scanned = Instant::now();
            }
        }
        Ok(())
    }

    /// Finds each volume's id on this connection, and notes the namespaces that are new.
    fn scan(&mut self, controller: &mut Controller) -> Result<(), Error> {
        let mut offered = Vec::new();
        for namespace in controller.namespaces()? {
            offered.push((controller.identifier(&namespace)?, namespace));
        }
        for volume in &self.volumes {
            let at = offered.iter().position(|(id, ns)| volume.is(&self.link.nqn, *id, ns));
            let nsid = at.map_or(0, |at| offered.remove(at).1.id);
            if volume.0.nsid.swap(nsid, SeqCst) != 0 && nsid == 0 {
                (self.watch.shared.tell)(Event::Gone(volume.clone()));
            }
        }
        self.fresh = offered;
        Ok(())
    }

    /// Makes volumes of the new namespaces, now that they can be used. One that another link leads
    /// to is left out, or two copies of a caller's data could be the same blocks.
    fn publish(&mut self) {
        let (shared, known) = (&self.watch.shared, self.volumes.len());
        let mut state = shared.state();
        for (identifier, namespace) in self.fresh.drain(..) {
            if !state.volumes.iter().any(|volume| volume.is(&self.link.nqn, identifier, &namespace))
            {
                let (link, nsid) = (self.link.clone(), AtomicU32::new(namespace.id));
                let volume = Volume(Arc::new(volume::Inner { link, identifier, namespace, nsid }));
                state.volumes.push(volume.clone());
                self.volumes.push(volume);
            }
        }
        drop(state);
        self.volumes[known..].iter().for_each(|volume| (shared.tell)(Event::Found(volume.clone())));
    }
}
