//! Commands that wait, and those behind them.

use std::collections::BTreeSet;

use lostwax_sim::nvme::bench::OTHER;
use lostwax_sim::nvme::queue::Queue;

use super::*;

fn ids(bench: &mut Bench, queue: u16) -> BTreeSet<u16> {
    bench.answers(queue).iter().map(|it| it.id).collect()
}

/// A third queue pair of 1024 entries, in the memory that `DATA` is in.
fn add_deep_queue(bench: &mut Bench) {
    let mut queue = Queue::new(3, 1024, 1024);
    (queue.sq, queue.cq) = (DATA, DATA - 4 * PAGE);
    bench.create(queue, None);
}

#[test]
fn a_held_command_is_overtaken_for_many_laps_and_then_runs_as_it_was_written() {
    let mut bench = booted();
    let held = sector(WRITE, 1000);
    bench.submit(1, [held]);
    assert_eq!(bench.controller.take_log(), []);
    for lba in 0..200 {
        bench.gate.on(1, |_| Verdict::Pass);
        bench.submit(1, [sector(READ, lba)]);
        assert_eq!(bench.answer(1, lba), Ok(0));
    }
    bench.controller.take_log();
    bench.decide(Verdict::Pass);
    assert_eq!(bench.controller.take_log(), [(1, held)]);
    assert_eq!(bench.answer(1, 1000), Ok(0));
}

#[test]
fn what_reaches_the_disk_is_what_the_gate_saw() {
    let mut bench = booted();
    bench.submit(1, [sector(READ, 5)]);
    let slot = bench.queues[&1].sq;
    bench.controller.ram.put(slot, &sector(WRITE, 6).bytes());
    bench.decide(Verdict::Pass);
    assert_eq!(bench.controller.take_log(), [(1, sector(READ, 5))]);
}

#[test]
fn a_full_deep_queue_leaves_room_for_others_and_drains_completely() {
    let mut bench = booted();
    add_deep_queue(&mut bench);
    bench.submit(3, (0..1023).map(|lba| sector(VERIFY, lba)));
    assert_eq!(bench.gate.held.len(), 64);

    bench.submit(1, [Entry::new(FLUSH, OTHER, &[]), sector(VERIFY, 2000)]);
    assert_eq!(bench.answer(1, 0), Ok(0));
    assert!(questions(&mut bench).contains(&Access::Read(sectors(2000, 1))));

    while !bench.gate.held.is_empty() {
        bench.decide(Verdict::Pass);
    }
    assert_eq!(ids(&mut bench, 3), (0..1023).collect());
}

#[test]
fn many_full_queues_share_a_bounded_number_of_tickets_evenly() {
    let mut bench = booted();
    for id in 3..16 {
        bench.create(Queue::new(id, 64, 64), None);
    }
    let flood = |id: u16| (0..63).map(move |n| sector(VERIFY, 100 * id + n));
    (1..16).for_each(|id| bench.submit(id, flood(id)));
    assert_eq!(bench.gate.held.len(), 128);

    bench.decide(Verdict::Pass);
    (1..16).for_each(|id| _ = bench.answers(id));
    bench.decide(Verdict::Pass);
    // The first queue had few commands left.
    for id in 2..16 {
        let share = bench.answers(id).len();
        assert!((8..=9).contains(&share), "queue {id} had {share}");
    }
}

#[test]
fn one_call_does_a_bounded_part_of_a_flood() {
    let mut bench = booted();
    add_deep_queue(&mut bench);
    let flush = |id| Entry::new(FLUSH, OTHER, &[]).with_id(id);
    bench.submit(3, (0..1023).map(flush));
    assert_eq!(bench.answers(3).len(), 512);
    bench.turn();
    assert_eq!(bench.answers(3).len(), 511);
}

#[test]
fn a_doorbell_that_overruns_or_takes_commands_back_is_ignored() {
    let mut bench = booted();
    bench.submit(1, [sector(READ, 1), sector(READ, 2)]);
    for tail in [0, 1, 64, 0xFFFF] {
        bench.write_at(bench.controller.submission_doorbell(1), tail);
    }
    bench.decide(Verdict::Pass);
    assert_eq!(ids(&mut bench, 1), [1, 2].into());
    assert!(bench.gate.held.is_empty());
}

#[test]
fn deleting_a_queue_cancels_its_held_commands_and_no_others() {
    let mut bench = booted();
    bench.submit(1, [sector(WRITE, 1)]);
    bench.submit(2, [sector(WRITE, 2)]);
    for entry in bench.queues[&1].deletion() {
        assert_eq!(bench.ask(entry), Ok(0));
    }
    assert_eq!(bench.gate.held, [1].into());

    bench.create(Queue::new(1, 8, 8), Some(1));
    bench.controller.take_log();
    bench.decide(Verdict::Pass);
    assert_eq!(bench.controller.take_log(), [(2, sector(WRITE, 2))]);
    assert_eq!(access_of(&mut bench, sector(READ, 3)).len(), 1);
}

#[test]
fn an_abort_ends_a_held_or_unread_command_and_no_other() {
    let mut bench = booted();
    add_deep_queue(&mut bench);
    bench.submit(3, (0..100).map(|lba| sector(VERIFY, lba)));
    // The gate has seen the first and not the second. The third does not exist.
    for id in [9, 90, 500] {
        assert_eq!(bench.ask(Entry::admin(ABORT, &[id << 16 | 3])), Ok(1));
        if id < 100 {
            assert_eq!(bench.answer(3, id as u16), Err(MISSING_FUSED_COMMAND));
        }
    }
    while !bench.gate.held.is_empty() {
        bench.decide(Verdict::Pass);
    }
    let others: BTreeSet<_> = (0..100).filter(|id| ![9, 90].contains(id)).collect();
    assert_eq!(ids(&mut bench, 3), others);
}

#[test]
fn an_aborted_flush_fails_in_a_way_that_no_driver_takes_for_done() {
    let mut bench = booted();
    add_deep_queue(&mut bench);
    bench.submit(3, [Entry::new(FLUSH, ROOT, &[])]);
    assert_eq!(bench.ask(Entry::admin(ABORT, &[3])), Ok(1));
    assert_eq!(bench.answer(3, 0), Err(LBA_OUT_OF_RANGE));
}

#[test]
fn after_a_reset_over_a_long_wait_commands_fail_in_time_until_a_held_one_passes() {
    let mut bench = booted();
    let wait = |bench: &mut Bench, seconds| {
        pass_seconds(bench, seconds);
        bench.turn();
    };
    // A reset after a short wait changes nothing.
    for seconds in [1, 60] {
        bench.submit(1, [sector(READ, 1)]);
        wait(&mut bench, seconds);
        assert_eq!(bench.answers(1), []);
        bench.disable();
        bench.boot();
    }
    add_deep_queue(&mut bench);
    bench.submit(3, (0..100).map(|lba| sector(VERIFY, lba)));
    wait(&mut bench, 24);
    assert_eq!(bench.answers(3), []);
    wait(&mut bench, 1);
    let answers = bench.answers(3);
    assert!(answers.len() == 100 && answers.iter().all(|it| it.outcome.is_err()));
    assert!(bench.gate.held.is_empty());

    assert_eq!(access_of(&mut bench, sector(READ, 2)).len(), 1);
    bench.submit(1, [sector(READ, 3)]);
    wait(&mut bench, 100);
    assert_eq!(bench.answers(1), []);
}
