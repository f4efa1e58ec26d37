use lostwax_x86::identity::IdentityMap;
use lostwax_x86::paging::Entry;
use x86_64::structures::paging::PageTableFlags as Flags;

const FLAGS: Flags = Flags::PRESENT.union(Flags::WRITABLE);

fn lookup(map: &IdentityMap, address: u64) -> (u64, u32, Flags) {
    let (entry, level) = map.leaf(address).unwrap();
    (
        entry.target(level, address),
        level,
        entry.flags() - Flags::HUGE_PAGE,
    )
}

#[test]
fn every_address_maps_to_itself_in_smaller_pages_where_memory_types_mix() {
    let map = IdentityMap::new(40, FLAGS);
    for (address, level) in [
        (0xA_0123, 1),
        (0xFEE0_0300, 2),
        (5 << 30, 3),
        ((1 << 40) - 1, 3),
    ] {
        assert_eq!(lookup(&map, address), (address, level, FLAGS));
    }
    assert_eq!(map.leaf(1 << 40), None);
}

#[test]
fn an_exception_changes_one_page_and_not_its_neighbours() {
    let mut map = IdentityMap::new(40, FLAGS);
    let page = 0x80_1234_5000;
    map.set(page, Entry::new(0x7000, Flags::PRESENT));
    assert_eq!(lookup(&map, page + 8), (0x7008, 1, Flags::PRESENT));
    for (address, level) in [(page - 1, 1), (page + 4096, 1), (page + (2 << 20), 2)] {
        assert_eq!(lookup(&map, address), (address, level, FLAGS));
    }
}

fn harvest(map: &mut IdentityMap, range: std::ops::Range<u64>) -> Vec<(u64, u64)> {
    let mut found = Vec::new();
    map.harvest(range, &mut |start, bytes| found.push((start, bytes)));
    found.sort();
    found
}

#[test]
fn a_written_page_is_harvested_once_at_the_size_that_maps_it() {
    let (mut map, high) = (IdentityMap::new(40, FLAGS), 5 << 30);
    map.refine(0..8 << 20, 1, usize::MAX);
    map.refine(high..high + (1 << 30), 2, usize::MAX);
    for address in [0x40_1234, 0x7F_F000, 0x80_0000, high + 0x20_0001] {
        map.soil(address);
    }
    assert_eq!(harvest(&mut map, 0x1000..0x7F_F000), [(0x40_1000, 4096)]);
    let rest = [
        (0x7F_F000, 4096),
        (0x80_0000, 2 << 20),
        (high + (2 << 20), 2 << 20),
    ];
    assert_eq!(harvest(&mut map, 0..1 << 40), rest);
    assert_eq!(harvest(&mut map, 0..1 << 40), []);
}

#[test]
fn refining_keeps_to_its_budget_and_coarsening_keeps_the_exceptions() {
    let mut map = IdentityMap::new(40, FLAGS);
    let before = map.tables();
    map.refine(0..1 << 30, 1, before + 10);
    assert_eq!(map.tables(), before + 10);
    map.soil(0x20_0000);
    map.set(0x40_3000, Entry::new(0x40_3000, Flags::PRESENT));
    map.coarsen(0..1 << 30);
    assert_eq!(map.tables(), before + 1);
    assert_eq!(lookup(&map, 0x20_0000), (0x20_0000, 2, FLAGS));
    assert_eq!(lookup(&map, 0x40_3000), (0x40_3000, 1, Flags::PRESENT));
    assert_eq!(lookup(&map, 0xA_0000).1, 1);
}
