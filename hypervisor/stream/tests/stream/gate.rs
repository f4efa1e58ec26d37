use std::sync::LazyLock;

use lostwax_hal::DiskOp::{Flush, Write};
use lostwax_hal::Verdict::{Fail, Hold, Pass, Served};
use lostwax_hal::{Access, Gate, Span};
use lostwax_wire::{SLOTS_PER_HOLE_PAGE, State};

use crate::sim::Act::Disk;
use crate::sim::{
    CHUNK, DENSE, Machine, SECOND, SECTOR, SMALL, Survivors, View, chunks, sectors, write,
    write_fua,
};

#[test]
fn the_guest_reads_exactly_the_view_and_each_chunk_of_data_crosses_once() {
    let mut machine = Machine::booted(&SMALL);
    for _ in 0..2 {
        assert_eq!(machine.read(SMALL.whole()), Served);
        assert_eq!(SMALL.body().map(|span| machine.read(span)), [Pass; 2]);
    }
    assert_eq!(machine.server().fetched, [0, 1, 2, 6, 7, 9, 12, 29, 30]);
}

#[test]
fn holes_read_as_zeros_and_cross_no_wire() {
    let mut machine = Machine::booted(&SMALL);
    assert_eq!(machine.read(sectors(3, 100, 200)), Pass);
    assert!(machine.disk.medium.is_zero(chunks(3, 3)));
    assert_eq!(machine.server().fetched, []);
}

#[test]
fn a_table_that_is_a_hole_reads_as_zeros() {
    static BLANK: LazyLock<View> = LazyLock::new(|| View::new(3, &[]));
    let mut machine = Machine::booted(&BLANK);
    assert_eq!(machine.read(chunks(0, 3)), Served);
    machine.finish();
    machine.check_bare([BLANK.whole()]);
}

#[test]
fn holes_are_known_past_the_first_page_of_their_bitmap() {
    const EDGE: u64 = SLOTS_PER_HOLE_PAGE;
    static HUGE: LazyLock<View> = LazyLock::new(|| View::new(EDGE + 3, &[EDGE - 1, EDGE + 1]));
    let mut machine = Machine::booted(&HUGE);
    assert_eq!(machine.read(chunks(EDGE - 2, 5)), Pass);
    assert_eq!(machine.server().fetched, [EDGE - 1, EDGE + 1]);
}

#[test]
fn a_read_of_more_chunks_than_fit_in_memory_ends() {
    let mut machine = Machine::booted(&DENSE);
    assert_eq!(machine.read(chunks(1, 39)), Pass);
}

#[test]
fn with_the_background_off_only_what_is_read_is_fetched_and_written() {
    let mut machine = Machine::booted(&SMALL);
    machine.submit(Access::Read(sectors(6, 127, 2)));
    machine.submit(Access::Read(sectors(7, 9, 1)));
    machine.run_for(15 * SECOND);
    let server = machine.server();
    assert_eq!(
        (&server.fetched, server.state),
        (&vec![6, 7], State::Streaming)
    );
    assert_eq!(server.status.filled_bytes, 2 * CHUNK);
}

#[test]
fn filled_and_free_chunks_pass_at_once() {
    let mut machine = Machine::booted(&SMALL);
    machine.read(chunks(1, 1));
    machine.submit(Access::Read(chunks(1, 1)));
    machine.submit(write(chunks(1, 1)));
    machine.submit(write_fua(chunks(10, 2)));
    assert_eq!(machine.mediate(), [Pass; 3]);
}

#[test]
fn a_partial_write_keeps_the_view_around_it_and_outlives_the_copy() {
    let mut machine = Machine::booted(&SMALL);
    for span in [sectors(2, 120, 16), sectors(9, 127, 2), sectors(11, 127, 2)] {
        assert_eq!(machine.perform(write(span)), Pass);
    }
    machine.read(chunks(2, 2));
    machine.finish();
    machine.check_bare([SMALL.whole()]);
}

#[test]
fn the_guests_tables_are_kept_beside_the_map_until_the_end() {
    let mut machine = Machine::booted(&SMALL);
    for span in [sectors(0, 0, 34), sectors(0, 127, 2), sectors(29, 98, 33)] {
        assert_eq!(machine.perform(write_fua(span)), Served);
        assert_eq!(machine.read(span), Served);
    }
    assert!(
        SMALL
            .tables()
            .iter()
            .all(|&t| machine.disk.medium.is_zero(t))
    );
    machine.finish();
    machine.check_bare([SMALL.whole()]);
}

#[test]
fn the_map_partition_reads_as_zeros_and_a_write_to_it_fails_whole() {
    let mut machine = Machine::booted(&SMALL);
    for span in [
        SMALL.map_page(0)[0],
        sectors(12, 127, 2),
        sectors(28, 127, 130),
    ] {
        assert_eq!(machine.perform(write(span)), Fail);
        assert_eq!(machine.read(span), Served);
    }
}

#[test]
fn a_command_past_the_end_of_the_disk_fails() {
    let mut machine = Machine::booted(&SMALL);
    assert_eq!(machine.read(sectors(30, 2, 1)), Served);
    assert_eq!(machine.read(sectors(30, 2, 2)), Fail);
    assert_eq!(machine.perform(write(sectors(30, 3, 1))), Fail);
    assert_eq!(machine.read(Span::new(u64::MAX - 511, SECTOR)), Fail);
}

#[test]
fn a_served_command_with_a_stray_buffer_fails_and_frees_the_way() {
    let mut machine = Machine::booted(&SMALL);
    for access in [Access::Read(chunks(0, 1)), write(chunks(0, 1))] {
        machine.submit(access);
        machine.held[0].1.stray = true;
        assert_eq!(machine.drain(), [Fail]);
    }
    assert_eq!(machine.read(chunks(0, 1)), Served);
}

#[test]
fn a_flush_waits_for_the_data_and_then_each_copy_of_the_map() {
    let mut machine = Machine::booted(&SMALL);
    machine.perform(write(sectors(1, 0, 1)));
    machine.take_trace();
    assert_eq!(machine.perform(Access::Flush), Pass);
    let [first, second] = SMALL.map_page(0);
    let commit = [Flush, Write(first), Flush, Write(second), Flush];
    assert_eq!(machine.take_trace(), commit.map(Disk));
}

#[test]
fn durability_costs_nothing_once_the_map_covers_what_was_written() {
    let mut machine = Machine::booted(&SMALL);
    machine.perform(write_fua(sectors(1, 0, 1)));
    machine.read(chunks(2, 1));
    for access in [
        write(sectors(1, 1, 1)),
        write_fua(sectors(1, 2, 1)),
        Access::Flush,
    ] {
        machine.submit(access);
    }
    assert_eq!(machine.mediate(), [Pass; 3]);
}

#[test]
fn a_commit_that_began_before_a_chunk_was_filled_does_not_count_for_it() {
    for delay in 0..30 {
        for durable in [
            vec![write_fua(chunks(4, 1))],
            vec![write(chunks(4, 1)), Access::Flush],
        ] {
            let mut machine = Machine::booted(&SMALL);
            machine.submit(write_fua(chunks(3, 1)));
            machine.run_for(SECOND / 1000 * delay);
            for access in durable {
                machine.perform(access);
            }
            let mut machine = machine.after_power_cut(Survivors::None);
            machine.boot().unwrap();
            assert_eq!(machine.read(chunks(3, 2)), Pass);
        }
    }
}

#[test]
fn a_reset_at_any_moment_leaves_nothing_of_a_command_to_the_next_with_its_ticket() {
    let (early, late) = (sectors(0, 120, 16), sectors(0, 8, 8));
    for withdrawn in [Access::Read(early), write_fua(early)] {
        for polls in 0.. {
            let mut machine = Machine::booted(&SMALL);
            machine.submit(withdrawn);
            let mut left = 0..polls;
            if !machine.run_until(|_| left.next().is_none()).is_empty() {
                assert!(polls > 4);
                break;
            }
            machine.withdraw();
            // The gate hears of the next command while the disk may still work for the last.
            machine.submit(Access::Read(late));
            let (ticket, command) = machine.held.pop().unwrap();
            let verdict = machine.engine().admit(ticket, command.access, &command);
            assert_eq!(verdict, Hold);
            machine.held.push((ticket, command));
            assert_eq!(machine.drain(), [Served]);
            machine.read(chunks(0, 2));
        }
    }
}

#[test]
fn a_write_that_was_being_served_at_a_reset_does_not_land_on_a_later_one() {
    let mut machine = Machine::booted(&SMALL);
    machine.side_by_side = true;
    machine.submit(write(sectors(0, 127, 2)));
    machine.run_until(|m| m.take_trace().contains(&Disk(Write(sectors(1, 0, 1)))));
    machine.withdraw();
    machine.perform(write(sectors(1, 0, 1)));
    machine.run_for(SECOND);
    machine.read(chunks(1, 1));
}

#[test]
fn a_deep_queue_is_fetched_for_oldest_first() {
    let mut machine = Machine::booted(&DENSE);
    machine.side_by_side = true;
    let order = Vec::from_iter((1..=128).map(|n| n * 37 % 599));
    for &chunk in &order {
        machine.submit(Access::Read(sectors(chunk, 3, 1)));
    }
    assert_eq!(machine.drain(), [Pass; 128]);
    assert_eq!(machine.server().demanded, order);
}

#[test]
fn a_withdrawn_read_is_not_fetched_for() {
    let mut machine = Machine::booted(&SMALL);
    machine.submit(Access::Read(chunks(6, 2)));
    machine.mediate();
    machine.withdraw();
    machine.run_for(SECOND);
    assert_eq!(machine.server().fetched, []);
}
