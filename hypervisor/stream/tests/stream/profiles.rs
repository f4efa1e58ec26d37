//! Recording a boot, and fetching ahead of the next.

use lostwax_hal::{Access, Verdict};
use lostwax_stream::{Activity, Turn};
use lostwax_wire::{MAX_PROFILE_CHUNKS, Profile, Request, Stage, Status};

use crate::sim::{
    CHUNK, DENSE, Machine, SECOND, SMALL, Survivors, View, chunks, clear, sectors, write,
};

fn recording(view: &'static View) -> Machine {
    let mut machine = Machine::new(view);
    machine.server().profile = Profile::Record;
    machine.boot().unwrap();
    machine
}

fn with_profile(view: &'static View, profile: &[u32]) -> Machine {
    let mut machine = Machine::new(view);
    machine.server().offer_profile(profile);
    machine.boot().unwrap();
    machine
}

#[test]
fn first_touches_are_recorded_in_order_until_the_os_is_calm() {
    let mut machine = recording(&SMALL);
    machine.read(sectors(6, 127, 2));
    machine.perform(clear(chunks(9, 1)));
    machine.read(chunks(10, 1));
    machine.run_for(20 * SECOND);
    machine.engine().status().stage = Stage::Os;
    machine.run_for(20 * SECOND);
    machine.perform(write(sectors(3, 0, 1)));
    machine.run_for(10 * SECOND);
    machine.read(chunks(1, 3));
    machine.run_for(14 * SECOND);
    assert!(!machine.server().recording.1);
    machine.run_for(2 * SECOND);
    machine.read(chunks(0, 1));
    machine.finish();
    assert_eq!(machine.server().recording, (vec![6, 7, 3, 1, 2], true));
}

#[test]
fn an_outage_is_not_taken_for_the_end_of_a_boot() {
    let mut machine = recording(&SMALL);
    machine.engine().status().stage = Stage::Os;
    let now = machine.clock.peek();
    machine.server().outage = Some((now..now + 30 * SECOND, None));
    machine.read(chunks(6, 1));
    machine.read(chunks(1, 1));
    machine.finish();
    assert_eq!(machine.server().recording, (vec![6, 1], true));
}

#[test]
fn a_recording_ends_at_its_size_limit() {
    const LIMIT: u64 = MAX_PROFILE_CHUNKS as u64;
    let mut machine = recording(Box::leak(Box::new(View::new(LIMIT + 64, &[]))));
    machine.server().loss_percent = 10;
    for first in (1..LIMIT + 32).step_by(16) {
        machine.submit(Access::Read(chunks(first, 16)));
        machine.mediate();
        machine.withdraw();
    }
    machine.run_until(|machine| machine.server().recording.1);
    assert!(machine.server().recording.0 == Vec::from_iter(1..=LIMIT as u32));
}

#[test]
fn a_recording_ends_at_its_time_limit() {
    let mut machine = recording(&SMALL);
    machine.read(chunks(1, 1));
    machine.clock.advance(295 * SECOND);
    machine.run_for(SECOND);
    assert!(!machine.server().recording.1);
    machine.run_for(5 * SECOND);
    assert_eq!(machine.server().recording, (vec![1], true));
}

#[test]
fn the_farewell_waits_for_the_recording() {
    let mut machine = recording(&SMALL);
    machine.read(chunks(1, 1));
    machine.server().ignores = |request| matches!(request, Request::Trace { .. });
    machine.server().background_copy = true;
    machine.server().released = true;
    machine.run_for(2 * SECOND);
    assert!(machine.engine().is_complete() && !machine.engine().is_released());
    machine.server().ignores = |_| false;
    machine.finish();
    assert_eq!(machine.server().recording, (vec![1], true));
}

#[test]
fn neither_a_resumed_boot_nor_an_empty_one_leaves_a_profile() {
    let mut resumed = recording(&SMALL).after_power_cut(Survivors::None);
    resumed.boot().unwrap();
    resumed.read(chunks(1, 1));
    for mut machine in [resumed, recording(&SMALL)] {
        machine.finish();
        assert_eq!(machine.server().recording, (vec![], false));
    }
}

#[test]
fn the_profile_is_filled_with_the_background_off_and_then_the_engine_rests() {
    let mut machine = with_profile(&SMALL, &[9, 4, 10, 1, 14, 9, 5000]);
    machine.turn = Turn::Spare;
    machine.server().moderation.busy_share_percent = 0;
    machine.run_for(SECOND / 10);
    assert_eq!(machine.server().fetched, [9, 1]);
    assert_eq!(machine.engine().status().filled_bytes, 3 * CHUNK);
    assert_eq!(machine.poll(), Activity::Resting);
    for chunk in [9, 4, 1] {
        machine.submit(Access::Read(chunks(chunk, 1)));
    }
    assert_eq!(machine.mediate(), [Verdict::Pass; 3]);
}

#[test]
fn the_profile_comes_before_the_background_and_after_a_demand() {
    let profile = Vec::from_iter((300..400).rev());
    let mut machine = with_profile(&DENSE, &profile);
    machine.server().background_copy = true;
    machine.read(chunks(500, 1));
    machine.run_until(|machine| machine.server().fetched.len() > 101);
    let server = machine.server();
    assert_eq!(server.demanded, [500]);
    let expected = [500].into_iter().chain((300..400).rev()).chain([0]);
    assert_eq!(server.fetched[..102], Vec::from_iter(expected));
}

/// A boot loader that never idles, and exits twice for each read. Its host works while the engine
/// calls it urgent, but for no more than a few polls.
fn boot_loader(mut machine: Machine, order: &[u32]) -> Status {
    machine.turn = Turn::Borrowed;
    machine.clock.tick = SECOND / 10_000;
    for &chunk in order {
        machine.read(chunks(chunk.into(), 1));
        for _ in 0..2 {
            (0..5).find(|_| machine.poll() != Activity::Urgent);
        }
    }
    *machine.engine().status()
}

#[test]
fn with_a_profile_a_boot_loader_hardly_waits() {
    let order = Vec::from_iter((1..400).map(|n| n * 7 % 599));
    let without = boot_loader(Machine::booted(&DENSE), &order);
    assert_eq!(
        (without.guest_reads, without.guest_reads_waited),
        (399, 399)
    );
    let with = boot_loader(with_profile(&DENSE, &order), &order);
    assert_eq!(with.guest_reads, 399);
    assert!(with.guest_reads_waited < 10, "{with:?}");
}

#[test]
fn a_busy_cpu_is_taken_only_while_the_guest_is_near() {
    let mut machine = with_profile(&DENSE, &Vec::from_iter(1..600));
    machine.turn = Turn::Borrowed;
    machine.server().moderation.busy_share_percent = 0;
    let mut filled_after_reading = |chunk| {
        machine.read(chunks(chunk, 1));
        while machine.poll() == Activity::Urgent {}
        machine.run_for(SECOND);
        machine.engine().status().filled_bytes / CHUNK
    };
    assert!((256..280).contains(&filled_after_reading(1)));
    assert!((355..380).contains(&filled_after_reading(100)));
}

#[test]
fn a_profile_that_does_not_decode_is_done_without() {
    let mut machine = Machine::new(&SMALL);
    machine.server().offer_profile(&[1]);
    let mut server = machine.server();
    server.profile_object.as_mut().unwrap().bytes.truncate(5);
    drop(server);
    machine.boot().unwrap();
    machine.finish();
    machine.check_bare([SMALL.whole()]);
}
