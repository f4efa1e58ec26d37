//! A store in a temporary folder, and a server on it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use lostwax_wire::Credentials;
use serde_json::{Value, json};
use tempfile::TempDir;
use ureq::http::Request;

use crate::disks::{bootable, noise, run};

pub const TOKEN: &str = "open-sesame";

/// Only a test that is failing waits this long.
pub const DEADLINE: Duration = Duration::from_secs(120);

#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// The program, with the store `store` in `folder`.
pub fn command(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lostwax-images"));
    command.env_clear().current_dir(folder);
    command.env("LOSTWAX_STORE", "store");
    command
}

/// A process that does not outlive its test.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

pub struct Service {
    process: Process,
    pub folder: TempDir,
    pub http: SocketAddr,
    pub wire: SocketAddr,
    pub nbd: Option<String>,
}

pub struct Answer {
    pub status: u16,
    pub bytes: Vec<u8>,
}

impl Answer {
    #[track_caller]
    pub fn json(&self, status: u16) -> Value {
        assert_eq!(
            self.status,
            status,
            "{}",
            String::from_utf8_lossy(&self.bytes)
        );
        serde_json::from_slice(&self.bytes).unwrap()
    }

    #[track_caller]
    pub fn refuses(&self, status: u16, words: &str) {
        let error = &self.json(status)["error"];
        assert!(error.as_str().unwrap().contains(words), "{error}");
    }
}

/// A deployment that was made through the API.
pub struct Deployed {
    pub path: String,
    pub credentials: Credentials,
}

pub fn config_drive() -> Vec<u8> {
    noise("config drive", 90_000)
}

impl Service {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let token = format!("\u{FEFF}{TOKEN}\r\n");
        fs::write(folder.path().join("token"), token).unwrap();
        Self::start_in(folder)
    }

    /// With [`bootable`] imported as "disk".
    pub fn with_image() -> Self {
        let service = Self::start();
        service
            .send("PUT", "/v1/images/disk", &bootable())
            .json(201);
        service
    }

    pub fn start_in(folder: TempDir) -> Self {
        Self::start_with(folder, &[])
    }

    /// With more options for `serve`.
    pub fn start_with(folder: TempDir, options: &[&str]) -> Self {
        let mut serve = command(folder.path());
        serve.args(["serve", "--token-file", "token"]).args(options);
        Self::launch(folder, serve)
    }

    /// Gives a `serve` command its addresses, and runs it.
    pub fn launch(folder: TempDir, mut serve: Command) -> Self {
        let log = File::options().create(true).append(true).clone();
        let mut child = serve
            .arg("--json")
            .args(["--http", "127.0.0.1:0", "--wire", "127.0.0.1:0"])
            .stdout(Stdio::piped())
            .stderr(log.open(folder.path().join("log")).unwrap())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let process = Process(child);
        let addresses: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
        let address = |name| addresses[name].as_str().unwrap().parse().unwrap();
        Self {
            http: address("http"),
            wire: address("wire"),
            nbd: addresses["nbd"].as_str().map(Into::into),
            process,
            folder,
        }
    }

    /// Another server, which reaches this one's store through a link in a folder of its own.
    pub fn replica(&self) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("token"), TOKEN).unwrap();
        std::os::unix::fs::symlink(self.store(), folder.path().join("store")).unwrap();
        Self::start_in(folder)
    }

    /// Ends the server with this signal, and starts another on new ports.
    pub fn restart(self, signal: &str) -> Self {
        Self::start_in(self.stop(signal))
    }

    /// Ends the server with this signal, and leaves its folder.
    pub fn stop(mut self, signal: &str) -> TempDir {
        let kill = format!("kill -{signal} $0");
        run("sh", &["-c", &kill], self.pid().to_string().as_ref());
        let status = self.process.0.wait().unwrap();
        assert_eq!(status.success(), signal != "KILL");
        self.folder
    }

    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    pub fn store(&self) -> PathBuf {
        self.folder.path().join("store")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    pub fn send_as(&self, authorization: &str, method: &str, path: &str, body: &[u8]) -> Answer {
        let config = ureq::Agent::config_builder().proxy(None);
        let config = config.http_status_as_error(false);
        let agent = config.timeout_global(Some(DEADLINE)).build().new_agent();
        let request = Request::builder()
            .method(method)
            .uri(format!("http://{}{path}", self.http))
            .header("Authorization", authorization);
        let mut response = agent.run(request.body(body).unwrap()).unwrap();
        Answer {
            status: response.status().as_u16(),
            bytes: response.body_mut().with_config().read_to_vec().unwrap(),
        }
    }

    pub fn send(&self, method: &str, path: &str, body: &[u8]) -> Answer {
        self.send_as(&format!("Bearer {TOKEN}"), method, path, body)
    }

    pub fn post(&self, path: &str, body: &Value) -> Answer {
        self.send("POST", path, body.to_string().as_bytes())
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.send("GET", path, b"").json(200)
    }

    /// Calls one of a deployment's actions.
    pub fn act(&self, on: &Deployed, action: &str) -> Answer {
        self.send("POST", &format!("{}/{action}", on.path), b"")
    }

    pub fn patch(&self, of: &Deployed, change: &Value) -> Answer {
        self.send("PATCH", &of.path, change.to_string().as_bytes())
    }

    pub fn deploy(&self, node: &str) -> Deployed {
        self.deploy_with(&json!({"node": node}))
    }

    pub fn deploy_with(&self, fields: &Value) -> Deployed {
        let mut request = json!({
            "image": "disk",
            "node": "node",
            "config_drive": BASE64_STANDARD.encode(config_drive()),
            "root_device": {"serial": "s1", "size": 8},
        });
        for (name, value) in fields.as_object().unwrap() {
            request[name] = value.clone();
        }
        let created = self.post("/v1/deployments", &request).json(201);
        let text = |field| created[field].as_str().unwrap();
        Deployed {
            path: format!("/v1/deployments/{}", text("id")),
            credentials: Credentials {
                deployment: text("id").parse().unwrap(),
                key: text("key").parse().unwrap(),
            },
        }
    }
}
