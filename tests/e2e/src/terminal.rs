//! Waiting for a machine or a program, never for ever.

use std::io::BufRead;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use gimbal_qemu::{Console, Line, Machine, Qemu, Symbols};

/// The longest wait for one step. It only tells a hang from an overloaded machine.
pub const PATIENCE: Duration = Duration::from_secs(150);

/// Polls until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// The output of a machine or a program, read as it comes so that the writer never stalls.
#[derive(Debug)]
pub struct Terminal {
    name: &'static str,
    lines: Receiver<Line>,
}

impl Terminal {
    /// Starts reading, and prints each line behind `name` and the time.
    pub fn new(
        name: &'static str,
        output: impl BufRead + Send + 'static,
        symbols: Symbols,
    ) -> Self {
        let (sender, lines) = mpsc::channel();
        let start = Instant::now();
        thread::spawn(move || {
            Console::new(output, symbols).map_while(Result::ok).try_for_each(|line| {
                println!("{name} {:7.3} | {line}", start.elapsed().as_secs_f32());
                sender.send(line)
            })
        });
        Self { name, lines }
    }

    /// The lines up to and with the next one that contains `text`.
    #[track_caller]
    pub fn until(&mut self, text: &str) -> String {
        let (lines, found) = self.read(|line| line.contains(text));
        assert!(found, "the {} stopped before printing {text:?}", self.name);
        lines
    }

    /// The remaining lines, once the machine has powered off or the program has ended.
    #[track_caller]
    pub fn until_end(&mut self) -> String {
        self.read(|_| false).0
    }

    /// Whether the output has ended. Discards what came so far.
    pub fn has_ended(&mut self) -> bool {
        self.lines.try_iter().for_each(drop);
        self.lines.try_recv() == Err(mpsc::TryRecvError::Disconnected)
    }

    #[track_caller]
    fn read(&mut self, is_last: impl Fn(&str) -> bool) -> (String, bool) {
        let deadline = Instant::now() + PATIENCE;
        let mut lines = String::new();
        loop {
            match self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(line) => {
                    let line = format!("{line}\n");
                    lines += &line;
                    if is_last(&line) {
                        return (lines, true);
                    }
                }
                Err(RecvTimeoutError::Disconnected) => return (lines, false),
                Err(RecvTimeoutError::Timeout) => panic!("timed out waiting for the {}", self.name),
            }
        }
    }
}

/// A machine that is powered on, until this is dropped.
#[derive(Debug)]
pub struct Running {
    /// Its process.
    pub qemu: Qemu,
    /// Its serial console.
    pub console: Terminal,
}

impl Running {
    pub(crate) fn start(name: &'static str, machine: &Machine, symbols: Symbols) -> Self {
        let mut qemu = machine.start().unwrap();
        Self { console: Terminal::new(name, qemu.take_output(), symbols), qemu }
    }
}
