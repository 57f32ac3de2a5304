//! Runs `gimbalfs`, and leaves no process or mount behind. The benchmark uses this too.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use gimbal_e2e::{Lan, Target, Terminal, eventually};
use gimbal_qemu::{Symbols, die_with_parent};
use rustix::mount::{UnmountFlags, unmount};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// A program whose output is shown. Dropping it kills it.
pub struct Process {
    pub child: Child,
    pub output: Terminal,
}

impl Process {
    pub fn start(name: &'static str, mut command: Command) -> Self {
        println!("$ {command:?}");
        let (reader, writer) = io::pipe().unwrap();
        command.stdout(writer.try_clone().unwrap()).stderr(writer);
        let child = die_with_parent(&mut command).spawn().expect(name);
        Self { child, output: Terminal::new(name, BufReader::new(reader), Symbols::default()) }
    }

    /// How it ends, and the rest of its output.
    pub fn wait(mut self) -> (ExitStatus, String) {
        let text = self.output.until_end();
        (self.child.wait().unwrap(), text)
    }

    #[track_caller]
    pub fn succeed(self) -> String {
        let (status, text) = self.wait();
        assert!(status.success(), "{status}");
        text
    }

    pub fn signal(self, signal: Signal) -> Self {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self
    }

    /// Asks a mount to end, which it must do cleanly.
    #[track_caller]
    pub fn stop(self) {
        self.signal(Signal::TERM).succeed();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It may be waiting for a mount that only a later drop ends, so it is not waited for.
        _ = self.child.kill();
    }
}

/// The image with blank drives of `mib` each, which any host may use. It is on `lan`, or else on
/// loopback.
pub fn target(drives: u16, mib: u64, lan: Option<&Lan>) -> Target {
    let network = lan.map(Lan::target_config).unwrap_or_default();
    let mut target = Target::new(&format!("allow_any_host = true\n{network}"), drives);
    if let Some(lan) = lan {
        target.machine.network = lan.tap(1);
    }
    for file in &target.files {
        File::options().write(true).open(&file.path).unwrap().set_len(mib << 20).unwrap();
    }
    target
}

/// Runs a script that must succeed, and returns its output.
#[track_caller]
pub fn shell(dir: &Path, script: &str) -> String {
    let mut command = Command::new("sh");
    command.arg("-ec").arg(format!("PATH=$PATH:/usr/sbin\n{script}")).current_dir(dir);
    Process::start("sh", command).succeed()
}

/// A machine that uses a store.
pub struct Client {
    /// Where it mounts the store.
    pub dir: PathBuf,
    /// For its other files.
    pub home: TempDir,
    pub secret: String,
    options: String,
}

impl Client {
    /// One that gives every command these options.
    pub fn new(options: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        let dir = home.path().join("mount point");
        fs::create_dir(&dir).unwrap();
        Self { dir, home, secret: String::new(), options: options.into() }
    }

    /// One that uses the target on `lan`.
    pub fn on(lan: &Lan) -> Self {
        Self::new(&format!("--target {}", lan.target_address()))
    }

    /// Starts `gimbalfs`. The word `DIR` stands for the mount point.
    pub fn start(&self, words: &str) -> Process {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gimbalfs"));
        // An overloaded machine must not pass for a dead target.
        for word in format!("--timeout 60s {} {words}", self.options).split_whitespace() {
            command.arg(if word == "DIR" { self.dir.as_os_str() } else { word.as_ref() });
        }
        command.env("XDG_STATE_HOME", self.home.path()).env("GIMBAL_SECRET", &self.secret);
        Process::start("gimbalfs", command)
    }

    #[track_caller]
    pub fn run(&self, words: &str) -> String {
        self.start(words).succeed()
    }

    /// Runs a command that must end with this exit code, and say `cause`.
    #[track_caller]
    pub fn fails(&self, words: &str, code: i32, cause: &str) {
        let (status, text) = self.start(words).wait();
        assert!(status.code() == Some(code) && text.contains(cause), "{words}: {status}: {text}");
    }

    #[track_caller]
    pub fn mount(&self, options: &str) -> Process {
        let mut daemon = self.start(&format!("mount DIR {options}"));
        daemon.output.until("mounted on ");
        daemon
    }

    /// Waits until every drive is there and everything has two copies.
    #[track_caller]
    pub fn await_health(&self) {
        eventually("the store is whole", || self.run("status DIR").contains("healthy"));
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        _ = unmount(&self.dir, UnmountFlags::DETACH);
    }
}
