//! Modules' data in the pool.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::tables::OK;
use super::{QUOTA, modules};
use crate::server::*;

fn file(pool: &Path, volume: &str, kind: &str) -> PathBuf {
    let (_, id) = volume.rsplit_once('/').unwrap();
    pool.join(id).with_extension(kind)
}

#[test]
fn tables_follow_their_volume_between_slots_and_servers() {
    let pool = tempfile::tempdir().unwrap();
    let more = format!("folder = '{}'", pool.path().display());
    let [one, other, bare] = [2, 1, 1].map(|slots| Server::new(slots, &more));
    let volume = one.volume_with_tables(0);
    let attach = json!({"Volume": {"@odata.id": volume}});
    says(other.change(&volume, modules(QUOTA), 409), "is attached");
    let mut last = None;
    for (turn, (server, slot)) in [(&one, 0), (&one, 1), (&other, 0)].into_iter().enumerate() {
        server.set(slot, attach.clone(), 200);
        let (_guest, mut tables) = server.power_on_with_tables(slot);
        assert_eq!(tables.get("key"), last);
        assert_eq!(tables.put("key", last.insert(vec![turn as u8])), OK);
        server.reset(slot, "ForceOff");
        server.set(slot, json!({"Volume": null}), 200);
    }
    fs::remove_file(bare.path("lostwax-tables")).unwrap();
    says(bare.set(0, attach, 409), "lostwax-tables; install it");
}

#[test]
fn they_are_erased_with_any_volume_and_no_link_in_them_is_followed() {
    let nbd = Nbd::new("");
    for (more, is_cut_short) in [("", false), ("", true), (&*nbd.pool(), false)] {
        let mut server = Server::new(1, more);
        let (volume, pool) = (server.volume_with_tables(0), server.path("pool"));
        let folder = file(&pool, &volume, "modules").join("tables");
        let outside = ["key", "state"].map(|name| server.path(name));
        let owners = || outside.each_ref().map(|it| it.metadata().unwrap().uid());
        let before = owners();
        fs::create_dir_all(&folder).unwrap();
        for target in &outside {
            symlink(target, folder.join(target.file_name().unwrap())).unwrap();
        }
        let (_guest, mut tables) = server.power_on_with_tables(0);
        assert_eq!(tables.put("key", b"secret"), OK);
        server.reset(0, "ForceOff");

        if is_cut_short {
            server.daemon = None;
            let [from, to] = ["json", "erasing"].map(|kind| file(&pool, &volume, kind));
            fs::rename(from, to).unwrap();
            server.start();
        } else {
            server.call("DELETE", &volume, json!({}), 204);
        }
        let its_marker_and_its_lock = 2;
        until(|| fs::read_dir(&pool).unwrap().count() == its_marker_and_its_lock);
        assert_eq!(owners(), before);
        assert!(server.path("state/base.json").exists());
        server.volume_with_tables(0);
        assert_eq!(server.power_on_with_tables(0).1.get("key"), None);
    }
}

#[test]
fn a_quota_takes_room_in_the_pool_also_while_its_module_is_off() {
    let server = Server::new(2, "capacity = '60M'");
    says(
        server.create(0, modules(45 << 20), 507),
        "with its modules the volume needs 61.0 MiB",
    );
    let volume = server.volume_with_tables(0);
    says(
        server.change(&volume, modules(45 << 20), 507),
        "12.0 MiB (12582912 bytes) left, and the new quota needs another 13.0 MiB",
    );
    server.change(&volume, json!({"Modules": {"tables": null}}), 200);
    server.create(1, json!({}), 507);

    let folder = file(&server.path("pool"), &volume, "modules").join("tables");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("data"), vec![7; 30 << 20]).unwrap();
    server.change(&volume, modules(1 << 20), 200);
    server.create(1, json!({}), 507);
    fs::remove_file(folder.join("data")).unwrap();
    server.volume(1);
}

#[test]
fn a_wrong_module_or_quota_is_refused_with_the_cause() {
    let server = Server::new(2, "");
    let volume = server.volume_with_tables(0);
    for (wrong, words) in [
        (json!({"Tables": null}), "which has: tables"),
        (json!({"../x": {"QuotaBytes": QUOTA}}), "no module \"../x\""),
        (json!(["tables"]), "expected a map"),
        (
            json!({"tables": true}),
            "an object with QuotaBytes, or null",
        ),
        (json!({"tables": {}}), "missing field `QuotaBytes`"),
        (json!({"tables": {"Quota": 1}}), "unknown field `Quota`"),
        (json!({"tables": {"QuotaBytes": "1G"}}), "expected u64"),
        (json!({"tables": {"QuotaBytes": -1}}), "expected u64"),
        (json!({"tables": {"QuotaBytes": 0}}), "from 1.0 MiB"),
        (json!({"tables": {"QuotaBytes": u64::MAX}}), "from 1.0 MiB"),
    ] {
        let wrong = json!({"Modules": wrong});
        says(server.change(&volume, wrong.clone(), 400), words);
        says(server.create(1, wrong, 400), words);
    }
    fs::remove_file(server.path("lostwax-channel")).unwrap();
    says(server.create(1, modules(QUOTA), 409), "install it");
    assert_eq!(
        server.get(&volume)["Oem"]["Lostwax"]["Modules"],
        modules(QUOTA)["Modules"]
    );
}

#[test]
fn only_a_record_with_modules_is_closed_to_earlier_releases() {
    let server = Server::new(1, "");
    let volume = server.volume(0);
    let record = || {
        let text = fs::read(file(&server.path("pool"), &volume, "json")).unwrap();
        serde_json::from_slice::<serde_json::Value>(&text).unwrap()
    };
    server.change(&volume, json!({"Modules": {"tables": null}}), 200);
    assert!(record()["version"] == 1 && record().get("modules").is_none());
    server.change(&volume, modules(QUOTA), 200);
    assert_eq!(record()["version"], 2);
}
