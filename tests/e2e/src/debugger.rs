//! Reaches into a running machine through QEMU's GDB stub, so that faults need no hook in the image.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use gimbal_qemu::Machine;
use tempfile::TempDir;

use crate::{PATIENCE, eventually};

/// The socket of a machine's stub.
#[derive(Debug)]
pub struct Debugger(TempDir);

impl Debugger {
    /// Gives `machine` a stub.
    pub fn add_to(machine: &mut Machine) -> Self {
        let debugger = Self::unattached();
        machine.extra_args.extend(debugger.qemu_args().map(Into::into));
        debugger
    }

    /// A socket for a machine that is yet to get [`Self::qemu_args`].
    pub fn unattached() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// What makes QEMU listen.
    pub fn qemu_args(&self) -> [String; 2] {
        ["-gdb".into(), format!("unix:{}/stub,server=on,wait=off", self.0.path().display())]
    }

    /// Stops the machine while `work` runs. QEMU first finishes all IO, even what it had throttled.
    pub fn pause<T>(&self, work: impl FnOnce(&mut Paused) -> T) -> T {
        let mut stream = None;
        eventually("the stub listens", || {
            stream = UnixStream::connect(self.0.path().join("stub")).ok();
            stream.is_some()
        });
        let stream = stream.unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut paused = Paused(BufReader::new(stream));
        paused.stopped();
        // Single registers are offered only to those who have asked for their description.
        paused.ask("qXfer:features:read:target.xml:0,1");
        // The image maps addresses one to one, and only physical ones reach devices.
        paused.order("Qqemu.PhyMemMode:1");
        let result = work(&mut paused);
        paused.order("D");
        result
    }
}

/// A machine that stands still.
#[derive(Debug)]
pub struct Paused(BufReader<UnixStream>);

impl Paused {
    /// The program counter's number. `x0` to `x30` have their own.
    pub const PC: u8 = 32;

    /// Runs a command of QEMU's monitor, and returns what it printed.
    pub fn monitor(&mut self, command: &str) -> String {
        self.send(&format!("qRcmd,{}", hex(command.as_bytes())));
        let lines = std::iter::repeat_with(|| self.receive()).take_while(|reply| reply != "OK");
        String::from_utf8(lines.flat_map(|line| unhex(&line[1..])).collect()).unwrap()
    }

    /// Reads a word of memory or of a device.
    pub fn read(&mut self, address: u64) -> u32 {
        u32::from_le_bytes(unhex(&self.ask(&format!("m{address:x},4"))).try_into().unwrap())
    }

    /// Writes a word of memory or of a device.
    pub fn write(&mut self, address: u64, value: u32) {
        self.order(&format!("M{address:x},4:{}", hex(&value.to_le_bytes())));
    }

    /// Runs only `core`, until it is at `address`.
    pub fn run_to(&mut self, core: u8, address: u64) {
        self.order(&format!("Z1,{address:x},4"));
        self.send(&format!("vCont;c:{:x}", core + 1));
        self.stopped();
        self.order(&format!("z1,{address:x},4"));
    }

    /// Runs until a core is about to write the word at `address`.
    pub fn run_to_write(&mut self, address: u64) {
        self.order(&format!("Z2,{address:x},4"));
        self.send("c");
        self.stopped();
        self.order(&format!("z2,{address:x},4"));
    }

    /// Sets a register of `core`.
    pub fn set(&mut self, core: u8, register: u8, value: u64) {
        self.order(&format!("Hg{:x}", core + 1));
        self.order(&format!("P{register:x}={}", hex(&value.to_le_bytes())));
    }

    fn stopped(&mut self) {
        let reply = self.receive();
        assert!(reply.starts_with('T'), "the machine did not stop: {reply}");
    }

    fn order(&mut self, packet: &str) {
        assert_eq!(self.ask(packet), "OK", "{packet}");
    }

    fn ask(&mut self, packet: &str) -> String {
        self.send(packet);
        self.receive()
    }

    /// A reply needs no acknowledgement: the next packet stands for one.
    fn send(&mut self, packet: &str) {
        let sum = packet.bytes().fold(0, u8::wrapping_add);
        self.0.get_mut().write_all(format!("${packet}#{sum:02x}").as_bytes()).unwrap();
    }

    fn receive(&mut self) -> String {
        let mut packet = Vec::new();
        self.0.skip_until(b'$').and_then(|_| self.0.read_until(b'#', &mut packet)).unwrap();
        assert_eq!(packet.pop(), Some(b'#'), "QEMU has ended");
        String::from_utf8(packet).unwrap()
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn unhex(text: &str) -> Vec<u8> {
    let byte = |at| u8::from_str_radix(&text[at..at + 2], 16).unwrap();
    (0..text.len()).step_by(2).map(byte).collect()
}
