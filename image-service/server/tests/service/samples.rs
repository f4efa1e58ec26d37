//! A store that release 0.1.0 wrote, which every later one must open. The sample never changes.
//!
//! Ann's exported image "disk" was deployed to the node "here", with a fence. The instance was saved
//! as the checkpoint "saved", and then moved to "there".

use std::fs;
use std::path::Path;

use lostwax_store::Store;
use lostwax_wire::{Credentials, Reply, Request, State};
use serde_json::{Value, json};

use crate::disks::run;
use crate::harness::{Service, TOKEN, command};
use crate::node::Node;
use crate::transfer::Transfer;

/// That of the deployment on "there", as its boot media have it.
const KEY: &str = "a9778d7b9b4dd5e5af88ef7bc12e126dacb5f82a7360e4812311ac243c60e428";

fn sample() -> Service {
    let folder = tempfile::tempdir().unwrap();
    let archive = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/service/store-0.1.0.tar.gz");
    let into = folder.path().to_str().unwrap();
    run("tar", &["-C", into, "-xzf"], &archive);
    fs::write(folder.path().join("token"), TOKEN).unwrap();
    Service::start_in(folder)
}

fn deployment_of(service: &Service, node: &str) -> Value {
    service.get(&format!("/v1/deployments?node={node}"))["deployments"][0].take()
}

#[test]
fn its_records_say_what_they_said_and_upkeep_finds_nothing_to_do() {
    let service = sample();
    let image = service.get("/v1/images/disk");
    assert_eq!(image["owner"], "ann");
    assert_eq!(image["exports"], json!({"nbd": true, "aoe": "1.2"}));
    assert_eq!(deployment_of(&service, "here")["state"], "revoked");
    let transfers = service.get("/v1/transfers")["transfers"].take();
    let told = |it: &Value| json!([it["kind"], it["state"]]);
    assert_eq!(
        Value::from_iter(transfers.as_array().unwrap().iter().map(told)),
        json!([["checkpoint", "committed"], ["migration", "committed"]])
    );
    let [_, collected] = ["verify", "gc"].map(|verb| {
        let mut command = command(service.folder.path());
        let done = command.args(["--json", verb]).output().unwrap();
        assert!(done.status.success(), "{done:?}");
        serde_json::from_slice::<Value>(&done.stdout).unwrap()
    });
    assert_eq!(collected["freed_bytes"], 0);
}

#[test]
fn its_instance_boots_with_its_fence_and_can_be_restored_from_its_checkpoint() {
    let service = sample();
    let heir = deployment_of(&service, "there");
    assert_eq!(heir["epoch"], 1);
    assert_eq!(heir["fence"]["addresses"], json!(["10.0.0.5/32"]));
    let id = heir["id"].as_str().unwrap();
    let act = |action| service.send("POST", &format!("/v1/deployments/{id}/{action}"), b"");
    let credentials = Credentials {
        deployment: id.parse().unwrap(),
        key: KEY.parse().unwrap(),
    };
    let brief = Node::boot(&service, &credentials).call(Request::DescribeFenced);
    assert!(matches!(brief, Reply::ResidentBrief(it) if it.state == State::Complete));

    let store = Store::open(&service.store()).unwrap();
    let checkpoint = store.checkpoint(&"saved".parse().unwrap()).unwrap();
    let saved = store.read_checkpoint(&checkpoint.unwrap()).unwrap();
    let (mut page, mut sector) = ([0; 4], [0; 4]);
    saved.memory.read_at(0x1000, &mut page).unwrap();
    saved.disk.read_at(512, &mut sector).unwrap();
    assert_eq!((&page, &sector), (b"page", b"disk"));
    assert_eq!(saved.state.parts[0].bytes, b"registers");

    act("revoke").json(200);
    let restore = json!({"kind": "restore", "checkpoint": "saved", "node": "again"});
    assert_eq!(Transfer::create(&service, &restore).created["epoch"], 2);
}
