//! An outage stalls; it does not corrupt.

use lostwax_hal::Verdict::Pass;
use lostwax_hal::{Access, Clock, DiskOp};
use lostwax_stream::Activity;
use lostwax_wire::{Request, Stall};

use crate::sim::{
    CHUNK, DENSE, Machine, SECOND, SMALL, Survivors, chunks, overlap, said, sectors, write,
    write_fua,
};

type Fault = fn(DiskOp) -> bool;

fn begin_outage(machine: &Machine, seconds: u32) {
    let now = machine.clock.now();
    machine.server().outage = Some((now..now + seconds * SECOND, None));
}

fn assert_recovers(mut machine: Machine) {
    machine.finish();
    assert!(machine.held.is_empty());
    assert_eq!(machine.server().status.stall, None);
    machine
        .after_power_cut(Survivors::None)
        .check_bare([SMALL.whole()]);
}

#[test]
fn an_outage_holds_only_the_commands_that_need_the_service() {
    let mut machine = Machine::booted(&SMALL);
    machine.read(chunks(1, 1));
    begin_outage(&machine, 20);
    machine.submit(Access::Read(chunks(2, 1)));
    for access in [write_fua(chunks(1, 1)), write(chunks(3, 1)), Access::Flush] {
        machine.submit(access);
    }
    assert_eq!(machine.run_for(19 * SECOND), [Pass; 3]);
    assert_eq!(machine.engine().status().stall, Some(Stall::Service));
    assert_eq!(machine.run_for(3 * SECOND), [Pass]);
    assert_recovers(machine);
}

#[test]
fn a_stalled_background_lets_the_cpu_sleep() {
    let mut machine = Machine::booted(&SMALL);
    machine.server().background_copy = true;
    machine.run_until(|machine| !machine.server().fetched.is_empty());
    assert_eq!(machine.poll(), Activity::Busy);
    begin_outage(&machine, 6);
    machine.run_for(5 * SECOND);
    assert_eq!(machine.poll(), Activity::Resting);
    assert_recovers(machine);
}

#[test]
fn a_fetch_that_outlives_its_command_does_not_undo_a_later_write() {
    let mut machine = Machine::booted(&SMALL);
    begin_outage(&machine, 2);
    machine.submit(Access::Read(chunks(2, 1)));
    machine.run_for(SECOND);
    machine.withdraw();
    assert_eq!(machine.perform(write_fua(sectors(2, 3, 4))), Pass);
    assert_recovers(machine);
}

#[test]
fn a_refused_chunk_is_reported_and_waited_for() {
    let mut machine = Machine::booted(&SMALL);
    let blob = machine.server().store.remove(&2).unwrap();
    machine.submit(Access::Read(chunks(2, 1)));
    assert_eq!(machine.run_for(5 * SECOND), []);
    assert_eq!(machine.server().status.stall, Some(Stall::Service));
    assert_eq!(said("store damaged"), 1);
    machine.server().store.insert(2, blob);
    assert_recovers(machine);
}

#[test]
fn a_refused_chunk_does_not_keep_the_guest_from_the_others() {
    let mut machine = Machine::booted(&SMALL);
    machine.server().store.remove(&2);
    machine.submit(Access::Read(chunks(2, 1)));
    machine.run_for(5 * SECOND);
    machine.submit(Access::Read(chunks(6, 2)));
    assert_eq!(machine.run_for(SECOND), [Pass]);
}

#[test]
fn a_hung_store_shows_as_a_stall_although_heartbeats_are_answered() {
    let mut machine = Machine::booted(&SMALL);
    machine.server().ignores = |request| matches!(request, Request::Fetch(_));
    machine.submit(Access::Read(chunks(2, 1)));
    machine.run_for(5 * SECOND);
    assert_eq!(machine.server().status.stall, Some(Stall::Service));
    machine.server().ignores = |_| false;
    assert_recovers(machine);
}

#[test]
fn a_chunk_that_does_not_decode_never_reaches_the_disk() {
    let mut machine = Machine::booted(&SMALL);
    let before = machine.disk.medium.peek(chunks(2, 1));
    machine
        .server()
        .store
        .get_mut(&2)
        .unwrap()
        .bytes
        .truncate(100);
    machine.server().background_copy = true;
    machine.run_until(|_| said("does not decode") > 0);
    machine.run_for(2 * SECOND);
    assert!(machine.disk.medium.peek(chunks(2, 1)) == before);
    assert_eq!(machine.server().status.stall, Some(Stall::Service));
    assert_eq!(said("does not decode"), 1);
    let fetches = machine.server().fetched.len();
    machine.run_for(SECOND);
    assert!(
        machine.server().fetched.len() - fetches <= 5,
        "it is not paced"
    );
    machine.server().store = SMALL.data.clone();
    assert_recovers(machine);
}

#[test]
fn a_failing_disk_holds_the_guest_and_is_tried_until_it_works() {
    let failures: [Fault; 6] = [
        |op| op == DiskOp::Write(SMALL.lodging(0)),
        |op| op == DiskOp::Write(sectors(13, 127, 1)),
        |op| op == DiskOp::Write(SMALL.map_page(0)[0]),
        |op| op == DiskOp::Write(SMALL.map_page(0)[1]),
        |op| matches!(op, DiskOp::Zero(_)),
        |op| op == DiskOp::Flush,
    ];
    for broken in failures {
        let mut machine = Machine::booted(&SMALL);
        machine.disk.broken = broken;
        machine.submit(write_fua(sectors(0, 127, 300)));
        assert_eq!(machine.run_for(2 * SECOND), []);
        assert_eq!(machine.server().status.stall, Some(Stall::Disk));
        assert_eq!(said("the disk reported an error"), 1);
        machine.disk.broken = |_| false;
        assert_recovers(machine);
    }
}

#[test]
fn a_failing_disk_delays_completion() {
    let failures: [Fault; 3] = [
        |op| op == DiskOp::Read(SMALL.lodging(1)),
        |op| op == DiskOp::Write(SMALL.tables()[0]),
        |op| op == DiskOp::Zero(SMALL.map_partition()),
    ];
    for broken in failures {
        let mut machine = Machine::booted(&SMALL);
        machine.disk.broken = broken;
        machine.server().background_copy = true;
        machine.server().released = true;
        machine.run_for(2 * SECOND);
        assert!(!machine.engine().is_dismissed());
        machine.disk.broken = |_| false;
        assert_recovers(machine);
    }
}

#[test]
fn a_stall_ends_with_the_withdrawal_of_the_command_that_failed() {
    let mut machine = Machine::booted(&SMALL);
    machine.disk.broken = |op| matches!(op, DiskOp::Read(_));
    machine.perform(write_fua(sectors(0, 0, 1)));
    machine.submit(Access::Read(chunks(0, 1)));
    machine.run_for(SECOND);
    assert_eq!(machine.server().status.stall, Some(Stall::Disk));
    machine.withdraw();
    machine.run_for(2 * SECOND);
    assert_eq!(machine.server().status.stall, None);
}

#[test]
fn a_chunk_that_cannot_be_written_holds_up_only_the_commands_that_need_it() {
    let failures: [(u64, Fault); 2] = [
        (
            1,
            |op| matches!(op, DiskOp::Write(s) if overlap(s, chunks(1, 1))),
        ),
        (
            4,
            |op| matches!(op, DiskOp::Zero(s) if overlap(s, chunks(4, 1))),
        ),
    ];
    for (bad, broken) in failures {
        let mut machine = Machine::booted(&SMALL);
        machine.disk.broken = broken;
        machine.submit(Access::Read(chunks(1, 5)));
        assert_eq!(machine.run_for(SECOND / 10), []);
        for chunk in (1..10).filter(|&chunk| chunk != bad) {
            machine.submit(write_fua(sectors(chunk, 0, 1)));
            assert_eq!(machine.run_for(SECOND / 10), [Pass]);
        }
        machine.server().background_copy = true;
        machine.run_for(5 * SECOND);
        let status = machine.server().status;
        assert_eq!(status.stall, Some(Stall::Disk));
        assert_eq!(status.filled_bytes, status.total_bytes - CHUNK);
        machine.disk.broken = |_| false;
        assert_recovers(machine);
    }
}

#[test]
fn a_dead_disk_is_not_hammered() {
    let mut machine = Machine::booted(&DENSE);
    machine.disk.broken = |_| true;
    machine.server().background_copy = true;
    machine.run_for(5 * SECOND);
    assert!(machine.server().fetched.iter().all(|&chunk| chunk < 24));
    assert!(machine.take_trace().len() < 24 * 10);
}

#[test]
fn a_controller_that_stays_off_shows_as_a_stall_with_the_heartbeat_going_on() {
    let mut machine = Machine::booted(&SMALL);
    machine.disk.available = false;
    machine.server().background_copy = true;
    machine.run_for(4 * SECOND);
    assert_eq!(machine.server().status.stall, None);
    machine.run_for(2 * SECOND);
    assert_eq!(machine.server().status.stall, Some(Stall::Controller));
    machine.disk.available = true;
    assert_recovers(machine);
}

#[test]
fn last_words_get_through_whatever_was_going_on() {
    let mut machine = Machine::booted(&SMALL);
    machine.submit(Access::Read(chunks(1, 2)));
    machine.run_until(|machine| !machine.server().fetched.is_empty());
    let cause = String::from("internal error");
    assert!(
        machine
            .service
            .last_words(&machine.clock, cause.clone(), SECOND)
    );
    assert_eq!(machine.server().error, Some(cause));
}

#[test]
fn last_words_are_not_waited_for_past_their_time() {
    let mut machine = Machine::booted(&SMALL);
    begin_outage(&machine, 60);
    let start = machine.clock.now();
    assert!(
        !machine
            .service
            .last_words(&machine.clock, "oh".into(), 2 * SECOND)
    );
    assert_eq!((machine.clock.now() - start).as_secs(), 2);
}
