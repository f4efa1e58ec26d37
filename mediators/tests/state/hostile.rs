//! States that cannot be trusted, and the guests that make them.

use lostwax_sim::board::{MODELS, hostile};
use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

#[test]
fn every_part_is_listed_and_none_is_taken_if_it_is_cut_short_padded_or_newer() {
    for model in MODELS {
        let source = machine(model);
        let mut devices = source.devices();
        let parts = save(&mut devices, &source).unwrap();
        let listed = parts.iter().map(|part| (part.name.clone(), part.version));
        assert_eq!(devices.parts(), listed.collect::<Vec<_>>());
        for (n, part) in parts.iter().enumerate() {
            let check = |change: fn(&mut Part)| {
                let mut parts = parts.clone();
                change(&mut parts[n]);
                devices.check(&parts)
            };
            let damaged = Err(StateError::Damaged(part.name.clone()));
            assert_eq!(check(|part| _ = part.bytes.pop()), damaged);
            assert_eq!(check(|part| part.bytes.push(0)), damaged);
            let too_new = Err(StateError::TooNew(part.name.clone()));
            assert_eq!(check(|part| part.version += 1), too_new);
        }
    }
}

proptest! {
    #[test]
    fn no_guest_and_no_damage_makes_a_module_panic(script in vec(any::<u8>(), 0..400)) {
        hostile::run(&script);
    }
}
