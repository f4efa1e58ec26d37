use lostwax_wire::{CHUNK_BYTES, ChunkIndex, ChunkRange, Plan, Slot, map_partition_bytes};

fn range(first: u64, count: u64) -> ChunkRange {
    let first = ChunkIndex(first);
    ChunkRange { first, count }
}

#[test]
fn slots_number_the_content_and_skip_the_gaps() {
    let plan = Plan {
        content: vec![range(0, 3), range(10, 2), range(30, 1)],
        tables: Vec::new(),
        map: range(12, 16),
    };
    let chunks = [0, 1, 2, 10, 11, 30].map(ChunkIndex);
    assert_eq!(plan.slots(), 6);
    for chunk in (0..32).map(ChunkIndex) {
        let rank = chunks.iter().position(|&content| content == chunk);
        assert_eq!(plan.slot_of(chunk), rank.map(|rank| Slot(rank as u64)));
    }
    for slot in 0..8 {
        assert_eq!(
            plan.chunk_of(Slot(slot)),
            chunks.get(slot as usize).copied()
        );
    }
}

#[test]
fn the_map_partition_is_small_and_of_whole_mebibytes() {
    const MIB: u64 = 1 << 20;
    assert_eq!(map_partition_bytes(CHUNK_BYTES as u64), MIB);
    assert_eq!(map_partition_bytes(64 << 30), MIB);
    assert_eq!(map_partition_bytes((64 << 30) + 1), 2 * MIB);
    assert_eq!(map_partition_bytes(1 << 40), 9 * MIB);
}
