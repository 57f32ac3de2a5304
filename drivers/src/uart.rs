//! Serial consoles. They only transmit, and keep the line settings that firmware chose.

use crate::mmio::Registers;

/// An Arm PL011.
#[derive(Debug)]
pub struct Pl011<R>(R);

impl<R: Registers> Pl011<R> {
    const DATA: usize = 0x00;
    const FLAGS: usize = 0x18;
    const CONTROL: usize = 0x30;

    const BUSY: u32 = 1 << 3;
    const TRANSMIT_FULL: u32 = 1 << 5;
    const ENABLE: u32 = 1 << 0;
    const TRANSMIT_ENABLE: u32 = 1 << 8;

    /// Turns the transmitter on, which nobody has done if there was no firmware.
    pub fn new(registers: R) -> Self {
        let control = registers.read32(Self::CONTROL);
        registers.write32(Self::CONTROL, control | Self::ENABLE | Self::TRANSMIT_ENABLE);
        Self(registers)
    }

    /// Queues `byte`, unless the FIFO is full.
    #[must_use]
    pub fn try_send(&mut self, byte: u8) -> bool {
        let room = self.0.read32(Self::FLAGS) & Self::TRANSMIT_FULL == 0;
        if room {
            self.0.write32(Self::DATA, byte.into());
        }
        room
    }

    /// Whether every queued byte has left the wire.
    pub fn is_idle(&self) -> bool {
        self.0.read32(Self::FLAGS) & Self::BUSY == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mmio::Mmio;

    #[test]
    #[allow(unsafe_code)]
    fn sends_only_when_the_fifo_has_room() {
        let memory = alloc::vec![0u32; 16].leak();
        // SAFETY: the memory is leaked and reached in no other way.
        let registers = unsafe { Mmio::new(memory.as_mut_ptr().expose_provenance(), 64) };
        registers.write32(0x30, 0x200);
        let mut uart = Pl011::new(registers);
        assert_eq!(registers.read32(0x30), 0x301);
        assert!(uart.try_send(b'a') && uart.is_idle());
        registers.write32(0x18, 0x28);
        assert!(!uart.try_send(b'b') && !uart.is_idle());
        assert_eq!(registers.read32(0), u32::from(b'a'));
    }
}
