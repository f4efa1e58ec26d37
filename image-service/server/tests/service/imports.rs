//! Imports through the API: what a caller may hand over, and what replicas see of each other.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::mpsc;
use std::time::SystemTime;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::api::settled;
use crate::disks::run;
use crate::harness::{Service, wait_for};
use crate::sources::SecureWeb;
use crate::web::{Reply, Web, disk, sha256};

const IMAGES: &str = "/v1/images";
const DISK: &str = "/v1/images/disk";

fn with(request: &Value, changes: Value) -> Value {
    let mut request = request.clone();
    let fields = request.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    request
}

/// The image as a list shows it.
#[track_caller]
fn imported(service: &Service, request: &Value) -> Value {
    service.post(IMAGES, request).json(202);
    let mut image = settled(service, request["name"].as_str().unwrap());
    assert_eq!(image["state"], "ready", "{image}");
    image.as_object_mut().unwrap().remove("sector_size");
    image
}

fn holds(path: &Path, word: &str) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| holds(&entry.path(), word)),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).contains(word),
    }
}

#[test]
fn a_private_glance_image_is_fetched_with_its_token_and_kept_to_its_project() {
    let glance = Web::start(|request| match request.header("X-Auth-Token") {
        Some("secret") => Reply::ok(&disk()),
        _ => Reply::new("401 Unauthorized", b""),
    });
    let service = Service::start();
    let request = json!({
        "name": "disk",
        "source": format!("http://{}/v2/images/1/file?secret", glance.host),
        "checksum": sha256(&disk()),
        "format": "raw",
        "owner": "one",
        "private": true,
        "headers": {"X-Auth-Token": "secret"},
    });
    let expired = with(&request, json!({"headers": {"X-Auth-Token": "old secret"}}));
    service.post(IMAGES, &expired).json(202);
    assert!(
        settled(&service, "disk")["error"]
            .to_string()
            .contains("401")
    );
    assert!(!holds(service.folder.path(), "secret"));

    let image = imported(&service, &request);
    assert_eq!(
        image,
        with(
            &image,
            json!({"owner": "one", "private": true, "format": "raw"})
        )
    );
    assert!(!holds(service.folder.path(), "secret"));
    service.post(IMAGES, &request).json(200);
    for (changes, status, words) in [
        (json!({"owner": "other"}), 409, "another owner"),
        (
            json!({"owner": "other", "private": false}),
            409,
            "another owner",
        ),
        (json!({"format": "qcow2"}), 409, "taken"),
        (json!({"owner": null}), 400, "needs an owner"),
        (json!({"headers": "X-Auth-Token: secret"}), 400, "an object"),
        (json!({"headers": {"A": "secret\r\nB: 1"}}), 400, "one line"),
    ] {
        let answer = service.post(IMAGES, &with(&request, changes));
        answer.refuses(status, words);
        assert!(!String::from_utf8_lossy(&answer.bytes).contains("secret"));
    }
}

#[test]
fn a_ca_bundle_holds_for_its_own_request_only() {
    let (service, web) = (Service::start(), SecureWeb::start("IP:127.0.0.1"));
    imported(
        &service,
        &json!({"name": "a", "source": web.url, "ca_bundle": web.certificate}),
    );
    service
        .post(IMAGES, &json!({"name": "b", "source": web.url}))
        .json(202);
    assert!(
        settled(&service, "b")["error"]
            .to_string()
            .contains("not trusted")
    );
}

#[test]
fn a_caller_reads_only_regular_files_in_the_named_folders() {
    let root = tempfile::tempdir().unwrap();
    let at = |name: &str| format!("{}/{name}", root.path().display());
    for folder in ["open", "open-not"] {
        fs::create_dir(at(folder)).unwrap();
        fs::write(at(&format!("{folder}/disk")), disk()).unwrap();
        fs::write(at(&format!("{folder}/SUMS")), sha256(&disk())).unwrap();
    }
    symlink(at("open/disk"), at("open/latest")).unwrap();
    symlink(at("open-not/disk"), at("open/link")).unwrap();
    symlink("../open-not", at("open/folder")).unwrap();
    run("mkfifo", &[], at("open/pipe").as_ref());
    let service = Service::start_with(
        Service::start().stop("TERM"),
        &["--import-from", &at("open")],
    );

    let request = json!({"name": "disk", "source": format!("file://{}", at("open/latest"))});
    imported(
        &service,
        &with(&request, json!({"checksum": at("open/SUMS")})),
    );
    service.post(IMAGES, &request).json(200);
    fs::write(at("open/disk"), [disk(), disk()].concat()).unwrap();
    service.post(IMAGES, &request).refuses(409, "taken");

    let outside = [
        "open-not/disk",
        "absent",
        "open/../open-not/disk",
        "open/link",
        "open/folder/disk",
        "open/pipe",
        "open",
    ];
    let escaped = format!("file://{}", at("open/%2e%2e/open-not/disk"));
    for path in outside
        .map(at)
        .into_iter()
        .chain([escaped, "token".into(), "-".into()])
    {
        for field in ["source", "auth_file", "checksum"] {
            let words = if (field, &*path) == ("checksum", "-") {
                "a digest"
            } else {
                "--import-from"
            };
            let request = with(&request, json!({"name": "other", field: path}));
            service.post(IMAGES, &request).refuses(400, words);
        }
    }
    let bundle = with(&request, json!({"ca_bundle": at("open/SUMS")}));
    service.post(IMAGES, &bundle).refuses(400, "PEM text");
}

#[test]
fn replicas_see_and_share_each_others_imports() {
    let (answers, next) = mpsc::channel();
    let next = Mutex::new(next);
    let web = Web::start(move |_| next.lock().recv().unwrap());
    let one = Service::start();
    let other = one.replica();
    let request = json!({"name": "disk", "source": web.url(), "owner": "a", "private": true});

    let running = one.post(IMAGES, &request).json(202);
    assert_eq!(other.get(IMAGES), json!({"images": [running]}));
    other.post(IMAGES, &request).json(202);
    other
        .post(IMAGES, &with(&request, json!({"owner": "b"})))
        .refuses(409, "running");
    other.send("DELETE", DISK, b"").refuses(409, "running");
    other.send("PUT", DISK, &disk()).refuses(409, "running");

    answers.send(Reply::new("404 Not Found", b"")).unwrap();
    let failed = settled(&other, "disk");
    assert!(failed["error"].to_string().contains("404"), "{failed}");
    assert_eq!(web.requests().len(), 1);

    answers.send(Reply::ok(&disk())).unwrap();
    let image = imported(&other, &request);
    assert_eq!(one.get(IMAGES), json!({"images": [image]}));
}

#[test]
fn the_import_of_a_replica_that_died_is_taken_over_or_forgotten() {
    let web = Web::start(|request| match request.index {
        0 | 1 => Reply::ok(&disk()).stall(0),
        _ => Reply::ok(&disk()),
    });
    let doomed = Service::start();
    let survivor = doomed.replica();
    let [wanted, unwanted] =
        ["disk", "other"].map(|name| json!({"name": name, "source": web.url()}));
    doomed.post(IMAGES, &unwanted).json(202);
    doomed.post(IMAGES, &wanted).json(202);
    survivor.post(IMAGES, &wanted).json(202);
    wait_for("both downloads", || {
        (web.requests().len() == 2).then_some(())
    });

    let record = |name: &str| survivor.store().join("imports").join(name);
    let read = |name| serde_json::from_slice::<Value>(&fs::read(record(name)).unwrap()).unwrap();
    let first = read("disk")["expires"].as_u64();
    wait_for("a renewal", || {
        (read("disk")["expires"].as_u64() > first).then_some(())
    });

    let _folder = doomed.stop("KILL");
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    for name in ["disk", "other"] {
        // Spares the test the rest of the lease.
        assert!(read(name)["expires"].as_u64().unwrap() <= now + 15);
        let expired = with(&read(name), json!({"expires": now}));
        fs::write(record(".new"), expired.to_string()).unwrap();
        fs::rename(record(".new"), record(name)).unwrap();
    }
    assert_eq!(survivor.send("GET", "/v1/images/other", b"").status, 404);
    assert_eq!(settled(&survivor, "disk")["state"], "ready");
    imported(&survivor, &unwanted);
}

#[test]
fn a_server_that_is_stopped_gives_its_imports_up_at_once() {
    let (service, web) = (
        Service::start(),
        Web::start(|_| Reply::ok(&disk()).stall(0)),
    );
    service
        .post(IMAGES, &json!({"name": "disk", "source": web.url()}))
        .json(202);
    assert_eq!(service.restart("TERM").get(IMAGES), json!({"images": []}));
}
