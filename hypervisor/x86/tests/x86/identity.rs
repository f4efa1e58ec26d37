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
