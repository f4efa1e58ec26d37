use std::collections::HashMap;

use lostwax_x86::identity::{IdentityMap, NESTED_READABLE};
use lostwax_x86::memory_types::{MemoryType, MemoryTypes};
use lostwax_x86::paging::span;
use proptest::prelude::*;

const BITS: u32 = 40;
const GIB: u64 = 1 << 30;
const UC: u64 = 0;
const WC: u64 = 1;
const WT: u64 = 4;
const WP: u64 = 5;
const WB: u64 = 6;

/// The base, the size and the type of each variable range. Of the first MiB, the video memory is
/// uncached and the ROMs are write-protected.
fn types(defaults: u64, ranges: &[(u64, u64, u64)]) -> MemoryTypes {
    let all = |kind: u64| kind * 0x0101_0101_0101_0101;
    let mut msrs = HashMap::from([
        (0xFE, 0x100 | ranges.len() as u64),
        (0x2FF, defaults),
        (0x250, all(WB)),
        (0x258, all(WB)),
        (0x259, all(UC)),
    ]);
    msrs.extend((0x268..0x270).map(|msr| (msr, all(WP))));
    for (msr, &(base, size, kind)) in (0x200..).step_by(2).zip(ranges) {
        msrs.extend([(msr, base | kind), (msr + 1, ((1 << 46) - size) | 1 << 11)]);
    }
    MemoryTypes::read(|msr| msrs[&msr], BITS)
}

fn server() -> MemoryTypes {
    let ranges = [
        (0, 64 * GIB, WB),
        (2 * GIB, 2 * GIB, UC),
        (2 * GIB - 0x8000, 0x8000, UC),
        (8 * GIB, 4 << 20, WT),
        (128 * GIB, 16 << 20, WC),
        (1 << 44, GIB, WB),
    ];
    types(0xC00, &ranges)
}

/// The type of the leaf for an address, and its level.
fn mapped(map: &IdentityMap, address: u64) -> (u64, u32) {
    let (entry, level) = map.leaf(address).unwrap();
    assert_eq!(
        (entry.target(level, address), entry.0 & 0b111),
        (address, 0b111)
    );
    (entry.0 >> 3 & 0b1111, level)
}

#[test]
fn extended_tables_have_each_type_in_the_largest_page_that_has_no_other() {
    let map = IdentityMap::extended(BITS, server());
    for (address, expected) in [
        (0x9_F000, (WB, 1)),
        (0xA_0000, (UC, 1)),
        (0xF_F000, (WP, 1)),
        (0x10_0000, (WB, 1)),
        (GIB, (WB, 2)),
        (2 * GIB - 0x9000, (WB, 1)),
        (2 * GIB - 0x8000, (UC, 1)),
        (0xFEE0_0000, (UC, 2)),
        (5 * GIB, (WB, 3)),
        (8 * GIB, (WT, 2)),
        (8 * GIB + (4 << 20), (WB, 2)),
        (64 * GIB, (UC, 3)),
        (128 * GIB, (WC, 2)),
    ] {
        assert_eq!(mapped(&map, address), expected, "{address:#x}");
    }
}

#[test]
fn with_the_registers_off_nothing_is_cached() {
    let types = types(0x400 | WB, &[(0, GIB, WB)]);
    assert_eq!(types.of(0, GIB), Some(MemoryType::UNCACHED));
}

#[test]
fn a_range_in_several_pieces_is_noticed() {
    assert_eq!(server().ranges(), Some(5));
    let too_short = (1 << 46) - (1 << 36) + GIB;
    for size in [GIB + 4096, too_short] {
        assert_eq!(types(0xC00, &[(0, size, WB)]).ranges(), None);
    }
}

#[test]
fn tracking_uses_intels_dirty_bit_and_keeps_the_types() {
    let mut map = IdentityMap::extended(BITS, server());
    let tables = map.tables();
    map.refine(GIB..2 * GIB, 1, usize::MAX);
    map.soil(GIB + 0x3000);
    assert_eq!(map.leaf(GIB + 0x3000).unwrap().0.0 & 0xFFF, 0x337);
    let mut found = Vec::new();
    map.harvest(0..4 * GIB, &mut |start, bytes| found.push((start, bytes)));
    assert_eq!(found, [(GIB + 0x3000, 4096)]);
    map.coarsen(0..4 * GIB);
    assert_eq!(map.tables(), tables);
    assert_eq!(mapped(&map, GIB), (WB, 2));
    assert_eq!(mapped(&map, 2 * GIB - 0x8000), (UC, 1));
}

#[test]
fn a_page_that_stands_for_a_device_has_the_type_of_its_backing() {
    let mut map = IdentityMap::extended(BITS, server());
    map.grant(3 * GIB, GIB, NESTED_READABLE);
    assert_eq!(map.leaf(3 * GIB).unwrap().0.0, GIB | 0x235);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn any_ranges_are_mapped_page_for_page_within_the_heap_that_was_reckoned(
        ranges in prop::collection::vec((0..1_u64 << BITS, 12..38_u32, 0..4_usize), 0..10),
    ) {
        let range = |&(at, bits, kind): &(u64, u32, usize)| (at >> bits << bits, 1 << bits, [UC, WC, WT, WB][kind]);
        let ranges: Vec<_> = ranges.iter().map(range).collect();
        let (model, map) = (types(0xC06, &ranges), IdentityMap::extended(BITS, types(0xC06, &ranges)));
        prop_assert!(2 * 4096 * map.tables() <= IdentityMap::bytes(BITS, ranges.len() + 1));
        for &(base, size, _) in &ranges {
            let edges = [base.wrapping_sub(4096), base, base + size - 4096, base + size];
            for page in edges.into_iter().filter(|page| page >> BITS == 0) {
                prop_assert_eq!(Some(MemoryType(mapped(&map, page).0 as u8)), model.of(page, span(1)));
            }
        }
    }
}
