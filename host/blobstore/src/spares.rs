//! Buffers that long reads use again. Clearing a new one costs more than filling it.

use parking_lot::Mutex;

use crate::layout::BLOCK;
use crate::read::CHUNK_BLOCKS;

/// The one size that is kept, and how many: 8 MiB for the whole process.
const BYTES: usize = CHUNK_BLOCKS as usize * BLOCK;
const MOST: usize = 32;

static SPARES: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// A buffer for a drive to fill. It may hold earlier data.
pub fn take(bytes: usize) -> Vec<u8> {
    let spare = if bytes == BYTES { SPARES.lock().pop() } else { None };
    spare.unwrap_or_else(|| vec![0; bytes])
}

/// Bytes whose buffer becomes a spare.
#[derive(Debug)]
pub struct Lent(pub Vec<u8>);

impl Drop for Lent {
    fn drop(&mut self) {
        if self.0.len() == BYTES
            && let mut spares = SPARES.lock()
            && spares.len() < MOST
        {
            spares.push(std::mem::take(&mut self.0));
        }
    }
}
