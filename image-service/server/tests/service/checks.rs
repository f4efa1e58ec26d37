//! What a node says of its hardware, in check mode and in a refusal.

use lostwax_wire::{Credentials, DiskIdentity, Finding, Misfit, Request};
use serde_json::json;

use crate::harness::{Service, command};
use crate::node::{Node, bind_to, disk};
use crate::protocol::{STREAMING, booted};

fn found(index: u8, problem: Option<&str>, needed: bool) -> Request {
    let finding = Finding {
        kind: "cpu".into(),
        name: format!("part {index}"),
        problem: problem.map(Into::into),
        needed,
    };
    Request::Found { index, finding }
}

#[test]
fn a_check_takes_one_report_and_nothing_else() {
    let service = Service::with_image();
    let created = service.post("/v1/checks", &json!({"node": "a"})).json(201);
    assert!(created["image"].is_null());
    let text = |field| created[field].as_str().unwrap();
    let path = format!("/v1/deployments/{}", text("id"));
    let credentials = Credentials {
        deployment: text("id").parse().unwrap(),
        key: text("key").parse().unwrap(),
    };
    for upkeep in ["gc", "verify"] {
        let done = command(service.folder.path()).arg(upkeep).output().unwrap();
        assert!(done.status.success(), "{done:?}");
    }

    let mut node = Node::boot(&service, &credentials);
    node.is_refused(Request::Describe, "is a check");
    node.is_refused(bind_to(disk()), "is a check");
    node.is_refused(Request::Checked, "empty");
    node.is_refused(found(1, None, true), "gap");
    (0..5).for_each(|index| node.tell(found(index, Some("of an earlier boot"), true)));
    assert!(service.get(&path)["check"].is_null());

    let mut node = Node::boot(&service, &credentials);
    node.tell(found(0, None, true));
    node.tell(found(1, Some("a spare"), false));
    node.tell(found(2, Some("no AMD-V\x1b"), true));
    node.tell(Request::Checked);
    node.tell(Request::Checked);
    node.is_refused(found(0, None, true), "revoked");

    let shown = service.restart("KILL").get(&path);
    assert_eq!(shown["state"], "revoked");
    let check = &shown["check"];
    assert_eq!(check["supported"], false);
    assert_eq!(check["reasons"], json!([r"no AMD-V\u{1b}"]));
    let spare = json!({"kind": "cpu", "name": "part 1", "supported": false, "reason": "a spare"});
    assert_eq!(check["parts"][1], spare);
}

#[test]
fn hardware_is_called_unsupported_only_while_its_disk_is_untouched() {
    let (service, deployed, mut node) = booted();
    let kind = || service.get(&deployed.path)["error_kind"].clone();
    let decline = || Request::Decline {
        misfit: Misfit::Hardware,
        cause: "no AMD-V".into(),
    };
    node.is_refused(found(0, None, true), "takes no report");
    node.tell(decline());
    assert_eq!(kind(), "unsupported");

    let bytes = 1 << 20;
    let cause = node.is_refused(bind_to(DiskIdentity { bytes, ..disk() }), "too small");
    node.tell(Request::Fail { cause });
    assert_eq!(kind(), "disk");

    node.bind();
    assert!(kind().is_null());
    node.tell(STREAMING);
    node.tell(decline());
    assert_eq!(kind(), "fault");
}
