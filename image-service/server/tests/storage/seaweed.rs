//! One SeaweedFS for all the tests, on loopback.

use std::fs;
use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use serde_json::json;

use crate::disks::run;
use crate::harness::wait_for;

pub const BUCKET: &str = "lostwax";
pub const KEY_ID: &str = "tester";
pub const SECRET: &str = "open-sesame";

/// Runs the server until standard input closes, as it does however the tests end.
const KEEPER: &str = r#""$@" >log 2>&1 & read -r _; kill -9 $!; wait; rm -rf "$PWD""#;

const PORT_OPTIONS: [&str; 9] = [
    "s3.port",
    "s3.port.https",
    "s3.port.grpc",
    "master.port",
    "master.port.grpc",
    "volume.port",
    "volume.port.grpc",
    "filer.port",
    "filer.port.grpc",
];

pub struct Seaweed {
    pub http: SocketAddr,
    pub https: SocketAddr,
    pub certificate: PathBuf,
    _keeper: Child,
}

/// Skips the test where there is no server.
pub fn seaweed() -> Option<&'static Seaweed> {
    static SERVER: LazyLock<Option<Seaweed>> = LazyLock::new(Seaweed::start);
    if SERVER.is_none() {
        skip("build/seaweedfs/bin/weed is missing; run `make setup`");
    }
    SERVER.as_ref()
}

/// Past the capture of a test's output, so that it shows when the test passes.
pub fn skip(reason: &str) {
    let thread = std::thread::current();
    let line = format!("SKIPPED {}: {reason}\n", thread.name().unwrap());
    io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Below the range from which the system gives ports to other tests' sockets.
fn free_ports() -> impl Iterator<Item = u16> {
    let first = 12_000 + (std::process::id() % 1000) as u16 * 16;
    (first..32_768).filter(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
}

/// Writes `key` and a self-signed `certificate` for loopback, and returns the latter.
pub fn certify(folder: &Path, constraints: &str) -> PathBuf {
    let (key, certificate) = (folder.join("key"), folder.join("certificate"));
    let request = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints={constraints} -keyout"
    );
    let mut request: Vec<_> = request.split_whitespace().collect();
    request.extend([key.to_str().unwrap(), "-out"]);
    run("openssl", &request, &certificate);
    certificate
}

impl Seaweed {
    fn start() -> Option<Self> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
        let weed = root.join("build/seaweedfs/bin/weed").canonicalize().ok()?;
        let folder = tempfile::tempdir().unwrap().keep();
        let certificate = certify(&folder, "CA:FALSE");
        // The tests' own requests are not signed.
        let actions = ["Admin", "Read", "Write", "List"];
        let credentials = [json!({"accessKey": KEY_ID, "secretKey": SECRET})];
        let identities = json!({"identities": [
            {"name": "anonymous", "actions": actions},
            {"name": "tester", "actions": actions, "credentials": credentials},
        ]});
        fs::write(folder.join("identities"), identities.to_string()).unwrap();

        let ports: Vec<_> = free_ports().take(PORT_OPTIONS.len()).collect();
        let options = "server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false \
             -master.peers=none -master.volumeSizeLimitMB=256 -volume.max=32 \
             -volume.minFreeSpace=0 -filer.localSocket=filer.sock -s3 -s3.port.iceberg=0 \
             -s3.localSocket=s3.sock -s3.config=identities -s3.key.file=key \
             -s3.cert.file=certificate";
        let keeper = Command::new("sh")
            .args(["-c", KEEPER, "sh"])
            .arg(weed)
            .args(options.split_whitespace())
            .args(
                PORT_OPTIONS
                    .iter()
                    .zip(&ports)
                    .map(|(name, port)| format!("-{name}={port}")),
            )
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .current_dir(folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        let [http, https] = [0, 1].map(|at| SocketAddr::from(([127, 0, 0, 1], ports[at])));
        let server = Self {
            http,
            https,
            certificate,
            _keeper: keeper.unwrap(),
        };
        wait_for("SeaweedFS", || server.send("PUT", "", b"").ok());
        let write = || server.send("PUT", "/ready", &[1; 1 << 16]).ok();
        wait_for("a volume", write);
        // Once it has a volume, it holds writes back until it is 15 s old. A store would give up
        // on such a write and repeat it, and the first could then land after the key's deletion.
        wait_for("the end of its warm-up", write);
        Some(server)
    }

    /// `path` follows the bucket's name.
    pub fn send(&self, method: &str, path: &str, body: &[u8]) -> Result<Vec<u8>, ureq::Error> {
        let agent = ureq::Agent::config_builder()
            .proxy(None)
            .build()
            .new_agent();
        let request = ureq::http::Request::builder().method(method);
        let request = request.uri(format!("http://{}/{BUCKET}{path}", self.http));
        agent.run(request.body(body)?)?.body_mut().read_to_vec()
    }
}
