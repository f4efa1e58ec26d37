//! A guest that writes anything anywhere, while an engine goes on using the disk.

use proptest::collection::vec;
use proptest::prelude::*;

proptest! {
    #[test]
    fn nothing_that_a_guest_does_outlasts_a_reset(script in vec(any::<u8>(), 0..1500)) {
        lostwax_sim::ide::hostile::run(&script);
    }
}
