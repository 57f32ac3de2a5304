//! The assembly routines against plain loops, at every small length and alignment.

use crate::arch::crc::HardwareCrc;
use core::cmp::Ordering;
use core::hint::black_box;
use core::ops::Range;
use gimbal_wire::Crc32c;

/// Past two turns of the longest loop, with every remainder.
const LONGEST: usize = 850;
/// Untouched bytes on each side of a destination, to catch a store that strays.
const MARGIN: usize = 80;
const SIZE: usize = 2048;

#[repr(align(64))]
struct Buffer([u8; SIZE]);

pub fn check() {
    let source = Buffer(core::array::from_fn(pattern));
    let mut scratch = Buffer([0; SIZE]);
    for len in (0..=LONGEST).map(black_box) {
        for to in 0..16 {
            let to = MARGIN + to..MARGIN + to + len;
            // Past the short cases, only the destination's alignment chooses a path.
            for from in (0..16).filter(|&from| len <= 160 || from == len % 16) {
                let from = &source.0[from..][..len];
                scratch.expect(
                    "memcpy",
                    &to,
                    |at| from[at],
                    |it| it[to.clone()].copy_from_slice(from),
                );
            }
            scratch.expect("memset", &to, |_| 0xa5, |it| it[to.clone()].fill(black_box(0xa5)));
        }
        for distance in [0, 1, 15, 16, 17, 63, 64, 65, 255, 257, len.saturating_sub(1), len] {
            let (low, high) = (MARGIN + len % 17, MARGIN + len % 17 + distance);
            for (from, to) in [(low, high), (high, low)] {
                let work = |it: &mut [u8]| it.copy_within(from..from + len, to);
                scratch.expect("memmove", &(to..to + len), |at| !pattern(from + at), work);
            }
        }
    }
    crc(&source, &mut scratch);
    compare(&source, &mut scratch);
}

/// It does not repeat at any distance that a wrong offset is likely to have.
const fn pattern(at: usize) -> u8 {
    ((at as u32).wrapping_mul(0x9e37_79b1) >> 24) as u8
}

impl Buffer {
    /// Checks that `work` puts `expected` in `to`, and changes nothing near it.
    fn expect(
        &mut self,
        name: &str,
        to: &Range<usize>,
        expected: impl Fn(usize) -> u8,
        work: impl FnOnce(&mut [u8]),
    ) {
        self.0 = const {
            let (mut bytes, mut at) = ([0; SIZE], 0);
            while at < SIZE {
                bytes[at] = !pattern(at);
                at += 1;
            }
            bytes
        };
        work(black_box(&mut self.0));
        let bytes = black_box(&self.0);
        for (at, &byte) in (to.start - MARGIN..to.end + MARGIN).zip(&bytes[to.start - MARGIN..]) {
            let wanted = if to.contains(&at) { expected(at - to.start) } else { !pattern(at) };
            assert!(byte == wanted, "{name} to {to:?} is wrong at {at}");
        }
    }
}

fn crc(source: &Buffer, scratch: &mut Buffer) {
    const POLYNOMIAL: u32 = 0x82f6_3b78;
    for from in 0..16 {
        let mut expected = HardwareCrc::START;
        for len in 0..=LONGEST {
            let bytes = &source.0[from..][..len];
            assert_eq!(HardwareCrc::update(HardwareCrc::START, bytes), expected);
            let to = MARGIN + len % 17..MARGIN + len % 17 + len;
            let work = |it: &mut [u8]| {
                assert_eq!(
                    HardwareCrc::copy(HardwareCrc::START, &mut it[to.clone()], bytes),
                    expected
                );
            };
            scratch.expect("the CRC's copy", &to, |at| bytes[at], work);
            expected = (0..8).fold(expected ^ u32::from(source.0[from + len]), |state, _| {
                (state >> 1) ^ ((state & 1) * POLYNOMIAL)
            });
        }
    }
}

fn compare(source: &Buffer, scratch: &mut Buffer) {
    for (len, offset) in (0..50).flat_map(|len| (0..8).map(move |offset| (len, offset))) {
        let (left, right) = (&source.0[..len], &mut scratch.0[offset..][..len]);
        right.copy_from_slice(left);
        assert_eq!(left.cmp(black_box(right)), Ordering::Equal);
        // From the end, so that later bytes differ too and must not count.
        for at in (0..len).rev() {
            right[at] = !left[at];
            assert_eq!(left.cmp(black_box(right)), left[at].cmp(&right[at]));
            assert!(left != black_box(&*right));
        }
    }
}
