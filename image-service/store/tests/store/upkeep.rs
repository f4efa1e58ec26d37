//! `verify`, `gc` and the caches.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use lostwax_store::{Access, Collected, Error, GcOptions, Settings, Size, Store, Verified};

use crate::disks::{MIB, bootable, noise};
use crate::fixture::{Fixture, assert_mentions, binding, name};

fn verify(store: &Store, only: Option<&str>) -> Verified {
    store
        .verify(only.map(name).as_ref(), &mut |_, _| {})
        .unwrap()
}

fn gc(fixture: &Fixture, options: GcOptions) -> Result<Collected, Error> {
    fixture.store.gc(options, &mut |_| {})
}

fn flip_a_bit(path: &Path) {
    let mut bytes = fs::read(path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(path, bytes).unwrap();
}

fn read_all(store: &Store, image: &str) -> Result<Vec<u8>, Error> {
    let image = store.read_image(&name(image))?;
    let mut bytes = vec![0; image.size() as usize];
    image.read_at(0, &mut bytes).map(|()| bytes)
}

fn with_disk_cache(fixture: &Fixture, folder: &Path, cache_bytes: u64) -> Store {
    let settings = Settings {
        cache_folder: Some(folder.into()),
        cache_bytes,
        ..Settings::default()
    };
    Store::open_with(fixture.folder.path(), &settings).unwrap()
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|it| it.unwrap().path()).collect()
}

#[test]
fn verify_finds_one_bad_bit_in_any_object_and_its_loss() {
    let fixture = Fixture::new();
    let deployment = fixture.deploy(&bootable(), Some(b"\0secret")).unwrap();
    let bound = binding(1 << 30);
    fixture.store.bind(&deployment, &bound).unwrap();
    let noted = fixture.store.update_deployment(deployment.id, |record| {
        record.lifecycle.bind(&bound).unwrap();
        Ok::<_, Error>(())
    });
    noted.unwrap();
    assert!(verify(&fixture.store, None).damage.is_empty());

    for folder in [
        "chunks",
        "manifests",
        "config-drives",
        "views",
        "images",
        "deployments",
    ] {
        let path = fixture.files(folder).pop_first().unwrap();
        let (sound, key) = (fs::read(&path).unwrap(), path.strip_prefix(&fixture.folder));
        let found = || {
            Vec::from_iter(
                verify(&fixture.store, None)
                    .damage
                    .into_iter()
                    .map(|it| it.key),
            )
        };
        let key = key.unwrap().to_str().unwrap();
        flip_a_bit(&path);
        assert_eq!(found(), [key]);
        fs::remove_file(&path).unwrap();
        if !["images", "deployments"].contains(&folder) {
            assert_eq!(found(), [key]);
        }
        fs::write(&path, sound).unwrap();
    }
}

#[test]
fn verify_names_every_image_that_shares_the_damage_and_no_other() {
    let fixture = Fixture::new();
    let shared = noise("shared", 1 << 16);
    fixture.import("a", &shared.repeat(3)).unwrap();
    let chunk = fixture.files("chunks").pop_first().unwrap();
    fixture
        .import("b", &[noise("b", 1 << 16), shared].concat())
        .unwrap();
    fixture.import("c", &noise("c", 1 << 16)).unwrap();
    flip_a_bit(&chunk);

    let verified = verify(&fixture.store, None);
    assert_eq!((verified.chunks, verified.damage.len()), (3, 1));
    assert_eq!(verified.damage[0].users.images.len(), 2);
    assert_eq!(verified.affected().images, ["a", "b"].map(name));
    assert_eq!(
        verify(&fixture.store, Some("b")).affected().images,
        [name("b")]
    );
    assert!(verify(&fixture.store, Some("c")).damage.is_empty());
}

#[test]
fn importing_again_repairs_an_images_record() {
    let (fixture, raw) = (Fixture::new(), noise("raw", 100_000));
    fixture.import("a", &raw).unwrap();
    flip_a_bit(&fixture.files("images").pop_first().unwrap());
    assert_mentions(
        fixture.content("a").unwrap_err(),
        &["images/a", "damaged", "import the image again"],
    );
    fixture.import("a", &raw).unwrap();
    assert!(fixture.content("a").unwrap() == raw);
}

#[test]
fn gc_deletes_nothing_while_it_cannot_read_what_something_needs() {
    let fixture = Fixture::new();
    fixture.deploy(&bootable(), None).unwrap();
    let manifest = fixture.files("manifests").pop_first().unwrap();
    fixture.import("old", &noise("old", 100_000)).unwrap();
    fixture.store.remove_image(&name("old")).unwrap();
    let before = fixture.files("");
    let records = ["images", "deployments"].map(|it| fixture.files(it).pop_first().unwrap());
    for path in records.iter().chain([&manifest]) {
        flip_a_bit(path);
        let error = gc(&fixture, GcOptions::default()).unwrap_err();
        assert_mentions(error, &["nothing was deleted", "damaged"]);
        assert_eq!(fixture.files(""), before);
        flip_a_bit(path);
    }
    assert_eq!(gc(&fixture, GcOptions::default()).unwrap().chunks, 2);
}

#[test]
fn gc_leaves_what_is_not_the_stores_own() {
    let fixture = Fixture::new();
    for folder in [
        "chunks",
        "chunks/00",
        "manifests",
        "views",
        "leases",
        "spares",
        "probes",
    ] {
        let folder = fixture.folder.path().join(folder);
        fs::create_dir_all(&folder).unwrap();
        let file = fs::File::create(folder.join("notes.txt")).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    let before = fixture.files("");
    assert_eq!(
        gc(&fixture, GcOptions::default()).unwrap(),
        Collected::default()
    );
    assert_eq!(fixture.files(""), before);
}

#[test]
fn gc_deletes_revoked_deployments_only_when_asked_and_old_enough() {
    let fixture = Fixture::new();
    let [alive, revoked] = [(); 2].map(|()| fixture.deploy(&bootable(), Some(b"\0a")).unwrap().id);
    let revoking = fixture.store.update_deployment(revoked, |record| {
        record.lifecycle.revoke();
        Ok::<_, Error>(())
    });
    revoking.unwrap();
    let hour = Duration::from_secs(3600);
    for path in fixture.files("deployments") {
        let two_hours_ago = std::time::SystemTime::now() - 2 * hour;
        fs::File::open(path)
            .unwrap()
            .set_modified(two_hours_ago)
            .unwrap();
    }
    let deleted = |dry_run, revoked_for| {
        let options = GcOptions {
            dry_run,
            revoked_for,
        };
        gc(&fixture, options).unwrap().deployments
    };
    assert_eq!(deleted(false, None), []);
    assert_eq!(deleted(false, Some(3 * hour)), []);
    assert_eq!(deleted(true, Some(hour)), [revoked]);
    assert_eq!(deleted(false, Some(hour)), [revoked]);
    assert_eq!(fixture.store.deployment_ids().unwrap(), [alive]);
    assert_eq!(fixture.files("config-drives").len(), 1);
}

#[test]
fn the_memory_cache_serves_what_fits_and_verify_looks_past_it() {
    let (fixture, raw) = (Fixture::new(), noise("raw", 4 << 20));
    fixture.import("a", &raw).unwrap();
    let [small, large] = [MIB, 64 * MIB].map(|memory_cache_bytes| {
        let settings = Settings {
            memory_cache_bytes,
            ..Settings::default()
        };
        let store = Store::open_with(fixture.folder.path(), &settings).unwrap();
        read_all(&store, "a").map(|_| store).unwrap()
    });
    fs::remove_dir_all(fixture.folder.path().join("chunks")).unwrap();
    assert!(read_all(&large, "a").unwrap() == raw);
    let image = small.read_image(&name("a")).unwrap();
    assert!(image.filled().filter(|&at| image.plain(at).is_ok()).count() <= 16);
    assert_eq!(verify(&large, None).damage.len(), 64);
}

#[test]
fn the_disk_cache_outlives_its_process_and_replaces_damaged_copies() {
    let (fixture, cache) = (Fixture::new(), tempfile::tempdir().unwrap());
    let raw = [noise("raw", 1 << 19), b"text ".repeat(1 << 16)].concat();
    fixture.import("a", &raw).unwrap();
    let read = || read_all(&with_disk_cache(&fixture, cache.path(), 3 * MIB), "a");
    read().unwrap();
    let file = files_in(cache.path()).remove(0);
    let mut bytes = fs::read(&file).unwrap();
    bytes
        .iter_mut()
        .skip(5000)
        .step_by(100)
        .for_each(|it| *it ^= 1);
    fs::write(&file, bytes).unwrap();
    assert!(read().unwrap() == raw);

    fs::remove_dir_all(fixture.folder.path().join("chunks")).unwrap();
    assert!(read().unwrap() == raw);
    fs::write(&file, noise("junk", 2 << 20)).unwrap();
    assert_mentions(read().unwrap_err(), &["damaged"]);
}

#[test]
fn the_disk_cache_keeps_to_its_size_also_when_that_changes() {
    let (fixture, cache) = (Fixture::new(), tempfile::tempdir().unwrap());
    let raw = noise("raw", 8 << 20);
    fixture.import("a", &raw).unwrap();
    for limit in [5 * MIB, 3 * MIB] {
        assert!(read_all(&with_disk_cache(&fixture, cache.path(), limit), "a").unwrap() == raw);
        let files = files_in(cache.path()).into_iter();
        let used: u64 = files.map(|it| it.metadata().unwrap().len()).sum();
        assert!((limit / 2..=limit).contains(&used), "{used} of {limit}");
    }
}

#[test]
fn sizes_are_read_as_people_write_them() {
    let read = |text: &str| text.parse::<Size>().ok().map(|it| it.0);
    for text in ["1536MiB", "1.5G", " 1.5 gb\r", "1572864k", "1610612736"] {
        assert_eq!(read(text), Some(1536 * MIB), "{text}");
    }
    for text in ["", "G", "-1", "1e3", "1,5G", "1.2.3", "10%", "99999999T"] {
        assert_eq!(read(text), None, "{text}");
    }
}

#[test]
fn a_private_image_admits_its_owner_alone_and_needs_one() {
    let fixture = Fixture::new();
    fixture.import("a", &noise("raw", 8192)).unwrap();
    let set = |owner: Option<&str>, private| {
        let owner = owner.map(String::from);
        fixture
            .store
            .set_access(&name("a"), Access { owner, private })
    };
    let admitted = |access: Access| [None, Some("us"), Some("them")].map(|it| access.admits(it));
    assert_eq!(admitted(set(Some("us"), false).unwrap().access), [true; 3]);
    assert_eq!(
        admitted(set(Some("us"), true).unwrap().access),
        [false, true, false]
    );
    assert_mentions(set(None, true).unwrap_err(), &["needs an owner"]);
    assert_mentions(set(Some("a\nb"), false).unwrap_err(), &["an owner is"]);
    assert!(
        fixture
            .import("a", &noise("raw", 8192))
            .unwrap()
            .image
            .access
            .private
    );
}
