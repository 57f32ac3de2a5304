//! A QEMU process that cannot outlive its owner.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};

use rustix::io::Errno;
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

/// Has the kernel kill the program that `command` starts when the thread that started it ends.
///
/// Unlike a signal handler, this also covers a parent that is killed outright.
pub fn die_with_parent(command: &mut Command) -> &mut Command {
    let parent = getpid();
    let arm = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // No signal comes for a parent that was already gone.
        if getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH.into()) }
    };
    // SAFETY: between fork and exec the closure only makes two system calls. It takes no lock and
    // allocates nothing.
    unsafe { command.pre_exec(arm) }
}

/// A running machine. Dropping it cuts the power; drive files keep every completed write.
#[derive(Debug)]
pub struct Qemu {
    child: Child,
    /// QEMU opens this through our descriptor, at a time of its choosing.
    _initrd: Option<File>,
}

impl Qemu {
    pub(crate) fn spawn(mut command: Command, initrd: Option<File>) -> io::Result<Self> {
        // Pipes, so that QEMU never changes the terminal's mode.
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        Ok(Self { child: die_with_parent(&mut command).spawn()?, _initrd: initrd })
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What the machine writes to its serial port. It stalls if nobody reads that.
    ///
    /// # Panics
    /// On a second call.
    pub fn take_output(&mut self) -> BufReader<ChildStdout> {
        BufReader::new(self.child.stdout.take().expect("the output is taken once"))
    }

    /// What the machine reads from its serial port.
    pub fn input(&mut self) -> &mut ChildStdin {
        self.child.stdin.as_mut().expect("the input is a pipe until `wait` consumes the machine")
    }

    /// Waits for the machine to power off.
    pub fn wait(mut self) -> io::Result<ExitStatus> {
        self.child.wait()
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        // Either fails only for a process that is gone already.
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
