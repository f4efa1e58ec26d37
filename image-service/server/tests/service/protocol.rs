//! Nodes that play by the rules.

use std::fs;
use std::time::{Duration, Instant};

use lostwax_wire::{
    CHUNK_BYTES, ChunkIndex, Credentials, DeploymentId, DiskIdentity, Key, MAX_DATAGRAM_BYTES,
    MIN_DATAGRAM_BYTES, Milestone, Object, Rejection, Request, Stage, Stall, State, Status,
};
use serde_json::json;

use crate::disks::{MIB, bootable};
use crate::harness::{Deployed, Service, config_drive, wait_for};
use crate::node::{DISK_BYTES, Node, bind_to, disk};

pub const STREAMING: Request = Request::Record(Milestone::Streaming);
pub const COMPLETE: Request = Request::Record(Milestone::Complete);

/// The first chunk of the ESP.
pub const ESP: Object = Object::Chunk(ChunkIndex(16));

fn esp() -> Vec<u8> {
    bootable()[MIB as usize..][..CHUNK_BYTES].into()
}

pub fn booted() -> (Service, Deployed, Node) {
    let service = Service::with_image();
    let deployed = service.deploy("node");
    let node = Node::boot(&service, &deployed.credentials);
    (service, deployed, node)
}

pub fn whole_view(service: &Service, of: &Deployed) -> Vec<u8> {
    let path = format!("{}/view/data?offset=0&length={DISK_BYTES}", of.path);
    service.send("GET", &path, b"").bytes
}

#[test]
fn a_deployment_runs_from_new_to_revoked() {
    let (service, deployed, mut node) = booted();
    let brief = node.describe();
    assert_eq!((brief.state, brief.sector_bytes), (State::New, 512));
    assert_eq!(brief.bound, None);

    let plan = node.bind();
    node.tell(STREAMING);
    let written = node.copy(&plan);
    assert!(written == whole_view(&service, &deployed));
    assert!(written[MIB as usize..5 << 20] == bootable()[MIB as usize..5 << 20]);
    let view = service.get(&format!("{}/view", deployed.path));
    let ranges = json!([
        {"kind": "image", "start": 0, "length": 6 * MIB},
        {"kind": "config_drive", "start": 13 * MIB, "length": MIB},
        {"kind": "map", "start": 14 * MIB, "length": MIB},
        {"kind": "table", "start": 16 * MIB - 65_536, "length": 65_536 + 512},
    ]);
    assert_eq!(view, json!({"disk_bytes": DISK_BYTES, "ranges": ranges}));
    assert!(written[13 << 20..].starts_with(&config_drive()));

    let status = Status {
        stage: Stage::Os,
        stall: Some(Stall::Disk),
        filled_bytes: 9_999,
        total_bytes: 10_000,
        ..Status::default()
    };
    assert!(node.report(status).background_copy);
    let pause = br#"{"background_copy": false}"#;
    let shown = service.send("PATCH", &deployed.path, pause).json(200);
    assert!(!node.report(status).background_copy);
    assert_eq!(shown["state"], "streaming");
    assert_eq!(shown["disk"]["wwn"], "0x5000c50000000001");
    assert_eq!(shown["hypervisor"]["stage"], "os");
    assert_eq!(shown["hypervisor"]["stall"], "disk");
    assert_eq!(shown["hypervisor"]["percent"], 99.9);
    let chunks = written.chunks(CHUNK_BYTES);
    let filled = chunks.filter(|it| **it != vec![0; it.len()]).count();
    assert!(shown["served_bytes"].as_u64() >= Some((filled * CHUNK_BYTES) as u64));
    assert!(shown["wire_bytes"].as_u64() > Some(400_000));

    service
        .act(&deployed, "release")
        .refuses(409, "not complete");
    node.tell(COMPLETE);
    assert!(!node.report(status).leave);
    assert_eq!(
        service.act(&deployed, "release").json(200)["state"],
        "complete"
    );
    assert!(node.report(status).leave);
    node.tell(Request::Farewell(status));

    let shown = service.act(&deployed, "release").json(200);
    assert_eq!(shown["state"], "revoked");
    assert_eq!(shown["completed"], true);
    assert_eq!(shown["hypervisor"]["stage"], "left");
    assert!(written == whole_view(&service, &deployed));
}

#[test]
fn a_farewell_before_the_release_is_remembered_across_a_crash() {
    let (service, deployed, mut node) = booted();
    node.bind();
    node.tell(STREAMING);
    node.tell(COMPLETE);
    node.tell(Request::Farewell(Status::default()));
    node.report(Status::default());
    assert_eq!(service.get(&deployed.path)["hypervisor"]["stage"], "left");

    let service = service.restart("KILL");
    let shown = service.get(&deployed.path);
    assert_eq!(shown["state"], "complete");
    assert_eq!(shown["hypervisor"]["stage"], "left");
    assert_eq!(
        service.act(&deployed, "release").json(200)["state"],
        "revoked"
    );
}

#[test]
fn state_moves_forward_one_step_at_a_time() {
    let (service, deployed, mut node) = booted();
    node.is_refused(STREAMING, "not bound");
    assert!(node.fetch(ESP).unwrap_err().contains("not bound"));
    node.bind();
    node.is_refused(COMPLETE, "not started streaming");
    node.tell(STREAMING);
    node.is_refused(Request::Farewell(Status::default()), "not complete");
    node.tell(COMPLETE);
    node.tell(STREAMING);
    node.bind();
    assert_eq!(service.get(&deployed.path)["state"], "complete");
}

#[test]
fn a_refused_bind_is_the_error_until_one_succeeds() {
    let (service, deployed, mut node) = booted();
    let error = || service.get(&deployed.path)["error"].take();
    let mut refused = |change: fn(&mut DiskIdentity), words| {
        let mut disk = disk();
        change(&mut disk);
        assert_eq!(node.is_refused(bind_to(disk), words), error());
        node.bind();
        assert!(error().is_null());
    };
    refused(|disk| disk.bytes = MIB, "too small");
    refused(|disk| disk.serial = "S2".into(), "belongs to the disk");

    let cause = "no supported disk".into();
    node.tell(Request::Fail { cause });
    assert_eq!(error(), "no supported disk");
}

#[test]
fn a_copy_survives_loss_at_every_datagram_size() {
    let (service, deployed, mut node) = booted();
    let plan = node.bind();
    for size in [MIN_DATAGRAM_BYTES, MAX_DATAGRAM_BYTES] {
        let mut node = Node::boot_with(&service, &deployed.credentials, size);
        node.lose_every = Some(23);
        assert!(node.copy(&plan) == whole_view(&service, &deployed));
    }
}

#[test]
fn a_node_carries_on_when_the_server_is_killed_and_comes_back() {
    let (service, deployed, mut node) = booted();
    let plan = node.bind();
    node.tell(STREAMING);
    let view = whole_view(&service, &deployed);

    let service = service.restart("KILL");
    node.service = service.wire;
    assert!(node.copy(&plan) == view);
    assert_eq!(node.report(Status::default()).state, State::Streaming);
    assert_eq!(node.bind(), plan);
}

#[test]
fn log_lines_are_kept_once_and_outlast_a_clean_stop() {
    let (service, deployed, mut node) = booted();
    for (boot, line, text) in [
        (7, 0, "a"),
        (7, 0, "a"),
        (7, 2, "b"),
        (7, 1, "late"),
        (8, 0, "c"),
    ] {
        let text = text.into();
        node.tell(Request::Log { boot, line, text });
    }
    let service = service.restart("TERM");
    let log = service.get(&format!("{}/log", deployed.path));
    assert_eq!(log, json!({"lines": ["a", "b", "c"]}));
}

#[test]
fn a_revoked_deployment_tells_its_node_so_and_serves_nothing() {
    let (service, deployed, mut node) = booted();
    node.bind();
    node.tell(STREAMING);
    assert!(node.fetch(ESP).unwrap() == esp());
    let revoked = service.act(&deployed, "revoke").json(200);

    assert!(node.fetch(ESP).unwrap_err().contains("revoked"));
    let mut rebooted = Node::boot(&service, &deployed.credentials);
    let orders = rebooted.report(Status::default());
    assert_eq!((orders.state, orders.leave), (State::Revoked, false));
    rebooted.is_refused(bind_to(disk()), "revoked");
    rebooted.is_refused(COMPLETE, "revoked");
    rebooted.is_refused(Request::Fail { cause: "x".into() }, "revoked");
    rebooted.tell(Request::Farewell(Status::default()));
    let shown = service.act(&deployed, "revoke").json(200);
    for field in ["state", "completed", "error", "hypervisor"] {
        assert_eq!(shown[field], revoked[field]);
    }

    assert_eq!(service.send("DELETE", &deployed.path, b"").status, 204);
    assert_eq!(rebooted.rejection(), Rejection::UnknownSession);
}

#[test]
fn wrong_credentials_are_told_apart_and_counted() {
    let (service, deployed, _) = booted();
    let rejection = |credentials| Node::boot(&service, &credentials).rejection();
    let unknown = Credentials {
        deployment: DeploymentId([1; 16]),
        ..deployed.credentials.clone()
    };
    assert_eq!(rejection(unknown), Rejection::UnknownDeployment);
    assert_eq!(service.get(&deployed.path)["wrong_key_attempts"], 0);
    let wrong = Credentials {
        key: Key::new([1; 32]),
        ..deployed.credentials.clone()
    };
    assert_eq!(rejection(wrong), Rejection::WrongKey);
    assert_ne!(service.get(&deployed.path)["wrong_key_attempts"], 0);
}

#[test]
fn a_damaged_chunk_is_withheld_until_an_import_repairs_it() {
    let (service, deployed, mut node) = booted();
    node.bind();
    let hash = blake3::hash(&esp()).to_hex();
    let path = service
        .store()
        .join(format!("chunks/{}/{hash}", &hash[..2]));
    let mut stored = fs::read(&path).unwrap();
    stored[100] ^= 1;
    fs::write(&path, stored).unwrap();

    assert!(
        node.fetch(ESP)
            .unwrap_err()
            .contains("cannot read its store")
    );
    assert!(node.fetched(ESP).is_err());
    let log = service.get(&format!("{}/log", deployed.path));
    assert_eq!(log.to_string().matches(hash.as_str()).count(), 1, "{log}");

    service
        .send("PUT", "/v1/images/disk", &bootable())
        .json(200);
    assert!(wait_for("the chunk", || node.fetched(ESP).ok()) == esp());
}

#[test]
fn an_idle_server_sleeps() {
    let (service, _, mut node) = booted();
    let plan = node.bind();
    node.copy(&plan);
    let wakeups = || {
        let threads = fs::read_dir(format!("/proc/{}/task", service.pid())).unwrap();
        let states =
            threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("status")).ok());
        let states: String = states.collect();
        let lines = states.lines().filter(|it| it.contains("ctxt_switches"));
        (lines.collect::<String>(), states.contains("R (running)"))
    };
    // A thread that polled or spun would never keep still for so long. The upkeep's timers allow
    // it, however slowly a busy machine takes these looks.
    let (mut last, mut since) = (wakeups(), Instant::now());
    wait_for("every thread to sleep", || {
        let (stillness, now) = (since.elapsed(), wakeups());
        if now != last || now.1 {
            (last, since) = (now, Instant::now());
            return None;
        }
        (stillness >= Duration::from_millis(600)).then_some(())
    });
}
