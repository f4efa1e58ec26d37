//! A disk that fails a flush drops its cache, and calls the next flush a success.

use lostwax_hal::Verdict::{Fail, Pass};
use lostwax_hal::{Access, DiskOp, Verdict};

use crate::sim::{
    Act, Machine, SECOND, SMALL, Survivors, View, chunks, said, sectors, write, write_fua,
};

/// Makes the engine's nth flush from now fail, unless the copy ends first. Says whether it did.
fn fail_flush(machine: &mut Machine, n: usize) -> (bool, Vec<Verdict>) {
    machine.take_trace();
    let mut flushes = 0;
    let mut verdicts = machine.run_until(|machine| {
        let trace = machine.take_trace().into_iter();
        flushes += trace.filter(|&act| act == Act::Disk(DiskOp::Flush)).count();
        flushes > n || machine.engine().is_complete()
    });
    if flushes > n {
        machine.disk.broken = |op| op == DiskOp::Flush;
        machine.model.cache_lost();
        verdicts.extend(machine.run_until(|machine| !machine.disk.is_busy()));
        machine.disk.broken = |_| false;
    }
    (flushes > n, verdicts)
}

fn assert_ends_well(mut machine: Machine) {
    machine.finish();
    let machine = machine.after_power_cut(Survivors::None);
    machine.check_bare([SMALL.whole()]);
}

#[test]
fn whichever_flush_of_the_copy_fails_the_disk_ends_up_whole() {
    for n in 0.. {
        let mut machine = Machine::booted(&SMALL);
        machine.server().background_copy = true;
        if !fail_flush(&mut machine, n).0 {
            // A commit on the way, one for the data, one for the tables, and the release.
            assert_eq!(n, 10);
            break;
        }
        assert_eq!(machine.perform(Access::Flush), Pass);
        assert_ends_well(machine);
    }
}

#[test]
fn whichever_flush_under_a_durable_write_fails_the_write_is_kept() {
    for (span, flushes) in [(sectors(1, 127, 2), 3), (sectors(0, 127, 2), 4)] {
        for n in 0..flushes {
            let mut machine = Machine::booted(&SMALL);
            machine.submit(write_fua(span));
            assert_eq!(fail_flush(&mut machine, n), (true, vec![]));
            assert_ne!(machine.drain(), [Fail]);
            let mut machine = machine.after_power_cut(Survivors::None);
            machine.boot().unwrap();
            assert_ends_well(machine);
        }
    }
}

#[test]
fn the_guest_hears_once_that_its_writes_may_be_lost() {
    let mut machine = Machine::booted(&SMALL);
    machine.perform(write(sectors(1, 5, 2)));
    machine.submit(Access::Flush);
    assert_eq!(fail_flush(&mut machine, 0), (true, vec![Fail]));
    assert_eq!(machine.perform(Access::Flush), Pass);
    assert_ends_well(machine);
}

#[test]
fn every_flush_that_waited_for_the_failed_one_fails() {
    let mut machine = Machine::booted(&SMALL);
    machine.perform(write(sectors(1, 5, 2)));
    machine.submit(Access::Flush);
    machine.submit(Access::Flush);
    assert_eq!(fail_flush(&mut machine, 0), (true, vec![Fail, Fail]));
    assert_eq!(machine.perform(Access::Flush), Pass);
}

#[test]
fn the_hypervisor_stays_until_the_guest_has_heard() {
    let mut machine = Machine::booted(&SMALL);
    machine.perform(write(sectors(1, 5, 2)));
    machine.server().background_copy = true;
    assert!(fail_flush(&mut machine, 0).0);
    machine.run_until(|machine| machine.engine().is_complete());
    machine.server().released = true;
    machine.run_for(3 * SECOND);
    assert!(!machine.engine().is_released());
    assert_eq!(machine.perform(Access::Flush), Fail);
    machine.run_until(|machine| machine.engine().is_released());
}

#[test]
fn a_second_failure_is_passed_on_too() {
    let mut machine = Machine::booted(&SMALL);
    machine.perform(write(sectors(1, 5, 2)));
    for _ in 0..2 {
        machine.submit(Access::Flush);
        assert_eq!(fail_flush(&mut machine, 0), (true, vec![Fail]));
    }
}

#[test]
fn a_guest_whose_writes_were_flushed_hears_nothing() {
    let mut machine = Machine::booted(&SMALL);
    machine.perform(write(sectors(1, 5, 2)));
    machine.run_for(3 * SECOND);
    machine.perform(Access::Flush);
    machine.submit(write_fua(sectors(2, 0, 1)));
    fail_flush(&mut machine, 0);
    machine.drain();
    assert_eq!(machine.perform(Access::Flush), Pass);
}

#[test]
fn a_chunk_is_filled_again_around_what_the_guest_wrote() {
    let written = [sectors(1, 0, 3), sectors(1, 60, 1), sectors(2, 127, 2)];
    let mut machine = Machine::booted(&SMALL);
    let mut kept = Vec::new();
    for span in written {
        machine.perform(write(span));
        kept.push((span, machine.disk.medium.peek(span)));
    }
    // The disk stores the guest's sectors, and drops ours.
    for (span, bytes) in &kept {
        machine.disk.tamper(span.offset, bytes);
    }
    machine.submit(Access::Flush);
    fail_flush(&mut machine, 0);
    assert_eq!(machine.perform(Access::Flush), Pass);

    let mut machine = machine.after_power_cut(Survivors::None);
    machine.boot().unwrap();
    machine.read(chunks(1, 3));
    assert_eq!(machine.server().fetched, []);
    for (span, bytes) in kept {
        assert!(machine.disk.medium.peek(span) == bytes);
    }
}

#[test]
fn a_guests_flush_does_not_run_beside_ours() {
    let mut machine = Machine::booted(&SMALL);
    machine.side_by_side = true;
    machine.perform(write(chunks(10, 1)));
    machine.disk.broken = |op| op == DiskOp::Flush;
    machine.submit(write_fua(chunks(3, 1)));
    machine.take_trace();
    machine.run_until(|m| m.take_trace().contains(&Act::Disk(DiskOp::Flush)));
    machine.submit(Access::Flush);
    let verdicts = machine.run_until(|_| said("the disk reported an error") > 0);
    assert_eq!(verdicts, [Fail]);
}

#[test]
fn a_guest_that_never_flushes_is_committed_for_now_and_then() {
    let view = Box::leak(Box::new(View::new(1100, &[])));
    let mut machine = Machine::booted(view);
    machine.take_trace();
    for chunk in 1..1100 {
        assert_eq!(machine.perform(write(sectors(chunk, 0, 1))), Pass);
    }
    let trace = machine.take_trace().into_iter();
    assert_eq!(trace.filter(|&a| a == Act::Disk(DiskOp::Flush)).count(), 3);
}
