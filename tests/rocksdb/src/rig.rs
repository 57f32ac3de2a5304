//! The emulated runs: the image on flash-model drives, and a mount and a RocksDB for each tenant.
//!
//! It runs in namespaces of its own, so its network and its mounts end with it.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use gimbal_e2e::{Lan, Running, Target};
use gimbal_eval::contender::{Knobs, paper_constants};
use gimbal_flash::Condition;
use gimbal_initiator::Secret;
use gimbal_qemu::{Drive, DriveFile, Flash, Network};
use xtask::command::{Run, tool};

use crate::client::now;
use crate::mix::Mix;
use crate::plan::{Case, MODEL, Setup};
use crate::process::{GIMBALFS, Process, myself};
use crate::recording::{Recording, Tenant};
use crate::records::Records;

const ADMIN: &str = "nqn.2027-01.gimbal:admin";
/// The folders of the drives: as they were loaded, and in use.
const LOADED: &str = "loaded";
const IN_USE: &str = "in-use";
/// A drive's label, and more.
const LABEL_BYTES: u64 = 64 << 20;

fn host(tenant: u8) -> String {
    format!("nqn.2027-01.gimbal:rocksdb{tenant}")
}

/// It guards nothing: no one else can reach the target.
fn secret() -> String {
    Secret::generate([1; 32]).expose()
}

pub struct Rig {
    setup: Setup,
    /// In memory, so that this machine's own disk has no part in the timing.
    scratch: PathBuf,
    address: Ipv4Addr,
    network: Network,
    network_config: String,
}

impl Rig {
    /// Makes the volumes and loads the databases, on drives that are not slowed.
    pub fn load(lan: &Lan, setup: Setup, scratch: PathBuf) -> Result<Self> {
        fs::create_dir_all(&scratch)?;
        tool("mount").args(["-t", "tmpfs", "scratch"]).arg(&scratch).run()?;
        let (address, network_config) = (lan.target_address(), lan.target_config());
        let rig = Self { setup, scratch, address, network: lan.tap(1), network_config };
        let files = rig.drive_files()?;
        let target = rig.boot(Case::Off, files.iter().map(DriveFile::drive).collect());
        rig.make_volumes()?;
        thread::scope(|scope| {
            let rig = &rig;
            let loads = Vec::from_iter(rig.tenants().map(|n| scope.spawn(move || rig.load_one(n))));
            loads.into_iter().try_for_each(|load| load.join().expect("it does not panic"))
        })?;
        drop(target);
        fs::rename(rig.scratch.join(IN_USE), rig.scratch.join(LOADED))?;
        Ok(rig)
    }

    fn tenants(&self) -> impl Iterator<Item = u8> + use<> {
        0..self.setup.tenants
    }

    fn path(&self, name: &str, tenant: u8) -> PathBuf {
        self.scratch.join(format!("{name}{tenant}"))
    }

    fn drive_files(&self) -> Result<Vec<DriveFile>> {
        let bytes = u64::from(self.setup.tenants) * self.setup.volume_bytes() + LABEL_BYTES;
        let open = |index| DriveFile::open(&self.scratch.join(IN_USE), index, bytes);
        (0..self.setup.drives.into()).map(open).collect()
    }

    fn boot(&self, case: Case, drives: Vec<Drive>) -> Running {
        let scheduler = match case {
            Case::Off => "scheduler = \"off\"".into(),
            Case::Paper => self.paper_config(),
            _ => String::new(),
        };
        let admin = format!("[admin]\nhosts = [\"{ADMIN}\"]\nsecret = \"{}\"", secret());
        let mut target = Target::new(&format!("{scheduler}\n{}{admin}\n", self.network_config), 0);
        target.machine.drives = drives;
        target.machine.network = self.network.clone();
        target.serve()
    }

    fn paper_config(&self) -> String {
        let knobs = Knobs::tuned(Case::Paper.contender(), MODEL);
        let paper = paper_constants(&knobs, self.setup.slowdown.get().into());
        let keys = [
            ("min_threshold_us", paper.min_threshold.micros()),
            ("max_threshold_us", paper.max_threshold.micros()),
            ("worst_write_cost", paper.worst_write_cost.into()),
            ("write_cost_period_ms", paper.write_cost_period.micros() / 1000),
            ("slots", paper.slots.into()),
            ("min_bytes_per_sec", paper.min_bytes_per_sec),
            ("start_bytes_per_sec", paper.start_bytes_per_sec),
            ("max_bytes_per_sec", paper.max_bytes_per_sec),
        ];
        let lines = keys.map(|(key, value)| format!("{key} = {value}\n")).concat();
        format!("scheduler = \"paper\"\n[paper]\n{lines}")
    }

    fn make_volumes(&self) -> Result<()> {
        let secret_file = self.scratch.join("secret");
        fs::write(&secret_file, secret())?;
        let gimbalctl = |command: String| {
            let target = self.address;
            let words =
                format!("gimbalctl {command} --target {target} --hostnqn {ADMIN} --secret-file");
            let words = words.split(' ').map(AsRef::as_ref).chain([secret_file.as_os_str()]);
            let output = gimbalctl::Cli::try_parse_from(words)?.run();
            ensure!(
                output.exit == gimbalctl::Exit::SUCCESS,
                "gimbalctl {command}: {}",
                output.json
            );
            Ok(())
        };
        let (drives, size) = (0..self.setup.drives, self.setup.volume_bytes());
        drives.clone().try_for_each(|drive| gimbalctl(format!("drive init {drive}")))?;
        self.tenants().try_for_each(|n| {
            gimbalctl(format!("tenant add db{n} --host {} --no-auth", host(n)))?;
            drives.clone().try_for_each(|drive| {
                gimbalctl(format!(
                    "volume create db{n}-{drive} --size {size} --tenant db{n} --drive {drive}"
                ))
            })
        })
    }

    fn gimbalfs(&self, tenant: u8) -> Result<Command> {
        let mut command = myself(GIMBALFS)?;
        // What it remembers of a store must be restored with the drives.
        command.env("XDG_STATE_HOME", self.scratch.join(IN_USE));
        command.args(["--target", &self.address.to_string(), "--hostnqn", &host(tenant)]);
        Ok(command)
    }

    fn mount(&self, tenant: u8, option: Option<&str>) -> Result<Process> {
        fs::create_dir_all(self.path("mount", tenant))?;
        let mut command = self.gimbalfs(tenant)?;
        command.arg("mount").arg(self.path("mount", tenant)).args(option);
        command.arg("--trace").arg(self.path("trace", tenant));
        Process::start(format!("gimbalfs {tenant}"), &mut command)
    }

    /// Its compactions take far less time on a plain folder, so the database is made there.
    fn load_one(&self, tenant: u8) -> Result<()> {
        let plain = self.path("plain", tenant);
        Records::load(&plain, tenant, self.setup.records)?;
        self.gimbalfs(tenant)?.args(["format", "--yes", "--force"]).run()?;
        let mut mount = self.mount(tenant, None)?;
        mount.read_line()?;
        copy(&plain, &self.path("mount", tenant).join("db"))?;
        fs::remove_dir_all(plain)?;
        mount.stop()
    }

    fn client(&self, tenant: u8, mix: Mix) -> Result<Process> {
        let Setup { records, threads, .. } = self.setup;
        let mut command = myself("rocksdb")?;
        command.arg("client").arg(self.path("mount", tenant).join("db"));
        command.arg(mix.to_string().to_lowercase());
        command.args([tenant.into(), records, threads.into()].map(|number| number.to_string()));
        Process::start(format!("RocksDB {tenant}"), &mut command)
    }

    /// Runs one mix in one case, on a fresh copy of the loaded drives.
    pub fn run(
        &self,
        mix: Mix,
        case: Case,
        [warm_up, measured]: [Duration; 2],
    ) -> Result<Recording> {
        copy(&self.scratch.join(LOADED), &self.scratch.join(IN_USE))?;
        let flash =
            Flash { model: MODEL, condition: Condition::Fragmented, slowdown: self.setup.slowdown };
        let files = self.drive_files()?;
        let slowed =
            |file: &DriveFile| Ok(Drive { backing: flash.serve(&file.path)?, ..file.drive() });
        let target = self.boot(case, files.iter().map(slowed).collect::<Result<_>>()?);
        // Declared first to be dropped last: a process cannot end while its mount owes it a reply.
        let mut clients;
        let mounts = self.start_all(|tenant| self.mount(tenant, case.mount_option()))?;
        clients = self.start_all(|tenant| self.client(tenant, mix))?;

        clients.iter_mut().try_for_each(Process::prompt)?;
        thread::sleep(warm_up);
        let (start, before) = (now(), cpu_ticks()?);
        thread::sleep(measured);
        let (end, after) = (now(), cpu_ticks()?);
        clients.iter_mut().try_for_each(Process::prompt)?;
        let logs = clients.iter_mut().map(Process::read_line).collect::<Result<Vec<_>>>()?;
        // The drives are thrown away, so nothing is written out.
        drop((mounts, clients, target));

        let mut tenants = Vec::new();
        for (tenant, log) in self.tenants().zip(logs) {
            tool("umount").arg("--lazy").arg(self.path("mount", tenant)).run()?;
            let trace = fs::read_to_string(self.path("trace", tenant))?;
            tenants.push(Tenant { log: serde_json::from_str(&log)?, trace });
        }
        fs::remove_dir_all(self.scratch.join(IN_USE))?;
        let [idle, all] = [0, 1].map(|index| (after[index] - before[index]) as f64);
        Ok(Recording { setup: self.setup, window: start..end, cpu: 1.0 - idle / all, tenants })
    }

    /// Starts a process for each tenant, and waits for the first line of each.
    fn start_all(&self, start: impl Fn(u8) -> Result<Process>) -> Result<Vec<Process>> {
        let mut all = self.tenants().map(start).collect::<Result<Vec<_>>>()?;
        all.iter_mut().try_for_each(|process| process.read_line().map(drop))?;
        Ok(all)
    }
}

/// Copies a folder, keeping its holes.
fn copy(from: &Path, to: &Path) -> Result<()> {
    tool("cp").arg("--recursive").args([from, to]).run()
}

/// This machine's idle time and its whole time, over all its cores.
fn cpu_ticks() -> Result<[u64; 2]> {
    let stat = fs::read_to_string("/proc/stat")?;
    let ticks = stat.split_whitespace().skip(1).take(8).map(str::parse);
    let ticks: Vec<u64> = ticks.collect::<Result<_, _>>()?;
    Ok([ticks.get(3..5).context("/proc/stat is too short")?.iter().sum(), ticks.iter().sum()])
}
