use std::sync::Barrier;
use std::{fs, thread};

use lostwax_store::{Access, AoeAddress, Error, ExportChange, Exports, Image};

use crate::disks::noise;
use crate::fixture::{Fixture, assert_mentions, name};

fn with_images(names: &[&str]) -> Fixture {
    let fixture = Fixture::new();
    for name in names {
        fixture.import(name, &noise("disk", 4096)).unwrap();
    }
    fixture
}

fn set(fixture: &Fixture, image: &str, change: &str) -> Result<Image, Error> {
    let change: ExportChange = serde_json::from_str(change).unwrap();
    fixture.store.set_exports(&name(image), change)
}

fn recorded(fixture: &Fixture, image: &str) -> Exports {
    fixture.store.image(&name(image)).unwrap().unwrap().exports
}

fn exported(fixture: &Fixture) -> Vec<String> {
    let describe = |Image { name, exports, .. }| {
        let aoe = exports.aoe.map_or("-".into(), String::from);
        format!("{name} {} {aoe}", exports.nbd)
    };
    let images = fixture.store.exported_images().unwrap();
    images.into_iter().map(describe).collect()
}

#[test]
fn addresses_are_read_as_people_write_them() {
    for (text, meant) in [("0.0", "0.0"), ("e7.01", "7.1"), ("65534.254", "65534.254")] {
        assert_eq!(text.parse::<AoeAddress>().unwrap().to_string(), meant);
    }
    for text in [
        "", "7", "7.", ".1", "7.1.2", "65535.0", "0.255", "-1.0", "7:1",
    ] {
        assert_mentions(text.parse::<AoeAddress>().unwrap_err(), &["SHELF.SLOT"]);
    }
}

#[test]
fn each_protocol_is_turned_on_and_off_by_itself() {
    let fixture = with_images(&["a", "b"]);
    assert!(exported(&fixture).is_empty());
    for (change, expected) in [
        (r#"{"nbd": true}"#, &["a true -"][..]),
        (r#"{"aoe": "7.1"}"#, &["a true 7.1"]),
        ("{}", &["a true 7.1"]),
        (r#"{"nbd": false, "aoe": "7.2"}"#, &["a false 7.2"]),
        (r#"{"aoe": null}"#, &[]),
    ] {
        set(&fixture, "a", change).unwrap();
        assert_eq!(exported(&fixture), expected, "{change}");
    }
    let missing = set(&fixture, "c", r#"{"nbd": true}"#);
    assert!(matches!(missing, Err(Error::NoImage(_))));
}

#[test]
fn an_address_has_one_image_until_that_is_removed() {
    let fixture = with_images(&["a", "b"]);
    set(&fixture, "a", r#"{"aoe": "7.1"}"#).unwrap();
    let taken = set(&fixture, "b", r#"{"nbd": true, "aoe": "7.1"}"#);
    assert_mentions(taken.unwrap_err(), &["image a has", "7.1"]);
    assert!(recorded(&fixture, "b").is_off());

    fixture.store.remove_image(&name("a")).unwrap();
    fixture.import("a", &noise("disk", 4096)).unwrap();
    assert!(exported(&fixture).is_empty());
    set(&fixture, "b", r#"{"aoe": "7.1"}"#).unwrap();
    assert_eq!(exported(&fixture), ["b false 7.1"]);
}

#[test]
fn of_images_that_race_for_an_address_one_wins() {
    let names = ["a", "b", "c", "d"];
    let (fixture, start) = (&with_images(&names), &Barrier::new(names.len()));
    let won = thread::scope(|scope| {
        let race = |image| {
            scope.spawn(move || {
                start.wait();
                set(fixture, image, r#"{"aoe": "1.1"}"#).is_ok()
            })
        };
        names.map(race).map(|racer| racer.join().unwrap())
    });
    assert_eq!(won.iter().filter(|won| **won).count(), 1);
    assert_eq!(names.map(|it| !recorded(fixture, it).is_off()), won);
    assert_eq!(exported(fixture).len(), 1);
}

#[test]
fn a_private_image_is_never_exported() {
    let fixture = with_images(&["a"]);
    let make_private = |private| {
        let owner = Some("alice".into());
        let access = Access { owner, private };
        fixture.store.set_access(&name("a"), access).unwrap();
    };
    set(&fixture, "a", r#"{"nbd": true, "aoe": "7.1"}"#).unwrap();
    make_private(true);
    assert!(exported(&fixture).is_empty());
    let refused = set(&fixture, "a", r#"{"nbd": true}"#);
    assert_mentions(refused.unwrap_err(), &["is private"]);

    make_private(false);
    assert!(exported(&fixture).is_empty());
}

#[test]
fn a_damaged_record_ends_its_own_export_alone() {
    let fixture = with_images(&["a", "b"]);
    for image in ["a", "b"] {
        set(&fixture, image, r#"{"nbd": true}"#).unwrap();
    }
    fs::write(fixture.folder.path().join("images/a"), "{").unwrap();
    assert_eq!(exported(&fixture), ["b true -"]);
}
