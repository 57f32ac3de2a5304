//! Broadcom's RNG200, a true random number generator that tests its own output.

use crate::{clock::Clock, mmio::Registers};
use gimbal_base::Span;

const CONTROL: usize = 0x00;
const RESETS: [usize; 2] = [0x08, 0x04];
const STATUS: usize = 0x18;
const DATA: usize = 0x20;
const COUNT: usize = 0x24;

const ENABLE_FIELD: u32 = 0x1fff;
/// The lock-out, and a failed statistical test.
const FAULTS: u32 = 1 << 31 | 1 << 5;

/// For each word. The first comes only after a warm-up.
const PATIENCE: Span = Span::from_secs(2);

/// Why the generator gave nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It reports a fault.
    #[error("it fails its own tests")]
    Faulty,
    /// No word came.
    #[error("it produces nothing")]
    Silent,
    /// It gave one word twice running.
    #[error("it repeats itself")]
    Stuck,
}

/// Returns 512 random bits. A generator that reports a fault is reset once.
pub fn read(registers: &impl Registers, clock: &impl Clock) -> Result<[u8; 64], Error> {
    let enable = |on: bool| {
        registers.write32(CONTROL, registers.read32(CONTROL) & !ENABLE_FIELD | u32::from(on));
    };
    enable(true);
    match collect(registers, clock) {
        Err(Error::Faulty) => {}
        other => return other,
    }
    enable(false);
    registers.write32(STATUS, u32::MAX);
    RESETS.iter().for_each(|&at| registers.write32(at, registers.read32(at) | 1));
    RESETS.iter().rev().for_each(|&at| registers.write32(at, registers.read32(at) & !1));
    enable(true);
    collect(registers, clock)
}

fn collect(registers: &impl Registers, clock: &impl Clock) -> Result<[u8; 64], Error> {
    let faulty = || registers.read32(STATUS) & FAULTS != 0;
    let (mut bytes, mut last) = ([0; 64], None);
    for slot in bytes.as_chunks_mut().0 {
        let ready = || (registers.read32(COUNT) & 0xff > 0).then(|| registers.read32(DATA));
        let word = clock.wait(PATIENCE, || if faulty() { Some(0) } else { ready() });
        // Asked after the read, so that the answer covers the word.
        if faulty() {
            return Err(Error::Faulty);
        }
        let word = word.ok_or(Error::Silent)?;
        if last.replace(word) == Some(word) {
            return Err(Error::Stuck);
        }
        *slot = word.to_le_bytes();
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::uart::tests::Words;
    use core::cell::Cell;
    use gimbal_base::Instant;

    /// Reads from a generator that counts in steps of `step`, and is sound after `resets` resets.
    fn run(step: u32, resets: u32, waiting: u32) -> Result<[u8; 64], Error> {
        let (enabled, word, resets) = (Cell::new(false), Cell::new(0), Cell::new(resets));
        let device = Words(|offset, written| match (offset, written) {
            (CONTROL, Some(value)) => enabled.replace(value == 1).into(),
            (0x04, Some(1)) => {
                assert!(!enabled.get());
                resets.replace(resets.get() - 1)
            }
            (STATUS, None) if resets.get() > 0 => 1 << 5,
            (COUNT, None) if enabled.get() => 0x1000 | waiting,
            (DATA, None) => word.replace(word.get() + step),
            _ => 0,
        });
        let millis = Cell::new(0);
        read(&device, &|| Instant::ZERO + Span::from_millis(millis.replace(millis.get() + 1)))
    }

    #[test]
    fn gives_its_words_even_if_it_needs_a_reset() {
        for resets in [0, 1] {
            assert_eq!(run(1, resets, 1).unwrap()[56..], [14, 0, 0, 0, 15, 0, 0, 0]);
        }
    }

    #[test]
    fn a_broken_generator_gives_nothing() {
        assert_eq!(run(1, 2, 1), Err(Error::Faulty));
        assert_eq!(run(1, 0, 0), Err(Error::Silent));
        assert_eq!(run(0, 0, 1), Err(Error::Stuck));
    }
}
