//! `cargo bench -p gimbalfs`: the mount's speed beside `gimbalctl bench`, and the daemon's memory.
//!
//! The target is the image on one emulated core, with two drives in files, behind a tap.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/image/rig.rs"]
mod rig;

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use gimbal_e2e::{Lan, in_namespace};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use rig::{Client, Process, target};
use rustix::fs::{Advice, OFlags, fadvise};

const MIB: usize = 1 << 20;
const DRIVE_MIB: u64 = 1024;
const FILE_BYTES: usize = 160 * MIB;
const RAW_OFFSET: u64 = (DRIVE_MIB << 20) - FILE_BYTES as u64;
/// Both sides are measured in turn this many times, since an emulated target's speed drifts.
const ROUNDS: usize = 5;
const SPAN: Duration = Duration::from_millis(1200);
const FILES: usize = 100_000;
/// A sequential reader is to get at least this percentage of what `gimbalctl` does.
const GOAL_PERCENT: f64 = 80.0;
/// The daemon's memory is to stay under this.
const GOAL_MIB: f64 = 256.0;

fn main() -> ExitCode {
    let Some(lan) = Lan::create() else {
        // Consoles go to standard output, and figures to standard error.
        let verbose = std::env::args().any(|argument| argument == "--verbose");
        let consoles = if verbose { Stdio::inherit() } else { Stdio::null() };
        let status = in_namespace().stdout(consoles).status().unwrap();
        return ExitCode::from(u8::from(!status.success()));
    };
    let target = target(2, DRIVE_MIB, Some(&lan));
    // Holes in a drive's file read faster than data, so `gimbalctl` is given data to read.
    for drive in &target.files {
        let file = File::options().write(true).open(&drive.path).unwrap();
        file.write_all_at(&vec![1; FILE_BYTES], RAW_OFFSET).unwrap();
    }
    let running = target.serve();
    let client = Client::on(&lan);
    client.run("format --yes --force");
    let daemon = client.mount("");

    let path = client.dir.join("large");
    eprintln!("{:44}{:>10}{:>12}{:>8}  goal", "", "gimbalfs", "gimbalctl", "ratio");
    eprintln!("{:44}{:10.1}", "Sequential write, two copies, MB/s", write(&path));
    let megabytes = |ios_a_second: f64| ios_a_second * (128 << 10) as f64 / 1e6;
    let large = || megabytes(raw(&lan, "--size 128K --pattern sequential --depth 8"));
    let sequential = || {
        for (name, flags) in [("", OFlags::empty()), (" O_DIRECT,", OFlags::DIRECT)] {
            let name = format!("Sequential read,{name} MB/s");
            compare(&name, || read(&path, flags), large, Some(GOAL_PERCENT));
        }
    };
    sequential();
    let small = || raw(&lan, "--size 4K --depth 8");
    compare("Random 4 KiB reads, 16 threads, a second", || scatter(&path, 16), small, None);
    eprintln!("{:44}{:10.1}", "Random 4 KiB reads, 1 thread, a second", scatter(&path, 1));
    for (name, threads) in [("1 thread", 1), ("16 threads", 16)] {
        let name = format!("Synced 1 KiB appends, {name}, a second");
        eprintln!("{name:44}{:10.1}", append(&client.dir, threads));
    }

    let start = Instant::now();
    populate(&client.dir);
    let rate = FILES as f64 / start.elapsed().as_secs_f64();
    eprintln!("{:44}{rate:10.1}", "Files made, a second");
    show_peak("Peak memory with 100,000 files, MiB", &daemon);
    daemon.stop();
    let start = Instant::now();
    let daemon = client.mount("");
    eprintln!("{:44}{:10.1}", "Mounting them again, seconds", start.elapsed().as_secs_f64());
    assert_eq!(fs::read_dir(client.dir.join("files")).unwrap().count(), FILES);
    show_peak("Peak memory after that, MiB", &daemon);

    eprintln!("With the target on one core, and this machine's programs on another:");
    pin(running.qemu.id(), 0);
    pin(daemon.child.id(), 1);
    pin(std::process::id(), 1);
    sequential();
    daemon.stop();
    ExitCode::SUCCESS
}

/// Keeps every thread of a process on one core.
fn pin(process: u32, core: u32) {
    let numbers = [core, process].map(|number| number.to_string());
    let mut taskset = Command::new("taskset");
    taskset.args(["--all-tasks", "--cpu-list", "--pid"]).args(numbers).stdout(Stdio::null());
    assert!(taskset.status().unwrap().success());
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "missed" }
}

/// Prints the median of each side, their ratio, and whether that reaches the `goal` in percent.
fn compare(name: &str, mount: impl Fn() -> f64, raw: impl Fn() -> f64, goal: Option<f64>) {
    let rounds = [(); ROUNDS].map(|()| [mount(), raw()]);
    let [mount, raw] = [0, 1].map(|side| {
        let mut figures = rounds.map(|round| round[side]);
        figures.sort_by(f64::total_cmp);
        figures[ROUNDS / 2]
    });
    let percent = 100.0 * mount / raw;
    let goal = goal.map(|goal| format!("  at least {goal}%: {}", verdict(percent >= goal)));
    eprintln!("{name:44}{mount:10.1}{raw:12.1}{percent:7.0}%{}", goal.unwrap_or_default());
}

/// The reads a second that `gimbalctl bench` gets from both drives at once, as the mount uses both.
fn raw(lan: &Lan, workload: &str) -> f64 {
    let line = format!(
        "gimbalctl --target {} --hostnqn nqn.2027-01.example:raw bench --warm-up 200ms --time {} \
         --offset {RAW_OFFSET} --tenant drive=0 --tenant drive=1 {workload}",
        lan.target_address(),
        SPAN.as_secs_f64()
    );
    let output = gimbalctl::Cli::parse_from(line.split_whitespace()).run();
    assert_eq!(output.exit, gimbalctl::Exit::SUCCESS);
    let tenants = output.json["tenants"].as_array().unwrap();
    tenants.iter().map(|tenant| tenant["total"]["iops"].as_f64().unwrap()).sum()
}

/// How many times a second `threads` threads can, between them, run the steps that `prepare` gives.
fn rate<S: FnMut()>(threads: u64, prepare: impl Fn(u64) -> S + Sync) -> f64 {
    let start = Instant::now();
    let work = |index| {
        let mut step = prepare(index);
        (0..).take_while(|_| start.elapsed() < SPAN).inspect(|_| step()).count()
    };
    let steps: usize = thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    steps as f64 / start.elapsed().as_secs_f64()
}

fn open(path: &Path, flags: OFlags) -> File {
    File::options().read(true).custom_flags(flags.bits() as i32).open(path).unwrap()
}

fn write(path: &Path) -> f64 {
    let (mut file, mut data) = (File::create(path).unwrap(), vec![0; MIB]);
    SmallRng::seed_from_u64(0).fill(&mut data[..]);
    let start = Instant::now();
    (0..FILE_BYTES / MIB).for_each(|_| file.write_all(&data).unwrap());
    file.sync_all().unwrap();
    FILE_BYTES as f64 / 1e6 / start.elapsed().as_secs_f64()
}

/// One reader, a mebibyte at a time. Each pass starts with nothing in the page cache.
fn read(path: &Path, flags: OFlags) -> f64 {
    let (mut buffer, mut passes, mut time) = (vec![0; MIB], 0, Duration::ZERO);
    while time < SPAN {
        let file = open(path, flags);
        fadvise(&file, 0, None, Advice::DontNeed).unwrap();
        let start = Instant::now();
        for offset in (0..FILE_BYTES as u64).step_by(MIB) {
            file.read_exact_at(&mut buffer, offset).unwrap();
        }
        (passes, time) = (passes + 1, time + start.elapsed());
    }
    (passes * FILE_BYTES) as f64 / 1e6 / time.as_secs_f64()
}

fn scatter(path: &Path, threads: u64) -> f64 {
    rate(threads, |seed| {
        let (file, mut random) = (open(path, OFlags::DIRECT), SmallRng::seed_from_u64(seed));
        move || {
            let block = random.random_range(0..FILE_BYTES as u64 / 4096);
            file.read_exact_at(&mut [0; 4096], block * 4096).unwrap();
        }
    })
}

fn append(dir: &Path, threads: u64) -> f64 {
    rate(threads, |index| {
        let mut log = File::create(dir.join(format!("log{index}"))).unwrap();
        move || log.write_all(&[1; 1024]).and_then(|()| log.sync_data()).unwrap()
    })
}

/// All in one directory, and each with some data.
fn populate(dir: &Path) {
    let folder = dir.join("files");
    fs::create_dir(&folder).unwrap();
    for n in 0..FILES {
        fs::write(folder.join(format!("{n:06}.sst")), [1; 100]).unwrap();
    }
}

fn show_peak(name: &str, daemon: &Process) {
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.child.id())).unwrap();
    let kib = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    let mib = kib.parse::<f64>().unwrap() / 1024.0;
    eprintln!("{name:44}{mib:10.1}{:20}  under {GOAL_MIB}: {}", "", verdict(mib < GOAL_MIB));
}
