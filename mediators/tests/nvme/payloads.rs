//! The gate's way to a command's data.

use lostwax_hal::NotGuestMemory;
use lostwax_sim::nvme::queue::Buffer;
use lostwax_sim::ram::RAM_BYTES;
use proptest::prelude::*;

use super::*;

const LIST: u64 = 8 * PAGE;

/// Serves a command with this data, in two pieces.
fn serve(bench: &mut Bench, entry: Entry, data: &[u8], cut: usize) -> Outcome {
    let data = data.to_vec();
    bench.gate.on(0, move |payload| {
        let (head, tail) = data.split_at(cut);
        match payload.write(0, head).and(payload.write(cut as u64, tail)) {
            Ok(()) => Verdict::Served,
            Err(NotGuestMemory) => Verdict::Fail,
        }
    });
    bench.submit(1, [entry]);
    bench.answer(1, entry.id())
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(96))]

    /// The list starts near a page's end, so that it often goes on in another.
    #[test]
    fn data_follows_the_pages_of_any_buffer(
        count in 1..100u32,
        offset in prop_oneof![Just(0), (0..PAGE / 4).prop_map(|words| 4 * words)],
        room in 1..16u64,
        cut in any::<prop::sample::Index>(),
    ) {
        let mut bench = booted();
        let (ram, length) = (bench.controller.ram.clone(), 512 * count as usize);
        let pages = (1..=(offset + length as u64).div_ceil(PAGE)).map(|n| RAM_BYTES - n * PAGE);
        let buffer = Buffer { pages: pages.collect(), offset, length };
        let attach = |opcode| buffer.attach(&ram, Entry::io(opcode, ROOT, 0, count), LIST - 8 * room);
        let (data, cut) = (pattern(1, length), cut.index(length));
        prop_assert_eq!(serve(&mut bench, attach(READ), &data, cut), Ok(0));
        prop_assert!(buffer.get(&ram) == data);

        let tail = data[cut..].to_vec();
        bench.gate.on(0, move |payload| {
            let mut read = vec![0; tail.len()];
            assert!(payload.read(cut as u64, &mut read).is_ok() && read == tail);
            Verdict::Pass
        });
        bench.submit(1, [attach(WRITE)]);
        prop_assert!(bench.root.peek(sectors(0, count.into())) == data);
    }
}

#[test]
fn a_buffer_that_is_malformed_or_not_the_guests_is_an_error() {
    let mut bench = booted();
    bench.controller.ram.put(LIST, &(DATA + 4).to_le_bytes());
    let read = |pages: u32| Entry::io(READ, ROOT, 0, 8 * pages);
    for (entry, pages) in [
        (read(1).with_prps(RAM_BYTES, 0), 1),
        (read(2).with_prps(DATA, DATA + PAGE + 4), 2),
        (read(3).with_prps(DATA, LIST), 3),
        (read(3).with_prps(DATA, LIST + 12), 3),
        (read(3).with_prps(DATA, u64::MAX - 7), 3),
        (read(1).with_prps(DATA, 0).set(0, PSDT_SGL), 1),
        (read(1).with_prps(DATA, DATA + PAGE), 2),
    ] {
        let data = pattern(1, pages * PAGE as usize);
        assert!(serve(&mut bench, entry, &data, 0).is_err(), "{entry:x?}");
    }
}

#[test]
fn a_served_compare_or_verify_leaves_the_guests_memory_alone() {
    let mut bench = booted();
    let (held, other) = (pattern(1, 1024), pattern(2, 1024));
    bench.controller.ram.put(DATA, &held);
    let almost = [&held[..1023], &[!held[1023]]].concat();
    for (opcode, on_disk, agrees) in [
        (COMPARE, &held, true),
        (COMPARE, &almost, false),
        (VERIFY, &other, true),
    ] {
        let entry = Entry::io(opcode, ROOT, 0, 2).with_prps(DATA, 0);
        assert_eq!(serve(&mut bench, entry, on_disk, 100).is_ok(), agrees);
        assert_eq!(bench.controller.ram.get(DATA, 1024), held);
    }
}
