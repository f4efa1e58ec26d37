//! `finish`, on disk files that the real engine has left half filled.

use std::fmt::Display;
use std::fs;
use std::net::UdpSocket;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::thread;

use lostwax_wire::{CHUNK_BYTES, Credentials, Key, Status};
use serde_json::{Value, json};

use crate::cli::{fails, json_of, succeeds};
use crate::disks::{MIB, bootable, noise};
use crate::harness::{Deployed, Process, Service, command, wait_for};
use crate::node::{DISK_BYTES, Node};
use crate::protocol::whole_view;
use crate::tenant::{FileDisk, MAC, Tenant, garbage};

const BY_CONFIG: &str = "finish disk --config cfg";

/// In the partition table's chunk, across two chunks of data, in a hole, and past the image.
const WRITES: [(u64, usize); 4] = [
    (32_768, 512),
    (MIB + 65_024, 1024),
    (3 * MIB, 4096),
    (8 * MIB, 512),
];

const MAP_PARTITION: Range<usize> = 14 << 20..15 << 20;

struct Night {
    service: Service,
    deployed: Deployed,
    /// What the disk must hold in the end.
    expected: Vec<u8>,
}

fn deploy(service: &Service) -> Deployed {
    let moderation = json!({"write_interval_ms": 60_000});
    service.deploy_with(
        &json!({"root_device": {}, "background_copy": false, "moderation": moderation}),
    )
}

fn write_config(folder: &Path, credentials: &Credentials, service: impl Display) {
    let (id, key) = (
        credentials.deployment,
        hex::encode(credentials.key.expose()),
    );
    let text = format!(
        "\u{FEFF}version = 1\r\ndeployment = {id}\r\nkey = {key}\r\nservice = {service}\r\nmac = {MAC}\r\n"
    );
    fs::write(folder.join("cfg"), text).unwrap();
}

impl Night {
    /// The tenant has written to its disk, and is still running.
    fn begin() -> (Self, Tenant) {
        let service = Service::with_image();
        let (deployed, folder) = (deploy(&service), service.folder.path());
        write_config(folder, &deployed.credentials, service.wire);
        let mut tenant = Tenant::boot(&service, &deployed, &folder.join("disk"));

        let (view, mut expected) = (whole_view(&service, &deployed), garbage());
        let ranges = service.get(&format!("{}/view", deployed.path))["ranges"].take();
        for range in ranges.as_array().unwrap() {
            let [start, length] =
                ["start", "length"].map(|it| range[it].as_u64().unwrap() as usize);
            expected[start..][..length].copy_from_slice(&view[start..][..length]);
        }
        for (offset, length) in WRITES {
            let bytes = noise(&format!("tenant {offset}"), length);
            tenant.write(offset, &bytes);
            expected[offset as usize..][..length].copy_from_slice(&bytes);
        }
        (
            Self {
                service,
                deployed,
                expected,
            },
            tenant,
        )
    }

    fn after_a_panic() -> Self {
        let (night, tenant) = Self::begin();
        tenant.panic();
        night
    }

    fn folder(&self) -> &Path {
        self.service.folder.path()
    }

    fn by_store(&self) -> String {
        format!(
            "finish disk --deployment {}",
            self.deployed.credentials.deployment
        )
    }

    fn shown(&self) -> Value {
        self.service.get(&self.deployed.path)
    }

    fn disk(&self) -> Vec<u8> {
        fs::read(self.folder().join("disk")).unwrap()
    }

    #[track_caller]
    fn assert_finished(&self) {
        assert!(self.disk() == self.expected);
        let shown = self.shown();
        assert_eq!(
            (&shown["state"], &shown["error"]),
            (&json!("complete"), &json!(null))
        );
    }

    /// Checks that a disk with these bytes is refused, and that nothing changes.
    #[track_caller]
    fn refuses(&self, bytes: &[u8], words: &str) {
        let (path, before) = (self.folder().join("other"), self.shown());
        fs::write(&path, bytes).unwrap();
        fails(self.folder(), "finish other --config cfg", words);
        assert!(fs::read(path).unwrap() == bytes);
        let after = self.shown();
        assert_eq!(
            (&after["state"], &after["error"]),
            (&before["state"], &before["error"])
        );
    }

    /// The store's file of a chunk that the tenant has not touched.
    fn unfetched_chunk(&self) -> PathBuf {
        let hash = blake3::hash(&bootable()[MIB as usize + 3 * CHUNK_BYTES..][..CHUNK_BYTES]);
        let hash = hash.to_hex();
        self.service
            .store()
            .join(format!("chunks/{}/{hash}", &hash[..2]))
    }
}

#[test]
fn a_disk_is_finished_over_the_wire_and_keeps_what_the_tenant_wrote() {
    let night = Night::after_a_panic();
    // The deployment's id picks the first to try, so the dead one takes that place.
    let (deaf, credentials) = (
        UdpSocket::bind("127.0.0.1:0").unwrap(),
        &night.deployed.credentials,
    );
    let mut services = [night.service.wire; 2];
    services[usize::from(credentials.deployment.0[15] % 2)] = deaf.local_addr().unwrap();
    write_config(
        night.folder(),
        credentials,
        format!("{}, {}", services[0], services[1]),
    );
    let mut finish = command(night.folder());
    let output = finish
        .env_clear()
        .args(BY_CONFIG.split(' '))
        .output()
        .unwrap();
    assert!(
        output.status.success() && output.stdout.starts_with(b"Finished disk"),
        "{output:?}"
    );
    deaf.set_nonblocking(true).unwrap();
    assert!(deaf.recv(&mut [0; 1]).is_ok());
    write_config(night.folder(), credentials, night.service.wire);
    night.assert_finished();
    assert_eq!(night.shown()["hypervisor"]["percent"], 100.0);
    assert!(night.service.get("/v1/images/disk")["profile_bytes"].is_null());

    let again = String::from_utf8(succeeds(night.folder(), BY_CONFIG)).unwrap();
    assert!(again.contains("already complete"), "{again}");
    night.assert_finished();
    night.refuses(&garbage(), "no partition table");
}

#[test]
fn a_disk_is_finished_from_a_store_whose_server_runs() {
    let night = Night::after_a_panic();
    let result = json_of(night.folder(), &night.by_store());
    assert!(result["filled_bytes"].as_u64() > Some(5 * MIB), "{result}");
    night.assert_finished();
}

#[test]
fn a_run_that_stalls_or_is_killed_can_be_repeated_with_no_server() {
    let night = Night::after_a_panic();
    let (arguments, chunk, before) = (night.by_store(), night.unfetched_chunk(), night.disk());
    let Night {
        service,
        deployed,
        expected,
    } = night;
    let folder = service.stop("KILL");
    let (disk, hidden) = (folder.path().join("disk"), folder.path().join("hidden"));

    fs::rename(&chunk, &hidden).unwrap();
    let mut finish = command(folder.path());
    let running = Process(
        finish
            .args(arguments.split(' '))
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let esp = |bytes: &[u8]| bytes[MIB as usize + 2 * CHUNK_BYTES..][..CHUNK_BYTES].to_vec();
    assert!(esp(&before) != esp(&expected));
    wait_for("the copy", || {
        (esp(&fs::read(&disk).unwrap()) == esp(&expected)).then_some(())
    });
    fails(folder.path(), &arguments, "is in use");
    drop(running);
    fails(
        folder.path(),
        &format!("{arguments} --timeout 5"),
        "sent nothing of the image",
    );
    assert_eq!(fs::read(&disk).unwrap()[..1024], [0; 1024]);

    fs::rename(&hidden, &chunk).unwrap();
    succeeds(folder.path(), &arguments);
    let service = Service::start_in(folder);
    Night {
        service,
        deployed,
        expected,
    }
    .assert_finished();
}

#[test]
fn a_wrong_disk_is_refused_untouched() {
    let night = Night::after_a_panic();
    let neighbour = night.folder().join("neighbour");
    drop(Tenant::boot(
        &night.service,
        &deploy(&night.service),
        &neighbour,
    ));
    let mut damaged = night.disk();
    for page in damaged[MAP_PARTITION].chunks_mut(CHUNK_BYTES) {
        page[100] ^= 1;
    }
    night.refuses(&night.disk()[..DISK_BYTES as usize - 512], "16777728 bytes");
    night.refuses(&garbage(), "it is missing");
    night.refuses(&fs::read(neighbour).unwrap(), "another deployment");
    night.refuses(&damaged, "it is damaged");
    assert_eq!(night.shown()["error"], "internal error");

    let _open_elsewhere = FileDisk::open(&night.folder().join("disk")).unwrap();
    fails(night.folder(), BY_CONFIG, "is in use");
    fails(
        night.folder(),
        "finish store --config cfg",
        "neither a block device",
    );
    fails(
        night.folder(),
        "finish other --config token",
        "not the LOSTWAX.CFG",
    );
    fails(night.folder(), "finish other", "--deployment");
}

#[test]
fn a_copy_of_a_running_nodes_disk_is_refused_at_every_replica() {
    let (night, mut tenant) = Night::begin();
    let (copy, other) = (night.disk(), night.service.replica());
    write_config(other.folder.path(), &night.deployed.credentials, other.wire);
    let by_store = night.by_store().replace("disk", "copy");
    let refuses = |folder: &Path, disk, arguments: &str| {
        fs::write(folder.join(disk), &copy).unwrap();
        fails(folder, arguments, "is running this deployment");
        assert!(fs::read(folder.join(disk)).unwrap() == copy);
    };
    thread::scope(|scope| {
        let refusals = [
            scope.spawn(|| night.refuses(&copy, "is running this deployment")),
            scope.spawn(|| refuses(other.folder.path(), "disk", BY_CONFIG)),
            scope.spawn(|| refuses(night.folder(), "copy", &by_store)),
        ];
        while !refusals.iter().all(|refusal| refusal.is_finished()) {
            tenant.poll();
            thread::yield_now();
        }
    });
}

#[test]
fn a_rescue_from_the_store_stops_when_a_hypervisor_turns_up() {
    let night = Night::after_a_panic();
    // Without this chunk the rescue cannot end by itself.
    fs::remove_file(night.unfetched_chunk()).unwrap();
    let arguments = format!("{} --timeout 100", night.by_store());
    thread::scope(|scope| {
        let rescue =
            scope.spawn(|| fails(night.folder(), &arguments, "is running this deployment"));
        wait_for("the rescue", || {
            night.shown()["error"].is_null().then_some(())
        });
        let mut node = Node::boot(&night.service, &night.deployed.credentials);
        wait_for("its end", || {
            node.report(Status::default());
            rescue.is_finished().then_some(())
        });
    });
}

#[test]
fn a_deployment_that_is_not_streaming_is_refused() {
    let night = Night::after_a_panic();
    night.service.act(&night.deployed, "revoke").json(200);
    night.refuses(&night.disk(), "revoked");

    write_config(
        night.folder(),
        &deploy(&night.service).credentials,
        night.service.wire,
    );
    night.refuses(&night.disk(), "has not started");
}

#[test]
fn a_service_that_will_not_talk_is_given_up_on() {
    let night = Night::after_a_panic();
    let (before, arguments) = (night.disk(), format!("{BY_CONFIG} --timeout 1"));
    let mut credentials = night.deployed.credentials.clone();
    let deaf = UdpSocket::bind("127.0.0.1:0").unwrap();
    write_config(night.folder(), &credentials, deaf.local_addr().unwrap());
    fails(night.folder(), &arguments, "has not answered for 1 s");

    credentials.key = Key::new([0; 32]);
    write_config(night.folder(), &credentials, night.service.wire);
    fails(
        night.folder(),
        &format!("{BY_CONFIG} --timeout 5"),
        "refuses the key",
    );
    assert!(night.disk() == before);
}
