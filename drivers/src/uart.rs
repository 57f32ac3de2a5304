//! Serial consoles. They only transmit, and keep the line settings that firmware chose.

use crate::clock::Clock;
use crate::mmio::Registers;
use gimbal_base::Span;

/// Far longer than a full FIFO takes at any usual rate.
const TIMEOUT: Span = Span::from_secs(1);

/// Both designs have it first.
const DATA: usize = 0x00;

const PL011_FLAGS: usize = 0x18;
const PL011_BUSY: u32 = 1 << 3;
const PL011_FULL: u32 = 1 << 5;
const PL011_CONTROL: usize = 0x30;
const PL011_ENABLE_TRANSMIT: u32 = 1 << 8 | 1;

const LINE_STATUS: usize = 0x14;
const HOLDING_EMPTY: u32 = 1 << 5;
const TRANSMITTER_EMPTY: u32 = 1 << 6;

/// A UART.
#[derive(Debug)]
pub enum Uart<R> {
    /// An Arm PL011. Make it with [`Uart::pl011`].
    Pl011(R),
    /// A 16550 with 32-bit registers, such as Synopsys's.
    DesignWare(R),
}

impl<R: Registers> Uart<R> {
    /// A PL011 with its transmitter on, which nobody has seen to if there was no firmware.
    pub fn pl011(registers: R) -> Self {
        registers.write32(PL011_CONTROL, registers.read32(PL011_CONTROL) | PL011_ENABLE_TRANSMIT);
        Self::Pl011(registers)
    }

    /// Queues `byte`, if there is room.
    #[must_use]
    pub fn try_send(&mut self, byte: u8) -> bool {
        let (room, registers) = match self {
            Self::Pl011(it) => (it.read32(PL011_FLAGS) & PL011_FULL == 0, it),
            Self::DesignWare(it) => (it.read32(LINE_STATUS) & HOLDING_EMPTY != 0, it),
        };
        if room {
            registers.write32(DATA, byte.into());
        }
        room
    }

    /// Whether every queued byte has left the wire.
    pub fn is_idle(&self) -> bool {
        match self {
            Self::Pl011(it) => it.read32(PL011_FLAGS) & PL011_BUSY == 0,
            Self::DesignWare(it) => it.read32(LINE_STATUS) & TRANSMITTER_EMPTY != 0,
        }
    }
}

/// Waits for a UART, but not for ever, and not again for one that has stayed stuck.
#[derive(Debug)]
pub struct Sender<R> {
    uart: Uart<R>,
    is_stuck: bool,
}

impl<R: Registers> Sender<R> {
    /// Sends through `uart`.
    pub fn new(uart: Uart<R>) -> Self {
        Self { uart, is_stuck: false }
    }

    /// Queues `byte`, if there is room.
    #[must_use]
    pub fn try_send(&mut self, byte: u8) -> bool {
        self.uart.try_send(byte)
    }

    /// Queues `byte`, or drops it if the UART is stuck.
    pub fn send(&mut self, byte: u8, clock: &impl Clock) {
        self.wait(clock, |uart| uart.try_send(byte));
    }

    /// Waits until every queued byte has left the wire.
    pub fn flush(&mut self, clock: &impl Clock) {
        self.wait(clock, |uart| uart.is_idle());
    }

    fn wait(&mut self, clock: &impl Clock, mut done: impl FnMut(&mut Uart<R>) -> bool) {
        let limit = if self.is_stuck { Span::ZERO } else { TIMEOUT };
        self.is_stuck = clock.wait(limit, || done(&mut self.uart).then_some(())).is_none();
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use core::cell::{Cell, RefCell};
    use gimbal_base::Instant;

    /// Each reading is a millisecond after the last.
    pub(crate) fn hasty_clock() -> impl Clock {
        let now = Cell::new(Instant::ZERO);
        move || now.replace(now.get() + Span::from_millis(1))
    }

    /// A device that takes only 32-bit accesses. Its function gets the offset, and what is written.
    pub(crate) struct Words<F>(pub F);

    macro_rules! refuse {
        ($($int:ty, $read:ident, $write:ident;)*) => {$(
            fn $read(&self, _: usize) -> $int {
                panic!("a read of the wrong width")
            }
            fn $write(&self, _: usize, _: $int) {
                panic!("a write of the wrong width")
            }
        )*};
    }

    impl<F: Fn(usize, Option<u32>) -> u32> Registers for Words<F> {
        refuse! { u8, read8, write8; u16, read16, write16; u64, read64, write64; }

        fn window(&self, _: usize, _: usize) -> Option<Self> {
            None
        }

        fn read32(&self, offset: usize) -> u32 {
            self.0(offset, None)
        }

        fn write32(&self, offset: usize, value: u32) {
            self.0(offset, Some(value));
        }
    }

    fn plain(words: &RefCell<[u32; 16]>) -> impl Registers {
        Words(|offset: usize, written: Option<u32>| {
            let word = &mut words.borrow_mut()[offset / 4];
            *word = written.unwrap_or(*word);
            *word
        })
    }

    #[test]
    fn a_pl011_sends_only_when_it_has_room() {
        let words = RefCell::new([0; 16]);
        plain(&words).write32(0x30, 0x200);
        let mut uart = Uart::pl011(plain(&words));
        assert_eq!(plain(&words).read32(0x30), 0x301);
        assert!(uart.try_send(b'a') && uart.is_idle());
        plain(&words).write32(0x18, 0x28);
        assert!(!uart.try_send(b'b') && !uart.is_idle());
        assert_eq!(words.borrow()[0], u32::from(b'a'));
    }

    #[test]
    fn a_stuck_uart_is_waited_for_once_until_it_moves_again() {
        let (words, clock) = (RefCell::new([0; 16]), hasty_clock());
        let mut sender = Sender::new(Uart::DesignWare(plain(&words)));
        for round in 1..=2 {
            plain(&words).write32(0x14, 0);
            (0..100).for_each(|_| sender.send(0xff, &clock));
            sender.flush(&clock);
            assert_eq!((clock.now() - Instant::ZERO).millis() / 1000, round.into());
            plain(&words).write32(0x14, 0x60);
            sender.send(round, &clock);
            assert_eq!(words.borrow()[0], u32::from(round));
        }
    }

    #[test]
    fn a_16550_sends_only_when_it_has_room() {
        let words = RefCell::new([0; 16]);
        let mut uart = Uart::DesignWare(plain(&words));
        for (status, byte, sent, idle) in
            [(0x60, 1, 1, true), (0x20, 2, 2, false), (0, 3, 2, false)]
        {
            plain(&words).write32(0x14, status);
            assert_eq!((uart.try_send(byte), uart.is_idle()), (byte == sent, idle));
            assert_eq!(words.borrow()[0], u32::from(sent));
        }
    }
}
