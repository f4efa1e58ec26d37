//! Listing the deployments of a store with a history.

use std::fs;

use serde_json::json;

use crate::harness::{Deployed, Service};

fn nodes(service: &Service, query: &str) -> Vec<String> {
    let listed = service.get(&format!("/v1/deployments?{query}"));
    let listed = listed["deployments"].as_array().unwrap().iter();
    listed
        .map(|it| it["node"].as_str().unwrap().into())
        .collect()
}

/// Those of the nodes `a` and `c` are revoked.
fn history() -> (Service, [Deployed; 4]) {
    let service = Service::with_image();
    let all = ["a", "b", "c", "d"].map(|node| service.deploy(node));
    for revoked in all.iter().step_by(2) {
        service.act(revoked, "revoke").json(200);
    }
    (service, all)
}

fn entries(service: &Service) -> [usize; 2] {
    ["live", "revoked"].map(|it| fs::read_dir(service.store().join(it)).unwrap().count())
}

#[test]
fn a_revoked_record_is_read_only_when_it_is_asked_for() {
    let (service, [a, ..]) = history();
    fs::write(service.store().join(&a.path["/v1/".len()..]), "{").unwrap();
    let service = service.restart("KILL");
    assert_eq!(nodes(&service, "node=c"), ["c"]);
    assert_eq!(nodes(&service, "state=new"), ["b", "d"]);
    let metrics = String::from_utf8(service.send("GET", "/metrics", b"").bytes).unwrap();
    assert!(
        metrics.contains("lostwax_deployments{state=\"revoked\"} 2"),
        "{metrics}"
    );
    assert!(!service.log().contains("damaged"));

    assert_eq!(nodes(&service, ""), ["b", "c", "d"]);
    assert!(service.log().contains("damaged"));
}

#[test]
fn a_store_without_an_index_gets_one() {
    let (service, all) = history();
    for folder in ["live", "revoked"] {
        fs::remove_dir_all(service.store().join(folder)).unwrap();
    }
    let service = service.restart("KILL");
    assert_eq!(nodes(&service, "state=new"), ["b", "d"]);
    assert_eq!(entries(&service), [2, 2]);
    assert_eq!(nodes(&service, ""), ["a", "b", "c", "d"]);

    for deployed in &all[..2] {
        assert_eq!(service.send("DELETE", &deployed.path, b"").status, 204);
    }
    assert_eq!(entries(&service), [1, 1]);
}

#[test]
fn a_walk_goes_on_at_another_replica() {
    let (first, _) = history();
    let next = first.get("/v1/deployments?limit=3")["next"].take();
    let rest = format!("limit=3&marker={}", next.as_str().unwrap());
    let second = first.replica();
    assert_eq!(nodes(&second, &rest), ["d"]);
    assert!(second.get(&format!("/v1/deployments?{rest}"))["next"].is_null());
    assert_eq!(nodes(&second, "state=revoked&limit=1"), ["a"]);
}

#[test]
fn a_private_image_is_deployed_for_its_owner_alone() {
    let service = Service::with_image();
    let access = br#"{"owner": "us", "private": true}"#;
    service.send("PATCH", "/v1/images/disk", access).json(200);
    for owner in [json!(null), json!("them")] {
        let request = json!({"image": "disk", "node": "a", "owner": owner});
        let refusal = service.post("/v1/deployments", &request);
        refusal.refuses(409, "is private");
    }
    service.deploy_with(&json!({"node": "b", "owner": "us"}));
    assert_eq!(nodes(&service, ""), ["b"]);
    assert_eq!(nodes(&service, "owner=us"), ["b"]);
    assert!(nodes(&service, "owner=them").is_empty());
}
