//! The operator's settings for the background copy.

use std::time::Duration;

use lostwax_hal::{Access, DiskOp};
use lostwax_stream::{Activity, Turn};
use lostwax_wire::{Blob, Encoding, Moderation};

use crate::sim::{Act, CHUNK, DENSE, Machine, SECOND, chunks, sectors};

const MILLISECOND: Duration = Duration::from_millis(1);

/// A machine that has heard its orders, and whose chunks each take 47 datagrams.
fn copying(change: impl FnOnce(&mut Moderation)) -> Machine {
    let mut machine = Machine::booted(&DENSE);
    for (&chunk, blob) in &mut machine.server().store {
        let (encoding, bytes) = (Encoding::Raw, DENSE.contents.read(chunks(chunk, 1)));
        *blob = Blob { encoding, bytes };
    }
    change(&mut machine.server().moderation);
    machine.run_for(SECOND / 10);
    machine.server().background_copy = true;
    machine.clock.tick = MILLISECOND / 2;
    machine
}

fn filled(machine: &mut Machine) -> u64 {
    machine.engine().status().filled_bytes / CHUNK
}

/// How many chunks are copied in a second, in which the guest issues this many commands.
fn copied_under(machine: &mut Machine, commands: u32) -> u64 {
    let before = filled(machine);
    for _ in 0..commands {
        machine.read(sectors(600, 0, 1));
        machine.run_for(SECOND / commands);
    }
    filled(machine) - before
}

/// A guest that is busy on all its CPUs, and takes an interrupt every 4 ms. Yields how many polls
/// the engine asked for beyond those.
fn compute(machine: &mut Machine, time: Duration) -> u32 {
    machine.turn = Turn::Borrowed;
    let (end, mut extra) = (machine.clock.peek() + time, 0);
    while machine.clock.peek() < end {
        machine.clock.advance(4 * MILLISECOND);
        while machine.poll() == Activity::Earned {
            extra += 1;
        }
    }
    extra
}

#[test]
fn with_no_share_the_copy_stops_above_the_threshold_for_the_suspend_interval() {
    let mut machine = copying(|m| (m.busy_share_percent, m.suspend_interval_ms) = (0, 2000));
    assert!(copied_under(&mut machine, 9) > 50);
    assert!(copied_under(&mut machine, 9) > 50);
    copied_under(&mut machine, 50);
    assert_eq!(copied_under(&mut machine, 50), 0);

    let before = filled(&mut machine);
    machine.run_for(1900 * MILLISECOND);
    assert_eq!(filled(&mut machine), before);
    machine.run_for(200 * MILLISECOND);
    assert!(filled(&mut machine) > before);
}

#[test]
fn new_settings_reach_a_copy_that_is_suspended() {
    let changes: [fn(&mut Moderation); 2] = [
        |m| (m.guest_io_threshold, m.suspend_interval_ms) = (100, 1),
        |m| m.busy_share_percent = 50,
    ];
    for change in changes {
        let mut machine =
            copying(|m| (m.busy_share_percent, m.suspend_interval_ms) = (0, u32::MAX));
        copied_under(&mut machine, 50);
        assert_eq!(copied_under(&mut machine, 50), 0);
        change(&mut machine.server().moderation);
        assert!(copied_under(&mut machine, 50) > 20);
    }
}

#[test]
fn with_a_threshold_of_zero_one_command_makes_the_guest_busy() {
    let mut machine = copying(|m| (m.busy_share_percent, m.guest_io_threshold) = (0, 0));
    assert_eq!(copied_under(&mut machine, 1), 0);
}

#[test]
fn background_writes_keep_their_interval_and_demands_do_not() {
    let mut machine = copying(|m| m.write_interval_ms = 500);
    machine.run_until(|machine| filled(machine) > 0);
    machine.take_trace();
    machine.run_for(2200 * MILLISECOND);
    let is_fill = |act: &Act| matches!(act, Act::Disk(DiskOp::Write(s)) if s.length >= CHUNK);
    assert_eq!(machine.take_trace().into_iter().filter(is_fill).count(), 4);
    assert_eq!(machine.poll(), Activity::Resting);
    machine.submit(Access::Read(chunks(300, 2)));
    assert_eq!(machine.run_for(50 * MILLISECOND).len(), 1);
}

#[test]
fn a_rush_heeds_no_orders() {
    let mut machine = copying(|m| (m.write_interval_ms, m.busy_share_percent) = (u32::MAX, 0));
    machine.server().background_copy = false;
    machine.engine().rush();
    machine.run_until(|machine| filled(machine) > 50);
}

#[test]
fn under_a_busy_cpu_the_copy_keeps_its_share_and_asks_for_nothing_twice() {
    // A poll is charged from one reading of the clock to the next, and takes 12 datagrams.
    let cost_of_a_chunk = 47.0 / 12.0 * 50e-6;
    for (percent, seconds) in [(1, 5), (5, 2)] {
        let mut machine = copying(|m| m.busy_share_percent = percent);
        machine.clock.tick = MILLISECOND / 20;
        compute(&mut machine, SECOND / 4);
        let extra_polls = compute(&mut machine, seconds * SECOND);
        let share = filled(&mut machine) as f64 * cost_of_a_chunk / f64::from(seconds);
        let of_what_was_ordered = 100.0 * share / f64::from(percent);
        assert!((0.8..1.1).contains(&of_what_was_ordered), "{share}");
        assert!(extra_polls > 0);
        let server = machine.server();
        assert!(server.fetched.is_sorted_by(|a, b| a < b));
        assert_eq!(server.status.stall, None);
    }
}

#[test]
fn a_busy_guest_that_halts_now_and_then_gives_more_and_lends_nothing() {
    let copied = |halted| {
        let mut machine = copying(|m| (m.busy_share_percent, m.guest_io_threshold) = (1, 0));
        machine.clock.tick = MILLISECOND / 20;
        machine.read(sectors(600, 0, 1));
        compute(&mut machine, SECOND / 4);
        let (before, mut lent) = (filled(&mut machine), 0);
        for _ in 0..200 {
            if let Some(turn) = halted {
                machine.turn = turn;
                machine.run_for(MILLISECOND);
            }
            lent += compute(&mut machine, MILLISECOND);
        }
        (filled(&mut machine) - before, lent)
    };
    let [busy, spare, idle] = [None, Some(Turn::Spare), Some(Turn::Idle)].map(copied);
    assert!(
        busy.1 > 0 && spare.1 == 0 && idle.1 == 0,
        "{busy:?} {spare:?} {idle:?}"
    );
    assert!(
        busy.0 < spare.0 && spare.0 < idle.0,
        "{busy:?} {spare:?} {idle:?}"
    );
}

#[test]
fn an_answer_that_waited_for_a_sleeping_cpu_is_neither_a_loss_nor_a_stall() {
    let mut machine = copying(|_| {});
    machine.run_until(|machine| !machine.server().fetched.is_empty());
    for _ in 0..40 {
        machine.clock.advance(5 * SECOND);
        machine.poll();
        assert_eq!(machine.engine().status().stall, None);
    }
    assert!(machine.server().fetched.is_sorted_by(|a, b| a < b));
}

#[test]
fn a_boot_that_fetches_on_demand_uses_up_the_share() {
    let mut machine = copying(|_| {});
    machine.turn = Turn::Spare;
    for chunk in 300..340 {
        machine.read(chunks(chunk, 1));
        machine.run_for(20 * MILLISECOND);
    }
    assert!(machine.server().fetched.iter().all(|&chunk| chunk >= 300));
    machine.run_until(|machine| filled(machine) > 40);
}

#[test]
fn a_guest_whose_few_reads_wait_long_is_busy() {
    let mut machine = copying(|m| (m.busy_share_percent, m.suspend_interval_ms) = (0, 2000));
    machine.submit(Access::Read(chunks(599, 1)));
    machine.mediate();
    machine.poll();
    machine.clock.advance(150 * MILLISECOND);
    machine.run_until(|machine| machine.held.is_empty());
    machine.run_for(100 * MILLISECOND);
    assert_eq!(copied_under(&mut machine, 1), 0);
}
