//! Volumes that the shipped image service fills.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::disks::{bootable, noise};
use crate::guest::{READ, request};
use crate::server::*;

const TOKEN: &str = "token";
/// Where the image has data that spans two chunks.
const TEXT: usize = (4 << 20) - 1024;

struct Images {
    _service: Helper,
    addresses: Value,
    _folder: TempDir,
}

impl Images {
    fn start() -> Self {
        let program =
            Path::new(env!("CARGO_BIN_EXE_lostwax-board")).with_file_name("lostwax-images");
        assert!(
            program.exists(),
            "run `scripts/cargo build -p lostwax-images` first"
        );
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("token"), TOKEN).unwrap();
        fs::write(folder.path().join("disk"), bootable()).unwrap();
        let images = |line: &str| {
            let mut command = Command::new(&program);
            command
                .args(["--store", "store"])
                .args(line.split(' '))
                .current_dir(&folder);
            command
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
                .unwrap()
        };
        assert!(images("import disk --name disk").wait().unwrap().success());
        let mut service =
            images("serve --json --token-file token --http 127.0.0.1:0 --wire 127.0.0.1:0");
        let line = BufReader::new(service.stdout.take().unwrap())
            .lines()
            .next();
        Self {
            _service: Helper(service),
            addresses: serde_json::from_str(&line.unwrap().unwrap()).unwrap(),
            _folder: folder,
        }
    }

    fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let url = format!(
            "http://{}/v1/deployments{path}",
            self.addresses["http"].as_str().unwrap()
        );
        let client = reqwest::blocking::Client::builder()
            .no_proxy()
            .build()
            .unwrap();
        let response = with_json(client.request(method.parse().unwrap(), url), body)
            .bearer_auth(TOKEN)
            .send();
        serde_json::from_str(
            &response
                .unwrap()
                .error_for_status()
                .unwrap()
                .text()
                .unwrap(),
        )
        .unwrap_or_default()
    }

    /// With the background copy off. Returns the deployment's path, and its `LOSTWAX.CFG`.
    fn deploy(&self) -> (String, String) {
        let made = self.call(
            "POST",
            "",
            json!({"image": "disk", "node": "b0", "background_copy": false}),
        );
        let [id, key, service] =
            [&made["id"], &made["key"], &self.addresses["wire"]].map(|it| it.as_str().unwrap());
        let config = format!(
            "version=1\ndeployment={id}\nkey={key}\nservice={service}\nmac=52:54:00:00:00:00"
        );
        (format!("/{id}"), config)
    }

    fn get(&self, deployment: &str) -> Value {
        self.call("GET", deployment, Value::Null)
    }
}

#[test]
fn a_guest_has_its_image_at_once_and_keeps_its_writes_through_a_kill() {
    let (server, images) = (Server::new(1, ""), Images::start());
    let ((deployment, config), mut model) = (images.deploy(), bootable());
    let volume = server.create(0, json!({"BootConfig": config}), 201);
    let (file, volume) = (
        &volume["Oem"]["Lostwax"]["Target"],
        volume["@odata.id"].as_str().unwrap(),
    );
    let boot_code = || fs::read(file.as_str().unwrap()).unwrap()[..440].to_vec();
    let mut guest = server.power_on(0);
    assert_eq!(guest.read(0, 512)[..440], model[..440]);
    assert_eq!(boot_code(), [0; 440], "a half-filled volume could boot");

    // Never flushed.
    let own = noise("own", 2048);
    guest.write(TEXT as u64, &own);
    model[TEXT..][..own.len()].copy_from_slice(&own);
    server.kill_backend(0);
    assert_eq!(guest.read(TEXT as u64, 4096), model[TEXT..][..4096]);

    images.call("PATCH", &deployment, json!({"background_copy": true}));
    until(|| server.get(volume)["Operations"] == json!([]));
    assert_eq!(boot_code(), model[..440]);
    // The partitions, which lie between the two tables.
    let (start, length) = (1 << 20, (5 << 20) - (32 << 10));
    assert!(guest.read(start as u64, length) == model[start..][..length]);
    images.call("POST", &format!("{deployment}/release"), json!({}));
    until(|| images.get(&deployment)["state"] == "revoked");

    drop(images);
    server.reset(0, "ForceOff");
    assert_eq!(server.power_on(0).read(TEXT as u64, 2048), own);
}

#[test]
fn a_volume_that_cannot_be_filled_fails_every_request_and_says_why() {
    let (server, images) = (Server::new(2, ""), Images::start());
    let (small, config) = images.deploy();
    let wish = json!({"CapacityBytes": 1 << 20, "Oem": {"Lostwax": {"BootConfig": config, "System": {"@odata.id": system(0)}}}});
    server.call("POST", VOLUMES, wish, 201);
    assert_eq!(
        server.power_on(0).ask(0, &request(READ, 0, &[]), 512),
        Err(1)
    );
    assert!(
        images.get(&small)["error"]
            .as_str()
            .unwrap()
            .contains("1048576 bytes")
    );
}

#[test]
fn an_outage_of_the_service_shows_whether_or_not_the_back_end_has_reached_it() {
    let (server, images) = (Server::new(1, ""), Images::start());
    server.create(0, json!({"BootConfig": images.deploy().1}), 201);
    let mut guest = server.power_on(0);
    guest.read(0, 512);
    drop(images);
    until(|| server.trouble(0).contains("has stalled"));
    server.reset(0, "ForceOff");
    until(|| server.trouble(0).is_empty());
    server.reset(0, "On");
    until(|| server.trouble(0).contains("has stalled"));
}
