use lostwax_x86::state::{Segment, Table};
use lostwax_x86::vmx::{Allowed, access_rights, attributes};
use proptest::prelude::*;

use crate::machine::{Memory, long_mode, real_mode};

#[test]
fn controls_are_those_wanted_that_exist_and_those_that_must_be() {
    let allowed = Allowed(0b0111 << 32 | 0b0001);
    assert_eq!(allowed.settle(0b1010), 0b0011);
    assert!(allowed.has(0b0110) && !allowed.has(0b1010));
    assert!(allowed.can_clear(0b0110) && !allowed.can_clear(0b0011));
}

#[test]
fn a_segment_is_usable_if_it_is_present_and_then_counts_as_accessed() {
    let rights = |descriptor| access_rights(Segment::from_descriptor(8, descriptor));
    assert_eq!(rights(0x00AF_9A00_0000_FFFF), 0xA09B);
    assert_eq!(rights(0x0000_8200_0000_FFFF), 0x82);
    assert_eq!(rights(0), 0x1_0000);
    assert_eq!(attributes(0xC0F3), 0xCF3);
    // A null stack segment still has the privilege level.
    assert_eq!(attributes(0x1_00E0), 0x60);
}

#[test]
fn a_task_has_the_top_of_its_base_in_the_next_entry_and_a_null_selector_has_nothing() {
    let (memory, gdt) = (
        Memory::new(),
        Table {
            base: 0x5000,
            limit: 0xFF,
        },
    );
    let words = [
        u64::MAX,
        0x1200_8B34_5678_0067,
        0xFFFF_8000,
        0x00CF_9300_0000_FFFF,
        u64::MAX,
    ];
    memory.put(gdt.base, words.map(u64::to_le_bytes).as_flattened());
    assert_eq!(gdt.segment(&memory, 8).base, 0xFFFF_8000_1234_5678);
    assert_eq!(gdt.segment(&memory, 24).base, 0);
    assert!(!gdt.segment(&memory, 3).is_present());
}

proptest! {
    #[test]
    fn a_segment_gives_its_descriptor_back(descriptor: u64) {
        prop_assert_eq!(Segment::from_descriptor(8, descriptor).descriptor(), descriptor);
    }
}

#[test]
fn outside_64_bit_code_the_instruction_pointer_wraps_as_an_entry_requires() {
    for (mut state, after) in [(real_mode(), 0), (long_mode(4), 1 << 32)] {
        state.rip = 0xFFFF_FFFE;
        state.skip(2);
        assert_eq!(state.rip, after);
    }
}
