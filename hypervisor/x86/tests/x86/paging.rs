use lostwax_hal::{GuestMemory, GuestPhys};
use lostwax_x86::paging::{allow_executing, translate};
use proptest::prelude::*;
use x86_64::registers::control::{Cr0Flags, Cr4Flags};

use crate::machine::*;

const KERNEL: u64 = 0xFFFF_FFFF_8123_4567;

#[test]
fn long_mode_pages_of_every_size_translate_with_four_and_five_levels() {
    // Bit 12 of a large page's entry picks a memory type, and is no part of its address.
    let leaves = [
        (1, 0x7000, 0x7567),
        (2, 0x60_1000 | HUGE, 0x63_4567),
        (3, 0x1_4000_0000 | HUGE, 0x1_4123_4567),
    ];
    for levels in [4, 5] {
        for (level, entry, expected) in leaves {
            let mut memory = Memory::new();
            memory.map(levels, level, KERNEL, entry | PRESENT | 1 << 63);
            let state = long_mode(levels);
            assert_eq!(
                translate(&state, &memory, KERNEL),
                Some(GuestPhys(expected))
            );
            assert_eq!(translate(&state, &memory, KERNEL ^ 1 << 30), None);
        }
    }
}

#[test]
fn the_32_bit_modes_translate() {
    let mut state = real_mode();
    let mut memory = Memory::new();
    assert_eq!(translate(&state, &memory, 0x1234), Some(GuestPhys(0x1234)));

    state.cr0 |= Cr0Flags::PAGING;
    state.cr3 = ROOT;
    state.cr4 = Cr4Flags::PHYSICAL_ADDRESS_EXTENSION;
    memory.map(3, 1, 0xC010_0123, 0x9000 | PRESENT);
    assert_eq!(
        translate(&state, &memory, 0xC010_0123),
        Some(GuestPhys(0x9123))
    );

    let memory = Memory::new();
    state.cr4 = Cr4Flags::PAGE_SIZE_EXTENSION;
    memory.put(ROOT + 4 * 0x300, &0x0000_2001_u32.to_le_bytes());
    memory.put(0x2000 + 4 * 0x100, &0x0000_9001_u32.to_le_bytes());
    memory.put(ROOT + 4 * 0x301, &0x0080_0081_u32.to_le_bytes());
    assert_eq!(
        translate(&state, &memory, 0xC010_0123),
        Some(GuestPhys(0x9123))
    );
    assert_eq!(
        translate(&state, &memory, 0xC041_2345),
        Some(GuestPhys(0x81_2345))
    );
}

proptest! {
    #[test]
    fn whatever_the_tables_hold_a_walk_ends_and_keeps_the_offset(
        entry in prop_oneof![any::<u64>(), (0..0x1000_u64).prop_map(|flags| ROOT | flags)],
        linear: u64,
        levels in 4..=5_u32,
    ) {
        let memory = Memory::new();
        memory.put(ROOT, &entry.to_le_bytes().repeat(512));
        if let Some(GuestPhys(address)) = translate(&long_mode(levels), &memory, linear) {
            prop_assert_eq!(address % 4096, linear % 4096);
        }
    }
}

#[test]
fn a_page_is_made_executable_at_every_level_and_its_neighbour_is_not() {
    const NO_EXECUTE: u64 = 1 << 63;
    let mut memory = Memory::new();
    for page in [0x20_0000, 0x20_1000] {
        memory.map(4, 1, page, page | PRESENT | NO_EXECUTE);
    }
    memory.put(ROOT + 7, &[0x80]);
    allow_executing(&memory, ROOT, 0x20_0000).unwrap();
    let entry = |at| memory.load::<u64>(GuestPhys(at)).unwrap();
    let leaves = ROOT + 3 * 4096;
    let protected = [ROOT, leaves, leaves + 8].map(|at| entry(at) & NO_EXECUTE != 0);
    assert_eq!(protected, [false, false, true]);
}
