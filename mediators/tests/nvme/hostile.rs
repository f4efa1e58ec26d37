//! A guest that writes anything anywhere, while an engine goes on using the disk.

use proptest::collection::vec;
use proptest::prelude::*;

proptest! {
    #[test]
    fn no_register_or_ring_does_harm_that_outlasts_a_reset(script in vec(any::<u8>(), 0..2500)) {
        lostwax_sim::nvme::hostile::run(&script);
    }
}
