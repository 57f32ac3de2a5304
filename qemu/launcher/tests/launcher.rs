//! `gimbal-qemu` as a user meets it, with the real image.

use std::io::{self, BufReader};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Command};
use std::{fs, mem};

use gimbal_e2e::{Debugger, Terminal, connect_all, eventually, image, isolated};
use gimbal_qemu::{Symbols, die_with_parent};
use rustix::process::{Pid, Signal, kill_process};

const CONNECT: &str = "nvme connect-all -t tcp -a 127.0.0.1 -s 8009";
const HOST: &str = "nqn.2027-01.example:test";

struct Launcher {
    child: Child,
    /// QEMU shares this pipe, so it ends only when both processes have.
    output: Terminal,
}

impl Launcher {
    fn start(folder: &Path, args: &[&str]) -> Self {
        let (reader, writer) = io::pipe().unwrap();
        // A shell makes its background jobs ignore SIGINT, and this test may be one.
        let mut command = Command::new("env");
        command.args(["--default-signal", env!("CARGO_BIN_EXE_gimbal-qemu")]).current_dir(folder);
        command.arg("--image").arg(image()).args(args);
        command.stdout(writer.try_clone().unwrap()).stderr(writer);
        let child = die_with_parent(&mut command).spawn().unwrap();
        Self {
            child,
            output: Terminal::new("launcher", BufReader::new(reader), Symbols::default()),
        }
    }

    fn serve(folder: &Path, args: &[&str]) -> Self {
        let mut launcher = Self::start(folder, args);
        launcher.output.until(CONNECT);
        launcher
    }

    /// Whether it succeeded, and the rest of its output.
    fn finish(mut self) -> (bool, String) {
        let output = self.output.until_end();
        (self.child.wait().unwrap().success(), output)
    }

    fn stop(self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self.finish();
        eventually("the ports are free", || TcpListener::bind("127.0.0.1:8009").is_ok());
    }
}

#[track_caller]
fn assert_refused(folder: &Path, args: &[&str], message: &str) {
    let (success, output) = Launcher::start(folder, args).finish();
    assert!(!success && output.contains(message), "expected a failure with {message:?}");
}

#[test]
fn drives_persist_and_no_signal_leaves_a_process() {
    isolated(|_| {
        let folder = tempfile::tempdir().unwrap();
        let mut last = [0; 4096];
        let mut names = Vec::new();
        for (round, signal) in (1..).zip([Signal::INT, Signal::TERM, Signal::KILL]) {
            let launcher = Launcher::serve(folder.path(), &["--dir", "nbd:my, drives"]);
            let mut drives = connect_all(Ipv4Addr::LOCALHOST, HOST);
            assert_eq!(drives.len(), 4);
            let (controller, namespace) = &mut drives[3];
            let before = mem::replace(&mut last, [round; 4096]);
            assert_eq!(controller.read(namespace, 0, 4096).unwrap(), before);
            controller.write(namespace, 0, &last).unwrap();
            names.push(controller.identity().subnqn);
            launcher.stop(signal);
        }
        assert!(names.iter().all(|name| *name == names[0]));
        let file = fs::metadata(folder.path().join("nbd:my, drives/drive3.img")).unwrap();
        assert_eq!(file.len(), 4 << 30);
        assert!(file.blocks() * 512 < 1 << 20, "the file is not sparse");
    });
}

#[test]
fn the_admin_secret_is_private_and_lasts() {
    isolated(|_| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("my drives/admin.secret");
        let [first, second] = [(); 2].map(|()| {
            let args = ["--cores=1", "--drives=1", "--dir=my drives"];
            let mut launcher = Launcher::start(folder.path(), &args);
            let printed = launcher.output.until("my drives/admin.secret' status");
            assert!(!printed.contains("DHHC-1"));
            launcher.stop(Signal::TERM);
            fs::read_to_string(&path).unwrap()
        });
        assert!(first.starts_with("DHHC-1:") && first == second);
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o600);
        fs::write(&path, "\"\nallow_any_host = false").unwrap();
        assert_refused(folder.path(), &["--dir=my drives"], "delete it for a new secret");
    });
}

#[test]
fn flags_shape_the_drives() {
    isolated(|_| {
        let folder = tempfile::tempdir().unwrap();
        let args = ["--drives=2", "--drive-size=64 MiB", "--block-size=4096", "--drive-iops=5k"];
        let launcher = Launcher::serve(folder.path(), &args);
        let drives = connect_all(Ipv4Addr::LOCALHOST, HOST);
        let shapes: Vec<_> = drives.iter().map(|(_, ns)| (ns.bytes, ns.block_bytes)).collect();
        assert_eq!(shapes, [(64 << 20, 4096); 2]);
        launcher.stop(Signal::TERM);
    });
}

#[test]
fn a_second_launcher_is_told_what_is_in_use() {
    isolated(|_| {
        let folder = tempfile::tempdir().unwrap();
        let first = Launcher::serve(folder.path(), &["--cores=1", "--drives=1"]);
        assert_refused(folder.path(), &[], "drive0.img\" is in use by another launcher");
        assert_refused(folder.path(), &["--dir=other"], "cannot listen on 127.0.0.1:8009");
        assert_eq!(connect_all(Ipv4Addr::LOCALHOST, HOST).len(), 1);
        first.stop(Signal::TERM);
    });
}

#[test]
fn a_configuration_is_checked_before_anything_is_made() {
    isolated(|_| {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        fs::write(folder.join("typo.toml"), "\nallow_any_hosts = true").unwrap();
        fs::write(folder.join("lan.toml"), "network.address = \"192.0.2.9/24\"").unwrap();
        assert_refused(folder, &["--config=typo.toml"], "\"typo.toml\": line 2: ");
        assert_refused(folder, &["--config=lan.toml"], "without --tap, the address must be");
        assert_refused(folder, &["--config=absent.toml"], "cannot read \"absent.toml\"");
        // The default admits anyone, so it is not for a real network.
        assert_refused(folder, &["--tap=tap0"], "--config");
        assert!(!folder.join("gimbal-drives").exists());
    });
}

#[test]
fn a_tap_serves_on_the_configured_address() {
    isolated(|lan| {
        let folder = tempfile::tempdir().unwrap();
        let config = format!("allow_any_host = true\n{}", lan.target_config());
        fs::write(folder.path().join("lan.toml"), config).unwrap();
        lan.tap(2);
        let args = ["--config=lan.toml", "--tap=tap0", "--queues=2", "--cores=2", "--drives=2"];
        let mut launcher = Launcher::start(folder.path(), &args);
        launcher.output.until(&format!("nvme connect-all -t tcp -a {} ", lan.target_address()));
        assert_eq!(connect_all(lan.target_address(), HOST).len(), 2);
        launcher.stop(Signal::TERM);
    });
}

#[test]
fn the_exit_status_tells_a_crash_from_a_passed_self_test() {
    isolated(|_| {
        let folder = tempfile::tempdir().unwrap();
        assert!(Launcher::start(folder.path(), &["--append=selftest"]).finish().0);
        assert_refused(folder.path(), &["--append=selftest=panic"], "gimbal: panic on core 0");
    });
}

#[test]
fn a_restart_serves_again_on_the_same_ports() {
    isolated(|_| {
        let (folder, debugger) = (tempfile::tempdir().unwrap(), Debugger::unattached());
        let [option, socket] = debugger.qemu_args();
        let mut launcher = Launcher::serve(folder.path(), &["--drives=1", "--", &option, &socket]);
        let (mut controller, namespace) = connect_all(Ipv4Addr::LOCALHOST, HOST).remove(0);
        controller.write(&namespace, 0, &[7; 4096]).unwrap();
        debugger.pause(|machine| machine.monitor("system_reset"));
        launcher.output.until("gimbal: ready on ");
        let (mut controller, namespace) = connect_all(Ipv4Addr::LOCALHOST, HOST).remove(0);
        assert_eq!(controller.read(&namespace, 0, 4096).unwrap(), [7; 4096]);
        assert!(!launcher.output.until(" connected").contains(CONNECT));
        launcher.stop(Signal::TERM);
    });
}
