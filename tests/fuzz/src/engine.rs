//! The engine's test rig, and what must hold of it after any input.

#[path = "../../../gimbal/tcp/tests/engine/rig.rs"]
#[expect(dead_code, reason = "the engine's tests use the rest")]
mod rig;

use gimbal_auth::{Group, Random};
use gimbal_roster::Roster;
use gimbal_target::QueueId;
use gimbal_wire::fabrics::ANY_CONTROLLER;
pub use rig::*;
use std::cell::Cell;

thread_local! {
    /// A blank drive, kept because making one takes longer than most inputs do.
    static BLANK: Cell<Option<Vec<u8>>> = const { Cell::new(None) };
}

pub fn start(roster: Roster, exports: bool) -> Rig {
    let media = BLANK.take().unwrap_or_else(|| vec![0; DRIVE_BYTES]);
    Rig::on(media, Group::Null, roster, exports, Random::new(&[&pattern(1, 32)]))
}

/// A host that reads stops after a few more bytes, and one that has stopped goes on.
pub fn toggle_reading(rig: &mut Rig, peer: usize, bytes: u8) {
    let window = &mut rig.peers[peer].window;
    *window = if *window > u8::MAX.into() { bytes.into() } else { usize::MAX };
}

/// The host enables one more controller, which puts its others in doubt.
pub fn reconnect(rig: &mut Rig, host: &str) {
    if rig.peers.len() < QUEUES
        && let Ok((admin, _)) = rig.join(host, 0, ANY_CONTROLLER)
    {
        rig.configure(admin, ENABLE).unwrap();
    }
}

/// Every host acknowledges what it has been sent, until no challenge is left.
pub fn acknowledge(rig: &mut Rig) {
    for _ in 0..3 {
        rig.settle();
        rig.peers.iter_mut().for_each(|peer| peer.engine.all_received(&mut rig.target));
    }
    rig.settle();
}

/// Every host leaves, and must leave nothing behind.
pub fn finish(mut rig: Rig) {
    let peers = 0..rig.peers.len();
    peers.clone().for_each(|peer| rig.hang_up(peer));
    rig.paused = false;
    rig.settle();
    assert!(rig.all_buffers_are_free() && rig.target.is_settled());
    assert!(peers.into_iter().all(|peer| rig.target.is_drained(QueueId(peer as u16))));
    rig.touched.into_iter().for_each(|bytes| rig.media[bytes].fill(0));
    BLANK.set(Some(rig.media));
}
