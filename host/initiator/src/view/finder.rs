//! The thread that follows one target's discovery log.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::link::Link;
use super::{Shared, Watch, keeper};
use crate::{Error, Nqn, Subsystem, discover};

/// The time between looks at a target that is down, or is doubted by a drive that is.
const RETRY: Duration = Duration::from_millis(500);
/// The time between looks for new drives.
const PERIOD: Duration = Duration::from_secs(60);
/// Each drive costs a thread, so a discovery log must not name them without end.
const MAX_DRIVES: usize = 256;

pub(super) fn run(watch: &Watch, target: SocketAddr) {
    let shared = &watch.shared;
    while !shared.state().closed {
        shared.state().doubted.retain(|&doubted| doubted != target);
        let listed = discover(target, &shared.impatient());
        let outcome = listed.and_then(|mut listed| {
            // A target behind NAT lists an address of no use here, and none should be able to aim
            // this host at another machine. So only the ports are taken from it.
            listed.iter_mut().for_each(|drive| drive.address.set_ip(target.ip()));
            follow(shared, target, &listed)
        });
        let pause = if outcome.is_ok() { PERIOD } else { Duration::ZERO };
        watch.report(target, outcome);
        shared.wait(RETRY, |state| state.closed);
        shared.wait(pause, |state| state.closed || state.doubted.contains(&target));
    }
}

/// Starts a link to each new drive, and tells the others where theirs is now.
fn follow(shared: &Arc<Shared>, target: SocketAddr, listed: &[Subsystem]) -> Result<(), Error> {
    let mut links = shared.state().links.clone();
    links.retain(|link| link.target == target);
    let ways =
        |nqn: &Nqn| listed.iter().filter(|way| way.nqn == *nqn).map(|way| way.address).collect();
    links.iter().for_each(|link| link.offer(ways(&link.nqn)));
    for drive in listed {
        if links.iter().any(|link| link.nqn == drive.nqn) {
            continue;
        }
        if links.len() == MAX_DRIVES {
            return Err(Error::Unusable("lists more than 256 drives"));
        }
        let link = Arc::new(Link::new(target, drive, shared.options.fixed_window));
        link.offer(ways(&drive.nqn));
        let kept = link.clone();
        // Listed first, so that closing the view cannot miss a link whose thread is running.
        shared.state().links.push(link.clone());
        if let Err(error) = shared.spawn("drive", move |watch| keeper::run(watch, kept)) {
            shared.state().links.retain(|other| !Arc::ptr_eq(other, &link));
            return Err(error);
        }
        links.push(link);
    }
    Ok(())
}
