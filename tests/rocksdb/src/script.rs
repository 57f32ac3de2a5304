//! Turns a recording into scripts for the simulator, keeping what waited for what and no times.
//!
//! A read belongs to the operation in whose thread and time it lay. All other IO lies in a lane:
//! one for each of RocksDB's threads, one for its clients, and one for the store's own threads.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Result, ensure};
use gimbal_eval::replay::{Lane, Operation, Script, Step};
use gimbal_switch::{Kind, Priority};

use crate::client::{Done, ThreadId};
use crate::mix::Action;
use crate::recording::{Recording, Tenant, Traced};
use crate::records::{COMPACTION_SLACK, MEMTABLE_WRITES};

/// The target's largest IO.
const MAX_BYTES: u32 = 128 << 10;

/// The drives that a script is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Speed {
    /// As slow as the recording's.
    Slowed,
    /// So much faster that what the store does by the clock, such as renewing its lease, vanishes.
    Full,
}

/// A script for each tenant.
pub fn scripts(recording: &Recording, speed: Speed) -> Result<Vec<Script>> {
    let Recording { setup, window, .. } = recording;
    let tenants = (0..).zip(&recording.tenants);
    tenants
        .map(|(index, tenant)| {
            script(tenant, window, index * setup.volume_bytes(), setup.threads, speed)
        })
        .collect()
}

/// `base` is where the tenant's volumes begin on their drives.
fn script(
    tenant: &Tenant,
    window: &Range<u64>,
    base: u64,
    clients: u8,
    speed: Speed,
) -> Result<Script> {
    let mut done = tenant.log.operations.clone();
    let mut own = BTreeMap::from_iter(done.iter().map(|done| (done.thread, Vec::new())));
    done.retain(|done| window.contains(&done.began));
    done.sort_by_key(|done| done.began);
    ensure!(!done.is_empty(), "a tenant did nothing in the measured time: raise --length");

    let mut lanes = BTreeMap::<Option<ThreadId>, Vec<Traced>>::new();
    for io in tenant.ios()? {
        let io = Traced { offset: base + io.offset, ..io };
        match own.get_mut(&io.thread) {
            Some(reads) if io.kind == Kind::Read => reads.push(io),
            _ if !window.contains(&io.wanted) => {}
            _ if (io.thread, io.priority, speed) == (0, Priority::High, Speed::Full) => {}
            client => lanes.entry(client.is_none().then_some(io.thread)).or_default().push(io),
        }
    }

    let operation = |done: &Done| {
        let reads = &own[&done.thread];
        let before = |time| reads.partition_point(|io| io.wanted < time);
        let reads = &reads[before(done.began)..before(done.ended.max(done.began))];
        let steps = steps(reads).into_iter().map(|(_, step)| step).collect();
        Operation { is_read: done.action == Action::Read, steps }
    };
    let writes = done.iter().filter(|done| done.action != Action::Read).count().max(1);
    let memtable = MEMTABLE_WRITES * done.len() as u64 / writes as u64;
    let lane = |(thread, ios): (Option<ThreadId>, Vec<Traced>)| {
        let compacts = thread.is_some_and(|thread| tenant.log.compactors.contains(&thread));
        let release =
            |(wanted, step)| (done.partition_point(|done| done.began <= wanted) as u64, step);
        let slack = if compacts { COMPACTION_SLACK * memtable } else { memtable };
        Lane { steps: steps(&ios).into_iter().map(release).collect(), slack }
    };
    Ok(Script {
        clients: clients.into(),
        operations: done.iter().map(operation).collect(),
        lanes: lanes.into_iter().map(lane).collect(),
    })
}

/// Cuts IOs as the host does. Each waits for as many as had ended when it was wanted, and comes
/// with that time.
fn steps(ios: &[Traced]) -> Vec<(u64, Step)> {
    let starts = |io: &Traced| (0..io.bytes.max(1)).step_by(MAX_BYTES as usize);
    let pieces = || ios.iter().flat_map(|io| starts(io).map(move |start| (*io, start)));
    // No IO may wait for itself, however short it was.
    let mut ends: Vec<_> = pieces().map(|(io, _)| io.ended.max(io.wanted + 1)).collect();
    ends.sort_unstable();
    let step = |(io, start): (Traced, u32)| {
        let Traced { wanted, drive, kind, priority, .. } = io;
        let (offset, bytes) = (io.offset + u64::from(start), MAX_BYTES.min(io.bytes - start));
        let after = ends.partition_point(|&ended| ended <= wanted) as u64;
        (wanted, Step { drive, kind, priority, offset, bytes, after })
    };
    pieces().map(step).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::Log;

    const TRACE: &str = "\
submitted_us,latency_us,port,op,priority,offset,bytes,thread
50,20,4420,read,high,0,4096,1
101,9,4420,read,high,4096,4096,1
102,18,4421,read,high,8192,4096,1
121,9,4421,read,high,0,8192,1
141,200,4420,write,normal,0,4096,2
145,10,4420,read,high,0,200000,9
160,10,4421,write,low,0,4096,9
170,5,4421,flush,high,0,0,9
172,5,4420,write,high,0,4096,0
900,5,4421,write,low,0,4096,9
171,5,4421,wri";

    fn known(speed: Speed) -> Script {
        let done = |thread, action, began, ended| Done { thread, action, began, ended };
        let operations = vec![
            done(1, Action::Read, 49, 71),
            done(2, Action::Read, 105, 106),
            done(1, Action::Read, 100, 131),
            done(2, Action::Update, 140, 142),
            done(1, Action::Update, 150, 151),
        ];
        let tenant = Tenant { log: Log { operations, compactors: vec![9] }, trace: TRACE.into() };
        script(&tenant, &(100..200), 1 << 20, 2, speed).unwrap()
    }

    #[test]
    fn operations_keep_their_order_and_their_reads() {
        let steps = |operation: &Operation| {
            let step = |step: &Step| (step.drive, step.offset - (1 << 20), step.after);
            (operation.is_read, Vec::from_iter(operation.steps.iter().map(step)))
        };
        let first = vec![(0, 4096, 0), (1, 8192, 0), (1, 0, 2)];
        assert_eq!(
            Vec::from_iter(known(Speed::Full).operations.iter().map(steps)),
            [(true, first), (true, vec![]), (false, vec![]), (false, vec![])]
        );
    }

    #[test]
    fn other_io_follows_the_operations_in_lanes() {
        let steps = |lane: &Lane| {
            let step =
                |&(release, step): &(u64, Step)| (release, step.kind, step.bytes, step.after);
            (lane.slack, Vec::from_iter(lane.steps.iter().map(step)))
        };
        let compaction = vec![
            (3, Kind::Read, 131_072, 0),
            (3, Kind::Read, 68_928, 0),
            (4, Kind::Write, 4096, 2),
            (4, Kind::Flush, 0, 3),
        ];
        assert_eq!(
            Vec::from_iter(known(Speed::Full).lanes.iter().map(steps)),
            [(524, vec![(3, Kind::Write, 4096, 0)]), (16 * 524, compaction)]
        );
        assert_eq!(known(Speed::Slowed).lanes.len(), 3);
    }
}
