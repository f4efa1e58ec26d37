//! What the gate is asked about each I/O command, and what becomes of its verdict.

use lostwax_sim::nvme::bench::{DISK_BYTES, OTHER};

use super::*;

const LAST: u64 = DISK_BYTES / 512 - 1;

#[test]
fn each_command_is_described_in_bytes_whatever_the_sector_size() {
    for sector_bytes in [512, 4096] {
        let mut bench = booted_with(Model::default(), sector_bytes);
        let (bytes, lba) = (
            u64::from(sector_bytes),
            DISK_BYTES / u64::from(sector_bytes) - 2,
        );
        let span = Span::new(lba * bytes, 2 * bytes);
        let io = |opcode| Entry::io(opcode, ROOT, lba, 2).with_prps(DATA, DATA + PAGE);
        let write = |durable| Access::Write { span, durable };
        let clear = |durable| Access::Clear { span, durable };
        for (entry, access) in [
            (io(READ), Access::Read(span)),
            (io(COMPARE), Access::Read(span)),
            (io(VERIFY), Access::Read(span)),
            (io(WRITE), write(false)),
            (io(WRITE).set(12, FUA), write(true)),
            (io(WRITE_ZEROES), clear(false)),
            (io(WRITE_ZEROES).set(12, FUA), clear(true)),
            (Entry::new(FLUSH, ROOT, &[]), Access::Flush),
            (Entry::new(FLUSH, ALL_NAMESPACES, &[]), Access::Flush),
        ] {
            assert_eq!(access_of(&mut bench, entry), [access]);
            assert_eq!(bench.controller.take_log(), [(1, entry)]);
        }
    }
}

#[test]
fn another_namespace_is_not_the_gates_business() {
    let mut bench = booted();
    let write = Entry::io(WRITE, OTHER, 5, 1).with_prps(DATA, 0);
    for entry in [write, Entry::new(FLUSH, OTHER, &[])] {
        assert_eq!(access_of(&mut bench, entry), []);
    }
    assert!(bench.other.is_zero(sectors(5, 1)) && !bench.root.is_zero(sectors(5, 1)));
}

fn deallocate(bench: &Bench, ranges: &[(u64, u32)]) -> Entry {
    let (entry, list) = Entry::deallocate(ROOT, ranges);
    bench.controller.ram.put(DATA + PAGE - 16, &list);
    entry.with_prps(DATA + PAGE - 16, DATA + PAGE)
}

#[test]
fn a_deallocate_goes_to_the_disk_once_every_range_has_passed() {
    let mut bench = booted();
    let ranges: Vec<_> = (0..256).map(|n| (10 * n, n as u32 % 3)).collect();
    let clear = |&(lba, count): &(u64, u32)| Access::Clear {
        span: sectors(lba, count.into()),
        durable: false,
    };
    let expected: Vec<_> = ranges.iter().filter(|it| it.1 > 0).map(clear).collect();
    let entry = deallocate(&bench, &ranges);
    assert_eq!(access_of(&mut bench, entry), expected);
    assert_eq!(opcodes(&bench, 1), [DSM]);
    assert!(bench.root.is_zero(sectors(2540, 2)));
}

#[test]
fn one_range_that_fails_keeps_the_others_from_the_disk() {
    let mut bench = booted();
    bench.submit(1, [deallocate(&bench, &[(1, 1), (2, 1)])]);
    bench.decide(Verdict::Pass);
    bench.decide(Verdict::Fail);
    assert_eq!(bench.answer(1, 0), Err(LBA_OUT_OF_RANGE));
    assert!(!bench.root.is_zero(sectors(1, 1)));
}

#[test]
fn a_dataset_command_with_only_hints_passes_unasked() {
    let mut bench = booted();
    let hints = Entry::new(DSM, ROOT, &[0, 3]).with_prps(DATA, 0);
    assert_eq!(access_of(&mut bench, hints), []);
}

#[test]
fn what_cannot_be_followed_fails_unasked_and_never_reaches_the_disk() {
    let mut bench = booted();
    let beyond = deallocate(&bench, &[(LAST, 2)]);
    let entries = [
        sector(COPY, 0),
        Entry::io(COPY, OTHER, 0, 1),
        sector(WRITE_UNCORRECTABLE, 0),
        sector(0xC1, 0),
        sector(COMPARE, 0).set(0, FUSE_FIRST),
        Entry::io(WRITE, ALL_NAMESPACES, 0, 1),
        Entry::io(WRITE, 0, 0, 1),
        Entry::io(WRITE, ROOT, LAST, 2),
        Entry::io(WRITE, ROOT, u64::MAX, 2),
        // One sector more than MDTS.
        Entry::io(READ, ROOT, 0, 1025),
        beyond,
        beyond.with_prps(u64::MAX, 0),
        deallocate(&bench, &[(LAST, 2)]).set(0, PSDT_SGL),
    ];
    for (id, entry) in (100..).zip(entries) {
        bench.submit(2, [entry.with_id(id)]);
        assert_eq!(bench.answer(2, id), Err(LBA_OUT_OF_RANGE), "{entry:x?}");
        assert_eq!(opcodes(&bench, 2), [READ]);
    }
    assert_eq!(questions(&mut bench), []);
}

#[test]
fn a_served_or_failed_command_completes_with_its_own_id_and_interrupt_and_moves_no_data() {
    let mut bench = booted();
    let before = bench.root.peek(sectors(77, 1));
    let verdicts = [
        (Verdict::Served, Ok(0)),
        (Verdict::Fail, Err(LBA_OUT_OF_RANGE)),
    ];
    for (verdict, outcome) in verdicts {
        for opcode in [READ, WRITE] {
            bench.submit(2, [sector(opcode, 77)]);
            bench.decide(verdict);
            assert_eq!(bench.answer(2, 77), outcome);
            assert_eq!(bench.controller.take_interrupts(), [2]);
            assert_eq!(opcodes(&bench, 2), [READ]);
            assert_eq!(bench.controller.ram.get(DATA, 512), [0; 512]);
            assert_eq!(bench.root.peek(sectors(77, 1)), before);
        }
    }
}
