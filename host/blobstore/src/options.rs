//! How to format and open a store.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use crate::Owner;

/// Takes a line about a rare event.
pub type Log = Box<dyn Fn(&str) + Send + Sync>;

/// How to open a store.
pub struct Options {
    /// Place blobs on, and read from, the drives with the most unused credit. Otherwise blobs are
    /// spread evenly and read from their first copy. Default on.
    pub balance: bool,
    /// Go on from what the drives at hand hold, though they cannot be shown to be up to date.
    /// Whatever the others hold that is newer is lost. Default off.
    pub accept_stale: bool,
    /// Where this machine notes the store's latest version, which lets it go on with half of the
    /// drives. Default `$XDG_STATE_HOME/gimbal` or `~/.local/state/gimbal`.
    pub witness_dir: Option<PathBuf>,
    /// Hears of lost drives, repairs and waits. Default none.
    pub log: Option<Log>,
    /// The store's clocks.
    pub timing: Timing,
}

impl Default for Options {
    fn default() -> Self {
        let (witness_dir, timing) = (state_dir(), Timing::default());
        Self { balance: true, accept_stale: false, witness_dir, log: None, timing }
    }
}

/// How to format a store.
#[derive(Clone, Debug)]
pub struct FormatOptions {
    /// Format namespaces that hold data, or that are all on one SSD. Default off.
    pub force: bool,
    /// Of the top directory. Default root, with mode 755.
    pub owner: Owner,
    /// As [`Options::witness_dir`].
    pub witness_dir: Option<PathBuf>,
    /// As [`Options::timing`].
    pub timing: Timing,
}

impl Default for FormatOptions {
    fn default() -> Self {
        let owner = Owner { mode: 0o755, uid: 0, gid: 0 };
        Self { force: false, owner, witness_dir: state_dir(), timing: Timing::default() }
    }
}

/// The store's clocks. Two mounts exclude each other only if each one's `takeover` is well over the
/// other's `lease`.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// Between renewals of the lease. Default 1 s.
    pub beat: Duration,
    /// How long a renewal allows writing. Default 5 s.
    pub lease: Duration,
    /// How long a lease must go unrenewed before another mount takes it. Default 12 s, by when
    /// a target has dropped the silent host, and with it any writes that were held up on the way.
    pub takeover: Duration,
    /// Between commits of what nobody has synced. Default 5 s.
    pub commit: Duration,
    /// How long a call waits for drives that it cannot do without. Default 60 s.
    pub patience: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        let [beat, lease, takeover, commit, patience] = [1, 5, 12, 5, 60].map(Duration::from_secs);
        Self { beat, lease, takeover, commit, patience }
    }
}

fn state_dir() -> Option<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    // A service may have no HOME, and this then asks the user database.
    let home = env::home_dir().filter(|path| path.is_absolute());
    let base = absolute("XDG_STATE_HOME").or_else(|| Some(home?.join(".local/state")));
    Some(base?.join("gimbal"))
}
