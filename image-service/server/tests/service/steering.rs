//! What an operator decides about a node, and hears from it.

use lostwax_wire::{
    Candidate, DiskIdentity, Exits, Moderation, Reply, Request, Stage, State, Status, Transport,
};
use serde_json::json;

use crate::harness::Service;
use crate::node::{Node, bind_to, disk};
use crate::protocol::{COMPLETE, STREAMING, booted};

#[test]
fn the_service_says_which_disks_match_the_hints() {
    let service = Service::with_image();
    let hints = json!({"root_device": {"size": "< 2", "tran": "nvme"}});
    let mut node = Node::boot(&service, &service.deploy_with(&hints).credentials);
    for (transport, matches) in [(Transport::Nvme, true), (Transport::Sata, false)] {
        let candidate = Candidate {
            disk: disk(),
            rotational: false,
            transport,
        };
        assert_eq!(
            node.call(Request::Offer(candidate)),
            Reply::Matches(matches)
        );
    }
}

#[test]
fn a_namespace_with_a_long_name_is_remembered_across_a_crash() {
    let (service, deployed, mut node) = booted();
    let (wwn, namespace) = (Some(u128::MAX - 1), Some(2));
    let disk = DiskIdentity {
        wwn,
        namespace,
        ..disk()
    };
    let plan = node.call(bind_to(disk.clone()));
    let service = service.restart("KILL");
    let mut node = Node::boot(&service, &deployed.credentials);
    assert_eq!(node.describe().bound.as_ref(), Some(&disk));
    assert_eq!(node.call(Request::Locate), plan);
    let namespace = Some(1);
    node.is_refused(
        bind_to(DiskIdentity { namespace, ..disk }),
        "belongs to the disk",
    );
}

#[test]
fn a_panic_in_mid_stream_is_the_error_until_the_next_boot_binds() {
    let (service, deployed, mut node) = booted();
    node.bind();
    node.tell(STREAMING);
    let cause = "internal error at fill.rs:1";
    node.tell(Request::Fail {
        cause: cause.into(),
    });
    node.report(Status::default());

    let service = service.restart("KILL");
    let mut node = Node::boot(&service, &deployed.credentials);
    assert_eq!(node.describe().state, State::Streaming);
    node.call(Request::Locate);
    assert_eq!(service.get(&deployed.path)["error"], cause);
    node.bind();
    assert!(service.get(&deployed.path)["error"].is_null());
}

#[test]
fn a_hypervisor_that_stays_ends_its_deployment_too() {
    let (service, deployed, mut node) = booted();
    node.bind();
    node.tell(STREAMING);
    node.tell(COMPLETE);
    service.act(&deployed, "release").json(200);
    node.tell(Request::Farewell(Status {
        stage: Stage::Stayed,
        guest_reads_waited: 2,
        exits_by_reason: Exits {
            doorbell: 7,
            ..Exits::default()
        },
        ..Status::default()
    }));
    let shown = service.get(&deployed.path);
    assert_eq!(shown["state"], "revoked");
    assert_eq!(shown["hypervisor"]["stage"], "stayed");
    assert_eq!(shown["hypervisor"]["guest_reads_waited"], 2);
    assert_eq!(shown["hypervisor"]["exits_by_reason"]["doorbell"], 7);
}

#[test]
fn moderation_changes_while_the_node_runs() {
    let service = Service::with_image();
    let given = json!({"write_interval_ms": 7, "guest_io_threshold": 0});
    let deployed = service.deploy_with(&json!({"moderation": given}));
    let mut node = Node::boot(&service, &deployed.credentials);
    let mut orders = || node.report(Status::default()).moderation;
    let change = |it| service.patch(&deployed, &json!({"moderation": it}));
    let defaults = Moderation::default();
    let first = Moderation {
        write_interval_ms: 7,
        guest_io_threshold: 0,
        ..defaults
    };
    assert_eq!(orders(), first);

    let given = json!({"write_interval_ms": null, "suspend_interval_ms": 600_000, "busy_share_percent": 100});
    let second = Moderation {
        guest_io_threshold: 0,
        suspend_interval_ms: 600_000,
        busy_share_percent: 100,
        ..defaults
    };
    assert_eq!(change(given).json(200)["moderation"], json!(second));
    for (given, words) in [
        (
            json!({"guest_io_threshold": 1, "busy_share_percent": 256}),
            "busy_share_percent",
        ),
        (json!({"write_interval_ms": -1}), "0 to 60000"),
        (json!({"write_interval_ms": "5"}), "whole number"),
        (json!({"interval": 5}), "`suspend_interval_ms`"),
    ] {
        change(given).refuses(400, words);
    }
    service
        .patch(&deployed, &json!({"background_copy": false}))
        .json(200);
    assert_eq!(orders(), second);

    assert_eq!(change(json!(null)).json(200)["background_copy"], false);
    assert_eq!(orders(), defaults);
}
