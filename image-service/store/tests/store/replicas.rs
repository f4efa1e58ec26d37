use std::fs;

use lostwax_store::{Activity, ChangeCursor, LineNumber, LogLine, News, RunId, Traffic};
use lostwax_wire::{DeploymentId, Status};
use proptest::prelude::*;

use crate::disks::bootable;
use crate::fixture::Fixture;

fn id(number: u128) -> DeploymentId {
    DeploymentId(number.to_be_bytes())
}

#[test]
fn a_reader_hears_of_each_change_once_or_of_a_gap() {
    let fixture = Fixture::new();
    let (store, cursor) = (&fixture.store, &mut ChangeCursor::default());
    let announce = |numbers: std::ops::Range<u128>| {
        store
            .announce_changes(&Vec::from_iter(numbers.map(id)))
            .unwrap();
    };
    let of = |numbers: std::ops::Range<u128>| News::Of(numbers.map(id).collect());
    assert_eq!(store.changes(cursor).unwrap(), of(0..0));
    announce(0..2);
    announce(2..3);
    assert_eq!(store.changes(cursor).unwrap(), of(0..3));
    assert_eq!(store.changes(cursor).unwrap(), of(0..0));
    announce(0..1024);
    assert_eq!(store.changes(cursor).unwrap(), of(0..1024));
    announce(0..1025);
    assert_eq!(store.changes(cursor).unwrap(), News::Gap);

    // A list that was damaged starts again, and may grow past the reader's count.
    fs::write(fixture.folder.path().join("changes"), "{").unwrap();
    announce(0..2053);
    assert_eq!(store.changes(cursor).unwrap(), News::Gap);
    fs::remove_file(fixture.folder.path().join("changes")).unwrap();
    assert_eq!(store.changes(cursor).unwrap(), News::Gap);

    fs::remove_dir_all(fixture.folder.path()).unwrap();
    assert!(store.changes(cursor).is_err());
}

#[test]
fn the_counts_of_replicas_add_up_however_they_are_merged() {
    let runs = [(); 3].map(|()| RunId::draw().unwrap());
    proptest!(|(sightings in prop::collection::vec((0..3_usize, 0..1000_u64), 0..30))| {
        let (mut activity, mut highest) = (Activity::default(), [0; 3]);
        activity.traffic.wire_bytes = 7;
        for (run, wire_bytes) in sightings {
            activity.merge_share(runs[run], Traffic { wire_bytes, ..Traffic::default() });
            highest[run] = highest[run].max(wire_bytes);
        }
        prop_assert_eq!(activity.traffic.wire_bytes, 7 + highest.iter().sum::<u64>());
    });
}

#[test]
fn a_line_that_two_replicas_were_sent_is_kept_once() {
    let number = Some(LineNumber { boot: 1, line: 1 });
    let (text, mut activity) = ("a".into(), Activity::default());
    let line = LogLine { number, text };
    assert!(activity.append(&line));
    let stored = serde_json::to_string(&activity).unwrap();
    assert!(
        !serde_json::from_str::<Activity>(&stored)
            .unwrap()
            .append(&line)
    );
}

#[test]
fn a_new_report_overrules_one_from_a_replica_whose_clock_is_ahead() {
    let mut record = Fixture::new().deploy(&bootable(), None).unwrap();
    let ahead = Some((
        Status::default(),
        record.created + std::time::Duration::from_secs(3600),
    ));
    record.merge_report(ahead);
    record.take_report(Status {
        exits: 1,
        ..Status::default()
    });
    record.merge_report(ahead);
    assert_eq!(record.activity.report.unwrap().0.exits, 1);
}
