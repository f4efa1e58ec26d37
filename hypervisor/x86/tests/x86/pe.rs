use lostwax_x86::pe::relocate;

fn image(entries: &[u16]) -> Vec<u8> {
    let mut image = vec![0; 0x3000];
    let mut put = |at: usize, bytes: &[u8]| image[at..][..bytes.len()].copy_from_slice(bytes);
    let block_bytes = 8 + 2 * entries.len() as u32;
    put(0x3C, &0x80_u32.to_le_bytes());
    put(
        0x80 + 176,
        [0x2000, block_bytes].map(u32::to_le_bytes).as_flattened(),
    );
    put(
        0x2000,
        [0x1000, block_bytes].map(u32::to_le_bytes).as_flattened(),
    );
    for (n, entry) in entries.iter().enumerate() {
        put(0x2008 + 2 * n, &entry.to_le_bytes());
    }
    put(0x1010, &0x4000_1234_u64.to_le_bytes());
    image
}

#[test]
fn addresses_move_and_nothing_else_does() {
    let mut moved = image(&[0xA010, 0]);
    let mut expected = moved.clone();
    expected[0x1010..][..8].copy_from_slice(&0x3000_1234_u64.to_le_bytes());
    assert_eq!(
        relocate(&mut moved, 0x1000_0000_u64.wrapping_neg()),
        Some(())
    );
    assert!(moved == expected);
}

#[test]
fn an_unknown_entry_or_a_cut_off_table_is_refused() {
    assert_eq!(relocate(&mut image(&[0x3010, 0]), 1), None);
    assert_eq!(relocate(&mut image(&[0xA010, 0])[..0x2009], 1), None);
}
