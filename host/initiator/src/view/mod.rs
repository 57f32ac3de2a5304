//! The virtual view (the paper's section 3.7): every namespace that a host is offered, with its
//! drive's credit and latency, and a priority for each IO. See `docs/virtual-view.md`.
//!
//! ```no_run
//! use gimbal_initiator::Options;
//! use gimbal_initiator::view::{Io, Priority, View};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let options = Options::for_view("nqn.2027-01.example:db1".parse()?);
//! let view = View::open(&["127.0.0.1:8009".parse()?], &options, |event| eprintln!("{event}"))?;
//!
//! let volumes = view.volumes();
//! let idlest = volumes.iter().max_by_key(|volume| volume.load().headroom()).ok_or("no drive")?;
//! let block = idlest.run(Io::read(0, vec![0; 4096]).priority(Priority::High))?;
//! # Ok(()) }
//! ```

mod finder;
mod io;
mod keeper;
mod link;
mod session;
mod volume;

use std::net::SocketAddr;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, thread};

pub use io::{Io, IoError, Priority};
use link::Link;
pub use volume::{Load, Volume};

use crate::{Error, Options};

/// The namespaces that one host is offered by some targets. It has a thread for each target and for
/// each drive. Dropping it waits for the IO under way, and disconnects.
pub struct View(Arc<Shared>);

/// Something rare that a [`View`] has to tell.
#[derive(Clone, Debug)]
pub enum Event {
    /// A namespace has been seen for the first time.
    Found(Volume),
    /// A target or a drive cannot be used. It is tried again, and reported only if the cause changes.
    Down(Fault),
    /// The target or drive at this address can be used again.
    Back(SocketAddr),
    /// The drive no longer offers this namespace, or has another in its place.
    Gone(Volume),
}

/// Why a target's discovery service, or a drive, cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{address}")]
pub struct Fault {
    /// Where it was last looked for.
    pub address: SocketAddr,
    /// What went wrong.
    #[source]
    pub error: Error,
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Found(volume) => write!(f, "found {volume}"),
            Self::Down(Fault { address, error }) => write!(f, "{address} is down: {error}"),
            Self::Back(address) => write!(f, "{address} is back"),
            Self::Gone(volume) => write!(f, "{volume} is no longer offered"),
        }
    }
}

impl View {
    /// Asks the discovery service of each target for this host's drives, and connects to them.
    ///
    /// It returns when all have been tried once, whatever came of it: see [`Self::faults`]. From
    /// then on it keeps trying those that are down, and looks for new drives. `tell` runs on the
    /// view's threads, and must not wait for IO.
    ///
    /// [`Options::keep_alive`] is also how long a target may be silent before it counts as down.
    pub fn open(
        targets: &[SocketAddr],
        options: &Options,
        tell: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        if options.keep_alive.as_millis() == 0 || options.queues == 0 {
            return Err(Error::Request("a view needs a keep-alive time and an IO queue"));
        }
        let view = Self(Arc::new(Shared {
            options: options.clone(),
            tell: Box::new(tell),
            state: Mutex::default(),
            changed: Condvar::new(),
        }));
        for (index, &target) in targets.iter().enumerate() {
            if !targets[..index].contains(&target) {
                view.0.spawn("finder", move |watch| finder::run(watch, target))?;
            }
        }
        view.0.wait(Duration::MAX, |state| state.watches.iter().all(Option::is_some));
        Ok(view)
    }

    /// Every namespace that has been seen, up or not, in the order of their addresses. One that is
    /// offered in several ways is there once.
    pub fn volumes(&self) -> Vec<Volume> {
        let mut volumes = self.0.state().volumes.clone();
        volumes.sort_by_key(|volume| (volume.address(), volume.namespace().id));
        volumes
    }

    /// The targets and drives that are down now.
    pub fn faults(&self) -> Vec<Fault> {
        self.0.state().watches.iter().filter_map(|outcome| outcome.clone()?.err()).collect()
    }
}

impl Drop for View {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.closed = true;
        state.links.iter().for_each(|link| link.close());
        drop(state);
        self.0.changed.notify_all();
        self.0.wait(self.0.options.timeout, |state| state.sessions == 0);
    }
}

struct Shared {
    options: Options,
    tell: Box<dyn Fn(Event) + Send + Sync>,
    state: Mutex<State>,
    changed: Condvar,
}

/// What IO never touches.
#[derive(Default)]
struct State {
    links: Vec<Arc<Link>>,
    volumes: Vec<Volume>,
    /// The latest outcome of each thread's attempts, once it has made one.
    watches: Vec<Option<Result<(), Fault>>>,
    /// Targets whose discovery log may have changed.
    doubted: Vec<SocketAddr>,
    /// The links that are connected.
    sessions: usize,
    closed: bool,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.changed.notify_all();
    }

    fn wait(&self, patience: Duration, mut until: impl FnMut(&State) -> bool) {
        drop(self.changed.wait_timeout_while(self.state(), patience, |state| !until(state)));
    }

    /// For setting up, in which nothing takes a healthy target long.
    fn impatient(&self) -> Options {
        Options {
            timeout: self.options.timeout.min(self.options.keep_alive),
            ..self.options.clone()
        }
    }

    fn spawn(
        self: &Arc<Self>,
        name: &str,
        run: impl FnOnce(&Watch) + Send + 'static,
    ) -> Result<(), Error> {
        let mut state = self.state();
        let watch = Watch { shared: self.clone(), index: state.watches.len() };
        thread::Builder::new().name(name.into()).spawn(move || run(&watch))?;
        state.watches.push(None);
        Ok(())
    }
}

/// One thread's place in [`State::watches`].
struct Watch {
    shared: Arc<Shared>,
    index: usize,
}

impl Watch {
    /// Records how an attempt at `address` went, and tells of a change.
    fn report(&self, address: SocketAddr, outcome: Result<(), Error>) {
        let outcome = outcome.map_err(|error| Fault { address, error });
        let before = self.shared.state().watches[self.index].clone().and_then(Result::err);
        match (before, &outcome) {
            (Some(old), Err(new)) if old.error.to_string() == new.error.to_string() => {}
            (_, Err(new)) => (self.shared.tell)(Event::Down(new.clone())),
            (Some(_), Ok(())) => (self.shared.tell)(Event::Back(address)),
            (None, Ok(())) => {}
        }
        self.shared.change(|state| state.watches[self.index] = Some(outcome));
    }
}
