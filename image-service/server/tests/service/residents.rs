//! Deployments whose hypervisor stays.

use lostwax_wire::{Reply, Request, Stage, State, Status};
use serde_json::json;

use crate::harness::{Deployed, Service};
use crate::node::Node;
use crate::protocol::{COMPLETE, STREAMING, booted};

pub fn at(stage: Stage) -> Status {
    Status {
        stage,
        ..Status::default()
    }
}

fn asleep() -> (Service, Deployed, Node) {
    let service = Service::with_image();
    let (deployed, node) = put_to_sleep(&service);
    (service, deployed, node)
}

pub fn put_to_sleep(service: &Service) -> (Deployed, Node) {
    let deployed = service.deploy_with(&json!({"policy": "resident"}));
    let mut node = Node::boot(service, &deployed.credentials);
    let brief = node.call(Request::Describe);
    assert!(matches!(brief, Reply::ResidentBrief(_)));
    node.bind();
    node.tell(STREAMING);
    node.tell(COMPLETE);
    assert!(!node.report(at(Stage::Resident)).leave);
    (deployed, node)
}

#[test]
fn a_resident_is_woken_also_after_a_crash_of_the_service_and_leaves_when_released() {
    let (service, deployed, mut node) = asleep();
    node.sleep();
    let shown = service.get(&deployed.path);
    assert_eq!(shown["policy"], "resident");
    let report = &shown["hypervisor"];
    assert_eq!(report["stage"], "resident");
    assert_eq!(
        (&report["alive"], &report["percent"]),
        (&json!(true), &json!(100.0))
    );

    let service = service.restart("KILL");
    node.service = service.wire;
    node.sleep();
    assert_eq!(node.report(at(Stage::Resident)).state, State::Complete);

    let released = service.act(&deployed, "release").json(200);
    assert_eq!(released["policy"], "vanish");
    assert!(node.report(at(Stage::Resident)).leave);
    node.tell(Request::Farewell(at(Stage::Left)));
    let shown = service.get(&deployed.path);
    assert_eq!(shown["state"], "revoked");
    assert_eq!(shown["hypervisor"]["alive"], false);
}

#[test]
fn another_replica_wakes_it_once_it_has_been_asked_about_it() {
    let first = Service::with_image();
    let second = first.replica();
    let (deployed, mut node) = put_to_sleep(&first);
    let _store = first.stop("KILL");
    second.get(&deployed.path);
    node.service = second.wire;
    node.sleep();
    assert_eq!(node.report(at(Stage::Resident)).state, State::Complete);
}

#[test]
fn a_later_boot_clears_the_error_and_is_woken_at_its_own_address() {
    let (service, deployed, mut node) = asleep();
    let cause = "internal error".into();
    node.tell(Request::Fail { cause });
    node.report(at(Stage::Resident));
    let shown = service.get(&deployed.path);
    assert_eq!(shown["error_kind"], "fault");
    assert_eq!(shown["hypervisor"]["alive"], false);

    let mut node = Node::boot(&service, &deployed.credentials);
    node.report(at(Stage::Resident));
    let shown = service.get(&deployed.path);
    assert!(shown["error"].is_null() && shown["error_kind"].is_null());
    assert_eq!(shown["hypervisor"]["alive"], true);

    service.act(&deployed, "revoke").json(200);
    node.sleep();
    assert_eq!(node.report(at(Stage::Resident)).state, State::Revoked);
}

#[test]
fn the_policy_becomes_resident_only_before_the_first_boot() {
    let (service, deployed, mut node) = booted();
    let change = |policy| service.patch(&deployed, &json!({"policy": policy}));
    change("stay").refuses(400, "`resident`");
    change("resident").json(200);
    node.bind();
    change("resident").json(200);
    assert_eq!(change("vanish").json(200)["policy"], "vanish");
    node.describe();
    change("resident").refuses(409, "deploy again");
}

#[test]
fn another_creator_can_take_a_deployment_over() {
    let (service, deployed, _) = asleep();
    let change = |it| service.patch(&deployed, &json!({"creator": it}));
    change(json!("a\n")).refuses(400, "creator must be");
    change(json!("conductor")).json(200);
    assert_eq!(change(json!(null)).json(200)["creator"], "conductor");
}

#[test]
fn the_key_is_shown_again_until_it_is_revoked() {
    let (service, deployed, _) = booted();
    let key = hex::encode(deployed.credentials.key.expose());
    assert_eq!(service.act(&deployed, "key").json(200)["key"], key);
    assert!(!service.log().contains(&key));
    service.act(&deployed, "revoke").json(200);
    service.act(&deployed, "key").refuses(409, "revoked");
}
