//! Checkpoints, restores and snapshots, over TCP.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::{fs, thread};

use lostwax_migrate::{FORMAT, Packer, Record, Space};
use lostwax_wire::Verdict::{Aborted, Committed};
use lostwax_wire::{Errand, Request, Role, State, TransferKey};
use serde_json::{Value, json};

use crate::disks::MIB;
use crate::harness::{Deployed, Service, command};
use crate::instance::{
    RAM, checkpoint, fetch, offer, offered, part, request, whole_disk, write, zeros,
};
use crate::node::{DISK_BYTES, Node};
use crate::residents::put_to_sleep;
use crate::transfer::{Call, Transfer};

fn run(service: &Service, arguments: &[&str]) -> Value {
    let mut command = command(service.folder.path());
    let done = command.arg("--json").args(arguments).output().unwrap();
    assert!(done.status.success(), "{done:?}");
    serde_json::from_slice(&done.stdout).unwrap()
}

fn restore() -> Value {
    json!({"kind": "restore", "checkpoint": "saved", "node": "there"})
}

/// With the checkpoint "saved", of an instance that still runs.
fn saved() -> (Service, Deployed) {
    let service = Service::with_image();
    let (original, mut node) = put_to_sleep(&service);
    let taken = checkpoint(&service, &original, &mut node, "saved");
    assert_eq!(service.get(&taken.path)["progress"]["step"], "resumed");
    (service, original)
}

#[test]
fn a_checkpoint_outlasts_gc_and_is_restored_by_another_replica_once_its_instance_is_gone() {
    let (service, original) = saved();
    let shown = service.get("/v1/checkpoints/saved");
    let memory_bytes: u64 = RAM.iter().map(|it| it.end - it.start).sum();
    assert!(shown["memory_bytes"] == memory_bytes && shown["image"] == "disk");
    assert_eq!(
        run(&service, &["checkpoints"]),
        json!({"checkpoints": [shown]})
    );
    service.send("GET", "/v1/images/saved", b"").json(404);
    let create = |request: &Value| service.post("/v1/transfers", request);
    create(&request("checkpoint", &original, "saved")).refuses(409, "already");
    create(&restore()).refuses(409, "still belongs");

    service.act(&original, "revoke").json(200);
    run(&service, &["remove", "disk"]);
    run(&service, &["gc"]);
    let (other, transfer) = (service.replica(), Transfer::create(&service, &restore()));
    let (heir, mut node, errand) = transfer.boot(&service, "destination");
    assert_eq!(errand.role, Role::Restore);
    let delete = || service.send("DELETE", "/v1/checkpoints/saved", b"");
    delete().refuses(409, "still open");
    fetch(&other, &errand);
    assert_eq!(node.verdict(transfer.hand_over()), Committed);
    let shown = service.get(&heir.path);
    assert!(shown["state"] == "complete" && shown["epoch"] == 1 && shown["image"] == "disk");
    create(&restore()).refuses(409, "still belongs");

    assert_eq!(delete().status, 204);
    create(&restore()).refuses(404, "no checkpoint");
    run(&service, &["gc"]);
    assert_eq!(
        fs::read_dir(service.store().join("manifests"))
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn the_command_removes_a_checkpoint_and_gc_then_takes_its_content() {
    let (service, _) = saved();
    assert_eq!(run(&service, &["gc"])["manifests"], 0);
    run(&service, &["checkpoints", "--remove", "saved"]);
    service.send("GET", "/v1/checkpoints/saved", b"").json(404);
    assert_eq!(run(&service, &["gc"])["manifests"], 3);
}

#[test]
fn no_restore_is_made_beside_a_successor_or_another_restore() {
    let (service, original) = saved();
    let other = service.replica();
    let source = original.credentials.deployment.to_string();
    let request = json!({"kind": "migration", "source": source, "node": "next"});
    let migration = Transfer::create(&service, &request);
    let (successor, mut node, _) = migration.boot(&service, "destination");
    assert_eq!(node.verdict(migration.hand_over()), Committed);
    service.send("DELETE", &original.path, b"");
    let refused = service.post("/v1/transfers", &restore());
    refused.refuses(409, &successor.credentials.deployment.to_string());

    service.act(&successor, "revoke").json(200);
    for _ in 0..8 {
        let mut answers = thread::scope(|scope| {
            let at = |it| scope.spawn(move || Service::post(it, "/v1/transfers", &restore()));
            Vec::from([&service, &other].map(at).map(|it| it.join().unwrap()))
        });
        answers.retain(|answer| answer.status != 409);
        assert!(answers.len() <= 1);
        for made in answers.iter().map(|answer| answer.json(201)) {
            assert_eq!(made["epoch"], 2);
            let path = format!("/v1/transfers/{}/cancel", made["id"].as_str().unwrap());
            service.send("POST", &path, b"").json(200);
        }
    }
    Transfer::create(&service, &restore());
}

#[test]
fn a_restore_loses_to_an_original_that_a_backup_has_brought_back() {
    let (service, original) = saved();
    run(&service, &["backup", "saved.backup", "--no-checkpoints"]);
    service.send("DELETE", &original.path, b"");
    let transfer = Transfer::create(&service, &restore());
    let (_, mut node, _) = transfer.boot(&service, "destination");
    run(&service, &["restore", "saved.backup"]);
    assert_eq!(node.verdict(transfer.hand_over()), Aborted);
    transfer.fails(&service, "still belongs");
}

#[test]
fn a_carrier_makes_a_private_image_and_is_then_revoked() {
    let service = Service::start();
    let request = json!({"kind": "snapshot", "node": "off", "name": "cold", "owner": "ann"});
    let transfer = Transfer::create(&service, &request);
    let (carrier, _, errand) = transfer.boot(&service, "source");
    assert_eq!(errand.role, Role::Export);
    let mut call = offered(&service, &errand, &offer(false));
    write(&mut call, Space::Disk, 0, &whole_disk());
    call.exchange(&Record::End, &Record::Ready);
    assert_eq!(transfer.await_end(&service)["state"], "committed");
    let brief = Node::boot(&service, &carrier.credentials).describe();
    assert_eq!(brief.state, State::Revoked);

    let image = service.get("/v1/images/cold");
    assert!(image["private"] == true && image["size"] == 6 * MIB + 33 * 512);
    service.deploy_with(&json!({"image": "cold", "owner": "ann"}));
    service
        .post("/v1/transfers", &request)
        .refuses(409, "already");
}

#[test]
fn a_connection_without_the_key_or_after_the_first_disturbs_nothing() {
    let service = Service::with_image();
    let (source, mut node) = put_to_sleep(&service);
    let transfer = Transfer::create(&service, &request("snapshot", &source, "live"));
    let errand = node.errand();
    assert_eq!(errand.role, Role::Snapshot);
    let key = TransferKey([1; 32]);
    assert!(
        Call::place(
            &service,
            &Errand {
                key,
                ..errand.clone()
            }
        )
        .is_err()
    );

    let [mut call, mut second] = [(); 2].map(|()| Call::place(&service, &errand).unwrap());
    let mut replay = TcpStream::connect(service.wire).unwrap();
    replay.write_all(&call.socket.sent).unwrap();
    replay.read_exact(&mut [0]).unwrap();
    let offer = Record::Offer(FORMAT, offer(false).to_bytes());
    call.exchange(&offer, &Record::Accept);
    drop(replay);
    second.send(&offer);
    assert!(matches!(second.receive(), Ok(Record::Abort(_))));
    assert!(Call::place(&service, &errand).is_err());

    write(&mut call, Space::Disk, 0, &whole_disk());
    call.exchange(&Record::End, &Record::Ready);
    assert_eq!(transfer.await_end(&service)["state"], "committed");
    assert_eq!(service.get(&source.path)["state"], "complete");
}

#[test]
fn a_stream_that_goes_wrong_fails_its_transfer_and_leaves_nothing() {
    let service = Service::with_image();
    let (source, mut node) = put_to_sleep(&service);
    let mut begin = || {
        let transfer = Transfer::create(&service, &request("checkpoint", &source, "bad"));
        (transfer, node.errand())
    };
    for (record, words) in [
        (Some(zeros(Space::Memory, 0x3000, 0x1000)), "outside"),
        (Some(zeros(Space::Memory, 0x2000, 0x4000)), "outside"),
        (Some(zeros(Space::Disk, 512, u64::MAX)), "outside"),
        (Some(Record::Ready), "out of turn"),
        (
            Some(Record::Abort("a device\nis busy".into())),
            "a device\\nis busy",
        ),
        (None, "connection"),
    ] {
        let (transfer, errand) = begin();
        let mut call = offered(&service, &errand, &offer(true));
        record.inspect(|record| call.send(record));
        drop(call);
        transfer.fails(&service, words);
    }

    let (mut vast, mut foreign) = (offer(true), offer(true));
    vast.instance.as_mut().unwrap().ram.push(1 << 50..1 << 51);
    foreign.disk.bytes *= 2;
    for (format, offer, words) in [
        (FORMAT, vast, "limit of 16"),
        (FORMAT, foreign, "not its own"),
        (FORMAT, offer(false), "another kind"),
        (FORMAT + 1, offer(true), "upgrade"),
    ] {
        let (transfer, errand) = begin();
        let mut call = Call::place(&service, &errand).unwrap();
        call.send(&Record::Offer(format, offer.to_bytes()));
        assert!(matches!(call.receive(), Ok(Record::Abort(why)) if why.contains(words)));
        transfer.fails(&service, words);
    }

    let (transfer, errand) = begin();
    let mut call = offered(&service, &errand, &offer(true));
    transfer.cancel(&service);
    assert!(call.receive().is_err());
    assert_eq!(service.get("/v1/checkpoints"), json!({"checkpoints": []}));
}

#[test]
fn a_stream_with_a_gap_or_a_scrap_is_not_stored() {
    let service = Service::with_image();
    let (source, mut node) = put_to_sleep(&service);
    let [low, middle, high] = RAM.map(|it| zeros(Space::Memory, it.start, it.end - it.start));
    let (disk, state) = (zeros(Space::Disk, 0, DISK_BYTES), Record::Part(part()));
    let (short, end) = (zeros(Space::Disk, 0, DISK_BYTES - 512), Record::End);
    let mut packer = Packer::default();
    let (byte, _) = packer.pack(Space::Disk, 0, &[1]);
    for (records, words) in [
        (&[&disk, &low, &high, &state, &end][..], "only some"),
        (&[&short, &low, &middle, &high, &state, &end], "only some"),
        (&[&disk, &low, &middle, &high, &end], "no state"),
        (&[&state, &state, &state], "out of turn"),
        (&[&byte], "whole pages"),
        (&[&zeros(Space::Memory, 0x1000, 512)], "whole pages"),
    ] {
        let transfer = Transfer::create(&service, &request("checkpoint", &source, "bad"));
        let mut call = offered(&service, &node.errand(), &offer(true));
        records.iter().for_each(|record| call.send(record));
        assert!(matches!(call.receive(), Ok(Record::Abort(why)) if why.contains(words)));
        transfer.fails(&service, words);
    }
    assert_eq!(service.get("/v1/checkpoints"), json!({"checkpoints": []}));
}

#[test]
fn a_checkpoint_whose_node_stays_silent_fails_by_itself() {
    let service = Service::with_image();
    let (source, mut node) = put_to_sleep(&service);
    let transfer = Transfer::create(&service, &request("checkpoint", &source, "late"));
    let path = service.store().join(format!("transfers/{}", transfer.id));
    let mut record: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    record["touched"]["secs_since_epoch"] = json!(1);
    record.as_object_mut().unwrap().remove("check");
    let aged = service.folder.path().join("aged");
    fs::write(&aged, record.to_string()).unwrap();
    fs::rename(aged, path).unwrap();

    Transfer::create(&service, &request("checkpoint", &source, "next"));
    transfer.fails(&service, "fell silent");
    let (transfer, cause) = (transfer.id, String::new());
    assert_eq!(node.verdict(Request::Abort { transfer, cause }), Aborted);
}
