//! The virtual view against scripted targets on loopback. `gimbalfs` tests it against the image.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use gimbal_fake_target::{DISK_BYTES, Script, Target};
use gimbal_initiator::view::{Event, Io, IoError, Priority, View, Volume};
use gimbal_initiator::{Error, Keys, Options, Secret};
use gimbal_wire::{Command, Status, admin, io};

const PATIENCE: Duration = Duration::from_secs(60);

type Outcome = Result<Vec<u8>, IoError>;

fn options() -> Options {
    let host = "nqn.2027-01.example:test".parse().unwrap();
    Options { keep_alive: PATIENCE, timeout: PATIENCE, ..Options::for_view(host) }
}

fn open(targets: &[&Target], options: &Options) -> (View, Receiver<Event>) {
    let addresses: Vec<_> = targets.iter().map(|target| target.address()).collect();
    let (sender, events) = mpsc::channel();
    (View::open(&addresses, options, move |event| _ = sender.send(event)).unwrap(), events)
}

fn one(target: &Target, options: &Options) -> (View, Volume) {
    let view = open(&[target], options).0;
    let volume = view.volumes().remove(0);
    (view, volume)
}

#[track_caller]
fn eventually(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE);
        thread::sleep(Duration::from_millis(2));
    }
}

fn read(block: u64) -> Io {
    Io::read(block * 512, vec![0; 512])
}

fn submit_all(volume: &Volume, ios: impl IntoIterator<Item = Io>) -> Receiver<Outcome> {
    let (sender, outcomes) = mpsc::channel();
    for io in ios {
        let sender = sender.clone();
        volume.submit(io, move |outcome| _ = sender.send(outcome));
    }
    outcomes
}

fn gated(credit: u16) -> (Target, Arc<Mutex<()>>) {
    gated_with(Script { credit, ..Script::default() })
}

/// A target that stops at its next IO command while the returned lock is held.
fn gated_with(script: Script) -> (Target, Arc<Mutex<()>>) {
    let gate = Arc::new(Mutex::new(()));
    let inner = gate.clone();
    let tamper = move |qid, _: &Command, _: &mut Vec<u8>| drop((qid != 0).then(|| inner.lock()));
    (Target::start(Script { tamper: Box::new(tamper), ..script }), gate)
}

/// A target that never answers commands with this opcode, on the admin queue or on the others.
fn deaf(on_admin: bool, opcode: u8, credit: u16) -> Target {
    let tamper = move |qid, command: &Command, bytes: &mut Vec<u8>| {
        if (qid == 0) == on_admin && command.opcode == opcode {
            bytes.clear();
        }
    };
    Target::start(Script { credit, tamper: Box::new(tamper), ..Script::default() })
}

#[test]
fn threads_share_a_volume_and_see_its_credit_and_latency() {
    let latency = Duration::from_millis(2);
    let target = Target::start(Script { credit: 5, latency, ..Script::default() });
    let (_view, volume) = one(&target, &options());
    volume.run(Io::flush()).unwrap();
    thread::scope(|scope| {
        for n in 0..8 {
            let (volume, data) = (&volume, vec![n as u8 + 1; 300 << 10]);
            scope.spawn(move || {
                volume.run(Io::write(n << 19, data.clone())).unwrap();
                assert!(volume.run(Io::read(n << 19, vec![0; data.len()])).unwrap() == data);
            });
        }
    });
    let load = volume.load();
    assert_eq!((load.credit, load.credited, load.outstanding, load.connection), (5, true, 0, 1));
    assert!(load.read_latency >= latency && load.write_latency >= latency);
    assert!(target.state().peak_in_flight <= 5);
    assert!(matches!(volume.run(read(DISK_BYTES as u64 / 512)), Err(IoError::Invalid(_))));
    // This target does not offer to deallocate, and would fail the test if it were asked to.
    volume.run(Io::deallocate(0, 4096)).unwrap();
}

#[test]
fn the_volumes_of_a_drive_share_its_credit_or_the_fixed_window() {
    for (credit, obey_credits, window) in [(5, true, 5), (0, true, 32), (5, false, 100)] {
        let target = deaf(false, io::READ, credit);
        target.state().namespaces = vec![[1; 16], [2; 16]];
        let (view, _) = open(&[&target], &Options { obey_credits, ..options() });
        let volumes = view.volumes();
        volumes[0].run(Io::flush()).unwrap();
        volumes.iter().for_each(|volume| drop(submit_all(volume, (0..50).map(read))));
        eventually(|| target.ios().len() > window);
        thread::sleep(Duration::from_millis(50));
        assert_eq!(target.ios().len(), 1 + window);
        let load = volumes[1].load();
        assert_eq!((load.outstanding, load.credited), (100, credit > 0));
        target.hang_up();
    }
}

#[test]
fn waiting_io_goes_by_priority_and_none_is_starved() {
    let (target, gate) = gated(1);
    let (_view, volume) = one(&target, &options());
    volume.run(Io::flush()).unwrap();
    let shut = gate.lock();
    drop(submit_all(&volume, [Io::flush()]));
    eventually(|| target.ios().len() == 2);
    let outcomes = [(0, Priority::Low), (1, Priority::Normal), (2, Priority::High)].map(
        |(block, priority)| submit_all(&volume, (0..100).map(|_| read(block).priority(priority))),
    );
    drop(shut);
    assert_eq!(outcomes.iter().flatten().filter(Result::is_ok).count(), 300);

    let ordinary = target.ios().into_iter().skip(2).filter(|io| io.lba() < 2);
    let low_among_first = ordinary.take(90).filter(|io| io.lba() == 0).count();
    assert!((28..=32).contains(&low_among_first), "{low_among_first}");
    for (qid, _, command) in target.state().commands.iter().filter(|c| c.0 != 0).skip(2) {
        assert_eq!(
            (*qid, command.cdw13),
            [(2, 0x10), (2, 0x20), (1, 0x30)][command.lba() as usize]
        );
    }
}

#[test]
fn stalled_writes_hold_up_no_urgent_read() {
    let target = deaf(false, io::WRITE, 2);
    let (_view, volume) = one(&target, &Options { fixed_window: 8, ..options() });
    volume.run(Io::flush()).unwrap();
    drop(submit_all(&volume, (0..9).map(|_| Io::write(0, vec![1; 512]))));
    eventually(|| target.ios().len() == 3);
    let reads = submit_all(&volume, (0..50).map(|block| read(block).priority(Priority::High)));
    assert_eq!(reads.iter().filter(Result::is_ok).count(), 50);
    assert!(target.ios().len() == 53 && target.state().peak_in_flight <= 2 + 8);
    target.hang_up();
}

#[test]
fn a_failed_flush_is_followed_by_a_new_connection() {
    let is_first = AtomicBool::new(true);
    let tamper = move |qid, command: &Command, bytes: &mut Vec<u8>| {
        if qid != 0 && command.opcode == io::FLUSH && is_first.swap(false, SeqCst) {
            // A response ends with the status.
            *bytes.last_chunk_mut().unwrap() = Status::WRITE_FAULT.to_field().to_le_bytes();
        }
    };
    let target = Target::start(Script { tamper: Box::new(tamper), ..Script::default() });
    let (_view, volume) = one(&target, &options());
    assert!(matches!(volume.run(Io::flush()), Err(IoError::Failed(Status::WRITE_FAULT))));
    eventually(|| volume.run(Io::flush()).is_ok());
    assert_eq!(volume.load().connection, 2);
}

#[test]
fn io_whose_condition_has_lapsed_is_not_sent() {
    let (target, gate) = gated(1);
    let (_view, volume) = one(&target, &options());
    volume.run(Io::flush()).unwrap();
    let holds = Arc::new(AtomicBool::new(true));
    let write = |len| {
        let holds = holds.clone();
        Io::write(0, vec![7; len]).only_while(move || holds.load(SeqCst))
    };

    // One lapses while it waits for credit, and one while the target has yet to ask for its data.
    for (sent, ios) in [(2, vec![Io::flush(), write(512)]), (3, vec![write(8192)])] {
        holds.store(true, SeqCst);
        let shut = gate.lock();
        let outcomes = submit_all(&volume, ios);
        eventually(|| target.ios().len() == sent);
        holds.store(false, SeqCst);
        drop(shut);
        let last = outcomes.iter().last().unwrap();
        assert!(matches!((sent, last), (2, Err(IoError::Withheld)) | (3, Err(IoError::Down))));
    }
    assert_eq!(target.state().disk[0], 0);
}

#[test]
fn data_that_waits_for_a_full_socket_is_not_sent_once_its_condition_has_lapsed() {
    const WRITES: usize = 200;
    let (target, gate) = gated_with(Script { capsule_bytes: 128 << 10, ..Script::default() });
    let (_view, volume) = one(&target, &Options { obey_credits: false, ..options() });
    let (holds, asked) = (Arc::new(AtomicBool::new(true)), Arc::new(Mutex::new(HashSet::new())));
    let write = |n| {
        let (holds, asked) = (holds.clone(), asked.clone());
        Io::write(0, vec![7; 128 << 10]).only_while(move || {
            let answer = holds.load(SeqCst);
            asked.lock().unwrap().insert(n);
            answer
        })
    };
    let shut = gate.lock();
    let outcomes = submit_all(&volume, (0..WRITES).map(write));
    eventually(|| asked.lock().unwrap().len() == WRITES);
    holds.store(false, SeqCst);
    drop(shut);
    assert!(outcomes.iter().any(|outcome| matches!(outcome, Err(IoError::Down))));
    assert!(target.ios().len() < WRITES);
}

#[test]
fn no_io_goes_on_a_new_connection_while_the_old_one_may_write() {
    let target = deaf(false, io::WRITE, 0);
    let (view, volume) = one(&target, &options());
    let outcomes = submit_all(&volume, [Io::write(0, vec![1; 512])]);
    eventually(|| target.ios().len() == 1);
    target.state().keeps_controllers = true;
    target.hang_up();
    assert!(matches!(outcomes.recv().unwrap(), Err(IoError::Down)));
    eventually(|| view.faults().iter().any(|fault| fault.error.to_string().contains("writing")));
    assert!(matches!(volume.run(read(0)), Err(IoError::Down)));

    target.state().keeps_controllers = false;
    eventually(|| volume.load().up && view.faults().is_empty());
    assert_eq!((volume.load().connection, volume.load().outstanding), (2, 0));
    volume.run(read(0)).unwrap();
    assert_eq!(target.ios().len(), 2, "the write was sent again");
}

#[test]
fn a_silent_target_counts_as_down() {
    let target = deaf(true, admin::KEEP_ALIVE, 0);
    let keep_alive = Duration::from_secs(1);
    let (_view, events) = open(&[&target], &Options { keep_alive, ..options() });
    let mut later = events.iter().skip_while(|event| !matches!(event, Event::Found(_)));
    let fault = later.find_map(|event| if let Event::Down(f) = event { Some(f) } else { None });
    assert!(matches!(fault.unwrap().error, Error::Timeout(time) if time == keep_alive));
}

#[test]
fn a_volume_follows_its_identifier_and_not_its_number() {
    let target = Target::start(Script::default());
    target.state().namespaces = vec![[1; 16]];
    let (view, volume) = one(&target, &options());

    target.state().namespaces = vec![[2; 16]];
    target.hang_up();
    eventually(|| view.volumes().len() == 2);
    assert!(!volume.load().up && matches!(volume.run(read(0)), Err(IoError::Down)));

    target.state().namespaces.push([1; 16]);
    target.hang_up();
    eventually(|| volume.load().up);
    volume.run(read(0)).unwrap();
    assert_eq!(target.ios().iter().map(|io| io.nsid).collect::<Vec<_>>(), [2]);
}

#[test]
fn a_target_that_is_down_joins_later_and_no_namespace_is_listed_twice() {
    let [early, late] = [1, 2].map(|uuid| {
        let target = Target::start(Script { subsystems: 3, ..Script::default() });
        target.state().namespaces = vec![[uuid; 16]];
        target
    });
    late.state().refuses = true;
    let (view, _) = open(&[&early, &late, &early], &options());
    assert_eq!(view.faults().iter().map(|f| f.address).collect::<Vec<_>>(), [late.address()]);
    assert_eq!(view.volumes().len(), 1);

    late.state().refuses = false;
    eventually(|| view.volumes().len() == 2 && view.faults().is_empty());
    view.volumes().iter().for_each(|volume| drop(volume.run(read(0)).unwrap()));
    assert_eq!([early.ios().len(), late.ios().len()], [1, 1]);
}

#[test]
fn it_authenticates_on_every_connection() {
    let keys = Some(Keys { host: Secret::generate([9; 32]), controller: None });
    let target = Target::start(Script { keys: keys.clone(), ..Script::default() });
    let stranger = open(&[&target], &options()).0;
    assert!(stranger.volumes().is_empty() && matches!(stranger.faults()[0].error, Error::NoSecret));
    drop(stranger);

    let (_view, volume) = one(&target, &Options { keys, ..options() });
    target.hang_up();
    eventually(|| volume.load().connection == 2 && volume.load().up);
    volume.run(read(0)).unwrap();
}

#[test]
fn closing_finishes_what_was_submitted_and_refuses_more() {
    let latency = Duration::from_millis(5);
    let target = Target::start(Script { credit: 2, latency, ..Script::default() });
    let (view, volume) = one(&target, &options());
    let outcomes = submit_all(&volume, (0..50).map(read));
    drop(view);
    assert_eq!(outcomes.try_iter().filter(Result::is_ok).count(), 50);
    assert!(matches!(volume.run(read(0)), Err(IoError::Down)));
}
