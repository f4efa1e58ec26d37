//! Two replicas on one bucket.

use std::fs;

use lostwax_wire::{Milestone, Request, State, Status};
use serde_json::json;

use crate::disks::{MIB, bootable};
use crate::harness::{Service, TOKEN, wait_for};
use crate::node::Node;
use crate::place::Place;

fn replica(place: &Place, cache: &str) -> Service {
    let serve = place.command(&format!("serve --token-file token --cache-dir {cache}"));
    Service::launch(tempfile::tempdir().unwrap(), serve)
}

#[test]
fn a_deployment_goes_on_at_another_replica_and_after_a_restart() {
    let Some(place) = Place::s3() else { return };
    fs::write(place.file("token"), TOKEN).unwrap();
    let (first, second) = (replica(&place, "first"), replica(&place, "second"));
    first.send("PUT", "/v1/images/disk", &bootable()).json(201);
    let deployed = second.deploy("node");

    let mut node = Node::boot(&first, &deployed.credentials);
    let plan = node.bind();
    node.tell(Request::Record(Milestone::Streaming));
    let disk = node.copy(&plan);
    let partitions = MIB as usize..5 * MIB as usize;
    assert!(disk[partitions.clone()] == bootable()[partitions]);
    second
        .patch(&deployed, &json!({"background_copy": false}))
        .json(200);
    let status = Status {
        cpus: 7,
        ..Status::default()
    };
    wait_for("the news to cross both ways", || {
        let is_paused = !node.report(status).background_copy;
        (is_paused && second.get(&deployed.path)["hypervisor"]["cpus"] == 7).then_some(())
    });

    drop(first);
    node.service = second.wire;
    assert!(node.copy(&plan) == disk);
    place.run("gc");
    drop(second);
    let third = replica(&place, "third");
    node.service = third.wire;
    assert_eq!(node.describe().state, State::Streaming);
    assert!(node.copy(&plan) == disk);

    place.run(&format!("revoke {}", deployed.credentials.deployment));
    wait_for("the revocation", || {
        (node.report(status).state == State::Revoked).then_some(())
    });
    assert_eq!(place.json("verify")["ok"], true);
}
