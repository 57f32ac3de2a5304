//! The generator behind challenges, exponents and new secrets.

use chacha20::ChaCha20Rng;
use chacha20::rand_core::{Rng, SeedableRng};
use sha2::{Digest, Sha256};

/// A ChaCha20 generator. It cannot be cloned, since two copies would repeat each other.
pub struct Random(ChaCha20Rng);

impl Random {
    /// The least entropy that makes a seed.
    pub const SEED_BYTES: usize = 32;

    /// Hashes `sources` together, so that one good source is enough. Pass only the output of real
    /// generators, never a clock: the result is `None` unless there are [`Self::SEED_BYTES`] in
    /// all, and a source that repeats one byte, as a dead generator does, counts for nothing.
    pub fn new(sources: &[&[u8]]) -> Option<Self> {
        let (mut hash, mut bytes) = (Sha256::new(), 0);
        for source in sources {
            hash.update((source.len() as u64).to_le_bytes());
            hash.update(source);
            if source.windows(2).any(|pair| pair[0] != pair[1]) {
                bytes += source.len();
            }
        }
        (bytes >= Self::SEED_BYTES).then(|| Self(ChaCha20Rng::from_seed(hash.finalize().into())))
    }

    /// Fills `out` with random bytes.
    pub fn fill(&mut self, out: &mut [u8]) {
        self.0.fill_bytes(out);
    }

    /// An array of random bytes.
    pub fn bytes<const N: usize>(&mut self) -> [u8; N] {
        let mut bytes = [0; N];
        self.fill(&mut bytes);
        bytes
    }

    /// An independent generator, for another core.
    pub fn fork(&mut self) -> Self {
        Self(ChaCha20Rng::from_seed(self.bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HALF: &[u8] = b"sixteen bytes...";

    #[test]
    fn too_little_entropy_is_refused() {
        assert!(Random::new(&[]).is_none());
        assert!(Random::new(&[HALF, &HALF[1..]]).is_none());
        assert!(Random::new(&[HALF, &[0; 64], &[0xff; 64]]).is_none());
        assert!(Random::new(&[HALF, HALF]).is_some());
    }

    #[test]
    fn every_source_and_fork_gives_a_new_stream() {
        let mut parent = Random::new(&[HALF, HALF]).unwrap();
        let mut other = Random::new(&[HALF, HALF, b"1"]).unwrap();
        let mut outputs: [[u8; 32]; 5] = [
            parent.bytes(),
            other.bytes(),
            parent.fork().bytes(),
            parent.fork().bytes(),
            parent.bytes(),
        ];
        outputs.sort_unstable();
        assert!(outputs.is_sorted_by(|a, b| a < b));
    }
}
