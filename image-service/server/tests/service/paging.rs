//! Pages and filters of the two lists.

use serde_json::{Value, json};

use crate::disks::noise;
use crate::harness::Service;

/// The values of `key` in a page, and its `next`.
fn page(service: &Service, list: &str, query: &str, key: &str) -> (String, Value) {
    let page = service.get(&format!("/v1/{list}?{query}"));
    let items = page[list].as_array().unwrap().iter();
    let values: Vec<_> = items.map(|item| item[key].as_str().unwrap()).collect();
    (values.join(" "), page["next"].clone())
}

#[test]
fn a_walk_over_images_misses_and_repeats_nothing_while_they_come_and_go() {
    let service = Service::start();
    let put = |name: &str| service.send("PUT", &format!("/v1/images/{name}"), &noise(name, 512));
    let names = |query| page(&service, "images", query, "name");
    for name in ["d", "b?owner=physics", "c", "e?owner=physics"] {
        put(name).json(201);
    }
    assert_eq!(names("limit=2"), ("b c".into(), json!("c")));
    put("a").json(201);
    assert_eq!(service.send("DELETE", "/v1/images/c", b"").status, 204);
    assert_eq!(names("limit=2&marker=c"), ("d e".into(), Value::Null));
    assert_eq!(names("marker=a").0, "b d e");
    assert_eq!(service.get("/v1/images").get("next"), None);

    assert_eq!(names("owner=physics&limit=1"), ("b".into(), json!("b")));
    assert_eq!(names("owner=physics&limit=1&marker=b").0, "e");
    service.send("PUT", "/v1/images/page", b"<html>").json(400);
    assert_eq!(names("state=failed").0, "page");
    assert_eq!(names("state=ready").0, "a b d e");
}

#[test]
fn a_walk_over_deployments_outlasts_its_marker_and_the_server() {
    let service = Service::with_image();
    let [a, b, ..] = ["a", "b", "c", "d"].map(|node| service.deploy(node));
    let (nodes, next) = page(&service, "deployments", "limit=2", "node");
    assert_eq!(nodes, "a b");
    for gone in [a, b] {
        assert_eq!(service.send("DELETE", &gone.path, b"").status, 204);
    }
    let service = service.restart("KILL");
    let newest = service.deploy_with(&json!({"node": "e", "owner": "physics"}));
    let nodes = |query: &str| page(&service, "deployments", query, "node");
    let rest = format!("limit=3&marker={}", next.as_str().unwrap());
    assert_eq!(nodes(&rest), ("c d e".into(), Value::Null));

    service.act(&newest, "revoke").json(200);
    for (filter, expected) in [
        ("owner=physics", "e"),
        ("state=new", "c d"),
        ("state=new&node=d&image=disk", "d"),
        ("image=other", ""),
    ] {
        assert_eq!(nodes(filter).0, expected, "{filter}");
    }
}

#[test]
fn a_bad_page_is_refused_with_the_cause() {
    let service = Service::start();
    for (query, words) in [
        ("images?limit=0", "limit: it must be a whole number from 1"),
        ("deployments?limit=1001", "to 1000"),
        ("deployments?marker=7", "the `next` of an earlier page"),
        ("deployments?state=ready", "`streaming`"),
        ("images?page=2", "`marker`"),
    ] {
        service
            .send("GET", &format!("/v1/{query}"), b"")
            .refuses(400, words);
    }
}
