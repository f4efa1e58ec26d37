//! Promise 8, with each fault at many moments, and at every turn around the hand-over.

use std::time::Duration;

use lostwax_hal::{Disk, DiskOp};
use lostwax_migrate::Fence;
use lostwax_wire::Verdict;

use crate::moving::assert_moved;
use crate::sim::disk::{MemoryDisk, is_bootable};
use crate::sim::world::{Fault, OUTAGE, Side, TICK, World};
use crate::sim::{self, Guest, Load};

const LOAD: Load = Load {
    pages: 0,
    ..Load::LIGHT
};

fn moments() -> impl Iterator<Item = Duration> {
    let world = World::new(None);
    assert_moved(&sim::migrate(&world, LOAD));
    let paused_at = world.state().paused_at.unwrap();
    let end = world.state().decided_at;
    let early = (1..5).map(move |fifth| paused_at * fifth / 5);
    let paused = [paused_at, (paused_at + end) / 2];
    early
        .chain(paused)
        .chain((0..20).map(move |n| end + 3 * TICK - TICK * n))
}

/// Returns the verdict, once a machine that was killed has come back and asked for it.
fn suffer(at: Duration, fault: Fault) -> Verdict {
    let world = World::new(Some((at, fault)));
    let outcome = sim::migrate(&world, LOAD);
    world.state().decide(Verdict::Aborted);
    let verdict = world.state().verdict;
    let (source, destination) = (&outcome.source, &outcome.destination);
    let has_landed = matches!(outcome.received, Some(Ok(_)));
    let case = format!("{fault:?} at {at:?}");
    if verdict == Verdict::Aborted {
        assert!(!has_landed, "{case}");
        assert!(!is_bootable(&destination.disk.bytes), "{case}");
        assert!(
            source.role.is_running || fault == Fault::Kill(Side::Source),
            "{case}"
        );
        assert!(
            !source.role.is_running || is_bootable(&source.disk.flushed),
            "{case}"
        );
    } else if has_landed {
        assert_moved(&outcome);
    } else {
        assert_eq!(fault, Fault::Kill(Side::Destination), "{case}");
        assert!(
            !source.role.is_running && !is_bootable(&source.disk.flushed),
            "{case}"
        );
        assert!(
            unfenced(&destination.disk.flushed) == unfenced(&source.disk.bytes),
            "{case}"
        );
    }
    verdict
}

fn unfenced(bytes: &[u8]) -> Vec<u8> {
    let mut disk = MemoryDisk::new(bytes.into());
    let fence = Fence::of(disk.info());
    assert_eq!(fence.stands(&mut disk), Ok(true));
    fence.set(&mut disk, false).unwrap();
    assert!(is_bootable(&disk.flushed) && fence.stands(&mut disk) == Ok(false));
    disk.flushed
}

/// The moments must lie on both sides of the hand-over.
fn sweep(fault: Fault) {
    let verdicts: Vec<_> = moments().map(|at| suffer(at, fault)).collect();
    assert!(verdicts.contains(&Verdict::Committed), "{verdicts:?}");
    assert!(verdicts.contains(&Verdict::Aborted), "{verdicts:?}");
}

#[test]
fn the_source_dies() {
    sweep(Fault::Kill(Side::Source));
}

#[test]
fn the_destination_dies() {
    sweep(Fault::Kill(Side::Destination));
}

#[test]
fn the_link_is_cut() {
    sweep(Fault::CutLink);
}

#[test]
fn a_byte_changes_on_the_way() {
    sweep(Fault::FlipBit);
}

#[test]
fn the_operator_cancels() {
    sweep(Fault::Cancel);
}

#[test]
fn the_image_service_is_down_for_a_while() {
    let verdicts: Vec<_> = moments()
        .step_by(2)
        .map(|at| suffer(at, Fault::StopService))
        .collect();
    assert!(verdicts.contains(&Verdict::Committed), "{verdicts:?}");
}

#[test]
fn no_pause_begins_while_the_image_service_is_down() {
    let outcome = sim::migrate(&World::new(Some((TICK, Fault::StopService))), LOAD);
    assert_moved(&outcome);
    assert!(outcome.source.role.longest_halt < Duration::from_secs(1));
}

#[test]
fn a_service_that_goes_just_before_the_pause_is_not_waited_for() {
    let world = World::new(None);
    sim::migrate(&world, LOAD);
    let at = world.state().paused_at.unwrap() - 4 * TICK;
    let world = World::new(Some((at, Fault::StopService)));
    let source = sim::migrate(&world, LOAD).source;
    assert_eq!(world.state().verdict, Verdict::Aborted);
    assert!(source.role.is_running && is_bootable(&source.disk.flushed));
    assert!(source.role.longest_halt < OUTAGE - Duration::from_secs(2));
}

#[test]
fn a_cancel_frees_a_source_whose_guest_keeps_its_disk_controller_in_reset() {
    let (guest, mut disk) = Guest::boot(LOAD);
    disk.jams_at = Some(|op| matches!(op, DiskOp::Read(_)));
    let world = World::new(Some((Duration::from_secs(1), Fault::Cancel)));
    assert!(
        sim::migrate_guest(&world, (guest, disk))
            .source
            .role
            .is_running
    );
}
