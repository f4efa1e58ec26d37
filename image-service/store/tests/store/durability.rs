use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::thread;

use lostwax_store::{Error, Store};

use crate::disks::{bootable, noise};
use crate::fixture::{Fixture, assert_mentions, binding, name, stream};

#[test]
fn damaged_content_is_never_read_and_importing_again_repairs_it() {
    let fixture = Fixture::new();
    let raw = [noise("raw", 1 << 16), b"text".repeat(1 << 14)].concat();
    fixture.import("a", &raw).unwrap();
    let damages: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes[3] ^= 1,
        |bytes| bytes.truncate(bytes.len() - 1),
        Vec::clear,
    ];
    for path in &fixture.files("chunks") | &fixture.files("manifests") {
        for damage in damages {
            let mut bytes = fs::read(&path).unwrap();
            damage(&mut bytes);
            fs::write(&path, bytes).unwrap();
            let error = fixture.content("a").map(drop).unwrap_err();
            assert_mentions(error, &["damaged", "import the image again"]);
        }
        fixture.import("a", &raw).unwrap();
        assert!(fixture.content("a").unwrap() == raw);
    }
}

#[test]
fn a_running_import_is_invisible_and_survives_another_process_opening_the_store() {
    let (fixture, raw) = (Fixture::new(), noise("raw", 3 << 20));
    let mut looks = 0;
    let mut look = |_| {
        let other = Store::create(fixture.folder.path()).unwrap();
        assert!(other.images().unwrap().is_empty());
        assert!(fixture.files("chunks").is_empty());
        looks += 1;
    };
    let store = &fixture.store;
    store
        .import(&name("a"), stream(&raw), None, &mut look)
        .unwrap();
    assert_eq!(looks, 2);
    assert!(fixture.content("a").unwrap() == raw);
}

#[test]
fn of_imports_that_race_for_a_name_one_wins() {
    let fixture = &Fixture::new();
    let contents = ["a", "b", "c", "d"].map(|seed| noise(seed, 200_000));
    let won = thread::scope(|scope| {
        let racers = contents.each_ref();
        let racers = racers.map(|raw| scope.spawn(move || fixture.import("it", raw).is_ok()));
        racers.map(|racer| racer.join().unwrap())
    });
    let stored = fixture.content("it").unwrap();
    assert_eq!(won, contents.map(|raw| raw == stored));
    assert!(won.contains(&true));
}

#[test]
fn a_write_that_another_overtook_is_applied_again_and_neither_is_lost() {
    let fixture = Fixture::new();
    let id = fixture.deploy(&bootable(), None).unwrap().id;
    let other = Store::open(fixture.folder.path()).unwrap();
    let mut attempts = 0;
    let record = fixture.store.update_deployment(id, |record| {
        attempts += 1;
        if attempts == 1 {
            other.update_deployment(id, |record| {
                record.node.push_str(" theirs");
                Ok::<_, Error>(())
            })?;
        }
        record.node.push_str(" ours");
        Ok::<_, Error>(())
    });
    assert_eq!(record.unwrap().node, "node theirs ours");
}

#[test]
fn every_file_is_private_and_deleting_a_deployment_removes_its_secrets() {
    let fixture = Fixture::new();
    fixture.import("image", &bootable()).unwrap();
    let before = fixture.files("");
    let deployment = fixture.deploy(&bootable(), Some(b"\0secret")).unwrap();
    fixture.store.bind(&deployment, &binding(1 << 30)).unwrap();
    for path in fixture.files("") {
        let mode = path.metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600, "{path:?}");
    }
    fixture.store.delete_deployment(deployment.id).unwrap();
    assert_eq!(fixture.files(""), before);
}

#[test]
fn a_later_format_is_refused_and_damage_is_told_without_quoting_the_key() {
    let fixture = Fixture::new();
    let deployment = fixture.deploy(&bootable(), None).unwrap();
    let path = fixture.files("deployments").pop_first().unwrap();
    let record = fs::read_to_string(&path).unwrap();
    let error_with = |text: String| {
        fs::write(&path, text).unwrap();
        fixture.store.deployment(deployment.id).unwrap_err()
    };
    let later = error_with(record.replace(r#""version":1"#, r#""version":2"#));
    assert_mentions(later, &["version 2", "upgrade"]);

    let key = hex::encode(deployment.key.expose());
    let damaged = error_with(format!(r#"{{"version": "{key}"}}"#)).to_string();
    assert!(damaged.contains("damaged") && !damaged.contains(&key));

    let marker = fixture.folder.path().join("lostwax-store");
    fs::write(marker, r#"{"version": 2}"#).unwrap();
    let reopened = Store::open(fixture.folder.path());
    assert!(matches!(reopened, Err(Error::Version { version: 2, .. })));
}
