//! A store that cannot be trusted is reported, and never made anew.

use std::fs;
use std::path::Path;

use tempfile::{TempDir, tempdir};

use crate::client::{Change, put};
use crate::rig::{MIB, Rig, copy, noise};

/// With one row in the database, and two in the journal.
fn store() -> TempDir {
    let rig = Rig::new(16 * MIB);
    let mut client = rig.client(0);
    client
        .commit(&[put(0, "a", "in the database"), Change::Drop(1)])
        .unwrap();
    client.commit(&[put(0, "b", "in the journal")]).unwrap();
    client.commit(&[put(0, "c", noise(1, 70_000))]).unwrap();
    rig.copy()
}

fn spoil(file: &Path, text: &str) {
    let mut bytes = fs::read(file).unwrap();
    let at = bytes
        .windows(text.len())
        .position(|it| it == text.as_bytes());
    bytes[at.unwrap()] ^= 1;
    fs::write(file, bytes).unwrap();
}

#[test]
fn damage_and_a_newer_format_are_named() {
    let sound = store();
    let remove: fn(&Path) = |file| fs::remove_file(file).unwrap();
    for (name, harm, cause) in [
        ("format", remove, "`format` is missing"),
        ("journal", remove, "`journal` is missing"),
        ("tables.redb", remove, "`tables.redb` is missing"),
        (
            "format",
            |it| fs::write(it, "lostwax-tables 2\n").unwrap(),
            "in format 2",
        ),
        (
            "format",
            |it| fs::write(it, [0xff; 9000]).unwrap(),
            "does not say",
        ),
        (
            "tables.redb",
            |it| fs::write(it, "").unwrap(),
            "missing or empty",
        ),
        (
            "tables.redb",
            |it| fs::write(it, [7; 9000]).unwrap(),
            "are damaged",
        ),
        (
            "tables.redb",
            |it| spoil(it, "in the database"),
            "are damaged",
        ),
        (
            "journal",
            |it| spoil(it, "in the journal"),
            "of the journal is unreadable",
        ),
    ] {
        let root = copy(sound.path());
        harm(&root.path().join(name));
        let error = Rig::open(root, 16 * MIB).err().expect(cause).to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_format_file_that_an_editor_has_saved_is_read() {
    let root = store();
    fs::write(root.path().join("format"), "lostwax-tables 1\r\n").unwrap();
    assert_eq!(Rig::open(root, 16 * MIB).unwrap().client(0).all(0).len(), 3);
}

#[test]
fn a_creation_that_was_cut_off_is_begun_again() {
    let root = tempdir().unwrap();
    for name in ["format.new", "tables.redb"] {
        fs::write(root.path().join(name), [0; 5]).unwrap();
    }
    let rig = Rig::open(root, 16 * MIB).unwrap();
    rig.client(0).commit(&[put(0, "k", "v")]).unwrap();
    assert_eq!(rig.killed().client(0).get(0, "k").unwrap(), b"v");
}
