//! Keeps the harnesses working without a fuzzer: each runs its seeds, and blind mutations of them.

use gimbal_fuzz::Harness;
use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use std::panic::catch_unwind;

const MUTANTS: u64 = 100;

fn inputs(harness: &Harness) -> Vec<Vec<u8>> {
    let (seeds, words) = ((harness.seeds)(), harness.words().collect::<Vec<_>>());
    let mutant = |number| {
        let mut rng = SmallRng::seed_from_u64(number);
        let mut input = seeds.choose(&mut rng).unwrap().clone();
        for _ in 0..rng.random_range(1..4) {
            let at = rng.random_range(0..input.len());
            match rng.random_range(0..4) {
                0 => drop(input.splice(at..at, words.choose(&mut rng).unwrap().to_vec())),
                1 => input.extend(seeds.choose(&mut rng).unwrap()),
                _ => input[at] = rng.random(),
            }
        }
        input
    };
    seeds.iter().cloned().chain((0..MUTANTS).map(mutant)).collect()
}

#[test]
fn every_harness_takes_its_seeds_and_their_mutants() {
    let first_failure = |harness: &Harness| {
        let fails = |input: &Vec<u8>| catch_unwind(|| (harness.run)(input)).is_err();
        Some((harness.name, inputs(harness).iter().position(fails)?))
    };
    let failures: Vec<_> = gimbal_fuzz::ALL.iter().filter_map(first_failure).collect();
    assert_eq!(failures, [], "harnesses, each with the number of its input");
}

#[test]
fn every_harness_has_its_target() {
    let manifest = include_str!("../../../fuzz/Cargo.toml");
    for harness in gimbal_fuzz::ALL {
        let file = format!("targets/{}.rs", harness.name);
        let path = format!("{}/../../fuzz/{file}", env!("CARGO_MANIFEST_DIR"));
        let call = format!("gimbal_fuzz::{}::run(input)", harness.name);
        assert!(manifest.contains(&file) && std::fs::read_to_string(path).unwrap().contains(&call));
    }
}
