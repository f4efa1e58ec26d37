//! What holds for a folder and for S3 alike.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use lostwax_store::Store;
use serde_json::{Value, json};

use crate::disks::{noise, run};
use crate::harness::wait_for;
use crate::place::{Place, succeeded};
use crate::seaweed::skip;

const CHUNK: usize = 1 << 16;

/// A chunk of noise as it is stored.
const STORED: usize = CHUNK + 1;

#[test]
fn a_new_version_costs_what_changed_and_gc_frees_what_only_the_old_one_had() {
    for place in Place::both() {
        let old = noise("old", 8 * CHUNK);
        let new = [&old[CHUNK..], &[0; CHUNK], &noise("new", 2 * CHUNK)].concat();
        let cost = |shown: Value| json!([shown["new_bytes"], shown["shared_bytes"]]);
        assert_eq!(cost(place.import("old", &old)), json!([8 * STORED, 0]));
        assert_eq!(
            cost(place.import("new", &new)),
            json!([2 * STORED, 7 * STORED])
        );

        place.run("remove old");
        place.fails("remove old", "no image named old");
        let before = place.keys("");
        let mut planned = place.json("gc --dry-run");
        assert_eq!(place.keys(""), before);
        planned["dry_run"] = false.into();
        assert_eq!(place.json("gc"), planned);
        assert_eq!(
            json!([planned["chunks"], planned["manifests"]]),
            json!([1, 1])
        );
        let after = place.keys("");
        assert_eq!(
            after.len(),
            before.len() - 2,
            "from {before:?} to {after:?}"
        );
        assert_eq!(place.text("gc"), "There is nothing to delete.\n");
        place.assert_holds("new", &new);
    }
}

#[test]
fn a_refused_import_leaves_nothing() {
    for place in Place::both() {
        place.import("taken", &noise("first", CHUNK));
        let before = place.keys("");
        fs::write(place.file("in"), noise("second", 50 * CHUNK)).unwrap();
        let wrong_checksum = format!("import in --name new --checksum {}", "0".repeat(64));
        place.fails(&wrong_checksum, "checksum is wrong");
        place.fails("import in --name taken", "is taken");
        assert_eq!(place.keys(""), before);
    }
}

#[test]
fn verify_sees_past_a_good_copy_in_the_cache_and_importing_again_repairs() {
    for mut place in Place::both() {
        place.set("LOSTWAX_CACHE_DIR", "cache");
        let raw = noise("raw", 3 * CHUNK);
        place.import("disk", &raw);
        place.run("get disk out");
        let key = place.keys("chunks/").pop_first().unwrap();
        place.put(&key, &[0; STORED]);
        assert!(place.run("get disk /dev/stdout") == raw);

        let text = place.fails("verify", "the store is damaged");
        assert!(
            text.contains(&key) && text.contains("Affected images: disk"),
            "{text}"
        );
        let found = place.fails("verify disk --json", "1 object");
        let found: Value = serde_json::from_str(&found).unwrap();
        assert_eq!(found["damaged_images"], json!(["disk"]));
        assert!(
            place
                .text("import in --name disk")
                .contains("Repaired 1 chunk")
        );
        assert_eq!(place.json("verify")["ok"], true);
        place.assert_holds("disk", &raw);
        place.fails("verify other", "no image named other");
    }
}

#[test]
fn gc_takes_the_chunks_that_a_running_import_shares_and_the_image_is_whole() {
    for place in Place::both() {
        let raw = noise("raw", 96 * CHUNK);
        place.import("old", &raw);
        place.run("remove old");
        let mut import = place.command("import /dev/stdin --name new");
        let import = import.stdin(Stdio::piped()).stdout(Stdio::null());
        let mut import = import.stderr(Stdio::piped()).spawn().unwrap();
        import.stdin.as_mut().unwrap().write_all(&raw).unwrap();
        assert_eq!(place.json("gc")["chunks"], 96);
        succeeded(import.wait_with_output().unwrap());
        place.assert_holds("new", &raw);
    }
}

#[test]
fn an_import_that_is_killed_while_it_stores_its_chunks_leaves_all_or_garbage() {
    for place in Place::both() {
        place.import("kept", &noise("kept", CHUNK));
        let (before, raw) = (place.keys(""), noise("raw", 200 * CHUNK));
        fs::write(place.file("in"), &raw).unwrap();
        let mut import = place.command("import in --name new");
        let mut import = import.stdout(Stdio::null()).spawn().unwrap();
        wait_for("a chunk", || {
            (place.keys("chunks/").len() > 1).then_some(())
        });
        import.kill().unwrap();
        import.wait().unwrap();

        place.run("verify");
        if place.keys("images/").len() == 2 {
            place.run("remove new");
        }
        // S3 may still be carrying out the last requests.
        let is_clean = || place.json("gc").is_object() && place.keys("") == before;
        wait_for("gc to clear all", || is_clean().then_some(()));
    }
}

#[test]
fn access_is_changed_listed_and_never_widened_by_an_import() {
    for place in Place::both() {
        place.import("disk", &noise("raw", CHUNK));
        place.fails("access disk --private", "needs an owner");
        place.run("access disk --owner us --private");
        assert!(place.text("list").ends_with("private  us\n"));
        place.fails("import in --name disk --owner them", "another owner");
        assert_eq!(place.json("import in --name disk")["private"], true);
        let shown = place.text("access disk --public");
        assert_eq!(shown, "disk is public, and belongs to us.\n");
        place.fails("import in --name disk --owner us --private", "privacy");
        assert_eq!(place.json("access disk --no-owner")["owner"], Value::Null);
    }
}

#[test]
fn what_root_makes_in_another_users_store_belongs_to_that_user() {
    let place = Place::local();
    place.put_first_release();
    let store = place.file("store");
    let given = Command::new("chown")
        .args(["-R", "4242"])
        .arg(&store)
        .output();
    if !given.unwrap().status.success() {
        return skip("this user cannot give files away");
    }
    place.import("new", &noise("new", 3 * CHUNK));
    for command in ["gc", "backup saved", "restore saved"] {
        place.run(command);
    }
    let strays = Command::new("find")
        .arg(&store)
        .args(["!", "-uid", "4242"])
        .output();
    assert_eq!(String::from_utf8(succeeded(strays.unwrap())).unwrap(), "");
}

/// The hashes of the image and of the deployment's view, as that release read them.
const FIRST_RELEASE_IMAGE: &str =
    "e8db624f9ea0767dd81a60e1c9e718ebdba0e92ba4749164563515e7601f8349";
const FIRST_RELEASE_VIEW: &str = "878155ec2003c333569d7e3394293dc9c124c454f7863a1555d669c1a96c1b86";

#[track_caller]
fn assert_has_the_first_releases_view(place: &Place) {
    let store = Store::open(&place.file("store")).unwrap();
    let record = store.deployment(store.deployment_ids().unwrap()[0]);
    let view = store.view(&record.unwrap().unwrap()).unwrap().unwrap();
    let mut bytes = vec![0; view.binding().disk.bytes as usize];
    view.read_at(0, &mut bytes).unwrap();
    assert_eq!(blake3::hash(&bytes).to_string(), FIRST_RELEASE_VIEW);
}

#[test]
fn a_store_of_the_first_release_is_read_checked_collected_and_added_to() {
    let place = Place::local();
    place.put_first_release();
    let checked = &place.json("verify")["checked"];
    assert_eq!(
        json!([checked["images"], checked["deployments"]]),
        json!([1, 1])
    );
    assert_eq!(place.json("gc")["freed_bytes"], 0);
    let raw = place.run("get disk /dev/stdout");
    assert_eq!(blake3::hash(&raw).to_string(), FIRST_RELEASE_IMAGE);
    assert_eq!(place.import("twin", &raw)["new_bytes"], 0);
    assert_eq!(place.import("disk", &raw)["private"], false);
    assert_has_the_first_releases_view(&place);
}

#[test]
fn deployments_travel_from_store_to_store_in_a_private_file() {
    let mut from = Place::local();
    from.put_first_release();
    let raw = from.run("get disk -");
    for to in Place::s3().into_iter().chain([Place::local()]) {
        let file = to.file("backup");
        let old = File::create(&file).unwrap();
        old.set_permissions(Permissions::from_mode(0o644)).unwrap();
        assert_eq!(
            from.json(&format!("backup {}", file.display()))["deployments"],
            1
        );
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

        assert!(to.text("restore backup").contains("Missing images: disk."));
        to.fails("gc", "nothing was deleted");
        to.import("disk", &raw);
        assert_eq!(to.json("restore backup")["missing_images"], json!([]));
        to.fails("restore in", "not a backup");
        to.run("verify");
        from = to;
    }
    assert_has_the_first_releases_view(&from);
}

#[test]
fn get_fills_a_block_device_and_leaves_alone_one_that_is_too_small() {
    let place = Place::local();
    let (backing, before) = (place.file("device"), vec![7; 4 * CHUNK]);
    fs::write(&backing, &before).unwrap();
    let fits = [vec![0; CHUNK], noise("fits", CHUNK + 512)].concat();
    place.import("fits", &fits);
    place.import("large", &noise("large", 5 * CHUNK));

    let mut attach = Command::new("/sbin/losetup");
    let attached = attach.args(["--find", "--show"]).arg(&backing).output();
    let Some(attached) = attached.ok().filter(|it| it.status.success()) else {
        return skip("this user cannot make a loop device");
    };
    let device = String::from_utf8(attached.stdout).unwrap();
    // It goes away when this is closed.
    let _held = File::open(device.trim()).unwrap();
    run("losetup", &["--detach"], device.trim().as_ref());

    place.fails(
        &format!("get large {}", device.trim()),
        "use a larger device",
    );
    assert!(fs::read(&backing).unwrap() == before);
    place.run(&format!("get fits {}", device.trim()));
    assert!(fs::read(&backing).unwrap() == [&fits, &before[fits.len()..]].concat());
}

#[test]
fn the_commands_have_examples_and_name_what_is_wrong() {
    let place = Place::local();
    for command in ["access", "verify", "gc", "backup", "restore"] {
        let example = format!("/var/lib/lostwax {command}");
        assert!(place.text(&format!("{command} --help")).contains(&example));
    }
    for (arguments, words) in [
        ("gc --revoked-older-than 30", "such as 30d"),
        ("list --cache-size lots", "such as 512MiB"),
    ] {
        let output = place.command(arguments).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains(words));
    }
    place.fails("restore absent", "cannot read the backup");
    fs::create_dir(place.file("store")).unwrap();
    fs::write(place.file("last"), "the last backup").unwrap();
    for command in ["gc", "verify", "backup last"] {
        place.fails(command, "there is no store");
    }
    assert_eq!(fs::read(place.file("last")).unwrap(), b"the last backup");
    assert!(place.keys("").is_empty());
}
