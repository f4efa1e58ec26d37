//! Several servers on one store.

use std::fs;
use std::net::UdpSocket;
use std::os::unix::fs::MetadataExt;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use lostwax_wire::{
    CHUNK_BYTES, Credentials, DeploymentId, DiskIdentity, Hello, Rejection, Reply, Request, State,
    Status,
};
use serde_json::json;

use crate::harness::{Service, wait_for};
use crate::node::{Node, bind_to, disk, fresh_bytes};
use crate::protocol::{COMPLETE, ESP, STREAMING, booted};

fn line(line: u64, text: &str) -> Request {
    let (boot, text) = (1, text.into());
    Request::Log { boot, line, text }
}

#[test]
fn a_deployment_is_steered_and_shown_at_one_replica_while_its_node_uses_another() {
    let first = Service::with_image();
    let second = first.replica();
    let deployed = first.deploy("node");
    let mut node = Node::boot(&second, &deployed.credentials);
    node.bind();
    node.tell(STREAMING);
    assert_eq!(first.get(&deployed.path)["state"], "streaming");

    node.fetch(ESP).unwrap();
    node.tell(line(1, "a"));
    let status = Status {
        exits: 7,
        ..Status::default()
    };
    first
        .patch(&deployed, &json!({"background_copy": false}))
        .json(200);
    wait_for("the change", || {
        (!node.report(status).background_copy).then_some(())
    });
    let log = format!("{}/log", deployed.path);
    let shown = wait_for("the report and the log", || {
        node.report(status);
        let shown = first.get("/v1/deployments")["deployments"][0].take();
        let is_known = shown["state"] == "streaming" && shown["hypervisor"]["exits"] == 7;
        (is_known && first.get(&log)["lines"] == json!(["a"])).then_some(shown)
    });
    assert!(shown["hypervisor"]["stall"].is_null());

    let served = shown["served_bytes"].as_u64().unwrap();
    assert!(served >= CHUNK_BYTES as u64);
    let second = second.restart("KILL");
    node.service = first.wire;
    node.fetch(ESP).unwrap();
    node.tell(line(1, "a"));
    node.tell(line(2, "b"));
    node.tell(COMPLETE);
    let shown = second.act(&deployed, "release").json(200);
    assert!(shown["served_bytes"].as_u64() >= Some(served + CHUNK_BYTES as u64));
    assert_eq!(
        shown["served_bytes"],
        first.get(&deployed.path)["served_bytes"]
    );
    assert_eq!(second.get(&log)["lines"], json!(["a", "b"]));
    wait_for("the release", || node.report(status).leave.then_some(()));

    assert_eq!(second.send("DELETE", &deployed.path, b"").status, 204);
    // It has been announced, so the replica that took it is needed no more.
    drop(second);
    wait_for("the deletion", || {
        node.try_report(Duration::from_millis(200))
            .is_none()
            .then_some(())
    });
    let rebooted = Node::boot(&first, &deployed.credentials).rejection();
    assert_eq!(rebooted, Rejection::UnknownDeployment);
    first.send("GET", &deployed.path, b"").json(404);
}

#[test]
fn a_boot_is_never_told_an_old_state() {
    let (first, deployed, mut node) = booted();
    let second = first.replica();
    let mut rebooted = Node::boot(&second, &deployed.credentials);
    assert_eq!(rebooted.describe().state, State::New);
    node.bind();
    node.tell(STREAMING);
    assert_eq!(rebooted.describe().state, State::Streaming);
}

#[test]
fn of_two_nodes_that_race_at_two_replicas_one_binds_and_one_records() {
    let first = Service::with_image();
    let second = first.replica();
    let barrier = Barrier::new(2);
    let race = |run: &(dyn Fn(&Service, u32) -> bool + Sync)| {
        thread::scope(|scope| {
            let rival = scope.spawn(|| run(&second, 1));
            [run(&first, 0), rival.join().unwrap()]
        })
    };
    for _ in 0..5 {
        let deployed = first.deploy("node");
        let won = race(&|service, number| {
            let mut node = Node::boot(service, &deployed.credentials);
            node.describe();
            barrier.wait();
            let serial = format!("S{number}");
            matches!(
                node.call(bind_to(DiskIdentity { serial, ..disk() })),
                Reply::Plan(_)
            )
        });
        assert_ne!(won[0], won[1]);
        let winner = format!("S{}", u8::from(won[1]));
        assert_eq!(second.get(&deployed.path)["disk"]["serial"], winner);
    }

    race(&|service, number| {
        let mut node = Node::boot(service, &service.deploy("node").credentials);
        node.describe();
        node.bind();
        node.tell(STREAMING);
        barrier.wait();
        let (start, chunks, last) = (0, (0..=number).collect(), true);
        node.call(Request::Trace {
            start,
            chunks,
            last,
        }) == Reply::Done
    });
    let recorded = [&first, &second].map(|it| it.log().contains("recorded a boot profile"));
    assert_ne!(recorded[0], recorded[1]);
    let chunks = 1 + usize::from(recorded[1]);
    assert_eq!(
        first.get("/v1/images/disk")["profile_bytes"],
        chunks * CHUNK_BYTES
    );
}

#[test]
fn a_replica_that_is_cut_off_from_the_store_stops_serving_and_hides_no_node_from_a_rescue() {
    let first = Service::with_image();
    let (deployed, second) = (first.deploy("node"), first.replica());
    let mut node = Node::boot(&second, &deployed.credentials);
    node.bind();
    node.tell(STREAMING);
    wait_for("a bulletin", || {
        node.report(Status::default());
        first.get(&deployed.path)["hypervisor"]
            .as_object()
            .map(drop)
    });

    let hidden = second.folder.path().join("hidden");
    fs::rename(second.store(), &hidden).unwrap();
    fs::write(second.store(), "").unwrap();
    let mut rescue = Node::boot(&first, &deployed.credentials);
    wait_for("the lease to end", || {
        let age = rescue.describe().report_age_ms;
        let is_served = node.try_report(Duration::from_secs(1)).is_some();
        assert!(!is_served || age.is_some_and(|age| age < 5000), "{age:?}");
        thread::sleep(Duration::from_millis(100));
        (!is_served).then_some(())
    });

    first.act(&deployed, "revoke").json(200);
    fs::remove_file(second.store()).unwrap();
    fs::rename(&hidden, second.store()).unwrap();
    assert_eq!(node.report(Status::default()).state, State::Revoked);
    assert!(node.fetch(ESP).unwrap_err().contains("revoked"));
}

#[test]
fn reports_cost_no_write_of_a_record_and_a_quiet_node_leaves_nothing_to_keep_up() {
    let (service, deployed, mut node) = booted();
    let record = service.store().join(&deployed.path["/v1/".len()..]);
    let edition = || {
        fs::metadata(&record)
            .map(|it| (it.ino(), it.mtime_nsec()))
            .unwrap()
    };
    let bulletins = || fs::read_dir(service.store().join("replicas")).map_or(0, Iterator::count);
    let before = edition();
    wait_for("a bulletin", || {
        node.report(Status {
            exits: 7,
            ..Status::default()
        });
        (bulletins() == 1).then_some(())
    });
    assert_eq!(edition(), before);

    wait_for("its withdrawal", || (bulletins() == 0).then_some(()));
    let service = service.restart("KILL");
    assert_eq!(service.get(&deployed.path)["hypervisor"]["exits"], 7);
}

#[test]
fn made_up_ids_cost_few_reads_and_keep_no_node_out() {
    let first = Service::with_image();
    let (deployed, second) = (first.deploy("node"), first.replica());
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_nonblocking(true).unwrap();
    let (start, mut sent, mut rejected) = (Instant::now(), 0_u128, 0);
    let mut guess = || {
        for _ in 0..20 {
            sent += 1;
            let credentials = Credentials {
                deployment: DeploymentId(sent.to_be_bytes()),
                ..deployed.credentials.clone()
            };
            let hello = Hello::new(&credentials, fresh_bytes());
            socket.send_to(hello.datagram(), second.wire).unwrap();
        }
        rejected += std::iter::from_fn(|| socket.recv(&mut [0; 64]).ok()).count();
        rejected
    };
    wait_for("some rejections", || (guess() >= 32).then_some(()));
    thread::scope(|scope| {
        let boot = scope.spawn(|| Node::boot(&second, &deployed.credentials).describe());
        wait_for("the node", || {
            (guess() > 0 && boot.is_finished()).then_some(())
        });
    });
    // Each rejection took one read.
    assert!(guess() as f64 <= 16.0 + 64.0 * start.elapsed().as_secs_f64());
}
