//! Fenced deployments: their rules, and that nothing serves one unfenced.

use std::fs;

use lostwax_wire::Verdict::Committed;
use lostwax_wire::{Edition, FenceStatus, MAX_PEERS, Object, Reply, Request, Stage, Step};
use serde_json::{Value, json};

use crate::caller::metric;
use crate::harness::{Deployed, Service, command, wait_for};
use crate::instance::checkpoint;
use crate::node::Node;
use crate::protocol::{COMPLETE, STREAMING};
use crate::residents::at;
use crate::transfer::Transfer;

fn rules(peers: usize) -> Value {
    let peer = |n| json!({"address": format!("fd00::1:{n:x}"), "mac": "52:54:00:00:00:02"});
    json!({"addresses": ["10.0.0.5"], "peers": (0..peers).map(peer).collect::<Vec<_>>()})
}

fn asleep(service: &Service) -> (Deployed, Node) {
    let deployed = service.deploy_with(&json!({"fence": rules(1)}));
    let mut node = Node::boot(service, &deployed.credentials);
    let brief = node.call(Request::DescribeFenced);
    assert!(matches!(brief, Reply::ResidentBrief(_)));
    assert_eq!(node.rules().epoch, 1);
    node.bind();
    node.tell(STREAMING);
    node.tell(COMPLETE);
    node.report(at(Stage::Resident));
    (deployed, node)
}

impl Node {
    fn patrol(&mut self, status: FenceStatus) -> Option<u64> {
        match self.call(Request::Patrol(status)) {
            Reply::Epoch(epoch) => epoch,
            other => panic!("{other:?}"),
        }
    }

    fn rules(&mut self) -> Edition {
        let epoch = self.patrol(FenceStatus::default()).unwrap();
        let object = self.fetch(Object::Rules { epoch }).unwrap();
        Edition::decode(&object.try_into().unwrap()).unwrap()
    }
}

#[test]
fn the_longest_rules_go_through_one_replica_to_the_node_of_another_and_its_drops_come_back() {
    let first = Service::with_image();
    let second = first.replica();
    let (deployed, mut node) = asleep(&first);
    for _ in 0..2 {
        let changed = second.patch(&deployed, &json!({"fence": rules(MAX_PEERS)}));
        assert_eq!(changed.json(200)["fence"]["epoch"], 2);
    }
    let mut status = FenceStatus::default();
    wait_for("the new epoch", || {
        node.patrol(status).filter(|&it| it == 2)
    });
    assert_eq!(node.rules().rules.peers.len(), MAX_PEERS);
    assert_eq!(metric(&first, "lostwax_deployments_fence_lagging"), 1.0);

    (status.epoch, status.drops.vlan, status.guards.flash) = (2, 7, true);
    node.patrol(status);
    let fence = wait_for("the node's word", || {
        Some(second.get(&deployed.path)["fence"].take()).filter(|it| it["epoch_in_force"] == 2)
    });
    assert_eq!(fence["drops"]["vlan"], 7);
    assert_eq!(fence["guards"], json!({"flash": true, "iommu": false}));
    assert_eq!(fence["addresses"], json!(["10.0.0.5/32"]));
    assert!(second.get("/v1/deployments")["deployments"][0]["fence"]["peers"].is_null());
    assert!(node.fetch(Object::Rules { epoch: 1 }).is_err());
}

#[test]
fn a_fence_is_neither_added_nor_lifted_and_media_must_agree_with_the_record() {
    let service = Service::with_image();
    let (fenced, mut node) = asleep(&service);
    node.is_refused(Request::Describe, "`fence = yes`");
    service.act(&fenced, "release").refuses(409, "is fenced");
    let vanish = json!({"policy": "vanish"});
    service.patch(&fenced, &vanish).refuses(409, "is fenced");
    let kept = service.patch(&fenced, &json!({"fence": null})).json(200);
    assert_eq!(kept["fence"]["epoch"], 1);
    let both = json!({"image": "disk", "node": "n", "policy": "vanish", "fence": {}});
    let created = service.post("/v1/deployments", &both);
    created.refuses(400, "policy resident");

    let open = service.deploy_with(&json!({"policy": "resident"}));
    let added = service.patch(&open, &json!({"fence": {}}));
    added.refuses(409, "has no fence");
    Node::boot(&service, &open.credentials).is_refused(Request::DescribeFenced, "has no fence");

    // An older release reads only version 1.
    for (deployed, version) in [(&fenced, 2), (&open, 1)] {
        let key = format!("deployments/{}", deployed.credentials.deployment);
        let record: Value =
            serde_json::from_slice(&fs::read(service.store().join(key)).unwrap()).unwrap();
        assert_eq!(record["version"], version);
    }
    service.act(&fenced, "revoke").json(200);
    assert_eq!(node.patrol(FenceStatus::default()), None);
}

#[test]
fn rules_that_will_not_do_are_refused_by_name() {
    let service = Service::with_image();
    let deployed = service.deploy_with(&json!({"fence": {}}));
    for (fence, words) in [
        (rules(MAX_PEERS + 1), "the limit is 2048"),
        (json!({"networks": ["10.0.0.5/8"]}), "beyond its prefix"),
        (json!({"peers": [{"address": "10.0.0.6"}]}), "`mac`"),
        (json!({"peers": [["10.0.0.6"]]}), "must be an object"),
        (json!({"vlans": [4095]}), "is no VLAN"),
    ] {
        let changed = service.patch(&deployed, &json!({"fence": fence}));
        changed.refuses(400, words);
    }
}

#[test]
fn the_fence_moves_with_its_instance_and_comes_back_with_its_checkpoint() {
    let service = Service::with_image();
    let (source, mut node) = asleep(&service);
    checkpoint(&service, &source, &mut node, "saved");
    assert_eq!(service.get("/v1/checkpoints/saved")["fenced"], true);
    let boot = |request: Value| {
        let transfer = Transfer::create(&service, &request);
        let heir = transfer.end(&service, "destination");
        let mut node = Node::boot(&service, &heir.credentials);
        node.is_refused(Request::Describe, "`fence = yes`");
        let errand = node.call(Request::DescribeFenced);
        assert!(matches!(errand, Reply::Errand(_)));
        assert_eq!(node.rules().rules.peers.len(), 1);
        (transfer, heir, node)
    };

    let id = source.credentials.deployment.to_string();
    let (transfer, heir, mut there) = boot(json!({"kind": "migration", "source": id, "node": "b"}));
    there.verdict(transfer.progress(Step::Connecting, 0));
    let change = json!({"fence": rules(3)});
    service.patch(&source, &change).json(200);
    assert_eq!(there.verdict(transfer.hand_over()), Committed);
    assert_eq!(there.rules().rules.peers.len(), 3);
    assert_eq!(node.patrol(FenceStatus::default()), None);

    service.act(&heir, "revoke").json(200);
    boot(json!({"kind": "restore", "checkpoint": "saved", "node": "c"}));
    for arguments in [&["verify"][..], &["backup", "all"], &["gc"]] {
        let done = command(service.folder.path()).args(arguments).output();
        assert!(done.as_ref().unwrap().status.success(), "{done:?}");
    }
}

#[test]
fn the_command_line_deploys_with_a_fence_or_a_shared_nic_and_changes_the_rules() {
    let service = Service::with_image();
    let folder = service.folder.path();
    let run = |line: &str| {
        let done = command(folder).args(line.split(' ')).output().unwrap();
        let printed = serde_json::from_slice::<Value>(&done.stdout);
        printed.map_err(|_| String::from_utf8(done.stderr).unwrap())
    };
    let deploy = |script: &str, more: &str| {
        let place = "--mac 52:54:00:00:00:01 --service 192.0.2.1:7470";
        run(&format!(
            "--json deploy disk {place} --ipxe {script} {more}"
        ))
    };
    let script = |name| fs::read_to_string(folder.join(name)).unwrap();
    fs::write(folder.join("1.json"), rules(1).to_string()).unwrap();
    fs::write(folder.join("2.json"), rules(2).to_string()).unwrap();

    let id = deploy("a", "--fence 1.json").unwrap()["id"].take();
    assert!(script("a").contains(" fence=yes"));
    let changed = run(&format!("fence {} 2.json", id.as_str().unwrap()));
    assert_eq!(changed.unwrap()["epoch"], 2);
    deploy("b", "--share-nic").unwrap();
    assert!(script("b").contains(" share=yes"));
    for (more, words) in [
        ("--fence 1.json --policy vanish", "policy resident"),
        ("--fence 1.json --share-nic", "cannot be used with"),
        ("--share-nic --policy resident", "a NIC of its own"),
        ("--fence a", "holds no rules"),
    ] {
        assert!(deploy("c", more).unwrap_err().contains(words), "{more}");
    }
}
