//! Checkpoints in the store's upkeep.

use std::fs;
use std::io::Cursor;

use lostwax_store::{Capture, GcOptions, RestoreOptions, SavedPart, SavedState, Store};

use crate::disks::bootable;
use crate::fixture::{Fixture, assert_mentions, name};

/// A backup of [`saved`], as the first release with checkpoints wrote it. It must never change.
const SAMPLE: &[u8] = include_bytes!("checkpoint-1.backup");

const HIGH: u64 = 5 << 30;

fn state() -> SavedState {
    let part = SavedPart {
        name: "cpu 0".into(),
        version: 3,
        bytes: b"registers".into(),
    };
    SavedState {
        format: 1,
        offer: b"offer".into(),
        parts: vec![part],
    }
}

/// A store with nothing but the checkpoint "saved".
fn saved() -> Fixture {
    let of = Fixture::new().deploy(&bootable(), None).unwrap();
    let fixture = Fixture::new();
    let [mut memory, mut disk] = [(); 2].map(|()| fixture.store.scratch().unwrap());
    memory.write(HIGH, b"page").unwrap();
    disk.write(512, b"sector").unwrap();
    let capture = Capture {
        memory,
        memory_bytes: 4096,
        memory_end: HIGH + 4096,
        disk,
        disk_bytes: 1024,
        state: state(),
    };
    fixture
        .store
        .save_checkpoint(&name("saved"), &of, capture)
        .unwrap();
    fixture
}

#[track_caller]
fn assert_whole(store: &Store) {
    let checkpoint = store.checkpoint(&name("saved")).unwrap().unwrap();
    assert_eq!(
        (checkpoint.memory_bytes, checkpoint.disk_bytes),
        (4096, 1024)
    );
    assert_eq!(checkpoint.lineage.origin, checkpoint.deployment);
    assert_eq!(checkpoint.lineage.image, Some(name("image")));
    let reader = store.read_checkpoint(&checkpoint).unwrap();
    let (mut page, mut sector) = ([0; 4], [0; 6]);
    reader.memory.read_at(HIGH, &mut page).unwrap();
    reader.disk.read_at(512, &mut sector).unwrap();
    assert_eq!(
        (&page, &sector, reader.state),
        (b"page", b"sector", state())
    );
}

fn restore(store: &Store, backup: &[u8]) -> usize {
    let restored = store.restore(
        Cursor::new(backup),
        RestoreOptions::default(),
        &mut |_, _| {},
    );
    restored.unwrap().checkpoints.len()
}

#[test]
fn a_checkpoint_of_the_first_format_still_opens() {
    let fixture = Fixture::new();
    assert_eq!(restore(&fixture.store, SAMPLE), 1);
    assert_whole(&fixture.store);
}

#[test]
fn damage_to_a_checkpoint_is_named_and_a_backup_mends_it() {
    let (fixture, mut backup) = (saved(), Vec::new());
    let store = &fixture.store;
    store.backup(&mut backup, &mut |_, _| {}).unwrap();
    let affected = || store.verify(None, &mut |_, _| {}).unwrap().affected();
    assert!(affected().checkpoints.is_empty());
    fs::write(fixture.files("chunks").first().unwrap(), "rot").unwrap();
    assert_eq!(affected().checkpoints, [name("saved")]);

    assert_eq!(restore(store, &backup), 0);
    assert!(affected().checkpoints.is_empty());
    assert_whole(store);
}

#[test]
fn gc_takes_nothing_while_a_checkpoint_cannot_be_read() {
    let fixture = saved();
    let gc = || fixture.store.gc(GcOptions::default(), &mut |_| {});
    assert_eq!(gc().unwrap().chunks, 0);
    fs::write(fixture.folder.path().join("checkpoints/saved"), "rot").unwrap();
    assert_mentions(gc().unwrap_err(), &["a checkpoint", "damaged"]);
    fixture.store.remove_checkpoint(&name("saved")).unwrap();
    assert_eq!(gc().unwrap().chunks, 3);
}
