//! An input as a sequence of steps. A separator divides them, where a length would not survive the
//! fuzzer's insertions and splices, and a step that is too short reads on as zeros.

use zerocopy::{FromBytes, IntoBytes};

/// Stands between two steps.
pub const SEPARATOR: &[u8; 4] = b"\n--\n";

/// Bounds the time that one input takes.
const MAX_STEPS: usize = 96;

/// What is left of one step.
#[derive(Clone, Copy, Default)]
pub struct Step<'a>(pub &'a [u8]);

impl Step<'_> {
    pub fn take<T: FromBytes + IntoBytes>(&mut self) -> T {
        let mut value = T::new_zeroed();
        let (front, rest) = self.0.split_at(size_of::<T>().min(self.0.len()));
        value.as_mut_bytes()[..front.len()].copy_from_slice(front);
        self.0 = rest;
        value
    }

    pub fn byte(&mut self) -> u8 {
        self.take()
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()]
    }
}

/// The first step, which sets the scene, and the others.
pub fn steps(input: &[u8]) -> (Step<'_>, impl Iterator<Item = Step<'_>>) {
    let mut rest = Some(input);
    let mut all = std::iter::from_fn(move || {
        let bytes = rest?;
        let end = bytes.array_windows().position(|window| window == SEPARATOR);
        rest = end.map(|end| &bytes[end + SEPARATOR.len()..]);
        Some(Step(&bytes[..end.unwrap_or(bytes.len())]))
    });
    (all.next().unwrap_or_default(), all.take(MAX_STEPS))
}

/// The input that has these steps.
pub fn join(scene: &[u8], steps: &[Vec<u8>]) -> Vec<u8> {
    [&[scene.to_vec()], steps].concat().join(&SEPARATOR[..])
}

pub fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}
