use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use lostwax_wire::Moderation;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::disks::{bootable, converted, noise};
use crate::harness::{Service, TOKEN, wait_for};
use crate::node::{DISK_BYTES, Node};
use crate::origin::Origin;

const IMAGES: &str = "/v1/images";
const DEPLOYMENTS: &str = "/v1/deployments";

fn sha256(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

pub fn settled(service: &Service, name: &str) -> Value {
    wait_for("the import's end", || {
        let image = service.send("GET", &format!("{IMAGES}/{name}"), b"");
        (image.status == 200)
            .then(|| image.json(200))
            .filter(|it| it["state"] != "importing")
    })
}

/// Sends the head of an upload of `length` bytes.
fn begin_upload(service: &Service, name: &str, length: u64) -> TcpStream {
    let mut stream = TcpStream::connect(service.http).unwrap();
    let head = format!(
        "PUT {IMAGES}/{name} HTTP/1.1\r\nHost: test\r\n\
         Authorization: Bearer {TOKEN}\r\nContent-Length: {length}\r\n\r\n"
    );
    stream.write_all(head.as_bytes()).unwrap();
    stream
}

#[test]
fn images_and_deployments_need_a_token() {
    let service = Service::with_image();
    let deployed = service.deploy("node");
    service.send_as("", "GET", "/healthz", b"").json(200);
    let mut calls = vec![("GET", IMAGES.to_owned()), ("POST", IMAGES.into())];
    calls.extend(["GET", "PUT", "DELETE"].map(|method| (method, format!("{IMAGES}/disk"))));
    calls.extend(["GET", "POST"].map(|method| (method, DEPLOYMENTS.into())));
    calls.extend(["GET", "PATCH", "DELETE"].map(|method| (method, deployed.path.clone())));
    calls.extend(["release", "revoke"].map(|it| ("POST", format!("{}/{it}", deployed.path))));
    calls.extend(["log", "view", "view/data"].map(|it| ("GET", format!("{}/{it}", deployed.path))));
    for (method, path) in calls {
        for wrong in ["", "Bearer", "Bearer open", "Basic open-sesame", TOKEN] {
            let answer = service.send_as(wrong, method, &path, b"");
            answer.refuses(401, "token");
        }
    }
    let lower_case = format!("bearer {TOKEN}");
    let shown = service.send_as(&lower_case, "GET", &deployed.path, b"");
    assert_eq!(shown.json(200)["state"], "new");
}

#[test]
fn a_download_is_shared_while_it_runs_and_recognized_afterwards() {
    let (service, origin) = (Service::start(), Origin::start());
    let qcow2 = converted(&bootable(), &["-c", "-O", "qcow2"]);
    let request = json!({"name": "disk", "source": origin.url, "checksum": sha256(&qcow2)});
    let other = json!({"name": "disk", "source": origin.url, "checksum": sha256(b"other")});
    for _ in 0..2 {
        assert_eq!(
            service.post(IMAGES, &request).json(202)["state"],
            "importing"
        );
    }
    service.post(IMAGES, &other).refuses(409, "running");
    service
        .send("DELETE", "/v1/images/disk", b"")
        .refuses(409, "running");

    origin.answer("302 Found\r\nLocation: /mirror\r\nContent-Length: 0", b"");
    origin.serve(&qcow2);
    let mut image = settled(&service, "disk");
    assert_eq!(image["state"], "ready", "{image}");
    let sector_size = image.as_object_mut().unwrap().remove("sector_size");
    assert_eq!(sector_size, Some(json!(512)));
    assert_eq!(image["size"], bootable().len());
    assert_eq!(image["received_bytes"], qcow2.len());
    assert_eq!(service.get(IMAGES), json!({"images": [image]}));

    assert_eq!(service.post(IMAGES, &request).json(200), image);
    service.post(IMAGES, &other).refuses(409, "taken");
    let by_url = |url: &str| service.post(IMAGES, &json!({"name": "disk", "source": url}));
    by_url(&origin.url).json(200);
    by_url(&format!("{}2", origin.url)).refuses(409, "taken");
}

#[test]
fn a_download_that_fails_says_why_without_secrets_and_can_be_tried_again() {
    let (service, origin) = (Service::start(), Origin::start());
    let raw = noise("raw", 100_000);
    let source = origin.url.replace("//", "//user:secret@") + "?signature=secret";
    let request = json!({"name": "disk", "source": source, "checksum": sha256(&raw)});
    let to_a_file = format!("302 Found\r\nLocation: {}", source.replace("http", "file"));
    for (head, body, cause) in [
        ("404 Not Found", &b"gone"[..], "404"),
        (&to_a_file, b"", "cannot download"),
        ("200 OK", b"<html>Log in</html>", "HTML"),
        ("200 OK", &raw[1..], "checksum"),
    ] {
        origin.answer(head, body);
        service.post(IMAGES, &request).json(202);
        let image = settled(&service, "disk");
        let error = image["error"].as_str().unwrap();
        assert!(
            image["state"] == "failed" && error.contains(cause),
            "{image}"
        );
        assert!(!error.contains("secret"), "{error}");
    }
    assert!(!service.store().join("chunks").exists());
    assert_eq!(service.send("DELETE", "/v1/images/disk", b"").status, 204);
    assert_eq!(service.get(IMAGES), json!({"images": []}));

    origin.serve(&raw);
    service.post(IMAGES, &request).json(202);
    assert_eq!(settled(&service, "disk")["state"], "ready");
    let record = fs::read_to_string(service.store().join("images/disk")).unwrap();
    assert!(!record.contains("secret") && !service.log().contains("secret"));
}

#[test]
fn the_api_reads_no_file_of_the_server() {
    let service = Service::start();
    let path = service.folder.path().join("disk.raw");
    fs::write(&path, bootable()).unwrap();
    let path = path.to_str().unwrap();
    for source in [
        path,
        "disk.raw",
        &format!("file://{path}"),
        &format!("file://localhost{path}"),
    ] {
        let request = json!({"name": "disk", "source": source});
        service.post(IMAGES, &request).refuses(400, "http://");
    }
    let escape = service.send("GET", "/v1/images/..%2F..%2Ftoken", b"");
    escape.refuses(400, "an image name is");
}

#[test]
fn uploads_are_checked_and_a_refusal_reaches_a_caller_who_is_still_sending() {
    let (service, raw) = (Service::start(), bootable());
    let put = |checksum: &str, body: &[u8]| {
        service.send("PUT", &format!("/v1/images/disk?checksum={checksum}"), body)
    };
    let gzip = [b"\x1F\x8B\x08", &vec![0; 40 << 20][..]].concat();
    put(&sha256(&raw), &gzip).refuses(400, "gzip");
    put("sha256:12", &gzip).refuses(400, "64 hexadecimal digits");
    put(&sha256(b"other"), &raw).refuses(400, "checksum is wrong");
    assert_eq!(put(&sha256(&raw), &raw).json(201)["state"], "ready");
    put(&sha256(&raw), &raw).json(200);
    let other = noise("other", 4096);
    put(&sha256(&other), &other).refuses(409, "taken");
}

#[test]
fn an_upload_that_breaks_off_or_is_too_large_leaves_no_image() {
    let service = Service::start();
    let mut stream = begin_upload(&service, "broken", 8 << 20);
    stream.write_all(&noise("half", 3 << 20)).unwrap();
    wait_for("progress", || {
        (service.get(IMAGES)["images"][0]["received_bytes"] == 2 << 20).then_some(())
    });
    drop(stream);
    let image = settled(&service, "broken");
    assert!(
        image["error"].as_str().unwrap().contains("cut off"),
        "{image}"
    );

    let mut answer = BufReader::new(begin_upload(&service, "huge", 2 << 40)).lines();
    assert!(answer.next().unwrap().unwrap().contains("413"));
    assert_eq!(
        fs::read_dir(service.store().join("staging"))
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn deployments_are_listed_without_keys_and_hold_their_image() {
    let service = Service::with_image();
    let [first, second] = ["a", "b"].map(|node| service.deploy(node));
    let [a, b] = [&first, &second].map(|it| service.get(&it.path));
    assert_eq!(service.get(DEPLOYMENTS), json!({"deployments": [a, b]}));
    assert_eq!(
        service.get("/v1/deployments?node=b"),
        json!({"deployments": [b]})
    );
    let expected = json!({
        "id": first.credentials.deployment.to_string(), "image": "disk", "node": "a",
        "owner": null, "state": "new", "background_copy": true, "released": false, "completed": false,
        "boot_profile": true, "moderation": Moderation::default(),
        "disk": null, "error": null, "hypervisor": null,
        "epoch": 0, "transfer": null,
        "policy": "vanish", "creator": null, "error_kind": null, "check": null, "fence": null,
        "wrong_key_attempts": 0, "served_bytes": 0, "wire_bytes": 0, "multicast_bytes": 0,
    });
    assert_eq!(a, expected);

    let remove = || service.send("DELETE", "/v1/images/disk", b"");
    service.act(&first, "revoke").json(200);
    remove().refuses(409, "in use");
    assert_eq!(service.send("DELETE", &second.path, b"").status, 204);
    service
        .send("GET", &second.path, b"")
        .refuses(404, "no deployment");
    assert_eq!(remove().status, 204);
    remove().refuses(404, "no image");

    let (log, key) = (service.log(), hex::encode(first.credentials.key.expose()));
    assert!(log.contains("created") && !log.contains(&key) && !log.contains(TOKEN));
}

#[test]
fn a_bad_deployment_is_refused_with_the_cause() {
    let service = Service::with_image();
    service
        .send("PUT", "/v1/images/data", &noise("data", 8192))
        .json(201);
    for (field, value, status, cause) in [
        ("image", json!("absent"), 404, "no image named absent"),
        ("image", json!("data"), 400, "no GPT"),
        ("node", json!("a\nb"), 400, "control characters"),
        ("config_drive", json!("!!"), 400, "base64"),
        ("config_drive", json!("H4sI\r\nAAAA"), 400, "gzip"),
        ("root_device", json!({"name": "/dev/sda"}), 400, "`serial`"),
        ("root_device", json!({"model": "m".repeat(129)}), 400, "128"),
        (
            "moderation",
            json!({"busy_share_percent": 101}),
            400,
            "0 to 100",
        ),
        ("backgroundcopy", json!(true), 400, "unknown field"),
    ] {
        let mut request = json!({"image": "disk", "node": "node"});
        request[field] = value;
        service.post(DEPLOYMENTS, &request).refuses(status, cause);
    }
    assert_eq!(service.get(DEPLOYMENTS), json!({"deployments": []}));
}

#[test]
fn every_refusal_is_json() {
    let service = Service::with_image();
    let deployed = service.deploy("node");
    let get = |path: &str| service.send("GET", path, b"");
    let data = |query: &str| get(&format!("{}/view/data?{query}", deployed.path));
    get("/v2").refuses(404, "no such path");
    get("/v1/deployments/7").refuses(404, "32 hexadecimal digits");
    service.send("PATCH", IMAGES, b"").refuses(405, "methods");
    service.send("POST", IMAGES, b"{").refuses(400, "JSON");
    service
        .send("PATCH", &deployed.path, &[b' '; 530_000])
        .refuses(413, "512 KiB");
    data("offset=0&length=1").refuses(409, "not bound");

    Node::boot(&service, &deployed.credentials).bind();
    data("offset=0").refuses(400, "length");
    data("offset=0&length=67108865").refuses(400, "at most");
    data(&format!("offset={DISK_BYTES}&length=1")).refuses(400, "past the disk");
    data(&format!("offset={}&length=9", u64::MAX)).refuses(400, "past the disk");
    assert_eq!(data("offset=510&length=5").bytes, b"\x55\xAAEFI");
}

#[test]
fn a_damaged_record_stops_no_other_deployment() {
    let service = Service::with_image();
    let [damaged, sound] = ["a", "b"].map(|node| service.deploy(node));
    let record = format!("deployments/{}", damaged.credentials.deployment);
    fs::write(service.store().join(&record), "{").unwrap();
    let service = service.restart("KILL");
    assert_eq!(service.get(&sound.path)["node"], "b");
    let listed = service.get("/v1/deployments")["deployments"].take();
    assert_eq!(listed, json!([service.get(&sound.path)]));
    assert!(
        service
            .log()
            .contains(&format!("{record} in the store is damaged"))
    );
}
