//! TRIM, deallocate and Write Zeroes.

use std::sync::LazyLock;

use lostwax_hal::DiskOp::Zero;
use lostwax_hal::Verdict::{Fail, Pass};
use lostwax_hal::{Access, Span};

use crate::sim::Act::Disk;
use crate::sim::{DENSE, Machine, SECOND, SMALL, Survivors, View, chunks, clear, sectors, write};

fn assert_survives_a_cut(machine: Machine) {
    let mut machine = machine.after_power_cut(Survivors::None);
    machine.boot().unwrap();
    machine.finish();
    machine.check_bare([SMALL.whole()]);
}

#[test]
fn a_terabyte_of_holes_and_free_space_passes_at_once() {
    const TERABYTE: u64 = 1 << 24;
    static EMPTY: LazyLock<View> = LazyLock::new(|| View::new(TERABYTE, &[]));
    let mut machine = Machine::booted(&EMPTY);
    machine.take_trace();
    let span = chunks(1, TERABYTE + 1);
    for durable in [false, true] {
        machine.submit(Access::Clear { span, durable });
    }
    machine.submit(Access::Flush);
    assert_eq!(machine.mediate(), [Pass; 3]);
    assert_eq!(machine.take_trace(), []);
}

#[test]
fn data_that_is_wholly_covered_is_zeroed_and_the_rest_is_fetched() {
    let mut machine = Machine::booted(&SMALL);
    assert_eq!(machine.perform(clear(sectors(1, 9, 8 * 128))), Pass);
    assert_eq!(machine.server().fetched, [1, 9]);
    assert!(machine.take_trace().contains(&Disk(Zero(chunks(6, 2)))));
    machine.read(chunks(1, 9));
    machine.perform(Access::Flush);
    assert_survives_a_cut(machine);
}

#[test]
fn a_long_run_of_data_is_zeroed_in_few_operations() {
    let mut machine = Machine::booted(&DENSE);
    machine.take_trace();
    assert_eq!(machine.perform(clear(chunks(1, 512))), Pass);
    assert_eq!(machine.take_trace().len(), 8);
    assert_eq!(machine.server().fetched, []);
}

#[test]
fn a_durable_clear_needs_no_flush() {
    for span in [chunks(6, 2), sectors(0, 3, 5), sectors(0, 100, 200)] {
        let mut machine = Machine::booted(&SMALL);
        let durable = true;
        assert_eq!(machine.perform(Access::Clear { span, durable }), Pass);
        assert_survives_a_cut(machine);
    }
}

#[test]
fn zeros_that_a_withdrawn_clear_left_are_kept_by_the_next_flush() {
    let mut machine = Machine::booted(&SMALL);
    machine.server().store.remove(&7);
    machine.submit(clear(sectors(6, 0, 129)));
    assert_eq!(machine.run_for(SECOND), []);
    machine.withdraw();
    assert!(machine.disk.medium.is_zero(chunks(6, 1)));
    machine.perform(Access::Flush);

    let mut machine = machine.after_power_cut(Survivors::None);
    machine.boot().unwrap();
    machine.read(chunks(6, 1));
    assert!(machine.disk.medium.is_zero(chunks(6, 1)));
}

#[test]
fn a_fetch_that_arrives_after_its_chunk_was_cleared_is_dropped() {
    let mut machine = Machine::booted(&SMALL);
    machine.server().store.remove(&6);
    machine.submit(Access::Read(chunks(6, 1)));
    machine.run_for(SECOND);
    machine.withdraw();
    assert_eq!(machine.perform(clear(chunks(6, 1))), Pass);
    machine.server().store = SMALL.data.clone();
    machine.run_for(3 * SECOND);
    machine.finish();
    machine.check_bare([SMALL.whole()]);
}

#[test]
fn the_tables_are_cleared_where_they_lodge() {
    let end = Span::new(
        chunks(29, 1).offset,
        SMALL.disk_bytes - chunks(29, 1).offset,
    );
    let mut machine = Machine::booted(&SMALL);
    for span in [sectors(0, 5, 200), end] {
        machine.submit(clear(span));
        assert_eq!(machine.drain(), [Pass]);
        machine.read(span);
    }
    assert_eq!(machine.server().fetched, [0, 1]);
    machine.perform(Access::Flush);
    assert_survives_a_cut(machine);
}

#[test]
fn a_clear_that_touches_the_map_fails_until_the_end() {
    let mut machine = Machine::booted(&SMALL);
    assert_eq!(machine.perform(clear(sectors(12, 0, 129))), Fail);
    machine.read(chunks(12, 1));
    machine.finish();
    assert_eq!(machine.perform(clear(SMALL.whole())), Pass);
}

#[test]
fn the_ranges_of_one_command_count_once() {
    let mut machine = Machine::booted(&SMALL);
    for hole in [3, 5, 8] {
        assert_eq!(machine.perform(clear(chunks(hole, 1))), Pass);
    }
    assert_eq!(machine.engine().status().guest_commands, 1);
    machine.poll();
    machine.perform(clear(chunks(4, 1)));
    assert_eq!(machine.engine().status().guest_commands, 2);
}

#[test]
fn an_empty_range_needs_nothing() {
    let mut machine = Machine::booted(&SMALL);
    machine.submit(clear(sectors(1, 5, 0)));
    machine.submit(write(sectors(14, 5, 0)));
    assert_eq!(machine.mediate(), [Pass; 2]);
}
