//! Who may call the API.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::caller::{READ_TOKEN, call, connect, folder, metric, refusal, reload, serving};
use crate::disks::bootable;
use crate::harness::{Service, TOKEN, config_drive};
use crate::instance::checkpoint;
use crate::node::Node;
use crate::residents::put_to_sleep;

const BOTH: &str = "--token-file token --read-token-file readers";

fn status(service: &Service, token: &str, method: &str, path: &str) -> u16 {
    let authorization = format!("Bearer {token}");
    service.send_as(&authorization, method, path, b"").status
}

/// Walks the document, so that no later route is forgotten.
#[test]
fn a_read_only_token_changes_nothing_and_sees_no_secret() {
    let service = serving(folder(), BOTH);
    service
        .send("PUT", "/v1/images/disk", &bootable())
        .json(201);
    let deployed = service.deploy("node");
    Node::boot(&service, &deployed.credentials).bind();
    let (resident, mut node) = put_to_sleep(&service);
    let transfer = checkpoint(&service, &resident, &mut node, "disk");
    let key = hex::encode(deployed.credentials.key.expose());
    let secrets = [
        key,
        BASE64_STANDARD.encode(&config_drive()[..30]),
        TOKEN.into(),
    ];
    let reader = format!("Bearer {READ_TOKEN}");

    for (template, item) in service.get("/openapi.json")["paths"].as_object().unwrap() {
        let path = template.replace("/v1/deployments/{id}", &deployed.path);
        let path = path.replace("/v1/transfers/{id}", &transfer.path);
        let path = path.replace("{name}", "disk");
        for method in item
            .as_object()
            .unwrap()
            .keys()
            .filter(|it| *it != "parameters")
        {
            let method = method.to_uppercase();
            let is_public = ["/healthz", "/readyz", "/openapi.json"].contains(&path.as_str());
            let expected = if is_public { 200 } else { 401 };
            assert_eq!(
                status(&service, "wrong", &method, &path),
                expected,
                "{path}"
            );

            let answer = service.send_as(&reader, &method, &path, b"");
            if method != "GET" || path.ends_with("/view/data") {
                answer.refuses(403, "read-only");
                continue;
            }
            assert_eq!(answer.status, 200, "{path}");
            let text = String::from_utf8(answer.bytes).unwrap();
            assert!(!secrets.iter().any(|it| text.contains(it)), "{path}");
        }
    }
    let data = format!("{}/view/data?offset=0&length=1", deployed.path);
    assert_eq!(status(&service, READ_TOKEN, "HEAD", &data), 403);
    assert_eq!(status(&service, TOKEN, "HEAD", &data), 200);
    assert_eq!(service.get(&deployed.path)["state"], "new");

    let still_sending = service.send_as(&reader, "PUT", "/v1/images/new", &vec![0; 20 << 20]);
    still_sending.refuses(403, "read-only");
}

#[test]
fn tokens_are_rotated_without_a_restart() {
    let service = serving(folder(), BOTH);
    let write = |file, text: &str| fs::write(service.folder.path().join(file), text).unwrap();
    let list = |token| status(&service, token, "GET", "/v1/images");

    write("token", &format!("{TOKEN}\r\n\r\n\u{FEFF} newer \r\n"));
    assert_eq!(list("newer"), 401);
    reload(&service, "reloaded");
    assert_eq!(
        [TOKEN, "newer", READ_TOKEN, ""].map(list),
        [200, 200, 200, 401]
    );

    write("token", "");
    reload(&service, "keeping the old tokens");
    assert_eq!([TOKEN, "newer", ""].map(list), [200, 200, 401]);
    assert_eq!(metric(&service, "lostwax_http_reload_failed"), 1.0);

    write("token", TOKEN);
    write("readers", "");
    reload(&service, "reloaded");
    assert_eq!([TOKEN, "newer", READ_TOKEN].map(list), [200, 401, 401]);
    assert_eq!(metric(&service, "lostwax_http_reload_failed"), 0.0);
}

#[test]
fn settings_that_would_leave_the_api_open_are_refused() {
    let folder = folder();
    fs::write(folder.path().join("prose"), "two words").unwrap();
    fs::write(folder.path().join("wide"), b"\xFF\xFEa\0b\0").unwrap();
    for (options, words) in [
        ("--http 0.0.0.0:0", "beyond loopback"),
        ("--http [::]:0", "beyond loopback"),
        ("--http [::ffff:0.0.0.0]:0", "beyond loopback"),
        ("--read-token-file readers", "--token-file"),
        ("--token-file token --read-token-file token", "admin token"),
        ("--token-file token --read-token-file absent", "cannot read"),
        ("--token-file prose", "one word"),
        ("--token-file wide", "UTF-16"),
    ] {
        let said = refusal(folder.path(), options);
        assert!(said.contains(words), "{options}: {said}");
    }
}

#[test]
fn with_no_token_programs_on_loopback_are_served_and_web_pages_are_not() {
    let service = serving(folder(), "");
    assert!(service.log().contains("every user of this machine"));
    service
        .send_as("", "PUT", "/v1/images/disk", &bootable())
        .json(201);
    let with =
        |request: &str, headers: &str| call(connect(&service), &format!("{request}\n{headers}"));
    for host in [
        "localhost",
        "LocalHost:7471",
        "127.0.0.1:7471",
        "[::1]:7471",
    ] {
        with("GET /v1/images/disk", &format!("Host: {host}")).json(200);
    }
    with("GET /v1/images", "Host: localhost\nSec-Fetch-Site: none").json(200);
    for headers in [
        "Host: rebound.example:7471",
        "Host: localhost.rebound.example",
        "Host: 127.0.0.1.rebound.example",
        "Host: löcalhost",
        "Host: localhost\nOrigin: https://page.example",
        "Host: localhost\nOrigin: http://localhost:8080",
        "Host: localhost\nOrigin: null",
        "Host: localhost\nSec-Fetch-Site: cross-site",
    ] {
        for request in [
            "GET /v1/images",
            "POST /v1/images",
            "DELETE /v1/images/disk",
        ] {
            with(request, headers).refuses(403, "web pages");
        }
    }
    assert_eq!(service.get("/v1/images/disk")["state"], json!("ready"));
}
