//! The serial console, which carries lines of text and log frames without mixing them.

#![allow(unsafe_code)]

use crate::{cpu, framing, log, stop, time};
use core::fmt::Display;
use core::hint::spin_loop;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use gimbal_drivers::mmio::Mmio;
use gimbal_drivers::uart::{Sender, Uart};
use spin::mutex::SpinMutex;

/// Prints a line that a bare terminal can read. It waits for the UART, so it is not for IO paths.
macro_rules! say {
    ($($argument:tt)*) => { $crate::console::line(format_args!($($argument)*)) };
}
pub(crate) use say;

/// Names the next step of bring-up, so that the last line of a board that hangs says where.
macro_rules! stage {
    ($($argument:tt)*) => {
        if $crate::console::names_stages() {
            $crate::console::line(format_args!($($argument)*))
        }
    };
}
pub(crate) use stage;

/// The most bytes of the log that go ahead of a line. At 115,200 baud, every core can then print
/// one without looking stuck.
const MAX_BACKLOG: usize = 4096;

static STAGES: AtomicBool = AtomicBool::new(false);

/// Whether [`stage!`] prints.
pub fn names_stages() -> bool {
    STAGES.load(Relaxed)
}

struct Console {
    /// Without one, output is discarded.
    uart: Option<Sender<Mmio>>,
    /// The rest of the frame that is going out.
    unsent: heapless::Deque<u8, { framing::framed_len(log::MAX_FRAME) }>,
    in_line: bool,
}

static CONSOLE: SpinMutex<Console> =
    SpinMutex::new(Console { uart: None, unsent: heapless::Deque::new(), in_line: false });

/// The core that has the lock, so that it can give it up if it fails meanwhile.
static HOLDER: AtomicUsize = AtomicUsize::new(NOBODY);
const NOBODY: usize = usize::MAX;

impl Console {
    fn try_send(&mut self, byte: u8) -> bool {
        self.uart.as_mut().is_none_or(|uart| uart.try_send(byte))
    }

    fn send(&mut self, byte: u8) {
        if let Some(uart) = &mut self.uart {
            uart.send(byte, &time::now);
        }
    }

    /// Takes the next frame, unless one is going out. Returns whether there is any.
    fn load(&mut self) -> bool {
        if self.unsent.is_empty()
            && let Some(frame) = log::take_frame()
        {
            framing::frame(&frame, |byte| self.unsent.extend([byte]));
        }
        !self.unsent.is_empty()
    }

    /// Sends what the UART has room for of one frame. Returns whether there was any frame.
    fn pump(&mut self) -> bool {
        let any = self.load();
        while self.unsent.front().copied().is_some_and(|byte| self.try_send(byte)) {
            self.unsent.pop_front();
        }
        any
    }

    fn line(&mut self, text: impl Display) {
        if self.in_line {
            b"\r\n".iter().for_each(|&byte| self.send(byte));
        }
        // What was logged earlier goes first.
        let mut sent = 0;
        while sent < MAX_BACKLOG && self.load() {
            sent += self.unsent.len();
            while let Some(byte) = self.unsent.pop_front() {
                self.send(byte);
            }
        }
        self.in_line = true;
        framing::line(text, |byte| self.send(byte));
        self.in_line = false;
    }
}

/// Runs `work` on the console, unless another core has it.
fn try_with<T>(work: impl FnOnce(&mut Console) -> T) -> Option<T> {
    let mut console = CONSOLE.try_lock()?;
    HOLDER.store(cpu::current(), Relaxed);
    let result = work(&mut console);
    HOLDER.store(NOBODY, Relaxed);
    Some(result)
}

/// Gives the console its UART, and says whether [`stage!`] prints.
pub fn init(uart: Uart<Mmio>, stages: bool) {
    STAGES.store(stages, Relaxed);
    CONSOLE.lock().uart = Some(Sender::new(uart));
}

/// What [`say!`] calls.
pub fn line(text: impl Display) {
    loop {
        stop::halt_if_stopping();
        if try_with(|console| console.line(&text)).is_some() {
            return;
        }
        spin_loop();
    }
}

/// Sends some of the log without waiting. Returns whether there may be more.
pub fn pump() -> bool {
    stop::halt_if_stopping();
    try_with(Console::pump).unwrap_or(true)
}

/// Waits until the last byte has left the UART, unless another core has taken it since.
pub fn flush() {
    try_with(|console| console.uart.as_mut().map(|uart| uart.flush(&time::now)));
}

/// Frees the console, if the calling core failed while using it.
///
/// # Safety
///
/// The core never returns to the code that it was running.
pub unsafe fn abandon() {
    if HOLDER.compare_exchange(cpu::current(), NOBODY, Relaxed, Relaxed).is_ok() {
        // SAFETY: this core took the lock, and will not use its guard again.
        unsafe { CONSOLE.force_unlock() }
    }
}
