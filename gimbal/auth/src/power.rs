//! Diffie-Hellman in small steps.
//!
//! An exponentiation is hundreds of multiplications, and the core that does it also serves IO. So
//! this is the usual fixed-window method, cut between multiplications. Their order, and the memory
//! that they touch, do not depend on the exponent.

use alloc::vec::Vec;
use core::mem;

use crypto_bigint::modular::{BoxedMontyForm, BoxedMontyParams};
use crypto_bigint::{BoxedUint, Choice, CtAssign};
use zeroize::Zeroizing;

use crate::group::Field;
use crate::hash::Bytes;
use crate::{Random, Reason};

const GENERATOR: u8 = 2;
/// Half a byte of the exponent at a time.
const WINDOW_BITS: usize = 4;
/// A window's squarings, and its multiplication.
const WINDOW_OPERATIONS: usize = WINDOW_BITS + 1;
/// A step does the work of one multiplication of this size, or else one larger multiplication.
const STEP_BYTES: usize = 512;

/// A number to the power of one side's private exponent.
pub(crate) struct Power {
    field: &'static Field,
    /// Big-endian.
    exponent: Bytes,
    stage: Stage,
}

enum Stage {
    /// The base, before Montgomery set-up.
    Start(BoxedUint),
    /// The base, before its change of form.
    Convert(BoxedUint, BoxedMontyParams),
    /// The first powers of the base, from the zeroth.
    Tabulate(Vec<BoxedMontyForm>),
    Multiply {
        table: Vec<BoxedMontyForm>,
        product: Zeroizing<BoxedMontyForm>,
        done: usize,
    },
    Done(Bytes),
}

impl Power {
    /// Draws a private exponent, and starts on its public value.
    pub fn public(field: &'static Field, random: &mut Random) -> Self {
        let mut exponent = Zeroizing::new(alloc::vec![0; field.exponent_bytes]);
        random.fill(&mut exponent);
        let mut base = BoxedUint::zero_with_precision(field.bytes() as u32 * 8);
        base.as_mut_words()[0] = GENERATOR.into();
        Self { field, exponent, stage: Stage::Start(base) }
    }

    /// Given the finished public value, starts on the secret shared with `peer`.
    pub fn shared(self, peer: &[u8]) -> Result<Self, Reason> {
        let prime = self.field.prime();
        let base = BoxedUint::from_be_slice(peer, prime.bits_precision());
        let base = base.map_err(|_| Reason::Payload)?;
        // With a safe prime, 1 and p - 1 make up the only small subgroup (RFC 7919, 5.1).
        let one = BoxedUint::one();
        let in_range = base > one && base < prime.wrapping_sub(&one);
        if !in_range || self.result() == Some(peer) {
            return Err(Reason::Payload);
        }
        Ok(Self { stage: Stage::Start(base), ..self })
    }

    /// Once finished: big-endian, and padded to the size of the prime.
    pub fn result(&self) -> Option<&[u8]> {
        match &self.stage {
            Stage::Done(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// Does all that is left, for a caller with nothing else to do.
    pub fn finish(&mut self) -> &[u8] {
        while self.result().is_none() {
            self.step();
        }
        self.result().unwrap_or_default()
    }

    /// Does four operations in the smallest group, and one in the others.
    pub fn step(&mut self) {
        for _ in 0..(STEP_BYTES / self.field.bytes()).pow(2).max(1) {
            let stage = mem::replace(&mut self.stage, Stage::Done(Bytes::default()));
            self.stage = self.advance(stage);
        }
    }

    /// Does about one multiplication.
    fn advance(&self, stage: Stage) -> Stage {
        match stage {
            Stage::Start(base) => {
                Stage::Convert(base, BoxedMontyParams::new_vartime(self.field.prime()))
            }
            Stage::Convert(base, params) => {
                let mut table = Vec::with_capacity(1 << WINDOW_BITS);
                table.extend([BoxedMontyForm::one(&params), BoxedMontyForm::new(base, &params)]);
                Stage::Tabulate(table)
            }
            Stage::Tabulate(mut table) if table.len() < 1 << WINDOW_BITS => {
                table.push(table[table.len() - 1].mul(&table[1]));
                Stage::Tabulate(table)
            }
            Stage::Tabulate(table) => {
                Stage::Multiply { product: self.select(&table, 0), table, done: WINDOW_OPERATIONS }
            }
            Stage::Multiply { table, product, done } => {
                let window = done / WINDOW_OPERATIONS;
                if window * WINDOW_BITS == self.exponent.len() * 8 {
                    let number = Zeroizing::new(product.retrieve());
                    return Stage::Done(Zeroizing::new(number.to_be_bytes().into_vec()));
                }
                let product = Zeroizing::new(match done % WINDOW_OPERATIONS {
                    WINDOW_BITS => product.mul(&self.select(&table, window)),
                    _ => product.square(),
                });
                Stage::Multiply { table, product, done: done + 1 }
            }
            done @ Stage::Done(_) => done,
        }
    }

    /// The entry that a window of the exponent names, found by reading them all.
    fn select(&self, table: &[BoxedMontyForm], window: usize) -> Zeroizing<BoxedMontyForm> {
        let digit = (self.exponent[window / 2] >> (WINDOW_BITS * (1 - window % 2))) & 0xf;
        let mut chosen = Zeroizing::new(table[0].clone());
        for (index, entry) in (0..).zip(table) {
            let wanted = Choice::from_u8_eq(index, digit);
            chosen.as_montgomery_mut().ct_assign(entry.as_montgomery(), wanted);
        }
        chosen
    }
}

#[cfg(test)]
mod tests {
    use crypto_bigint::Resize;

    use super::*;
    use crate::Group;

    fn random() -> Random {
        Random::new(&[b"thirty-two bytes, fixed for tests"]).unwrap()
    }

    #[test]
    fn steps_add_up_to_the_librarys_own_exponentiation() {
        for field in Group::ALL.into_iter().filter_map(Group::field) {
            let mut power = Power::public(field, &mut random());
            let params = BoxedMontyParams::new_vartime(field.prime());
            let two = BoxedUint::from(GENERATOR).resize(params.bits_precision());
            let exponent = BoxedUint::from_be_slice_vartime(&power.exponent);
            let expected = BoxedMontyForm::new(two, &params).pow(&exponent).retrieve();
            assert_eq!(power.finish(), &*expected.to_be_bytes());
        }
    }

    #[test]
    fn weak_and_reflected_public_values_are_refused() {
        let field = Group::Ffdhe2048.field().unwrap();
        let below_prime = |n: u8| field.prime().wrapping_sub(BoxedUint::from(n)).to_be_bytes();
        let accepts = |peer: &[u8]| {
            let mut power = Power::public(field, &mut random());
            power.finish();
            power.shared(peer).is_ok()
        };
        let mut own = Power::public(field, &mut random());
        let (prime, last) = (below_prime(0), below_prime(1));
        for bad in [&[][..], &[0; 256], &[1], &last, &prime, &[0xff; 256], &[2; 257], own.finish()]
        {
            assert!(!accepts(bad), "{bad:02x?}");
        }
        assert!(accepts(&[2]) && accepts(&below_prime(2)));
    }
}
