//! The namespaces that this host is offered, as drives of a store.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Result, bail};
use clap::Args;
use gimbal_blobstore::{Drive, Error, Store};
use gimbal_cli::text::say;
use gimbal_cli::{Endpoint, Host, Refusal, offers_nothing, timeout};
use gimbal_initiator::Options;
use gimbal_initiator::view::{Event, View, Volume};

use crate::drive::Remote;
use crate::trace::Trace;

/// The time between offers of a drive that the store could not read.
const RETRY: Duration = Duration::from_secs(1);

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Access {
    /// A target's discovery service. May be repeated
    #[arg(
        long = "target",
        global = true,
        value_name = "HOST[:PORT]",
        default_value = "127.0.0.1:8009"
    )]
    targets: Vec<Endpoint>,
    #[command(flatten)]
    host: Host,
    /// How long a target may be silent before it counts as down
    #[arg(long, global = true, value_name = "TIME", default_value = "10s", value_parser = timeout)]
    timeout: Duration,
}

/// What every command that opens the store takes.
#[derive(Args)]
pub struct Opening {
    /// Go on although the missing drives may hold newer data, WHICH IS THEN LOST
    #[arg(long)]
    accept_stale: bool,
}

impl Opening {
    pub fn options(&self) -> gimbal_blobstore::Options {
        gimbal_blobstore::Options { accept_stale: self.accept_stale, ..Default::default() }
    }
}

pub struct Pool {
    view: View,
    /// Those that were there at the start.
    volumes: Vec<Volume>,
    trace: Option<Arc<Trace>>,
    /// Why a target's name leads nowhere.
    unknown: Option<String>,
    found: Option<Receiver<Volume>>,
}

impl Access {
    /// Connects to what can be reached, which must be something.
    pub fn connect(&self, limiter: bool, trace: Option<Arc<Trace>>) -> Result<Pool> {
        let defaults = Options::for_view(self.host.name()?);
        let options = Options {
            keys: self.host.keys()?,
            obey_credits: limiter,
            keep_alive: self.timeout,
            timeout: defaults.timeout.max(self.timeout.saturating_mul(3)),
            ..defaults
        };
        let (mut targets, mut unknown) = (Vec::new(), None);
        for target in &self.targets {
            match target.resolve() {
                Ok(address) => targets.push(address),
                Err(error) => unknown = Some(error.to_string()),
            }
        }

        // The first faults are not events to tell of: each command weighs them in its own way.
        let (started, (sender, found)) = (Arc::new(OnceLock::new()), mpsc::channel());
        let has_started = started.clone();
        let view = View::open(&targets, &options, move |event| match event {
            Event::Found(volume) => _ = sender.send(volume),
            _ if has_started.get().is_some() => say(event),
            _ => {}
        })?;
        _ = started.set(());
        let pool = Pool { volumes: view.volumes(), view, trace, unknown, found: Some(found) };
        if pool.volumes.is_empty() {
            pool.require_all()?;
            bail!(Refusal::Unreachable(offers_nothing(&options.host)));
        }
        Ok(pool)
    }
}

impl Pool {
    pub fn drives(&self) -> Vec<Arc<dyn Drive>> {
        self.volumes.iter().map(|volume| Remote::drive(volume.clone(), &self.trace)).collect()
    }

    pub fn require_all(&self) -> Result<()> {
        match (&self.unknown, self.view.faults().pop()) {
            (Some(why), _) => bail!(Refusal::Unreachable(why.clone())),
            (None, Some(fault)) => bail!(fault),
            (None, None) => Ok(()),
        }
    }

    /// Opens the store on what is there. The store decides whether that is enough.
    pub fn open(&self, options: gimbal_blobstore::Options) -> Result<Store> {
        self.unknown.iter().for_each(|why| say(format_args!("warning: {why}")));
        for fault in self.view.faults() {
            say(format_args!("warning: {}", Event::Down(fault)));
        }
        let options =
            gimbal_blobstore::Options { log: Some(Box::new(|line| say(line))), ..options };
        Ok(Store::open(self.drives(), options)?)
    }

    /// Offers `store` each drive that it does not have yet, now or when it turns up.
    pub fn keep_offering(&mut self, store: &Arc<Store>) -> io::Result<()> {
        let (found, trace, store) = (self.found.take(), self.trace.clone(), Arc::downgrade(store));
        let offer = move || {
            let (found, mut waiting) = (found?, Vec::new());
            loop {
                match found.recv_timeout(if waiting.is_empty() { Duration::MAX } else { RETRY }) {
                    Ok(volume) => waiting.push(Remote::drive(volume, &trace)),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return Some(()),
                }
                let store = store.upgrade()?;
                waiting.retain(|drive| !settle(&store, drive));
            }
        };
        thread::Builder::new().name("latecomers".into()).spawn(offer).map(drop)
    }
}

/// Offers a drive to the store. Returns false if it could not be read, and so may yet be a member.
fn settle(store: &Store, drive: &Arc<dyn Drive>) -> bool {
    let (name, status) = (drive.info().name, store.status());
    if status.strangers.contains(&name) || status.drives.iter().any(|member| member.name == name) {
        return true;
    }
    match store.add_drive(drive.clone()) {
        Err(Error::Drive { .. }) => return false,
        Err(error) => say(format_args!("warning: {error}")),
        Ok(()) => {}
    }
    true
}
