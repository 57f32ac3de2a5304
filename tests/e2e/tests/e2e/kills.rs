//! The target is killed again and again under Linux, which must find every flushed write.
//!
//! A write that Linux sends again after a kill would hide its loss. So the drive's file is checked
//! too, while the target is down.

use std::env;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::{Duration, Instant};

use gimbal_e2e::{Guest, Target, eventually, isolated, measured};

use crate::linux_host::Host;

/// Sets how often the target is killed.
const KILLS_VARIABLE: &str = "GIMBAL_KILLS";
/// The first one's writes travel with their commands, and the second one's
/// are asked for, and split by a drive that takes 16 KiB at a time.
const WRITERS: [Writer; 2] = [Writer { drive: 0, bytes: 4096 }, Writer { drive: 2, bytes: 65_536 }];
/// Generation N goes to slot N modulo this.
const SLOTS: u64 = 4;
const LINE_BYTES: usize = 16;

/// A loop in the guest that writes one generation after another, and notes each once it is flushed.
struct Writer {
    drive: usize,
    bytes: usize,
}

impl Writer {
    /// Before it overwrites a slot, it checks that the slot still has its last generation.
    fn script(&self, disk: &str) -> String {
        let Self { drive, bytes } = self;
        format!(
            r#"echo 0 >/tmp/flushed{drive}
            (
                set +o pipefail
                n=1
                while [ ! -e /tmp/stop ]; do
                    at=$((n % {SLOTS}))
                    if [ $n -gt {SLOTS} ]; then
                        dd if=/dev/{disk} bs={bytes} skip=$at count=1 iflag=direct status=none |
                            cmp - /tmp/slot{drive}.$at
                    fi
                    yes $(printf %015d $n) | head -c {bytes} >/tmp/slot{drive}.$at
                    dd if=/tmp/slot{drive}.$at of=/dev/{disk} bs={bytes} seek=$at oflag=direct conv=fsync status=none
                    echo $n >>/tmp/flushed{drive}
                    n=$((n + 1))
                done
                touch /tmp/done{drive}
            ) >>/tmp/errors 2>&1 &"#
        )
    }

    fn flushed(&self, host: &mut Host) -> u64 {
        let script =
            format!("cat /tmp/errors; test ! -s /tmp/errors; tail -n 1 /tmp/flushed{}", self.drive);
        host.guest.run(&script).parse().unwrap()
    }

    /// The generations up to `flushed` that the drive's file should have and has not.
    fn lost(&self, target: &Target, flushed: u64) -> Vec<u64> {
        let file = File::open(&target.files[self.drive].path).unwrap();
        let is_lost = |&generation: &u64| {
            let mut slot = vec![0; self.bytes];
            file.read_exact_at(&mut slot, generation % SLOTS * self.bytes as u64).unwrap();
            // One flush may be done and not yet noted, and the next write may then have begun.
            let later = Some(generation + SLOTS).filter(|&later| later <= flushed + 2);
            let lines = [generation, later.unwrap_or(generation)].map(|it| format!("{it:015}\n"));
            !slot.chunks(LINE_BYTES).all(|line| lines.iter().any(|it| it.as_bytes() == line))
        };
        (flushed + 1 - SLOTS..=flushed).filter(is_lost).collect()
    }
}

#[test]
fn no_flushed_write_is_lost() {
    isolated(|lan| {
        let mut target = Target::new(&format!("allow_any_host = true\n{}", lan.target_config()), 3);
        (target.machine.cores, target.machine.network) = (2, lan.tap(1));
        target.machine.drives[2].mdts = 2;
        let mut host = Host { guest: Guest::on(lan), target: lan.target_address(), drives: 3 };
        kill_under_load(&target, &mut host);
    });
}

fn kill_under_load(target: &Target, host: &mut Host) {
    let kills = env::var(KILLS_VARIABLE).map_or(2, |text| text.parse().expect(KILLS_VARIABLE));
    let mut running = target.serve();
    let disks = host.connect_all("");
    for writer in &WRITERS {
        host.guest.run(&writer.script(&disks[writer.drive].name));
    }
    // Keeps many commands in flight, which Linux must send again, and reads back as it goes.
    host.guest.run(&format!(
        "fio --nice=19 --name=load --filename=/dev/{} --thread --ioengine=libaio --direct=1 --iodepth=16 \
         --rw=randwrite --bsrange=4k-32k --size=8m --time_based --runtime=1d --verify=crc32c \
         --verify_backlog=64 --verify_fatal=1 --verify_state_save=0 --output-format=terse \
         --output=/tmp/fio >/dev/null 2>>/tmp/errors &
        echo $! >/tmp/fio.id",
        disks[1].name
    ));

    let (mut flushed, start) = ([SLOTS; WRITERS.len()], Instant::now());
    let advance = |host: &mut Host, flushed: &[u64]| {
        for (writer, last) in WRITERS.iter().zip(flushed) {
            eventually("Linux writes again", || {
                // Asking takes the guest as long as writing does.
                thread::sleep(Duration::from_millis(200));
                writer.flushed(host) > last + 2
            });
        }
    };
    for kill in 1..=kills {
        advance(host, &flushed);
        assert!(!running.console.has_ended());
        drop(running);
        for (writer, flushed) in WRITERS.iter().zip(&mut flushed) {
            *flushed = writer.flushed(host);
            assert_eq!(writer.lost(target, *flushed), [0; 0], "after kill {kill}");
        }
        running = target.serve();
    }
    advance(host, &flushed);

    host.guest.run("touch /tmp/stop");
    // fio has had only the time that the writers left, so it may have verified nothing yet.
    let script = format!("read reads _ </sys/block/{}/stat; echo $reads", disks[1].name);
    let mut reads = || host.guest.run(&script).parse::<u64>().unwrap();
    let before = reads();
    eventually("fio reads back", || reads() > before + 64);
    host.guest.run("kill -INT $(cat /tmp/fio.id)");
    let ended = "test -e /tmp/done0; test -e /tmp/done2; grep '^3;' /tmp/fio";
    eventually("the load has ended", || host.guest.try_run(ended).is_ok());
    // Terse format 3: field 5 is the error, and 6 the KiB that were read back.
    let report = host.guest.run(ended);
    let fields: Vec<_> = report.split(';').collect();
    assert!(fields[4] == "0" && fields[5] != "0", "{report}");
    let flushed = WRITERS.each_ref().map(|writer| writer.flushed(host));
    for (writer, &flushed) in WRITERS.iter().zip(&flushed) {
        assert_eq!(writer.lost(target, flushed), [0; 0]);
        assert_eq!(writer.lost(target, flushed + 1), [flushed + 1], "a loss would go unnoticed");
    }
    host.disconnect_all();
    let (writes, time) = (flushed.iter().sum::<u64>(), start.elapsed());
    measured(&format!(
        "{kills} kills in {time:.0?} lost none of {writes} flushed writes; fio verified {} KiB",
        fields[5]
    ));
}
