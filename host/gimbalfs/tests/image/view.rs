//! The virtual view against real targets. The initiator's own tests cover the rest of it.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use gimbal_e2e::{Lan, PATIENCE, eventually, isolated};
use gimbal_initiator::Options;
use gimbal_initiator::view::{Io, IoError, Priority, View, Volume};
use gimbal_wire::tcp::DISCOVERY_PORT;

use crate::rig::{shell, target};

fn open(lan: &Lan, timeout: Duration) -> (View, Volume) {
    let host = "nqn.2027-01.example:view".parse().unwrap();
    let options = Options { keep_alive: PATIENCE, timeout, ..Options::for_view(host) };
    let target = (lan.target_address(), DISCOVERY_PORT).into();
    let view = View::open(&[target], &options, |event| println!("view: {event}")).unwrap();
    eventually("there is a volume", || !view.volumes().is_empty());
    let volume = view.volumes().remove(0);
    (view, volume)
}

/// Holds up a write in the network, which delivers it after the view has given it up. The keep-alive
/// time is too long to wait for, so only the target's word lets the view reconnect.
pub fn a_late_write_lands_before_the_next(lan: &Lan) {
    let (view, volume) = open(lan, Duration::from_secs(3));
    let (here, port) = (Path::new("."), volume.address().port());
    eventually("the volume is up", || volume.load().up);
    shell(
        here,
        &format!(
            "ports=$(ss -Htn state established dport = :{port} | sed 's/[^:]*:\\([0-9]*\\).*/\\1,/')
            nft add table ip delay
            nft add chain ip delay out '{{ type filter hook output priority 0; }}'
            nft add rule ip delay out tcp sport {{ $ports }} drop"
        ),
    );
    assert!(matches!(volume.run(Io::write(0, vec![1; 4096])), Err(IoError::Down)));
    let is_fenced = || view.faults().iter().any(|f| f.error.to_string().contains("writing"));
    eventually("the target says that the old controller lives", is_fenced);

    shell(here, "nft delete table ip delay");
    eventually("a write succeeds", || volume.run(Io::write(0, vec![2; 4096])).is_ok());
    let mut block = Vec::new();
    eventually("a read succeeds", || {
        volume.run(Io::read(0, vec![0; 4096])).map(|b| block = b).is_ok()
    });
    assert!(block == [2; 4096] && volume.load().connection > 1);
}

#[test]
fn the_view_shows_credits_and_fences_a_lost_connection() {
    isolated(|lan| {
        let target = target(1, 16, Some(lan));
        let _running = target.serve();
        let (view, volume) = open(lan, PATIENCE);
        let (offset, data) = (8 << 20, vec![7; 1 << 20]);
        volume.run(Io::write_durably(offset, data.clone()).priority(Priority::Low)).unwrap();
        let read = Io::read(offset, vec![0; data.len()]).priority(Priority::High);
        assert!(volume.run(read).unwrap() == data);
        let load = volume.load();
        assert!(load.credited && !load.read_latency.is_zero() && volume.identifier().is_some());

        let blocks = || target.files[0].path.metadata().unwrap().blocks();
        let before = blocks();
        volume.run(Io::deallocate(offset, data.len() as u64)).unwrap();
        volume.run(Io::flush()).unwrap();
        assert!(blocks() < before);
        drop(view);

        a_late_write_lands_before_the_next(lan);
    });
}
