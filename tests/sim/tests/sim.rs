//! The seeds that every change is held to, and the target at its stated limits.

use gimbal_sim::{
    Detail, Seen, fill_to_the_limits, lose_a_whole_pool, reconnect_at_once, run, run_all,
};

#[test]
fn no_seed_breaks_a_promise_and_every_situation_arises() {
    let outcome = run_all(0..300, 3);
    assert_eq!(outcome.failed, [0; 0], "see why with `cargo run -p gimbal-sim -- replay SEED`");
    let missed = Seen::ALL.iter().filter(|&&(seen, _)| outcome.tally[seen] == 0);
    assert_eq!(missed.map(|(_, text)| *text).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_seed_replays_exactly() {
    let all = || (0..6).map(|seed| run(seed, Detail::None)).collect::<Vec<_>>();
    assert_eq!(all(), all());
}

#[test]
fn hundreds_of_hosts_reconnect_at_once_and_no_old_write_lands() {
    let tally = reconnect_at_once(1);
    assert!(tally[Seen::Abandoned] >= 256 && tally[Seen::Stale] != 0, "{tally}");
}

#[test]
fn commands_fail_at_once_when_a_dead_drive_has_kept_every_large_buffer() {
    assert_eq!(lose_a_whole_pool(1)[Seen::DriveFailed], 1);
}

#[test]
fn two_gibibytes_hold_the_stated_tenants_and_connections_and_refuse_more() {
    let capacity = fill_to_the_limits(1);
    assert!(capacity.tenants == 256 && capacity.connections >= 1024, "{capacity:?}");
}
