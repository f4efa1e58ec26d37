//! What the API's callers may do with an image, and which of the server's files they may name.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::caller::{folder, serving};
use crate::disks::bootable;
use crate::harness::{Answer, Service, wait_for};

fn patch(service: &Service, name: &str, change: Value) -> Answer {
    let path = format!("/v1/images/{name}");
    service.send("PATCH", &path, change.to_string().as_bytes())
}

#[test]
fn an_image_changes_hands_and_what_is_not_named_stays() {
    let service = Service::with_image();
    let change = |change| patch(&service, "disk", change);
    let access = |image: Value| json!([image["owner"], image["private"]]);
    change(json!({"private": true})).refuses(409, "needs an owner");
    change(json!({"owner": "a\nb"})).refuses(400, "control characters");
    change(json!({"owner": "physics"})).json(200);
    assert_eq!(
        access(change(json!({"private": true})).json(200)),
        json!(["physics", true])
    );
    change(json!({"owner": null})).refuses(409, "needs an owner");
    assert_eq!(
        access(change(json!({})).json(200)),
        json!(["physics", true])
    );
    change(json!({"owner": null, "private": false})).json(200);
    assert_eq!(access(service.get("/v1/images/disk")), json!([null, false]));

    patch(&service, "absent", json!({})).refuses(404, "no image");
    service.send("PUT", "/v1/images/page", b"<html>").json(400);
    patch(&service, "page", json!({})).refuses(409, "not ready");
}

#[test]
fn exports_change_with_access_or_not_at_all() {
    let service = Service::with_image();
    service
        .send("PUT", "/v1/images/other", &bootable())
        .json(201);
    patch(&service, "other", json!({"exports": {"aoe": "7.1"}})).json(200);
    let change = |change| patch(&service, "disk", change);
    let private = change(json!({"owner": "physics", "private": true})).json(200);
    change(json!({"exports": {"nbd": true}})).refuses(409, "private");
    change(json!({"private": false, "exports": {"aoe": "7.1"}})).refuses(409, "AoE address");
    assert_eq!(service.get("/v1/images")["images"][0], private);

    let public = change(json!({"private": false, "exports": {"nbd": true}})).json(200);
    assert_eq!(public["exports"], json!({"nbd": true, "aoe": null}));
    change(json!({"private": true, "exports": {"nbd": true}})).refuses(409, "private");
    assert_eq!(service.get("/v1/images")["images"][0], public);
    assert_eq!(change(json!({"private": true})).json(200), private);
}

#[test]
fn no_field_reads_a_file_outside_the_configured_folders_or_tells_that_it_exists() {
    let folder = folder();
    let top = folder.path().display().to_string();
    for name in ["open", "open-not"] {
        fs::create_dir(format!("{top}/{name}")).unwrap();
        fs::write(format!("{top}/{name}/disk"), bootable()).unwrap();
    }
    symlink("../open-not/disk", format!("{top}/open/link")).unwrap();
    symlink("../open-not", format!("{top}/open/door")).unwrap();
    let service = serving(folder, "--token-file token --import-from open");
    let inside = json!({"name": "disk", "source": format!("{top}/open/disk")});

    for field in ["source", "checksum", "auth_file"] {
        let ask = |path: &str| {
            let mut request = inside.clone();
            request[field] = path.into();
            service.post("/v1/images", &request).json(400)
        };
        let absent = ask(&format!("{top}/absent"));
        assert!(absent.to_string().contains("--import-from"), "{absent}");
        for path in [
            "open-not/disk".into(),
            format!("{top}/token"),
            format!("{top}/open"),
            format!("{top}/open-not/disk"),
            format!("{top}/open/../open-not/disk"),
            format!("{top}/open/link"),
            format!("{top}/open/door/disk"),
            format!("file://{top}/open/%2e%2e/open-not/disk"),
        ] {
            assert_eq!(ask(&path), absent, "{field}: {path}");
        }
    }
    let standard_input = json!({"name": "disk", "source": "-"});
    service.post("/v1/images", &standard_input).json(400);
    assert_eq!(service.get("/v1/images"), json!({"images": []}));

    service.post("/v1/images", &inside).json(202);
    wait_for("the import", || {
        (service.get("/v1/images/disk")["state"] == "ready").then_some(())
    });
}
