use lostwax_hal::Access;
use lostwax_hal::DiskOp::{Flush, Read, Write, Zero};
use lostwax_hal::Verdict::Pass;
use lostwax_stream::Activity;
use lostwax_wire::{Milestone, Request, Stage, State};

use crate::sim::Act::{Disk, Record};
use crate::sim::{CHUNK, Machine, SECOND, SMALL, Survivors, chunks, said, sectors, write};

fn copied() -> Machine {
    let mut machine = Machine::booted(&SMALL);
    machine.server().background_copy = true;
    machine.run_until(|_| said("the copy is complete") == 1);
    machine
}

#[test]
fn the_data_then_the_map_the_tables_the_record_and_last_the_release() {
    let ([first, second], tables) = (SMALL.map_page(0), SMALL.tables());
    let commit = [Flush, Write(first), Flush, Write(second), Flush].map(Disk);
    let publish = |n| [Disk(Read(SMALL.lodging(n))), Disk(Write(tables[n]))];
    let end = [
        Record(Milestone::Complete),
        Disk(Zero(SMALL.map_partition())),
        Disk(Flush),
    ];
    let expected = [&commit[..], &publish(0), &publish(1), &commit, &end].concat();
    let trace = copied().take_trace();
    assert_eq!(trace[trace.len() - expected.len()..], expected);
}

#[test]
fn the_finished_disk_is_the_view_with_the_free_space_untouched() {
    let machine = copied();
    assert_eq!(machine.server().fetched, [0, 1, 2, 6, 7, 9, 12, 29, 30]);
    let machine = machine.after_power_cut(Survivors::None);
    machine.check_bare([SMALL.whole()]);
}

#[test]
fn a_guest_that_reads_everything_completes_the_copy_with_the_background_off() {
    let mut machine = Machine::booted(&SMALL);
    machine.read(SMALL.whole());
    machine.run_until(|_| said("the copy is complete") == 1);
    machine.check_bare([SMALL.whole()]);
}

#[test]
fn after_completion_every_command_passes_and_the_engine_rests() {
    let mut machine = copied();
    machine.take_trace();
    machine.submit(write(SMALL.whole()));
    assert_eq!(machine.mediate(), [Pass]);
    machine.run_for(15 * SECOND);
    assert_eq!(machine.poll(), Activity::Resting);
    assert_eq!(machine.take_trace(), []);
}

#[test]
fn a_write_to_the_tables_at_any_moment_of_completion_is_kept() {
    for polls in 0.. {
        let mut machine = Machine::booted(&SMALL);
        machine.read(SMALL.whole());
        let mut left = 0..polls;
        machine.run_until(|_| left.next().is_none());
        let was_complete = machine.is_complete();
        machine.submit(write(sectors(0, 120, 16)));
        machine.submit(write(sectors(29, 127, 2)));
        machine.drain();
        machine.read(chunks(0, 1));
        machine.finish();
        machine.check_bare([SMALL.whole()]);
        if was_complete {
            break;
        }
    }
}

#[test]
fn the_map_stays_until_the_service_has_recorded_completion() {
    let mut machine = Machine::booted(&SMALL);
    machine.server().background_copy = true;
    machine.server().ignores = |request| matches!(request, Request::Record(_));
    machine.run_for(3 * SECOND);
    assert_eq!(machine.perform(write(sectors(0, 0, 1))), Pass);
    assert_eq!(machine.perform(Access::Flush), Pass);

    // The copies beside the map are stale now, and must not be published again.
    let mut machine = machine.after_power_cut(Survivors::None);
    machine.server().ignores = |_| false;
    machine.boot().unwrap();
    assert_eq!(machine.engine().status().filled_bytes, 13 * CHUNK);
    machine.finish();
    machine.check_bare([SMALL.whole()]);
}

#[test]
fn the_hypervisor_leaves_only_when_told_and_says_so_last() {
    let orders: [fn(&mut Machine); 2] = [
        |machine| machine.server().released = true,
        |machine| machine.server().state = State::Revoked,
    ];
    for order in orders {
        let mut machine = copied();
        machine.run_for(3 * SECOND);
        assert!(!machine.engine().is_dismissed());

        order(&mut machine);
        machine.server().ignores = |request| matches!(request, Request::Farewell(_));
        machine.run_for(SECOND);
        assert!(!machine.engine().is_dismissed());

        machine.server().ignores = |_| false;
        machine.run_until(|machine| machine.engine().is_dismissed());
        machine.run_for(SECOND);
        assert_eq!(machine.server().status.stage, Stage::Left);
    }
}

#[test]
fn a_revoked_deployment_is_neither_left_nor_released_unfinished() {
    let mut machine = Machine::booted(&SMALL);
    machine.server().state = State::Revoked;
    machine.run_for(SECOND);
    machine.read(SMALL.whole());
    machine.run_for(15 * SECOND);
    assert!(!machine.engine().is_dismissed());
    assert!(!machine.disk.medium.is_zero(SMALL.map_page(0)[0]));
    assert_eq!(said("will not record completion"), 2);
}

#[test]
fn the_heartbeat_counts_what_happened() {
    let mut machine = Machine::booted(&SMALL);
    machine.read(sectors(2, 127, 2));
    machine.perform(write(sectors(7, 0, 3)));
    machine.perform(write(SMALL.map_partition()));
    machine.run_for(SECOND);
    let status = machine.server().status;
    assert_eq!(
        (status.filled_bytes, status.total_bytes),
        (3 * CHUNK, 13 * CHUNK)
    );
    assert_eq!(status.fetched_bytes, 2 * CHUNK);
    assert_eq!(
        (status.guest_read_bytes, status.guest_written_bytes),
        (1024, 1536)
    );
    machine.read(sectors(2, 0, 1));
    let status = machine.engine().status();
    let reads = (status.guest_reads, status.guest_reads_waited);
    assert_eq!((status.guest_commands, reads), (4, (2, 1)));
}

#[test]
fn the_farewell_waits_for_the_host_and_says_what_it_found() {
    let mut machine = copied();
    machine.farewell = None;
    machine.engine().bid_farewell(Stage::Left);
    machine.run_for(SECOND);
    assert!(machine.engine().is_complete() && !machine.engine().is_released());

    machine.server().released = true;
    machine.engine().status().cpus = 3;
    machine.run_for(SECOND);
    assert!(machine.engine().is_released() && !machine.engine().is_dismissed());
    assert_eq!(machine.server().status.cpus, 3);

    machine.engine().bid_farewell(Stage::Stayed);
    machine.farewell = Some(Stage::Left);
    machine.finish();
    assert_eq!(machine.server().status.stage, Stage::Stayed);
}
