//! Boot profiles, from their recording to their deletion.

use lostwax_wire::{
    CHUNK_BYTES, MAX_PROFILE_CHUNKS, MAX_TRACE_CHUNKS, Milestone, Object, Profile, Request,
    decode_profile,
};
use serde_json::{Value, json};

use crate::disks::bootable;
use crate::harness::{Deployed, Service, command};
use crate::node::Node;

/// Starts a new deployment's first boot, which must be told `expected`.
#[track_caller]
fn stream(service: &Service, expected: Profile) -> (Deployed, Node) {
    let deployed = service.deploy("node");
    let mut node = Node::boot(service, &deployed.credentials);
    assert_eq!(node.describe().profile, expected);
    node.bind();
    node.tell(Request::Record(Milestone::Streaming));
    (deployed, node)
}

fn trace(node: &mut Node, start: u32, chunks: &[u32], last: bool) {
    let chunks = chunks.into();
    node.tell(Request::Trace {
        start,
        chunks,
        last,
    });
}

fn fetch(node: &mut Node) -> Vec<u64> {
    let object = node.fetch(Object::Profile).unwrap().try_into().unwrap();
    decode_profile(&object).map(|chunk| chunk.0).collect()
}

fn profile_bytes(service: &Service) -> Value {
    service.get("/v1/images/disk")["profile_bytes"].take()
}

#[test]
fn the_first_recording_is_kept_and_served_until_it_is_deleted() {
    let service = Service::with_image();
    let (_, mut first) = stream(&service, Profile::Record);
    let (_, mut second) = stream(&service, Profile::Record);
    trace(&mut first, 0, &[0, 17, 255], false);
    trace(&mut first, 3, &[16, 17], false);
    trace(&mut first, 0, &[0, 17, 255], false);
    assert!(profile_bytes(&service).is_null());
    trace(&mut first, 5, &[95, 96, u32::MAX], true);
    trace(&mut second, 0, &[1], true);
    assert_eq!(profile_bytes(&service), 4 * CHUNK_BYTES);

    let service = service.restart("KILL");
    service
        .send("PUT", "/v1/images/disk", &bootable())
        .json(200);
    let list = command(service.folder.path()).arg("list").output().unwrap();
    assert!(
        String::from_utf8(list.stdout)
            .unwrap()
            .ends_with("256.00 KiB\n")
    );
    let (_, mut later) = stream(&service, Profile::Fetch);
    assert_eq!(fetch(&mut later), [0, 17, 16, 95]);

    let delete = |name| service.send("DELETE", &format!("/v1/images/{name}/profile"), b"");
    delete("other").refuses(404, "no image");
    assert_eq!([delete("disk").status, delete("disk").status], [204; 2]);
    assert!(profile_bytes(&service).is_null() && fetch(&mut later).is_empty());
    assert_eq!(later.describe().profile, Profile::None);
    stream(&service, Profile::Record);
}

#[test]
fn a_deployment_can_do_without() {
    let service = Service::with_image();
    let deployed = service.deploy_with(&json!({"boot_profile": false}));
    let mut node = Node::boot(&service, &deployed.credentials);
    assert_eq!(node.describe().profile, Profile::None);
    node.bind();
    node.tell(Request::Record(Milestone::Streaming));
    trace(&mut node, 0, &[1], true);
    assert!(profile_bytes(&service).is_null());

    trace(&mut stream(&service, Profile::Record).1, 0, &[1], true);
    assert_eq!(node.describe().profile, Profile::None);
    service
        .patch(&deployed, &json!({"boot_profile": true}))
        .json(200);
    assert_eq!(node.describe().profile, Profile::Fetch);
}

#[test]
fn a_recording_with_a_gap_or_with_nothing_of_the_image_is_not_kept() {
    let service = Service::with_image();
    let (_, mut node) = stream(&service, Profile::Record);
    trace(&mut node, 1, &[1], true);
    trace(&mut node, 0, &[1000], true);
    // A deployment gets one try.
    trace(&mut node, 0, &[1], true);
    assert!(profile_bytes(&service).is_null());
}

#[test]
fn a_recording_is_cut_at_its_limit() {
    let service = Service::with_image();
    let (_, mut node) = stream(&service, Profile::Record);
    for start in (0..MAX_PROFILE_CHUNKS as u32).step_by(MAX_TRACE_CHUNKS) {
        trace(&mut node, start, &[7; MAX_TRACE_CHUNKS], false);
    }
    trace(&mut node, MAX_PROFILE_CHUNKS as u32, &[8], true);
    assert_eq!(fetch(&mut node), [7]);
}

fn put(service: &Service, name: &str, chunks: &[u32]) -> u16 {
    let body = json!({"chunks": chunks}).to_string();
    let path = format!("/v1/images/{name}/profile");
    service.send("PUT", &path, body.as_bytes()).status
}

#[test]
fn a_profile_from_elsewhere_is_shown_and_served() {
    let service = Service::with_image();
    let shown = || service.get("/v1/images/disk/profile");
    assert_eq!(shown(), json!({"chunks": []}));
    assert_eq!(put(&service, "disk", &[17, 0, 17, u32::MAX]), 204);
    assert_eq!(put(&service, "other", &[1]), 404);
    assert_eq!(put(&service, "disk", &vec![1; MAX_PROFILE_CHUNKS + 1]), 400);
    assert_eq!(shown(), json!({"chunks": [17, 0]}));
    assert_eq!(fetch(&mut stream(&service, Profile::Fetch).1), [17, 0]);
}

#[test]
fn an_import_inherits_the_profile_of_a_public_twin() {
    let service = Service::with_image();
    let import = |name: &str, query: &str| {
        let path = format!("/v1/images/{name}");
        let uploaded = service.send("PUT", &format!("{path}{query}"), &bootable());
        uploaded.json(201);
        service.get(&format!("{path}/profile"))["chunks"].take()
    };
    import("secret", "?owner=blue&private=true");
    put(&service, "secret", &[16]);
    assert_eq!(import("early", ""), json!([]));
    put(&service, "disk", &[17]);
    assert_eq!(import("late", ""), json!([17]));
}
