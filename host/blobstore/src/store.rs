//! An open store, from the start of its threads to its close.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

use crate::engine::{Engine, Phase};
use crate::front::Front;
use crate::link::Link;
use crate::{Drive, Error, File, Inode, Result, Scrub};

/// How long closing goes on with repairs.
const LAST_REPAIRS: Duration = Duration::from_secs(5);

/// The namespaces that a host is offered.
pub type Drives = Vec<Arc<dyn Drive>>;

/// A file system over replicated blobs. Its calls block, and may come from any number of threads.
pub struct Store {
    pub(crate) engine: Arc<Engine>,
    /// None once it is closed.
    threads: Mutex<Option<Threads>>,
}

#[derive(Default)]
struct Threads {
    workers: Vec<JoinHandle<()>>,
    leases: Vec<JoinHandle<()>>,
}

fn spawn(
    engine: &Arc<Engine>,
    name: &str,
    job: impl FnOnce(&Engine) + Send + 'static,
) -> Result<JoinHandle<()>> {
    let engine = engine.clone();
    let thread = thread::Builder::new().name(name.into()).spawn(move || job(&engine));
    thread.map_err(|error| Error::Local(format!("cannot start a thread: {error}")))
}

impl Threads {
    fn start(
        &mut self,
        engine: &Arc<Engine>,
        load: impl FnOnce(&Engine) -> Result<()>,
    ) -> Result<()> {
        for drive in engine.members.geometry.all().iter() {
            self.leases.push(spawn(engine, "lease", move |engine| engine.keep_lease(drive))?);
        }
        load(engine)?;
        self.workers.push(spawn(engine, "write-behind", Engine::write_behind)?);
        self.workers.push(spawn(engine, "write-behind", Engine::write_behind)?);
        self.workers.push(spawn(engine, "commit", Engine::keep_up)?);
        self.workers.push(spawn(engine, "repair", Engine::keep_mending)?);
        Ok(())
    }

    /// Stops the workers, does `last` while the lease is still kept, and gives the lease up.
    fn stop(self, engine: &Engine, last: impl FnOnce() -> Result<()>) -> Result<()> {
        let join = |threads: Vec<JoinHandle<()>>| threads.into_iter().for_each(|t| drop(t.join()));
        engine.state.lock().phase = Phase::Draining;
        engine.work.notify_all();
        join(self.workers);
        let outcome = engine.members.check().and_then(|()| last());
        engine.members.end(Error::Closed);
        join(self.leases);
        engine.journal.lock().dismiss();
        if engine.members.check() == Err(Error::Closed) {
            engine.members.release();
        }
        outcome
    }
}

impl Store {
    pub(crate) fn start(
        engine: Arc<Engine>,
        load: impl FnOnce(&Engine) -> Result<()>,
    ) -> Result<Self> {
        let mut threads = Threads::default();
        if let Err(error) = threads.start(&engine, load) {
            threads.stop(&engine, || Ok(()))?;
            return Err(error);
        }
        Ok(Self { engine, threads: Mutex::new(Some(threads)) })
    }

    /// Makes everything durable and lets the next mount in at once. Later calls fail.
    pub fn close(&self) -> Result<()> {
        let (engine, mut threads) = (&self.engine, self.threads.lock());
        let threads = threads.take().ok_or(Error::Closed)?;
        // The user's data comes first. Repairs that there is no time for go on at the next mount.
        if engine.state.lock().tree.extents.suspect_blocks > 0 && engine.sync().is_ok() {
            engine.mend(LAST_REPAIRS);
        }
        threads.stop(engine, || {
            let stored = engine.write_back_all();
            engine.state.lock().phase = Phase::Sealing;
            stored.and(engine.checkpoint())
        })
    }

    /// Opens a file for reading and writing.
    pub fn open_file(&self, inode: Inode) -> Result<File> {
        File::open(&self.engine, inode)
    }

    /// Makes everything durable.
    pub fn sync(&self) -> Result<()> {
        drop(self.engine.lock()?);
        self.engine.sync()
    }

    /// Makes every change to names and attributes durable.
    pub fn sync_metadata(&self) -> Result<()> {
        drop(self.engine.lock()?);
        self.engine.commit()
    }

    /// Reads both copies of everything, and repairs what it can. The store stays in use meanwhile.
    pub fn scrub(&self) -> Result<Scrub> {
        self.engine.scrub()
    }

    /// Takes in a member that could not be reached when the store was opened. This reads the drive.
    pub fn add_drive(&self, drive: Arc<dyn Drive>) -> Result<()> {
        let (members, link) = (&self.engine.members, Link::new(drive));
        let name = link.info.name.clone();
        let Some(front) =
            Front::read(&link)?.filter(|f| members.owns(f.index(), f) && !f.has_shrunk(&link))
        else {
            let strangers = &mut self.engine.lock()?.strangers;
            strangers.extend((!strangers.contains(&name)).then(|| name.clone()));
            return Err(Error::Unsuitable(format!("{name} is not a member of the store")));
        };
        let seated = &members.each[front.index()].link.get_or_init(|| link).info.name;
        (*seated == name).then_some(()).ok_or_else(|| {
            Error::Unsuitable(format!("{seated} and {name} are the same member of the store"))
        })
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // Whoever wants to know calls `close`.
        let _ = self.close();
    }
}
