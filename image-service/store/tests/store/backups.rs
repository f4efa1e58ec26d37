use std::fs;
use std::io::Cursor;

use lostwax_store::{
    BackupError, ChangeCursor, Error, Lifecycle, NewTransfer, News, Outcome, Policy, PolicyChange,
    RestoreOptions, Restored, Wish,
};
use lostwax_wire::{DeploymentId, Milestone, State};

use crate::disks::{bootable, noise};
use crate::fixture::{Fixture, assert_mentions, binding, name};

const STATES: [State; 4] = [
    State::New,
    State::Streaming,
    State::Complete,
    State::Revoked,
];

fn backup(fixture: &Fixture) -> Vec<u8> {
    let mut file = Vec::new();
    fixture.store.backup(&mut file, &mut |_, _| {}).unwrap();
    file
}

fn restore(fixture: &Fixture, file: &[u8], include_new: bool) -> Result<Restored, BackupError> {
    let options = RestoreOptions { include_new };
    fixture
        .store
        .restore(Cursor::new(file), options, &mut |_, _| {})
}

fn state(fixture: &Fixture, id: DeploymentId) -> State {
    fixture
        .store
        .deployment(id)
        .unwrap()
        .unwrap()
        .lifecycle
        .state()
}

fn advance(fixture: &Fixture, id: DeploymentId, to: State) {
    let (store, bound) = (&fixture.store, binding(1 << 30));
    store
        .bind(&store.deployment(id).unwrap().unwrap(), &bound)
        .unwrap();
    let step = |lifecycle: &mut Lifecycle| match to {
        State::New => lifecycle.bind(&bound).unwrap(),
        State::Streaming => lifecycle.reach(Milestone::Streaming).unwrap(),
        State::Complete => lifecycle.reach(Milestone::Complete).unwrap(),
        State::Revoked => lifecycle.revoke(),
    };
    let updated = store.update_deployment(id, |record| {
        step(&mut record.lifecycle);
        Ok::<_, Error>(())
    });
    updated.unwrap();
}

/// A store whose deployment has been through every state, and a backup from each.
fn history() -> (Fixture, DeploymentId, [Vec<u8>; 4]) {
    let fixture = Fixture::new();
    let id = fixture.deploy(&bootable(), Some(b"\0secret")).unwrap().id;
    let backups = STATES.map(|state| {
        advance(&fixture, id, state);
        backup(&fixture)
    });
    (fixture, id, backups)
}

#[test]
fn of_the_stores_state_and_the_backups_the_later_holds() {
    let (_, id, backups) = history();
    for (had, first) in STATES.into_iter().zip(&backups) {
        let fixture = Fixture::new();
        restore(&fixture, first, true).unwrap();
        for (saved, second) in STATES.into_iter().zip(&backups) {
            let restored = restore(&fixture, second, true).unwrap();
            assert_eq!(state(&fixture, id), had.max(saved));
            assert_eq!(restored.kept.len(), usize::from(had >= saved));
        }
    }
}

#[test]
fn running_replicas_hear_of_what_was_restored() {
    let ((_, id, [_, streaming, _, revoked]), fixture) = (history(), Fixture::new());
    let mut cursor = ChangeCursor::default();
    for file in [streaming, revoked] {
        restore(&fixture, &file, false).unwrap();
        let news = fixture.store.changes(&mut cursor).unwrap();
        assert_eq!(news, News::Of([id].into()));
    }
}

#[test]
fn a_deployment_that_may_have_started_since_is_left_out_unless_asked_for() {
    let ((_, id, [new, ..]), fixture) = (history(), Fixture::new());
    let before = fixture.files("");
    assert_eq!(restore(&fixture, &new, false).unwrap().left_out, [id]);
    assert_eq!(fixture.files(""), before);
    assert_eq!(restore(&fixture, &new, true).unwrap().restored, [id]);
}

#[test]
fn an_image_is_missing_until_the_same_content_is_there() {
    let ((_, id, [_, streaming, ..]), fixture) = (history(), Fixture::new());
    let missing = || Vec::from_iter(restore(&fixture, &streaming, false).unwrap().missing_images);
    fixture.import("image", &noise("other", 8192)).unwrap();
    assert_eq!(missing(), [name("image")]);
    fixture.import("renamed", &bootable()).unwrap();
    assert_eq!(missing(), []);
    let record = fixture.store.deployment(id).unwrap().unwrap();
    assert!(fixture.store.view(&record).unwrap().is_some());
}

#[test]
fn what_is_damaged_is_not_saved_and_a_restore_mends_it() {
    let fixture = Fixture::new();
    let id = fixture.deploy(&bootable(), Some(b"\0secret")).unwrap().id;
    advance(&fixture, id, State::New);
    advance(&fixture, id, State::Streaming);
    let sound = backup(&fixture);
    for folder in ["deployments", "views", "config-drives"] {
        fs::write(fixture.files(folder).pop_first().unwrap(), "junk").unwrap();
        let error = fixture
            .store
            .backup(Vec::new(), &mut |_, _| {})
            .unwrap_err();
        assert_mentions(error, &[folder, "damaged"]);
        assert_eq!(restore(&fixture, &sound, false).unwrap().restored, [id]);
        assert!(backup(&fixture) == sound);
    }
}

#[test]
fn a_revoked_record_that_is_damaged_is_not_revived() {
    let (fixture, id, [_, streaming, ..]) = history();
    let path = fixture.files("deployments").pop_first().unwrap();
    let record = fs::read(&path).unwrap();
    fs::write(path, &record[..record.len() - 30]).unwrap();
    restore(&fixture, &streaming, false).unwrap();
    assert_eq!(state(&fixture, id), State::Revoked);
}

/// A store with a resident instance.
fn resident() -> (Fixture, DeploymentId) {
    let fixture = Fixture::new();
    let id = fixture.deploy(&bootable(), None).unwrap().id;
    let change = PolicyChange {
        policy: Some(Policy::Resident),
        ..PolicyChange::default()
    };
    let adjusted = fixture.store.update_deployment(id, |record| {
        record.lifecycle.adjust(&change).unwrap();
        Ok::<_, Error>(())
    });
    adjusted.unwrap();
    for state in [State::New, State::Streaming, State::Complete] {
        advance(&fixture, id, state);
    }
    (fixture, id)
}

/// Decides a migration, deletes its source, and returns its destination.
fn migrate(Fixture { store, .. }: &Fixture, source: DeploymentId, end: &Outcome) -> DeploymentId {
    let transfer = store.create_transfer(NewTransfer {
        wish: Wish::Migration {
            source,
            node: "there".into(),
            dry_run: false,
        },
        downtime_ms: 300,
        ignore: Vec::new(),
        creator: None,
    });
    let decided = store.update_transfer(transfer.unwrap().id, |it| it.decide(end.clone()));
    store.delete_deployment(source).unwrap();
    decided.unwrap().destination.unwrap()
}

fn handed_over() -> Outcome {
    Outcome::HandedOver {
        binding: binding(1 << 30),
        residence: ([127, 0, 0, 1], 1).into(),
    }
}

#[test]
fn a_deployment_whose_instance_has_moved_on_comes_back_revoked() {
    for (end, expected) in [
        (handed_over(), [State::Revoked, State::Complete]),
        (Outcome::Cancelled, [State::Complete, State::Revoked]),
    ] {
        let (fixture, source) = resident();
        let before = backup(&fixture);
        let heir = migrate(&fixture, source, &end);
        restore(&fixture, &before, false).unwrap();
        assert_eq!([source, heir].map(|id| state(&fixture, id)), expected);
    }
}

#[test]
fn of_two_heirs_with_one_epoch_the_earlier_comes_back_revoked() {
    let (fixture, source) = resident();
    let at_source = backup(&fixture);
    let first = migrate(&fixture, source, &handed_over());
    let at_first = backup(&fixture);
    fixture.store.delete_deployment(first).unwrap();
    restore(&fixture, &at_source, false).unwrap();
    let second = migrate(&fixture, source, &handed_over());
    restore(&fixture, &at_first, false).unwrap();
    let states = [first, second].map(|id| state(&fixture, id));
    assert_eq!(states, [State::Revoked, State::Complete]);
}

#[test]
fn a_streaming_record_that_is_damaged_never_becomes_new() {
    let ((_, id, [new, streaming, ..]), fixture) = (history(), Fixture::new());
    restore(&fixture, &streaming, false).unwrap();
    let path = fixture.files("deployments").pop_first().unwrap();
    let record = fs::read(&path).unwrap();
    fs::write(path, &record[..record.len() - 30]).unwrap();
    assert_eq!(restore(&fixture, &new, false).unwrap().left_out, [id]);
    restore(&fixture, &new, true).unwrap();
    assert_eq!(state(&fixture, id), State::Revoked);
}

#[test]
fn a_file_that_is_not_a_whole_backup_changes_nothing() {
    let ((_, id, [_, sound, ..]), fixture) = (history(), Fixture::new());
    let (text, before) = (String::from_utf8(sound).unwrap(), fixture.files(""));
    let without_its_end = &text[..text.trim_end().rfind('\n').unwrap() + 1];
    for (file, words) in [
        (&*String::new(), "not a backup"),
        (&"x".repeat(1 << 20), "not a backup"),
        (&text.replacen(":1}", ":2}", 1), "version 2"),
        (&text[..text.len() / 2], "cut off"),
        (without_its_end, "cut off"),
        (&text.replace("AHNlY3JldA", "AHNlY3JldQ"), "damaged"),
        (&text.repeat(2), "damaged"),
    ] {
        assert_mentions(
            restore(&fixture, file.as_bytes(), true).unwrap_err(),
            &[words],
        );
        assert_eq!(fixture.files(""), before);
    }
    let from_windows = format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
    assert_eq!(
        restore(&fixture, from_windows.as_bytes(), false)
            .unwrap()
            .restored,
        [id]
    );
}
