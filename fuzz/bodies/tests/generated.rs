//! Every body on random input, so that none rots between runs of the fuzzer.

use std::fs;
use std::panic::catch_unwind;
use std::path::Path;

use lostwax_fuzz_bodies::TARGETS;

const INPUTS: u64 = 100;

#[test]
fn no_body_panics_on_random_input() {
    for target in TARGETS {
        for seed in 0..INPUTS {
            let mut input = vec![0; 10 * seed as usize];
            fastrand::Rng::with_seed(seed).fill(&mut input);
            let survived = catch_unwind(|| (target.run)(&input)).is_ok();
            assert!(survived, "{} with the seed {seed}", target.name);
        }
    }
}

#[test]
fn every_body_has_a_program_and_every_program_a_body() {
    let fuzz = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let read = |path: &str| fs::read_to_string(fuzz.join(path)).expect(path);
    let manifest = read("Cargo.toml");
    for name in TARGETS.iter().map(|target| target.name) {
        let path = format!("fuzz_targets/{name}.rs");
        assert!(
            manifest.contains(&format!("name = \"{name}\"\npath = \"{path}\"")),
            "{name}"
        );
        assert!(
            read(&path).contains(&format!("lostwax_fuzz_bodies::{name}(input)")),
            "{name}"
        );
    }
    assert_eq!(manifest.matches("[[bin]]").count(), TARGETS.len());
}
