//! The `mount` command.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::{Context, Result};
use clap::Args;
use fuser::{Config, MountOption, Session, SessionACL};
use gimbal_blobstore::{Options, ROOT, Store};
use gimbal_cli::text::say;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::filesystem::Gimbalfs;
use crate::mount_point::{MountPoint, SUBTYPE};
use crate::pool::{Access, Opening};
use crate::trace::Trace;
use crate::workers;

/// How long programs have to close their files after a signal.
const GRACE: Duration = Duration::from_secs(5);
/// The time between checks that the store is still ours.
const WATCH: Duration = Duration::from_millis(250);

#[derive(Args)]
pub struct Mount {
    /// An existing directory
    dir: PathBuf,
    /// Let other users in, as far as each file's permissions do
    #[arg(long)]
    allow_other: bool,
    /// Keep file data out of the kernel's page cache
    #[arg(long)]
    direct: bool,
    #[command(flatten)]
    opening: Opening,
    /// For measurements: ignore credits, and send all that the queues hold
    #[arg(long)]
    no_limiter: bool,
    /// For measurements: ignore credits in choosing a copy to read and drives to write
    #[arg(long)]
    no_balancer: bool,
    /// Write a line of CSV for each IO to a drive
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

enum Ending {
    Unmounted(io::Result<()>),
    Signal,
}

impl Mount {
    pub fn run(&self, access: &Access) -> Result<()> {
        let dir = || self.dir.display().to_string();
        let point = MountPoint::find(&self.dir).with_context(dir)?;
        point.check().with_context(dir)?;
        let create =
            |path: &PathBuf| Trace::create(path).with_context(|| path.display().to_string());
        let trace = self.trace.as_ref().map(create).transpose()?;

        let mut pool = access.connect(!self.no_limiter, trace)?;
        let options = Options { balance: !self.no_balancer, ..self.opening.options() };
        let store = Arc::new(pool.open(options)?);
        pool.keep_offering(&store)?;

        let served = self.serve(&point, &store).with_context(dir);
        let closed = store.close().context("not everything could be saved");
        served.and(closed)
    }

    fn serve(&self, point: &MountPoint, store: &Arc<Store>) -> Result<()> {
        let (sender, endings) = mpsc::channel();
        let wanted = [SIGINT, SIGTERM].into_iter().chain((!ignores_hang_up()).then_some(SIGHUP));
        let (mut signals, on_signal) = (Signals::new(wanted)?, sender.clone());
        thread::Builder::new().name("signals".into()).spawn(move || {
            let mut signals = signals.forever();
            signals.next();
            _ = on_signal.send(Ending::Signal);
            // The way out when the drives are too slow to wait for. It loses what a kill would.
            signals.for_each(|signal| _ = emulate_default_handler(signal));
        })?;

        point.clear()?;
        let filesystem = Gimbalfs::new(store.clone(), self.direct);
        let mut session = Session::new(filesystem, &point.path, &self.config())
            .context("cannot mount, which needs /dev/fuse, and either root or fusermount3")?;
        let mut unmounter = session.unmount_callable();
        let run = move || sender.send(Ending::Unmounted(session.run()));
        thread::Builder::new().name("session".into()).spawn(run)?;
        crate::print(&format!("mounted on {}\n", self.dir.display()));

        loop {
            match endings.recv_timeout(WATCH) {
                Ok(Ending::Unmounted(outcome)) => return Ok(outcome?),
                Ok(Ending::Signal) => break,
                // A store that another mount has taken ends this one. It is left dead, as by a
                // kill, so that programs get errors and not the directory beneath.
                Err(_) => _ = store.getattr(ROOT)?,
            }
        }
        unmounter.unmount().context("cannot unmount")?;
        match endings.recv_timeout(GRACE) {
            Ok(Ending::Unmounted(outcome)) => outcome?,
            _ => say("warning: some files are still open, and their next IO will fail"),
        }
        Ok(())
    }

    fn config(&self) -> Config {
        let mut config = Config::default();
        config.mount_options = vec![
            MountOption::FSName(SUBTYPE.into()),
            MountOption::Subtype(SUBTYPE.into()),
            MountOption::DefaultPermissions,
            MountOption::NoAtime,
            MountOption::NoDev,
            MountOption::NoSuid,
        ];
        config.acl = if self.allow_other { SessionACL::All } else { SessionACL::Owner };
        config.n_threads = Some(workers::THREADS);
        config
    }
}

/// Whether the process was started so, as by `nohup`.
fn ignores_hang_up() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask & 1 << (SIGHUP - 1) != 0)
}
