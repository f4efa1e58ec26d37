//! The background yields to the guest, and still ends.

use std::time::Duration;

use lostwax_hal::{Access, Clock};
use lostwax_stream::{Activity, Turn};
use lostwax_wire::Stage;

use crate::sim::{Machine, SECOND, SMALL, chunks, sectors, write_fua};

/// How long the copy takes while the guest keeps these commands in flight.
fn copy_time(turn: Turn, load: &[Access]) -> Duration {
    let mut machine = Machine::booted(&SMALL);
    machine.turn = turn;
    machine.server().background_copy = true;
    machine.server().moderation.busy_share_percent = 5;
    machine.run_until(|machine| {
        for &access in load {
            if machine.held.iter().all(|(_, held)| held.access != access) {
                machine.submit(access);
                machine.mediate();
            }
        }
        machine.is_complete()
    });
    machine.check_bare(SMALL.tables().into_iter().chain(SMALL.body()));
    machine.clock.now()
}

#[test]
fn a_guest_that_never_idles_slows_the_copy_and_does_not_stop_it() {
    let idle = copy_time(Turn::Idle, &[]);
    assert!(copy_time(Turn::Borrowed, &[]) > 8 * idle);
    assert!(copy_time(Turn::Idle, &[Access::Read(sectors(1, 0, 1))]) > 2 * idle);
    let load = [write_fua(sectors(1, 0, 1)), Access::Flush];
    assert!(copy_time(Turn::Borrowed, &load) > 8 * idle);
}

#[test]
fn a_guest_that_never_leaves_the_tables_alone_does_not_stop_the_copy() {
    let load = [sectors(0, 0, 1), sectors(0, 1, 1), sectors(13, 0, 1)].map(Access::Read);
    assert!(copy_time(Turn::Borrowed, &load) < 60 * SECOND);
}

#[test]
fn what_the_guest_waits_for_is_not_paced() {
    let times = [Turn::Idle, Turn::Borrowed].map(|turn| {
        let mut machine = Machine::booted(&SMALL);
        machine.turn = turn;
        machine.server().background_copy = true;
        machine.run_until(|machine| !machine.server().fetched.is_empty());
        let start = machine.clock.now();
        machine.read(chunks(29, 1));
        machine.clock.now() - start
    });
    assert!(times.iter().all(|&time| time < SECOND / 50), "{times:?}");
}

#[test]
fn the_background_keeps_off_a_disk_that_the_guest_is_resetting() {
    let mut machine = Machine::booted(&SMALL);
    machine.take_trace();
    machine.disk.available = false;
    machine.server().background_copy = true;
    machine.run_for(SECOND);
    assert_eq!(
        (machine.poll(), machine.take_trace()),
        (Activity::Resting, vec![])
    );

    machine.read(chunks(6, 1));
    assert_eq!(machine.server().fetched, [6]);
    machine.disk.available = true;
    machine.finish();
}

#[test]
fn a_new_stage_is_reported_by_the_next_poll_even_on_a_busy_cpu() {
    let mut machine = Machine::booted(&SMALL);
    machine.run_for(SECOND / 10);
    machine.turn = Turn::Borrowed;
    machine.run_for(SECOND / 20);
    machine.engine().status().stage = Stage::Os;
    machine.poll();
    assert_eq!(machine.server().status.stage, Stage::Os);
}
