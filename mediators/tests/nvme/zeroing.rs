//! `DiskOp::Zero` on disks whose Write Zeroes does and does not work.

use lostwax_hal::MAX_ZERO_BYTES;
use lostwax_sim::nvme::controller::WriteZeroes;

use super::*;

const HOLE: Span = Span {
    offset: 1 << 30,
    length: 256 << 10,
};

fn bench(write_zeroes: WriteZeroes, sector_bytes: u32) -> Bench {
    let model = Model {
        write_zeroes,
        ..Model::default()
    };
    booted_with(model, sector_bytes)
}

/// Zeros a span and nothing else, and returns the kinds of command that it took.
fn zero(bench: &mut Bench, span: Span) -> Vec<u8> {
    bench.mediator.buffer().fill(7);
    assert_eq!(bench.run(DiskOp::Zero(span)), Ok(()));
    assert!(bench.root.peek(span) == vec![0; span.length as usize]);
    for outside in [span.offset - 4096, span.end()] {
        assert!(!bench.root.peek(Span::new(outside, 4096)).contains(&0));
    }
    assert!(bench.mediator.buffer() == vec![7; 1 << 20]);
    let mut kinds = opcodes(bench, OUR_QUEUE);
    kinds.dedup();
    kinds
}

#[test]
fn the_disks_own_command_is_used_only_after_it_has_passed_a_trial() {
    let trial = [WRITE, WRITE_ZEROES, READ, WRITE];
    for (kind, first, later) in [
        (WriteZeroes::Works, &trial[..3], WRITE_ZEROES),
        (WriteZeroes::Ignored, &trial, WRITE),
        (WriteZeroes::Refused, &[WRITE, WRITE_ZEROES, WRITE], WRITE),
        (WriteZeroes::Absent, &[WRITE], WRITE),
    ] {
        for sector_bytes in [512, 4096] {
            let mut bench = bench(kind, sector_bytes);
            assert_eq!(zero(&mut bench, HOLE), first, "{kind:?}");
            let longest = Span::new(1 << 20, MAX_ZERO_BYTES);
            assert_eq!(zero(&mut bench, longest), [later], "{kind:?}");
        }
    }
}

#[test]
fn a_command_that_does_nothing_fails_the_trial_on_a_blank_place_too() {
    let mut bench = bench(WriteZeroes::Ignored, 512);
    bench.root.zero(HOLE, false).unwrap();
    zero(&mut bench, HOLE);
    assert_eq!(zero(&mut bench, Span::new(1 << 20, 8192)), [WRITE]);
}

#[test]
fn a_trial_that_could_not_be_read_back_is_an_error_and_is_held_again() {
    let mut bench = bench(WriteZeroes::Works, 512);
    bench.root.set_fault(|op| matches!(op, DiskOp::Read(_)));
    assert!(bench.run(DiskOp::Zero(HOLE)).is_err());
    bench.root.set_fault(|_| false);
    bench.controller.take_log();
    assert_eq!(zero(&mut bench, HOLE), [WRITE, WRITE_ZEROES, READ]);
}

#[test]
fn a_short_span_is_never_marked() {
    let mut bench = bench(WriteZeroes::Works, 512);
    bench.root.zero(OURS, true).unwrap();
    bench
        .root
        .watch(|disk| assert!(disk.peek(OURS).iter().all(|&byte| byte == 0)));
    assert_eq!(zero(&mut bench, OURS), [WRITE]);
}

#[test]
fn zeros_are_written_where_the_command_fails_after_its_trial() {
    let mut bench = bench(WriteZeroes::Works, 512);
    zero(&mut bench, HOLE);
    bench.root.set_fault(|op| matches!(op, DiskOp::Zero(_)));
    let kinds = zero(&mut bench, Span::new(1 << 20, MAX_ZERO_BYTES));
    assert_eq!(kinds, [WRITE_ZEROES, WRITE]);
}
