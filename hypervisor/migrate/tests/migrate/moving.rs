//! Migrations that nothing disturbs.

use std::time::Duration;

use lostwax_migrate::Landed;
use lostwax_wire::Verdict;

use crate::sim::disk::is_bootable;
use crate::sim::world::{End, World};
use crate::sim::{self, Guest, Load, MIB, Outcome};

/// The destination has just what the guest had when it last ran.
pub fn assert_moved(outcome: &Outcome<End<Guest>>) -> &Landed {
    let landed = outcome.received.as_ref().unwrap().as_ref().unwrap();
    let (source, destination) = (&outcome.source, &outcome.destination);
    for range in sim::instance().ram {
        let range = range.start as usize..range.end as usize;
        assert!(source.role.memory[range.clone()] == destination.role.memory[range]);
    }
    let between_tables = 1024..source.disk.bytes.len() - 512;
    assert!(source.disk.bytes[between_tables.clone()] == destination.disk.flushed[between_tables]);
    assert!(is_bootable(&destination.disk.flushed) && !is_bootable(&source.disk.flushed));
    assert!(!source.role.is_running);
    landed
}

#[test]
fn memory_and_disk_arrive_whole_over_garbage_while_the_guest_and_its_dma_write() {
    for seed in 0..6 {
        let outcome = sim::migrate(
            &World::new(None),
            Load {
                seed,
                ..Load::LIGHT
            },
        );
        let landed = assert_moved(&outcome);
        assert_eq!(landed.parts[0].bytes, [42; 900]);
        assert_eq!(landed.progress.throttle_percent, 0);
        assert!(landed.elapsed > Duration::ZERO);
        let lodging = &outcome.destination.role.memory[4 * MIB as usize..5 * MIB as usize];
        assert!(lodging.iter().all(|&byte| byte == 0xA5));
    }
}

#[test]
fn zeros_cross_no_wire_and_nothing_crosses_in_clear() {
    let world = World::new(None);
    let progress = assert_moved(&sim::migrate(&world, Load::LIGHT)).progress;
    let tapped = &world.state().tapped;
    let counted = progress.memory_sent_bytes + progress.disk_sent_bytes;
    assert!((counted..counted + 2048).contains(&(tapped.len() as u64)));
    assert!(counted < (progress.memory_bytes + progress.disk_bytes) / 6);
    assert!(
        !tapped
            .windows(Guest::SECRET.len())
            .any(|it| it == Guest::SECRET)
    );
}

#[test]
fn a_guest_that_writes_faster_than_the_link_is_slowed_until_the_pause_is_short() {
    let load = Load {
        pages: 40,
        is_random: true,
        ..Load::LIGHT
    };
    let outcome = sim::migrate(&World::new(None), load);
    let progress = assert_moved(&outcome).progress;
    assert!(progress.throttle_percent > 0);
    assert!(progress.paused_ms <= 300, "{progress:?}");
}

#[test]
fn a_guest_that_is_never_quiet_stays_and_the_record_says_why() {
    let world = World::new(None);
    let outcome = sim::migrate(
        &world,
        Load {
            restless: u32::MAX,
            pages: 0,
            ..Load::LIGHT
        },
    );
    assert!(outcome.source.role.is_running);
    assert_eq!(world.state().verdict, Verdict::Aborted);
    assert!(world.state().causes[0].contains("a CPU is handling an interrupt"));
}
